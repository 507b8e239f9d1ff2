//! The executable graphs of chains, and the room that is reserved for them.
//!
//! The driver keeps all libraries' streams and executable graphs in one pool, and waits for the whole device when that grows. In a
//! launch, this could deadlock with another library's kernel that waits for what this thread does next.
//!
//! 1. The driver waits in the same way when it loads a kernel. So a context's first kernel also reserves the room,
//!    with graphs that are never launched.
//! 2. A new chain destroys one of those, and so takes its place in the pool.
//! 3. The executable graph of a chain that is dropped becomes one of them.

use cupria_sys::driver::{self, CUDA_HOST_NODE_PARAMS, CUgraph, CUgraphExec};
use parking_lot::Mutex;

use super::budget::MOST_CHAINS;
use super::route;
use crate::context::{ContextLifetime, outside_capture};
use crate::error::fetch;
use crate::{Context, Result, backend};

const WHAT: &str = "the graph of a repeated launch";
/// Room that is left for streams and other graphs. A new context has about as much.
const HEADROOM: usize = 32;

static RESERVES: Mutex<Vec<Reserve>> = Mutex::new(Vec::new());

struct Reserve {
    lifetime: ContextLifetime,
    /// Each with its number of nodes, in that order.
    spares: Vec<(CUgraphExec, usize)>,
}

pub(super) struct Executable {
    pub raw: CUgraphExec,
    nodes: usize,
    lifetime: ContextLifetime,
}

/// # Safety
/// The graph must be alive, and its context current.
unsafe fn instantiate(graph: CUgraph) -> Result<CUgraphExec> {
    // SAFETY: the contract gives a live graph, and `fetch` passes a valid pointer.
    fetch(|raw| unsafe { driver::cuGraphInstantiateWithFlags(raw, graph, 0) })
}

/// A graph with no node, or with an empty one, takes no room. A host node needs neither code nor memory.
fn placeholders() -> Result<Vec<(CUgraphExec, usize)>> {
    extern "C" fn never_called(_: *mut std::ffi::c_void) {}
    let host = CUDA_HOST_NODE_PARAMS { fn_: Some(never_called), ..Default::default() };
    // SAFETY: `fetch` passes valid pointers, and executable graphs do not depend on their source.
    unsafe {
        let graph = fetch(|graph| driver::cuGraphCreate(graph, 0))?;
        let node = fetch(|node| driver::cuGraphAddHostNode(node, graph, std::ptr::null(), 0, &host));
        let count = if node.is_ok() { MOST_CHAINS + HEADROOM } else { 0 };
        let mut spares: Vec<_> = (0..count).map_while(|_| Some((instantiate(graph).ok()?, 0))).collect();
        for (spare, _) in spares.drain(spares.len().saturating_sub(HEADROOM)..) {
            _ = driver::cuGraphExecDestroy(spare);
        }
        _ = driver::cuGraphDestroy(graph);
        Ok(spares)
    }
}

/// Reserves the room in the current context, if it has none yet. That may wait for the device. Without it, launches
/// are plain.
pub(crate) fn reserve_room() {
    if backend::is_cpu() || route::allows_graphs() != Ok(true) {
        return;
    }
    let primary = Context::current().ok().flatten().filter(Context::is_primary);
    let Some(lifetime) = primary.and_then(|context| context.lifetime().ok()) else { return };
    let mut reserves = RESERVES.lock();
    if reserves.iter().any(|reserve| reserve.lifetime == lifetime) {
        return;
    }
    reserves.retain(|reserve| !reserve.lifetime.has_ended());
    reserves.push(Reserve { lifetime, spares: Vec::new() });
    drop(reserves);
    let spares = outside_capture(placeholders).unwrap_or_default();
    with_spares(lifetime, |reserved| *reserved = spares);
}

fn with_spares<T>(
    lifetime: ContextLifetime,
    change: impl FnOnce(&mut Vec<(CUgraphExec, usize)>) -> T,
) -> Option<T> {
    let mut reserves = RESERVES.lock();
    reserves
        .iter_mut()
        .find(|reserve| reserve.lifetime == lifetime)
        .map(|reserve| change(&mut reserve.spares))
}

impl Executable {
    /// `None` if no room is reserved, or the driver refuses the graph. The CPU device needs no room.
    ///
    /// # Safety
    /// The graph must be alive, and the context with this lifetime current.
    pub unsafe fn new(graph: CUgraph, nodes: usize, lifetime: ContextLifetime) -> Option<Self> {
        if !backend::is_cpu() {
            // The largest goes first, so that the spares keep few nodes.
            let (spare, _) = with_spares(lifetime, Vec::pop)??;
            // SAFETY: nothing else has the handle, and the driver lets a running launch finish.
            unsafe { driver::cuGraphExecDestroy(spare) }.ok()?;
        }
        // SAFETY: the contract is that of this call.
        Some(Self { raw: unsafe { instantiate(graph) }.ok()?, nodes, lifetime })
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let &mut Self { raw, nodes, lifetime } = self;
        lifetime.release(WHAT, move || {
            let keep = |spares: &mut Vec<(CUgraphExec, usize)>| {
                spares.insert(spares.partition_point(|spare| spare.1 <= nodes), (raw, nodes));
            };
            if with_spares(lifetime, keep).is_some() {
                return Ok(());
            }
            // SAFETY: nothing else has the handle, and the driver lets a running launch finish.
            outside_capture(|| Ok(unsafe { driver::cuGraphExecDestroy(raw) }?))
        });
    }
}
