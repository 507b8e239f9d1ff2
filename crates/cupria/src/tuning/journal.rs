//! Copies of arrays as they were before some work wrote to them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::texture::OpaqueArray;
use crate::track::Capture;
use crate::{Buffer, Context, Kernel, Result, Stream, StridedLayout, StridedView, SynchronousDeviceMemory};

/// What a run has launched, and what it would take to undo that. Each of its steps waits for the whole context.
pub struct Journal {
    stream: Stream,
    context: Context,
    /// Each array with its copy, oldest first.
    saved: Mutex<Vec<(StridedView, StridedView)>>,
    /// The same for CUDA arrays.
    opaque: Mutex<Vec<(OpaqueArray, Buffer)>>,
    /// The memory that the run has allocated. It has no earlier contents, and what the run puts there may be meant to last.
    new_memory: Mutex<Vec<Range<u64>>>,
    kernels: Mutex<BTreeSet<u64>>,
    /// Whether no work has come since its last wait, so that the copies can be freed at once.
    is_idle: AtomicBool,
    is_compared: bool,
}

/// Whether two views have the same elements.
pub(super) fn is_same_array(a: &StridedView, b: &StridedView) -> bool {
    let first = a.layout();
    let second = b.layout();
    (a.address(), a.data_type(), first.item_size()) == (b.address(), b.data_type(), second.item_size())
        && (first.shape(), first.strides()) == (second.shape(), second.strides())
}

impl Journal {
    /// Starts by saving `arrays`. The copies lie on the device of `stream`.
    pub fn of(arrays: impl IntoIterator<Item = StridedView>, stream: &Stream) -> Result<Self> {
        let stream = stream.bind()?.into_owned();
        let (saved, opaque, new_memory, kernels, is_idle) = Default::default();
        let journal = Self {
            context: stream.context()?,
            stream,
            saved,
            opaque,
            new_memory,
            kernels,
            is_idle,
            is_compared: false,
        };
        arrays.into_iter().try_for_each(|array| journal.save(array)).map(|()| journal)
    }

    /// Saves the present contents of all that this one has saved.
    pub(super) fn of_same_arrays(&self) -> Result<Self> {
        let journal = Self::of(self.saved().into_iter().map(|(array, _)| array), &self.stream)?;
        let opaque = self.opaque.lock().clone();
        opaque.iter().try_for_each(|(array, _)| journal.save_opaque(array)).map(|()| journal)
    }

    /// For a run whose results will be compared.
    pub(super) fn compared(stream: &Stream) -> Result<Self> {
        let mut journal = Self::of([], stream)?;
        journal.is_compared = true;
        Ok(journal)
    }

    /// If so, new arrays must be cleared. They could hold an earlier run's answer, or differ where nothing writes.
    pub fn is_compared(&self) -> bool {
        self.is_compared
    }

    /// Notes that a kernel is about to be launched, and saves the variables of its module.
    pub fn save_kernel(&self, kernel: &Kernel) -> Result<()> {
        self.is_idle.store(false, Relaxed);
        self.kernels.lock().insert(kernel.digest());
        let _scope = self.context.enter()?;
        kernel.variables()?.iter().try_for_each(|variable| self.save_buffer(variable))
    }

    /// Notes memory that has just been allocated.
    pub fn note_new(&self, address: u64, size: usize) {
        self.new_memory.lock().push(address..address.saturating_add(size as u64));
    }

    /// Whether an array lies in such memory, and so need not be saved.
    pub fn is_new(&self, array: &StridedView) -> bool {
        self.new_memory.lock().iter().any(|range| range.contains(&array.address()))
    }

    /// Copies an array that is about to be written, unless it has been copied already or cannot be written. Work that
    /// is being captured writes nothing until its graph is launched.
    pub fn save(&self, array: StridedView) -> Result<()> {
        let layout = array.layout();
        let is_broadcast =
            layout.shape().iter().zip(layout.strides()).any(|(&extent, &step)| extent > 1 && step == 0);
        let is_known = self.saved.lock().iter().any(|(known, _)| is_same_array(known, &array));
        if is_known || is_broadcast || array.is_read_only() || layout.volume() == 0 || Capture::is_any_open()
        {
            return Ok(());
        }
        let packed = StridedLayout::row_major(layout.shape(), layout.item_size())?;
        let copy =
            StridedView::from_buffer(self.allocate(packed.required_size()?)?, packed, array.data_type())?;
        self.between_syncs(|| copy.assign(&array, &self.stream))?;
        self.is_idle.store(false, Relaxed);
        self.saved.lock().push((array, copy));
        Ok(())
    }

    /// The same for all the bytes of a buffer that is not new.
    pub fn save_buffer(&self, buffer: &Buffer) -> Result<()> {
        let bytes = StridedLayout::row_major(&[buffer.size() as i64], 1)?;
        let view = StridedView::from_buffer(buffer.clone(), bytes, None)?;
        // A graph's own memory is not there before its first launch, and each launch allocates it anew.
        let is_graphs = buffer.resource().is_some_and(|resource| resource.is_part_of_graph());
        if is_graphs || self.is_new(&view) { Ok(()) } else { self.save(view) }
    }

    /// The same for a CUDA array.
    pub fn save_opaque(&self, array: &OpaqueArray) -> Result<()> {
        if self.opaque.lock().iter().any(|(known, _)| known.raw() == array.raw()) || Capture::is_any_open() {
            return Ok(());
        }
        let copy = self.allocate(array.options().size())?;
        self.between_syncs(|| array.copy_to(&copy, &self.stream))?;
        self.is_idle.store(false, Relaxed);
        self.opaque.lock().push((array.clone(), copy));
        Ok(())
    }

    fn allocate(&self, size: usize) -> Result<Buffer> {
        // A pool would keep the memory from other libraries afterwards.
        Buffer::allocate(Arc::new(SynchronousDeviceMemory(self.context.device())), size, None)
            .map_err(|error| error.explained("tuning keeps a copy of each array that may be written"))
    }

    /// Gives each array its earlier contents. That can be done any number of times.
    pub fn restore(&self) -> Result<()> {
        let saved = self.saved();
        let opaque = self.opaque.lock().clone();
        // Of arrays that overlap, the oldest copy is the right one.
        self.between_syncs(|| {
            opaque.iter().rev().try_for_each(|(array, copy)| array.copy_from(copy, &self.stream))?;
            saved.iter().rev().try_for_each(|(array, copy)| match copy.buffer() {
                Some(buffer) if !array.device().has_streams() => buffer.copy_to_view(array, &self.stream),
                _ => array.assign(copy, &self.stream),
            })
        })
    }

    /// Lets the run stand. The journal of an `outer` run, of which it is a part, takes over what was saved.
    pub fn commit(&self, outer: Option<&Self>) -> Result<()> {
        if let Some(outer) = outer {
            let saved = Vec::from_iter(self.saved.lock().extract_if(.., |(array, _)| !outer.is_new(array)));
            outer.saved.lock().extend(saved);
            outer.opaque.lock().append(&mut self.opaque.lock());
            outer.new_memory.lock().append(&mut self.new_memory.lock());
            outer.kernels.lock().extend(self.kernels());
        }
        self.between_syncs(|| Ok(()))
    }

    pub(super) fn between_syncs<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let sync = || self.context.wait_interruptibly().and_then(|()| self.context.wait_until_idle());
        self.is_idle.store(false, Relaxed);
        sync()?;
        let value = crate::cpu_device::unreported(work)?;
        sync()?;
        self.is_idle.store(true, Relaxed);
        Ok(value)
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Each array with its copy.
    pub(super) fn saved(&self) -> Vec<(StridedView, StridedView)> {
        self.saved.lock().clone()
    }

    pub(super) fn kernels(&self) -> BTreeSet<u64> {
        self.kernels.lock().clone()
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // Unless they are closed, the copies would take their memory until the next device sync.
        let saved = std::mem::take(&mut *self.saved.lock());
        let mut buffers = Vec::from_iter(saved.into_iter().filter_map(|(_, copy)| copy.buffer().cloned()));
        buffers.extend(self.opaque.get_mut().drain(..).map(|(_, copy)| copy));
        if self.is_idle.load(Relaxed) {
            buffers.into_iter().for_each(Buffer::close);
        }
    }
}
