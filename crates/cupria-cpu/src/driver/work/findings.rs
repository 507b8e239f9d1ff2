//! The checks of copies, fills, allocations and frees, and what becomes of all findings.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

use cupria_sys::cpu_device::{Bytes, Queries};
use parking_lot::Mutex;

use super::queue::Point;
use super::reports;
use crate::checks::{
    AccessKind, AccessRecord, Accessor, Finding, Operation, Reporter, Shadow, Task, describe,
    describe_origins, progress,
};
use crate::driver::call::{Result, fail};
use crate::driver::device::settings;
use crate::driver::memory::address_space;
use crate::output;

pub const COPY: Operation = Operation { name: "memcpy", text: "a copy" };
pub const FILL: Operation = Operation { name: "memset", text: "a fill" };
pub const STREAM_VALUE: Operation = Operation { name: "stream_value", text: "a stream's write of a value" };
const ALLOCATION: Operation = Operation { name: "allocation", text: "a stream-ordered allocation" };
const FREE: Operation = Operation { name: "free", text: "a free" };

/// A copy of at most this many bytes may be how the host reads or sets a flag.
const FLAG_BYTES: u64 = 8;
/// A hole that is smaller may be a struct's padding, and so may any up to the size of a small struct, if it repeats.
const PADDING_BYTES: u64 = 16;
const STRUCT_BYTES: u64 = 64;

/// The one for work that is submitted from now on.
static LATEST: LazyLock<Mutex<Arc<Reporter>>> = LazyLock::new(|| {
    let mut reporter = Reporter::default();
    if let Ok(settings) = settings::load() {
        (reporter.is_strict, reporter.allowed) =
            (settings.checks == settings::Checks::Errors, settings.allowed.clone());
    }
    Mutex::new(Arc::new(reporter))
});

static WARNING_HANDLER: OnceLock<extern "C" fn(Bytes<'_>)> = OnceLock::new();

thread_local! {
    static HAS_WAITED: Cell<bool> = const { Cell::new(false) };
    static IS_UNREPORTED: Cell<bool> = const { Cell::new(false) };
    static QUERIES: Cell<Queries> = const { Cell::new(Queries::Ordering) };
    static IN_FORCE: RefCell<Option<Arc<Reporter>>> = const { RefCell::new(None) };
}

/// The one for the work that this thread runs or submits.
pub fn reporter() -> Arc<Reporter> {
    let in_force = IN_FORCE.try_with(|own| own.borrow().clone()).ok().flatten();
    let mut reporter = in_force.unwrap_or_else(|| LATEST.lock().clone());
    if IS_UNREPORTED.get() {
        Arc::make_mut(&mut reporter).allowed.push("*".to_owned());
    }
    reporter
}

/// Adds a pattern to those whose findings are dropped in the work that is submitted from now on, or takes it away.
pub fn set_allowed(pattern: &str, is_allowed: bool) {
    let mut latest = LATEST.lock();
    let allowed = &mut Arc::make_mut(&mut latest).allowed;
    if is_allowed {
        allowed.push(pattern.to_owned());
    } else if let Some(index) = allowed.iter().rposition(|known| known == pattern) {
        allowed.remove(index);
    }
}

/// Runs work under the reporter that it was submitted with.
pub fn under<T>(reporter: Arc<Reporter>, work: impl FnOnce() -> T) -> T {
    let replace = |reporter| IN_FORCE.try_with(|own| own.replace(reporter)).ok().flatten();
    let outer = replace(Some(reporter));
    let result = work();
    replace(outer);
    result
}

pub extern "C" fn set_unreported(is_unreported: bool) -> bool {
    IS_UNREPORTED.replace(is_unreported)
}

/// The handler runs at the end of a call that waited for the device, on that call's thread, so it may take any lock
/// that a host function may.
pub extern "C" fn set_warning_handler(handler: extern "C" fn(Bytes<'_>)) {
    let _ = WARNING_HANDLER.set(handler);
}

pub extern "C" fn set_queries(queries: Queries) -> Queries {
    QUERIES.replace(queries)
}

/// Notes that a query has found these points reached, and returns whether it may say so.
pub fn answer_query(points: &[Point]) -> bool {
    output::flush();
    match QUERIES.get() {
        Queries::Ordering => points.iter().for_each(|point| point.add_to(&mut progress::HOST.lock())),
        Queries::Unordered => {}
        Queries::OnlyAwaited => return points.iter().all(Point::is_awaited),
    }
    true
}

pub fn note_wait() {
    HAS_WAITED.set(true);
}

/// Ends a call. If it has waited, the host now gets what kernels have printed, and the warnings.
pub fn deliver() {
    if !HAS_WAITED.take() {
        return;
    }
    output::flush();
    for warning in reporter().take_warnings() {
        match WARNING_HANDLER.get() {
            Some(handler) => {
                reports::record(&warning);
                handler(Bytes::of(&warning));
            }
            None => reports::record_or_say(&warning),
        }
    }
}

pub fn are_sought() -> bool {
    settings::load().is_ok_and(|settings| settings.checks != settings::Checks::Bounds)
}

pub(super) fn report(subject: &'static str, parties: Vec<Accessor>, message: String) -> Result {
    reporter()
        .report(Finding { subject, parties, message })
        .inspect_err(|message| _ = reports::record(message))
        .map_err(|message| fail!(CUDA_ERROR_LAUNCH_FAILED, "{message}"))
}

/// A copy, a fill, an allocation or a free while it runs. It carries on after a finding, and fails with the first at its end.
pub struct Watch {
    operation: Operation,
    task: Option<Task>,
    outcome: Result,
}

impl Watch {
    pub fn begin(operation: Operation) -> Self {
        Self { operation, task: are_sought().then(|| Task::begin(operation)), outcome: Ok(()) }
    }

    pub fn end(self) -> Result {
        self.outcome
    }

    fn note_race(&mut self, does: &str, size: u64, race: Option<(AccessRecord, u64)>) {
        let Some((earlier, address)) = race.filter(|_| self.outcome.is_ok()) else { return };
        let lane =
            (0..32).find(|&lane| earlier.lanes >> lane & 1 != 0 && earlier.bytes_of(lane) != 0).unwrap_or(0);
        let other = describe(&earlier, lane);
        let whereabouts = address_space::describe(address, &[]);
        let own = self.operation.text;
        let message = format!(
            "a race at {whereabouts}: nothing orders {own} {does} with the {} by {}; one must wait for the other, \
             through an event, a sync or an edge of the graph{}",
            earlier.noun(),
            other.text,
            self.task.as_ref().map(|task| describe_origins(earlier.task, task.id)).unwrap_or_default()
        );
        // It has no source line to tell it from another such race.
        let own = Accessor { edition: size as usize, ..self.operation.into() };
        self.outcome = report("race", vec![own, other], message);
    }

    /// Must precede the access, if it is a write, and follow it otherwise.
    pub fn access(&mut self, shadow: Option<&Shadow>, access_kind: AccessKind, range: Range<u64>) {
        let (Some(task), Some(shadow)) = (&self.task, shadow) else { return };
        let access_kind = match access_kind {
            AccessKind::Read if range.end - range.start <= FLAG_BYTES => AccessKind::FlagRead,
            AccessKind::Write if range.end - range.start <= FLAG_BYTES => AccessKind::FlagWrite,
            access_kind => access_kind,
        };
        let size = range.end - range.start;
        let race = shadow.record(task, access_kind, range);
        match access_kind {
            AccessKind::FlagRead => shadow.observe(task),
            AccessKind::FlagWrite | AccessKind::Post => shadow.signal(task, true),
            _ => {}
        }
        self.note_race(if access_kind.writes() { "that writes it" } else { "that reads it" }, size, race);
    }

    /// Reports the uninitialised parts of a range that goes to the host, unless they look like padding.
    pub fn check_output(&mut self, range: Range<u64>, holes: &[Range<u64>]) {
        let size = range.end - range.start;
        let least = match holes.len() {
            1 if size > STRUCT_BYTES => 1,
            1 => PADDING_BYTES.min(size),
            _ => STRUCT_BYTES,
        };
        let is_data = |hole: &&Range<u64>| hole.end - hole.start >= least;
        let Some(hole) = holes.iter().find(is_data).filter(|_| self.outcome.is_ok()) else { return };
        let whereabouts = address_space::describe(hole.start, &[]);
        let message = format!(
            "a copy to the host reads {} bytes of uninitialised memory at {whereabouts}",
            hole.end - hole.start
        );
        self.outcome =
            report("uninitialised", vec![Accessor { source: whereabouts, ..self.operation.into() }], message);
    }
}

/// What begins or ends the life of a pool's or a graph's memory.
#[derive(Clone, Copy)]
pub enum LifetimeStep {
    Allocation,
    FreeInOrder,
    /// `cuMemFree` asks only that the accesses have finished, so it need not follow the allocation.
    FreeAtOnce,
}

/// Checks that this thread's next task, which is `step`, comes after all earlier work on an allocation.
pub fn check_lifetime(shadow: Option<&Shadow>, step: LifetimeStep) -> Result {
    let mut watch = Watch::begin(if matches!(step, LifetimeStep::Allocation) { ALLOCATION } else { FREE });
    let race = watch.task.as_ref().zip(shadow).and_then(|(task, shadow)| match step {
        LifetimeStep::FreeAtOnce => shadow.use_beside(task),
        _ => shadow.renew(task),
    });
    watch.note_race("of it", 0, race);
    watch.end()
}
