//! Stream capture.

use std::ptr::null;

use cupria_sys::driver::{
    CUgraph, CUgraphEdgeData, CUgraphNode, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus as Status,
};

use super::graph::dependencies;
use crate::driver::call::{Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::Stream;
use crate::driver::graph::capture::{self, Capture, THREAD_MODE};

fn status_of(capture: &Capture) -> Status {
    match capture.fault {
        None => Status::CU_STREAM_CAPTURE_STATUS_ACTIVE,
        Some(_) => Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED,
    }
}

/// The stream's status. If it is in a capture, `look` is shown that, and the stream's index among its members.
fn describe(stream: CUstream, look: impl FnOnce(&mut Capture, usize)) -> Result<Status> {
    let found = capture::inspect(&Stream::find(stream)?, |capture, member| {
        look(capture, member);
        status_of(capture)
    })?;
    Ok(found.unwrap_or_default())
}

fn tell(
    capture: &Capture,
    member: usize,
    id: Out<u64>,
    graph: Out<CUgraph>,
    nodes: Out<*const CUgraphNode>,
    count: Out<usize>,
) {
    let ends = &capture.members[member].ends;
    id.set_if_wanted(capture.id);
    graph.set_if_wanted(CUgraph(capture.graph as _));
    nodes.set_if_wanted(if ends.is_empty() { null() } else { ends.as_ptr().cast() });
    count.set_if_wanted(ends.len());
}

entry_points! {
    Work fn cuStreamBeginCapture(stream: CUstream, mode: CUstreamCaptureMode) {
        capture::begin(&Stream::usable(stream)?, mode, None)
    }

    Work fn cuStreamBeginCaptureToGraph(
        stream: CUstream,
        graph: CUgraph,
        nodes: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize,
        mode: CUstreamCaptureMode,
    ) {
        // SAFETY: the caller gives the arrays.
        let nodes = unsafe { dependencies(nodes, edges, count) }?;
        capture::begin(&Stream::usable(stream)?, mode, Some((graph.0.addr(), &nodes)))
    }

    Work fn cuStreamEndCapture(stream: CUstream, graph: Out<CUgraph>) {
        let ended = capture::end(&Stream::find(stream)?);
        graph.set_if_wanted(CUgraph(*ended.as_ref().unwrap_or(&0) as _));
        ended.map(drop)
    }

    Work fn cuStreamIsCapturing(stream: CUstream, status: Out<Status>) {
        status.set(capture::inspect(&Stream::find(stream)?, |capture, _| status_of(capture))?.unwrap_or_default())
    }

    Work fn cuStreamGetCaptureInfo_v1(stream: CUstream, status: Out<Status>, id: Out<u64>) {
        status.set(describe(stream, |capture, _| id.set_if_wanted(capture.id))?)
    }

    Work fn cuStreamGetCaptureInfo_v2(
        stream: CUstream,
        status: Out<Status>,
        id: Out<u64>,
        graph: Out<CUgraph>,
        nodes: Out<*const CUgraphNode>, count: Out<usize>,
    ) {
        status.set(describe(stream, |capture, member| tell(capture, member, id, graph, nodes, count))?)
    }

    Work fn cuStreamGetCaptureInfo(
        stream: CUstream,
        status: Out<Status>,
        id: Out<u64>,
        graph: Out<CUgraph>,
        nodes: Out<*const CUgraphNode>, edges: Out<*const CUgraphEdgeData>, count: Out<usize>,
    ) {
        status.set(describe(stream, |capture, member| {
            tell(capture, member, id, graph, nodes, count);
            let member = &mut capture.members[member];
            member.edges.resize(member.ends.len(), CUgraphEdgeData::default());
            edges.set_if_wanted(if member.ends.is_empty() { null() } else { member.edges.as_ptr() });
        })?)
    }

    Work fn cuStreamUpdateCaptureDependencies(stream: CUstream, nodes: *mut CUgraphNode, edges: *const CUgraphEdgeData, count: usize, flags: u32) {
        ensure!(flags <= 1, CUDA_ERROR_INVALID_VALUE, "the flags must ask to add or to set");
        // SAFETY: the caller gives the arrays.
        capture::set_dependencies(&Stream::find(stream)?, &unsafe { dependencies(nodes, edges, count) }?, flags == 1)
    }

    Undo fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode) {
        // SAFETY: it is null or valid.
        let mode = unsafe { mode.as_mut() }.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the mode is null"))?;
        *mode = THREAD_MODE.replace(*mode);
        Ok(())
    }
}
