//! What a device's properties and methods return.

use std::ffi::CString;

use cupria::system;
use cupria_py_bindings::enum_member;
use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;

use super::convert::{Answer, Named, Object, answer, iterator};
use super::device::Device;
use crate::error::{OrRaise, detached};

class! {
    /// How far a clock is shifted, and how far it may be.
    ClockOffsets(system::ClockOffsets);
    fields: clock_offset_mhz, min_offset_mhz, max_offset_mhz;
}

class! {
    /// One clock domain of a device.
    ClockInfo(system::Clock);
    impl {
        /// One of the clock's speeds.
        #[pyo3(signature = (clock_id = Named(system::ClockId::Current)), text_signature = "($self, clock_id='current')")]
        fn get_current_mhz<'py>(&self, py: Python<'py>, clock_id: Named<system::ClockId>) -> Object<'py> {
            answer(py, || self.0.current_mhz(clock_id.0))
        }

        /// The highest speed.
        fn get_max_mhz<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.max_mhz())
        }

        /// The highest speed that the board's maker allows.
        fn get_max_customer_boost_mhz<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.max_customer_boost_mhz())
        }

        /// The lowest and highest speed in a performance state.
        fn get_min_max_clock_of_pstate_mhz<'py>(&self, py: Python<'py>, pstate: i32) -> Object<'py> {
            answer(py, || self.0.min_max_of_pstate_mhz(pstate.into()))
        }

        /// The offsets in a performance state.
        fn get_offsets<'py>(&self, py: Python<'py>, pstate: i32) -> Object<'py> {
            answer(py, || self.0.offsets(pstate.into()))
        }
    }
}

class! {
    /// How a device is cooled.
    CoolerInfo(system::Cooler);
    fields: signal_type, target;
}

class! {
    /// The engines and memory of a MIG device.
    DeviceAttributes(system::Attributes);
    fields: multiprocessor_count, shared_copy_engine_count, shared_decoder_count, shared_encoder_count,
        shared_jpeg_count, shared_ofa_count, gpu_instance_slice_count, compute_instance_slice_count,
        memory_size_mb;
}

class! {
    /// One fan. Speeds are percentages, and assigning to `speed` fixes it.
    FanInfo(system::Fan);
    queries: speed, speed_rpm, target_speed, min_max_speed, control_policy;
    impl {
        #[setter(speed)]
        fn assign_speed(&self, py: Python<'_>, value: u32) -> PyResult<()> {
            detached(py, || self.0.set_speed(value))
        }

        /// Returns the fan to automatic control.
        fn set_default_speed<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.set_default_speed())
        }
    }
}

class! {
    /// One field's answer. `value` raises if it has none.
    FieldValue(system::FieldValue);
    fields: scope_id, timestamp, latency_usec, value;
    impl {
        /// The field that was asked for.
        #[getter]
        fn field_id<'py>(&self, py: Python<'py>) -> Object<'py> {
            enum_member(py, "nvmlFieldId", self.0.field_id.into())
        }
    }
}

sequence! {
    /// The answers to `get_field_values`.
    FieldValues(system::FieldValue);

    /// Raises the error of the first field that has no value.
    fn validate(&self) -> PyResult<()> {
        self.0.iter().try_for_each(|field| field.value.clone().map(drop)).or_raise()
    }

    /// Every value, or the first error.
    fn get_all_values<'py>(&self, py: Python<'py>) -> Object<'py> {
        Vec::from_iter(self.0.iter().map(|field| field.value.clone())).convert(py)
    }
}

class! {
    /// The flash memory in which a board keeps its records.
    InforomInfo(system::Inforom);
    queries: image_version, configuration_checksum, bbx_flush_time, board_part_number;
    impl {
        /// The version of one part.
        fn get_version<'py>(&self, py: Python<'py>, inforom: Named<system::InforomObject>) -> Object<'py> {
            answer(py, || self.0.version(inforom.0))
        }

        /// Reads the flash, and raises if it is corrupt.
        fn validate<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.validate())
        }
    }
}

class! {
    /// A device's memory, in bytes.
    MemoryInfo(system::Memory);
    fields: free, total, used, reserved;
}

class! {
    /// The window through which the CPU reaches a device's memory, in bytes.
    BAR1MemoryInfo(system::Bar1Memory);
    fields: free, total, used;
}

class! {
    /// How a GPU is split into instances. Assigning to `mode` switches MIG.
    MigInfo(system::Mig);
    queries: is_mig_device, mode, pending_mode, device_count, parent;
    impl {
        #[setter(mode)]
        fn assign_mode(&self, py: Python<'_>, value: &Bound<'_, PyAny>) -> PyResult<()> {
            let enabled = value.is_truthy()?;
            let Err(pending) = detached(py, || self.0.request_mode(enabled))? else { return Ok(()) };
            PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &CString::new(pending.to_string())?, 1)
        }

        /// The MIG device in one of the GPU's slots.
        fn get_device_by_index<'py>(&self, py: Python<'py>, index: u32) -> Object<'py> {
            answer(py, || self.0.device_by_index(index))
        }

        /// The MIG devices that exist.
        fn get_all_devices<'py>(&self, py: Python<'py>) -> Object<'py> {
            iterator(py, || self.0.devices())
        }
    }
}

class! {
    /// One of a device's NVLinks.
    #[pyo3(subclass)]
    NvlinkInfo(system::Nvlink);
    queries:
        /// The version, as major and minor.
        version,
        /// Whether the link is active.
        state;
    impl {
        #[new]
        fn new(device: &Device, link: i32) -> Self {
            Self(system::Nvlink::new(device.0, link.cast_unsigned()))
        }

        #[classattr]
        fn max_links() -> u32 {
            cupria_sys::nvml::NVML_NVLINK_MAX_LINKS
        }
    }
}

class! {
    /// A device's place on the PCI bus, and its link. Throughputs are in KB/s.
    PciInfo(system::Pci);
    fields: bus, bus_id, device, domain, vendor_id, device_id, subsystem_id, base_class, sub_class;
    queries: link_generation, max_link_generation, max_link_width, current_link_generation,
        current_link_width, rx_throughput, tx_throughput, replay_counter;
}

class! {
    /// The load of one domain, in percent.
    GpuDynamicPstatesUtilization(system::DomainUtilization);
    fields: is_present, percentage, inc_threshold, dec_threshold;
}

sequence! {
    /// The load of each domain that decides the performance state.
    GpuDynamicPstatesInfo(system::DomainUtilization);
}

class! {
    /// A process with a compute context on a device.
    ProcessInfo(system::Process);
    fields: pid, used_gpu_memory;
    queries: gpu_instance_id, compute_instance_id;
}

class! {
    /// The repairs that wait for a reset.
    RepairStatus(system::RepairStatus);
    fields: channel_repair_pending, tpc_repair_pending;
}

class! {
    /// A sensor's reading and range, in degrees Celsius.
    ThermalSensor(system::ThermalSensor);
    fields: controller, default_min_temp, default_max_temp, current_temp, target;
}

sequence! {
    /// Some of a device's sensors.
    ThermalSettings(system::ThermalSensor);
}

class! {
    /// A device's temperatures, in degrees Celsius.
    Temperature(system::Temperature);
    queries: margin;
    impl {
        /// The temperature of the die.
        fn get_sensor<'py>(&self, py: Python<'py>) -> Object<'py> {
            answer(py, || self.0.sensor())
        }

        /// One of the temperatures at which the device acts.
        fn get_threshold<'py>(&self, py: Python<'py>, threshold_type: Named<system::TemperatureThresholds>) -> Object<'py> {
            answer(py, || self.0.threshold(threshold_type.0))
        }

        /// The sensors that measure a target: every one for `ThermalTarget.ALL`, and the first for `NONE`.
        fn get_thermal_settings<'py>(&self, py: Python<'py>, sensor_index: Named<system::ThermalTarget>) -> Object<'py> {
            answer(py, || self.0.thermal_settings_of(sensor_index.0).map(ThermalSettings))
        }
    }
}

class! {
    /// The percentage of the last sample period in which a part was busy.
    Utilization(system::Utilization);
    fields: gpu, memory;
}
