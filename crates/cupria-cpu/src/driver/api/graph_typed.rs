//! The calls for one type of node, each put in the terms of the calls for any.

use cupria_sys::driver::{
    CUDA_HOST_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS_v3, CUDA_MEM_ALLOC_NODE_PARAMS,
    CUDA_MEM_ALLOC_NODE_PARAMS_v2, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUDA_MEMSET_NODE_PARAMS_v2,
    CUcontext, CUdeviceptr, CUevent, CUgraph, CUgraphExec, CUgraphNode, CUgraphNodeParams,
    CUgraphNodeType as Type,
};

use super::graph::dependencies;
use super::{graph_exec, graph_node};
use crate::driver::call::{self, In, Out, Result, entry_points};
use crate::driver::device::context::Context;

fn general(type_: Type, fill: impl FnOnce(&mut CUgraphNodeParams)) -> CUgraphNodeParams {
    let mut raw = CUgraphNodeParams { type_, ..Default::default() };
    fill(&mut raw);
    raw
}

pub fn kernel(given: &CUDA_KERNEL_NODE_PARAMS) -> CUgraphNodeParams {
    // SAFETY: the two C structures have the same fields.
    let given = unsafe { std::mem::transmute::<CUDA_KERNEL_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS_v3>(*given) };
    general(Type::CU_GRAPH_NODE_TYPE_KERNEL, |raw| raw.anon.kernel = given)
}

pub fn copy(given: &CUDA_MEMCPY3D, context: CUcontext) -> Result<CUgraphNodeParams> {
    Context::find(context.0)?;
    Ok(general(Type::CU_GRAPH_NODE_TYPE_MEMCPY, |raw| raw.anon.memcpy.copyParams = *given))
}

fn fill(given: &CUDA_MEMSET_NODE_PARAMS, ctx: CUcontext) -> CUgraphNodeParams {
    let CUDA_MEMSET_NODE_PARAMS { dst, pitch, value, elementSize: element, width, height } = *given;
    let given = CUDA_MEMSET_NODE_PARAMS_v2 { dst, pitch, value, elementSize: element, width, height, ctx };
    general(Type::CU_GRAPH_NODE_TYPE_MEMSET, |raw| raw.anon.memset = given)
}

fn host(given: &CUDA_HOST_NODE_PARAMS) -> CUgraphNodeParams {
    general(Type::CU_GRAPH_NODE_TYPE_HOST, |raw| {
        (raw.anon.host.fn_, raw.anon.host.userData) = (given.fn_, given.userData)
    })
}

fn child(graph: CUgraph) -> CUgraphNodeParams {
    general(Type::CU_GRAPH_NODE_TYPE_GRAPH, |raw| raw.anon.graph.graph = graph)
}

fn record(event: CUevent) -> CUgraphNodeParams {
    general(Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD, |raw| raw.anon.eventRecord.event = event)
}

fn wait(event: CUevent) -> CUgraphNodeParams {
    general(Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT, |raw| raw.anon.eventWait.event = event)
}

/// # Safety
/// `before` must be null or hold `count` nodes, and the parameters must be as for [`graph_node::action`].
unsafe fn add(
    node: Out<CUgraphNode>,
    graph: CUgraph,
    before: *const CUgraphNode,
    count: usize,
    raw: &mut CUgraphNodeParams,
) -> Result {
    // SAFETY: the contract gives `count` nodes, and parameters of their type.
    node.make(|| unsafe {
        let before = dependencies(before, std::ptr::null(), count)?;
        Ok(CUgraphNode(graph_node::add(graph.0.addr(), &before, raw)? as _))
    })
}

entry_points! {
    Work fn cuGraphAddKernelNode(
        node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize,
        raw: In<CUDA_KERNEL_NODE_PARAMS>,
    ) {
        // SAFETY: the caller gives the array and the parameters.
        unsafe { add(node, graph, before, count, &mut kernel(raw.get()?)) }
    }

    Work fn cuGraphKernelNodeSetParams(node: CUgraphNode, raw: In<CUDA_KERNEL_NODE_PARAMS>) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_node::set_params(node, &kernel(raw.get()?)) }
    }

    Work fn cuGraphExecKernelNodeSetParams(executable: CUgraphExec, node: CUgraphNode, raw: In<CUDA_KERNEL_NODE_PARAMS>) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_exec::set_params(executable, node, &kernel(raw.get()?)) }
    }

    Work fn cuGraphAddMemcpyNode(
        node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize,
        raw: In<CUDA_MEMCPY3D>, context: CUcontext,
    ) {
        // SAFETY: the caller gives the array and the parameters.
        unsafe { add(node, graph, before, count, &mut copy(raw.get()?, context)?) }
    }

    Work fn cuGraphMemcpyNodeSetParams(node: CUgraphNode, raw: In<CUDA_MEMCPY3D>) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_node::set_params(node, &copy(raw.get()?, CUcontext::default())?) }
    }

    Work fn cuGraphExecMemcpyNodeSetParams(executable: CUgraphExec, node: CUgraphNode, raw: In<CUDA_MEMCPY3D>, context: CUcontext) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_exec::set_params(executable, node, &copy(raw.get()?, context)?) }
    }

    Work fn cuGraphAddMemsetNode(
        node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize,
        raw: In<CUDA_MEMSET_NODE_PARAMS>, context: CUcontext,
    ) {
        // SAFETY: the caller gives the array and the parameters.
        unsafe { add(node, graph, before, count, &mut fill(raw.get()?, context)) }
    }

    Work fn cuGraphMemsetNodeSetParams(node: CUgraphNode, raw: In<CUDA_MEMSET_NODE_PARAMS>) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_node::set_params(node, &fill(raw.get()?, CUcontext::default())) }
    }

    Work fn cuGraphExecMemsetNodeSetParams(executable: CUgraphExec, node: CUgraphNode, raw: In<CUDA_MEMSET_NODE_PARAMS>, context: CUcontext) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_exec::set_params(executable, node, &fill(raw.get()?, context)) }
    }

    Work fn cuGraphAddHostNode(
        node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize,
        raw: In<CUDA_HOST_NODE_PARAMS>,
    ) {
        // SAFETY: the caller gives the array and the parameters.
        unsafe { add(node, graph, before, count, &mut host(raw.get()?)) }
    }

    Work fn cuGraphHostNodeSetParams(node: CUgraphNode, raw: In<CUDA_HOST_NODE_PARAMS>) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_node::set_params(node, &host(raw.get()?)) }
    }

    Work fn cuGraphExecHostNodeSetParams(executable: CUgraphExec, node: CUgraphNode, raw: In<CUDA_HOST_NODE_PARAMS>) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_exec::set_params(executable, node, &host(raw.get()?)) }
    }

    Work fn cuGraphAddChildGraphNode(
        node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize,
        inner: CUgraph,
    ) {
        // SAFETY: the caller gives the array and the parameters.
        unsafe { add(node, graph, before, count, &mut child(inner)) }
    }

    Work fn cuGraphExecChildGraphNodeSetParams(executable: CUgraphExec, node: CUgraphNode, inner: CUgraph) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_exec::set_params(executable, node, &child(inner)) }
    }

    Work fn cuGraphAddEventRecordNode(
        node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize,
        event: CUevent,
    ) {
        // SAFETY: the caller gives the array and the parameters.
        unsafe { add(node, graph, before, count, &mut record(event)) }
    }

    Work fn cuGraphEventRecordNodeSetEvent(node: CUgraphNode, event: CUevent) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_node::set_params(node, &record(event)) }
    }

    Work fn cuGraphExecEventRecordNodeSetEvent(executable: CUgraphExec, node: CUgraphNode, event: CUevent) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_exec::set_params(executable, node, &record(event)) }
    }

    Work fn cuGraphAddEventWaitNode(
        node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize,
        event: CUevent,
    ) {
        // SAFETY: the caller gives the array and the parameters.
        unsafe { add(node, graph, before, count, &mut wait(event)) }
    }

    Work fn cuGraphEventWaitNodeSetEvent(node: CUgraphNode, event: CUevent) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_node::set_params(node, &wait(event)) }
    }

    Work fn cuGraphExecEventWaitNodeSetEvent(executable: CUgraphExec, node: CUgraphNode, event: CUevent) {
        // SAFETY: the caller gives the parameters.
        unsafe { graph_exec::set_params(executable, node, &wait(event)) }
    }

    Work fn cuGraphAddEmptyNode(node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize) {
        // SAFETY: the caller gives the array.
        unsafe { add(node, graph, before, count, &mut general(Type::CU_GRAPH_NODE_TYPE_EMPTY, |_| {})) }
    }

    Work fn cuGraphAddMemFreeNode(
        node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize,
        address: CUdeviceptr,
    ) {
        // SAFETY: the caller gives the array.
        unsafe { add(node, graph, before, count, &mut general(Type::CU_GRAPH_NODE_TYPE_MEM_FREE, |raw| raw.anon.free.dptr = address)) }
    }

    Work fn cuGraphAddMemAllocNode(
        node: Out<CUgraphNode>, graph: CUgraph, before: *const CUgraphNode, count: usize,
        given: *mut CUDA_MEM_ALLOC_NODE_PARAMS,
    ) {
        // SAFETY: the caller gives the array and the parameters, whose two versions have the same fields.
        unsafe {
            let request = call::read(given.cast::<CUDA_MEM_ALLOC_NODE_PARAMS_v2>())?;
            let mut raw = general(Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC, |raw| raw.anon.alloc = request);
            add(node, graph, before, count, &mut raw).map(|()| (*given).dptr = raw.anon.alloc.dptr)
        }
    }
}
