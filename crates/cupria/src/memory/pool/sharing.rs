//! Passing a pool to another process, and finding it there by its identifier.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock, Weak};

use cupria_sys::driver::{self, CUmemAllocationHandleType};
use parking_lot::Mutex;
use uuid::Uuid;

use super::imports::SharedAllocations;
use super::{MemoryPool, Origin, PoolKind};
use crate::context::outside_capture;
use crate::error::fetch;
use crate::fd::{self, AsFd, AsRawFd, BorrowedFd, OwnedFd};
use crate::{Error, Result};

const FILE: CUmemAllocationHandleType = CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

static REGISTRY: Mutex<BTreeMap<Uuid, Weak<MemoryPool>>> = Mutex::new(BTreeMap::new());

/// What another process needs to [import](MemoryPool::import) a pool. Send the file over a Unix socket,
/// or let a child inherit it.
#[derive(Clone, Copy, Debug)]
pub struct PoolHandle<'a> {
    /// The driver's file for the pool.
    pub file: BorrowedFd<'a>,
    /// The pool's identifier, if it is known.
    pub id: Option<Uuid>,
}

pub(super) struct Sharing {
    file: OwnedFd,
    pub(super) id: OnceLock<Uuid>,
    pub(super) allocations: SharedAllocations,
}

impl Sharing {
    /// Keeps a duplicate of the file, which unlike the driver's is closed on `exec`.
    fn new(PoolHandle { file, id }: PoolHandle<'_>) -> Result<Self> {
        let file = file
            .try_clone_to_owned()
            .map_err(|error| Error::state(format!("cannot keep the pool's file: {error}")))?;
        Ok(Self {
            file,
            id: id.map(OnceLock::from).unwrap_or_default(),
            allocations: SharedAllocations::default(),
        })
    }

    pub(super) fn forget_export(&self, address: u64) {
        self.allocations.forget_export(address);
    }
}

impl MemoryPool {
    pub(super) fn start_sharing(&self) -> Result<()> {
        let raw = self.raw()?;
        // SAFETY: the pool is alive, and a handle of this type is an `int`.
        let export =
            |file: *mut c_int| unsafe { driver::cuMemPoolExportToShareableHandle(file.cast(), raw, FILE, 0) };
        // SAFETY: the driver opened the file for its caller.
        let file = unsafe { fd::adopt(outside_capture(|| fetch(export))?) }?;
        let _ = self.sharing.set(Sharing::new(PoolHandle { file: file.as_fd(), id: Some(Uuid::new_v4()) })?);
        Ok(())
    }

    pub(super) fn sharing(&self) -> Result<&Sharing> {
        self.sharing.get().ok_or_else(not_shared)
    }

    /// Maps a pool of another process, which can then be given that pool's buffers but cannot allocate.
    /// With an identifier, the pool is [registered](Self::register), and is imported only once.
    pub fn import(kind: impl Into<PoolKind>, handle: PoolHandle<'_>) -> Result<Arc<Self>> {
        let kind = kind.into();
        if let Some(known) = handle.id.and_then(|id| Self::from_registry(id).ok()) {
            return match (known.kind, kind) {
                (PoolKind::Device(_), PoolKind::Device(_)) | (PoolKind::Pinned(_), PoolKind::Pinned(_)) => {
                    Ok(known)
                }
                _ => Err(Error::wrong_type(format!("the handle is that of a {known:?}"))),
            };
        }
        crate::device::initialise()?;
        let sharing = Sharing::new(handle)?;
        // The duplicate is never descriptor 0, which the driver takes for a null pointer.
        let file = std::ptr::without_provenance_mut::<c_void>(sharing.file.as_raw_fd() as usize);
        // SAFETY: a handle of this type is passed by value, and `fetch` passes a valid pointer.
        let import =
            || fetch(|raw| unsafe { driver::cuMemPoolImportFromShareableHandle(raw, file, FILE, 0) });
        let raw = outside_capture(import).map_err(|error| {
            error.explained("the file is not that of a pool, or the process that created the pool has ended")
        })?;
        let pool = Self::assemble(kind, Origin::Imported, raw.into());
        let _ = pool.sharing.set(sharing);
        handle.id.map_or_else(|| Ok(pool.clone()), |id| pool.register(id))
    }

    /// What another process needs to import the pool. An imported pool can be passed on too.
    pub fn handle(&self) -> Result<PoolHandle<'_>> {
        Ok(PoolHandle { file: self.sharing()?.file.as_fd(), id: self.id() })
    }

    /// Whether the pool was created to be shared, or was imported.
    pub fn is_interprocess(&self) -> bool {
        self.sharing.get().is_some()
    }

    /// Whether the pool is another process's.
    #[inline]
    pub fn is_imported(&self) -> bool {
        self.origin == Origin::Imported
    }

    /// The identifier of a shared pool, which is the same in every process. One that was imported without
    /// it has none until it is registered.
    pub fn id(&self) -> Option<Uuid> {
        self.sharing.get()?.id.get().copied()
    }

    /// Lets [`from_registry`](Self::from_registry) find the pool for as long as it lives, and returns the
    /// pool that it will find: an earlier one with that identifier stays.
    pub fn register(self: &Arc<Self>, id: Uuid) -> Result<Arc<Self>> {
        let own = *self.sharing()?.id.get_or_init(|| id);
        if own != id {
            return Err(Error::invalid(format!("cannot register the pool as {id}, since its UUID is {own}")));
        }
        let mut registry = REGISTRY.lock();
        if let Some(earlier) = registry.get(&id).and_then(Weak::upgrade) {
            return Ok(earlier);
        }
        registry.retain(|_, pool| pool.strong_count() > 0);
        registry.insert(id, Arc::downgrade(self));
        Ok(self.clone())
    }

    /// The registered pool with this identifier.
    #[doc(hidden)]
    pub fn from_registry(id: Uuid) -> Result<Arc<Self>> {
        REGISTRY.lock().get(&id).and_then(Weak::upgrade).ok_or_else(|| {
            Error::state(format!("memory resource {id} was not found: import it first, and keep it open"))
        })
    }
}

pub(super) fn not_shared() -> Error {
    Error::state("the memory resource is not IPC-enabled")
}
