//! The checks of copies, fills and frees, and how all findings reach the user.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::queue::Point;
use crate::checks::{Finding, Manner, Operation, Party, Reporter, Shadow, Task, Visit, describe, progress};
use crate::driver::call::{Result, fail};
use crate::driver::device::context::Context;
use crate::driver::device::settings;
use crate::driver::handles;
use crate::driver::lock;
use crate::driver::memory::address_space;
use crate::driver::memory::allocation::Allocation;

pub const COPY: Operation = Operation { name: "memcpy", text: "a copy" };
pub const FILL: Operation = Operation { name: "memset", text: "a fill" };
pub const STREAM_VALUE: Operation = Operation { name: "stream_value", text: "a stream's write of a value" };
const FREE: Operation = Operation { name: "free", text: "a free" };

/// How long work may still run at the process's exit, for the sake of its findings. It may never end.
const EXIT_WAIT: Duration = Duration::from_millis(500);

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

static WARNING_HANDLER: OnceLock<fn(&str)> = OnceLock::new();

thread_local! {
    static HAS_WAITED: Cell<bool> = const { Cell::new(false) };
    static IS_TIDYING: Cell<bool> = const { Cell::new(false) };
    static IN_FORCE: RefCell<Option<Arc<Reporter>>> = const { RefCell::new(None) };
}

/// The one for the work that this thread runs or submits.
pub fn reporter() -> Arc<Reporter> {
    IN_FORCE.try_with(|own| own.borrow().clone()).ok().flatten().unwrap_or_else(|| lock(&LATEST).clone())
}

pub fn change_reporter<T>(change: impl FnOnce(&mut Reporter) -> T) -> T {
    change(Arc::make_mut(&mut lock(&LATEST)))
}

/// Runs work under the reporter that it was submitted with.
pub fn under<T>(reporter: Arc<Reporter>, work: impl FnOnce() -> T) -> T {
    let replace = |reporter| IN_FORCE.try_with(|own| own.replace(reporter)).ok().flatten();
    let outer = replace(Some(reporter));
    let result = work();
    replace(outer);
    result
}

/// Reports nothing of what `work` submits, for a library's own copies of arrays that may not be initialised.
pub fn unreported<T>(work: impl FnOnce() -> T) -> T {
    let mut lenient = Reporter::clone(&reporter());
    lenient.allowed.push("*".to_owned());
    under(Arc::new(lenient), work)
}

/// Gives the function that is told of each warning. It runs at the end of a driver call that waited for the device,
/// on that call's thread, so it may take any lock that a host function may.
pub fn set_warning_handler(handler: fn(&str)) {
    let _ = WARNING_HANDLER.set(handler);
}

/// Runs queries whose answers only let go of the memory at `addresses`. If that is all ordinary host memory, the
/// answers order no work, or a race would be found or not by when a library happens to ask.
pub fn when_tidying<T>(mut addresses: impl Iterator<Item = u64>, query: impl FnOnce() -> T) -> T {
    let outer =
        IS_TIDYING.replace(addresses.all(|address| address != 0 && address_space::find(address).is_none()));
    let answer = query();
    IS_TIDYING.set(outer);
    answer
}

/// Notes that a query has found these points reached.
pub fn note_query(points: &[Point]) {
    points.iter().filter(|_| !IS_TIDYING.get()).for_each(|point| point.add_to(&mut lock(&progress::HOST)));
}

pub fn note_wait() {
    HAS_WAITED.set(true);
}

/// Ends a driver call.
pub fn deliver_warnings() {
    if let Some(handler) = WARNING_HANDLER.get().filter(|_| HAS_WAITED.take()) {
        reporter().take_warnings().iter().for_each(|warning| handler(warning));
    }
}

/// Whether a call has failed with a fault, since the device last recovered.
pub static HAS_GIVEN_FAULT: AtomicBool = AtomicBool::new(false);

/// Has the process print, at its exit, the findings and faults that no call has given.
pub fn report_at_exit() {
    static PROCESS: OnceLock<u32> = OnceLock::new();
    extern "C" fn report() {
        // A forked child has none of the threads that may hold the locks.
        if PROCESS.get() != Some(&std::process::id()) {
            return;
        }
        let (contexts, deadline) = (handles::all::<Context>(), Instant::now() + EXIT_WAIT);
        for end in contexts.iter().flat_map(|context| context.ends()) {
            end.wait_at_most(deadline.saturating_duration_since(Instant::now()));
        }
        let faults = contexts
            .iter()
            .filter_map(|context| context.check().err())
            .filter(|_| !HAS_GIVEN_FAULT.load(Ordering::Relaxed));
        for message in
            lock(&LATEST).take_warnings().into_iter().chain(faults.take(1).map(|fault| fault.detail))
        {
            let _ = writeln!(std::io::stderr(), "cupria: {message}");
        }
    }
    if PROCESS.set(std::process::id()).is_ok() {
        // SAFETY: the function lasts as long as the library, whose unloading runs it.
        unsafe { libc::atexit(report) };
    }
}

pub fn are_sought() -> bool {
    settings::load().is_ok_and(|settings| settings.checks != settings::Checks::Bounds)
}

fn report(subject: &'static str, parties: Vec<Party>, message: String) -> Result {
    reporter()
        .report(Finding { subject, parties, message })
        .map_err(|message| fail!(CUDA_ERROR_LAUNCH_FAILED, "{message}"))
}

/// A copy, a fill or a free while it runs. It carries on after a finding, and fails with the first at its end.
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

    fn note_race(&mut self, does: &str, race: Option<(Visit, u64)>) {
        let Some((earlier, address)) = race.filter(|_| self.outcome.is_ok()) else { return };
        let lane =
            (0..32).find(|&lane| earlier.lanes >> lane & 1 != 0 && earlier.bytes_of(lane) != 0).unwrap_or(0);
        let (other, whereabouts, own) =
            (describe(&earlier, lane), address_space::describe(address, &[]), self.operation.text);
        let message = format!(
            "a race at {whereabouts}: nothing orders {own} that {does} it with the {} by {}; one must wait for the other, \
             through an event, a sync or an edge of the graph",
            earlier.noun(),
            other.text
        );
        self.outcome = report("race", vec![self.operation.into(), other], message);
    }

    /// Must precede the access, if it is a write, and follow it otherwise.
    pub fn access(&mut self, shadow: Option<&Shadow>, manner: Manner, range: Range<u64>) {
        let (Some(task), Some(shadow)) = (&self.task, shadow) else { return };
        let manner = match manner {
            Manner::Read if range.end - range.start <= FLAG_BYTES => Manner::FlagRead,
            Manner::Write if range.end - range.start <= FLAG_BYTES => Manner::FlagWrite,
            manner => manner,
        };
        let race = shadow.record(task, manner, range);
        match manner {
            Manner::FlagRead => shadow.observe(task),
            Manner::FlagWrite | Manner::Post => shadow.signal(task, true),
            _ => {}
        }
        self.note_race(if manner.writes() { "writes" } else { "reads" }, race);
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
            report("uninitialised", vec![Party { source: whereabouts, ..self.operation.into() }], message);
    }
}

/// Checks that all uses of an allocation come before its free, which is this thread's next task.
pub fn check_free(allocation: &Allocation) -> Result {
    let mut watch = Watch::begin(FREE);
    let race = watch
        .task
        .as_ref()
        .zip(allocation.region.shadow.as_ref())
        .and_then(|(task, shadow)| shadow.use_beside(task));
    watch.note_race("releases", race);
    watch.end()
}
