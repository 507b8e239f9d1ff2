//! Where memory lives, and who may use it.

use cupria_sys::driver::{
    CU_DEVICE_CPU, CUdevice, CUmemAccess_flags as Flags, CUmemAccessDesc, CUmemAllocationHandleType,
    CUmemLocation, CUmemLocationType as Type,
};

use crate::driver::call::{Result, ensure, fail};
use crate::driver::device::settings::{self, MAX_DEVICES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    Device(usize),
    Host,
    /// The host has one NUMA node, number 0.
    HostNuma,
}

pub fn ordinal(device: CUdevice) -> Result<usize> {
    let count = settings::get()?.devices;
    let ordinal = usize::try_from(device).ok().filter(|&ordinal| ordinal < count);
    ordinal.ok_or_else(|| {
        fail!(CUDA_ERROR_INVALID_DEVICE, "there is no device {device}; CUPRIA_CPU_DEVICES is {count}")
    })
}

impl Location {
    pub fn new(type_: Type, id: i32) -> Result<Self> {
        match type_ {
            Type::CU_MEM_LOCATION_TYPE_DEVICE => ordinal(id).map(Self::Device),
            Type::CU_MEM_LOCATION_TYPE_HOST => Ok(Self::Host),
            Type::CU_MEM_LOCATION_TYPE_HOST_NUMA if id == 0 => Ok(Self::HostNuma),
            Type::CU_MEM_LOCATION_TYPE_HOST_NUMA => Err(fail!(
                CUDA_ERROR_INVALID_VALUE,
                "there is no NUMA node {id}: the CPU device knows node 0"
            )),
            _ => Err(fail!(CUDA_ERROR_INVALID_VALUE, "{type_:?} is not a location that this call takes")),
        }
    }

    pub fn from_raw(raw: &CUmemLocation) -> Result<Self> {
        // SAFETY: every member of the union is plain bytes.
        Self::new(raw.type_, unsafe { raw.anon.id })
    }

    /// For calls that also take "the node of the calling thread".
    pub fn from_raw_or_current(raw: &CUmemLocation) -> Result<Self> {
        match raw.type_ {
            Type::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT => Ok(Self::HostNuma),
            _ => Self::from_raw(raw),
        }
    }

    /// As calls from before CUDA 12.2 name it.
    pub fn from_ordinal(device: CUdevice) -> Result<Self> {
        if device == CU_DEVICE_CPU { Ok(Self::Host) } else { ordinal(device).map(Self::Device) }
    }

    pub fn to_ordinal(self) -> CUdevice {
        self.device().map_or(CU_DEVICE_CPU, |device| device as CUdevice)
    }

    pub fn to_raw(self) -> (Type, i32) {
        match self {
            Self::Device(device) => (Type::CU_MEM_LOCATION_TYPE_DEVICE, device as i32),
            Self::Host => (Type::CU_MEM_LOCATION_TYPE_HOST, 0),
            Self::HostNuma => (Type::CU_MEM_LOCATION_TYPE_HOST_NUMA, 0),
        }
    }

    pub fn device(self) -> Option<usize> {
        if let Self::Device(device) = self { Some(device) } else { None }
    }

    /// Its place in a list of each device and then the host.
    pub fn index(self) -> usize {
        self.device().unwrap_or(MAX_DEVICES)
    }

    /// Whether memory here is to be shared with other processes, given the handle types asked for.
    pub fn is_to_be_shared(self, types: CUmemAllocationHandleType) -> Result<bool> {
        if types == CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE {
            return Ok(false);
        }
        ensure!(self != Self::Host, CUDA_ERROR_INVALID_VALUE, "host memory needs a NUMA node to be shared");
        require_file_descriptor(types).map(|()| true)
    }
}

pub fn require_file_descriptor(type_: CUmemAllocationHandleType) -> Result {
    ensure!(
        type_ == CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        CUDA_ERROR_NOT_SUPPORTED,
        "the CPU device shares memory through file descriptors only, not {type_:?}"
    );
    Ok(())
}

/// What each device and the host may do with some memory.
#[derive(Clone, Copy, Default)]
pub struct Rights([Flags; MAX_DEVICES + 1]);

impl Rights {
    pub const NONE: Flags = Flags::CU_MEM_ACCESS_FLAGS_PROT_NONE;
    pub const READ: Flags = Flags::CU_MEM_ACCESS_FLAGS_PROT_READ;
    pub const FULL: Flags = Flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

    pub fn of(&self, location: Location) -> Flags {
        self.0[location.index()]
    }

    /// The most that anyone may do.
    pub fn widest(&self) -> Flags {
        self.0.into_iter().max_by_key(|flags| flags.0).unwrap_or_default()
    }

    pub fn change(&mut self, changes: &[(Location, Flags)]) {
        for &(location, flags) in changes {
            self.0[location.index()] = flags;
        }
    }

    pub fn parse(descriptions: &[CUmemAccessDesc]) -> Result<Vec<(Location, Flags)>> {
        let parse = |&CUmemAccessDesc { location, flags }: &CUmemAccessDesc| {
            let is_valid = matches!(flags, Self::NONE | Self::READ | Self::FULL);
            ensure!(is_valid, CUDA_ERROR_INVALID_VALUE, "{flags:?} is not a kind of access");
            Ok((Location::from_raw_or_current(&location)?, flags))
        };
        descriptions.iter().map(parse).collect()
    }
}
