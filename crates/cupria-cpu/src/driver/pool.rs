//! Memory pools. They keep accounts and access rights, but never reuse memory, so that a use after a
//! free is caught.

use std::collections::BTreeMap;
use std::sync::Mutex;

use cupria_sys::driver::{CUmemAccess_flags, CUmemPool_attribute as Attribute};

use super::call::{Result, ensure, fail};
use super::handles::Object;
use super::lock;

pub struct Pool {
    pub device: usize,
    max_size: usize,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    used: u64,
    high: u64,
    settings: BTreeMap<u32, u64>,
    pub access: BTreeMap<usize, CUmemAccess_flags>,
}

impl Object for Pool {
    const NAME: &'static str = "memory pool";
    const COUNTED_AS: Option<&'static str> = Some("pools");
}

impl Pool {
    /// A `max_size` of 0 means no limit of its own.
    pub fn new(device: usize, max_size: usize) -> Self {
        let access = [(device, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE)].into();
        Self { device, max_size, state: Mutex::new(State { access, ..State::default() }) }
    }

    pub fn take(&self, size: usize) -> Result {
        let (mut state, limit) = (lock(&self.state), self.max_size);
        ensure!(
            limit == 0 || state.used as usize + size <= limit,
            CUDA_ERROR_OUT_OF_MEMORY,
            "the pool's max_size is {limit} bytes"
        );
        state.used += size as u64;
        state.high = state.high.max(state.used);
        Ok(())
    }

    pub fn give_back(&self, size: usize) {
        lock(&self.state).used -= size as u64;
    }

    /// Whether `device` may read, and write.
    pub fn access(&self, device: usize) -> (bool, bool) {
        let flags = lock(&self.state).access.get(&device).copied().unwrap_or_default();
        (
            flags != CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE,
            flags == CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        )
    }

    /// The size of an attribute's value.
    pub fn size_of(attribute: Attribute) -> usize {
        if Self::is_switch(attribute) { 4 } else { 8 }
    }

    fn is_switch(attribute: Attribute) -> bool {
        matches!(
            attribute,
            Attribute::CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES
                | Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC
                | Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES
        )
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<u64> {
        let state = lock(&self.state);
        let setting = state.settings.get(&attribute.0).copied();
        match attribute {
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT | Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => {
                Ok(state.used)
            }
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH | Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => {
                Ok(state.high)
            }
            Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => Ok(setting.unwrap_or(0)),
            _ if Self::is_switch(attribute) => Ok(setting.unwrap_or(1)),
            _ => Err(fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} is not an attribute of a pool")),
        }
    }

    pub fn set_attribute(&self, attribute: Attribute, value: u64) -> Result {
        let mut state = lock(&self.state);
        match attribute {
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH | Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH
                if value == 0 =>
            {
                state.high = state.used;
            }
            _ if Self::is_switch(attribute) || attribute == Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => {
                state.settings.insert(attribute.0, value);
            }
            _ => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{attribute:?} cannot be set to {value}")),
        }
        Ok(())
    }
}
