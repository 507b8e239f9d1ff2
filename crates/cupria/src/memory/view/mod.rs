//! Arrays of any shape and strides, wherever they are and whoever owns them.
//!
//! 1. A view is an address, a layout, an element type and a `MemoryOwner`: a buffer, another library's owner with or
//!    without its stream, or the caller of `from_raw`. Views that are made from it share that owner.
//! 2. A new layout must stay within the bounds of the first view, or of its buffer. `transform` only computes layouts,
//!    and moves no element.
//! 3. Work on a view adds its owner to the `Submission`. So a buffer is tracked as usual, and another library's array
//!    is kept alive and ordered with its stream.
//! 4. An export through DLPack shares the owner too. `export` makes the consumer's stream wait, and counts the export
//!    as a use on that stream.

mod assign;
mod copy;
mod data_type;
pub mod dlpack;
mod export;
mod layout;
mod packing;
mod transform;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use self::data_type::DataType;
use self::dlpack::DeviceId;
pub use self::layout::StridedLayout;
pub use self::transform::AxisSlice;
use super::array::{Elements, ForeignArray};
use super::{Buffer, Placement, VirtualAccess, virtual_memory};
use crate::{Argument, Device, Error, Owner, Packer, Producer, Result, SharedOwner, Submission, Value};

/// An array's address, layout and element type, and what keeps its memory alive. Clones share the memory.
///
/// ```
/// use cupria::{DataType, Device, StridedLayout, StridedView};
///
/// let stream = Device::new(0)?.create_stream()?;
/// let buffer = stream.upload(&[1i32, 2, 3, 4, 5, 6])?.into_bytes();
/// let matrix = StridedView::from_buffer(buffer, StridedLayout::row_major(&[2, 3], 4)?, Some(DataType::I32))?;
/// let transposed = matrix.view(matrix.layout().permuted(&[1, 0])?, matrix.data_type())?;
/// let imported = StridedView::from_dlpack(transposed.to_dlpack()?)?;
/// assert_eq!(imported.layout().strides(), [1, 3]);
/// assert_eq!(imported.address(), matrix.address());
/// # Ok::<(), cupria::Error>(())
/// ```
#[derive(Clone)]
pub struct StridedView {
    address: u64,
    layout: StridedLayout,
    data_type: Option<DataType>,
    device: DeviceId,
    is_read_only: bool,
    /// The addresses that views made from this one may reach, if those are more than its own.
    bounds: Option<Range<u64>>,
    memory_owner: MemoryOwner,
}

#[derive(Clone)]
enum MemoryOwner {
    Caller,
    Buffer(Buffer),
    Owner(SharedOwner),
    /// Another library's array, and its stream.
    Array(Arc<(SharedOwner, Producer)>),
}

#[inline]
fn check_item_size(layout: &StridedLayout, data_type: Option<DataType>) -> Result<()> {
    match data_type {
        Some(data_type) if data_type.size() != layout.item_size() => Err(Error::invalid(format!(
            "the itemsize of {data_type} ({}) does not match the layout's itemsize ({})",
            data_type.size(),
            layout.item_size()
        ))),
        _ => Ok(()),
    }
}

impl StridedView {
    /// Describes memory that something else keeps alive. `address` is that of the first element. Elements
    /// with no `data_type` are plain bytes, such as records.
    ///
    /// # Safety
    /// All bytes from the lowest element to the highest must be on `device`, and stay valid for as long as
    /// the view, its clones and its exports live and work uses them. No Rust reference to them may be in
    /// use meanwhile.
    #[inline(always)]
    pub unsafe fn from_raw(
        address: u64,
        layout: StridedLayout,
        data_type: Option<DataType>,
        device: DeviceId,
    ) -> Result<Self> {
        check_item_size(&layout, data_type)?;
        if address == 0 && layout.volume() != 0 {
            return Err(Error::invalid(ForeignArray::NULL));
        }
        Ok(Self {
            address,
            layout,
            data_type,
            device,
            is_read_only: false,
            bounds: None,
            memory_owner: MemoryOwner::Caller,
        })
    }

    /// A view of no elements.
    #[inline(always)]
    #[doc(hidden)]
    pub fn empty() -> Self {
        let layout = StridedLayout::empty();
        let device = DeviceId::HOST;
        Self {
            address: 0,
            layout,
            data_type: None,
            device,
            is_read_only: false,
            bounds: None,
            memory_owner: MemoryOwner::Caller,
        }
    }

    /// The common case of [`from_raw`](Self::from_raw), at a third of the cost because no view is moved:
    /// this one becomes that of `tensor`. Where `in_bytes`, its strides count bytes. For anything unusual,
    /// valid or not, it returns `false` and changes nothing.
    ///
    /// # Safety
    /// This view must be [`empty`](Self::empty), the tensor valid, and its memory as `from_raw` asks.
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn try_fill(&mut self, tensor: &dlpack::Tensor, in_bytes: bool, is_read_only: bool) -> bool {
        let (data_type, device) = (tensor.data_type, tensor.device);
        let size = data_type.size();
        // SAFETY: the contract gives a valid tensor.
        let Ok((shape, Some(strides))) = (unsafe { tensor.axes() }) else { return false };
        let is_filled = size.is_power_of_two()
            && !tensor.data.is_null()
            && !data_type.is_padded()
            && device.is_supported()
            && self.layout.try_fill(shape, strides, if in_bytes { size.trailing_zeros() } else { 0 }, size);
        if is_filled {
            (self.address, self.data_type) = (tensor.address(), Some(data_type));
            (self.device, self.is_read_only) = (device, is_read_only);
        }
        is_filled
    }

    /// Views a buffer, whose first byte is the layout's origin, and keeps it alive. Every element must lie
    /// within it, unless it wraps a bare address with a size of 0.
    pub fn from_buffer(buffer: Buffer, layout: StridedLayout, data_type: Option<DataType>) -> Result<Self> {
        // SAFETY: the placement is the buffer's.
        unsafe { Self::from_buffer_in(buffer.placement()?, buffer, layout, data_type) }
    }

    /// Like [`from_buffer`](Self::from_buffer), for a caller that has asked for the placement already.
    ///
    /// # Safety
    /// `placement` must be the buffer's.
    pub unsafe fn from_buffer_in(
        placement: Placement,
        buffer: Buffer,
        layout: StridedLayout,
        data_type: Option<DataType>,
    ) -> Result<Self> {
        let start = buffer.address();
        let size = buffer.size() as u64;
        let is_unsized = buffer.allocation_range().1 == 0 && start != 0 && buffer.resource().is_none();
        let whole = Self {
            address: start,
            device: placement.into(),
            bounds: Some(if is_unsized { 0..u64::MAX } else { start..start.saturating_add(size) }),
            // The host would get a segmentation fault for a write.
            is_read_only: !matches!(placement, Placement::Device(_))
                && virtual_memory::host_access(&buffer).any(|access| access == VirtualAccess::Read),
            memory_owner: MemoryOwner::Buffer(buffer),
            ..Self::empty()
        };
        whole.view(layout, data_type)
    }

    /// The same memory with another layout, from the same origin, and another type. It must stay within
    /// the buffer, or the span of the array, that the first view was made of.
    pub fn view(&self, layout: StridedLayout, data_type: Option<DataType>) -> Result<Self> {
        check_item_size(&layout, data_type)?;
        let origin = self.origin();
        let bounds = self.bounds.clone().unwrap_or_else(|| self.span());
        let from_origin = |address: u64| i128::from(address) - i128::from(origin);
        let allowed = from_origin(bounds.start)..from_origin(bounds.end);
        let wanted = layout.byte_span();
        if !wanted.is_empty()
            && (i128::from(wanted.start) < allowed.start || i128::from(wanted.end) > allowed.end)
        {
            return Err(Error::invalid(format!(
                "the buffer is too small for the layout, which spans bytes {wanted:?}, outside {allowed:?}"
            )));
        }
        let address = origin.wrapping_add_signed(layout.byte_offset());
        Ok(Self {
            address,
            layout,
            data_type,
            bounds: Some(bounds),
            memory_owner: self.memory_owner.clone(),
            ..*self
        })
    }

    /// Also keeps `owner` alive for as long as the view, its clones and its exports.
    pub fn with_owner(mut self, owner: Owner) -> Self {
        self.memory_owner = match self.memory_owner {
            MemoryOwner::Caller => MemoryOwner::Owner(owner.into()),
            former => MemoryOwner::Owner(Arc::new((former, owner))),
        };
        self
    }

    /// Orders work on the view with `producer`, in both directions. A view of a buffer needs none.
    ///
    /// # Safety
    /// As for [`Submission::order_with`].
    #[doc(hidden)]
    pub unsafe fn with_producer(mut self, producer: Producer) -> Self {
        let owner: SharedOwner = match &self.memory_owner {
            MemoryOwner::Buffer(_) => return self,
            MemoryOwner::Caller => Arc::new(()),
            MemoryOwner::Owner(owner) => owner.clone(),
            MemoryOwner::Array(array) => array.0.clone(),
        };
        self.memory_owner = MemoryOwner::Array(Arc::new((owner, producer)));
        self
    }

    /// Forbids writing, if `forbid`. A view that is read-only stays so.
    #[inline(always)]
    pub fn read_only_if(mut self, forbid: bool) -> Self {
        self.is_read_only |= forbid;
        self
    }

    /// The address of the element whose indices are all 0.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    fn origin(&self) -> u64 {
        self.address.wrapping_add_signed(-self.layout.byte_offset())
    }

    /// The addresses from the lowest element's first byte to the highest's last.
    pub fn span(&self) -> Range<u64> {
        let origin = self.origin();
        let span = self.layout.byte_span();
        origin.wrapping_add_signed(span.start)..origin.wrapping_add_signed(span.end)
    }

    /// The shape, strides and item size.
    #[inline]
    pub fn layout(&self) -> &StridedLayout {
        &self.layout
    }

    /// The elements' type, if they are numbers.
    #[inline]
    pub fn data_type(&self) -> Option<DataType> {
        self.data_type
    }

    /// Where the memory is.
    #[inline]
    pub fn device(&self) -> DeviceId {
        self.device
    }

    /// Whether the memory may only be read.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// The buffer that the view is of, if any.
    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        match &self.memory_owner {
            MemoryOwner::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// The view as an argument for [`Packer::push_array`](crate::Packer::push_array), whatever its strides.
    #[doc(hidden)]
    pub fn to_foreign_array(&self, producer: Option<Producer>) -> ForeignArray {
        let span = self.span();
        ForeignArray {
            address: self.address,
            size: Some(span.end.wrapping_sub(span.start) as usize),
            bytes_before: self.address.wrapping_sub(span.start) as usize,
            device: self.device.ordinal(),
            producer,
            is_read_only: self.is_read_only,
            elements: self.data_type.map_or(Elements::Unknown, Elements::Numbers),
            may_be_copied: false,
        }
    }

    /// The device that holds the memory; for the host's, the current one.
    fn working_device(&self) -> Result<Device> {
        self.device.ordinal().map_or_else(Device::current_or_first, Device::new)
    }
}

/// A span gets the layout too. A pointer gets only the address of the first element, so its kernel must know the strides.
impl Argument for StridedView {
    fn value(&self) -> Value<'_> {
        Value::Address(self.address)
    }

    fn add_uses<'a>(&'a self, submission: &mut Submission<'a>) -> Result<()> {
        let (owner, producer) = match &self.memory_owner {
            MemoryOwner::Caller => return Ok(()),
            MemoryOwner::Buffer(buffer) => return submission.add(buffer),
            MemoryOwner::Owner(owner) => (owner, None),
            MemoryOwner::Array(array) => (&array.0, Some(array.1)),
        };
        // SAFETY: the owner keeps the memory, and whoever named the producer keeps that alive.
        unsafe { submission.add_array(&self.to_foreign_array(producer), owner) };
        Ok(())
    }

    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        let array = self.to_foreign_array(None);
        packer.push_address(&array, Some(&self.layout))?;
        if let Some(buffer) = self.buffer() {
            packer.use_buffer(buffer);
            return Ok(());
        }
        packer.check_reach(&array, Some(self));
        self.add_uses(packer.submission())
    }
}

impl fmt::Debug for StridedView {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, layout, data_type, device, .. } = self;
        write!(formatter, "StridedView({address:#x} on {device:?}, {data_type:?}, {layout:?})")
    }
}
