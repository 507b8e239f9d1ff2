//! What a virtual memory resource allocates, and who may touch it.

use cupria_sys::driver::{
    self, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags, CUmemAllocationHandleType,
    CUmemAllocationProp, CUmemAllocationType,
};

use crate::error::fetch;
use crate::{Device, Error, ErrorKind, Location, Result};

/// What may be done with mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VirtualAccess {
    /// Nothing.
    None,
    /// Reading. A kernel that writes faults.
    Read,
    /// Reading and writing.
    ReadWrite,
}

/// How allocations can be handed to other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HandleType {
    /// As file descriptors, on one machine.
    PosixFd,
    /// As 64 plain bytes each, over an NVLink fabric.
    Fabric,
    /// As Windows kernel handles, which this crate does not export.
    Win32Kmt,
}

impl HandleType {
    pub(super) fn raw(self) -> CUmemAllocationHandleType {
        match self {
            Self::PosixFd => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            Self::Fabric => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_FABRIC,
            Self::Win32Kmt => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_WIN32_KMT,
        }
    }
}

/// The settings of a [`VirtualMemory`](super::VirtualMemory). Start from [`new`](Self::new), and assign.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VirtualOptions {
    /// Where the physical memory is: anywhere but [`Location::HostNumaCurrent`].
    pub location: Location,
    /// How it can be shared. [`Location::Host`] needs `None`.
    pub handle_type: Option<HandleType>,
    /// Round sizes to the smallest unit that the driver has, not to the fastest.
    pub minimum_granularity: bool,
    /// Let network cards reach the memory.
    pub gpu_direct_rdma: bool,
    /// The address to ask for, or 0. The driver may choose another.
    pub address_hint: u64,
    /// A power of two that addresses are a multiple of, or 0 for the granularity.
    pub alignment: usize,
    /// What the device or the host that has the memory may do.
    pub own_access: VirtualAccess,
    /// Other devices that may reach the memory.
    pub peers: Vec<Device>,
    /// What those may do.
    pub peer_access: VirtualAccess,
}

impl VirtualOptions {
    /// Memory that its location can read and write, and that on a device can be shared as file descriptors.
    pub fn new(location: impl Into<Location>) -> Self {
        let location = location.into();
        Self {
            location,
            handle_type: location.device().map(|_| HandleType::PosixFd),
            minimum_granularity: false,
            gpu_direct_rdma: false,
            address_hint: 0,
            alignment: 0,
            own_access: VirtualAccess::ReadWrite,
            peers: Vec::new(),
            peer_access: VirtualAccess::ReadWrite,
        }
    }

    /// Refuses by name what the driver would refuse with a bare status.
    pub(super) fn check(&self) -> Result<()> {
        if self.alignment != 0 && !self.alignment.is_power_of_two() {
            return Err(Error::refused(format!("addr_align must be a power of two, got {}", self.alignment)));
        }
        let device = match self.location {
            Location::Device(device) => device,
            Location::HostNumaCurrent => {
                return Err(Error::invalid(
                    "the driver takes no host_numa_current here; name a node's numa_id",
                ));
            }
            Location::Host if self.handle_type.is_some() => {
                return Err(Error::invalid(
                    "host memory with no NUMA node cannot be shared; set handle_type=None",
                ));
            }
            _ if self.gpu_direct_rdma => {
                return Err(Error::state("GPU Direct RDMA needs memory on a device"));
            }
            _ => return crate::device::initialise(),
        };
        let has = device.properties();
        let wants_fabric = self.handle_type == Some(HandleType::Fabric);
        let missing = if !has.virtual_memory_management_supported()? {
            "virtual memory management (VMM)"
        } else if self.gpu_direct_rdma && !has.gpu_direct_rdma_with_cuda_vmm_supported()? {
            "GPU Direct RDMA"
        } else if wants_fabric && !has.handle_type_fabric_supported()? {
            "sharing by fabric handle"
        } else {
            return Ok(());
        };
        Err(Error::state(format!("{missing} is not supported on device {}", device.ordinal())))
    }

    pub(super) fn properties(&self) -> CUmemAllocationProp {
        let mut properties = CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: self.handle_type.map(HandleType::raw).unwrap_or_default(),
            location: self.location.raw(),
            ..Default::default()
        };
        properties.allocFlags.gpuDirectRDMACapable = self.gpu_direct_rdma.into();
        properties
    }

    pub(super) fn granularity(&self, minimum: bool) -> Result<usize> {
        let which = match minimum {
            true => CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM,
            false => CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED,
        };
        // SAFETY: both pointers are valid.
        fetch(|unit| unsafe { driver::cuMemGetAllocationGranularity(unit, &self.properties(), which) })
    }

    /// The size of an allocation for `size` bytes, and the alignment of a range for it.
    pub(super) fn fit(&self, size: usize) -> Result<(usize, usize)> {
        let unit = self.granularity(self.minimum_granularity)?;
        let rounded = size.checked_next_multiple_of(unit).ok_or_else(|| too_large(size))?;
        Ok((rounded, self.alignment.max(unit)))
    }

    /// Who may do what. The owner keeps its own access even if it is listed among the peers.
    pub(super) fn grants(&self) -> Vec<(Location, VirtualAccess)> {
        let mut grants = vec![(self.location, self.own_access)];
        for peer in self.peers.iter().copied().map(Location::Device) {
            if grants.iter().all(|&(listed, _)| listed != peer) {
                grants.push((peer, self.peer_access));
            }
        }
        grants.retain(|&(_, access)| access != VirtualAccess::None);
        grants
    }
}

pub(super) fn raw_grant(&(location, access): &(Location, VirtualAccess)) -> CUmemAccessDesc {
    let flags = match access {
        VirtualAccess::None => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE,
        VirtualAccess::Read => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ,
        VirtualAccess::ReadWrite => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    CUmemAccessDesc { location: location.raw(), flags }
}

pub(super) fn too_large(size: usize) -> Error {
    Error::new(
        ErrorKind::OutOfRange,
        format!("{size} bytes, rounded up to the granularity, do not fit in size_t"),
    )
}
