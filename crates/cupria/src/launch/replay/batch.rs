//! Launches that are collected, and sent as one graph.
//!
//! 1. A launch in a batch is added to a list, and does not reach the driver. Meanwhile the stream is *armed*: it is
//!    capturing, so that nothing which another library gives it can overtake the list.
//! 2. Every other call of this crate's on the stream is a [`CallGuard`], which first sends the list and disarms the stream.
//!    So the rest of the crate never sees that capture. No thread arms a stream during a visit.
//! 3. If another library has added to the capture, that goes as a graph of its own after the list. Such a graph is slow to
//!    make, so the stream then does without batches for a while.

use std::hash::{BuildHasher, Hasher};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use cupria_sys::driver::{self, CUfunction, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{HOT_RUN, Launch, Outcome, Replays, Shape, foreign, route, this_thread};
use crate::launch::store::Store;
use crate::launch::{Dim3, LaunchConfig};
use crate::stream::{StreamState, is_capturing};
use crate::track::{self};
use crate::{Error, Kernel, Result, SharedOwner, Stream, Submission};

/// A longer run saves little more, and keeps the device waiting for its start.
const LONGEST_RUN: usize = 64;
/// A run ends once it keeps so much of other libraries' memory from reuse.
const MOST_ARRAY_BYTES: usize = 512 << 20;
const MOST_ACCEPTED: usize = 1024;
/// So many batches do nothing after one in which another library has added work, or another thread has lost patience.
const REST: u32 = 64;
const PATIENCE: Duration = Duration::from_millis(20);

/// The streams that have a batch.
static OPEN: Mutex<Vec<Arc<StreamState>>> = Mutex::new(Vec::new());
static OPEN_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Calls that concern a whole device, and would invalidate any capture.
static DEVICE_VISITS: AtomicU32 = AtomicU32::new(0);

/// A stream's part in batches.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Batching {
    /// Set for good by its first batch. Until then, a visit costs one load.
    is_watched: AtomicBool,
    is_armed: AtomicBool,
    visits: AtomicU32,
    /// The thread whose launches are collected, or 0.
    collector: AtomicUsize,
    list: Mutex<List>,
}

#[derive(Default)]
struct List {
    /// The thread that has begun the batches that are open, and their number.
    open: (usize, u32),
    launches: Vec<Collected>,
    /// Other libraries' arrays in those, by identity. A library that gives memory back to the driver waits only for
    /// work that the driver has. A drop may run any code, so a visit leaves them to the next launch or the batch's end.
    arrays: FxHashMap<usize, SharedOwner>,
    array_bytes: usize,
    /// What the driver has taken in a plain launch, whatever the grid. A refusal must come from the launch itself.
    accepted: FxHashSet<Shape>,
    /// For the end of the batch to report.
    failure: Option<Error>,
    rest: u32,
}

struct Collected {
    /// Keeps the code loaded.
    kernel: Kernel,
    function: CUfunction,
    shape: Shape,
    arguments: Store<10>,
}

impl Collected {
    fn launch(&self) -> Launch<'_> {
        Launch { shape: self.shape, function: self.function, arguments: self.arguments.of(&self.kernel) }
    }

    fn send(&self, state: &Arc<StreamState>) -> Result<()> {
        let launch = self.launch();
        let Shape { grid, block, shared_memory, .. } = self.shape;
        let raw = LaunchConfig::new(grid, block)
            .with_shared_memory(shared_memory)
            .as_raw(state.raw, &mut Default::default())?;
        // SAFETY: it was collected from a `Launch`, whose contract covers the kernel and the arguments.
        let plain =
            |pointers, extra| Ok(unsafe { driver::cuLaunchKernelEx(&raw, self.function, pointers, extra) }?);
        Replays::launch(state, launch, || launch.arguments.with_parameters(false, plain)).map_err(|error| {
            error.explained(format_args!("could not launch kernel {} of a batch", self.kernel))
        })
    }
}

/// The limits are those of every device since compute capability 3.0.
fn is_within_limits(Dim3([x, y, z]): Dim3) -> bool {
    (1..1 << 31).contains(&x) && (1..1 << 16).contains(&y) && (1..1 << 16).contains(&z)
}

/// Keeps a stream from being armed.
pub(crate) struct CallGuard<'a>(&'a AtomicU32);

impl<'a> CallGuard<'a> {
    fn of(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for CallGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// The stream with this handle, if it has a batch. The driver cannot tell which it is, since it may be capturing.
#[inline(always)]
pub(crate) fn find_open(raw: CUstream) -> Option<Arc<StreamState>> {
    let find = || OPEN.lock().iter().find(|state| state.raw == raw).cloned();
    (OPEN_COUNT.load(Relaxed) != 0).then(find).flatten()
}

/// Visits every stream.
pub(crate) fn hold_all_batches() -> CallGuard<'static> {
    let visit = CallGuard::of(&DEVICE_VISITS);
    if OPEN_COUNT.load(SeqCst) != 0 {
        let open = OPEN.lock().clone();
        open.iter().for_each(|state| drop(state.visit()));
    }
    visit
}

impl StreamState {
    /// Sends what a batch has collected. The result must be kept during the driver's call on the stream.
    #[inline(always)]
    pub(crate) fn visit(self: &Arc<Self>) -> Option<CallGuard<'_>> {
        #[inline(never)]
        fn visit(state: &Arc<StreamState>) -> CallGuard<'_> {
            let visit = CallGuard::of(&state.batching.visits);
            if state.batching.is_armed.load(SeqCst) && !driver::forked() {
                state.batching.have_sent(state);
            }
            visit
        }
        self.batching.is_watched.load(Relaxed).then(|| visit(self))
    }
}

impl Batching {
    /// Between the end of the capture and the launch of the list, the collecting thread's calls of another library would
    /// overtake the list. So another thread leaves the sending to that one, unless it seems to be waiting.
    fn have_sent(&self, state: &Arc<StreamState>) {
        let is_anothers =
            || self.is_armed.load(SeqCst) && ![0, this_thread()].contains(&self.collector.load(Relaxed));
        let mut is_late = false;
        if is_anothers() {
            let deadline = Instant::now() + PATIENCE;
            while is_anothers() && !is_late {
                std::thread::yield_now();
                is_late = Instant::now() > deadline;
            }
        }
        let mut list = self.list.lock();
        list.send(state);
        if is_late {
            list.take_a_rest(self);
        }
    }

    /// Asks a question that would invalidate a capture, unless the stream is armed.
    pub(super) fn unless_armed<T>(&self, ask: impl FnOnce() -> T) -> Option<T> {
        let _visit = CallGuard::of(&self.visits);
        (!self.is_armed.load(SeqCst)).then(ask)
    }

    #[inline(always)]
    pub(in crate::launch) fn is_collecting(&self) -> bool {
        let collector = self.collector.load(Relaxed);
        collector != 0 && collector == this_thread()
    }

    /// Notes that the driver has taken `launch` in the plain way.
    pub(in crate::launch) fn accept(&self, launch: Launch<'_>) {
        let accepted = &mut self.list.lock().accepted;
        if accepted.len() == MOST_ACCEPTED {
            accepted.clear();
        }
        accepted.insert(launch.shape.without_grid());
    }

    /// Adds `launch` of `kernel` to the list. After `false`, the caller launches it.
    pub(in crate::launch) fn collect(
        state: &Arc<StreamState>,
        kernel: &Kernel,
        launch: Launch<'_>,
        submission: &Submission<'_>,
    ) -> bool {
        let mut list = state.batching.list.lock();
        let is_sure =
            is_within_limits(launch.shape.grid) && list.accepted.contains(&launch.shape.without_grid());
        if !is_sure
            || state.batching.visits.load(Relaxed) != 0
            || state.lifetime.has_ended()
            || !(if list.launches.is_empty() { Self::arm(state) } else { is_undisturbed(state) })
        {
            return false;
        }
        let sent_arrays = list.launches.is_empty().then(|| list.take_arrays());
        let (arrays, bytes) = submission.ordered_arrays();
        let new: SmallVec<[_; 8]> =
            arrays.filter(|array| !list.arrays.contains_key(&array.identity())).collect();
        list.array_bytes = list.array_bytes.saturating_add(if new.is_empty() { 0 } else { bytes });
        let Launch { shape, function, arguments } = launch;
        list.launches.push(Collected {
            kernel: kernel.clone(),
            function,
            shape,
            arguments: arguments.to_store(),
        });
        let is_full = list.launches.len() == LONGEST_RUN || list.array_bytes > MOST_ARRAY_BYTES;
        if is_full {
            list.send(state);
        }
        drop(list);
        if !(is_full || new.is_empty()) {
            let owners: SmallVec<[_; 8]> =
                new.iter().map(|array| (array.identity(), array.to_owner())).collect();
            let mut list = state.batching.list.lock();
            list.arrays.extend(owners.iter().cloned());
        }
        drop(sent_arrays);
        true
    }

    fn arm(state: &StreamState) -> bool {
        let this = &state.batching;
        this.is_armed.store(true, SeqCst);
        let is_armed = this.visits.load(SeqCst) == 0
            && DEVICE_VISITS.load(SeqCst) == 0
            // SAFETY: the stream is alive.
            && unsafe { is_capturing(state.raw) } == Ok(false)
            // SAFETY: the stream is alive. In the relaxed mode, no other call of any thread is refused.
            && unsafe { driver::cuStreamBeginCapture(state.raw, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED) }.is_ok();
        if !is_armed {
            this.is_armed.store(false, SeqCst);
        }
        is_armed
    }
}

/// Whether an armed stream is still capturing, and has captured nothing.
fn is_undisturbed(state: &StreamState) -> bool {
    let mut status = CUstreamCaptureStatus::default();
    let mut ends = std::ptr::null();
    let mut count = 0;
    // SAFETY: the stream is alive, the places are valid, and the other results are optional.
    let asked = unsafe {
        driver::cuStreamGetCaptureInfo_v2(
            state.raw,
            &mut status,
            null_mut(),
            null_mut(),
            &mut ends,
            &mut count,
        )
    };
    asked.is_ok() && status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE && count == 0
}

impl List {
    /// To be dropped once the list is unlocked.
    fn take_arrays(&mut self) -> Vec<SharedOwner> {
        self.array_bytes = 0;
        self.arrays.drain().map(|(_, owner)| owner).collect()
    }

    /// Disarms the stream, after giving it the launches and then whatever it has captured.
    fn send(&mut self, state: &Arc<StreamState>) {
        if self.launches.is_empty() {
            return;
        }
        let sent = state.lifetime.check("the stream").and_then(|()| self.send_armed(state));
        self.launches.clear();
        state.batching.is_armed.store(false, SeqCst);
        if sent != Ok(false) {
            self.take_a_rest(&state.batching);
            self.failure = self.failure.take().or(sent.err());
        }
    }

    fn take_a_rest(&mut self, batching: &Batching) {
        batching.collector.store(0, Relaxed);
        self.rest = REST;
    }

    /// Returns whether another library has added work.
    fn send_armed(&self, state: &Arc<StreamState>) -> Result<bool> {
        // SAFETY: the stream is alive.
        let captured = unsafe { foreign::end_capture(state.raw) };
        let _scope = state.context.enter_unchecked();
        let mut digest = FxBuildHasher.build_hasher();
        self.launches.iter().for_each(|launch| digest.write_u64(launch.shape.kernel));
        let as_graph = || {
            Replays::try_graph(state, (digest.finish(), HOT_RUN), self.launches.iter().map(Collected::launch))
        };
        let own = match self.launches.len() > 1 && as_graph() == Outcome::Launched {
            true => Ok(()),
            false => self.launches.iter().map(|launch| launch.send(state)).fold(Ok(()), Result::and),
        };
        // SAFETY: the stream is alive, and nothing else has the graph that its capture gave.
        let others = captured.and_then(|graph| unsafe { foreign::launch(graph, state.raw) });
        own.and(others)
    }
}

/// A batch that is open, from [`Stream::begin_batch`]. A drop ends it too, but can only warn of a failure.
#[must_use = "the batch ends as soon as this is dropped"]
pub struct Batch(Option<Stream>);

impl Stream {
    /// Sends the launches that `work` makes on this stream as graphs, which costs the host and the device less. The
    /// results are those of `work` alone, and what it has launched is sent even if it fails.
    ///
    /// Any other call of this crate's that concerns the stream first sends the launches so far. Another library may
    /// launch kernels on the stream meanwhile, but must not synchronize it or the device, or use it with an event.
    ///
    /// ```
    /// # use cupria::prelude::*;
    /// let add = Jit::source("__global__ void add(int *total, int step) { *total += step; }").without_cache().kernel(None)?;
    /// let stream = Device::new(0)?.create_stream()?;
    /// let mut total = stream.alloc_zeros::<i32>(1)?;
    /// stream.batch(|| {
    ///     // SAFETY: the kernel writes one integer.
    ///     (1..=100).try_for_each(|step| unsafe { stream.launch(add.kernel(), LaunchConfig::new(1, 1), (&mut total, step)) })
    /// })?;
    /// assert_eq!(stream.download(&total)?, [5050]);
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn batch<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let batch = self.begin_batch()?;
        let outcome = work();
        let ended = batch.end();
        outcome.and_then(|value| Ok(ended.map(|()| value)?))
    }

    /// Like [`batch`](Self::batch), for work that is not one closure.
    #[doc(hidden)]
    pub fn begin_batch(&self) -> Result<Batch> {
        // A default stream cannot be captured, and the capture of a blocking one would break the legacy stream's work.
        if self.is_default() || !route::allows_graphs()? {
            return Ok(Batch(None));
        }
        let state = self.state()?;
        if !state.batching.is_watched.load(Relaxed) && (self.is_capturing()? || !self.is_nonblocking()?) {
            return Ok(Batch(None));
        }
        state.batching.is_watched.store(true, SeqCst);
        let mut list = state.batching.list.lock();
        match list.open {
            (_, 0) if list.rest > 0 => list.rest -= 1,
            (_, 0) => {
                list.open = (this_thread(), 1);
                OPEN.lock().push(state.clone());
                OPEN_COUNT.fetch_add(1, SeqCst);
                state.batching.collector.store(this_thread(), Relaxed);
                return Ok(Batch(Some(self.clone())));
            }
            (thread, count) if thread == this_thread() => {
                list.open.1 = count + 1;
                return Ok(Batch(Some(self.clone())));
            }
            _ => {}
        }
        Ok(Batch(None))
    }

    /// Sends what the stream's batch has collected, and has that collect no more: for a handle that goes to other code.
    pub(crate) fn leave_batch(&self) {
        if let Some(state) = find_open(self.raw_for_call()) {
            track::blocking(|| {
                let _visit = state.visit();
                state.batching.collector.store(0, Relaxed);
            });
        }
    }
}

impl Batch {
    /// Sends the launches that are left.
    pub fn end(mut self) -> Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        let Some(stream) = self.0.take().filter(|_| !driver::forked()) else { return Ok(()) };
        let state = stream.state()?;
        let mut list = state.batching.list.lock();
        list.open.1 -= 1;
        if list.open.1 == 0 {
            state.batching.collector.store(0, Relaxed);
            list.send(state);
            OPEN.lock().retain(|open| !Arc::ptr_eq(open, state));
            OPEN_COUNT.fetch_sub(1, SeqCst);
        }
        let sent_arrays = list.launches.is_empty().then(|| list.take_arrays());
        let failure = list.failure.take();
        drop(list);
        drop(sent_arrays);
        failure.map_or(Ok(()), Err)
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if self.0.is_some() {
            let mut batch = std::mem::ManuallyDrop::new(Self(self.0.take()));
            track::release("a batch", move || batch.finish());
        }
    }
}
