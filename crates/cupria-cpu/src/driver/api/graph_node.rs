//! Nodes: adding them, and reading and changing their parameters.

use cupria_sys::driver::{
    CUDA_HOST_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS, CUDA_MEM_ALLOC_NODE_PARAMS, CUDA_MEMCPY3D,
    CUDA_MEMSET_NODE_PARAMS, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphEdgeData, CUgraphNode,
    CUgraphNodeParams, CUgraphNodeType as Type, CUlaunchAttributeID as Id, CUlaunchAttributeValue,
    CUmemAllocationType, CUmemLocationType, CUmemPoolProps,
};

use super::copy_rows;
use super::graph::dependencies;
use crate::driver::call::{self, Failure, In, Out, Result, ensure, entry_points, fail};
use crate::driver::device::context::Context;
use crate::driver::graph::action::Action;
use crate::driver::graph::definition::definitions;
use crate::driver::graph::memory::Block;
use crate::driver::handles;
use crate::driver::memory::pool::Properties;
use crate::driver::work::host_call::HostCall;
use crate::driver::work::kernel_call::{KernelCall, Shape};
use crate::driver::work::transfer::{Fill, Rows};

/// The work that `raw` describes, to replace `former` if there is one. A kernel keeps its attributes.
///
/// # Safety
/// The parameters must be those of their type, as the driver's API requires.
pub unsafe fn action(raw: &CUgraphNodeParams, former: Option<&Action>) -> Result<Action> {
    if let Some(former) = former {
        let kind = former.node_type();
        ensure!(kind == raw.type_, CUDA_ERROR_INVALID_VALUE, "a {kind:?} cannot become a {:?}", raw.type_);
        let can_change = !former.is_unique() && !matches!(former, Action::Empty);
        ensure!(can_change, CUDA_ERROR_NOT_SUPPORTED, "the parameters of a {kind:?} cannot change");
    }
    let event = |event: CUevent| handles::get(event.0).map(|found| (event.0.addr(), found));
    // SAFETY: the contract gives the field of this type, and what it points to.
    unsafe {
        Ok(match raw.type_ {
            Type::CU_GRAPH_NODE_TYPE_EMPTY => Action::Empty,
            Type::CU_GRAPH_NODE_TYPE_KERNEL => {
                let raw = &raw.anon.kernel;
                let shape = Shape {
                    grid: [raw.gridDimX, raw.gridDimY, raw.gridDimZ],
                    block: [raw.blockDimX, raw.blockDimY, raw.blockDimZ],
                    shared: raw.sharedMemBytes,
                    ..if let Some(Action::Kernel(former)) = former { former.shape } else { Shape::default() }
                };
                let (handle, context) = match raw.func.is_null() {
                    true => (raw.kern.0, Context::find(raw.ctx.0)?),
                    false => (raw.func.0, Context::current()?),
                };
                Action::Kernel(KernelCall::new(
                    CUfunction(handle),
                    context,
                    shape,
                    raw.kernelParams,
                    raw.extra,
                )?)
            }
            Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                let raw = &raw.anon.memset;
                let rows = Rows {
                    address: raw.dst,
                    value: raw.value,
                    element: raw.elementSize as usize,
                    width: raw.width,
                    height: raw.height,
                    pitch: raw.pitch,
                };
                Action::Fill(Fill::new(rows, &*Context::find(raw.ctx.0)?)?)
            }
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => {
                let transfer = copy_rows::transfer(&raw.anon.memcpy.copyParams)?;
                Action::Copy(
                    transfer.ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "a node cannot copy 0 bytes"))?,
                )
            }
            Type::CU_GRAPH_NODE_TYPE_HOST => {
                Action::Host(HostCall::new(raw.anon.host.fn_, raw.anon.host.userData)?)
            }
            Type::CU_GRAPH_NODE_TYPE_GRAPH => {
                let is_cloned = raw.anon.graph.ownership.0 == 0;
                ensure!(
                    is_cloned,
                    CUDA_ERROR_NOT_SUPPORTED,
                    "the CPU device cannot move a graph into a node"
                );
                Action::Child(raw.anon.graph.graph.0.addr())
            }
            Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD => {
                event(raw.anon.eventRecord.event).map(|(raw, event)| Action::Record(raw, event))?
            }
            Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT => {
                event(raw.anon.eventWait.event).map(|(raw, event)| Action::Wait(raw, event))?
            }
            Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                let raw = &raw.anon.alloc;
                let resides_at =
                    Properties::from_raw(&raw.poolProps.location, raw.poolProps.allocType)?.fixed_location();
                Action::Allocate(Block::new(
                    raw.bytesize,
                    resides_at,
                    call::array(raw.accessDescs, raw.accessDescCount)?,
                )?)
            }
            Type::CU_GRAPH_NODE_TYPE_MEM_FREE => Action::Free(Block::to_free(raw.anon.free.dptr)?),
            other => {
                return Err(fail!(CUDA_ERROR_NOT_SUPPORTED, "the CPU device does not support {other:?}"));
            }
        })
    }
}

/// # Safety
/// As for [`action`].
pub unsafe fn add(graph: usize, before: &[usize], raw: &mut CUgraphNodeParams) -> Result<usize> {
    // SAFETY: the contract gives parameters of their type.
    let node = unsafe {
        if raw.type_ == Type::CU_GRAPH_NODE_TYPE_CONDITIONAL {
            let raw = raw.anon.conditional;
            definitions().add_conditional(graph, (raw.handle, raw.type_, raw.size), before)?
        } else {
            let action = action(raw, None)?;
            definitions().add(graph, action, before)?
        }
    };
    match &action_of(CUgraphNode(node as _))? {
        Action::Allocate(block) => raw.anon.alloc.dptr = block.address,
        Action::Conditional { bodies, .. } => {
            raw.anon.conditional.phGraph_out = bodies.as_ptr().cast_mut().cast()
        }
        _ => {}
    }
    Ok(node)
}

/// The arrays in it are shared with the node, so pointers into them last as long as that.
fn action_of(node: CUgraphNode) -> Result<Action> {
    Ok(definitions().node(node.0.addr())?.action.clone())
}

fn wrong_type() -> Failure {
    fail!(CUDA_ERROR_INVALID_VALUE, "the node is of another type")
}

fn kernel_of(node: CUgraphNode) -> Result<KernelCall> {
    if let Action::Kernel(call) = action_of(node)? { Ok(call) } else { Err(wrong_type()) }
}

/// # Safety
/// As for [`action`].
pub unsafe fn set_params(node: CUgraphNode, raw: &CUgraphNodeParams) -> Result {
    // SAFETY: the contract gives parameters of their type.
    let action = unsafe { action(raw, Some(&action_of(node)?)) }?;
    definitions().set_action(node.0.addr(), action)
}

entry_points! {
    Work fn cuGraphAddNode(
        node: Out<CUgraphNode>,
        graph: CUgraph,
        before: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize,
        raw: *mut CUgraphNodeParams,
    ) {
        // SAFETY: the caller gives the arrays and the parameters.
        node.make(|| unsafe {
            let raw = raw.as_mut().ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "the parameters are null"))?;
            Ok(CUgraphNode(add(graph.0.addr(), &dependencies(before, edges, count)?, raw)? as _))
        })
    }

    Work fn cuGraphNodeSetParams(node: CUgraphNode, raw: *mut CUgraphNodeParams) {
        // SAFETY: the caller gives the parameters.
        unsafe { set_params(node, &call::read(raw)?) }
    }

    Work fn cuGraphDestroyNode(node: CUgraphNode) {
        definitions().destroy_node(node.0.addr())
    }

    Work fn cuGraphNodeGetType(node: CUgraphNode, kind: Out<Type>) {
        kind.set(action_of(node)?.node_type())
    }

    Work fn cuGraphNodeGetLocalId(node: CUgraphNode, id: Out<u32>) {
        id.set(definitions().node(node.0.addr())?.local_id)
    }

    Work fn cuGraphNodeGetToolsId(node: CUgraphNode, id: Out<u64>) {
        let all = definitions();
        let node = all.node(node.0.addr())?;
        id.set(u64::from(all.graph(node.graph)?.id) << 32 | u64::from(node.local_id))
    }

    Work fn cuGraphKernelNodeGetParams(node: CUgraphNode, raw: Out<CUDA_KERNEL_NODE_PARAMS>) {
        raw.set(kernel_of(node)?.to_raw())
    }

    Work fn cuGraphKernelNodeGetAttribute(node: CUgraphNode, id: Id, value: Out<CUlaunchAttributeValue>) {
        value.set(kernel_of(node)?.shape.attribute(id)?)
    }

    Work fn cuGraphKernelNodeSetAttribute(node: CUgraphNode, id: Id, value: In<CUlaunchAttributeValue>) {
        let mut call = kernel_of(node)?;
        // SAFETY: the caller gives the value that the id names.
        unsafe { call.shape.set_attribute(id, value.get()?) }?;
        call.check()?;
        definitions().set_action(node.0.addr(), Action::Kernel(call))
    }

    Work fn cuGraphMemsetNodeGetParams(node: CUgraphNode, raw: Out<CUDA_MEMSET_NODE_PARAMS>) {
        let Action::Fill(Fill { rows, .. }) = action_of(node)? else { return Err(wrong_type()) };
        let Rows { address: dst, value, element, width, height, pitch } = rows;
        raw.set(CUDA_MEMSET_NODE_PARAMS { dst, pitch, value, elementSize: element as u32, width, height })
    }

    Work fn cuGraphMemcpyNodeGetParams(node: CUgraphNode, raw: Out<CUDA_MEMCPY3D>) {
        let Action::Copy(transfer) = action_of(node)? else { return Err(wrong_type()) };
        raw.set(copy_rows::to_raw(&transfer))
    }

    Work fn cuGraphHostNodeGetParams(node: CUgraphNode, raw: Out<CUDA_HOST_NODE_PARAMS>) {
        let Action::Host(call) = action_of(node)? else { return Err(wrong_type()) };
        raw.set(CUDA_HOST_NODE_PARAMS { fn_: Some(call.function), userData: call.data as _ })
    }

    Work fn cuGraphChildGraphNodeGetGraph(node: CUgraphNode, graph: Out<CUgraph>) {
        let Action::Child(child) = action_of(node)? else { return Err(wrong_type()) };
        graph.set(CUgraph(child as _))
    }

    Work fn cuGraphEventRecordNodeGetEvent(node: CUgraphNode, event: Out<CUevent>) {
        let Action::Record(handle, _) = action_of(node)? else { return Err(wrong_type()) };
        event.set(CUevent(handle as _))
    }

    Work fn cuGraphEventWaitNodeGetEvent(node: CUgraphNode, event: Out<CUevent>) {
        let Action::Wait(handle, _) = action_of(node)? else { return Err(wrong_type()) };
        event.set(CUevent(handle as _))
    }

    Work fn cuGraphMemAllocNodeGetParams(node: CUgraphNode, raw: Out<CUDA_MEM_ALLOC_NODE_PARAMS>) {
        let Action::Allocate(block) = action_of(node)? else { return Err(wrong_type()) };
        let mut pool = CUmemPoolProps { allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED, ..Default::default() };
        (pool.location.type_, pool.location.anon.id) = (CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, block.device as i32);
        raw.set(CUDA_MEM_ALLOC_NODE_PARAMS {
            poolProps: pool,
            accessDescs: block.grants.as_ptr(),
            accessDescCount: block.grants.len(),
            bytesize: block.size,
            dptr: block.address,
        })
    }

    Work fn cuGraphMemFreeNodeGetParams(node: CUgraphNode, address: Out<CUdeviceptr>) {
        let Action::Free(block) = action_of(node)? else { return Err(wrong_type()) };
        address.set(block.address)
    }
}
