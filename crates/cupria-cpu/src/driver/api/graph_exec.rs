//! Executable graphs.

use std::sync::Arc;

use cupria_sys::driver::{
    CUDA_GRAPH_INSTANTIATE_PARAMS, CUgraph, CUgraphExec, CUgraphExecUpdateResultInfo,
    CUgraphInstantiate_flags, CUgraphInstantiateResult, CUgraphNode, CUgraphNodeParams, CUstream,
};

use super::graph_node::action;
use crate::driver::call::{self, Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::{Context, Stream};
use crate::driver::graph::capture;
use crate::driver::graph::executable::{Executable, Refusal};
use crate::driver::handles;

fn find(graph: CUgraphExec) -> Result<Arc<Executable>> {
    handles::get(graph.0).map_err(|failure| fail!(CUDA_ERROR_INVALID_VALUE, "{}", failure.detail))
}

fn instantiate(
    executable: Out<CUgraphExec>,
    graph: CUgraph,
    raw: &mut CUDA_GRAPH_INSTANTIATE_PARAMS,
) -> Result {
    (raw.result_out, raw.hErrNode_out) =
        (CUgraphInstantiateResult::CUDA_GRAPH_INSTANTIATE_ERROR, CUgraphNode::default());
    let context = Context::usable()?;
    capture::refuse_unless_relaxed("the instantiation of a graph")?;
    executable.make(|| {
        let made =
            Executable::new(graph.0.addr(), raw.flags).map_err(|Refusal(outcome, node, failure)| {
                (raw.result_out, raw.hErrNode_out) = (outcome, CUgraphNode(node as _));
                failure
            })?;
        raw.result_out = CUgraphInstantiateResult::CUDA_GRAPH_INSTANTIATE_SUCCESS;
        Ok(CUgraphExec(handles::insert(Arc::new(made), context.primary_or_self().handle)))
    })
}

/// # Safety
/// As for [`action`].
pub unsafe fn set_params(executable: CUgraphExec, node: CUgraphNode, raw: &CUgraphNodeParams) -> Result {
    let executable = find(executable)?;
    let node = node.0.addr();
    // SAFETY: the contract gives parameters of their type.
    executable.set_action(node, unsafe { action(raw, Some(&executable.action(node)?)) }?)
}

entry_points! {
    Work fn cuGraphInstantiateWithParams(executable: Out<CUgraphExec>, graph: CUgraph, raw: *mut CUDA_GRAPH_INSTANTIATE_PARAMS) {
        // SAFETY: it is null or valid.
        let raw = unsafe { raw.as_mut() }.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the parameters are null"))?;
        instantiate(executable, graph, raw)
    }

    Work fn cuGraphInstantiateWithFlags(executable: Out<CUgraphExec>, graph: CUgraph, flags: u64) {
        let uploads = flags & u64::from(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0) != 0;
        ensure!(!uploads, CUDA_ERROR_INVALID_VALUE, "this call has no stream for an upload");
        instantiate(executable, graph, &mut CUDA_GRAPH_INSTANTIATE_PARAMS { flags, ..Default::default() })
    }

    Undo fn cuGraphExecDestroy(executable: CUgraphExec) {
        capture::refuse_unless_relaxed("the destruction of an executable graph")?;
        find(executable).and_then(|_| handles::remove::<Executable>(executable.0)).map(drop)
    }

    Work fn cuGraphExecGetFlags(executable: CUgraphExec, flags: Out<u64>) {
        flags.set(find(executable)?.flags)
    }

    Work fn cuGraphExecGetId(executable: CUgraphExec, id: Out<u32>) {
        id.set(find(executable)?.id)
    }

    Work fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream) {
        let stream = Stream::usable(stream)?;
        capture::refuse(&stream, "the launch of a graph")?;
        find(executable)?.launch(&stream)
    }

    Work fn cuGraphUpload(executable: CUgraphExec, stream: CUstream) {
        find(executable)?;
        capture::refuse(&Stream::usable(stream)?, "the upload of a graph")
    }

    Work fn cuGraphExecUpdate(executable: CUgraphExec, graph: CUgraph, report: Out<CUgraphExecUpdateResultInfo>) {
        let outcome = find(executable)?.update(graph.0.addr());
        let (result, node) = outcome.err().unwrap_or_default();
        report.set(CUgraphExecUpdateResultInfo { result, errorNode: CUgraphNode(node as _), ..Default::default() })?;
        outcome.map_err(|_| fail!(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the graph differs too much from the executable"))
    }

    Work fn cuGraphExecNodeSetParams(executable: CUgraphExec, node: CUgraphNode, raw: *mut CUgraphNodeParams) {
        // SAFETY: the caller gives the parameters.
        unsafe { set_params(executable, node, &call::read(raw)?) }
    }

    Work fn cuGraphNodeGetEnabled(executable: CUgraphExec, node: CUgraphNode, is_enabled: Out<u32>) {
        is_enabled.set(find(executable)?.is_enabled(node.0.addr())?.into())
    }

    Work fn cuGraphNodeSetEnabled(executable: CUgraphExec, node: CUgraphNode, is_enabled: u32) {
        find(executable)?.set_enabled(node.0.addr(), is_enabled != 0)
    }
}
