//! Calls that PyTorch or JAX is tracing. They fail as launches, so an eager call pays nothing to tell them apart.

use cupria::{Device, Packer, Stream};
use cupria_py_interpreter::vectorcall::Call;
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::{JitKernel, arrays};
use crate::foreign::{numpy, torch};
use crate::launch::setters::{Purpose, with_packer};

/// Gives PyTorch a call that has failed with `error`, if it is tracing that.
#[cold]
pub fn instead_of(error: PyErr, kernel: &Bound<'_, JitKernel>, call: &Call<'_, '_>) -> PyResult<()> {
    let (py, arguments) = (call.py, call.positional);
    if !error.is_instance_of::<PyException>(py) {
        return Err(error);
    }
    if let Some(position) = arguments.iter().position(is_jax_tracer) {
        return Err(PyTypeError::new_err(format!(
            "argument {} of kernel {}: JAX is tracing, so the array has no memory yet; launch the kernel with \
                 cupria.jax.call(kernel, ...)",
            position + 1,
            kernel.get().lazy
        )));
    }
    if !arguments.iter().any(|argument| numpy::derives_from(argument, c"torch._C.TensorBase")) {
        return Err(error);
    }
    let keywords = PyDict::new(py);
    call.keywords().try_for_each(|(name, value)| keywords.set_item(name, value))?;
    let taken =
        torch::tracing::module(py)?.call_method1("take", (kernel, PyTuple::new(py, arguments)?, keywords))?;
    if taken.is_truthy()? { Ok(()) } else { Err(error) }
}

pub fn is_jax_tracer(argument: &Bound<'_, PyAny>) -> bool {
    let class = || argument.py().import("sys")?.getattr("modules")?.get_item("jax.core")?.getattr("Tracer");
    class().and_then(|class| argument.is_instance(&class)).unwrap_or(false)
}

impl JitKernel {
    /// Puts `function` in the class under a special method's name, and leaves the method's slot native. So PyTorch's
    /// compiler, which looks the name up, finds Python to trace, while an eager call still goes to the slot.
    pub(super) fn shadow_method(name: &str, function: &Bound<'_, PyAny>) -> PyResult<()> {
        let class = function.py().get_type::<Self>();
        // SAFETY: the class is on the heap, so it has a dict, and Python is told of the change.
        unsafe {
            let members = Bound::from_borrowed_ptr(function.py(), (*class.as_type_ptr()).tp_dict);
            let _replaced = members.get_item(name)?;
            members.set_item(name, function)?;
            pyo3::ffi::PyType_Modified(class.as_type_ptr());
        }
        Ok(())
    }

    /// Compiles and checks a call whose arrays are placeholders, and shows it to `read`. Nothing is launched.
    pub(super) fn rehearse<T>(
        &self,
        device: Device,
        arguments: &Bound<'_, PyTuple>,
        read: impl FnOnce(&cupria::compile::JitKernel, &mut Packer<'_>) -> PyResult<T>,
    ) -> PyResult<T> {
        let py = arguments.py();
        let arguments = arguments.as_slice();
        let kernel = self.compile(py, device, &Vec::from_iter(arguments.iter().map(arrays::data_type)))?;
        let start = |packer: &mut Packer<'_>| packer.convert_by_value();
        with_packer(
            py,
            Stream::default_stream(),
            kernel.kernel(),
            Purpose::Preparation,
            start,
            arguments,
            |packer| read(kernel, packer),
        )
    }
}
