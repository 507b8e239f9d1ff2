//! New arrays on a device, and copies and fills with any strides.
//!
//! Each of these is ordered with the work on its buffers on every stream, both before it and after it.

use std::sync::LazyLock;

use super::{DataType, StridedLayout, StridedView};
use crate::context::outside_capture;
use crate::track::Capture;
use crate::{
    Buffer, ByValue, CodeKind, Error, ErrorKind, FillValue, LaunchConfig, ObjectCode, Result, Stream,
};

/// As many as the kernel's parameter has room for.
const MOST_AXES: usize = 12;

/// A pool cannot allocate on a stream that is capturing. The graph keeps memory from outside the capture instead.
fn allocate(size: usize, stream: &Stream) -> Result<Buffer> {
    if !stream.is_capturing()? {
        return Ok(stream.alloc::<u8>(size)?.into_bytes());
    }
    outside_capture(|| {
        let beside = stream.context()?.create_stream(Default::default())?;
        beside.alloc::<u8>(size).and_then(|bytes| beside.sync().map(|()| bytes.into_bytes()))
    })
}

/// Orders later work on `stream` after all work on `buffer`. If some may be unseen, that is all the context's work.
fn wait_for_uses(buffer: &Buffer, stream: &Stream) -> Result<()> {
    if buffer.uses().may_be_unseen() && !stream.is_capturing()? && !Capture::is_any_open() {
        stream.context()?.ends_of_work()?.iter().try_for_each(|end| stream.wait_event(end))?;
    }
    buffer.hand_over_to(stream)
}

impl StridedView {
    /// A new array in row-major order on the device of `stream`, whose contents are unspecified.
    ///
    /// ```
    /// use cupria::{AxisSlice, DataType, Device, StridedView};
    ///
    /// let stream = Device::new(0)?.create_stream()?;
    /// let matrix = StridedView::new_on(&[2, 2], 4, Some(DataType::I32), &stream)?;
    /// matrix.fill(&0i32.to_ne_bytes(), &stream)?;
    /// let column = matrix.layout().permuted(&[1, 0])?.sliced(&[AxisSlice::Index(1)])?;
    /// matrix.view(column, matrix.data_type())?.fill(&7i32.to_ne_bytes(), &stream)?;
    /// let mut values = [0i32; 4];
    /// matrix.read(cupria::bytemuck::bytes_of_mut(&mut values), &stream)?;
    /// assert_eq!(values, [0, 7, 0, 7]);
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn new_on(
        shape: &[i64],
        item_size: usize,
        data_type: Option<DataType>,
        stream: &Stream,
    ) -> Result<Self> {
        let layout = StridedLayout::row_major(shape, item_size)?;
        Self::from_buffer(allocate(layout.required_size()?, stream)?, layout, data_type)
    }

    fn allocate_like(&self, stream: &Stream) -> Result<Self> {
        Self::new_on(self.layout.shape(), self.layout.item_size(), self.data_type, stream)
    }

    /// Runs `work`, which gives `stream` work on `views`, in order with every other stream that uses their buffers.
    fn in_order(views: &[&Self], stream: &Stream, work: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        let stream = &*stream.bind()?;
        let buffers = || views.iter().filter_map(|view| view.buffer());
        buffers().try_for_each(|buffer| wait_for_uses(buffer, stream))?;
        work(stream)?;
        // Nothing can make work that is unseen wait.
        if buffers().any(|buffer| buffer.uses().may_be_unseen()) && !stream.is_capturing()? {
            return stream.wait_interruptibly().and_then(|()| stream.wait_until_idle());
        }
        buffers().try_for_each(|buffer| buffer.uses().precede_later_uses(stream))
    }

    fn check_is_writable(&self) -> Result<()> {
        if self.is_read_only { Err(Error::invalid("the destination is read-only")) } else { Ok(()) }
    }

    /// Enqueues the setting of every element to these bytes.
    pub fn fill(&self, item: &[u8], stream: &Stream) -> Result<()> {
        self.check_is_writable()?;
        if item.len() != self.layout.item_size() {
            return Err(Error::invalid(format!(
                "an element has {} bytes, not {}",
                self.layout.item_size(),
                item.len()
            )));
        }
        if self.layout.volume() == 0 {
            return Ok(());
        }
        let repeats = |&width: &usize| {
            self.address.is_multiple_of(width as u64)
                && item.chunks(width).all(|part| Some(part) == item.get(..width))
        };
        if let Some(buffer) = self.buffer().filter(|_| self.layout.is_contiguous())
            && let Some(width) = [4, 2, 1].into_iter().find(repeats)
        {
            let start = (self.span().start - buffer.address()) as usize;
            let part = buffer.slice(start..start + self.packed_size())?;
            let value = FillValue::try_from(&item[..width])?;
            return Self::in_order(&[self], stream, |stream| part.fill(value, stream));
        }
        // Fills, unlike a copy from the host, neither wait nor are refused by a capture.
        let one = allocate(item.len(), stream)?;
        let width = 1 << item.len().trailing_zeros().min(2);
        for (index, part) in item.chunks(width).enumerate() {
            one.slice(index * width..(index + 1) * width)?.fill(part.try_into()?, stream)?;
        }
        self.assign(
            &Self::from_buffer(one, StridedLayout::row_major(&[], item.len())?, self.data_type)?,
            stream,
        )
    }

    /// Enqueues a copy of `source`, which is broadcast to this view's shape. Either may have any strides, and they may
    /// overlap. If the source is in host memory, this waits until that has been read.
    pub fn assign(&self, source: &Self, stream: &Stream) -> Result<()> {
        self.check_is_writable()?;
        self.check_same_type(source).map_err(|problem| Error::wrong_type(problem + "; convert it first"))?;
        let extra = source.layout.shape().len().saturating_sub(self.layout.shape().len());
        let spread = |source: &Self| {
            let shape = [&vec![1; extra], self.layout.shape()].concat();
            source.layout.broadcast_to(&shape)?.sliced(&vec![super::AxisSlice::Index(0); extra])
        };
        spread(source).map_err(|_| {
            Error::invalid(format!(
                "cannot broadcast the shape {:?} to {:?}",
                source.layout.shape(),
                self.layout.shape()
            ))
        })?;
        if self.layout.volume() == 0 {
            return Ok(());
        }
        let written = self.span();
        let read = source.span();
        let overlaps = written.start < read.end && read.start < written.end;
        let is_one_block = !overlaps
            && self.layout.is_row_major()
            && source.layout.is_row_major()
            && self.layout.volume() == source.layout.volume();
        if is_one_block {
            let source = source.view(source.layout.reshaped(self.layout.shape())?, source.data_type)?;
            return Self::in_order(&[self, &source], stream, |stream| match source.device.has_streams() {
                true => self.copy_from(&source, stream),
                // SAFETY: both views are borrowed for the call, and are packed bytes of this size.
                false => unsafe {
                    stream.copy_and_wait(&[self, &source], source.address, self.address, self.packed_size())
                },
            });
        }
        let staged;
        let source = match source.device.ordinal() {
            None if !source.device.has_streams() => {
                staged = source.allocate_like(stream)?;
                staged.buffer().into_iter().try_for_each(|buffer| buffer.copy_from_view(source, stream))?;
                &staged
            }
            Some(own) if own != stream.device()?.ordinal() => {
                let packed = source.packed(&Stream::legacy_default().bind_to(source.working_device()?)?)?;
                staged = packed.copied(stream)?;
                &staged
            }
            _ if overlaps => {
                staged = source.copied(stream)?;
                &staged
            }
            _ => source,
        };
        let source = source.view(spread(source)?, source.data_type)?;
        Self::in_order(&[self, &source], stream, |stream| self.copy_strided(&source, stream))
    }

    /// A new array in row-major order on the device of `stream`, with the same elements.
    pub fn copied(&self, stream: &Stream) -> Result<Self> {
        self.allocate_like(stream).and_then(|copy| copy.assign(self, stream).map(|()| copy))
    }

    fn packed(&self, stream: &Stream) -> Result<Self> {
        if self.layout.is_row_major() { Ok(self.clone()) } else { self.copied(stream) }
    }

    /// Copies the elements to `bytes` in row-major order, once the work on them has finished on every stream.
    pub fn read(&self, bytes: &mut [u8], stream: &Stream) -> Result<()> {
        crate::memory::buffer::check_same_size(self.packed_size(), bytes.len())?;
        if stream.is_capturing()? {
            return Err(Error::state("an array cannot be read on a stream that is capturing a graph"));
        }
        let packed = self.packed(stream)?;
        packed.buffer().into_iter().try_for_each(|buffer| wait_for_uses(buffer, stream))?;
        stream.submit_with([&packed], |_| Ok(()))?;
        // A copy to the host cannot be given up once it is enqueued.
        stream.wait_interruptibly()?;
        // SAFETY: both are borrowed for the call, and have this size.
        unsafe { stream.copy_and_wait(&[&packed], packed.address, bytes.as_mut_ptr() as u64, bytes.len()) }
    }

    /// `source` has this view's shape, lies apart from it, and is on the device.
    fn copy_strided(&self, source: &Self, stream: &Stream) -> Result<()> {
        static CODE: LazyLock<ObjectCode> =
            LazyLock::new(|| ObjectCode::builder(CodeKind::Ptx, include_bytes!("assign.ptx").into()).build());
        let item_size = self.layout.item_size() as i64;
        let width = 1 << (item_size as u64 | self.address | source.address).trailing_zeros().min(3);
        let steps = self
            .layout
            .axes()
            .zip(source.layout.strides())
            .map(|((extent, to), from)| [extent, to * item_size, from * item_size]);
        let mut steps: Vec<_> =
            steps.chain([[item_size / width, width, width]]).filter(|axis| axis[0] > 1).collect();
        // Neighbouring threads should write neighbouring addresses.
        steps.sort_by_key(|axis| axis[1].abs());
        steps.dedup_by(|outer, inner| {
            let follows = (1..3).all(|side| inner[side].checked_mul(inner[0]) == Some(outer[side]));
            inner[0] *= if follows { outer[0] } else { 1 };
            follows
        });
        let mut axes = [[1, 0, 0]; MOST_AXES];
        let too_many =
            || Error::new(ErrorKind::Unsupported, format!("a copy can step along at most {MOST_AXES} axes"));
        axes.get_mut(..steps.len()).ok_or_else(too_many)?.copy_from_slice(&steps);
        let count = self.packed_size() / width as usize;
        let config = LaunchConfig::for_elements(count.min(1 << 22));
        // SAFETY: the kernel touches only the elements of the two views.
        unsafe {
            stream.launch(
                &CODE.kernel("cupria_copy_strided")?,
                config,
                (self, source, count, width, ByValue(axes)),
            )
        }
    }
}
