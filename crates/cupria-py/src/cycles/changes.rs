//! Notices what other threads have done between the making of the mirror and the collection.
//!
//! They run there if Python has no GIL, or if a later callback of the collector releases it. One may give a buffer to a
//! graph or a kernel, and then drop its cycle. So the first traversal of a wrapper, when no other thread runs Python,
//! traces the mirrored objects again. If any that could be collected has changed, this collection frees none of them.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::Arc;

use cupria::{Buffer, MemoryResource, SharedOwner, Tracer};
use cupria_py_interpreter::cell::token_for_cells;
use pyo3::PyVisit;

use super::HasCore;

/// Who holds one of the core's objects.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Holders {
    pub references: usize,
    /// Of the objects and the wrappers that were seen to hold it.
    sum_of_addresses: usize,
    pub is_in_use: bool,
}

impl Holders {
    pub fn add(&mut self, address: usize) {
        self.sum_of_addresses = self.sum_of_addresses.wrapping_add(address);
    }
}

/// The contents of a wrapper that the mirror keeps alive.
struct Mirrored(NonNull<dyn HasCore>);

// SAFETY: the contents are `Sync`, and are only shared.
unsafe impl Send for Mirrored {}

#[derive(Default)]
pub struct Expectation {
    wrappers: Vec<Mirrored>,
    /// By address, the objects that are not held from outside.
    pub holders: HashMap<usize, Holders>,
    is_met: Option<bool>,
}

impl Expectation {
    /// # Safety
    /// The wrapper must outlive the first call of [`is_met`](Self::is_met).
    pub unsafe fn add_wrapper(&mut self, wrapper: &(dyn HasCore + 'static)) {
        self.wrappers.push(Mirrored(wrapper.into()));
    }

    /// Each pass of the collector gets the same answer.
    pub fn is_met(&mut self, during: &PyVisit<'_>) -> bool {
        *self.is_met.get_or_insert_with(|| {
            let mut tracing = Retracing { expected: &self.holders, found: HashMap::new(), current: 0 };
            for Mirrored(wrapper) in &self.wrappers {
                tracing.current = wrapper.addr().get();
                // SAFETY: `add_wrapper` has the wrapper kept alive, and it uses the token only to open its cells.
                unsafe {
                    wrapper.as_ref().show_core(token_for_cells(during), &mut |core| core.trace(&mut tracing))
                };
            }
            self.holders.iter().all(|(address, holders)| tracing.found.get(address) == Some(holders))
        })
    }
}

struct Retracing<'a> {
    expected: &'a HashMap<usize, Holders>,
    found: HashMap<usize, Holders>,
    /// The address of the object that is being shown.
    current: usize,
}

impl Tracer for Retracing<'_> {
    fn shared(&mut self, address: usize, references: usize, contents: &mut dyn FnMut(&mut dyn Tracer)) {
        let is_new = !self.found.contains_key(&address);
        self.found.entry(address).or_insert(Holders { references, ..Holders::default() }).add(self.current);
        if is_new {
            let holder = std::mem::replace(&mut self.current, address);
            contents(self);
            self.current = holder;
        }
    }

    fn owner(&mut self, _owner: &SharedOwner) {}

    fn in_use(&mut self) {
        self.found.entry(self.current).or_default().is_in_use = true;
    }

    fn follows(&mut self, _buffer: &Buffer, resource: &Arc<dyn MemoryResource>) -> bool {
        self.expected.contains_key(&Arc::as_ptr(resource).addr())
    }
}
