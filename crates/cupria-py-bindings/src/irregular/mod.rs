//! The functions of cuFile, cuDLA and NVRTC that no table describes.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only cuFile takes memory"))]

/// Adds functions to a module.
macro_rules! offer {
    ($module:ident: $($name:ident)*) => {
        $($module.setattr(stringify!($name), wrap_pyfunction!($name, $module)?)?;)*
    };
}

mod cudla;
#[cfg(target_os = "linux")]
mod cufile;
mod nvrtc;

use std::io;

use pyo3::exceptions::{PySystemError, PyValueError};
use pyo3::prelude::*;

use crate::errors;
use crate::keep_alive::KeepAlive;
use crate::struct_class::StructClass;
use crate::structure::Structure;
use crate::tables::Module;
use crate::to_c::{self, Memory, Object, located};
use crate::types::{Scalar, Type};

/// Adds them to a module that is being imported.
pub(crate) fn export(py: Python<'_>, module: &Module) -> PyResult<()> {
    match module.library {
        "cudla" => cudla::export(&py.import(module.python_name())?),
        #[cfg(target_os = "linux")]
        "cufile" => cufile::export(&py.import(module.python_name())?),
        #[cfg(not(target_os = "linux"))]
        "cufile" => Err(pyo3::exceptions::PyImportError::new_err("cuFile exists for Linux alone")),
        nvrtc::LIBRARY => nvrtc::export(&py.import(module.python_name())?),
        _ => Ok(()),
    }
}

/// Converts the arguments of one Python function, and calls C for it.
struct Caller<'py> {
    py: Python<'py>,
    module: &'static Module,
    function: &'static str,
    keep_alive: KeepAlive,
}

fn undescribed(name: &str) -> PyErr {
    PySystemError::new_err(format!("cupria has no description of {name}"))
}

impl<'py> Caller<'py> {
    fn new(py: Python<'py>, library: &str, function: &'static str) -> PyResult<Self> {
        let module = Module::named(library).ok_or_else(|| undescribed(library))?;
        Ok(Self { py, module, function, keep_alive: KeepAlive::default() })
    }

    fn class(&self, name: &str) -> PyResult<&'static StructClass> {
        self.module.record(name).ok_or_else(|| undescribed(name))
    }

    fn locate(&self, parameter: &str, error: PyErr) -> PyErr {
        located(self.py, format_args!("{}(): {parameter}", self.function), error)
    }

    fn refusal(&self, parameter: &str, reason: impl Into<String>) -> PyErr {
        self.locate(parameter, PyValueError::new_err(reason.into()))
    }

    fn number(&self, parameter: &str, scalar: Scalar, object: &Object<'_>) -> PyResult<u64> {
        scalar.word_of(object).map_err(|error| self.locate(parameter, error))
    }

    fn text(&mut self, parameter: &str, object: &Object<'_>) -> PyResult<u64> {
        Type::Bytes.word_of(object, &mut self.keep_alive).map_err(|error| self.locate(parameter, error))
    }

    /// An address, or a buffer of at least `size` bytes.
    fn memory(&mut self, parameter: &str, object: &Object<'_>, size: u64, is_written: bool) -> PyResult<u64> {
        let checked = to_c::memory(object, &mut self.keep_alive).and_then(|memory| {
            if let Memory::BufferExport(lent) = memory {
                lent.check_room(size)?;
                if is_written {
                    lent.check_writable()?;
                }
            }
            Ok(memory.address())
        });
        checked.map_err(|error| self.locate(parameter, error))
    }

    /// Room for C to write `count` structs of a class.
    fn structs(&mut self, parameter: &str, object: &Object<'_>, class: &str, count: u64) -> PyResult<u64> {
        let class = self.class(class)?;
        if !object.is_instance_of::<Structure>() {
            return self.memory(parameter, object, count * class.layout().size as u64, true);
        }
        Structure::cast(class, object, count)
            .and_then(|all| all.check_writable().map(|()| all.start() as u64))
            .map_err(|error| self.locate(parameter, error))
    }

    /// The C result, and `errno` after it.
    ///
    /// # Safety
    /// As for `Erased::call`. The result must fit a word.
    unsafe fn call(&self, name: &str, words: &[u64]) -> PyResult<(u64, io::Error)> {
        let entry = (self.module.erased)(name).ok_or_else(|| undescribed(name))?;
        let called = self.py.detach(|| {
            let address = entry.address()?;
            let mut returned = 0u64;
            // SAFETY: the address is the entry's, and the contract covers the rest.
            unsafe { entry.call(address, words.as_ptr(), (&raw mut returned).cast()) };
            Ok((returned, io::Error::last_os_error()))
        });
        called.map_err(|why| errors::unavailable(self.py, why))
    }

    /// Raises unless the function returns success.
    ///
    /// # Safety
    /// As for [`call`](Self::call).
    unsafe fn check(&self, name: &str, words: &[u64]) -> PyResult<()> {
        // SAFETY: the contract is that of `call`.
        let (returned, _) = unsafe { self.call(name, words) }?;
        if returned as u32 == 0 { Ok(()) } else { Err(errors::of_returned(self.py, self.module, returned)) }
    }
}
