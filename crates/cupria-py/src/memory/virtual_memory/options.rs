//! `VirtualMemoryResourceOptions`.

use cupria::{HandleType, Location, VirtualAccess, VirtualOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::argument;
use crate::device::Device;
use crate::memory::managed::numa_node;
use crate::options::{Choices, Field, Initial, Options, OptionsClass, TYPING};

static ALLOCATION: Choices<()> = Choices::new(TYPING, "VirtualMemoryAllocationType", &[("pinned", ())]);
/// `None` stands for the resource's device, and the node's number is another field.
static LOCATION: Choices<Option<Location>> = Choices::new(
    TYPING,
    "VirtualMemoryLocationType",
    &[
        ("device", None),
        ("host", Some(Location::Host)),
        ("host_numa", Some(Location::HostNuma(0))),
        ("host_numa_current", Some(Location::HostNumaCurrent)),
    ],
);
pub static HANDLE: Choices<HandleType> = Choices::new(
    TYPING,
    "VirtualMemoryHandleType",
    &[("posix_fd", HandleType::PosixFd), ("win32_kmt", HandleType::Win32Kmt), ("fabric", HandleType::Fabric)],
);
static IS_MINIMUM: Choices<bool> =
    Choices::new(TYPING, "VirtualMemoryGranularityType", &[("minimum", true), ("recommended", false)]);
static ACCESS: Choices<VirtualAccess> = Choices::new(
    TYPING,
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

fn peers<'py>(options: &Options<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let peers = options.get("peers")?;
    if peers.is_none() { Ok(Vec::new()) } else { argument::items("peers", &peers) }
}

fn normalise(options: &Options<'_>) -> PyResult<()> {
    ALLOCATION.normalise(options, "allocation_type")?;
    LOCATION.promote(options, "location_type", None)?;
    HANDLE.promote(options, "handle_type", HandleType::PosixFd)?;
    IS_MINIMUM.promote(options, "granularity", false)?;
    ACCESS.promote(options, "self_access", VirtualAccess::ReadWrite)?;
    ACCESS.promote(options, "peer_access", VirtualAccess::ReadWrite)?;
    // A generator would be empty the second time that it is read.
    options.set("peers", PyTuple::new(options.py(), peers(options)?)?.as_any())
}

/// The default options for the place that `options` name. An unknown kind of place is for `read_options` to refuse.
pub fn read_place(options: &Options<'_>, device: cupria::Device) -> PyResult<VirtualOptions> {
    let node = options.get("numa_id")?;
    Ok(VirtualOptions::new(match (LOCATION.read(options, "location_type").unwrap_or(None), node.is_none()) {
        (Some(Location::HostNuma(_)), true) => {
            return Err(PyValueError::new_err("location_type='host_numa' requires numa_id"));
        }
        (Some(Location::HostNuma(_)), false) => Location::HostNuma(numa_node(&node)?),
        (location, true) => location.unwrap_or(device.into()),
        (_, false) => return Err(PyValueError::new_err("numa_id is only for location_type='host_numa'")),
    }))
}

pub fn read_options(options: &Options<'_>, device: cupria::Device) -> PyResult<VirtualOptions> {
    ALLOCATION.read(options, "allocation_type")?;
    LOCATION.read(options, "location_type")?;
    let is_set = |field| options.given(field).map(|value| value.is_some());
    let access = |field| if is_set(field)? { ACCESS.read(options, field) } else { Ok(VirtualAccess::None) };
    let mut read = read_place(options, device)?;
    read.handle_type = is_set("handle_type")?.then(|| HANDLE.read(options, "handle_type")).transpose()?;
    read.minimum_granularity = IS_MINIMUM.read(options, "granularity")?;
    read.gpu_direct_rdma = options.flag("gpu_direct_rdma")?;
    read.address_hint = options.extract::<Option<u64>>("addr_hint")?.unwrap_or(0);
    read.alignment = options.extract::<Option<usize>>("addr_align")?.unwrap_or(0);
    read.peers = peers(options)?
        .iter()
        .map(|peer| Device::accept_as_driver("peers", peer))
        .collect::<PyResult<_>>()?;
    (read.own_access, read.peer_access) = (access("self_access")?, access("peer_access")?);
    Ok(read)
}
