//! Shares of a device: its resources, their splits, and what a green context is given.

use bytemuck::{Pod, Zeroable};
use cupria_sys::driver::{
    CUdevResource, CUdevResourceType as Type, CUdevSmResource, CUdevWorkqueueConfigResource,
};

use super::settings;
use crate::driver::call::{Result, ensure, fail};
use crate::driver::handles::{self, Object};
use crate::interpreter::ALL_MULTIPROCESSORS;

/// The least size of a group that is split off by count, and the step of all sizes, as with compute capability 8.
pub const LEAST_GROUP: u32 = 4;
pub const GROUP_STEP: u32 = 2;
/// A GPU's default number of connections.
const WORK_QUEUES: u32 = 8;

/// Some multiprocessors, as the private bytes of a `CUdevResource` hold them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Multiprocessors {
    /// One bit for each.
    pub set: u32,
    device: u32,
    /// Tells the results of one split from those of another; 0 for what came from no split.
    split: u64,
}

impl Multiprocessors {
    pub fn read(raw: &CUdevResource) -> Result<Self> {
        let is_right_type = raw.type_ == Type::CU_DEV_RESOURCE_TYPE_SM;
        ensure!(is_right_type, CUDA_ERROR_INVALID_RESOURCE_TYPE, "{:?} has no multiprocessors", raw.type_);
        let found: Self = bytemuck::pod_read_unaligned(&raw._internal_padding[..size_of::<Self>()]);
        let is_ours = found.set != 0 && found.set & !ALL_MULTIPROCESSORS == 0;
        ensure!(is_ours, CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION, "the driver did not make this resource");
        Ok(found)
    }

    /// A resource of no type if there are none.
    pub fn to_raw(self) -> CUdevResource {
        let mut raw = CUdevResource::default();
        if self.set != 0 {
            raw.type_ = Type::CU_DEV_RESOURCE_TYPE_SM;
            raw._internal_padding[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(&self));
            raw.anon.sm = CUdevSmResource {
                smCount: self.count(),
                minSmPartitionSize: LEAST_GROUP,
                smCoscheduledAlignment: GROUP_STEP,
                ..Default::default()
            };
        }
        raw
    }

    pub fn count(self) -> u32 {
        self.set.count_ones()
    }

    /// Starts a split, whose groups are then [taken](Self::take) from the result.
    pub fn to_split(self) -> Self {
        Self { split: handles::fresh() as u64, ..self }
    }

    pub fn is_from_a_split(self) -> bool {
        self.split != 0
    }

    /// Splits off the first `count`.
    pub fn take(&mut self, count: u32) -> Self {
        let rest = (0..count).fold(self.set, |set, _| set & set.wrapping_sub(1));
        Self { set: std::mem::replace(&mut self.set, rest) & !rest, ..*self }
    }
}

/// What a context's work runs on. The settings of its work queues are kept, and change nothing.
#[derive(Clone, Copy)]
pub struct Share {
    pub device: usize,
    pub multiprocessors: u32,
    queues: CUdevWorkqueueConfigResource,
}

impl Object for Share {
    const NAME: &'static str = "description of resources";
}

impl Share {
    pub fn whole(device: usize) -> Self {
        let queues = CUdevWorkqueueConfigResource {
            device: device as i32,
            wqConcurrencyLimit: WORK_QUEUES,
            ..Default::default()
        };
        Self { device, multiprocessors: ALL_MULTIPROCESSORS, queues }
    }

    pub fn of(resources: &[CUdevResource]) -> Result<Self> {
        let (mut all, mut queues) = (None::<Multiprocessors>, None);
        for raw in resources {
            if raw.type_ == Type::CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG {
                // SAFETY: the type names the field.
                queues = Some(unsafe { raw.anon.wqConfig });
                continue;
            }
            let more = Multiprocessors::read(raw)?;
            ensure!(
                all.is_none_or(|all| more.is_from_a_split() && all.split == more.split),
                CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION,
                "the multiprocessors are not all from one split"
            );
            all.get_or_insert(more).set |= more.set;
        }
        let device = all.map(|all| all.device as i32).or(queues.map(|queues| queues.device));
        let device = device.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "no resource was given"))?;
        let whole = Self::whole(device as usize);
        let queues = queues.unwrap_or(whole.queues);
        ensure!(
            queues.device == device,
            CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION,
            "the resources are of different devices"
        );
        Ok(Self { multiprocessors: all.map_or(whole.multiprocessors, |all| all.set), queues, ..whole })
    }

    pub fn resource(&self, kind: Type) -> Result<CUdevResource> {
        match kind {
            Type::CU_DEV_RESOURCE_TYPE_SM => {
                Ok(Multiprocessors { set: self.multiprocessors, device: self.device as u32, split: 0 }
                    .to_raw())
            }
            Type::CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG if settings::get()?.driver_version >= 13010 => {
                let mut raw = CUdevResource { type_: kind, ..Default::default() };
                raw.anon.wqConfig = self.queues;
                Ok(raw)
            }
            _ => Err(fail!(CUDA_ERROR_INVALID_RESOURCE_TYPE, "the CPU device has no resource of {kind:?}")),
        }
    }
}
