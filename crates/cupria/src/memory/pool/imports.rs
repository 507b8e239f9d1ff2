//! Passing a pool's buffers between processes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use cupria_sys::driver::{self, CUmemPoolPtrExportData};
use parking_lot::Mutex;
use uuid::Uuid;

use super::sharing::not_shared;
use super::{MemoryPool, PoolKind};
use crate::context::outside_capture;
use crate::envelope::Envelope;
use crate::error::fetch;
use crate::memory::buffer::WeakBuffer;
use crate::track::{self};
use crate::{Buffer, Context, Device, Error, MemoryResource, Placement, Result, Stream};

const ENVELOPE: Envelope = Envelope { name: "IPC descriptor of a buffer", tag: *b"cupB", version: 1 };

/// The driver's name for an allocation.
type Token = [u8; 64];

/// What another process needs, with the pool, to [import](MemoryPool::import_buffer) a buffer.
///
/// It keeps nothing alive: the exporter must hold the buffer until every importer has dropped it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BufferDescriptor(Fields);

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Fields {
    pool: [u8; 16],
    token: Token,
    /// The allocation's address in the process that made it.
    exported_address: u64,
    allocation_size: u64,
    offset: u64,
    size: u64,
}

impl BufferDescriptor {
    /// The buffer's size in bytes.
    pub fn size(&self) -> usize {
        self.0.size as usize
    }

    /// The identifier of the buffer's pool.
    pub fn pool_id(&self) -> Uuid {
        Uuid::from_bytes(self.0.pool)
    }

    /// Describes the first `size` bytes alone.
    pub fn truncated(self, size: usize) -> Result<Self> {
        if size > self.size() {
            let exported = self.size();
            return Err(Error::invalid(format!(
                "the IPC descriptor claims {size} bytes, which exceeds the {exported} that were exported"
            )));
        }
        Ok(Self(Fields { size: size as u64, ..self.0 }))
    }

    /// The form to send, which has a format number and a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        ENVELOPE.seal(&self.0)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and refuses it if it was damaged.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ENVELOPE.open(bytes).map(Self)
    }
}

impl fmt::Debug for BufferDescriptor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "BufferDescriptor({} bytes of pool {})", self.size(), self.pool_id())
    }
}

/// The allocations of one pool that other processes know.
#[derive(Default)]
pub(super) struct SharedAllocations {
    /// By address, so that a descriptor that returns to this process finds its buffer.
    exported: Mutex<HashMap<u64, (Token, WeakBuffer)>>,
    /// The driver gives every import of an allocation one address, and its first free unmaps them all.
    imported: Mutex<HashMap<Token, Mapped>>,
}

struct Mapped {
    address: u64,
    users: usize,
}

impl SharedAllocations {
    pub(super) fn forget_export(&self, address: u64) {
        self.exported.lock().remove(&address);
    }
}

/// One user of an imported allocation. It is dropped once its work has finished, so the last one can unmap
/// at once, and a later import never meets a free that is still waiting in a stream.
pub(in crate::memory) struct Import {
    pool: Arc<MemoryPool>,
    pub(in crate::memory) resource: Arc<dyn MemoryResource>,
    fields: Fields,
    context: Context,
}

impl Drop for Import {
    fn drop(&mut self) {
        let pool = self.pool.clone();
        let token = self.fields.token;
        let context = self.context.clone();
        track::release("an imported buffer", move || {
            context.releasing(|| {
                let mut imported = pool.sharing()?.allocations.imported.lock();
                let Entry::Occupied(mut entry) = imported.entry(token) else { return Ok(()) };
                entry.get_mut().users -= 1;
                if entry.get().users > 0 {
                    return Ok(());
                }
                let address = entry.remove().address;
                // SAFETY: the last user is gone, and its work has finished.
                outside_capture(|| Ok(unsafe { driver::cuMemFree(address) }?))
            })
        });
    }
}

impl Buffer {
    /// Describes a buffer from a shared pool for another process, which must not use it before the
    /// allocation has had its turn in its stream. A slice or an imported buffer can be exported too.
    pub fn export(&self) -> Result<BufferDescriptor> {
        let pool = self.resource().and_then(|resource| resource.as_pool()).ok_or_else(not_shared)?;
        let sharing = pool.sharing()?;
        let (start, allocation_size) = self.allocation_range();
        let whole = match self.import() {
            Some(import) => import.fields,
            None => {
                let mut data = CUmemPoolPtrExportData::default();
                if allocation_size > 0 {
                    // SAFETY: `self` keeps the allocation alive, and `data` is a valid place.
                    outside_capture(|| Ok(unsafe { driver::cuMemPoolExportPointer(&mut data, start) }?))?;
                    sharing.allocations.exported.lock().insert(start, (data.reserved, self.downgrade()));
                }
                let pool = pool.id().unwrap_or_default().into_bytes();
                let allocation_size = allocation_size as u64;
                Fields {
                    pool,
                    token: data.reserved,
                    exported_address: start,
                    allocation_size,
                    offset: 0,
                    size: 0,
                }
            }
        };
        Ok(BufferDescriptor(Fields { offset: self.address() - start, size: self.size() as u64, ..whole }))
    }
}

impl MemoryPool {
    /// Maps a buffer that another process exported from this pool. In the process that allocated it, the
    /// result shares that allocation.
    ///
    /// It is unmapped after its uses, and after the work then on `stream`, or else on the default stream.
    pub fn import_buffer(
        self: &Arc<Self>,
        descriptor: &BufferDescriptor,
        stream: Option<&Stream>,
    ) -> Result<Buffer> {
        let sharing = self.sharing()?;
        let fields = descriptor.0;
        if let Some(own) = self.id().filter(|&own| own != descriptor.pool_id()) {
            let other = descriptor.pool_id();
            return Err(Error::invalid(format!("the IPC descriptor is from pool {other}, not from {own}")));
        }
        let stream = match stream {
            Some(stream) => stream.bind()?.into_owned(),
            None => self.default_stream()?,
        };
        let whole = if fields.allocation_size == 0 {
            self.alloc(0, &stream)?
        } else if self.is_imported() {
            self.map(fields, stream)?
        } else {
            let exported = sharing.allocations.exported.lock().get(&fields.exported_address).cloned();
            let buffer =
                exported.filter(|(token, _)| *token == fields.token).and_then(|(_, weak)| weak.upgrade());
            buffer.ok_or_else(|| Error::state("the buffer that the IPC descriptor names has been freed"))?
        };
        whole.slice(fields.offset as usize..fields.offset.saturating_add(fields.size) as usize)
    }

    fn default_stream(&self) -> Result<Stream> {
        let context = match self.kind {
            PoolKind::Device(device) if Device::current()? != Some(device) => {
                device.primary_context()?.clone()
            }
            _ => Context::current_or_first()?,
        };
        let _scope = context.enter()?;
        Ok(Stream::default_stream().bind()?.into_owned())
    }

    fn map(self: &Arc<Self>, fields: Fields, stream: Stream) -> Result<Buffer> {
        track::run_deferred();
        let raw = self.raw()?;
        let context = stream.context()?;
        self.admit(context.device())?;
        let _scope = context.enter()?;
        let address = match self.sharing()?.allocations.imported.lock().entry(fields.token) {
            Entry::Occupied(mut entry) => {
                entry.get_mut().users += 1;
                entry.get().address
            }
            Entry::Vacant(entry) => {
                let mut data = CUmemPoolPtrExportData { reserved: fields.token };
                // SAFETY: the pool is alive, the pointers are valid, and the token is as the driver wrote it.
                let import =
                    || fetch(|address| unsafe { driver::cuMemPoolImportPointer(address, raw, &mut data) });
                let address = outside_capture(import).map_err(|error| {
                    error.explained("the buffer has been freed, or the process that exported it has ended")
                })?;
                entry.insert(Mapped { address, users: 1 }).address
            }
        };
        let import = Import { pool: self.clone(), resource: self.clone(), fields, context: context.clone() };
        let buffer = Buffer::imported(address, fields.allocation_size as usize, import, stream);
        match (Placement::of(address)?, self.kind.placement()) {
            (found, named) if found == named => {}
            // A device can use pinned memory as its own. The host could not use a device's.
            (Placement::PinnedHost, Placement::Device(device)) => self.grant(device)?,
            (found, _) => {
                let place = found
                    .device()
                    .map_or("the host".to_owned(), |device| format!("device {}", device.ordinal()));
                return Err(Error::invalid(format!(
                    "the pool was imported for another place, but its memory is on {place}"
                )));
            }
        }
        Ok(buffer)
    }
}
