//! `cupria.core.system`.

#[macro_use]
mod convert;
mod device;
mod events;
mod parts;

use cupria::system;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

pub use self::convert::answer;
use self::convert::{Named, Object, one_or_many};
use self::device::Device;
use crate::error::detached;

/// How many GPUs the machine has: 0 if it has no driver.
#[crate::pyfunction]
fn get_num_devices(py: Python<'_>) -> Object<'_> {
    answer(py, system::device_count)
}

/// The newest CUDA that the driver supports, such as `(13, 0)`.
#[crate::pyfunction]
fn get_user_mode_driver_version(py: Python<'_>) -> Object<'_> {
    answer(py, system::user_mode_driver_version)
}

/// The kernel module's version, such as `(580, 65, 6)`.
#[crate::pyfunction]
fn get_kernel_mode_driver_version(py: Python<'_>) -> PyResult<Bound<'_, PyTuple>> {
    PyTuple::new(py, detached(py, system::kernel_mode_driver_version)?)
}

/// NVML's own version.
#[crate::pyfunction]
fn get_nvml_version(py: Python<'_>) -> PyResult<Bound<'_, PyTuple>> {
    PyTuple::new(py, detached(py, system::nvml_version)?)
}

/// The branch that the driver was built from.
#[crate::pyfunction]
fn get_driver_branch(py: Python<'_>) -> Object<'_> {
    answer(py, system::driver_branch)
}

/// The name of a process.
#[crate::pyfunction]
fn get_process_name(py: Python<'_>, pid: u32) -> Object<'_> {
    answer(py, || system::process_name(pid))
}

/// How far apart two GPUs are.
#[crate::pyfunction]
fn get_topology_common_ancestor<'py>(py: Python<'py>, device1: &Device, device2: &Device) -> Object<'py> {
    answer(py, || device1.0.common_ancestor(device2.0))
}

/// Whether a kind of access between two GPUs works.
#[crate::pyfunction]
fn get_p2p_status<'py>(
    py: Python<'py>,
    device1: &Device,
    device2: &Device,
    index: Named<system::GpuP2PCapsIndex>,
) -> Object<'py> {
    answer(py, || device1.0.p2p_status(device2.0, index.0))
}

/// Starts to record GPUs leaving or joining the driver.
#[crate::pyfunction]
fn register_events<'py>(py: Python<'py>, events: &Bound<'py, PyAny>) -> Object<'py> {
    let events = one_or_many(events)?;
    answer(py, || system::SystemEvents::register(&events))
}

pub fn export(namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = namespace.py();
    let functions = [
        wrap_pyfunction!(get_num_devices, py)?,
        wrap_pyfunction!(get_user_mode_driver_version, py)?,
        wrap_pyfunction!(get_kernel_mode_driver_version, py)?,
        wrap_pyfunction!(get_nvml_version, py)?,
        wrap_pyfunction!(get_driver_branch, py)?,
        wrap_pyfunction!(get_process_name, py)?,
        wrap_pyfunction!(get_topology_common_ancestor, py)?,
        wrap_pyfunction!(get_p2p_status, py)?,
        wrap_pyfunction!(register_events, py)?,
    ];
    let classes = [py.get_type::<Device>(), py.get_type::<parts::NvlinkInfo>()];
    crate::publish(namespace, functions.map(Bound::into_any).into_iter().chain(classes.map(Bound::into_any)))
}

pub fn unlisted_classes(py: Python<'_>) -> Vec<Bound<'_, PyType>> {
    use self::events::*;
    use self::parts::*;
    crate::classes![py;
        BAR1MemoryInfo, ClockInfo, ClockOffsets, CoolerInfo, DeviceAttributes, DeviceEvents, EventData,
        FanInfo, FieldValue, FieldValues, GpuDynamicPstatesInfo, GpuDynamicPstatesUtilization, InforomInfo,
        MemoryInfo, MigInfo, PciInfo, ProcessInfo, RegisteredSystemEvents, RepairStatus, SystemEvent,
        SystemEvents, Temperature, ThermalSensor, ThermalSettings, Utilization,
    ]
}
