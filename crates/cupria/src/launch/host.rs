//! Host functions that take their turn in a stream.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cupria_sys::driver;

use crate::{Error, Result, Stream, track};

/// # Safety
/// `function` must come from `Box::<F>::into_raw`, and not be used again.
unsafe extern "C" fn run_once<F: FnOnce()>(function: *mut c_void) {
    // SAFETY: the contract hands over the box.
    let function = unsafe { Box::from_raw(function.cast::<F>()) };
    track::as_host_function(|| {
        if catch_unwind(AssertUnwindSafe(function)).is_err() {
            crate::warn("a host function panicked; its stream goes on");
        }
    });
}

impl Stream {
    /// Runs `function` on one of the driver's threads, after the work now on the stream and before any
    /// that follows. It must not call CUDA; it may drop buffers and streams, whose release is put off.
    ///
    /// ```
    /// # let stream = cupria::Device::new(0)?.create_stream()?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// stream.launch_host(move || drop(sender.send("reached")))?;
    /// assert_eq!(receiver.recv(), Ok("reached"));
    /// # Ok::<(), cupria::Error>(())
    /// ```
    pub fn launch_host<F: FnOnce() + Send + 'static>(&self, function: F) -> Result<()> {
        track::before_allocating();
        if self.is_capturing()? {
            return Err(Error::state(
                "a host function runs once, so a stream that is capturing cannot take one; in a graph builder, use callback",
            ));
        }
        crate::waiting::note_work_that_reaches_the_host();
        self.prepare_for_hold_up();
        self.within(|raw| {
            let function = Box::into_raw(Box::new(function));
            // SAFETY: the driver calls `run_once` at most once, and only if this call succeeds.
            unsafe { driver::cuLaunchHostFunc(raw, Some(run_once::<F>), function.cast()) }.map_err(|error| {
                // SAFETY: the driver did not take the box.
                drop(unsafe { Box::from_raw(function) });
                error.into()
            })
        })
    }
}
