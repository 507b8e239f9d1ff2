//! Executable graphs.

use std::sync::Arc;

use cupria_sys::driver::{
    CUDA_GRAPH_INSTANTIATE_PARAMS, CUgraph, CUgraphExec, CUgraphExecUpdateResultInfo,
    CUgraphInstantiateResult, CUgraphNode, CUgraphNodeParams, CUstream,
};

use super::graph_node::action;
use crate::driver::call::{self, Out, Result, entry_points, fail};
use crate::driver::context::{Context, Stream};
use crate::driver::graph::capture;
use crate::driver::graph::executable::{Executable, Refusal};
use crate::driver::handles;

fn find(graph: CUgraphExec) -> Result<Arc<Executable>> {
    handles::get(graph.0)
}

entry_points! {
    Work fn cuGraphInstantiateWithParams(executable: Out<CUgraphExec>, graph: CUgraph, raw: *mut CUDA_GRAPH_INSTANTIATE_PARAMS) {
        // SAFETY: it is null or valid.
        let raw = unsafe { raw.as_mut() }.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the parameters are null"))?;
        (raw.result_out, raw.hErrNode_out) = (CUgraphInstantiateResult::CUDA_GRAPH_INSTANTIATE_ERROR, CUgraphNode::default());
        let context = Context::usable()?;
        executable.make(|| {
            let made = Executable::new(graph.0.addr(), raw.flags).map_err(|Refusal(outcome, node, failure)| {
                (raw.result_out, raw.hErrNode_out) = (outcome, CUgraphNode(node as _));
                failure
            })?;
            raw.result_out = CUgraphInstantiateResult::CUDA_GRAPH_INSTANTIATE_SUCCESS;
            Ok(CUgraphExec(handles::insert(Arc::new(made), context.handle)))
        })
    }

    Undo fn cuGraphExecDestroy(executable: CUgraphExec) {
        handles::remove::<Executable>(executable.0).map(drop)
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
        let (executable, node) = (find(executable)?, node.0.addr());
        // SAFETY: the caller gives the parameters.
        executable.set_action(node, unsafe { action(&call::read(raw)?, Some(&executable.action(node)?)) }?)
    }

    Work fn cuGraphNodeGetEnabled(executable: CUgraphExec, node: CUgraphNode, is_enabled: Out<u32>) {
        is_enabled.set(find(executable)?.is_enabled(node.0.addr())?.into())
    }

    Work fn cuGraphNodeSetEnabled(executable: CUgraphExec, node: CUgraphNode, is_enabled: u32) {
        find(executable)?.set_enabled(node.0.addr(), is_enabled != 0)
    }
}
