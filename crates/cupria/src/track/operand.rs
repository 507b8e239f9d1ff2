//! What work uses, in a form that can be stored: by a graph, a prepared launch, a texture or a tensor map.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Annotation, Producer, SharedOwner, Trace, Tracer, Uses, trace_arc};
use crate::Buffer;
use crate::context::ContextLifetime;

#[derive(Clone, Debug)]
pub(crate) enum Operand {
    Buffer(Buffer),
    Object(Tracked),
    /// A stream that the work is ordered with.
    Producer(Producer),
    /// Another library's array. Unless an `Object` holds it too, only a graph keeps it alive.
    Array(SharedOwner, Producer),
}

impl Operand {
    /// That of a buffer or an object.
    pub(crate) fn annotation(&self) -> Option<Annotation> {
        match self {
            Self::Buffer(buffer) => Some(buffer.annotation()),
            Self::Object(object) => Some(object.uses().annotation()),
            Self::Producer(_) | Self::Array(..) => None,
        }
    }

    /// For an operand of a graph that other code may launch, so that its launches cannot be noted.
    pub(crate) fn allow_unseen_uses(&self) {
        if let Self::Buffer(buffer) = self {
            buffer.uses().allow_unseen();
        }
    }
}

pub(crate) type Operands = SmallVec<[Operand; 2]>;

/// Anything but memory that work uses. Its owner is dropped after the last clone, once that work has finished.
#[derive(Clone)]
pub(crate) struct Tracked(Arc<TrackedState>);

struct TrackedState {
    uses: Uses,
    lifetime: ContextLifetime,
    owners: Vec<SharedOwner>,
}

impl Tracked {
    pub(crate) fn new(owners: Vec<SharedOwner>, lifetime: ContextLifetime) -> Self {
        Self(Arc::new(TrackedState { uses: Uses::new(None, Default::default()), lifetime, owners }))
    }

    #[inline(always)]
    pub(crate) fn uses(&self) -> &Uses {
        &self.0.uses
    }

    pub(crate) fn owners(&self) -> &[SharedOwner] {
        &self.0.owners
    }

    pub(super) fn lifetime(&self) -> ContextLifetime {
        self.0.lifetime
    }

    /// As [`Trace::trace`], where the caller knows what its owners hold.
    pub(crate) fn trace_with(&self, tracer: &mut dyn Tracer, owners: impl Fn(&SharedOwner, &mut dyn Tracer)) {
        trace_arc(&self.0, tracer, |state, tracer| {
            state.uses.trace(tracer);
            state.owners.iter().for_each(|owner| owners(owner, tracer));
        });
    }
}

impl Drop for TrackedState {
    fn drop(&mut self) {
        self.uses.take().retire(Arc::new(std::mem::take(&mut self.owners)));
    }
}

impl fmt::Debug for Tracked {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Tracked({:p})", Arc::as_ptr(&self.0))
    }
}

impl Trace for Operand {
    fn trace(&self, tracer: &mut dyn Tracer) {
        match self {
            Self::Buffer(buffer) => buffer.trace(tracer),
            Self::Object(object) => object.trace_with(tracer, |owner, tracer| owner.trace(tracer)),
            Self::Array(owner, _) => owner.trace(tracer),
            Self::Producer(_) => {}
        }
    }
}
