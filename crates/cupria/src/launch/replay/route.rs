//! Whether launches may go as graphs, and whether that is faster on this machine.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::this_thread;
use crate::launch::debug;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Route {
    Trial,
    Graph,
    Plain,
}

/// The tools of NVIDIA's that set these show a plain launch better than a graph's node.
const TOOLS: [&str; 5] = [
    "CUDA_INJECTION64_PATH",
    "NSYS_PROFILING_SESSION_ID",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
    "NV_NSIGHT_INJECTION_PORT_BASE",
    "NV_SANITIZER_INJECTION_PORT_BASE",
];

/// A trial times this many launches in a row on one route, of which the first does not count, and then on the other.
const RUN: usize = 8;
const RUNS: usize = 8;
/// A trial on a full queue times the device, so one that plain launches have won is repeated after this many.
const BETWEEN_TRIALS: u32 = 1 << 16;

static ROUTE: AtomicU8 = AtomicU8::new(Route::Trial as u8);
/// 0 if no trial is to come.
static UNTIL_TRIAL: AtomicU32 = AtomicU32::new(0);
/// The thread of the latest launch.
static LAUNCHER: AtomicUsize = AtomicUsize::new(0);
/// The times of each turn, of which the even runs are those of graphs.
static TIMES: Mutex<Vec<Duration>> = Mutex::new(Vec::new());

/// What the environment decides, if anything.
static DEMANDED: LazyLock<Result<Option<Route>>> = LazyLock::new(|| {
    let value = |name| std::env::var(name).unwrap_or_default().trim().to_owned();
    let is_watched = || {
        debug::is_on()
            || !matches!(&*value("CUDA_LAUNCH_BLOCKING"), "" | "0")
            || TOOLS.iter().any(|name| std::env::var_os(name).is_some())
            || crate::platform::has_debugger()
    };
    match &*value("CUPRIA_REPLAY") {
        "0" => Ok(Some(Route::Plain)),
        "1" if !debug::is_on() => Ok(Some(Route::Graph)),
        "" | "1" => Ok(is_watched().then_some(Route::Plain)),
        other => Err(Error::invalid(format!("CUPRIA_REPLAY must be 0 or 1, not {other:?}"))),
    }
});

pub(super) fn allows_graphs() -> Result<bool> {
    Ok(DEMANDED.clone()? != Some(Route::Plain))
}

#[inline(always)]
pub(super) fn current() -> Route {
    match ROUTE.load(Relaxed) {
        route if route == Route::Graph as u8 => {
            if LAUNCHER.load(Relaxed) == this_thread() {
                Route::Graph
            } else {
                after_another_thread()
            }
        }
        route if route == Route::Trial as u8 => Route::Trial,
        _ => {
            if let left @ 1.. = UNTIL_TRIAL.load(Relaxed) {
                UNTIL_TRIAL.store(left - 1, Relaxed);
                if left == 1 {
                    ROUTE.store(Route::Trial as u8, Relaxed);
                }
            }
            Route::Plain
        }
    }
}

/// The driver makes plain launches of several threads side by side, but launches their graphs one at a time.
#[inline(never)]
fn after_another_thread() -> Route {
    LAUNCHER.store(this_thread(), Relaxed);
    if *DEMANDED == Ok(Some(Route::Graph)) { Route::Graph } else { Route::Plain }
}

fn faster(times: &[Duration]) -> Route {
    let [graph, plain] = [0, 1].map(|route| {
        let mut own: Vec<_> = times.chunks(RUN).skip(route).step_by(2).flat_map(|run| &run[1..]).collect();
        own.sort();
        *own[own.len() / 2]
    });
    if plain < graph { Route::Plain } else { Route::Graph }
}

/// Makes a launch of the program's own one turn of the trial. `as_graph` returns `false` if it has launched nothing.
#[inline(never)]
pub(super) fn try_both(as_graph: impl FnOnce() -> bool, plain: impl FnOnce() -> Result<()>) -> Result<()> {
    // The CPU device gains nothing from graphs.
    if let Some(route) = DEMANDED.clone()?.or_else(|| crate::backend::is_cpu().then_some(Route::Plain)) {
        ROUTE.store(route as u8, Relaxed);
        return plain();
    }
    let Some(mut times) = TIMES.try_lock() else { return plain() };
    let start = Instant::now();
    if !(times.len() / RUN).is_multiple_of(2) {
        plain()?;
    } else if !as_graph() {
        drop(times);
        return plain();
    }
    times.push(start.elapsed());
    if times.len() == RUN * RUNS {
        let route = faster(&std::mem::take(&mut *times));
        UNTIL_TRIAL.store(if route == Route::Plain { BETWEEN_TRIALS } else { 0 }, Relaxed);
        ROUTE.store(route as u8, Relaxed);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faster_route_wins_whatever_its_slowest_launches_took() {
        let trial = |graph, plain| {
            let time =
                |turn: usize| if turn.is_multiple_of(4) { 900 } else { [graph, plain][turn / RUN % 2] };
            faster(&Vec::from_iter((0..RUN * RUNS).map(|turn| Duration::from_micros(time(turn)))))
        };
        assert!(trial(2, 3) == Route::Graph && trial(3, 2) == Route::Plain);
    }
}
