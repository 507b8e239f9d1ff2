//! `system.Device`.

use cupria::system;
use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyType};

use super::convert::{Named, Object, TYPING, answer, iterator, one_or_many};
use super::parts::{FieldValues, GpuDynamicPstatesInfo};
use crate::argument::items;
use crate::error::{detached, expected};

fn text(parameter: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    match value.cast::<PyBytes>() {
        Ok(bytes) => Ok(String::from_utf8_lossy(bytes.as_bytes()).into_owned()),
        Err(_) => value.extract().map_err(|_| expected(&format!("{parameter} to be a str or bytes"), value)),
    }
}

/// Each field with its scope, which is 0 unless given.
fn fields(ids: &Bound<'_, PyAny>) -> PyResult<Vec<(u32, u32)>> {
    let with_scope = |(index, id): (usize, Bound<'_, PyAny>)| {
        let pair = if id.len().is_ok() { id.extract::<[u32; 2]>() } else { id.extract().map(|id| [id, 0]) };
        pair.map(Into::into).map_err(|error| {
            let message = format!(
                "field_ids[{index}] must be a FieldId, or a pair of one and a scope, of 32 bits each"
            );
            match error.is_instance_of::<PyOverflowError>(id.py()) {
                true => PyOverflowError::new_err(message),
                false => PyValueError::new_err(message),
            }
        })
    };
    items("field_ids", ids)?.into_iter().enumerate().map(with_scope).collect()
}

class! {
    /// A GPU as NVML sees it, found by exactly one of `index`, `uuid` and `pci_bus_id`.
    #[pyo3(subclass)]
    Device(system::Device);
    queries:
        /// The position in NVML's order.
        index,
        /// The UUID as NVML writes it, usually after `GPU-` or `MIG-`.
        uuid,
        /// The UUID as CUDA writes it.
        uuid_without_prefix,
        /// The PCI address, as `domain:bus:device.function`.
        pci_bus_id,
        /// The NUMA node, where the GPU is one itself.
        numa_node_id,
        /// The product name.
        name,
        /// The product line, such as "GeForce", or "Unknown".
        brand,
        /// The board's serial number.
        serial,
        /// The module's place on its baseboard.
        module_id,
        /// The N of `/dev/nvidiaN`.
        minor_number,
        /// Whether the chip-to-chip link to the CPU is on.
        is_c2c_enabled,
        /// Whether the driver stays loaded when no program uses it.
        is_persistence_mode_enabled,
        /// The compute capability, as major and minor.
        cuda_compute_capability,
        /// How the device reaches the memory of `malloc`, if it does.
        addressing_mode,
        /// How the GPU is split.
        mig,
        /// Whether clocks rise by themselves: now, and by default.
        is_auto_boosted_clocks_enabled,
        /// What holds the clocks down now.
        current_clock_event_reasons,
        /// What can hold the clocks down.
        supported_clock_event_reasons,
        /// How the device is cooled.
        cooler,
        /// The engines and memory of a MIG device.
        attributes,
        /// Whether a monitor is plugged in.
        is_display_connected,
        /// Whether a display is set up, with or without a monitor.
        is_display_active,
        /// How many fans the device has.
        num_fans,
        /// The board's records.
        inforom,
        /// BAR1's size and use.
        bar1_memory_info,
        /// The memory's size and use.
        memory_info,
        /// The place on the PCI bus, and the link.
        pci_info,
        /// From 0, the fastest, to 15; `None` if unknown.
        performance_state,
        /// The performance states that the device has.
        supported_pstates,
        /// The processes with a compute context on the device.
        compute_running_processes,
        /// The repairs that wait for a reset.
        repair_status,
        /// The device's temperatures.
        temperature,
        /// How busy the device is.
        utilization;
    impl {
        #[new]
        #[pyo3(signature = (*, index = None, uuid = None, pci_bus_id = None))]
        fn new(
            py: Python<'_>,
            index: Option<u32>,
            uuid: Option<&Bound<'_, PyAny>>,
            pci_bus_id: Option<&Bound<'_, PyAny>>,
        ) -> PyResult<Self> {
            let device = match (index, uuid.map(|uuid| text("uuid", uuid)).transpose()?, pci_bus_id.map(|id| text("pci_bus_id", id)).transpose()?) {
                (Some(index), None, None) => detached(py, || system::Device::by_index(index)),
                (None, Some(uuid), None) => detached(py, || system::Device::by_uuid(&uuid)),
                (None, None, Some(bus_id)) => detached(py, || system::Device::by_pci_bus_id(&bus_id)),
                _ => Err(PyValueError::new_err("a Device takes exactly one of index, uuid and pci_bus_id")),
            };
            device.map(Self)
        }

        fn __eq__(&self, other: &Self) -> bool {
            self.0 == other.0
        }

        fn __hash__(&self) -> u64 {
            crate::hash_of(&self.0)
        }

        /// How many GPUs the machine has.
        #[classmethod]
        fn get_device_count<'py>(class: &Bound<'py, PyType>) -> Object<'py> {
            answer(class.py(), system::device_count)
        }

        /// Every GPU.
        #[classmethod]
        fn get_all_devices<'py>(class: &Bound<'py, PyType>) -> Object<'py> {
            iterator(class.py(), system::Device::all)
        }

        /// The GPUs that are near a CPU.
        #[classmethod]
        fn get_all_devices_with_cpu_affinity<'py>(class: &Bound<'py, PyType>, cpu_index: u32) -> Object<'py> {
            iterator(class.py(), || system::Device::all_with_cpu_affinity(cpu_index))
        }

        /// The architecture.
        #[getter]
        fn arch<'py>(&self, py: Python<'py>) -> Object<'py> {
            let arch = detached(py, || self.0.arch())?;
            let class = py.import(TYPING)?.getattr("DeviceArch")?;
            class.call1((arch,)).or_else(|_| class.getattr("UNKNOWN"))
        }

        /// The load of each domain that decides the performance state.
        #[getter]
        fn dynamic_pstates_info<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.dynamic_pstates_info().map(GpuDynamicPstatesInfo))
        }

        #[setter(is_persistence_mode_enabled)]
        fn assign_is_persistence_mode_enabled(&self, py: Python<'_>, value: &Bound<'_, PyAny>) -> PyResult<()> {
            let enabled = value.is_truthy()?;
            detached(py, || self.0.set_persistence_mode(enabled))
        }

        /// The `cupria.core.Device` with the same UUID.
        fn to_cuda_device<'py>(&self, py: Python<'py>) -> Object<'py> {
            let ordinal = detached(py, || self.0.to_cuda_device())?.ordinal();
            py.get_type::<crate::device::Device>().call1((ordinal,))
        }

        /// The NUMA nodes whose memory is nearest.
        #[pyo3(signature = (scope = Named(system::AffinityScope::Node)), text_signature = "($self, scope='node')")]
        fn get_memory_affinity<'py>(&self, py: Python<'py>, scope: Named<system::AffinityScope>) -> Object<'py> {
            answer(py, || self.0.memory_affinity(scope.0))
        }

        /// The CPUs that are nearest.
        #[pyo3(signature = (scope = Named(system::AffinityScope::Node)), text_signature = "($self, scope='node')")]
        fn get_cpu_affinity<'py>(&self, py: Python<'py>, scope: Named<system::AffinityScope>) -> Object<'py> {
            answer(py, || self.0.cpu_affinity(scope.0))
        }

        /// Binds the calling thread to the nearest CPUs.
        fn set_cpu_affinity<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.set_cpu_affinity())
        }

        /// Lets the calling thread run on any CPU.
        fn clear_cpu_affinity<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.clear_cpu_affinity())
        }

        /// One of the clocks.
        fn get_clock<'py>(&self, py: Python<'py>, clock_type: Named<system::ClockType>) -> Object<'py> {
            answer(py, || Ok(self.0.clock(clock_type.0)))
        }

        /// Starts to record events of one type, or of a list of types.
        fn register_events<'py>(&self, py: Python<'py>, events: &Bound<'py, PyAny>) -> Object<'py> {
            let events = one_or_many(events)?;
            answer(py, || self.0.register_events(&events))
        }

        /// The types of event that the device reports.
        fn get_supported_event_types<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.supported_event_types())
        }

        /// One of the fans.
        #[pyo3(signature = (fan = 0))]
        fn get_fan<'py>(&self, py: Python<'py>, fan: i64) -> Object<'py> {
            answer(py, || self.0.fan(fan))
        }

        /// Reads fields, each a `FieldId` or a pair of one and a scope.
        fn get_field_values<'py>(&self, py: Python<'py>, field_ids: &Bound<'py, PyAny>) -> Object<'py> {
            let fields = fields(field_ids)?;
            answer(py, || self.0.field_values(&fields).map(FieldValues))
        }

        /// Resets counters, given as for `get_field_values`.
        fn clear_field_values<'py>(&self, py: Python<'py>, field_ids: &Bound<'py, PyAny>) -> Object<'py> {
            let fields = fields(field_ids)?;
            answer(py, || self.0.clear_field_values(&fields))
        }

        /// One of the NVLinks.
        fn get_nvlink<'py>(&self, py: Python<'py>, link: i64) -> Object<'py> {
            answer(py, || self.0.nvlink(link))
        }

        /// How many NVLinks the device has.
        fn get_nvlink_count<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.nvlink_count())
        }

        /// Every NVLink.
        fn get_nvlinks<'py>(&self, py: Python<'py>) -> Object<'py> {
            iterator(py, || self.0.nvlinks())
        }

        /// The GPUs that are no further away than `level`.
        fn get_topology_nearest_gpus<'py>(&self, py: Python<'py>, level: Named<system::GpuTopologyLevel>) -> Object<'py> {
            iterator(py, || self.0.nearest_gpus(level.0))
        }
    }
}

impl crate::argument::Referenced for Device {}
