//! What can be set for a context or a stream. Most of it only tunes a GPU, so it is checked and kept.

use cupria_sys::driver::{
    CUctx_flags, CUfunc_cache, CUlaunchAttributeID as Id, CUlaunchAttributeValue, CUlaunchMemSyncDomain,
    CUlimit, CUsynchronizationPolicy,
};

use super::attributes::GREATEST_PRIORITY;
use crate::driver::call::{Failure, Result, ensure, fail};
use crate::interpreter::MAX_STACK_BYTES;

pub fn context_flags(flags: u32) -> Result<u32> {
    let is_valid = flags <= CUctx_flags::CU_CTX_FLAGS_MASK.0
        && (flags & CUctx_flags::CU_CTX_SCHED_MASK.0).count_ones() <= 1;
    ensure!(is_valid, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not a context's flags");
    Ok(flags)
}

pub fn cache_split(split: CUfunc_cache) -> Result<CUfunc_cache> {
    ensure!(split.name().is_some(), CUDA_ERROR_INVALID_VALUE, "{split:?} is not a cache configuration");
    Ok(split)
}

pub struct ContextPreferences {
    pub flags: u32,
    pub cache: CUfunc_cache,
    stack: usize,
    printf: usize,
    fetch: usize,
    persisting: usize,
}

impl ContextPreferences {
    pub fn new(flags: u32) -> Self {
        Self { flags, cache: CUfunc_cache::default(), stack: 1024, printf: 1 << 20, fetch: 64, persisting: 0 }
    }

    /// A limit other than the heap's size, and the most that it can be.
    pub fn limit(&mut self, limit: CUlimit) -> Result<(&mut usize, usize)> {
        match limit {
            CUlimit::CU_LIMIT_STACK_SIZE => Ok((&mut self.stack, MAX_STACK_BYTES as usize)),
            CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE => Ok((&mut self.printf, usize::MAX)),
            CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY => Ok((&mut self.fetch, 128)),
            CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE => Ok((&mut self.persisting, 0)),
            _ if limit.0 < CUlimit::CU_LIMIT_MAX.0 => {
                Err(fail!(CUDA_ERROR_UNSUPPORTED_LIMIT, "the CPU device has no {limit:?}"))
            }
            _ => Err(fail!(CUDA_ERROR_INVALID_VALUE, "{limit:?} is not a limit")),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct StreamPreferences {
    pub priority: i32,
    policy: Option<CUsynchronizationPolicy>,
    domain: CUlaunchMemSyncDomain,
}

fn not_kept(id: Id) -> Failure {
    fail!(CUDA_ERROR_INVALID_VALUE, "the CPU device's streams have no {id:?}")
}

impl StreamPreferences {
    pub fn set_priority(&mut self, priority: i32) {
        self.priority = priority.clamp(GREATEST_PRIORITY, 0);
    }

    pub fn attribute(&self, id: Id) -> Result<CUlaunchAttributeValue> {
        let mut value = CUlaunchAttributeValue::default();
        match id {
            Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => value.priority = self.priority,
            Id::CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY => {
                value.syncPolicy = self.policy.unwrap_or(CUsynchronizationPolicy::CU_SYNC_POLICY_AUTO);
            }
            Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN => value.memSyncDomain = self.domain,
            Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW => {}
            _ => return Err(not_kept(id)),
        }
        Ok(value)
    }

    /// # Safety
    /// The value must be the one that the id names.
    pub unsafe fn set_attribute(&mut self, id: Id, value: &CUlaunchAttributeValue) -> Result {
        let check = |is_valid: bool| {
            is_valid
                .then_some(())
                .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "{id:?} cannot have that value here"))
        };
        // SAFETY: the contract gives the field that the id names.
        unsafe {
            match id {
                Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => self.set_priority(value.priority),
                Id::CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY => {
                    check(value.syncPolicy.name().is_some())?;
                    self.policy = Some(value.syncPolicy);
                }
                Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN => {
                    check(value.memSyncDomain.name().is_some())?;
                    self.domain = value.memSyncDomain;
                }
                // The device's largest window is empty.
                Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW => {
                    check(value.accessPolicyWindow.num_bytes == 0)?
                }
                _ => return Err(not_kept(id)),
            }
        }
        Ok(())
    }
}
