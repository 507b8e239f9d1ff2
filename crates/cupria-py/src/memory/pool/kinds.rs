//! `DeviceMemoryResource`, `PinnedMemoryResource`, `ManagedMemoryResource` and their options.

use cupria::{Location, MemoryPool, PoolKind, PoolOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::Pool;
use super::sharing::{self, ShareablePool};
use crate::device::Device;
use crate::error::{OrRaise, detached};
use crate::options::{Field, Initial, Options, OptionsClass, typing_member};

const IPC_ENABLED: Field = Field::new("ipc_enabled", "bool", Initial::False);
const MAX_SIZE: Field = Field::new("max_size", "int", Initial::Int(0));

static DEVICE_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "DeviceMemoryResourceOptions",
    "A new pool's settings: whether other processes may map it, and the most bytes that it may hold. With \
     no `max_size`, it reserves twice the device's memory in address space.",
    &[IPC_ENABLED, MAX_SIZE],
);

static PINNED_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "PinnedMemoryResourceOptions",
    "As DeviceMemoryResourceOptions, with the host's NUMA node to allocate on. Without one, a pool with IPC \
     gets the current device's nearest, and any other leaves it to the operating system.",
    &[IPC_ENABLED, MAX_SIZE, Field::new("numa_id", "int | None", Initial::None)],
);

static MANAGED_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "ManagedMemoryResourceOptions",
    "Where a new pool's memory would rather be: a device's ordinal or -1 for the host, or what \
     `preferred_location_type` says. For \"host_numa\", None is the current device's nearest node.",
    &[
        Field::new("preferred_location", "int | None", Initial::None),
        Field::new("preferred_location_type", "ManagedMemoryLocationType | str | None", Initial::None),
    ],
);

pub fn classes(py: Python<'_>) -> PyResult<[Bound<'_, PyType>; 6]> {
    Ok([
        py.get_type::<DeviceMemoryResource>(),
        DEVICE_OPTIONS.type_object(py)?,
        py.get_type::<ManagedMemoryResource>(),
        MANAGED_OPTIONS.type_object(py)?,
        py.get_type::<PinnedMemoryResource>(),
        PINNED_OPTIONS.type_object(py)?,
    ])
}

pub(super) fn class_for(py: Python<'_>, kind: PoolKind) -> Bound<'_, PyType> {
    match kind {
        PoolKind::Device(_) => py.get_type::<DeviceMemoryResource>(),
        PoolKind::Pinned(_) => py.get_type::<PinnedMemoryResource>(),
        _ => py.get_type::<ManagedMemoryResource>(),
    }
}

fn read_options(options: &Options<'_>) -> PyResult<PoolOptions> {
    Ok(PoolOptions::default()
        .with_interprocess(options.flag("ipc_enabled")?)
        .with_max_size(options.extract("max_size")?))
}

/// With options the pool is a new one, and without them the current one.
fn initialise(this: &Bound<'_, Pool>, kind: PoolKind, options: Option<PoolOptions>) -> PyResult<()> {
    let pool = detached(this.py(), || match options {
        Some(options) => MemoryPool::create(kind, options),
        None => MemoryPool::current(kind),
    })?;
    Pool::attach(this, pool)
}

/// DeviceMemoryResource(device_id, options=None)
/// --
///
/// A pool of a device's memory: the device's current one or, given `options`, a new one.
#[pyclass(frozen, subclass, extends = ShareablePool, module = "cupria.core")]
pub struct DeviceMemoryResource;

impl DeviceMemoryResource {
    pub fn wrap(py: Python<'_>, pool: std::sync::Arc<MemoryPool>) -> PyResult<Bound<'_, Pool>> {
        let object = Bound::new(py, ShareablePool::blank().add_subclass(Self))?.into_super().into_super();
        Pool::attach(&object, pool).map(|()| object)
    }
}

#[crate::pymethods]
impl DeviceMemoryResource {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyClassInitializer<Self> {
        ShareablePool::blank().add_subclass(Self)
    }

    #[pyo3(signature = (device_id, options=None))]
    fn __init__(
        this: &Bound<'_, Self>,
        device_id: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let options = options.map(|options| read_options(&DEVICE_OPTIONS.coerce(options)?)).transpose()?;
        initialise(this.as_super().as_super(), Device::accept("device_id", device_id)?.into(), options)
    }

    /// Maps a pool of another process. A file descriptor stays the caller's to close.
    #[classmethod]
    fn from_allocation_handle<'py>(
        class: &Bound<'py, PyType>,
        device_id: &Bound<'py, PyAny>,
        alloc_handle: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Pool>> {
        sharing::import(class, Device::accept("device_id", device_id)?.into(), alloc_handle)
    }

    /// The other devices that can use the pool's buffers, as a set that reads and writes the driver's state.
    #[getter]
    fn peer_accessible_by<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Pool::open(this.as_super().as_super())?;
        this.py().import("cupria.core._sets")?.call_method1("PeerAccessibleBySetProxy", (this,))
    }

    #[setter]
    fn set_peer_accessible_by(this: &Bound<'_, Self>, devices: &Bound<'_, PyAny>) -> PyResult<()> {
        let pool = Pool::open(this.as_super().as_super())?;
        let devices: Vec<_> = crate::argument::items("peer_accessible_by", devices)?
            .iter()
            .map(|device| Device::accept("peer_accessible_by", device))
            .collect::<PyResult<_>>()?;
        detached(this.py(), || pool.set_peers(&devices))
    }

    fn _peers<'py>(this: &Bound<'py, Self>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let pool = Pool::open(this.as_super().as_super())?;
        detached(this.py(), || pool.peers())?.into_iter().map(|peer| Device::wrap(this.py(), peer)).collect()
    }
}

/// PinnedMemoryResource(options=None)
/// --
///
/// A pool of page-locked host memory: the current one or, given `options`, a new one.
///
/// The current device can use its buffers, and so can any whose stream allocates from it.
#[pyclass(frozen, subclass, extends = ShareablePool, module = "cupria.core")]
pub struct PinnedMemoryResource;

fn at_least_zero<T: TryFrom<i64>>(name: &str, value: i64) -> PyResult<T> {
    value
        .try_into()
        .map_err(|_| PyValueError::new_err(format!("{name} must be >= 0 and in range, got {value}")))
}

#[crate::pymethods]
impl PinnedMemoryResource {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyClassInitializer<Self> {
        ShareablePool::blank().add_subclass(Self)
    }

    #[pyo3(signature = (options=None))]
    fn __init__(this: &Bound<'_, Self>, options: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let Some(options) = options.map(|options| PINNED_OPTIONS.coerce(options)).transpose()? else {
            return initialise(this.as_super().as_super(), PoolKind::Pinned(None), None);
        };
        let node = options.extract::<Option<i64>>("numa_id")?.map(|node| at_least_zero("numa_id", node));
        initialise(
            this.as_super().as_super(),
            PoolKind::Pinned(node.transpose()?),
            Some(read_options(&options)?),
        )
    }

    /// Maps a pool of another process. A file descriptor stays the caller's to close.
    #[classmethod]
    fn from_allocation_handle<'py>(
        class: &Bound<'py, PyType>,
        alloc_handle: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Pool>> {
        sharing::import(class, PoolKind::Pinned(None), alloc_handle)
    }

    /// The NUMA node that the pool allocates on, or -1 if none was chosen.
    #[getter]
    fn numa_id(this: &Bound<'_, Self>) -> PyResult<i64> {
        Ok(if let PoolKind::Pinned(Some(node)) = this.as_super().as_super().get().kind()? {
            node.into()
        } else {
            -1
        })
    }
}

/// ManagedMemoryResource(options=None)
/// --
///
/// A pool of memory that the driver moves to where it is used: the current one or, given `options`, a new
/// one. Its buffers are ManagedBuffers.
#[pyclass(frozen, subclass, extends = Pool, module = "cupria.core")]
pub struct ManagedMemoryResource;

fn read_preference(options: &Options<'_>) -> PyResult<Option<Location>> {
    let id = options.extract::<Option<i64>>("preferred_location")?;
    let kind = options.get("preferred_location_type")?;
    let name = if kind.is_none() { None } else { Some(kind.extract::<String>().unwrap_or_default()) };
    let refuse = |problem: String| Err(PyValueError::new_err(problem));
    Ok(Some(match (name.as_deref(), id) {
        (None, None) => return Ok(None),
        (None, Some(-1)) | (Some("host"), None) => Location::Host,
        (None | Some("device"), Some(id)) => {
            let ordinal = at_least_zero::<usize>("preferred_location", id)?.into_pyobject(options.py())?;
            Device::accept_as_driver("preferred_location", &ordinal)?.into()
        }
        (Some("host_numa"), Some(id)) => Location::HostNuma(at_least_zero("preferred_location", id)?),
        (Some("host_numa"), None) => Location::HostNuma(
            cupria::Device::current_or_first().and_then(cupria::Device::nearest_numa_node).or_raise()?,
        ),
        (Some("device"), None) => {
            return refuse("preferred_location must be a device ordinal, got None".to_owned());
        }
        (Some("host"), Some(id)) => {
            return refuse(format!("preferred_location must be None for 'host', got {id}"));
        }
        (Some(_), _) => {
            return refuse(format!(
                "preferred_location_type must be None, 'device', 'host' or 'host_numa', got {kind:?}"
            ));
        }
    }))
}

#[crate::pymethods]
impl ManagedMemoryResource {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyClassInitializer<Self> {
        Pool::blank().add_subclass(Self)
    }

    #[pyo3(signature = (options=None))]
    fn __init__(this: &Bound<'_, Self>, options: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let preference =
            options.map(|options| read_preference(&MANAGED_OPTIONS.coerce(options)?)).transpose()?;
        initialise(
            this.as_super(),
            PoolKind::Managed(preference.flatten()),
            preference.map(|_| PoolOptions::default()),
        )
    }

    /// Where the memory would rather be, as (type, ordinal or node); None leaves it to the driver.
    #[getter]
    fn preferred_location<'py>(
        this: &Bound<'py, Self>,
    ) -> PyResult<Option<(Bound<'py, PyAny>, Option<usize>)>> {
        let (name, id) = match this.as_super().get().kind()? {
            PoolKind::Managed(Some(Location::Device(device))) => ("device", Some(device.ordinal())),
            PoolKind::Managed(Some(Location::HostNuma(node))) => ("host_numa", Some(node as usize)),
            PoolKind::Managed(Some(_)) => ("host", None),
            _ => return Ok(None),
        };
        Ok(Some((typing_member(this.py(), "ManagedMemoryLocationType", name)?, id)))
    }
}
