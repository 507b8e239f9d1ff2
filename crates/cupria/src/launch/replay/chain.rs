//! An executable graph of kernel nodes, one after the other. It keeps no code and no memory alive.

use std::sync::Arc;

use cupria_sys::driver::{self, CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphExec, CUgraphNode, CUstream};
use smallvec::SmallVec;

use super::budget::{self, Share};
use super::{Launch, Shape};
use crate::context::{ContextLifetime, outside_capture};
use crate::error::fetch;
use crate::stream::StreamState;
use crate::{Context, Result};

pub(super) struct Chain {
    executable: CUgraphExec,
    /// The [period](budget::period) of its latest launch.
    pub used_in: u32,
    nodes: SmallVec<[Node; 1]>,
    /// The driver finds an executable's nodes through those of this.
    graph: CUgraph,
    lifetime: ContextLifetime,
    _share: Share,
}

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
        let graph = fetch(|graph| unsafe { driver::cuGraphCreate(graph, 0) }).ok()?;
        let (executable, nodes) = Default::default();
        let mut chain = Self {
            executable,
            used_in: budget::period(),
            nodes,
            graph,
            lifetime: state.lifetime,
            _share: share,
        };
        outside_capture(|| chain.instantiate(launches)).ok().map(|()| chain)
    }

    fn instantiate(&mut self, launches: &[Launch<'_>]) -> Result<()> {
        for launch in launches {
            let before = self.nodes.last().map(|node| &raw const node.raw);
            // SAFETY: the graph is alive, any dependency is its node, and the driver copies the arguments.
            let raw = launch.as_node(|parameters| unsafe {
                fetch(|node| {
                    driver::cuGraphAddKernelNode(
                        node,
                        self.graph,
                        before.unwrap_or_default(),
                        before.is_some().into(),
                        parameters,
                    )
                })
            })?;
            self.nodes.push(Node { raw, shape: launch.shape, arguments: launch.arguments.bytes().into() });
        }
        // SAFETY: the graph is alive, and `fetch` passes a valid pointer.
        self.executable = fetch(|raw| unsafe { driver::cuGraphInstantiateWithFlags(raw, self.graph, 0) })?;
        Ok(())
    }

    /// Updates the nodes that differ from `launches`, and launches the graph. After `None`, nothing has been
    /// enqueued, and the chain is of no further use.
    #[inline(always)]
    pub fn launch<'a>(
        &mut self,
        context: &Context,
        stream: CUstream,
        launches: impl ExactSizeIterator<Item = Launch<'a>>,
    ) -> Option<()> {
        if launches.len() != self.nodes.len() {
            return None;
        }
        // The driver crashes in an update if no context is current.
        let _scope = context.enter_unchecked().ok()?;
        for (node, launch) in self.nodes.iter_mut().zip(launches) {
            let arguments = launch.arguments.bytes();
            // Another kernel means that two digests were equal, and this one's code may be gone.
            if node.shape.kernel != launch.shape.kernel || node.arguments.len() != arguments.len() {
                return None;
            }
            if node.shape != launch.shape || node.arguments[..] != *arguments {
                let update = |parameters: &_| {
                    // SAFETY: the node is of this executable's graph, and the driver copies the arguments.
                    unsafe { driver::cuGraphExecKernelNodeSetParams(self.executable, node.raw, parameters) }
                };
                launch.as_node(update).ok()?;
                node.shape = launch.shape;
                node.arguments.copy_from_slice(arguments);
            }
        }
        self.used_in = budget::period();
        // SAFETY: both handles are alive, and whoever made the launches answers for their kernels.
        unsafe { driver::cuGraphLaunch(self.executable, stream) }.ok()
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        let (executable, graph) = (self.executable, self.graph);
        // SAFETY: nothing else has the handles, and the driver lets a running launch finish.
        let destroy = move || unsafe {
            let first = if executable.is_null() { Ok(()) } else { driver::cuGraphExecDestroy(executable) };
            Ok(driver::cuGraphDestroy(graph).and(first)?)
        };
        self.lifetime.release("the graph of a repeated launch", move || outside_capture(destroy));
    }
}
