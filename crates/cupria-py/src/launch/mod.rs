//! `launch`, `host_launch` and `jit`. This layer only reads Python's objects; the core's `Packer` checks them.
//!
//! 1. With the GIL, a call reads its stream, its configuration and its kernel. `launch` tries their exact classes
//!    first.
//! 2. `setters` gives each argument to the packer, by its class. It keeps cupria's own objects open until the packer is
//!    gone, so another thread's `close()` cannot free them meanwhile.
//! 3. The core only borrows another library's array, as a `BorrowedOwner`, unless the work has to keep it.
//! 4. Without the GIL, the packer goes to the stream, to a prepared launch or to a graph's node.
//! 5. If an argument was a tensor, `foreign::torch::autograd` tells PyTorch what the kernel writes.
//!
//! `jit_kernel` first picks the stream and the template's instantiation from the arguments, and joins at step 2.

mod config;
mod host;
mod host_copy;
mod jit_kernel;
mod placeholder;
mod prepared;
mod setters;

use std::ffi::CStr;

use cupria_py_interpreter::parameters::Parameters;
use cupria_py_interpreter::vectorcall::{self, Call, Entry, Named};
use pyo3::prelude::*;

pub use self::config::LaunchConfig;
pub use self::host::{HostFunction, host_launch};
pub use self::host_copy::{_host_copy_address, pack_host_copy_args};
pub use self::jit_kernel::{JitKernel, data_type_of, device_of, is_jax_tracer, jit, stream_of, xla_handlers};
pub use self::placeholder::Placeholder;
pub use self::prepared::PreparedLaunch;
pub use self::setters::CLASSES;
use self::setters::{Purpose, with_packed};
use crate::argument;
use crate::error::{OrRaise, detached};

use crate::kernel::Kernel;

use crate::stream::{self, Accepted, Stream};

#[inline(always)]
fn launch<'py>(call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
    let py = call.py;
    let (stream, config, kernel, arguments) = match call.positional {
        [stream, config, kernel, arguments @ ..]
            if !call.has_keywords()
                & CLASSES.stream.is_that_of(stream)
                & CLASSES.config.is_that_of(config)
                & CLASSES.kernel.is_that_of(kernel) =>
        {
            // SAFETY: the classes were just checked.
            let (stream, config, kernel): (&Bound<'_, Stream>, &Bound<'_, LaunchConfig>, &Bound<'_, Kernel>) =
                unsafe { (stream.cast_unchecked(), config.cast_unchecked(), kernel.cast_unchecked()) };
            (Accepted::Ours(stream.get().open(py)?), config.get().read(py), &kernel.get().0, arguments)
        }
        _ => read_in_general(&call)?,
    };
    launch_on(py, &stream, &config, kernel, arguments)?;
    Ok(py.None().into_bound(py))
}

#[inline(never)]
fn read_in_general<'a, 'py>(
    call: &Call<'a, 'py>,
) -> PyResult<(Accepted<'a>, cupria::LaunchConfig, &'a cupria::Kernel, &'a [Bound<'py, PyAny>])> {
    static PARAMETERS: Parameters<3> = Parameters::new("launch", ["stream", "config", "kernel"], 3);
    let (leading, arguments) = call.positional.split_at(call.positional.len().min(3));
    let [Some(stream), Some(config), Some(kernel)] = PARAMETERS.bind(call, leading)? else {
        return Err(PARAMETERS.refusal("needs a stream, a config and a kernel"));
    };
    Ok((stream::accept(stream)?, config_of(config)?, kernel_of(kernel)?, arguments))
}

#[inline(always)]
fn launch_on<'py>(
    py: Python<'py>,
    stream: &cupria::Stream,
    config: &cupria::LaunchConfig,
    kernel: &cupria::Kernel,
    arguments: &[Bound<'py, PyAny>],
) -> PyResult<()> {
    // Another library's stream is looked up without the GIL.
    let bound = stream.is_default().then(|| stream.bind()).transpose().or_raise()?;
    with_packed(
        py,
        bound.as_deref().unwrap_or(stream),
        kernel,
        Purpose::Work,
        arguments,
        #[inline(always)]
        |packer| {
            detached(
                py,
                // SAFETY: what a kernel does is its author's concern.
                #[inline(always)]
                || unsafe { packer.launch(config) },
            )
        },
    )
}

#[inline(always)]
pub fn config_of(config: &Bound<'_, PyAny>) -> PyResult<cupria::LaunchConfig> {
    Ok(argument::read::<&LaunchConfig>("config", config)?.read(config.py()))
}

#[inline(always)]
pub fn kernel_of<'a>(kernel: &'a Bound<'_, PyAny>) -> PyResult<&'a cupria::Kernel> {
    Ok(&argument::read::<&Bound<'_, Kernel>>("kernel", kernel)?.get().0)
}

/// Packs a launch for a graph's node, and gives it to `take`, which runs without the GIL.
pub fn with_kernel_call<'py, T: Send>(
    config: cupria::LaunchConfig,
    kernel: &cupria::Kernel,
    py: Python<'py>,
    arguments: &[Bound<'py, PyAny>],
    take: impl FnOnce(cupria::graph::KernelCall) -> cupria::Result<T> + Send,
) -> PyResult<T> {
    with_packed(
        py,
        cupria::Stream::default_stream(),
        kernel,
        Purpose::WorkThatDoesNotRun,
        arguments,
        |packer| detached(py, || take(cupria::graph::KernelCall::from_packed(config, packer)?)),
    )
}

struct Launch;

impl Entry for Launch {
    type This = PyModule;

    #[inline(always)]
    fn call<'py>(_: &Bound<'py, PyModule>, call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        launch(call)
    }
}

impl Named for Launch {
    const NAME: &CStr = c"launch";
    const DOC: &CStr = c"launch(stream, config, kernel, *kernel_args)\n--\n\n\
        Enqueues a kernel, after checking the arguments against its signature.\n\n\
        Numbers are converted to each parameter's type. Buffers, views and contiguous arrays of any library give\n\
        their address, None a null pointer, and records, ctypes structures and bytes their contents.";
}

/// The function object of `launch`. Being bound to a module, it prints and pickles as a plain function.
pub fn function(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    setters::learn_classes(py);
    vectorcall::function::<Launch>(&PyModule::new(py, "cupria.core")?)
}
