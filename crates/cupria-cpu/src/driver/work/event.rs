//! Events, whose latest record is this process's or, once they are shared, any process's.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use cupria_sys::driver::CUevent_flags;
use parking_lot::Mutex;

use super::queue::{self, INTERRUPT_PERIOD, PendingPoint, Point, Queue};
use super::shared_event::{SharedEvent, SharedRecord};
use crate::checks::progress;
use crate::driver::call::{Result, ensure, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::graph::capture::{self, Place};
use crate::driver::handles::Object;
use crate::driver::memory::frees;
use crate::driver::ticket::Ticket;

pub struct Event {
    pub context: Arc<Context>,
    keeps_time: bool,
    can_be_exported: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The latest record, until the event is shared.
    point: Option<Point>,
    time: Option<Arc<OnceLock<Instant>>>,
    /// Set while the latest record is one in a capture.
    captured: Option<Place>,
    /// Made at the first export, since the system has only a few thousand segments.
    shared: Option<Arc<SharedEvent>>,
}

impl Object for Event {
    const NAME: &'static str = "event";
    const COUNTED_AS: Option<&'static str> = Some("events");
}

/// A record whose turn has yet to come. That is when this is dropped, as it is if its work is skipped.
pub struct PendingRecord {
    time: Arc<OnceLock<Instant>>,
    shared: Option<SharedRecord>,
    /// Reached last, so that whoever waits for it finds the time.
    inside_work: Option<PendingPoint>,
}

impl PendingRecord {
    fn new(shared: Option<&Arc<SharedEvent>>) -> Result<Self> {
        Ok(Self {
            time: Arc::default(),
            shared: shared.map(SharedEvent::begin).transpose()?,
            inside_work: None,
        })
    }
}

impl Drop for PendingRecord {
    fn drop(&mut self) {
        let _ = self.time.set(Instant::now());
        // For the checks, other processes are part of the host.
        self.shared.iter().for_each(|record| progress::with_host(|| record.finish()));
    }
}

/// An event's latest record at some moment, which is this process's or a shared one.
pub struct AwaitedRecord(Option<Point>, Option<SharedRecord>);

impl AwaitedRecord {
    pub fn point(&self) -> Option<Point> {
        self.0.clone()
    }

    /// Waits as part of a stream's work. The later work would read unfinished results, so a failed wait is a fault.
    pub fn wait(&self, context: &Context, stop: &AtomicBool) {
        let may_go_on = || {
            ensure!(
                !stop.load(Ordering::Acquire),
                CUDA_ERROR_LAUNCH_TIMEOUT,
                "a wait for an event was interrupted"
            );
            context.check()
        };
        let wait = || {
            if let Some(point) = &self.0 {
                while !point.wait_at_most(INTERRUPT_PERIOD) {
                    may_go_on()?;
                }
                point.precede_this_thread();
            }
            self.1.iter().try_for_each(|record| progress::with_host(|| record.wait(may_go_on)))
        };
        wait().unwrap_or_else(|fault| context.set_fault(fault));
    }
}

impl Event {
    pub fn new(flags: u32) -> Result<Self> {
        let has = |flag: CUevent_flags| flags & flag.0 != 0;
        let keeps_time = !has(CUevent_flags::CU_EVENT_DISABLE_TIMING);
        let can_be_exported = has(CUevent_flags::CU_EVENT_INTERPROCESS);
        let is_valid = flags < 8 && !(keeps_time && can_be_exported);
        ensure!(is_valid, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not an event's flags");
        Ok(Self { context: Context::usable()?, keeps_time, can_be_exported, state: Mutex::default() })
    }

    pub fn import(ticket: &Ticket) -> Result<Self> {
        let context = Context::usable()?;
        let state = State { shared: Some(Arc::new(SharedEvent::open(ticket)?)), ..State::default() };
        Ok(Self { context, keeps_time: false, can_be_exported: false, state: Mutex::new(state) })
    }

    pub fn export(&self) -> Result<Ticket> {
        ensure!(
            self.can_be_exported,
            CUDA_ERROR_INVALID_HANDLE,
            "the event was not made here for other processes"
        );
        let mut state = self.state.lock();
        if let Some(shared) = &state.shared {
            return Ok(shared.ticket());
        }
        let shared = Arc::new(SharedEvent::create()?);
        if let Some(point) = state.point.clone() {
            let record = PendingRecord::new(Some(&shared))?;
            Arc::<Queue>::default().submit(vec![point], true, Box::new(move || drop(record)))?;
        }
        state.point = None;
        Ok(state.shared.insert(shared).ticket())
    }

    fn check_context(&self, stream: &Stream) -> Result {
        let is_same_context = self.context.primary_or_self().id == stream.context.primary_or_self().id;
        ensure!(
            is_same_context,
            CUDA_ERROR_INVALID_HANDLE,
            "the event and the stream are of different contexts"
        );
        Ok(())
    }

    pub fn record(&self, stream: &Stream) -> Result {
        self.check_context(stream)?;
        if let Some(place) = capture::place(stream)? {
            self.state.lock().captured = Some(place);
            return Ok(());
        }
        let record = self.begin_record()?;
        let time = record.time.clone();
        self.set_latest(stream.mark(None, move || drop(record))?, time);
        Ok(())
    }

    /// Records it for a node of a graph that is being launched on `stream`, and that follows the points `after`.
    pub fn record_later(&self, stream: &Stream, after: &[Point]) -> Result<PendingRecord> {
        self.check_context(stream)?;
        let mut record = self.begin_record()?;
        let point = record.inside_work.insert(PendingPoint::new(after)).point();
        self.set_latest(point, record.time.clone());
        Ok(record)
    }

    fn begin_record(&self) -> Result<PendingRecord> {
        let shared = self.state.lock().shared.clone();
        PendingRecord::new(shared.as_ref())
    }

    fn set_latest(&self, point: Point, time: Arc<OnceLock<Instant>>) {
        let mut state = self.state.lock();
        state.captured = None;
        if state.shared.is_none() {
            (state.point, state.time) = (Some(point), Some(time));
        }
    }

    pub fn latest(&self) -> AwaitedRecord {
        let state = self.state.lock();
        AwaitedRecord(state.point.clone(), state.shared.as_ref().and_then(SharedEvent::latest))
    }

    pub fn check_is_real(&self) -> Result {
        let captured = self.state.lock().captured.clone();
        captured.map_or(Ok(()), |place| Err(place.refusal()))
    }

    pub fn query(&self) -> Result {
        self.check_is_real()?;
        capture::refuse_unless_relaxed("a query of an event")?;
        let AwaitedRecord(point, record) = self.latest();
        self.context.query(point.as_slice())?;
        let is_ready = record.map_or(Ok(true), |record| record.is_reached())?;
        ensure!(is_ready, CUDA_ERROR_NOT_READY, "the work has not finished");
        Ok(())
    }

    pub fn sync(&self) -> Result {
        self.check_is_real()?;
        capture::refuse_unless_relaxed("a sync of an event")?;
        let AwaitedRecord(point, record) = self.latest();
        point.iter().try_for_each(Point::wait)?;
        let start = std::time::Instant::now();
        record.iter().try_for_each(|record| record.wait(|| queue::check_interrupt(start)))?;
        frees::note_sync(point.iter().map(Point::frees));
        self.context.check()
    }

    /// Makes the stream's later work wait for the latest record, in a capture or outside one.
    pub fn precede(&self, stream: &Stream) -> Result {
        let captured = self.state.lock().captured.clone();
        if let Some(place) = captured {
            return place.hold_back(stream);
        }
        let is_recorded = !matches!(self.latest(), AwaitedRecord(None, None));
        if capture::wait_for_outside(stream, is_recorded)? { Ok(()) } else { self.hold_back(stream) }
    }

    /// Makes the stream's later work wait for the latest record outside a capture.
    pub fn hold_back(&self, stream: &Stream) -> Result {
        let AwaitedRecord(point, record) = self.latest();
        let Some(record) = record.filter(|record| !record.is_reached().unwrap_or(false)) else {
            return stream.mark(point, || {}).map(drop);
        };
        let stop = stream.context.stop_flag();
        stream.run(move |context| AwaitedRecord(None, Some(record)).wait(context, &stop)).map(drop)
    }

    pub fn time(&self) -> Result<Instant> {
        self.check_is_real()?;
        self.context.check()?;
        let time = self.state.lock().time.clone().filter(|_| self.keeps_time);
        let time = time.ok_or_else(|| {
            fail!(CUDA_ERROR_INVALID_HANDLE, "the event has no time, or was never recorded")
        })?;
        time.get().copied().ok_or_else(|| fail!(CUDA_ERROR_NOT_READY, "the event has not been reached"))
    }
}
