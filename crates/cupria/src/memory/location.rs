//! The places where the driver can be asked to put memory.

use cupria_sys::driver::{CUmemLocation, CUmemLocationType};

use crate::{Device, Result};

/// A device, or the host or one of its NUMA nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Location {
    /// A device's own memory.
    Device(Device),
    /// The host's memory, on whichever node the operating system picks.
    Host,
    /// One NUMA node of the host.
    HostNuma(u32),
    /// The NUMA node nearest to the calling thread.
    HostNumaCurrent,
}

impl Location {
    /// The device, if the location is one.
    pub fn device(self) -> Option<Device> {
        match self {
            Self::Device(device) => Some(device),
            _ => None,
        }
    }

    /// The driver's form. A node past `i32::MAX` becomes one that the driver refuses.
    pub fn raw(self) -> CUmemLocation {
        let (kind, id) = match self {
            Self::Device(device) => (CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, device.raw()),
            Self::Host => (CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST, 0),
            Self::HostNuma(node) => {
                (CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, node.try_into().unwrap_or(i32::MAX))
            }
            Self::HostNumaCurrent => (CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, 0),
        };
        let mut raw = CUmemLocation { type_: kind, ..Default::default() };
        raw.anon.id = id;
        raw
    }

    /// Reads the driver's answer, which may be that there is no such place.
    pub fn from_raw(kind: CUmemLocationType, id: i32) -> Result<Option<Self>> {
        Ok(match kind {
            CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE => Some(Self::Device(Device::new(id as usize)?)),
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST => Some(Self::Host),
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA => Some(Self::HostNuma(id as u32)),
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT => Some(Self::HostNumaCurrent),
            _ => None,
        })
    }
}

impl From<Device> for Location {
    fn from(device: Device) -> Self {
        Self::Device(device)
    }
}
