//! Events, whose latest record is this process's or, once they are shared, any process's.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use cupria_sys::driver::CUevent_flags;
use parking_lot::Mutex;

use super::queue::{self, Point, Queue};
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

/// Starts a shared record, and has `submit` arrange for its end. For the checks, other processes are part of the host.
fn publish(event: &Arc<SharedEvent>, submit: impl FnOnce(queue::Work) -> Result<Point>) -> Result {
    let record = event.begin()?;
    let pending = record.clone();
    submit(Box::new(move || progress::with_host(|| pending.finish())))
        .map(drop)
        .inspect_err(|_| record.finish())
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
            publish(&shared, |finish| Arc::<Queue>::default().submit(vec![point], true, finish))?;
        }
        state.point = None;
        Ok(state.shared.insert(shared).ticket())
    }

    pub fn record(&self, stream: &Stream) -> Result {
        let is_same_context = self.context.primary_or_self().id == stream.context.primary_or_self().id;
        ensure!(
            is_same_context,
            CUDA_ERROR_INVALID_HANDLE,
            "the event and the stream are of different contexts"
        );
        if let Some(place) = capture::place(stream)? {
            self.state.lock().captured = Some(place);
            return Ok(());
        }
        let time = Arc::new(OnceLock::new());
        let stamp = time.clone();
        let point = stream.mark(None, move || _ = stamp.set(Instant::now()))?;
        let mut state = self.state.lock();
        state.captured = None;
        let Some(shared) = state.shared.clone() else {
            (state.point, state.time) = (Some(point), Some(time));
            return Ok(());
        };
        drop(state);
        publish(&shared, |finish| stream.mark(None, finish))
    }

    fn latest(&self) -> (Option<Point>, Option<SharedRecord>) {
        let state = self.state.lock();
        (state.point.clone(), state.shared.as_ref().and_then(SharedEvent::latest))
    }

    pub fn check_is_real(&self) -> Result {
        let captured = self.state.lock().captured.clone();
        captured.map_or(Ok(()), |place| Err(place.refusal()))
    }

    pub fn query(&self) -> Result {
        self.check_is_real()?;
        capture::refuse_unless_relaxed("a query of an event")?;
        let (point, record) = self.latest();
        self.context.query(point.as_slice())?;
        let is_ready = record.map_or(Ok(true), |record| record.is_reached())?;
        ensure!(is_ready, CUDA_ERROR_NOT_READY, "the work has not finished");
        Ok(())
    }

    pub fn sync(&self) -> Result {
        self.check_is_real()?;
        capture::refuse_unless_relaxed("a sync of an event")?;
        let (point, record) = self.latest();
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
        let is_recorded = !matches!(self.latest(), (None, None));
        if capture::wait_for_outside(stream, is_recorded)? { Ok(()) } else { self.hold_back(stream) }
    }

    /// Makes the stream's later work wait for the latest record outside a capture.
    pub fn hold_back(&self, stream: &Stream) -> Result {
        let (point, record) = self.latest();
        let Some(record) = record.filter(|record| !record.is_reached().unwrap_or(false)) else {
            return stream.mark(point, || {}).map(drop);
        };
        let stop = stream.context.stop_flag();
        let may_go_on = move || {
            let is_stopped = stop.load(Ordering::Acquire);
            ensure!(!is_stopped, CUDA_ERROR_LAUNCH_TIMEOUT, "a wait for a shared event was interrupted");
            Ok(())
        };
        // The later work would read unfinished results, so a failed wait is a fault.
        stream
            .run(move |context| {
                progress::with_host(|| record.wait(may_go_on))
                    .unwrap_or_else(|fault| context.set_fault(fault))
            })
            .map(drop)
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
