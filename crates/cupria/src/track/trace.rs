//! Shows a garbage collector which owners this crate's objects hold, so that it can find cycles through them.

use std::sync::Arc;

use super::{SharedOwner, Uses};
use crate::texture::memory_held_by;
use crate::{Buffer, MemoryResource};

/// An object that may hold [owners](super::Owner).
pub trait Trace {
    /// Shows `tracer` each reference that the object holds. What it leaves out is merely never collected.
    fn trace(&self, tracer: &mut dyn Tracer);
}

/// A garbage collector's view of this crate's objects.
pub trait Tracer {
    /// One of the `references` that there are to the object at `address`, whose own references `contents` shows.
    fn shared(&mut self, address: usize, references: usize, contents: &mut dyn FnMut(&mut dyn Tracer));

    /// The object that is being shown is `owner`.
    fn owner(&mut self, owner: &SharedOwner);

    /// The device, or another thread, may be using the object that is being shown.
    fn in_use(&mut self) {}

    /// `buffer` is freed on a stream that `owner` keeps alive, so it needs another before that is finalised.
    fn frees_on_stream_of(&mut self, _buffer: &Buffer, _owner: &SharedOwner) {}

    /// Whether to show `resource` as an owner of `buffer`, which is being shown. It must be intact when it frees that.
    fn follows(&mut self, buffer: &Buffer, resource: &Arc<dyn MemoryResource>) -> bool;

    /// Whether the driver may be asked which work has finished. Without that, all past work counts as in use.
    fn may_poll(&self) -> bool {
        false
    }
}

pub(crate) fn trace_arc<T: ?Sized>(
    shared: &Arc<T>,
    tracer: &mut dyn Tracer,
    contents: impl Fn(&T, &mut dyn Tracer),
) {
    let address = Arc::as_ptr(shared).addr();
    let references = Arc::strong_count(shared);
    tracer.shared(address, references, &mut |tracer| contents(shared, tracer));
}

impl Trace for SharedOwner {
    fn trace(&self, tracer: &mut dyn Tracer) {
        trace_arc(self, tracer, |owner, tracer| {
            match (owner.downcast_ref::<Buffer>(), memory_held_by(self)) {
                (Some(buffer), _) => buffer.trace(tracer),
                (None, Some(memory)) => memory.trace(tracer),
                (None, None) => tracer.owner(self),
            }
        });
    }
}

impl Uses {
    /// Says whether work may be using the resource.
    pub(crate) fn trace(&self, tracer: &mut dyn Tracer) {
        if tracer.may_poll() {
            self.prune();
        }
        if self.peek(|work| work.has_other_uses()) != Some(false) {
            tracer.in_use();
        }
    }

    pub(crate) fn trace_free_stream(&self, buffer: &Buffer, tracer: &mut dyn Tracer) {
        self.peek(|work| {
            if let Some(owner) = work.free_on.as_ref().and_then(|stream| stream.owner()) {
                owner.trace(tracer);
                tracer.frees_on_stream_of(buffer, owner);
            }
        });
    }
}
