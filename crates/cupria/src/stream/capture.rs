//! How a graph learns what its work uses: whatever would wait for a stream goes to the graph instead.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cupria_sys::driver::{self, CU_STREAM_LEGACY, CUstreamCaptureStatus};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Home, Origin, Stream};
use crate::lifetime::{self, lock};
use crate::{Context, Owner, Result};

/// The captures and the stand-ins that exist. While there is none, a launch pays one load for all this.
static LISTENERS: AtomicUsize = AtomicUsize::new(0);
static CAPTURES: Mutex<Vec<(u64, Arc<Keeper>)>> = Mutex::new(Vec::new());

/// What some of a graph's work uses. A key other than 0 is kept once.
#[derive(Default)]
pub(crate) struct Keeper(Mutex<(Places, SmallVec<[Owner; 4]>)>);

/// The index of the owner that has each key.
type Places = FxHashMap<usize, usize>;

impl Keeper {
    /// The keeper of one of this crate's captures, while that is open.
    pub(crate) fn of_capture(id: u64) -> Option<Arc<Self>> {
        lock(&CAPTURES).iter().find(|&&(known, _)| known == id).map(|(_, keeper)| keeper.clone())
    }

    pub(crate) fn find<T: Clone + 'static>(&self, key: usize) -> Option<T> {
        let (places, owners) = &*lock(&self.0);
        owners.get(*places.get(&key)?)?.downcast_ref().cloned()
    }
}

/// Sends what is used in one of the driver's captures to a keeper, until it is dropped.
pub(crate) struct Listener(Option<u64>, pub(crate) Arc<Keeper>);

impl Listener {
    pub(crate) fn new(capture: Option<u64>) -> Self {
        let keeper = Arc::<Keeper>::default();
        if let Some(id) = capture {
            lock(&CAPTURES).push((id, keeper.clone()));
        }
        LISTENERS.fetch_add(1, Ordering::SeqCst);
        Self(capture, keeper)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.0.is_some() {
            lock(&CAPTURES).retain(|(_, keeper)| !Arc::ptr_eq(keeper, &self.1));
        }
        LISTENERS.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Stream {
    /// Stands in for a stream of the current context while the arguments of a graph's node are gathered:
    /// what is said to be used on it is kept by [the node](crate::graph::KernelCall::from_packed).
    pub fn for_node() -> Result<Self> {
        // A bound default stream knows its context already, which spares most of the driver's calls.
        let home = match Self::default_stream().bind() {
            Ok(bound) => bound.home()?.clone(),
            Err(_) => Home::new(Context::current_or_first()?)?,
        };
        Ok(Self::assemble(CU_STREAM_LEGACY, Origin::StandIn(Listener::new(None)), home.into()))
    }

    pub(crate) fn stand_in_keeper(&self) -> Option<&Arc<Keeper>> {
        match &self.0.origin {
            Origin::StandIn(listener) => Some(&listener.1),
            _ => None,
        }
    }

    /// False means that no graph of this crate's is being built, on any stream.
    #[inline(always)]
    pub fn any_may_be_in_graph() -> bool {
        LISTENERS.load(Ordering::Relaxed) != 0
    }

    /// If the stream's work goes into a graph that this crate builds, gives that graph what `make` returns,
    /// unless it has `key` already, and returns `true`.
    #[inline(always)]
    pub fn keep_in_graph(&self, key: usize, make: impl FnOnce() -> Owner) -> bool {
        Self::any_may_be_in_graph() && self.keep_if_in_graph(key, make)
    }

    #[inline(never)]
    fn keep_if_in_graph(&self, key: usize, make: impl FnOnce() -> Owner) -> bool {
        let captured;
        let keeper = match self.stand_in_keeper() {
            Some(keeper) => keeper,
            None => {
                captured = self.capture_keeper();
                let Some(keeper) = &captured else { return false };
                keeper
            }
        };
        // A node has too few arguments for repeats to matter.
        let key = if self.stand_in_keeper().is_some() { 0 } else { key };
        if key == 0 || !lock(&keeper.0).0.contains_key(&key) {
            let owner = make();
            let (places, owners) = &mut *lock(&keeper.0);
            if key != 0 {
                places.insert(key, owners.len());
            }
            owners.push(owner);
        }
        true
    }

    /// The number of the capture that the stream is in, unless that is broken.
    pub(crate) fn capture_id(&self) -> Option<u64> {
        let (mut status, mut id) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, 0);
        // SAFETY: `self` keeps the stream alive, and both pointers are valid.
        let ask =
            || self.call(|raw| Ok(unsafe { driver::cuStreamGetCaptureInfo_v1(raw, &mut status, &mut id) }?));
        lifetime::blocking(ask)?.ok()?;
        (status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some(id)
    }

    fn capture_keeper(&self) -> Option<Arc<Keeper>> {
        Keeper::of_capture(self.capture_id()?)
    }
}
