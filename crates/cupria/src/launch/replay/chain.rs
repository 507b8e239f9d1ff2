//! An executable graph of kernel nodes, one after the other. It keeps no code and no memory alive.

use std::sync::Arc;

use cupria_sys::driver::{self, CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphNode};
use smallvec::SmallVec;

use super::budget::{self, Share};
use super::executable::Executable;
use super::{Launch, Shape};
use crate::Result;
use crate::context::{ContextLifetime, outside_capture};
use crate::error::fetch;
use crate::stream::StreamState;

pub(super) struct Chain {
    executable: Executable,
    /// The [period](budget::period) of its latest launch.
    pub used_in: u32,
    nodes: SmallVec<[Node; 1]>,
    /// The driver finds an executable's nodes through those of this.
    _source: Source,
    _share: Share,
}

struct Source(CUgraph, ContextLifetime);

struct Node {
    raw: CUgraphNode,
    shape: Shape,
    arguments: SmallVec<[u8; 64]>,
}

impl Launch<'_> {
    #[inline(always)]
    fn as_node<T>(&self, give: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let (grid, block) = (self.shape.grid.0, self.shape.block.0);
        self.arguments.with_parameters(false, |pointers, extra| {
            give(&CUDA_KERNEL_NODE_PARAMS {
                func: self.function,
                gridDimX: grid[0],
                gridDimY: grid[1],
                gridDimZ: grid[2],
                blockDimX: block[0],
                blockDimY: block[1],
                blockDimZ: block[2],
                sharedMemBytes: self.shape.shared_memory,
                kernelParams: pointers,
                extra,
                ..Default::default()
            })
        })
    }
}

impl Chain {
    /// `None` if there is no room for it now, or the driver refuses it.
    pub fn build(state: &Arc<StreamState>, launches: &[Launch<'_>]) -> Option<Self> {
        let share = budget::take(state, launches.iter().map(|launch| launch.arguments.bytes().len()))?;
        let _scope = state.context.enter_unchecked().ok()?;
        // SAFETY: `fetch` passes a valid pointer.
        let source = Source(fetch(|graph| unsafe { driver::cuGraphCreate(graph, 0) }).ok()?, state.lifetime);
        let (executable, nodes) = outside_capture(|| {
            let nodes = source.add_nodes(launches)?;
            // SAFETY: the graph is alive, and the scope makes its context current.
            Ok((unsafe { Executable::new(source.0, nodes.len(), state.lifetime) }, nodes))
        })
        .ok()?;
        Some(Self {
            executable: executable?,
            used_in: budget::period(),
            nodes,
            _source: source,
            _share: share,
        })
    }

    /// Updates the nodes that differ from `launches`, and launches the graph. After `None`, nothing has been
    /// enqueued, and the chain is of no further use.
    #[inline(always)]
    pub fn launch<'a>(
        &mut self,
        stream: &StreamState,
        launches: impl ExactSizeIterator<Item = Launch<'a>>,
    ) -> Option<()> {
        if launches.len() != self.nodes.len() {
            return None;
        }
        // The driver crashes in an update if no context is current.
        let _scope = stream.context.enter_unchecked().ok()?;
        for (node, launch) in self.nodes.iter_mut().zip(launches) {
            let arguments = launch.arguments.bytes();
            // Another kernel means that two digests were equal, and this one's code may be gone.
            if node.shape.kernel != launch.shape.kernel || node.arguments.len() != arguments.len() {
                return None;
            }
            if node.shape != launch.shape || node.arguments[..] != *arguments {
                let update = |parameters: &_| {
                    // SAFETY: the node is of this executable's graph, and the driver copies the arguments.
                    unsafe {
                        driver::cuGraphExecKernelNodeSetParams(self.executable.raw, node.raw, parameters)
                    }
                };
                launch.as_node(update).ok()?;
                node.shape = launch.shape;
                node.arguments.copy_from_slice(arguments);
            }
        }
        self.used_in = budget::period();
        // SAFETY: both handles are alive, and the contract of `Launch::new` covers the kernels.
        unsafe { driver::cuGraphLaunch(self.executable.raw, stream.reachable()) }.ok()
    }
}

impl Source {
    fn add_nodes(&self, launches: &[Launch<'_>]) -> Result<SmallVec<[Node; 1]>> {
        let mut nodes = SmallVec::<[Node; 1]>::new();
        for launch in launches {
            let before = nodes.last().map(|node| &raw const node.raw);
            // SAFETY: the graph is alive, any dependency is its node, and the driver copies the arguments.
            let raw = launch.as_node(|parameters| unsafe {
                fetch(|node| {
                    let count = before.is_some().into();
                    driver::cuGraphAddKernelNode(node, self.0, before.unwrap_or_default(), count, parameters)
                })
            })?;
            nodes.push(Node { raw, shape: launch.shape, arguments: launch.arguments.bytes().into() });
        }
        Ok(nodes)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        let &mut Self(graph, lifetime) = self;
        // SAFETY: nothing else has the handle.
        let destroy = move || Ok(unsafe { driver::cuGraphDestroy(graph) }?);
        lifetime.release("the graph of a repeated launch", move || outside_capture(destroy));
    }
}
