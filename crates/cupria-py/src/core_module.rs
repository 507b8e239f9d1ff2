//! The contents of `cupria.core`.

use cupria_py_interpreter::vectorcall::FastConstructor;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

use crate::{code, context, device, error, event, hooks, kernel, launch, linker, memory, program, stream};

/// The release of `cuda.core` whose API this is. Clients parse it.
const UPSTREAM_VERSION: &str = "1.3.1";

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = namespace.py();
    hooks::install(py)?;
    launch::PreparedLaunch::add_fast_methods(py)?;
    device::Device::add_fast_methods(py)?;
    event::Event::add_fast_methods(py)?;
    memory::Buffer::add_fast_methods(py)?;
    memory::MemoryResource::add_fast_methods(py)?;
    stream::Stream::add_fast_methods(py)?;
    let classes = [
        py.get_type::<code::ObjectCode>(),
        py.get_type::<context::Context>(),
        device::Device::fast_type(py),
        py.get_type::<event::Event>(),
        event::EVENT_OPTIONS.type_object(py)?,
        py.get_type::<crate::graph::GraphMemoryResource>(),
        py.get_type::<kernel::Kernel>(),
        py.get_type::<launch::JitKernel>(),
        py.get_type::<launch::PreparedLaunch>(),
        launch::LaunchConfig::fast_type(py),
        py.get_type::<linker::Linker>(),
        linker::LINKER_OPTIONS.type_object(py)?,
        py.get_type::<memory::Buffer>(),
        py.get_type::<memory::LegacyManagedMemoryResource>(),
        py.get_type::<memory::LegacyPinnedMemoryResource>(),
        py.get_type::<memory::Host>(),
        py.get_type::<memory::ManagedBuffer>(),
        py.get_type::<memory::MemoryResource>(),
        py.get_type::<memory::virtual_memory::VirtualMemoryBuffer>(),
        py.get_type::<memory::virtual_memory::VirtualMemoryResource>(),
        memory::virtual_memory::VIRTUAL_OPTIONS.type_object(py)?,
        py.get_type::<program::Program>(),
        program::PROGRAM_OPTIONS.type_object(py)?,
        py.get_type::<stream::Stream>(),
        stream::STREAM_OPTIONS.type_object(py)?,
        py.get_type::<crate::tensor_map::TensorMapDescriptor>(),
        crate::tensor_map::TENSOR_MAP_OPTIONS.type_object(py)?,
        py.get_type::<crate::texture::GraphicsResource>(),
    ];
    let functions = [
        launch::function(py)?,
        wrap_pyfunction!(launch::pack_host_copy_args, py)?.into_any(),
        wrap_pyfunction!(launch::jit, py)?.into_any(),
        wrap_pyfunction!(launch::host_launch, py)?.into_any(),
    ];
    let classes = classes
        .into_iter()
        .chain(error::classes(py)?)
        .chain(crate::resources::classes(py)?)
        .chain(memory::pool::classes(py)?)
        .map(Bound::into_any);
    crate::publish(namespace, classes.chain(functions))?;
    let [legacy, per_thread] = stream::default_streams(py)?;
    crate::publish_value(namespace, "LEGACY_DEFAULT_STREAM", legacy)?;
    crate::publish_value(namespace, "PER_THREAD_DEFAULT_STREAM", per_thread)?;
    namespace.set_item("_host_copy_address", wrap_pyfunction!(launch::_host_copy_address, py)?)?;
    namespace.set_item("__version__", UPSTREAM_VERSION)
}

pub fn unlisted_classes(py: Python<'_>) -> Vec<Bound<'_, PyType>> {
    use crate::attributes::{DeviceProperties, KernelAttributes};
    use memory::pool::{Pool, PoolAttributes, ShareablePool};
    crate::classes![py;
        crate::batch::Batch, DeviceProperties, KernelAttributes, kernel::KernelOccupancy, Pool, PoolAttributes, ShareablePool,
        crate::graph::GraphMemoryResourceAttributes,
    ]
}

/// One of the named tuples in `cupria.core._records`, which is imported on first use.
pub fn record_class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("cupria.core._records")?.getattr(name)
}

/// The classes that only calls return, in a module where pickles can find them.
pub fn export_ipc(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    use memory::ipc::{IPCAllocationHandle, IPCBufferDescriptor, IPCEventDescriptor};
    let py = namespace.py();
    let classes = [
        py.get_type::<IPCAllocationHandle>(),
        py.get_type::<IPCBufferDescriptor>(),
        py.get_type::<IPCEventDescriptor>(),
        py.get_type::<memory::virtual_memory::FabricDescriptor>(),
        py.get_type::<memory::virtual_memory::FdDescriptor>(),
    ];
    crate::publish(namespace, classes.map(Bound::into_any))
}
