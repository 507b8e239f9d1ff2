//! Contexts and their streams, with the ordering rules of the default streams.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use cupria_sys::driver::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUgreenCtx, CUstream};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::preferences::{ContextPreferences, StreamPreferences};
use super::settings::MAX_DEVICES;
use super::share::Share;
use crate::checks::{StreamName, TaskOrigin};
use crate::driver::call::{Failure, Result, ensure, fail};
use crate::driver::graph::capture;
use crate::driver::handles::{self, Handle, Object};
use crate::driver::memory::address_space;
use crate::driver::memory::frees::{self, Free, Frees};
use crate::driver::work::event::Event;
use crate::driver::work::queue::{Point, Queue, Work};
use crate::driver::work::{findings, reports};
use crate::interpreter::Heap;

pub struct Context {
    pub handle: usize,
    pub id: u64,
    pub device: usize,
    pub share: Share,
    green: Option<Green>,
    /// One bit for each device whose plain allocations this context's kernels may use.
    pub peers: AtomicU32,
    pub heap: Arc<Heap>,
    pub preferences: Mutex<ContextPreferences>,
    /// What all new work waits for, once the whole context has been told to wait for an event.
    gate: Mutex<Option<Point>>,
    legacy: Arc<Queue>,
    /// The other streams' queues, and whether each is blocking. Work is submitted under this lock, so that
    /// the legacy stream and the blocking ones agree on what came first.
    queues: Mutex<Vec<(Weak<Queue>, bool)>>,
    /// Those of all its streams, even destroyed ones.
    frees: Mutex<Frees>,
    fault: Mutex<Option<Failure>>,
    /// Stops the kernels that were launched since it was put here.
    stop: Mutex<Arc<AtomicBool>>,
}

struct Green {
    handle: usize,
    primary: Arc<Context>,
    is_destroyed: AtomicBool,
}

impl Object for Context {
    const NAME: &'static str = "context";
    const COUNTED_AS: Option<&'static str> = Some("contexts");
}

pub type ContextStack = SmallVec<[usize; 8]>;

/// The null stream, which is the one that calls with no stream use.
pub const DEFAULT_STREAM: CUstream = CUstream(std::ptr::null_mut());

thread_local! {
    /// It has no destructor, since a program's static destructors run after those of its thread, and may call CUDA.
    pub static STACK: ManuallyDrop<RefCell<ContextStack>> =
        const { ManuallyDrop::new(RefCell::new(SmallVec::new_const())) };
    /// Whether the call in progress is the variant in which a null stream is the thread's own.
    pub static NULL_IS_PER_THREAD: Cell<bool> = const { Cell::new(false) };
    static PER_THREAD: RefCell<Vec<(u64, Arc<Queue>)>> = const { RefCell::new(Vec::new()) };
}

/// The handle of each device's primary context, which outlasts a reset.
pub static PRIMARY_HANDLES: LazyLock<[usize; MAX_DEVICES]> =
    LazyLock::new(|| std::array::from_fn(|_| handles::fresh()));

/// Frees memory or code once all work that might use it has finished.
pub fn after_all_work(free: impl FnOnce() -> Result) -> Result {
    let wait = || handles::all::<Context>().iter().try_for_each(|context| context.wait_until_idle());
    // An interruption stops the kernels, so a second wait is short and nothing need leak.
    let outcome = wait();
    if outcome.is_err() {
        wait()?;
    }
    free().and(outcome)
}

pub fn current_handle() -> usize {
    STACK.with(|stack| stack.borrow().last().copied()).unwrap_or(0)
}

impl Context {
    fn new(handle: usize, share: Share, flags: u32, green: Option<Green>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (peers, heap, gate, queues, frees, fault, stop) = Default::default();
        let legacy = green.as_ref().map_or_else(Arc::default, |green| green.primary.new_queue(false));
        let preferences = Mutex::new(ContextPreferences::new(flags));
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let device = share.device;
        Self {
            handle,
            id,
            device,
            share,
            green,
            peers,
            heap,
            preferences,
            gate,
            legacy,
            queues,
            frees,
            fault,
            stop,
        }
    }

    pub fn create(handle: usize, device: usize, flags: u32) {
        handles::insert_at(handle, Arc::new(Self::new(handle, Share::whole(device), flags, None)), 0);
    }

    /// The context that stands for the green one with this handle, and ends with it.
    pub fn create_green(green_handle: usize, primary: Arc<Self>, share: Share) -> Arc<Self> {
        let flags = primary.preferences.lock().flags;
        let green = Green { handle: green_handle, primary, is_destroyed: AtomicBool::new(false) };
        let context = Arc::new(Self::new(handles::fresh(), share, flags, Some(green)));
        handles::insert_uncounted_at(context.handle, context.clone(), green_handle);
        context
    }

    /// The context whose memory, code, events and faults these are: a green one has none of its own.
    pub fn primary_or_self(&self) -> &Self {
        self.green.as_ref().map_or(self, |green| &green.primary)
    }

    /// As [`primary_or_self`](Self::primary_or_self), to keep.
    pub fn into_primary_or_self(self: Arc<Self>) -> Arc<Self> {
        self.green.as_ref().map(|green| green.primary.clone()).unwrap_or(self)
    }

    /// Null unless the context is green.
    pub fn green_handle(&self) -> CUgreenCtx {
        CUgreenCtx(self.green.as_ref().map_or(0, |green| green.handle) as Handle)
    }

    /// The streams of a green context outlast it, but can only be destroyed.
    pub fn detach_streams(&self) {
        capture::abandon(|stream| stream.context.id == self.id);
        self.green.iter().for_each(|green| green.is_destroyed.store(true, Ordering::Release));
    }

    pub fn destroy(&self) -> Result {
        self.wait_and_see_frees()?;
        capture::abandon(|stream| stream.context.primary_or_self().id == self.id);
        handles::remove_with_members::<Self>(self.handle as Handle)?;
        address_space::free_all_of(self.id);
        Ok(())
    }

    /// The context with this handle or, for a null one, the current context.
    pub fn find(handle: Handle) -> Result<Arc<Self>> {
        match (handle.addr(), current_handle()) {
            (0, 0) => Err(fail!(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread")),
            (0, current) => handles::get(current as Handle).map_err(|_| {
                fail!(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context has been destroyed")
            }),
            (given, _) => handles::get(handle).map_err(|failure| match PRIMARY_HANDLES.contains(&given) {
                true => fail!(
                    CUDA_ERROR_CONTEXT_IS_DESTROYED,
                    "the primary context has not been retained since it was destroyed"
                ),
                false => fail!(CUDA_ERROR_INVALID_CONTEXT, "{}", failure.detail),
            }),
        }
    }

    pub fn current() -> Result<Arc<Self>> {
        Self::find(std::ptr::null_mut())
    }

    /// The current context, for new work.
    pub fn usable() -> Result<Arc<Self>> {
        let context = Self::current()?;
        context.check().map(|()| context)
    }

    /// Fails from a kernel's fault on, as a GPU's context does.
    pub fn check(&self) -> Result {
        self.primary_or_self().fault.lock().clone().map_or(Ok(()), Err)
    }

    /// A caller that is told of a fault may free what the work uses, so the work is given time to stop.
    pub fn query(&self, points: &[Point]) -> Result {
        let is_ready = points.iter().all(Point::is_reached);
        self.check().or_else(|fault| points.iter().try_for_each(Point::wait).and(Err(fault)))?;
        ensure!(
            is_ready && findings::answer_query(points),
            CUDA_ERROR_NOT_READY,
            "the work has not finished"
        );
        Ok(())
    }

    pub fn set_fault(&self, fault: Failure) {
        self.primary_or_self().fault.lock().get_or_insert_with(|| {
            reports::record(&fault.detail);
            fault
        });
        self.stop_kernels();
    }

    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.primary_or_self().stop.lock().clone()
    }

    pub fn stop_kernels(&self) {
        std::mem::take(&mut *self.primary_or_self().stop.lock()).store(true, Ordering::Release);
    }

    pub fn recover(&self) {
        self.stop_kernels();
        let _ = self.wait_until_idle();
        *self.fault.lock() = None;
    }

    pub fn ends(&self) -> Vec<Point> {
        self.queues
            .lock()
            .iter()
            .filter_map(|(queue, _)| Some(queue.upgrade()?.end()))
            .chain([self.legacy.end()])
            .collect()
    }

    pub fn wait_until_idle(&self) -> Result {
        self.ends().iter().try_for_each(Point::wait)
    }

    fn wait_and_see_frees(&self) -> Result {
        let own = self.frees.lock().clone();
        let ends = self.ends();
        ends.iter().try_for_each(Point::wait)?;
        frees::note_sync(ends.iter().map(Point::frees).chain([&own]));
        Ok(())
    }

    pub fn sync(&self) -> Result {
        capture::refuse_context_sync(self)?;
        self.wait_and_see_frees()?;
        self.check()
    }

    /// A stream of the driver's own, for ordering the context as a whole.
    fn inner_stream(self: Arc<Self>) -> Result<Stream> {
        self.check().and(capture::refuse_context_sync(&self))?;
        Ok(Stream::new(self, false))
    }

    /// Records the work of all its streams in an event.
    pub fn record(self: Arc<Self>, event: &Event) -> Result {
        let ends = self.ends();
        let stream = self.inner_stream()?;
        ends.into_iter().try_for_each(|end| stream.mark(Some(end), || {}).map(drop))?;
        event.record(&stream)
    }

    /// Makes all later work wait for an event.
    pub fn wait_for(self: Arc<Self>, event: &Event) -> Result {
        // Each wait follows the gate before it, so the latest stands for all if they are made one at a time.
        static TURN: Mutex<()> = Mutex::new(());
        let stream = self.inner_stream()?;
        let _turn = TURN.lock();
        event
            .check_is_real()
            .map_err(|failure| fail!(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "{}", failure.detail))?;
        event.hold_back(&stream)?;
        *stream.context.gate.lock() = Some(stream.queue.end());
        Ok(())
    }

    /// A queue stays in the list for as long as a stream or its thread holds it. A primary context lists
    /// its green ones' queues too, so that its sync waits for them.
    fn new_queue(&self, is_blocking: bool) -> Arc<Queue> {
        let queue = self.green.as_ref().map_or_else(Arc::default, |green| green.primary.new_queue(false));
        let mut queues = self.queues.lock();
        queues.retain(|(queue, _)| queue.strong_count() > 0);
        queues.push((Arc::downgrade(&queue), is_blocking));
        queue
    }

    fn per_thread_queue(&self) -> Arc<Queue> {
        let find = |queues: &RefCell<Vec<(u64, Arc<Queue>)>>| {
            let known = queues.borrow().iter().find(|(id, _)| *id == self.id).map(|(_, queue)| queue.clone());
            known.unwrap_or_else(|| {
                let queue = self.new_queue(true);
                _ = queue.name.set(StreamName::PerThread);
                queues.borrow_mut().push((self.id, queue.clone()));
                queue
            })
        };
        PER_THREAD.try_with(find).unwrap_or_else(|_| self.legacy.clone())
    }
}

#[derive(Clone)]
pub struct Stream {
    pub context: Arc<Context>,
    pub is_blocking: bool,
    /// Whether `cuGreenCtxStreamCreate` made it.
    pub is_green: bool,
    queue: Arc<Queue>,
}

impl Object for Stream {
    const NAME: &'static str = "stream";
    const COUNTED_AS: Option<&'static str> = Some("streams");
}

impl Stream {
    pub fn new(context: Arc<Context>, is_blocking: bool) -> Self {
        Self { queue: context.new_queue(is_blocking), context, is_blocking, is_green: false }
    }

    pub fn find(raw: CUstream) -> Result<Self> {
        if !(raw.is_null() || raw == CU_STREAM_LEGACY || raw == CU_STREAM_PER_THREAD) {
            let stream: Self = handles::get(raw.0).map(Arc::unwrap_or_clone)?;
            let is_detached =
                stream.context.green.as_ref().is_some_and(|green| green.is_destroyed.load(Ordering::Acquire));
            ensure!(
                !is_detached,
                CUDA_ERROR_STREAM_DETACHED,
                "the stream's green context has been destroyed"
            );
            return Ok(stream);
        }
        let context = Context::current()?;
        let is_per_thread = raw == CU_STREAM_PER_THREAD || raw.is_null() && NULL_IS_PER_THREAD.get();
        let queue = if is_per_thread { context.per_thread_queue() } else { context.legacy.clone() };
        Ok(Self { context, is_blocking: true, is_green: false, queue })
    }

    /// Gives it the handle that reports name it by.
    pub fn register(self) -> CUstream {
        let queue = self.queue.clone();
        let parent = self.context.primary_or_self().handle;
        let handle = handles::insert(Arc::new(self), parent);
        _ = queue.name.set(StreamName::Handle(handle as usize));
        CUstream(handle)
    }

    pub fn origin(&self) -> TaskOrigin {
        self.queue.origin()
    }

    pub fn id(&self) -> u64 {
        *self.queue.id.get_or_init(|| handles::fresh() as u64)
    }

    pub fn preferences(&self) -> MutexGuard<'_, StreamPreferences> {
        self.queue.preferences.lock()
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queue, &other.queue)
    }

    pub fn is_legacy(&self) -> bool {
        Arc::ptr_eq(&self.queue, &self.context.legacy)
    }

    /// The stream, for new work that a graph cannot hold.
    pub fn uncaptured(raw: CUstream) -> Result<Self> {
        let stream = Self::usable(raw)?;
        capture::refuse(&stream, "this call").map(|()| stream)
    }

    /// The stream, for new work.
    pub fn usable(raw: CUstream) -> Result<Self> {
        let stream = Self::find(raw)?;
        stream.context.check().map(|()| stream)
    }

    /// The stream, for calls that refuse the legacy one.
    pub fn usable_for_batch(raw: CUstream) -> Result<Self> {
        ensure!(
            raw != CU_STREAM_LEGACY && (!raw.is_null() || NULL_IS_PER_THREAD.get()),
            CUDA_ERROR_INVALID_VALUE,
            "this call does not take the legacy stream"
        );
        Self::uncaptured(raw)
    }

    /// What the next work here must wait for on other streams: the legacy stream and the blocking ones
    /// wait for each other.
    fn implied(&self, queues: &[(Weak<Queue>, bool)]) -> Vec<Point> {
        let gate = self.context.gate.lock().clone();
        if self.is_legacy() {
            let blocking = queues.iter().filter(|(_, is_blocking)| *is_blocking);
            blocking.filter_map(|(queue, _)| Some(queue.upgrade()?.end())).chain(gate).collect()
        } else {
            self.is_blocking.then(|| self.context.legacy.end()).into_iter().chain(gate).collect()
        }
    }

    /// All that the next work here would wait for.
    pub fn before_next(&self) -> Vec<Point> {
        let mut points = self.implied(&self.context.queues.lock());
        points.push(self.queue.end());
        points
    }

    /// What a sync waits for.
    pub fn ends(&self) -> Vec<Point> {
        if self.is_legacy() { self.before_next() } else { vec![self.queue.end()] }
    }

    pub fn sync(&self) -> Result {
        capture::refuse(self, "a sync of a stream")?;
        capture::refuse_unless_relaxed("a sync of a stream")?;
        let ends = self.ends();
        ends.iter().try_for_each(Point::wait)?;
        frees::note_sync(ends.iter().map(Point::frees));
        self.context.check()
    }

    /// Counts a pool's free that has just been enqueued here.
    pub fn note_free(&self) -> Free {
        let free = self.queue.note_free();
        for context in [&*self.context, self.context.primary_or_self()] {
            context.frees.lock().add(&free);
        }
        free
    }

    /// Enqueues work that happens even after a fault.
    pub fn submit(&self, after: Option<Point>, is_instant: bool, work: Work) -> Result<Point> {
        capture::refuse(self, "this call")?;
        self.queue.wait_for_room()?;
        let queues = self.context.queues.lock();
        self.queue.submit(self.implied(&queues).into_iter().chain(after).collect(), is_instant, work)
    }

    /// Enqueues a kernel, a copy or a host function. After a fault it is skipped.
    pub fn run(&self, work: impl FnOnce(&Context) + Send + 'static) -> Result<Point> {
        let context = self.context.clone();
        self.submit(None, false, Box::new(move || drop(context.check().map(|()| work(&context)))))
    }

    /// Enqueues bookkeeping that takes no time, and happens even after a fault.
    pub fn mark(&self, after: Option<Point>, work: impl FnOnce() + Send + 'static) -> Result<Point> {
        self.submit(after, true, Box::new(work))
    }
}
