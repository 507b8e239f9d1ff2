//! The work that another library has given to a stream while a batch had it capturing.

use cupria_sys::driver::{self, CUgraph, CUgraphNode, CUgraphNodeType, CUmemorytype, CUresult, CUstream};

use crate::context::outside_capture;
use crate::error::fetch;
use crate::graph::list;
use crate::{Error, Placement, Result};

const ADVICE: &str = "cupria's launches have run, but that library's work in the batch has not; move its calls out of the block";

/// Ends the capture, and gives its graph for [`launch`].
///
/// # Safety
/// The stream must be alive.
pub(super) unsafe fn end_capture(stream: CUstream) -> Result<CUgraph> {
    // SAFETY: the contract gives a live stream, and `fetch` passes a valid pointer.
    fetch(|graph| unsafe { driver::cuStreamEndCapture(stream, graph) }).map_err(|error| match error.status() {
        Some(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED | CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED) => {
            error.explained(format_args!(
                "inside a batch, another library synchronized or queried the stream, or ordered it with another. {ADVICE}"
            ))
        }
        _ => error,
    })
}

/// Outside a capture, the driver is done with such memory when the call returns, so by now it may be changed or freed.
///
/// # Safety
/// The node must be alive.
unsafe fn copies_pageable_memory(node: CUgraphNode) -> Result<bool> {
    // SAFETY: the contract gives a live node, and `fetch` passes a valid pointer.
    let kind: CUgraphNodeType = fetch(|kind| unsafe { driver::cuGraphNodeGetType(node, kind) })?;
    if kind != CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMCPY {
        return Ok(false);
    }
    // SAFETY: as above, and the node is a copy.
    let copy: driver::CUDA_MEMCPY3D =
        fetch(|copy| unsafe { driver::cuGraphMemcpyNodeGetParams(node, copy) })?;
    let is_pageable = |kind, host: usize, device| {
        let address = match kind {
            CUmemorytype::CU_MEMORYTYPE_HOST => host as u64,
            CUmemorytype::CU_MEMORYTYPE_UNIFIED => device,
            _ => return Ok(false),
        };
        Placement::of(address).map(|placement| placement == Placement::PageableHost)
    };
    Ok(is_pageable(copy.srcMemoryType, copy.srcHost.addr(), copy.srcDevice)?
        || is_pageable(copy.dstMemoryType, copy.dstHost.addr(), copy.dstDevice)?)
}

/// Launches and destroys what the capture has given. Returns whether it had any work.
///
/// # Safety
/// Both must be alive, and nothing else may use the graph afterwards.
pub(super) unsafe fn launch(graph: CUgraph, stream: CUstream) -> Result<bool> {
    let launch = || {
        // SAFETY: the contract gives a live graph, and `list` passes valid pointers.
        let nodes = list(|nodes, count| unsafe { driver::cuGraphGetNodes(graph, nodes, count) })?;
        if nodes.is_empty() {
            return Ok(false);
        }
        for node in nodes {
            // SAFETY: the driver has just listed the node.
            if unsafe { copies_pageable_memory(node) }? {
                return Err(Error::state(format!(
                    "inside a batch, another library made a copy to or from pageable host memory, which cannot be \
                     deferred. {ADVICE}"
                )));
            }
        }
        // SAFETY: the contract gives both handles, and the driver lets a running launch finish.
        outside_capture(|| unsafe {
            let executable = fetch(|raw| driver::cuGraphInstantiateWithFlags(raw, graph, 0))?;
            driver::cuGraphLaunch(executable, stream).and(driver::cuGraphExecDestroy(executable))?;
            Ok(true)
        })
    };
    let launched = launch();
    // SAFETY: the contract hands over the graph.
    let destroyed = unsafe { driver::cuGraphDestroy(graph) };
    launched.and_then(|has_work| Ok(destroyed.map(|()| has_work)?))
}
