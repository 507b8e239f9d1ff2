//! Graphs, captures, and the nodes whose parameters are the driver's.

use cupria_sys::driver::{CUcontext, CUgraph};

use super::call::{forwarded, functions};
use crate::driver::api;
use crate::driver::call::checked;

/// For the driver's calls that take a context.
pub const CURRENT: CUcontext = CUcontext(std::ptr::null_mut());

forwarded! {
    Context cudaStreamBeginCapture(stream, mode) => capture::cuStreamBeginCapture(stream, mode);
    Context cudaStreamBeginCaptureToGraph(stream, graph, before, edges, count, mode) =>
        capture::cuStreamBeginCaptureToGraph(stream, graph, before, edges, count, mode);
    Context cudaStreamEndCapture(stream, graph) => capture::cuStreamEndCapture(stream, graph);
    Context cudaStreamIsCapturing(stream, status) => capture::cuStreamIsCapturing(stream, status);
    Context cudaStreamGetCaptureInfo(stream, status, id, graph, before, edges, count) =>
        capture::cuStreamGetCaptureInfo(stream, status, id, graph, before, edges, count);
    Context cudaStreamUpdateCaptureDependencies(stream, before, edges, count, flags) =>
        capture::cuStreamUpdateCaptureDependencies(stream, before, edges, count, flags);
    Driver cudaThreadExchangeStreamCaptureMode(mode) => capture::cuThreadExchangeStreamCaptureMode(mode);

    Context cudaGraphCreate(graph, flags) => graph::cuGraphCreate(graph, flags);
    Context cudaGraphClone(clone, graph) => graph::cuGraphClone(clone, graph);
    Context cudaGraphDestroy(graph) => graph::cuGraphDestroy(graph);
    Context cudaGraphGetId(graph, id) => graph::cuGraphGetId(graph, id);
    Context cudaGraphGetNodes(graph, nodes, count) => graph::cuGraphGetNodes(graph, nodes, count);
    Context cudaGraphGetRootNodes(graph, nodes, count) => graph::cuGraphGetRootNodes(graph, nodes, count);
    Context cudaGraphGetEdges(graph, from, to, edges, count) => graph::cuGraphGetEdges(graph, from, to, edges, count);
    Context cudaGraphAddDependencies(graph, from, to, edges, count) => graph::cuGraphAddDependencies(graph, from, to, edges, count);
    Context cudaGraphRemoveDependencies(graph, from, to, edges, count) => graph::cuGraphRemoveDependencies(graph, from, to, edges, count);
    Context cudaGraphDebugDotPrint(graph, path, flags) => graph::cuGraphDebugDotPrint(graph, path, flags);
    Context cudaUserObjectCreate(object, data, destroy, count, flags) => graph::cuUserObjectCreate(object, data, destroy, count, flags);
    Context cudaUserObjectRetain(object, count) => graph::cuUserObjectRetain(object, count);
    Context cudaUserObjectRelease(object, count) => graph::cuUserObjectRelease(object, count);
    Context cudaGraphRetainUserObject(graph, object, count, flags) => graph::cuGraphRetainUserObject(graph, object, count, flags);
    Context cudaGraphReleaseUserObject(graph, object, count) => graph::cuGraphReleaseUserObject(graph, object, count);
    Context cudaDeviceGraphMemTrim(device) => graph::cuDeviceGraphMemTrim(device);
    Context cudaDeviceGetGraphMemAttribute(device, attribute, value) => graph::cuDeviceGetGraphMemAttribute(device, attribute, value);
    Context cudaDeviceSetGraphMemAttribute(device, attribute, value) => graph::cuDeviceSetGraphMemAttribute(device, attribute, value);

    Context cudaGraphNodeFindInClone(found, node, clone) => graph::cuGraphNodeFindInClone(found, node, clone);
    Context cudaGraphNodeGetDependencies(node, nodes, edges, count) => graph::cuGraphNodeGetDependencies(node, nodes, edges, count);
    Context cudaGraphNodeGetDependentNodes(node, nodes, edges, count) => graph::cuGraphNodeGetDependentNodes(node, nodes, edges, count);
    Context cudaGraphNodeGetType(node, kind) => graph_node::cuGraphNodeGetType(node, kind);
    Context cudaGraphNodeGetLocalId(node, id) => graph_node::cuGraphNodeGetLocalId(node, id);
    Context cudaGraphNodeGetToolsId(node, id) => graph_node::cuGraphNodeGetToolsId(node, id);
    Context cudaGraphDestroyNode(node) => graph_node::cuGraphDestroyNode(node);

    Context cudaGraphAddEmptyNode(node, graph, before, count) => graph_typed::cuGraphAddEmptyNode(node, graph, before, count);
    Context cudaGraphKernelNodeGetAttribute(node, id, value) => graph_node::cuGraphKernelNodeGetAttribute(node, id, value);
    Context cudaGraphKernelNodeSetAttribute(node, id, value) => graph_node::cuGraphKernelNodeSetAttribute(node, id, value);
    Context cudaGraphAddMemsetNode(node, graph, before, count, fill) => graph_typed::cuGraphAddMemsetNode(node, graph, before, count, fill, CURRENT);
    Context cudaGraphMemsetNodeGetParams(node, fill) => graph_node::cuGraphMemsetNodeGetParams(node, fill);
    Context cudaGraphMemsetNodeSetParams(node, fill) => graph_typed::cuGraphMemsetNodeSetParams(node, fill);
    Context cudaGraphAddHostNode(node, graph, before, count, call) => graph_typed::cuGraphAddHostNode(node, graph, before, count, call);
    Context cudaGraphHostNodeGetParams(node, call) => graph_node::cuGraphHostNodeGetParams(node, call);
    Context cudaGraphHostNodeSetParams(node, call) => graph_typed::cuGraphHostNodeSetParams(node, call);
    Context cudaGraphAddChildGraphNode(node, graph, before, count, child) => graph_typed::cuGraphAddChildGraphNode(node, graph, before, count, child);
    Context cudaGraphChildGraphNodeGetGraph(node, child) => graph_node::cuGraphChildGraphNodeGetGraph(node, child);
    Context cudaGraphAddEventRecordNode(node, graph, before, count, event) => graph_typed::cuGraphAddEventRecordNode(node, graph, before, count, event);
    Context cudaGraphEventRecordNodeGetEvent(node, event) => graph_node::cuGraphEventRecordNodeGetEvent(node, event);
    Context cudaGraphEventRecordNodeSetEvent(node, event) => graph_typed::cuGraphEventRecordNodeSetEvent(node, event);
    Context cudaGraphAddEventWaitNode(node, graph, before, count, event) => graph_typed::cuGraphAddEventWaitNode(node, graph, before, count, event);
    Context cudaGraphEventWaitNodeGetEvent(node, event) => graph_node::cuGraphEventWaitNodeGetEvent(node, event);
    Context cudaGraphEventWaitNodeSetEvent(node, event) => graph_typed::cuGraphEventWaitNodeSetEvent(node, event);
    Context cudaGraphAddMemAllocNode(node, graph, before, count, block) => graph_typed::cuGraphAddMemAllocNode(node, graph, before, count, block);
    Context cudaGraphMemAllocNodeGetParams(node, block) => graph_node::cuGraphMemAllocNodeGetParams(node, block);
    Context cudaGraphAddMemFreeNode(node, graph, before, count, address) => graph_typed::cuGraphAddMemFreeNode(node, graph, before, count, address);
    Context cudaGraphMemFreeNodeGetParams(node, address) => graph_node::cuGraphMemFreeNodeGetParams(node, address);

    Context cudaGraphInstantiate(executable, graph, flags) => graph_exec::cuGraphInstantiateWithFlags(executable, graph, flags);
    Context cudaGraphInstantiateWithFlags(executable, graph, flags) => graph_exec::cuGraphInstantiateWithFlags(executable, graph, flags);
    Context cudaGraphInstantiateWithParams(executable, graph, how) => graph_exec::cuGraphInstantiateWithParams(executable, graph, how);
    Context cudaGraphExecDestroy(executable) => graph_exec::cuGraphExecDestroy(executable);
    Context cudaGraphExecGetFlags(executable, flags) => graph_exec::cuGraphExecGetFlags(executable, flags);
    Context cudaGraphExecGetId(executable, id) => graph_exec::cuGraphExecGetId(executable, id);
    Context cudaGraphLaunch(executable, stream) => graph_exec::cuGraphLaunch(executable, stream);
    Context cudaGraphUpload(executable, stream) => graph_exec::cuGraphUpload(executable, stream);
    Context cudaGraphExecUpdate(executable, graph, outcome) => graph_exec::cuGraphExecUpdate(executable, graph, outcome);
    Context cudaGraphNodeGetEnabled(executable, node, is_enabled) => graph_exec::cuGraphNodeGetEnabled(executable, node, is_enabled);
    Context cudaGraphNodeSetEnabled(executable, node, is_enabled) => graph_exec::cuGraphNodeSetEnabled(executable, node, is_enabled);
    Context cudaGraphExecMemsetNodeSetParams(executable, node, fill) => graph_typed::cuGraphExecMemsetNodeSetParams(executable, node, fill, CURRENT);
    Context cudaGraphExecHostNodeSetParams(executable, node, call) => graph_typed::cuGraphExecHostNodeSetParams(executable, node, call);
    Context cudaGraphExecChildGraphNodeSetParams(executable, node, child) => graph_typed::cuGraphExecChildGraphNodeSetParams(executable, node, child);
    Context cudaGraphExecEventRecordNodeSetEvent(executable, node, event) => graph_typed::cuGraphExecEventRecordNodeSetEvent(executable, node, event);
    Context cudaGraphExecEventWaitNodeSetEvent(executable, node, event) => graph_typed::cuGraphExecEventWaitNodeSetEvent(executable, node, event);
}

functions! {
    FUNCTIONS: declared;

    Context fn cudaGraphConditionalHandleCreate(handle: *mut u64, graph: CUgraph, default: u32, flags: u32) {
        // SAFETY: both functions require the same of the result's place.
        checked(unsafe { api::graph::cuGraphConditionalHandleCreate(handle, graph, CURRENT, default, flags) })
    }
}
