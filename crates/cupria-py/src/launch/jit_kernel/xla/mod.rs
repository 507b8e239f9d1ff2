//! Launches that XLA makes for `cupria.jax.call`, with no Python.
//!
//! 1. When JAX traces a call, it is checked, and becomes a [`Plan`]: all of the launch but its arrays' addresses.
//! 2. XLA's program has the plan's number as an attribute. That is a digest, so the same program has the same number in
//!    each process, and JAX's caches serve it.
//! 3. XLA calls a handler with that number, the buffers and, on a GPU, its stream.

mod abi;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cupria::compile::{JitKernel, LazyKernel};
use cupria::{Backend, Device, Error, Kernel, LaunchConfig, Packer, Stream};
use parking_lot::Mutex;
use pyo3::exceptions::{PyNotImplementedError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use self::abi::CallFrame;
use crate::launch::Placeholder;

#[derive(PartialEq, Hash)]
enum Slot {
    /// The next operand if it is read-only, and else the next result. Operands that are updated in place come last.
    Array(Placeholder),
    Value(Vec<u8>),
}

#[derive(PartialEq)]
pub struct Plan {
    kernel: Kernel,
    config: LaunchConfig,
    slots: Vec<Slot>,
}

/// XLA does not say when a program is gone. A plan is far smaller than the compile that it takes to add one.
static PLANS: Mutex<BTreeMap<u64, Arc<Plan>>> = Mutex::new(BTreeMap::new());

impl Plan {
    /// `packer` must have been given the `arguments`.
    pub fn new(
        kernel: &JitKernel,
        config: LaunchConfig,
        arguments: &Bound<'_, PyTuple>,
        packer: &mut Packer<'_>,
    ) -> PyResult<Self> {
        let kernel = kernel.kernel().clone();
        if packer.submission().uses_resources() {
            return Err(PyTypeError::new_err(format!(
                "kernel {kernel} was given a buffer, a texture or another library's array, which JAX can neither keep \
                 alive nor order; pass JAX's arrays"
            )));
        }
        let slot = |(index, argument): (usize, Bound<'_, PyAny>)| match argument.cast_exact::<Placeholder>() {
            Ok(array) => Ok(Slot::Array(array.get().clone())),
            Err(_) => {
                packer.argument_bytes(index).map(|bytes| Slot::Value(bytes.to_vec())).ok_or_else(|| {
                    PyNotImplementedError::new_err("this kernel's parameters need a driver for CUDA 12.4")
                })
            }
        };
        let slots = arguments.iter().enumerate().map(slot).collect::<PyResult<_>>()?;
        Ok(Self { kernel, config, slots })
    }

    /// Returns its number.
    pub fn register(self, source: &LazyKernel) -> u64 {
        // JAX takes no attribute past 2**63.
        let mut number = crate::hash_of(&(source.text(), self.kernel.name(), self.config, &self.slots)) >> 2;
        let plan = Arc::new(self);
        let mut plans = PLANS.lock();
        // Other options or headers make another kernel of the same text.
        while *plans.entry(number).or_insert_with(|| plan.clone()) != plan {
            number += 1;
        }
        number
    }

    /// `device` is that of the buffers, unless they are the host's.
    fn launch(frame: &CallFrame, stream: &Stream, device: Option<usize>) -> cupria::Result<()> {
        let plan = frame.number().and_then(|number| PLANS.lock().get(&number).cloned());
        let plan = plan.ok_or_else(|| {
            Error::state(
                "this process has not traced the call of cupria.jax.call, so it does not have the kernel",
            )
        })?;
        if plan.config.grid.0.contains(&0) {
            return Ok(());
        }
        let mut operands = frame.operands();
        let mut results = frame.results();
        let mut packer = Packer::new(stream, &plan.kernel);
        for slot in &plan.slots {
            match slot {
                Slot::Value(bytes) => packer.push_encoded(bytes)?,
                Slot::Array(placeholder) => {
                    let buffer = if placeholder.is_read_only { operands.next() } else { results.next() };
                    let (address, shape) =
                        buffer.ok_or_else(|| Error::invalid("XLA's call lacks a buffer"))?;
                    let (mut array, layout) = placeholder.at(address, shape)?;
                    array.device = device;
                    // SAFETY: XLA keeps its buffers in order with its stream. With none, the handler waits.
                    unsafe { packer.push_borrowed(&array, Some(&layout)) }?;
                }
            }
        }
        // SAFETY: what a kernel does is its author's concern.
        unsafe { packer.launch(&plan.config) }
    }
}

fn handle(
    frame: &CallFrame,
    launch: impl FnOnce() -> Result<cupria::Result<()>, *mut c_void>,
) -> *mut c_void {
    if frame.answer_question() {
        return null_mut();
    }
    match launch() {
        Ok(Ok(())) => null_mut(),
        Ok(Err(error)) => frame.error(&error.to_string()),
        Err(error) => error,
    }
}

fn require(backend: Backend, problem: &str) -> cupria::Result<()> {
    if cupria::backend()? == backend { Ok(()) } else { Err(Error::state(problem)) }
}

extern "C" fn on_gpu(frame: &CallFrame) -> *mut c_void {
    let launch = |raw| {
        require(Backend::Gpu, "JAX is on a GPU, but cupria is on the CPU device; set JAX_PLATFORMS=cpu")?;
        // SAFETY: XLA's stream outlives the call.
        let stream = unsafe { Stream::from_raw(raw, None) };
        let stream = stream.bind()?;
        Plan::launch(frame, &stream, Some(stream.device()?.ordinal()))
    };
    handle(frame, || frame.stream().map(launch))
}

extern "C" fn on_cpu(frame: &CallFrame) -> *mut c_void {
    let launch = || {
        require(
            Backend::Cpu,
            "JAX is on the CPU, but cupria is on a GPU; install jax[cuda13], or set CUPRIA_DEVICE=cpu",
        )?;
        let stream = Device::current_or_first()?.create_stream()?;
        Plan::launch(frame, &stream, None).and(stream.sync())
    };
    handle(frame, || Ok(launch()))
}

/// The handler for each of JAX's platforms.
#[pyfunction]
pub fn xla_handlers(py: Python<'_>) -> PyResult<Vec<(&'static str, Bound<'_, PyCapsule>)>> {
    let capsule = |handler: extern "C" fn(&CallFrame) -> *mut c_void| {
        // SAFETY: the address is a function's, and neither it nor a null name needs a destructor.
        unsafe {
            let capsule = pyo3::ffi::PyCapsule_New(handler as *mut c_void, std::ptr::null(), None);
            Bound::from_owned_ptr_or_err(py, capsule).map(|capsule| capsule.cast_into_unchecked())
        }
    };
    Ok(vec![("CUDA", capsule(on_gpu)?), ("cpu", capsule(on_cpu)?)])
}
