//! The signatures that programs built with early releases of CUDA 12 call, in terms of today's.

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

use cupria_sys::driver::{CUdevice, CUgraph, CUgraphNode, CUgraphNodeParams, CUstream, CUuuid};

use super::{capture, device, graph, graph_node};
use crate::driver::call::{checked, entry_points};

entry_points! {
    Early fn cuGetProcAddress_v1(name: *const c_char, address: *mut *mut c_void, version: i32, flags: u64) {
        // SAFETY: both signatures require the same of these arguments, and the newer one takes a null status.
        checked(unsafe { device::cuGetProcAddress(name, address, version, flags, null_mut()) })
    }

    Work fn cuDeviceGetUuid_v1(uuid: *mut CUuuid, device: CUdevice) {
        // SAFETY: both signatures require the same.
        checked(unsafe { device::cuDeviceGetUuid(uuid, device) })
    }

    Work fn cuStreamUpdateCaptureDependencies_v1(stream: CUstream, nodes: *mut CUgraphNode, count: usize, flags: u32) {
        // SAFETY: both signatures require the same of these arguments, and the newer one takes null for the edges' data.
        checked(unsafe { capture::cuStreamUpdateCaptureDependencies(stream, nodes, null(), count, flags) })
    }

    Work fn cuGraphGetEdges_v1(graph: CUgraph, from: *mut CUgraphNode, to: *mut CUgraphNode, count: *mut usize) {
        // SAFETY: as above.
        checked(unsafe { graph::cuGraphGetEdges(graph, from, to, null_mut(), count) })
    }

    Work fn cuGraphNodeGetDependencies_v1(node: CUgraphNode, nodes: *mut CUgraphNode, count: *mut usize) {
        // SAFETY: as above.
        checked(unsafe { graph::cuGraphNodeGetDependencies(node, nodes, null_mut(), count) })
    }

    Work fn cuGraphNodeGetDependentNodes_v1(node: CUgraphNode, nodes: *mut CUgraphNode, count: *mut usize) {
        // SAFETY: as above.
        checked(unsafe { graph::cuGraphNodeGetDependentNodes(node, nodes, null_mut(), count) })
    }

    Work fn cuGraphAddDependencies_v1(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, count: usize) {
        // SAFETY: as above.
        checked(unsafe { graph::cuGraphAddDependencies(graph, from, to, null(), count) })
    }

    Work fn cuGraphRemoveDependencies_v1(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, count: usize) {
        // SAFETY: as above.
        checked(unsafe { graph::cuGraphRemoveDependencies(graph, from, to, null(), count) })
    }

    Work fn cuGraphAddNode_v1(node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, count: usize, raw: *mut CUgraphNodeParams) {
        // SAFETY: as above.
        checked(unsafe { graph_node::cuGraphAddNode(node, graph, before, null(), count, raw) })
    }
}
