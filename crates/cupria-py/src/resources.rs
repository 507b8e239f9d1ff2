//! Shares of a device, and the options that make a green context of them.

use std::num::NonZeroU32;

use cupria::{Group, Resource};
use cupria_sys::driver::{CUdevWorkqueueConfigScope, CUresult};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PySequence, PyType};

use crate::argument;
use crate::device::Device;
use crate::error::{detached, no_constructor, raise};
use crate::options::{Field, Initial, Options, OptionsClass, typing_member};

const DRY_RUN: &str = "an SMResource from a dry run cannot be used";
const COUNTS: &str = "int | Sequence[int] | None";

static SM_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "SMResourceOptions",
    "The groups of a split: the multiprocessors in each, how many must and how many should be able to run one \
     cluster, and whether others may make up the count. Each field is one value for all groups, or a value for each.",
    &[
        Field::new("count", COUNTS, Initial::None),
        Field::new("coscheduled_sm_count", COUNTS, Initial::None),
        Field::new("preferred_coscheduled_sm_count", COUNTS, Initial::None),
        Field::new("backfill", "bool | Sequence[bool]", Initial::False),
    ],
);

static WORKQUEUE_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "WorkqueueResourceOptions",
    "With whom a context shares its work queues, and how many of its streams are expected to have work at once.",
    &[Field::new("sharing_scope", "WorkqueueSharingScopeType | str | None", Initial::None), Field::new("concurrency_limit", "int | None", Initial::None)],
)
.post_init(|options| read_queue_settings(options).map(drop));

static CONTEXT_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "ContextOptions",
    "The resources of a green context.",
    &[Field::new("resources", "DeviceResourcesType", Initial::Required)],
);

pub fn classes(py: Python<'_>) -> PyResult<[Bound<'_, PyType>; 6]> {
    Ok([
        CONTEXT_OPTIONS.type_object(py)?,
        py.get_type::<DeviceResources>(),
        py.get_type::<SMResource>(),
        SM_OPTIONS.type_object(py)?,
        py.get_type::<WorkqueueResource>(),
        WORKQUEUE_OPTIONS.type_object(py)?,
    ])
}

/// The resources in a `ContextOptions`.
pub fn read_context_options(options: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<Resource>> {
    let options =
        options.ok_or_else(|| PyValueError::new_err("options with device resources must be given"))?;
    let read = |item: &Bound<'_, PyAny>| match (
        item.cast::<SMResource>().map(Bound::get),
        item.cast::<WorkqueueResource>(),
    ) {
        (Ok(share), _) if share.is_dry_run => Err(PyValueError::new_err(DRY_RUN)),
        (Ok(share), _) => Ok(Resource::Multiprocessors(share.share)),
        (_, Ok(queues)) => Ok(Resource::WorkQueues(*queues.get().0.lock())),
        _ => Err(argument::wrong("resources", "an SMResource or a WorkqueueResource", item)),
    };
    let resources = CONTEXT_OPTIONS.coerce(options)?.given("resources")?;
    let resources =
        resources.ok_or_else(|| PyValueError::new_err("ContextOptions.resources must be given"))?;
    argument::items("resources", &resources)?.iter().map(read).collect()
}

/// The resources of a whole device, or those that a context or a stream runs on.
#[pyclass(frozen, weakref, module = "cupria.core")]
pub struct DeviceResources(pub cupria::Resources);

#[crate::pymethods]
impl DeviceResources {
    #[new]
    fn new() -> PyResult<Self> {
        no_constructor("DeviceResources", "Device.resources")
    }

    /// The multiprocessors.
    #[getter]
    fn sm(&self, py: Python<'_>) -> PyResult<SMResource> {
        Ok(SMResource { share: detached(py, || self.0.multiprocessors())?, is_dry_run: false })
    }

    /// The work queues. Needs CUDA 13.1.
    #[getter]
    fn workqueue(&self, py: Python<'_>) -> PyResult<WorkqueueResource> {
        Ok(WorkqueueResource(Mutex::new(detached(py, || self.0.work_queues())?)))
    }
}

/// Some of a device's multiprocessors.
#[pyclass(frozen, weakref, module = "cupria.core")]
pub struct SMResource {
    share: cupria::Multiprocessors,
    is_dry_run: bool,
}

fn read_groups(options: &Options<'_>) -> PyResult<Vec<Group>> {
    let each = |field: &str| {
        let value = options.get(field)?;
        value.cast::<PySequence>().is_ok().then(|| argument::items(field, &value)).transpose()
    };
    let groups = each("count")?.map_or(1, |counts| counts.len());
    let column = |field: &str| {
        let number = |value: &Bound<'_, PyAny>| {
            let number = match field {
                "backfill" => value.is_truthy()?.into(),
                _ => argument::read::<Option<i64>>(field, value)?.unwrap_or(0),
            };
            u32::try_from(number)
                .map_err(|_| PyValueError::new_err(format!("{field} must be non-negative, got {number}")))
        };
        match each(field)? {
            Some(values) if values.len() != groups => Err(PyValueError::new_err(format!(
                "{field}: a sequence of length {} does not match count's {groups}",
                values.len()
            ))),
            Some(values) => values.iter().map(number).collect(),
            None => Ok(vec![number(&options.get(field)?)?; groups]),
        }
    };
    let [count, coscheduled, preferred, backfill]: [Vec<u32>; 4] = [
        column("count")?,
        column("coscheduled_sm_count")?,
        column("preferred_coscheduled_sm_count")?,
        column("backfill")?,
    ];
    Ok((0..groups)
        .map(|at| Group {
            count: count[at],
            coscheduled: coscheduled[at],
            preferred_coscheduled: preferred[at],
            backfill: backfill[at] != 0,
        })
        .collect())
}

#[crate::pymethods]
impl SMResource {
    #[new]
    fn new() -> PyResult<Self> {
        no_constructor("SMResource", "Device.resources.sm")
    }

    /// The address of the driver's CUdevResource.
    #[getter]
    fn handle(&self) -> usize {
        std::ptr::from_ref(self.share.raw()) as usize
    }

    /// How many multiprocessors.
    #[getter]
    fn sm_count(&self) -> u32 {
        self.share.description().smCount
    }

    /// The fewest that a group of a split can have.
    #[getter]
    fn min_partition_size(&self) -> u32 {
        self.share.description().minSmPartitionSize
    }

    /// How many are sure to be able to run one cluster together.
    #[getter]
    fn coscheduled_alignment(&self) -> u32 {
        self.share.description().smCoscheduledAlignment
    }

    /// The driver's flags.
    #[getter]
    fn flags(&self) -> u32 {
        self.share.description().flags
    }

    /// Returns disjoint groups, and what is left. Those of a `dry_run` only show their sizes.
    #[pyo3(signature = (options, *, dry_run=false))]
    fn split(&self, options: &Bound<'_, PyAny>, dry_run: bool) -> PyResult<(Vec<Self>, Self)> {
        if self.is_dry_run {
            return Err(raise(cupria::Error::driver(
                CUresult::CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION,
                DRY_RUN,
            )));
        }
        let share = &self.share;
        let groups = read_groups(&SM_OPTIONS.coerce(options)?)?;
        let (parts, rest) = detached(options.py(), || share.split(&groups))?;
        let wrap = |share| Self { share, is_dry_run: dry_run };
        Ok((parts.into_iter().map(wrap).collect(), wrap(rest)))
    }
}

/// How a context's streams share a device's work queues.
#[pyclass(frozen, weakref, module = "cupria.core")]
pub struct WorkqueueResource(Mutex<cupria::WorkQueues>);

/// Whether the scope is balanced, and the limit.
fn read_queue_settings(options: &Options<'_>) -> PyResult<(Option<bool>, Option<NonZeroU32>)> {
    let is_balanced = options.given("sharing_scope")?.map(|scope| match scope.extract().unwrap_or("") {
        "device_ctx" => Ok(false),
        "green_ctx_balanced" => Ok(true),
        _ => Err(PyValueError::new_err(format!(
            "sharing_scope must be 'device_ctx' or 'green_ctx_balanced', got {scope:?}"
        ))),
    });
    let limit = options.extract::<Option<i64>>("concurrency_limit")?.map(|limit| {
        u32::try_from(limit)
            .ok()
            .and_then(NonZeroU32::new)
            .ok_or_else(|| PyValueError::new_err(format!("concurrency_limit must be >= 1, got {limit}")))
    });
    Ok((is_balanced.transpose()?, limit.transpose()?))
}

#[crate::pymethods]
impl WorkqueueResource {
    #[new]
    fn new() -> PyResult<Self> {
        no_constructor("WorkqueueResource", "Device.resources.workqueue")
    }

    /// The address of the driver's CUdevResource.
    #[getter]
    fn handle(&self) -> usize {
        std::ptr::from_ref(self.0.lock().raw()) as usize
    }

    /// "device_ctx", or "green_ctx_balanced" for queues that other such contexts keep off.
    #[getter]
    fn sharing_scope<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let is_balanced = self.0.lock().description().sharingScope
            == CUdevWorkqueueConfigScope::CU_WORKQUEUE_SCOPE_GREEN_CTX_BALANCED;
        let name = if is_balanced { "green_ctx_balanced" } else { "device_ctx" };
        typing_member(py, "WorkqueueSharingScopeType", name)
    }

    /// How many streams are expected to have work at once.
    #[getter]
    fn concurrency_limit(&self) -> u32 {
        self.0.lock().description().wqConcurrencyLimit
    }

    /// The device that the queues are on.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let device = self.0.lock().device();
        Device::wrap(py, device)
    }

    /// Changes the settings that `options` has, for contexts that are made from this object later.
    fn configure(&self, options: &Bound<'_, PyAny>) -> PyResult<()> {
        let (is_balanced, limit) = read_queue_settings(&WORKQUEUE_OPTIONS.coerce(options)?)?;
        let mut queues = self.0.lock();
        is_balanced.into_iter().for_each(|is_balanced| queues.set_balanced(is_balanced));
        limit.into_iter().for_each(|limit| queues.set_concurrency_limit(limit));
        Ok(())
    }
}
