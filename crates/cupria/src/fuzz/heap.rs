//! Measures how much of the heap a thread holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// The bytes that are held, and their peak.
    static HELD: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

#[global_allocator]
static MEASURING: Measuring = Measuring;

struct Measuring;

fn note(taken: usize, returned: usize) {
    let (held, peak) = HELD.get();
    let held = held.saturating_add(taken).saturating_sub(returned);
    HELD.set((held, peak.max(held)));
}

// SAFETY: the system's allocator does all of the work.
unsafe impl GlobalAlloc for Measuring {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size(), 0);
        // SAFETY: `GlobalAlloc`'s contract is that of this call.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(layout.size(), 0);
        // SAFETY: `GlobalAlloc`'s contract is that of this call.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note(0, layout.size());
        // SAFETY: `GlobalAlloc`'s contract is that of this call.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The result of `work`, and the most bytes that it held at once.
pub(super) fn peak_of<T>(work: impl FnOnce() -> T) -> (T, usize) {
    HELD.set((0, 0));
    (work(), HELD.get().1)
}
