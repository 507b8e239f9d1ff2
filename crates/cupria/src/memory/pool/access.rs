//! Which devices may use a pool's memory.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cupria_sys::driver::{self, CUmemAccess_flags, CUmemAccessDesc, CUmemoryPool};

use super::{MemoryPool, PoolKind};
use crate::context::outside_capture;
use crate::error::fetch;
use crate::{Device, Error, Location, Result};

const NONE: CUmemAccess_flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE;
const FULL: CUmemAccess_flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

/// # Safety
/// The pool must be alive.
unsafe fn peers(kind: PoolKind, pool: CUmemoryPool) -> Result<Vec<Device>> {
    let mut peers = Vec::new();
    for device in Device::all()?.filter(|&device| kind != PoolKind::Device(device)) {
        let mut location = Location::Device(device).raw();
        // SAFETY: the contract gives a live pool, and both pointers are valid.
        let ask = || fetch(|flags| unsafe { driver::cuMemPoolGetAccess(flags, pool, &mut location) });
        if outside_capture(ask)? == FULL {
            peers.push(device);
        }
    }
    Ok(peers)
}

/// One call for all changes, since each call remaps all of the pool's memory.
///
/// # Safety
/// The pool must be alive.
unsafe fn change(pool: CUmemoryPool, grant: &[Device], revoke: &[Device]) -> Result<()> {
    let to = |flags| move |&device| CUmemAccessDesc { location: Location::Device(device).raw(), flags };
    let changes: Vec<_> = grant.iter().map(to(FULL)).chain(revoke.iter().map(to(NONE))).collect();
    if changes.is_empty() {
        return Ok(());
    }
    outside_capture(|| {
        // Access ends at once, so a kernel that is still running would fault.
        let mut contexts = revoke.iter().filter_map(|device| device.primary_context_if_created());
        let waited = contexts.try_for_each(crate::Context::wait_until_idle);
        // SAFETY: the contract gives a live pool, and the array has that length.
        unsafe { driver::cuMemPoolSetAccess(pool, changes.as_ptr(), changes.len()) }?;
        waited
    })
}

/// The driver recycles a destroyed pool's handle, peers and all.
///
/// # Safety
/// The pool must be alive.
pub(super) unsafe fn revoke_peers(kind: PoolKind, pool: CUmemoryPool) -> Result<()> {
    match kind {
        // SAFETY: the contract is the same.
        PoolKind::Device(_) => unsafe { change(pool, &[], &peers(kind, pool)?) },
        _ => Ok(()),
    }
}

impl MemoryPool {
    /// The devices that can use the pool's memory, besides the one that it is on.
    pub fn peers(&self) -> Result<Vec<Device>> {
        // SAFETY: `self` keeps the pool alive.
        unsafe { peers(self.kind, self.raw()?) }
    }

    /// Makes `wanted` the pool's [`peers`](Self::peers), for the buffers that exist too. A device that
    /// loses its access is waited for first.
    pub fn set_peers(&self, wanted: &[Device]) -> Result<()> {
        let present = self.peers()?;
        let is_new = |device: &Device| {
            wanted.contains(device) && !present.contains(device) && self.kind != PoolKind::Device(*device)
        };
        let grant: Vec<_> = Device::all()?.filter(is_new).collect();
        for peer in &grant {
            if let PoolKind::Device(home) = self.kind
                && !peer.can_access_peer(home)?
            {
                let peer = peer.ordinal();
                let home = home.ordinal();
                return Err(Error::state(format!("device {peer} cannot access device {home} as a peer")));
            }
        }
        let revoke: Vec<_> = present.iter().copied().filter(|device| !wanted.contains(device)).collect();
        self.granted.store(0, Ordering::Release);
        // SAFETY: `self` keeps the pool alive.
        unsafe { change(self.raw()?, &grant, &revoke) }
    }

    pub(super) fn open_to_current_device(self: Arc<Self>) -> Result<Arc<Self>> {
        if matches!(self.kind, PoolKind::Pinned(_))
            && let Some(device) = Device::current()?
        {
            self.admit(device)?;
        }
        Ok(self)
    }

    /// Lets `device` reach a pinned pool. The device that was current when the pool was made can already, and
    /// so can any whose stream has allocated from it.
    pub fn admit(&self, device: Device) -> Result<()> {
        if matches!(self.kind, PoolKind::Pinned(_)) { self.grant(device) } else { Ok(()) }
    }

    pub(super) fn grant(&self, device: Device) -> Result<()> {
        let bit = 1u64.unbounded_shl(device.ordinal() as u32);
        if self.granted.load(Ordering::Acquire) & bit == 0 {
            // SAFETY: `self` keeps the pool alive.
            unsafe { change(self.raw()?, &[device], &[]) }?;
            self.granted.fetch_or(bit, Ordering::AcqRel);
        }
        Ok(())
    }
}
