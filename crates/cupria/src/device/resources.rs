//! Shares of a device's multiprocessors and work queues, from which green contexts are made.

use std::fmt;

use cupria_sys::driver::{
    self, CU_DEV_SM_RESOURCE_GROUP_PARAMS, CUdevResource, CUdevResourceType, CUdevWorkqueueConfigScope,
};

use crate::error::fetch;
use crate::{Context, Device, Error, ErrorKind, Result};

/// A device has far fewer multiprocessors than this.
const MOST_GROUPS: usize = 4096;

/// The driver's description of a resource.
#[derive(Clone, Copy)]
pub(crate) struct Raw(pub(crate) CUdevResource);

// SAFETY: its one pointer is a link to a next resource, which this crate neither sets nor follows.
unsafe impl Send for Raw {}
// SAFETY: as above.
unsafe impl Sync for Raw {}

/// The resources of a whole device, or those that a context was given.
#[derive(Clone, Debug)]
pub struct Resources {
    device: Device,
    context: Option<Context>,
}

impl Device {
    /// All of the device's resources. Needs CUDA 12.4.
    pub fn resources(self) -> Resources {
        Resources { device: self, context: None }
    }
}

impl Context {
    /// The resources that the context's work runs on. Needs CUDA 12.4.
    pub fn resources(&self) -> Resources {
        Resources { device: self.device(), context: Some(self.clone()) }
    }
}

impl Resources {
    fn get(&self, kind: CUdevResourceType) -> Result<Raw> {
        // SAFETY: `self` keeps the context alive, and `fetch` passes a valid pointer.
        fetch(|raw| unsafe {
            match self.context.as_ref().map(|context| (context, context.raw_green())) {
                Some((_, Some(green))) => driver::cuGreenCtxGetDevResource(green, raw, kind),
                Some((context, None)) => driver::cuCtxGetDevResource(context.raw(), raw, kind),
                None => driver::cuDeviceGetDevResource(self.device.raw(), raw, kind),
            }
        })
        .map(Raw)
    }

    /// The multiprocessors.
    pub fn multiprocessors(&self) -> Result<Multiprocessors> {
        Ok(Multiprocessors {
            raw: self.get(CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM)?,
            device: self.device,
        })
    }

    /// The settings of the work queues. Needs CUDA 13.1.
    pub fn work_queues(&self) -> Result<WorkQueues> {
        if crate::driver_version()? < 13010 {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "work queue resources need a driver of CUDA 13.1",
            ));
        }
        Ok(WorkQueues {
            raw: self.get(CUdevResourceType::CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG)?,
            device: self.device,
        })
    }
}

/// One group of a [split](Multiprocessors::split). A field of 0 leaves the choice to the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// How many multiprocessors it has at least.
    pub count: u32,
    /// How many of them must be able to run one cluster together.
    pub coscheduled: u32,
    /// How many should be able to.
    pub preferred_coscheduled: u32,
    /// Whether to make up the count with multiprocessors that cannot.
    pub backfill: bool,
}

/// Some of a device's multiprocessors.
#[derive(Clone, Copy)]
pub struct Multiprocessors {
    raw: Raw,
    device: Device,
}

impl Multiprocessors {
    /// The driver's description, which has the count and the granularity of a split.
    pub fn description(&self) -> driver::CUdevSmResource {
        // SAFETY: every field of the union is plain integers.
        unsafe { self.raw.0.anon.sm }
    }

    /// The driver's form.
    pub fn raw(&self) -> &CUdevResource {
        &self.raw.0
    }

    /// Disjoint groups, and what is left. Before CUDA 13.1 the groups must be alike, and say only a count.
    pub fn split(&self, groups: &[Group]) -> Result<(Vec<Self>, Self)> {
        let (&[first, ..], true) = (groups, groups.len() <= MOST_GROUPS) else {
            return Err(Error::invalid(format!(
                "a split needs 1 to {MOST_GROUPS} groups, not {}",
                groups.len()
            )));
        };
        let mut parts = vec![CUdevResource::default(); groups.len()];
        let mut rest = CUdevResource::default();
        let mut count = groups.len() as u32;
        let all = self.description().smCount;
        if crate::driver_version()? >= 13010 {
            let describe = |group: &Group| CU_DEV_SM_RESOURCE_GROUP_PARAMS {
                smCount: group.count,
                coscheduledSmCount: group.coscheduled,
                preferredCoscheduledSmCount: group.preferred_coscheduled,
                flags: group.backfill.into(),
                ..Default::default()
            };
            let mut wishes: Vec<_> = groups.iter().map(describe).collect();
            // SAFETY: both arrays have `count` elements.
            unsafe {
                driver::cuDevSmResourceSplit(
                    parts.as_mut_ptr(),
                    count,
                    self.raw(),
                    &mut rest,
                    0,
                    wishes.as_mut_ptr(),
                )
            }?;
        } else if groups.iter().all(|&group| {
            (group.count, group.coscheduled, group.preferred_coscheduled) == (first.count, 0, 0)
        }) {
            let granule = self.description().minSmPartitionSize.max(1);
            let least = if first.count == 0 { all / count / granule * granule } else { first.count };
            // SAFETY: the array has `count` elements.
            unsafe {
                driver::cuDevSmResourceSplitByCount(
                    parts.as_mut_ptr(),
                    &mut count,
                    self.raw(),
                    &mut rest,
                    0,
                    least,
                )
            }?;
        } else {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "groups that differ, or are co-scheduled, need a driver of CUDA 13.1",
            ));
        }
        if count as usize != groups.len() {
            return Err(Error::invalid(format!(
                "{all} multiprocessors make only {count} such groups, not {}",
                groups.len()
            )));
        }
        let wrap = |raw| Self { raw: Raw(raw), ..*self };
        Ok((parts.into_iter().map(wrap).collect(), wrap(rest)))
    }
}

/// How a context's streams share a device's work queues.
#[derive(Clone, Copy)]
pub struct WorkQueues {
    raw: Raw,
    device: Device,
}

impl WorkQueues {
    /// The driver's description, which has the limit and the scope.
    pub fn description(&self) -> driver::CUdevWorkqueueConfigResource {
        // SAFETY: every field of the union is plain integers.
        unsafe { self.raw.0.anon.wqConfig }
    }

    /// The driver's form.
    pub fn raw(&self) -> &CUdevResource {
        &self.raw.0
    }

    /// The device that the queues are on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Sets how many streams are expected to have work at once.
    pub fn set_concurrency_limit(&mut self, limit: std::num::NonZeroU32) {
        self.raw.0.anon.wqConfig.wqConcurrencyLimit = limit.get();
    }

    /// Sets whether green contexts that ask for it get queues of their own, where there are enough.
    pub fn set_balanced(&mut self, is_balanced: bool) {
        self.raw.0.anon.wqConfig.sharingScope = match is_balanced {
            true => CUdevWorkqueueConfigScope::CU_WORKQUEUE_SCOPE_GREEN_CTX_BALANCED,
            false => CUdevWorkqueueConfigScope::CU_WORKQUEUE_SCOPE_DEVICE_CTX,
        };
    }
}

/// What a [green context](Device::create_green_context) is given.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Resource {
    /// Multiprocessors, all from one split.
    Multiprocessors(Multiprocessors),
    /// Work queues.
    WorkQueues(WorkQueues),
}

impl Resource {
    pub(crate) fn raw_on(self, wanted: Device) -> Result<CUdevResource> {
        let (Self::Multiprocessors(Multiprocessors { raw, device })
        | Self::WorkQueues(WorkQueues { raw, device })) = self;
        if device != wanted {
            return Err(Error::invalid(format!(
                "a resource of device {} is of no use on device {}",
                device.ordinal(),
                wanted.ordinal()
            )));
        }
        Ok(CUdevResource { nextResource: std::ptr::null_mut(), ..raw.0 })
    }
}

impl fmt::Debug for Multiprocessors {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Multiprocessors({} of {:?})", self.description().smCount, self.device)
    }
}
