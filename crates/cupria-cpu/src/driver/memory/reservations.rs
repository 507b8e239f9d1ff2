//! Address ranges that the caller reserves, and what is mapped in them.
//!
//! They lie in one arena that is never unmapped, so a kernel that outlives a mapping does no harm. Each has
//! room left after it, so that it can grow in place.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::address_space;
use super::allocation::{Allocation, Kind};
use super::physical::{GRANULARITY, Mapping, Physical};
use super::shared_pool::exhausted;
use crate::driver::call::{Result, ensure, fail};
use crate::driver::system;

const ARENA_SIZE: u64 = 1 << 40;
const ROOM_TO_GROW: u64 = 1 << 30;

static ARENA: OnceLock<Range<u64>> = OnceLock::new();

struct Reservations {
    /// Each one's end, by its start.
    ends: BTreeMap<u64, u64>,
    next: u64,
}

/// Mappings are made and removed under this lock.
static RESERVED: Mutex<Reservations> = Mutex::new(Reservations { ends: BTreeMap::new(), next: 0 });

pub fn is_in_arena(address: u64) -> bool {
    ARENA.get().is_some_and(|arena| arena.contains(&address))
}

impl Reservations {
    /// The first free place at or after `start`.
    fn first_fit(&self, mut start: u64, size: u64, alignment: u64, arena: &Range<u64>) -> Option<u64> {
        loop {
            start = start.max(arena.start).checked_next_multiple_of(alignment)?;
            let end = start.checked_add(size).filter(|&end| end <= arena.end)?;
            match self.ends.range(..end).next_back() {
                Some((_, &taken)) if taken > start => start = taken,
                _ => return Some(start),
            }
        }
    }

    fn holding(&self, address: u64) -> Option<Range<u64>> {
        let before = self.ends.range(..=address).next_back();
        before.map(|(&start, &end)| start..end).filter(|range| address < range.end)
    }

    /// Whether adjacent reservations cover the range.
    fn cover(&self, range: &Range<u64>) -> bool {
        std::iter::successors(self.holding(range.start), |before| self.holding(before.end))
            .any(|reservation| reservation.end >= range.end)
    }
}

fn pages(start: u64, size: u64) -> Result<Range<u64>> {
    let end = start.checked_add(size).filter(|_| size > 0 && (start | size).is_multiple_of(GRANULARITY));
    end.map(|end| start..end).ok_or_else(|| {
        fail!(
            CUDA_ERROR_INVALID_VALUE,
            "{size} bytes at {start:#x} are not whole pages of {GRANULARITY} bytes"
        )
    })
}

pub fn reserve(size: u64, alignment: u64, hint: u64) -> Result<u64> {
    pages(0, size)?;
    ensure!(
        alignment == 0 || alignment.is_power_of_two(),
        CUDA_ERROR_INVALID_VALUE,
        "the alignment is not a power of two"
    );
    let mut reserved = RESERVED.lock();
    let alignment = alignment.max(GRANULARITY);
    let arena = match ARENA.get() {
        Some(arena) => arena,
        None => {
            let arena = address_space::reserve(ARENA_SIZE)?;
            ARENA.get_or_init(|| arena)
        }
    };
    let fit = |from: u64| reserved.first_fit(from, size, alignment, arena);
    let start = fit(hint).filter(|&start| start == hint).or_else(|| fit(reserved.next)).or_else(|| fit(0));
    let start = start.ok_or_else(|| {
        fail!(
            CUDA_ERROR_OUT_OF_MEMORY,
            "the CPU device's {} bytes of addresses have no room for {size}",
            arena.end - arena.start
        )
    })?;
    reserved.ends.insert(start, start + size);
    if start != hint {
        reserved.next = start + size + size.max(ROOM_TO_GROW);
    }
    Ok(start)
}

pub fn free(start: u64, size: u64) -> Result {
    let mut reserved = RESERVED.lock();
    let range = pages(start, size)?;
    let is_whole = reserved.ends.get(&start) == Some(&range.end);
    ensure!(is_whole, CUDA_ERROR_INVALID_VALUE, "{size} bytes at {start:#x} are not one whole reservation");
    ensure!(
        address_space::overlapping(range).is_empty(),
        CUDA_ERROR_INVALID_VALUE,
        "the range is still mapped"
    );
    reserved.ends.remove(&start);
    Ok(())
}

/// Takes the lock, if the range is all reserved.
fn lock_range(start: u64, size: u64) -> Result<MutexGuard<'static, Reservations>> {
    let reserved = RESERVED.lock();
    ensure!(
        reserved.cover(&pages(start, size)?),
        CUDA_ERROR_INVALID_VALUE,
        "{size} bytes at {start:#x} are not all reserved"
    );
    Ok(reserved)
}

pub fn map(start: u64, size: u64, physical: Arc<Physical>) -> Result {
    let _reserved = lock_range(start, size)?;
    ensure!(
        address_space::overlapping(start..start + size).is_empty(),
        CUDA_ERROR_INVALID_VALUE,
        "the range is mapped already"
    );
    let whole = physical.size;
    ensure!(
        size == whole,
        CUDA_ERROR_NOT_SUPPORTED,
        "an allocation of {whole} bytes is mapped whole, not as {size}"
    );
    // SAFETY: the size is that of the pages, and the range is in the arena and unmapped.
    unsafe { physical.pages.show_at(0, size, start) }.map_err(exhausted)?;
    let mapping = Arc::new(Mapping { physical, rights: Mutex::default() });
    address_space::insert(Allocation::new(size, Kind::Mapped(mapping), None).at(start));
    Ok(())
}

/// The mappings in a range, which may not cut one.
pub fn mappings(start: u64, size: u64) -> Result<Vec<Arc<Allocation>>> {
    let range = pages(start, size)?;
    let found = address_space::overlapping(range.clone());
    let is_inside = |each: &Arc<Allocation>| range.start <= each.region.start && each.region.end <= range.end;
    ensure!(
        found.iter().all(is_inside),
        CUDA_ERROR_INVALID_VALUE,
        "{size} bytes at {start:#x} cut a mapping"
    );
    Ok(found)
}

pub fn unmap(start: u64, size: u64) -> Result {
    let _reserved = lock_range(start, size)?;
    mappings(start, size)?.iter().for_each(|mapping| address_space::free(mapping.region.start));
    // SAFETY: the range is in the arena, and nothing is mapped there any more.
    unsafe { system::discard(start, size) };
    Ok(())
}

pub fn holding(address: u64) -> Option<Range<u64>> {
    RESERVED.lock().holding(address)
}

pub fn count() -> usize {
    RESERVED.lock().ends.len()
}
