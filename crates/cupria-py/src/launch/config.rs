//! `LaunchConfig`.

use cupria::{ClusterPolicy, Dim3};
use cupria_py_interpreter::cell::Guarded;
use cupria_py_interpreter::parameters::{Parameters, present};
use cupria_py_interpreter::vectorcall::{Call, FastConstructor};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::argument;
use crate::error::detached;
use crate::foreign::scalars::small_int;

const FIELDS: [&str; 8] = [
    "grid",
    "cluster",
    "block",
    "shmem_size",
    "is_cooperative",
    "programmatic_stream_serialization",
    "cluster_scheduling_policy_preference",
    "priority",
];

const POLICIES: [(&str, ClusterPolicy); 3] = [
    ("DEFAULT", ClusterPolicy::Default),
    ("SPREAD", ClusterPolicy::Spread),
    ("LOAD_BALANCING", ClusterPolicy::LoadBalancing),
];

type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// The shape of a launch. `grid`, `cluster` and `block` are each an int or up to three of them.
///
/// With a `cluster`, `grid` counts clusters. `shmem_size` is each block's dynamic shared memory in bytes,
/// up to the device's limit. Lower priorities run first, and 0 means the stream's.
#[pyclass(frozen, weakref, subclass, module = "cupria.core")]
pub struct LaunchConfig(Guarded<cupria::LaunchConfig>);

impl From<cupria::LaunchConfig> for LaunchConfig {
    fn from(config: cupria::LaunchConfig) -> Self {
        Self(Guarded::new(config))
    }
}

#[cold]
fn refusal(field: &str, wanted: &str, value: Given<'_, '_>) -> PyErr {
    let shown =
        value.and_then(|value| value.repr().ok()).map_or_else(|| "None".to_owned(), |text| text.to_string());
    PyValueError::new_err(format!("LaunchConfig.{field} must be {wanted}, got {shown}"))
}

#[inline(always)]
fn extent_of(value: &Bound<'_, PyAny>) -> Option<u32> {
    let number = small_int(value).or_else(|| value.extract().ok())?;
    u32::try_from(number).ok().filter(|&extent| extent >= 1)
}

#[inline(always)]
fn dimensions(field: &str, value: Given<'_, '_>) -> PyResult<Dim3> {
    let from_tuple = |tuple: &Bound<'_, PyTuple>| {
        let mut extents = [1; 3];
        for (axis, extent) in tuple.iter_borrowed().enumerate() {
            *extents.get_mut(axis)? = extent_of(&extent)?;
        }
        Some(Dim3(extents))
    };
    let read = |value: &Bound<'_, PyAny>| match (value.cast::<PyTuple>(), value.cast::<PyList>()) {
        (Ok(tuple), _) => from_tuple(tuple),
        (_, Ok(list)) => from_tuple(&list.to_tuple()),
        _ => extent_of(value).map(Dim3::from),
    };
    value
        .and_then(read)
        .ok_or_else(|| refusal(field, "an int or up to 3 of them, each >= 1 and < 2**32", value))
}

#[inline(always)]
fn cluster(value: Given<'_, '_>) -> PyResult<Option<Dim3>> {
    present(value).map(|value| dimensions("cluster", Some(value))).transpose()
}

#[inline(always)]
fn shared_memory(value: Given<'_, '_>) -> PyResult<u32> {
    let read = |size| {
        let size: i64 = argument::read("LaunchConfig.shmem_size", size)?;
        size.try_into().map_err(|_| refusal("shmem_size", "an int >= 0 and < 2**32", value))
    };
    present(value).map_or(Ok(0), read)
}

#[inline(always)]
fn flag(value: Given<'_, '_>) -> PyResult<bool> {
    value.map_or(Ok(false), PyAnyMethods::is_truthy)
}

#[inline(always)]
fn policy(value: Given<'_, '_>) -> PyResult<Option<ClusterPolicy>> {
    let Some(name) = present(value) else { return Ok(None) };
    let found = POLICIES.iter().find(|(known, _)| name.extract::<&str>().is_ok_and(|name| name == *known));
    let unknown = || refusal(FIELDS[6], "'DEFAULT', 'SPREAD', 'LOAD_BALANCING' or None", value);
    Ok(Some(found.ok_or_else(unknown)?.1))
}

#[inline(always)]
fn priority(value: Given<'_, '_>) -> PyResult<i32> {
    let Some(number) = present(value) else { return Ok(0) };
    let priority = argument::read("LaunchConfig.priority", number)?;
    if priority != 0 {
        detached(number.py(), || cupria::Device::current_or_first()?.check_priority(priority))?;
    }
    Ok(priority)
}

#[inline(always)]
fn configure(fields: [Given<'_, '_>; 8]) -> PyResult<cupria::LaunchConfig> {
    let mut config =
        cupria::LaunchConfig::new(dimensions("grid", fields[0])?, dimensions("block", fields[2])?);
    config.cluster = cluster(fields[1])?;
    config.shared_memory = shared_memory(fields[3])?;
    config.cooperative = flag(fields[4])?;
    config.programmatic_stream_serialization = flag(fields[5])?;
    config.cluster_policy = policy(fields[6])?;
    config.priority = priority(fields[7])?;
    Ok(config)
}

fn triple(Dim3([x, y, z]): Dim3) -> (u32, u32, u32) {
    (x, y, z)
}

impl argument::Referenced for LaunchConfig {}

impl LaunchConfig {
    #[inline(always)]
    pub fn read(&self, py: Python<'_>) -> cupria::LaunchConfig {
        self.0.get(py)
    }

    fn change<T>(
        &self,
        value: &Bound<'_, PyAny>,
        convert: impl FnOnce(Given<'_, '_>) -> PyResult<T>,
        field: fn(&mut cupria::LaunchConfig) -> &mut T,
    ) -> PyResult<()> {
        let converted = convert(Some(value))?;
        let mut config = self.read(value.py());
        *field(&mut config) = converted;
        self.0.replace(value.py(), config);
        Ok(())
    }
}

impl FastConstructor for LaunchConfig {
    #[inline(always)]
    fn construct<'py>(call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        static PARAMETERS: Parameters<8> = Parameters::new("LaunchConfig", FIELDS, 8);
        Self(Guarded::new(configure(PARAMETERS.bind(&call, call.positional)?)?)).into_bound_py_any(call.py)
    }
}

#[crate::pymethods]
impl LaunchConfig {
    #[new]
    #[pyo3(
        signature = (*_args, **_kwargs),
        text_signature = "(grid=None, cluster=None, block=None, shmem_size=None, is_cooperative=False, programmatic_stream_serialization=False, cluster_scheduling_policy_preference=None, priority=None)"
    )]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> Self {
        // A subclass may take other arguments, so `__init__` does the work. Until then a launch is refused.
        Self(Guarded::new(cupria::LaunchConfig::new(0, 0)))
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __init__(
        &self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, pyo3::types::PyDict>>,
    ) -> PyResult<()> {
        let py = args.py();
        self.0.replace(py, py.get_type::<Self>().call(args, kwargs)?.cast::<Self>()?.get().read(py));
        Ok(())
    }

    /// The number of blocks or, with a cluster, of clusters.
    #[getter]
    fn grid(&self, py: Python<'_>) -> (u32, u32, u32) {
        triple(self.read(py).grid)
    }

    #[setter]
    fn set_grid(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(value, |value| dimensions("grid", value), |config| &mut config.grid)
    }

    /// The blocks in a cluster, or None.
    #[getter]
    fn cluster(&self, py: Python<'_>) -> Option<(u32, u32, u32)> {
        self.read(py).cluster.map(triple)
    }

    #[setter]
    fn set_cluster(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(value, cluster, |config| &mut config.cluster)
    }

    /// The threads in a block.
    #[getter]
    fn block(&self, py: Python<'_>) -> (u32, u32, u32) {
        triple(self.read(py).block)
    }

    #[setter]
    fn set_block(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(value, |value| dimensions("block", value), |config| &mut config.block)
    }

    /// Each block's dynamic shared memory, in bytes.
    #[getter]
    fn shmem_size(&self, py: Python<'_>) -> u32 {
        self.read(py).shared_memory
    }

    #[setter]
    fn set_shmem_size(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(value, shared_memory, |config| &mut config.shared_memory)
    }

    /// Whether all blocks are resident at once, so that the grid can synchronise.
    #[getter]
    fn is_cooperative(&self, py: Python<'_>) -> bool {
        self.read(py).cooperative
    }

    #[setter]
    fn set_is_cooperative(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(value, flag, |config| &mut config.cooperative)
    }

    /// Whether the kernel may start as soon as the one before it signals.
    #[getter]
    fn programmatic_stream_serialization(&self, py: Python<'_>) -> bool {
        self.read(py).programmatic_stream_serialization
    }

    #[setter]
    fn set_programmatic_stream_serialization(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(value, flag, |config| &mut config.programmatic_stream_serialization)
    }

    /// "DEFAULT", "SPREAD", "LOAD_BALANCING", or None for the kernel's own policy.
    #[getter]
    fn cluster_scheduling_policy_preference(&self, py: Python<'_>) -> Option<&'static str> {
        let chosen = self.read(py).cluster_policy?;
        POLICIES.iter().find(|(_, policy)| *policy == chosen).map(|(name, _)| *name)
    }

    #[setter]
    fn set_cluster_scheduling_policy_preference(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(value, policy, |config| &mut config.cluster_policy)
    }

    /// The launch's priority; 0 means the stream's.
    #[getter]
    fn priority(&self, py: Python<'_>) -> i32 {
        self.read(py).priority
    }

    #[setter]
    fn set_priority(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(value, priority, |config| &mut config.priority)
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> bool {
        self.read(py) == other.read(py)
    }

    fn __hash__(&self, py: Python<'_>) -> u64 {
        crate::hash_of(&self.read(py))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let fields = FIELDS.iter().map(|field| Ok(format!("{field}={}", this.getattr(field)?.repr()?)));
        Ok(format!("LaunchConfig({})", fields.collect::<PyResult<Vec<_>>>()?.join(", ")))
    }
}
