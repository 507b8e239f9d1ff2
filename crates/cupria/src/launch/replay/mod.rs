//! Launches that go to the driver as graphs, which cost the host less than `cuLaunchKernel` does.
//!
//! 1. Each stream counts its launches by [`Shape`]: the kernel and its configuration, but not its arguments.
//! 2. A shape that comes often gets a [`Chain`] of one node. Its later launches update that node's arguments if they
//!    have changed, and launch the graph. Nothing is deferred, so the stream's order is that of plain launches.
//!    A kernel whose grid is ever new gets one chain for all grids. A new grid costs more than new arguments do.
//! 3. In a [`batch`], launches are collected. A run of kernels that comes often gets a longer chain.
//! 4. [`route`] says whether graphs may be used at all, and times both ways on this machine.
//! 5. [`budget`] bounds the chains of all streams, and says when one is worth making.
//! 6. [`executable`] reserves their room in the driver, so that no launch waits for the device.
//!
//! Whatever goes wrong with a graph, the launch is then made in the plain way, which reports any error.

mod batch;
mod budget;
mod chain;
mod executable;
mod foreign;
mod route;

use std::hash::BuildHasher;
use std::sync::Arc;

use cupria_sys::driver::CUfunction;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::batch::Batch;
pub(crate) use self::batch::{Batching, CallGuard, find_open, hold_all_batches};
use self::chain::Chain;
pub(crate) use self::executable::reserve_room;
use self::route::Route;
use super::store::Stored;
use super::{Dim3, LaunchConfig};
use crate::stream::StreamState;
use crate::try_lock::TryLock;
use crate::{Kernel, Result};

/// A graph of one node takes as long to make as it saves in about this many launches.
const HOT_LAUNCH: i8 = 16;
const HOT_RUN: i8 = 3;

/// What a node cannot change cheaply.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    kernel: u64,
    grid: Dim3,
    block: Dim3,
    shared_memory: u32,
}

impl Shape {
    /// No launch has this grid.
    fn without_grid(self) -> Self {
        Self { grid: Dim3([0; 3]), ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Launched,
    /// Not launched, and not seen lately.
    New,
    NotLaunched,
}

#[inline(always)]
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

/// A launch that needs none of the driver's attributes.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    shape: Shape,
    function: CUfunction,
    arguments: Stored<'a>,
}

impl<'a> Launch<'a> {
    /// `None` for one that a node cannot stand for.
    ///
    /// # Safety
    /// As for [`submit`](super::submit::submit), since safe code may launch the result. `function` must be `kernel`
    /// in the context of the stream that it goes to.
    #[inline(always)]
    pub(super) unsafe fn new(
        kernel: &Kernel,
        function: CUfunction,
        config: &LaunchConfig,
        arguments: Stored<'a>,
    ) -> Option<Self> {
        let &LaunchConfig { grid, block, shared_memory, .. } = config;
        let kernel = kernel.record().identity_in_graphs().filter(|_| config.is_plain())?;
        Some(Self { shape: Shape { kernel, grid, block, shared_memory }, function, arguments })
    }
}

/// The chains of one stream. Launches of an executable graph are ordered with each other, so no two streams share one.
#[derive(Default)]
pub(crate) struct Replays(TryLock<Table>);

const SETS: usize = 64;
type Counts = [(u16, i8); 8];

#[derive(Default)]
struct Table {
    /// By a digest of what they run. A chain checks for itself that it can run what it is given.
    chains: FxHashMap<u64, Chain>,
    /// For the latest digests that have no chain: a part of each, and how often it has come. Another part picks the set.
    counts: Option<Box<[Counts; SETS]>>,
}

impl Table {
    /// Counts one more, and returns whether that makes `hot`, or `None` for the first. It then starts again from further
    /// back. That period is a prime, so that the tries do not all fall on one place in the program's loop.
    #[inline(always)]
    fn count(&mut self, digest: u64, hot: i8) -> Option<bool> {
        let sets = self.counts.get_or_insert_with(|| Box::new([[(0, 0); _]; _]));
        let (set, own) = (&mut sets[(digest >> 16) as usize % SETS], (digest >> 32) as u16);
        let Some(place) = set.iter().position(|&(tag, _)| tag == own) else {
            set.rotate_right(1);
            set[0] = (own, 1);
            return None;
        };
        let count = &mut set[place].1;
        *count = if *count + 1 >= hot { 1 - hot } else { *count + 1 };
        Some(*count == 1 - hot)
    }
}

impl Replays {
    /// Runs `launches` as a graph if they have one. Otherwise it counts them.
    #[inline(always)]
    fn try_graph<'a>(
        state: &Arc<StreamState>,
        (digest, hot): (u64, i8),
        launches: impl ExactSizeIterator<Item = Launch<'a>> + Clone,
    ) -> Outcome {
        let Some(mut table) = state.replays.0.try_lock() else { return Outcome::NotLaunched };
        match table.chains.get_mut(&digest) {
            Some(chain) => match chain.launch(state, launches) {
                Some(()) => return Outcome::Launched,
                None => Self::give_up(&mut table, digest),
            },
            None => {
                let Some(is_hot) = table.count(digest, hot) else { return Outcome::New };
                if is_hot {
                    drop(table);
                    Self::add_chain(state, digest, &Vec::from_iter(launches));
                }
            }
        }
        Outcome::NotLaunched
    }

    #[cold]
    fn give_up(table: &mut Table, digest: u64) {
        table.chains.remove(&digest);
    }

    #[cold]
    fn add_chain(state: &Arc<StreamState>, digest: u64, launches: &[Launch<'_>]) {
        if let Some(chain) = Chain::build(state, launches)
            && let Some(mut table) = state.replays.0.try_lock()
        {
            table.chains.insert(digest, chain);
        }
    }

    /// Enqueues `launch` on a stream that is not capturing, as a graph or else through `plain`.
    #[inline(always)]
    pub(super) fn launch(
        state: &Arc<StreamState>,
        launch: Launch<'_>,
        plain: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let is_launched = match route::current() {
            Route::Graph => Self::try_one(state, launch),
            Route::Plain => false,
            Route::Trial => return route::try_both(|| Self::try_one_out_of_line(state, launch), plain),
        };
        if is_launched { Ok(()) } else { plain() }
    }

    #[inline(always)]
    fn try_one(state: &Arc<StreamState>, launch: Launch<'_>) -> bool {
        match Self::try_as(state, launch.shape, launch) {
            Outcome::New => Self::try_with_any_grid(state, launch),
            outcome => outcome == Outcome::Launched,
        }
    }

    #[inline(always)]
    fn try_as(state: &Arc<StreamState>, shape: Shape, launch: Launch<'_>) -> Outcome {
        Self::try_graph(state, (FxBuildHasher.hash_one(shape), HOT_LAUNCH), std::iter::once(launch))
    }

    #[inline(never)]
    fn try_with_any_grid(state: &Arc<StreamState>, launch: Launch<'_>) -> bool {
        Self::try_as(state, launch.shape.without_grid(), launch) == Outcome::Launched
    }

    #[inline(never)]
    fn try_one_out_of_line(state: &Arc<StreamState>, launch: Launch<'_>) -> bool {
        Self::try_one(state, launch)
    }
}
