//! Where memory is, and who can reach it.

use std::ffi::c_void;

use cupria_sys::driver::{self, CUmemorytype, CUpointer_attribute};

use crate::{Device, Result};

/// Where a range of memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// On a device, out of the host's reach.
    Device(Device),
    /// In page-locked host memory, which devices reach over the bus.
    PinnedHost,
    /// Wherever it was used last: the driver moves it between the host and the devices.
    Managed(Option<Device>),
    /// In ordinary host memory, of which the driver knows nothing.
    PageableHost,
}

/// Asks the driver about an address. For one that it does not know, the value is zero.
pub(super) fn pointer_attribute(address: u64, mut attribute: CUpointer_attribute) -> Result<u64> {
    let mut value = 0u64;
    let mut place = (&raw mut value).cast::<c_void>();
    // SAFETY: the driver only looks the address up, and no attribute asked for here exceeds 8 bytes.
    unsafe { driver::cuPointerGetAttributes(1, &mut attribute, &mut place, address) }?;
    Ok(value)
}

impl Placement {
    /// Asks the driver where `address` is.
    pub fn of(address: u64) -> Result<Self> {
        crate::device::initialise()?;
        let ask = |attribute| pointer_attribute(address, attribute).map(|value| value as u32);
        let ordinal = || ask(CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
        if ask(CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED)? != 0 {
            return Ok(Self::Managed(Device::new(ordinal()? as usize).ok()));
        }
        Ok(match CUmemorytype(ask(CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE)?) {
            CUmemorytype::CU_MEMORYTYPE_DEVICE => Self::Device(Device::new(ordinal()? as usize)?),
            CUmemorytype::CU_MEMORYTYPE_HOST => Self::PinnedHost,
            _ => Self::PageableHost,
        })
    }

    /// The device whose context allocated or registered `address`, which may be host memory.
    #[doc(hidden)]
    pub fn allocating_device(address: u64) -> Result<Option<Device>> {
        if Self::of(address)? == Self::PageableHost {
            return Ok(None);
        }
        let ordinal = pointer_attribute(address, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)?;
        Ok(Device::new(ordinal as u32 as usize).ok())
    }

    /// The device that the memory belongs to, if any.
    pub fn device(self) -> Option<Device> {
        match self {
            Self::Device(device) => Some(device),
            Self::Managed(device) => device,
            Self::PinnedHost | Self::PageableHost => None,
        }
    }

    /// Whether host code can read and write it.
    pub fn is_host_accessible(self) -> bool {
        !matches!(self, Self::Device(_))
    }

    /// Whether kernels can read and write it on any system.
    pub fn is_device_accessible(self) -> bool {
        self != Self::PageableHost
    }
}
