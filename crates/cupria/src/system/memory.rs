//! A device's memory, and the processes that use it.

use cupria_sys::nvml::{self, nvmlReturn_t};

use super::Device;
use super::call::refusal;
use crate::Result;

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Memory {
    pub total: u64,
    pub free: u64,
    pub used: u64,
    /// Kept by the driver and the firmware.
    pub reserved: u64,
}

/// The window through which the CPU and PCIe peers reach a device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Bar1Memory {
    pub total: u64,
    pub free: u64,
    pub used: u64,
}

/// A process with a compute context on a device.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    /// Its ID.
    pub pid: u32,
    /// The bytes of the device's memory that it holds.
    pub used_gpu_memory: u64,
    device: Device,
    instances: (u32, u32),
}

impl Process {
    fn instances(&self) -> Result<(u32, u32)> {
        if self.device.mig()?.is_mig_device()? {
            return Ok(self.instances);
        }
        Err(refusal(nvmlReturn_t::NVML_ERROR_NOT_SUPPORTED, "because only a MIG device has instance IDs"))
    }

    queries! { self:
        /// The GPU instance that it runs on, for a MIG device.
        gpu_instance_id -> u32 = self.instances().map(|ids| ids.0);
        /// The compute instance that it runs on, for a MIG device.
        compute_instance_id -> u32 = self.instances().map(|ids| ids.1);
    }
}

impl Device {
    queries! { self:
        /// The memory's size and use.
        memory_info -> Memory = get!(nvmlDeviceGetMemoryInfo_v2(self.0), versioned!(nvmlMemory_v2_t, 2 {}))
            .map(|raw| Memory { total: raw.total, free: raw.free, used: raw.used, reserved: raw.reserved });
        /// BAR1's size and use.
        bar1_memory_info -> Bar1Memory = get!(nvmlDeviceGetBAR1MemoryInfo(self.0)).map(|raw: nvml::nvmlBAR1Memory_t| {
            Bar1Memory { total: raw.bar1Total, free: raw.bar1Free, used: raw.bar1Used }
        });
        /// The processes with a compute context on the device.
        compute_running_processes -> Vec<Process> = {
            let processes = list!(nvmlDeviceGetComputeRunningProcesses(self.0))?.into_iter().map(|raw| Process {
                pid: raw.pid,
                used_gpu_memory: raw.usedGpuMemory,
                device: *self,
                instances: (raw.gpuInstanceId, raw.computeInstanceId),
            });
            Ok(processes.collect())
        };
    }
}
