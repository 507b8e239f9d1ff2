//! How a device is connected: PCIe, NVLink, other GPUs and the CPUs.

use std::ffi::c_ulong;

use cupria_sys::nvml::{self, nvmlDevice_t, nvmlPcieUtilCounter_t};

use super::call::{initialise, text_of};
use super::choices::{AffinityScope, GpuP2PCapsIndex, GpuP2PStatus, GpuTopologyLevel, Raw};
use super::device::{Device, is_on};
use super::fields::Number;
use crate::{Error, Result};

/// A device's place on the PCI bus, and its link.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "they are PCI's own names")]
pub struct Pci {
    pub bus_id: String,
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
    pub vendor_id: u32,
    pub device_id: u32,
    pub subsystem_id: u32,
    pub base_class: u32,
    pub sub_class: u32,
    gpu: nvmlDevice_t,
}

/// One of a device's NVLinks.
#[derive(Clone, Copy, Debug)]
pub struct Nvlink(Device, u32);

/// By the value of `nvmlNvlinkVersion_t`, from 1.
const NVLINK_VERSIONS: &[(u32, u32)] = &[(1, 0), (2, 0), (2, 2), (3, 0), (3, 1), (4, 0), (5, 0), (6, 0)];

/// Room for 1,024 CPUs, as in a `cpu_set_t`.
type Mask = [c_ulong; 1024 / c_ulong::BITS as usize];

fn set_bits(mask: &Mask) -> Vec<u32> {
    (0..1024).filter(|bit| mask[(bit / c_ulong::BITS) as usize] >> (bit % c_ulong::BITS) & 1 != 0).collect()
}

fn devices(handles: Vec<nvmlDevice_t>) -> Vec<Device> {
    handles.into_iter().map(Device).collect()
}

impl Nvlink {
    /// A link that the device may lack, in which case its queries fail. [`Device::nvlink`] checks first.
    pub fn new(device: Device, index: u32) -> Self {
        Self(device, index)
    }
}

impl Pci {
    queries! { self:
        /// The highest generation that the device and the machine share.
        link_generation -> u32 = get!(nvmlDeviceGetMaxPcieLinkGeneration(self.gpu));
        /// The highest generation that the device supports.
        max_link_generation -> u32 = get!(nvmlDeviceGetGpuMaxPcieLinkGeneration(self.gpu));
        /// The most lanes that the device and the machine share.
        max_link_width -> u32 = get!(nvmlDeviceGetMaxPcieLinkWidth(self.gpu));
        /// The generation in use.
        current_link_generation -> u32 = get!(nvmlDeviceGetCurrPcieLinkGeneration(self.gpu));
        /// The lanes in use.
        current_link_width -> u32 = get!(nvmlDeviceGetCurrPcieLinkWidth(self.gpu));
        /// KB/s received, measured over 20 ms.
        rx_throughput -> u32 = get!(nvmlDeviceGetPcieThroughput(self.gpu, nvmlPcieUtilCounter_t::NVML_PCIE_UTIL_RX_BYTES));
        /// KB/s sent, measured over 20 ms.
        tx_throughput -> u32 = get!(nvmlDeviceGetPcieThroughput(self.gpu, nvmlPcieUtilCounter_t::NVML_PCIE_UTIL_TX_BYTES));
        /// How often a packet was sent again.
        replay_counter -> u32 = get!(nvmlDeviceGetPcieReplayCounter(self.gpu));
    }
}

impl Nvlink {
    queries! { self:
        /// Whether the link is active.
        state -> bool = get!(nvmlDeviceGetNvLinkState(self.0.0, self.1)).map(is_on);
        /// The version, as major and minor.
        version -> (u32, u32) = {
            let raw: u32 = get!(nvmlDeviceGetNvLinkVersion(self.0.0, self.1))?;
            let version = NVLINK_VERSIONS.get((raw as usize).wrapping_sub(1)).copied();
            version.ok_or_else(|| Error::state(format!("NVML reports the unknown NVLink version {raw}")))
        };
    }
}

impl Device {
    /// The GPUs that are near a CPU.
    pub fn all_with_cpu_affinity(cpu: u32) -> Result<Vec<Self>> {
        initialise()?;
        list!(nvmlSystemGetTopologyGpuSet(cpu)).map(devices)
    }

    /// The GPUs that are no further away than `level`.
    pub fn nearest_gpus(&self, level: GpuTopologyLevel) -> Result<Vec<Self>> {
        list!(nvmlDeviceGetTopologyNearestGpus(self.0, level.raw())).map(devices)
    }

    /// How far away another GPU is.
    pub fn common_ancestor(&self, other: Self) -> Result<GpuTopologyLevel> {
        get!(nvmlDeviceGetTopologyCommonAncestor(self.0, other.0)).and_then(GpuTopologyLevel::known)
    }

    /// Whether this kind of access to another GPU works.
    pub fn p2p_status(&self, other: Self, access: GpuP2PCapsIndex) -> Result<GpuP2PStatus> {
        let status = get!(nvmlDeviceGetP2PStatus(self.0, other.0, access.raw()))?;
        Ok(GpuP2PStatus::find(&status).unwrap_or(GpuP2PStatus::Unknown))
    }

    /// The NUMA nodes whose memory is nearest.
    pub fn memory_affinity(&self, scope: AffinityScope) -> Result<Vec<u32>> {
        let mut mask = Mask::default();
        call!(nvmlDeviceGetMemoryAffinity(self.0, mask.len() as u32, mask.as_mut_ptr(), scope.raw()))?;
        Ok(set_bits(&mask))
    }

    /// The CPUs that are nearest.
    pub fn cpu_affinity(&self, scope: AffinityScope) -> Result<Vec<u32>> {
        let mut mask = Mask::default();
        call!(nvmlDeviceGetCpuAffinityWithinScope(
            self.0,
            mask.len() as u32,
            mask.as_mut_ptr(),
            scope.raw()
        ))?;
        Ok(set_bits(&mask))
    }

    /// One of the NVLinks.
    pub fn nvlink(&self, index: i64) -> Result<Nvlink> {
        let count = self.nvlink_count()?;
        let link = u32::try_from(index).ok().filter(|&index| index < count).map(|index| Nvlink(*self, index));
        link.ok_or_else(|| Error::invalid(format!("there is no NVLink {index}: the device has {count}")))
    }

    queries! { self:
        /// Binds the calling thread to the nearest CPUs.
        set_cpu_affinity -> () = call!(nvmlDeviceSetCpuAffinity(self.0));
        /// Lets the calling thread run on any CPU.
        clear_cpu_affinity -> () = call!(nvmlDeviceClearCpuAffinity(self.0));
        /// How many NVLinks the device has.
        nvlink_count -> u32 = match self.field_value(nvml::NVML_FI_DEV_NVLINK_LINK_COUNT, 0)? {
            Number::Integer(count) => Ok(count as u32),
            Number::Float(count) => Ok(count as u32),
        };
        /// Every NVLink.
        nvlinks -> Vec<Nvlink> = Ok((0..self.nvlink_count()?).map(|index| Nvlink(*self, index)).collect());
        /// The PCI address, as `domain:bus:device.function`.
        pci_bus_id -> String = self.pci_info().map(|pci| pci.bus_id);
        /// The place on the PCI bus, and the link.
        pci_info -> Pci = {
            let raw = get!(nvmlDeviceGetPciInfoExt(self.0), versioned!(nvmlPciInfoExt_v1_t, 1 {}))?;
            let bus_id = text_of(&raw.busId);
            if bus_id.is_empty() {
                return Err(Error::state("this device has no PCI address"));
            }
            Ok(Pci {
                bus_id,
                domain: raw.domain,
                bus: raw.bus,
                device: raw.device,
                vendor_id: raw.pciDeviceId & 0xffff,
                device_id: raw.pciDeviceId >> 16,
                subsystem_id: raw.pciSubSystemId,
                base_class: raw.baseClass,
                sub_class: raw.subClass,
                gpu: self.0,
            })
        };
    }
}
