//! Pointers that a view made with `_ptr` has written into another's struct.
//!
//! What they lead to is freed with the view, which therefore clears them, unless the struct has gone first.

use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};

/// The place of each pointer, and its value.
static STORED_POINTERS: Mutex<Vec<(usize, u64)>> = Mutex::new(Vec::new());

fn stored_pointers() -> MutexGuard<'static, Vec<(usize, u64)>> {
    STORED_POINTERS.lock()
}

pub(super) fn note(place: usize, pointer: u64) {
    let mut stored_pointers = stored_pointers();
    stored_pointers.retain(|&(known, _)| known != place);
    stored_pointers.push((place, pointer));
}

/// For a struct that is about to be freed.
pub(super) fn forget(memory: &Range<usize>) {
    stored_pointers().retain(|(place, _)| !memory.contains(place));
}

/// Clears the pointer at `place`, if it is still the one that was noted.
///
/// # Safety
/// `place` must be valid, unless it was forgotten.
pub(super) unsafe fn recall(place: usize, pointer: u64) {
    let mut stored_pointers = stored_pointers();
    let Some(index) = stored_pointers.iter().position(|&stored_pointer| stored_pointer == (place, pointer))
    else {
        return;
    };
    stored_pointers.swap_remove(index);
    let place = place as *mut u64;
    // SAFETY: it was not forgotten, so the contract gives a valid place, and the lock keeps its struct alive.
    unsafe {
        if place.read_unaligned() == pointer {
            place.write_unaligned(0);
        }
    }
}
