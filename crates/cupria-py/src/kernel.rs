//! `Kernel`, and the questions that can be asked about its occupancy.

use cupria::{Occupancy, SharedMemoryNeed};
use cupria_py_bindings::{HandleKind, handle, handle_value};
use cupria_sys::driver::CUkernel;
use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;

use crate::attributes::KernelAttributes;
use crate::code::ObjectCode;
use crate::core_module::record_class;
use crate::error::{detached, expected, no_constructor};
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

#[pymethods]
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
        let (raw, code) = (CUkernel(address_of(handle)? as _), r#mod.map(|code| &code.get().code));
        // SAFETY: the caller vouches for the handle, as this method's documentation asks.
        detached(handle.py(), || unsafe { cupria::Kernel::from_raw(raw, code) }).map(Self)
    }

    /// The kernel's needs and limits.
    #[getter]
    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, KernelAttributes>> {
        KernelAttributes::of(py, &self.0, None)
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
    fn occupancy(&self) -> KernelOccupancy {
        KernelOccupancy(self.0.clone())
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
#[pyclass(frozen, module = "cupria.core")]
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
    Ok(match handle_value(need) {
        Some((HandleKind::CUoccupancyB2DSize, 0)) => SharedMemoryNeed::Fixed(0),
        // SAFETY: the class stands for a C function of this type.
        Some((HandleKind::CUoccupancyB2DSize, function)) => SharedMemoryNeed::ByBlockSize(unsafe {
            std::mem::transmute::<usize, extern "C" fn(i32) -> usize>(function as usize)
        }),
        Some(_) => return Err(expected("a size or a CUoccupancyB2DSize", need)),
        None => SharedMemoryNeed::Fixed(need.extract()?),
    })
}

#[pymethods]
impl KernelOccupancy {
    /// How many blocks of this shape one multiprocessor can run at once.
    fn max_active_blocks_per_multiprocessor(
        &self,
        py: Python<'_>,
        block_size: u32,
        dynamic_shared_memory_size: u32,
    ) -> PyResult<u32> {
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
        block_size_limit: u32,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, need) =
            (dynamic_shared_memory_needed.py(), shared_memory_need(dynamic_shared_memory_needed)?);
        let best = self.ask(py, |occupancy| occupancy.max_potential_block_size(need, block_size_limit))?;
        record_class(py, "MaxPotentialBlockSizeOccupancyResult")?
            .call1((best.min_grid_size, best.max_block_size))
    }

    /// The dynamic shared memory that each block can have, if this many are to share a multiprocessor.
    fn available_dynamic_shared_memory_per_block(
        &self,
        py: Python<'_>,
        num_blocks_per_multiprocessor: u32,
        block_size: u32,
    ) -> PyResult<usize> {
        self.ask(py, |occupancy| {
            occupancy.available_shared_memory_per_block(num_blocks_per_multiprocessor, block_size)
        })
    }

    /// The largest cluster that a launch of this shape could have.
    #[pyo3(signature = (config, *, stream))]
    fn max_potential_cluster_size(&self, config: &LaunchConfig, stream: &Bound<'_, PyAny>) -> PyResult<u32> {
        let (py, config, stream) = (stream.py(), config.read(stream.py()), &*stream::accept(stream)?);
        detached(py, || self.0.max_potential_cluster_size(&config, stream))
    }

    /// How many of the config's clusters can run at once.
    #[pyo3(signature = (config, *, stream))]
    fn max_active_clusters(&self, config: &LaunchConfig, stream: &Bound<'_, PyAny>) -> PyResult<u32> {
        let (py, config, stream) = (stream.py(), config.read(stream.py()), &*stream::accept(stream)?);
        detached(py, || self.0.max_active_clusters(&config, stream))
    }
}
