//! `CUPRIA_DEBUG=1`: each launch is waited for, so that a fault is blamed on the right one.

use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::context::outside_capture;
use crate::{Kernel, Result, Stream};

/// True until the first launch has read the variable, so that later ones test one flag.
static MAY_BE_ON: AtomicBool = AtomicBool::new(true);

impl Stream {
    /// Follows the launch of a kernel or, without one, of a graph.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn debug_launch(&self, kernel: Option<&Kernel>) -> Result<()> {
        if MAY_BE_ON.load(Ordering::Relaxed) { wait(self, kernel, Location::caller()) } else { Ok(()) }
    }
}

pub(super) fn is_on() -> bool {
    static IS_ON: LazyLock<bool> =
        LazyLock::new(|| !matches!(std::env::var("CUPRIA_DEBUG").unwrap_or_default().trim(), "" | "0"));
    *IS_ON
}

#[cold]
fn wait(stream: &Stream, kernel: Option<&Kernel>, caller: &Location<'_>) -> Result<()> {
    if !is_on() {
        MAY_BE_ON.store(false, Ordering::Relaxed);
        return Ok(());
    }
    let finish = || if stream.is_capturing()? { Ok(()) } else { outside_capture(|| stream.sync()) };
    finish().map_err(|error| {
        let what = kernel.map_or("a graph".to_owned(), |kernel| format!("kernel {kernel}"));
        let place = crate::hooks::caller().unwrap_or_else(|| format!("{}:{}", caller.file(), caller.line()));
        error.explained(format_args!("while running {what}, launched at {place}"))
    })
}
