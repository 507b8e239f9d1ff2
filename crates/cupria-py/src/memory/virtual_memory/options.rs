//! `VirtualMemoryResourceOptions`.

use cupria::{HandleType, Location, VirtualAccess, VirtualOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::device::Device;
use crate::memory::managed::numa_node;
use crate::options::{Choices, Field, Initial, Options, OptionsClass};

const ENUMS: &str = "cupria.core.typing";

static ALLOCATION: Choices<()> = Choices::new(ENUMS, "VirtualMemoryAllocationType", &[("pinned", ())]);
/// `None` stands for the resource's device, and the node's number is another field.
static LOCATION: Choices<Option<Location>> = Choices::new(
    ENUMS,
    "VirtualMemoryLocationType",
    &[
        ("device", None),
        ("host", Some(Location::Host)),
        ("host_numa", Some(Location::HostNuma(0))),
        ("host_numa_current", Some(Location::HostNumaCurrent)),
    ],
);
pub static HANDLE: Choices<HandleType> = Choices::new(
    ENUMS,
    "VirtualMemoryHandleType",
    &[("posix_fd", HandleType::PosixFd), ("win32_kmt", HandleType::Win32Kmt), ("fabric", HandleType::Fabric)],
);
static IS_MINIMUM: Choices<bool> =
    Choices::new(ENUMS, "VirtualMemoryGranularityType", &[("minimum", true), ("recommended", false)]);
static ACCESS: Choices<VirtualAccess> = Choices::new(
    ENUMS,
    "VirtualMemoryAccessType",
    &[("rw", VirtualAccess::ReadWrite), ("r", VirtualAccess::Read)],
);

pub static VIRTUAL_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "VirtualMemoryResourceOptions",
    "Where virtual memory is, how it can be shared, how its sizes and addresses are chosen, and who may read and \
     write it.",
    &[
        Field::new("allocation_type", "VirtualMemoryAllocationType | str", Initial::Str("pinned")),
        Field::new("location_type", "VirtualMemoryLocationType | str", Initial::Str("device")),
        Field::new("handle_type", "VirtualMemoryHandleType | str | None", Initial::Str("posix_fd")),
        Field::new("granularity", "VirtualMemoryGranularityType | str", Initial::Str("recommended")),
        Field::new("gpu_direct_rdma", "bool", Initial::False),
        Field::new("addr_hint", "int | None", Initial::Int(0)),
        Field::new("addr_align", "int | None", Initial::None),
        Field::new("peers", "Iterable[int] | None", Initial::None),
        Field::new("self_access", "VirtualMemoryAccessType | str | None", Initial::Str("rw")),
        Field::new("peer_access", "VirtualMemoryAccessType | str | None", Initial::Str("rw")),
        Field::new("numa_id", "int | None", Initial::None),
    ],
)
.post_init(normalise);

const PEERS: usize = 7;

fn peers<'py>(options: &Options<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let peers = options.get(PEERS)?;
    if peers.is_none() { Ok(Vec::new()) } else { peers.try_iter()?.collect() }
}

fn normalise(options: &Options<'_>) -> PyResult<()> {
    ALLOCATION.read(options, 0)?;
    ALLOCATION.promote(options, 0, ())?;
    LOCATION.promote(options, 1, None)?;
    HANDLE.promote(options, 2, HandleType::PosixFd)?;
    IS_MINIMUM.promote(options, 3, false)?;
    ACCESS.promote(options, 8, VirtualAccess::ReadWrite)?;
    ACCESS.promote(options, 9, VirtualAccess::ReadWrite)?;
    // A generator would be empty the second time that it is read.
    options.set(PEERS, PyTuple::new(options.get(PEERS)?.py(), peers(options)?)?.as_any())
}

pub fn read_options(options: &Options<'_>, device: cupria::Device) -> PyResult<VirtualOptions> {
    ALLOCATION.read(options, 0)?;
    let node = options.get(10)?;
    let location = match (LOCATION.read(options, 1)?, node.is_none()) {
        (Some(Location::HostNuma(_)), true) => {
            return Err(PyValueError::new_err("location_type='host_numa' requires numa_id"));
        }
        (Some(Location::HostNuma(_)), false) => Location::HostNuma(numa_node(&node)?),
        (location, true) => location.unwrap_or(device.into()),
        (_, false) => return Err(PyValueError::new_err("numa_id is only for location_type='host_numa'")),
    };
    let is_set = |index| options.get(index).map(|value| !value.is_none());
    let access = |index| if is_set(index)? { ACCESS.read(options, index) } else { Ok(VirtualAccess::None) };
    let mut read = VirtualOptions::new(location);
    read.handle_type = is_set(2)?.then(|| HANDLE.read(options, 2)).transpose()?;
    read.minimum_granularity = IS_MINIMUM.read(options, 3)?;
    read.gpu_direct_rdma = options.get(4)?.is_truthy()?;
    read.address_hint = crate::memory::address_of(&options.get(5)?)?;
    read.alignment = options.get(6)?.extract::<Option<usize>>()?.unwrap_or(0);
    read.peers = peers(options)?.iter().map(Device::accept).collect::<PyResult<_>>()?;
    (read.own_access, read.peer_access) = (access(8)?, access(9)?);
    Ok(read)
}
