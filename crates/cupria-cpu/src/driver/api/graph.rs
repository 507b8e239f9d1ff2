//! Graphs as wholes, their edges, their user objects and their memory.

use std::ffi::{c_char, c_void};

use cupria_sys::driver::{
    CU_GRAPH_COND_ASSIGN_DEFAULT, CUcontext, CUdevice, CUgraph, CUgraphEdgeData, CUgraphMem_attribute,
    CUgraphNode, CUhostFn, CUuserObject,
};

use crate::driver::call::{self, In, Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::Context;
use crate::driver::graph::definition::{Condition, definitions};
use crate::driver::graph::user_object::USERS;
use crate::driver::graph::{dot, memory};
use crate::driver::handles;
use crate::driver::memory::location::ordinal;
use crate::driver::work::host_call::HostCall;

/// The handles at the ends of some edges, which must be ordinary ones.
///
/// # Safety
/// Both arrays must be null or hold `count` elements.
pub unsafe fn dependencies(
    nodes: *const CUgraphNode,
    edges: *const CUgraphEdgeData,
    count: usize,
) -> Result<Vec<usize>> {
    // SAFETY: the contract gives arrays that are null or of that length.
    let (nodes, edges) =
        unsafe { (call::array(nodes, count)?, call::array(edges, count).unwrap_or_default()) };
    let are_plain = edges.iter().all(|edge| [edge.from_port, edge.to_port, edge.type_] == [0; 3]);
    ensure!(are_plain, CUDA_ERROR_NOT_SUPPORTED, "the CPU device has only ordinary edges");
    Ok(nodes.iter().map(|node| node.0.addr()).collect())
}

/// Gives the number of nodes if `nodes` is null, and otherwise as many as there is room for.
///
/// # Safety
/// `count` must be null or valid, and the arrays null or that long.
unsafe fn list<'a>(
    found: impl IntoIterator<Item = &'a usize, IntoIter: ExactSizeIterator>,
    nodes: *mut CUgraphNode,
    edges: *mut CUgraphEdgeData,
    count: *mut usize,
) -> Result {
    let mut found = found.into_iter();
    // SAFETY: the contract gives a valid `count`, and arrays that are null or that long.
    unsafe {
        let room = call::read(count)?;
        count.write(if nodes.is_null() { found.len() } else { found.len().min(room) });
        for index in (0..room).take_while(|_| !nodes.is_null()) {
            nodes.add(index).write(CUgraphNode(*found.next().unwrap_or(&0) as _));
            if !edges.is_null() {
                edges.add(index).write(CUgraphEdgeData::default());
            }
        }
    }
    Ok(())
}

/// # Safety
/// The arrays must be null or hold `count` elements.
unsafe fn set_edges(
    graph: CUgraph,
    ends: [*const CUgraphNode; 2],
    edges: *const CUgraphEdgeData,
    count: usize,
    are_wanted: bool,
) -> Result {
    // SAFETY: the contract gives arrays that are null or of that length.
    let [from, to] = ends.map(|nodes| unsafe { dependencies(nodes, edges, count) });
    definitions().set_edges(graph.0.addr(), &from?, &to?, are_wanted)
}

fn check_count(count: u32) -> Result {
    ensure!(
        (1..=i32::MAX as u32).contains(&count),
        CUDA_ERROR_INVALID_VALUE,
        "{count} is not a number of references"
    );
    Ok(())
}

entry_points! {
    Work fn cuGraphCreate(graph: Out<CUgraph>, flags: u32) {
        ensure!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        graph.make(|| Ok(CUgraph(definitions().create(None)? as _)))
    }

    Work fn cuGraphClone(clone: Out<CUgraph>, original: CUgraph) {
        clone.make(|| Ok(CUgraph(definitions().clone_graph(original.0.addr(), None)? as _)))
    }

    Undo fn cuGraphDestroy(graph: CUgraph) {
        definitions().destroy_root(graph.0.addr())
    }

    Work fn cuGraphGetId(graph: CUgraph, id: Out<u32>) {
        id.set(definitions().graph(graph.0.addr())?.id)
    }

    Work fn cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize) {
        // SAFETY: the caller gives the room.
        unsafe { list(&definitions().graph(graph.0.addr())?.nodes, nodes, std::ptr::null_mut(), count) }
    }

    Work fn cuGraphGetRootNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize) {
        let all = definitions();
        let is_root = |node: &usize| all.node(*node).is_ok_and(|node| node.before.is_empty());
        let roots: Vec<_> = all.graph(graph.0.addr())?.nodes.iter().copied().filter(is_root).collect();
        // SAFETY: the caller gives the room.
        unsafe { list(&roots, nodes, std::ptr::null_mut(), count) }
    }

    Work fn cuGraphGetEdges(graph: CUgraph, from: *mut CUgraphNode, to: *mut CUgraphNode, edges: *mut CUgraphEdgeData, count: *mut usize) {
        let are_paired = from.is_null() == to.is_null() && (edges.is_null() || !from.is_null());
        ensure!(are_paired, CUDA_ERROR_INVALID_VALUE, "there must be arrays for both ends of the edges, or no array");
        let all = definitions();
        let mut ends = (Vec::new(), Vec::new());
        for &node in &all.graph(graph.0.addr())?.nodes {
            ends.extend(all.node(node)?.before.iter().map(|&before| (before, node)));
        }
        // SAFETY: the caller gives the room.
        unsafe {
            list(&ends.0, from, edges, &mut call::read(count)?)?;
            list(&ends.1, to, std::ptr::null_mut(), count)
        }
    }

    Work fn cuGraphNodeFindInClone(twin: Out<CUgraphNode>, original: CUgraphNode, clone: CUgraph) {
        let all = definitions();
        let found = all.graph(clone.0.addr())?.twins.get(&original.0.addr()).filter(|&&found| all.node(found).is_ok());
        twin.set(CUgraphNode(*found.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the graph has no clone of that node"))? as _))
    }

    Work fn cuGraphNodeGetDependencies(node: CUgraphNode, nodes: *mut CUgraphNode, edges: *mut CUgraphEdgeData, count: *mut usize) {
        // SAFETY: the caller gives the room.
        unsafe { list(&definitions().node(node.0.addr())?.before, nodes, edges, count) }
    }

    Work fn cuGraphNodeGetDependentNodes(node: CUgraphNode, nodes: *mut CUgraphNode, edges: *mut CUgraphEdgeData, count: *mut usize) {
        // SAFETY: the caller gives the room.
        unsafe { list(&definitions().node(node.0.addr())?.after, nodes, edges, count) }
    }

    Work fn cuGraphAddDependencies(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize) {
        // SAFETY: the caller gives the arrays.
        unsafe { set_edges(graph, [from, to], edges, count, true) }
    }

    Work fn cuGraphRemoveDependencies(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize) {
        // SAFETY: the caller gives the arrays.
        unsafe { set_edges(graph, [from, to], edges, count, false) }
    }

    Work fn cuGraphConditionalHandleCreate(condition: Out<u64>, graph: CUgraph, context: CUcontext, default: u32, flags: u32) {
        ensure!(flags & !CU_GRAPH_COND_ASSIGN_DEFAULT == 0, CUDA_ERROR_INVALID_VALUE, "{flags:#x} are not a condition's flags");
        Context::find(context.0)?;
        condition.make(|| {
            let handle = handles::fresh() as u64;
            let default = (flags != 0).then_some(default);
            definitions().graph_mut(graph.0.addr())?.conditions.insert(handle, Condition { default, is_used: false });
            Ok(handle)
        })
    }

    Work fn cuGraphDebugDotPrint(graph: CUgraph, path: In<c_char>, flags: u32) {
        let text = dot::text(&definitions(), graph.0.addr(), flags != 0)?;
        std::fs::write(path.path()?, text).map_err(|error| fail!(CUDA_ERROR_OPERATING_SYSTEM, "{error}"))
    }

    Work fn cuUserObjectCreate(object: Out<CUuserObject>, data: *mut c_void, destructor: CUhostFn, count: u32, flags: u32) {
        ensure!(flags == 1, CUDA_ERROR_INVALID_VALUE, "the flags must say that no call waits for the destructor");
        check_count(count)?;
        object.make(|| Ok(CUuserObject(USERS.lock().create(HostCall::new(destructor, data)?, count) as _)))
    }

    Work fn cuUserObjectRetain(object: CUuserObject, count: u32) {
        check_count(count)?;
        let mut held = USERS.lock();
        held.take(object.0.addr(), 0).map(|found| held.add(object.0.addr(), found, count))
    }

    Undo fn cuUserObjectRelease(object: CUuserObject, count: u32) {
        check_count(count)?;
        USERS.lock().take(object.0.addr(), count).map(drop)
    }

    Work fn cuGraphRetainUserObject(graph: CUgraph, object: CUuserObject, count: u32, flags: u32) {
        ensure!(flags <= 1, CUDA_ERROR_INVALID_VALUE, "the flags can only ask to move the references");
        check_count(count)?;
        let mut all = definitions();
        let held = &mut all.graph_mut(graph.0.addr())?.user_objects;
        held.add(object.0.addr(), USERS.lock().take(object.0.addr(), count * flags)?, count);
        Ok(())
    }

    Undo fn cuGraphReleaseUserObject(graph: CUgraph, object: CUuserObject, count: u32) {
        check_count(count)?;
        definitions().graph_mut(graph.0.addr())?.user_objects.take(object.0.addr(), count).map(drop)
    }

    Work fn cuDeviceGetGraphMemAttribute(device: CUdevice, attribute: CUgraphMem_attribute, place: *mut c_void) {
        // SAFETY: the caller gives room for 64 bits.
        unsafe { call::write_number(place, memory::attribute(ordinal(device)?, attribute)?, 8) }
    }

    Work fn cuDeviceSetGraphMemAttribute(device: CUdevice, attribute: CUgraphMem_attribute, place: *mut c_void) {
        // SAFETY: the caller gives 64 bits.
        memory::set_attribute(ordinal(device)?, attribute, u64::from_ne_bytes(unsafe { call::read(place.cast()) }?))
    }

    Work fn cuDeviceGraphMemTrim(device: CUdevice) {
        ordinal(device).map(memory::trim)
    }
}
