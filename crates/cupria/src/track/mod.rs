//! The tracker: nothing is freed, unloaded or read too early, whichever library it belongs to.
//!
//! All work goes through a [`Submission`], which follows these steps.
//!
//! 1. **Collect** what the work uses, before the driver is called.
//! 2. **Ask whether the stream is capturing.** If it is not, and everything belongs to this stream, the work is
//!    enqueued and nothing else happens.
//! 3. **Order** the stream after the streams of other libraries' arrays ([`foreign`]), and after the allocation of
//!    each buffer that it has not used before ([`progress`]). A capture waits for nothing outside it.
//! 4. **Enqueue** the work. If it is captured, its graph has been given the [`Operand`]s first ([`capture`]).
//! 5. **Note** the stream and the time in the [`Uses`] of each resource, hold other libraries' arrays in the stream's
//!    [`timeline`], and order those libraries' streams after the work.
//!
//! When the last reference to a resource goes, its release takes one of three ways, none of which waits.
//!
//! 6. A stream-ordered free follows the noted streams through events, unless the block is kept for [`reuse`]. Where
//!    that could deadlock, it is [`delayed`] until they have finished.
//! 7. What the host must let go of, such as an owner, is retired to the timelines of the noted streams.
//! 8. What the driver would wait for the whole device to release is [`postponed`] until a device sync.
//!
//! Each way starts in [`release()`], which knows of forks, exit and host functions, and holds off the start of a
//! capture. No other lock of this module is held while a destructor runs, and only that of a resource's uses while
//! the driver is called.

mod capture;
mod delayed;
mod foreign;
mod operand;
mod postponed;
mod progress;
mod release;
mod reuse;
mod submission;
mod timeline;
mod trace;
mod uses;

use std::any::Any;
use std::sync::{Arc, OnceLock};

pub use self::capture::may_be_building_graph;
pub(crate) use self::capture::{Capture, OpenCapture};
pub(crate) use self::delayed::{MOST_DELAYED_BYTES, delay_free, enqueue_delayed_frees, has_delayed_frees};
pub(crate) use self::progress::{Allocated, Progress, RecordedPoint, StreamPoint, now, tick};

pub use self::foreign::{ArrayLibrary, AskArray, Producer};
pub(crate) use self::foreign::{find_or_add_stream, find_own_stream, own_streams, register_stream};
pub(crate) use self::operand::{Operand, Operands, Tracked};
pub(crate) use self::postponed::{
    ClosedPool, Postponed, release_after_syncing, release_after_waiting, release_idle, waiting_pools,
};
pub(crate) use self::release::{
    after_sync, before_allocating, before_loading, between_releases, blocking, check_may_wait, release,
    release_on_this_thread,
};
pub use self::release::{as_host_function, drop_later, run_deferred};
pub(crate) use self::reuse::{ReuseCache, free_all_cached_blocks, is_reuse_known_on, is_reuse_on};
pub use self::submission::{Borrowed, Submission};
pub(crate) use self::timeline::{Timeline, note_lack_of_memory};
pub(crate) use self::trace::trace_arc;
pub use self::trace::{Trace, Tracer};
pub(crate) use self::uses::{Gone, Uses, Work};

/// Keeps a resource that another library made alive, for as long as this crate uses it.
pub type Owner = Box<dyn Any + Send + Sync>;

/// An [`Owner`] with several holders.
pub type SharedOwner = Arc<dyn Any + Send + Sync>;

/// A place where another language's layer keeps what it knows of some memory, for as long as that memory exists.
#[doc(hidden)]
pub type Annotation = Arc<OnceLock<Owner>>;
