//! A launch on its way to a stream.

use cupria_sys::driver::{self, CUfunction, CUlaunchConfig};

use super::config::Attributes;
use super::replay::{Batching, Launch, Replays};
use super::store::Stored;
use super::{LaunchConfig, diagnose};
use crate::stream::StreamState;
use crate::{ForeignArray, Kernel, Result, Stream, Submission};

/// # Safety
/// As for [`Stream::launch`](crate::Stream::launch). `arguments` must be all those of `kernel`, and `submission`
/// must keep what they refer to, `host_arrays` included.
#[inline(always)]
#[track_caller]
pub(super) unsafe fn submit(
    submission: &mut Submission<'_>,
    kernel: &Kernel,
    config: &LaunchConfig,
    arguments: Stored<'_>,
    host_arrays: &[ForeignArray],
) -> Result<()> {
    let is_in_batch = submission.stream().known_state().is_some_and(|state| state.batching.is_collecting());
    // SAFETY: the caller's contract is that of this call.
    if is_in_batch && host_arrays.is_empty() && unsafe { collect(submission, kernel, config, arguments) }? {
        return Ok(());
    }
    submission.submit_to(
        #[inline(always)]
        |stream, capture| {
            let state = stream.state()?;
            let function = match kernel.known_function(state.context_id) {
                Some(known) if config.is_plain() && known.allows_shared_memory(config.shared_memory) => {
                    known.raw
                }
                _ => make_ready(state, kernel, config)?,
            };
            if kernel.record().may_spin {
                stream.prepare_for_spinning();
            }
            match capture {
                Some(capture) => capture.keep_kernel(function, kernel),
                None => kernel.record().note_launch(config),
            }
            let plain = Plain {
                stream,
                kernel,
                function,
                config,
                arguments,
                host_arrays,
                is_captured: capture.is_some(),
            };
            // SAFETY: the caller's contract is that of this call.
            let plain = || unsafe { plain.launch() };
            // SAFETY: the same, and the function is of the stream's context.
            let launch = unsafe { Launch::new(kernel, function, config, arguments) };
            let Some(launch) = launch.filter(|_| capture.is_none() && host_arrays.is_empty()) else {
                return plain();
            };
            let _visit = state.visit();
            Replays::launch(state, launch, plain)?;
            if is_in_batch {
                state.batching.accept(launch);
            }
            Ok(())
        },
    )?;
    submission.stream().debug_launch(Some(kernel))
}

/// Returns whether the stream's batch has taken the launch.
///
/// # Safety
/// As for [`submit`].
#[inline(never)]
unsafe fn collect(
    submission: &mut Submission<'_>,
    kernel: &Kernel,
    config: &LaunchConfig,
    arguments: Stored<'_>,
) -> Result<bool> {
    let state = submission.stream().state()?;
    let launch = kernel
        .loaded_function(state.context_id)
        // SAFETY: the contract covers the launch, and the function is of the stream's context.
        .and_then(|function| unsafe { Launch::new(kernel, function.raw, config, arguments) });
    let is_taken = submission.submit_if_simple(|submission| {
        launch.is_some_and(|launch| Batching::collect(state, kernel, launch, submission))
    })?;
    if is_taken {
        if kernel.record().may_spin {
            submission.stream().prepare_for_spinning();
        }
        kernel.record().note_launch(config);
    }
    Ok(is_taken)
}

/// A launch as one call of the driver's.
struct Plain<'a> {
    stream: &'a Stream,
    kernel: &'a Kernel,
    function: CUfunction,
    config: &'a LaunchConfig,
    arguments: Stored<'a>,
    host_arrays: &'a [ForeignArray],
    is_captured: bool,
}

impl Plain<'_> {
    /// # Safety
    /// As for [`submit`].
    #[inline(never)]
    unsafe fn launch(&self) -> Result<()> {
        let &Self { stream, kernel, function, config, arguments, host_arrays, is_captured } = self;
        if is_captured {
            // The driver's refusal would invalidate the capture.
            diagnose::check_limits(stream.state()?.context.device(), kernel, config)?;
        }
        let mut attributes = Attributes::new();
        let raw: &CUlaunchConfig = &config.as_raw(stream.reachable(), &mut attributes)?;
        let launched = arguments.with_parameters(
            is_captured,
            #[inline(always)]
            |pointers, extra| {
                stream.enqueue(
                    // SAFETY: either form has a value for each parameter, and the caller's contract covers the kernel
                    // and the arrays.
                    #[inline(always)]
                    |_| unsafe {
                        if !host_arrays.is_empty() {
                            crate::cpu_device::lend_to_next_launch(host_arrays);
                        }
                        driver::cuLaunchKernelEx(raw, function, pointers, extra)
                    },
                )
            },
        );
        launched.map_err(|error| diagnose::explain(error, stream, kernel, config))
    }
}

/// Checks a configuration against the device, and loads the kernel into the stream's context.
#[inline(never)]
pub(super) fn make_ready(stream: &StreamState, kernel: &Kernel, config: &LaunchConfig) -> Result<CUfunction> {
    let device = stream.context.device();
    device.check_priority(config.priority)?;
    let ready = kernel.known_function(stream.context_id);
    if let Some(function) = ready.filter(|function| function.allows_shared_memory(config.shared_memory)) {
        return Ok(function.raw);
    }
    let _scope = stream.context.enter_unchecked()?;
    let function = kernel.function(stream.context_id)?;
    kernel.allow_shared_memory(function, device, config.shared_memory).map(|()| function.raw)
}
