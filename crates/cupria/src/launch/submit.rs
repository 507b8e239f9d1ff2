//! A launch on its way to a stream.

use std::mem::MaybeUninit;

use cupria_sys::driver::{self, CUfunction, CUlaunchConfig};

use super::config::MAX_ATTRIBUTES;
use super::store::Store;
use super::{LaunchConfig, diagnose};
use crate::stream::StreamState;
use crate::{ForeignArray, Kernel, Result, Submission};

/// # Safety
/// As for [`Stream::launch`](crate::Stream::launch). `arguments` must be all those of `kernel`, and `submission`
/// must keep what they refer to, `host_arrays` included.
#[inline(always)]
#[track_caller]
pub(super) unsafe fn submit<const INLINE: usize>(
    submission: &mut Submission<'_>,
    kernel: &Kernel,
    config: &LaunchConfig,
    arguments: &Store<INLINE>,
    host_arrays: &[ForeignArray],
) -> Result<()> {
    submission.submit_to(
        #[inline(always)]
        |stream, capture| {
            let (state, mut attributes) =
                (stream.state()?, [const { MaybeUninit::uninit() }; MAX_ATTRIBUTES]);
            let function = match kernel.known_function(state.context_id) {
                Some(known) if config.is_plain() && known.allows_shared_memory(config.shared_memory) => {
                    known.raw
                }
                _ => make_ready(state, kernel, config)?,
            };
            if let Some(capture) = capture {
                capture.keep_kernel(function, kernel);
            } else {
                kernel.record().note_launch(config);
            }
            let raw: &CUlaunchConfig = &config.as_raw(stream.reachable(), &mut attributes)?;
            let launched = arguments.with_parameters(
                kernel,
                capture.is_some(),
                #[inline(always)]
                |pointers, extra| {
                    stream.enqueue(
                        // SAFETY: either form has a value for each parameter, and the caller's contract covers
                        // the kernel and the arrays.
                        #[inline(always)]
                        |_| unsafe {
                            if !host_arrays.is_empty() {
                                crate::backend::lend_to_next_launch(host_arrays);
                            }
                            driver::cuLaunchKernelEx(raw, function, pointers, extra)
                        },
                    )
                },
            );
            launched.map_err(|error| diagnose::explain(error, stream, kernel, config))
        },
    )?;
    submission.stream().debug_launch(Some(kernel))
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
