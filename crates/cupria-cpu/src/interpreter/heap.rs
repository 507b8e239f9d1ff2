//! The memory behind a kernel's `malloc` and `free`.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};

use super::HEAP_BYTES;
use super::address::Span;
use super::registers::Storage;

const ALIGNMENT: u64 = 16;
/// Left after each block, so that an overrun faults.
const GAP: u64 = 64;

/// What kernels get from `malloc`. A context's modules share one.
#[derive(Default)]
pub struct Heap {
    chosen_size: Mutex<Option<usize>>,
    arena: OnceLock<Arena>,
}

struct Arena {
    start: u64,
    size: u64,
    blocks: Mutex<Blocks>,
    _storage: Storage,
}

#[derive(Default)]
struct Blocks {
    /// The size at each offset.
    live: BTreeMap<u64, u64>,
    /// Where the search for room starts. It moves on past freed blocks, so that stale pointers fault.
    cursor: u64,
}

impl Arena {
    fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.blocks.lock()
    }
}

impl Blocks {
    fn after(offset: u64, size: u64) -> u64 {
        (offset + size + GAP).next_multiple_of(ALIGNMENT)
    }

    fn room(&self, mut offset: u64, size: u64, end: u64) -> Option<u64> {
        for (&start, &taken) in self.live.range(offset..) {
            if offset + size + GAP <= start {
                break;
            }
            offset = Self::after(start, taken);
        }
        (offset + size <= end).then_some(offset)
    }
}

impl Heap {
    /// The bytes that it has, or will have once a kernel uses it.
    pub fn size(&self) -> usize {
        self.chosen_size.lock().unwrap_or(HEAP_BYTES)
    }

    /// Changes the size, unless a kernel has used the heap. Says whether it did.
    pub fn resize(&self, size: usize) -> bool {
        let is_unused = self.arena.get().is_none();
        if is_unused {
            *self.chosen_size.lock() = Some(size);
        }
        is_unused
    }

    /// A new block's address, or 0 if there is no room.
    pub(super) fn allocate(&self, size: u64) -> u64 {
        let arena = self.arena.get_or_init(|| {
            let size = self.size();
            let mut storage = Storage::zeroed(size);
            Arena {
                start: storage.as_mut_ptr() as u64,
                size: size as u64,
                blocks: Mutex::default(),
                _storage: storage,
            }
        });
        if size > arena.size {
            return 0;
        }
        let mut blocks = arena.blocks();
        let Some(offset) =
            blocks.room(blocks.cursor, size, arena.size).or_else(|| blocks.room(0, size, arena.size))
        else {
            return 0;
        };
        blocks.live.insert(offset, size);
        blocks.cursor = Blocks::after(offset, size);
        arena.start + offset
    }

    /// False if no block starts there.
    pub(super) fn free(&self, address: u64) -> bool {
        let remove = |arena: &Arena| arena.blocks().live.remove(&address.wrapping_sub(arena.start));
        self.arena.get().and_then(remove).is_some()
    }

    /// The last live block that starts at or before an address in the heap; an empty span if there is none.
    pub(super) fn nearest(&self, address: u64) -> Option<Span> {
        let arena = self.arena.get()?;
        let offset = address.checked_sub(arena.start).filter(|&offset| offset < arena.size)?;
        let block = arena.blocks().live.range(..=offset).next_back().map(|(&start, &size)| (start, size));
        Some(block.map_or(Span::EMPTY, |(start, size)| Span::of_host(arena.start + start, size, true)))
    }
}
