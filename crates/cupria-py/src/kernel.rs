//! `Kernel`, and the questions that can be asked about its occupancy.

use cupria::{Occupancy, SharedMemoryNeed};
use cupria_py_bindings::{HandleKind, handle, handle_value};
use cupria_sys::driver::CUkernel;
use pyo3::exceptions::{PyNotImplementedError, PyUserWarning};
use pyo3::prelude::*;

use crate::argument;
use crate::attributes::KernelAttributes;
use crate::code::ObjectCode;
use crate::core_module::record_class;
use crate::error::{detached, no_constructor, refused};
use crate::identity::Identities;
use crate::launch::LaunchConfig;
use crate::memory::address_of;
use crate::stream;

/// A function that `launch` can run. Get one from `ObjectCode.get_kernel`.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
pub struct Kernel(pub cupria::Kernel);

impl Kernel {
    fn parameters(&self) -> PyResult<&[cupria::Parameter]> {
        let too_old =
            || PyNotImplementedError::new_err("this kernel's parameters need a driver for CUDA 12.4");
        self.0.parameters().ok_or_else(too_old)
    }
}

#[crate::pymethods]
impl Kernel {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("Kernel", "ObjectCode.get_kernel")
    }

    /// Wraps a CUkernel. `mod`, the code that holds it, is kept loaded; without it the caller sees to that.
    #[staticmethod]
    #[pyo3(signature = (handle, r#mod=None))]
    fn from_handle(handle: &Bound<'_, PyAny>, r#mod: Option<&Bound<'_, ObjectCode>>) -> PyResult<Self> {
        if handle.is_instance_of::<pyo3::types::PyFloat>() {
            return Err(argument::wrong("handle", "an integer", handle));
        }
        let raw = CUkernel(address_of("handle", handle)? as _);
        let code = r#mod.map(|code| &code.get().code);
        // SAFETY: a raw handle from Python is taken on trust, as ctypes does.
        let kernel = detached(handle.py(), || unsafe { cupria::Kernel::from_raw(raw, code) })?;
        let py = handle.py();
        let has_name = !kernel.name().starts_with("0x");
        let is_foreign = |code: &cupria::ObjectCode| {
            !detached(py, || code.kernel(kernel.name())).is_ok_and(|own| own.raw() == raw)
        };
        if has_name && code.is_some_and(is_foreign) {
            let problem =
                c"the library of the kernel's handle does not match mod, which does not keep it loaded";
            PyErr::warn(py, &py.get_type::<PyUserWarning>(), problem, 1)?;
        }
        Ok(Self(kernel))
    }

    /// The kernel's needs and limits.
    #[getter]
    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        static ATTRIBUTES: Identities<usize> = Identities::new();
        ATTRIBUTES.get_or_make(py, self.__hash__(), || KernelAttributes::of(py, &self.0, None))
    }

    /// The number of parameters.
    #[getter]
    fn num_arguments(&self) -> PyResult<usize> {
        self.parameters().map(<[_]>::len)
    }

    /// A named tuple (offset, size) for each parameter.
    #[getter]
    fn arguments_info<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let class = record_class(py, "ParamInfo")?;
        self.parameters()?.iter().map(|parameter| class.call1((parameter.offset, parameter.size))).collect()
    }

    /// How much of the current device a launch would fill.
    #[getter]
    fn occupancy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        static OCCUPANCIES: Identities<usize> = Identities::new();
        OCCUPANCIES.get_or_make(py, self.__hash__(), || Bound::new(py, KernelOccupancy(self.0.clone())))
    }

    /// The driver's CUkernel. Once it is asked for, cupria never unloads the kernel's code, and nor may you:
    /// a later load of the same code may take it over.
    #[getter]
    fn handle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.0.leave_loaded();
        handle(py, HandleKind::CUkernel, self.0.raw().0 as u64)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __hash__(&self) -> usize {
        self.0.raw().0.addr()
    }

    fn __repr__(&self) -> String {
        format!("<Kernel handle={:#x}>", self.0.raw().0.addr())
    }
}

/// How much of the current device a launch of one kernel would fill.
#[pyclass(frozen, weakref, module = "cupria.core")]
pub struct KernelOccupancy(cupria::Kernel);

impl KernelOccupancy {
    fn ask<T: Send>(
        &self,
        py: Python<'_>,
        ask: impl FnOnce(Occupancy<'_>) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || ask(self.0.occupancy(&cupria::Context::current_or_first()?)))
    }
}

fn shared_memory_need(need: &Bound<'_, PyAny>) -> PyResult<SharedMemoryNeed> {
    const NAME: &str = "dynamic_shared_memory_needed";
    let function = match handle_value(need) {
        None => return argument::read(NAME, need).map(SharedMemoryNeed::Fixed),
        Some((HandleKind::CUoccupancyB2DSize, value)) => {
            // A handle that was made with `_ptr` keeps its value elsewhere, and here that address is the function.
            let place: usize = need.call_method0("getPtr")?.extract()?;
            let size: usize = need.get_type().getattr("__basicsize__")?.extract()?;
            if place.wrapping_sub(need.as_ptr().addr()) < size { value as usize } else { place }
        }
        Some(_) => return Err(argument::wrong(NAME, "a size or a CUoccupancyB2DSize", need)),
    };
    // SAFETY: the class stands for a C function of this type, or for none.
    let function = unsafe { std::mem::transmute::<usize, Option<extern "C" fn(i32) -> usize>>(function) };
    Ok(function.map_or(SharedMemoryNeed::Fixed(0), SharedMemoryNeed::ByBlockSize))
}

/// The driver takes these as `int`.
fn count(name: &str, value: i32) -> PyResult<u32> {
    value.try_into().map_err(|_| refused(format_args!("{name} must not be negative, got {value}")))
}

#[crate::pymethods]
impl KernelOccupancy {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("KernelOccupancy", "Kernel.occupancy")
    }

    /// How many blocks of this shape one multiprocessor can run at once.
    fn max_active_blocks_per_multiprocessor(
        &self,
        py: Python<'_>,
        block_size: i32,
        dynamic_shared_memory_size: u32,
    ) -> PyResult<u32> {
        let block_size = count("block_size", block_size)?;
        self.ask(py, |occupancy| {
            occupancy.max_active_blocks_per_multiprocessor(block_size, dynamic_shared_memory_size)
        })
    }

    /// The launch shape with the best occupancy, as a named tuple (min_grid_size, max_block_size).
    ///
    /// The shared memory is a size, or a C function of the block's size. A limit of 0 means none.
    fn max_potential_block_size<'py>(
        &self,
        dynamic_shared_memory_needed: &Bound<'py, PyAny>,
        block_size_limit: i32,
    ) -> PyResult<Bound<'py, PyAny>> {
        let block_size_limit = count("block_size_limit", block_size_limit)?;
        let py = dynamic_shared_memory_needed.py();
        let need = shared_memory_need(dynamic_shared_memory_needed)?;
        let best = self.ask(py, |occupancy| occupancy.max_potential_block_size(need, block_size_limit))?;
        record_class(py, "MaxPotentialBlockSizeOccupancyResult")?
            .call1((best.min_grid_size, best.max_block_size))
    }

    /// The dynamic shared memory that each block can have, if this many are to share a multiprocessor.
    fn available_dynamic_shared_memory_per_block(
        &self,
        py: Python<'_>,
        num_blocks_per_multiprocessor: i32,
        block_size: i32,
    ) -> PyResult<usize> {
        let blocks = count("num_blocks_per_multiprocessor", num_blocks_per_multiprocessor)?;
        let block_size = count("block_size", block_size)?;
        self.ask(py, |occupancy| occupancy.available_shared_memory_per_block(blocks, block_size))
    }

    /// The largest cluster that a launch of this shape could have.
    #[pyo3(signature = (config, *, stream))]
    fn max_potential_cluster_size(&self, config: &LaunchConfig, stream: &Bound<'_, PyAny>) -> PyResult<u32> {
        let py = stream.py();
        let config = config.read(stream.py());
        let stream = &*stream::accept(stream)?;
        detached(py, || self.0.max_potential_cluster_size(&config, stream))
    }

    /// How many of the config's clusters can run at once.
    #[pyo3(signature = (config, *, stream))]
    fn max_active_clusters(&self, config: &LaunchConfig, stream: &Bound<'_, PyAny>) -> PyResult<u32> {
        let py = stream.py();
        let config = config.read(stream.py());
        let stream = &*stream::accept(stream)?;
        detached(py, || self.0.max_active_clusters(&config, stream))
    }
}
