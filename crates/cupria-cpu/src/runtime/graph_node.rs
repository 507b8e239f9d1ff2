//! The nodes whose parameters differ from the driver's: kernels and copies, and the general form that holds any.

use std::ffi::c_void;
use std::ptr::null;

use cupria_sys::driver::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUgraph, CUgraphExec, CUgraphNode, CUgraphNodeParams,
};
use cupria_sys::runtime::{
    cudaGraphEdgeData, cudaGraphNodeParams, cudaGraphNodeType, cudaKernelNodeParams, cudaMemcpy3DParms,
    cudaMemcpyKind as Kind, dim3,
};

use super::call::{functions, recast};
use super::copy::{box_from_driver, box_to_driver, in_symbol, rows, to_driver};
use super::{launch, registry};
use crate::driver::api::graph_typed::{copy as copy_node, kernel as kernel_node};
use crate::driver::api::{code, graph_exec, graph_node};
use crate::driver::call::{self, In, Out, Result, checked, fail};

fn kernel(given: &cudaKernelNodeParams) -> Result<CUgraphNodeParams> {
    let func = launch::function(given.func)?;
    code::function(func).map_err(|failure| fail!(CUDA_ERROR_INVALID_VALUE, "{}", failure.detail))?;
    let mut raw =
        CUDA_KERNEL_NODE_PARAMS { func, sharedMemBytes: given.sharedMemBytes, ..Default::default() };
    (raw.gridDimX, raw.gridDimY, raw.gridDimZ) = (given.gridDim.x, given.gridDim.y, given.gridDim.z);
    (raw.blockDimX, raw.blockDimY, raw.blockDimZ) = (given.blockDim.x, given.blockDim.y, given.blockDim.z);
    (raw.kernelParams, raw.extra) = (given.kernelParams, given.extra);
    Ok(kernel_node(&raw))
}

fn copy(raw: Result<CUDA_MEMCPY3D>) -> Result<CUgraphNodeParams> {
    copy_node(&raw?, super::graph::CURRENT)
}

fn copy_1d(to: *mut c_void, from: *const c_void, size: usize, kind: Kind) -> Result<CUgraphNodeParams> {
    copy(to_driver(rows(to, size), rows(from, size), [size, 1, 1], kind))
}

fn to_symbol(
    symbol: *const c_void,
    from: *const c_void,
    size: usize,
    offset: usize,
    kind: Kind,
) -> Result<CUgraphNodeParams> {
    copy(to_driver(in_symbol(symbol, offset, size)?, rows(from, size), [size, 1, 1], kind))
}

fn from_symbol(
    to: *mut c_void,
    symbol: *const c_void,
    size: usize,
    offset: usize,
    kind: Kind,
) -> Result<CUgraphNodeParams> {
    copy(to_driver(rows(to, size), in_symbol(symbol, offset, size)?, [size, 1, 1], kind))
}

/// # Safety
/// `given` must be null, or have the member that its type names.
unsafe fn general(given: *mut cudaGraphNodeParams) -> Result<CUgraphNodeParams> {
    // SAFETY: the contract gives the member. The other members have the driver's layouts.
    unsafe {
        let given = call::read(given)?;
        match given.type_ {
            cudaGraphNodeType::cudaGraphNodeTypeKernel => {
                let own = given.anon.kernel;
                kernel(&cudaKernelNodeParams {
                    func: own.anon.func,
                    gridDim: own.gridDim,
                    blockDim: own.blockDim,
                    sharedMemBytes: own.sharedMemBytes,
                    kernelParams: own.kernelParams,
                    extra: own.extra,
                })
            }
            cudaGraphNodeType::cudaGraphNodeTypeMemcpy => copy(box_to_driver(&given.anon.memcpy.copyParams)),
            _ => Ok(recast(given)),
        }
    }
}

/// # Safety
/// As for `cuGraphAddNode`.
unsafe fn add(
    node: *mut CUgraphNode,
    graph: CUgraph,
    before: *const CUgraphNode,
    count: usize,
    mut raw: CUgraphNodeParams,
) -> Result {
    // SAFETY: the contract is that function's.
    checked(unsafe { graph_node::cuGraphAddNode(node, graph, before, null(), count, &mut raw) })
}

functions! {
    FUNCTIONS: declared;

    Context fn cudaGraphAddNode(
        node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, edges: *const cudaGraphEdgeData, count: usize,
        given: *mut cudaGraphNodeParams,
    ) {
        // SAFETY: both functions require the same, and the nodes that give results have the driver's layouts.
        unsafe {
            let mut raw = general(given)?;
            checked(graph_node::cuGraphAddNode(node, graph, before, edges.cast(), count, &mut raw))?;
            if matches!((*given).type_, cudaGraphNodeType::cudaGraphNodeTypeMemAlloc | cudaGraphNodeType::cudaGraphNodeTypeConditional) {
                given.write(recast(raw));
            }
        }
        Ok(())
    }

    Context fn cudaGraphNodeSetParams(node: CUgraphNode, given: *mut cudaGraphNodeParams) {
        // SAFETY: the runtime's API requires of the parameters what the driver's does. So it is for all that follow.
        unsafe { graph_node::set_params(node, &general(given)?) }
    }

    Context fn cudaGraphExecNodeSetParams(executable: CUgraphExec, node: CUgraphNode, given: *mut cudaGraphNodeParams) {
        // SAFETY: as above.
        unsafe { graph_exec::set_params(executable, node, &general(given)?) }
    }

    Context fn cudaGraphAddKernelNode(node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, count: usize, given: In<cudaKernelNodeParams>) {
        // SAFETY: as above.
        unsafe { add(node, graph, before, count, kernel(given.get()?)?) }
    }

    Context fn cudaGraphKernelNodeSetParams(node: CUgraphNode, given: In<cudaKernelNodeParams>) {
        // SAFETY: as above.
        unsafe { graph_node::set_params(node, &kernel(given.get()?)?) }
    }

    Context fn cudaGraphExecKernelNodeSetParams(executable: CUgraphExec, node: CUgraphNode, given: In<cudaKernelNodeParams>) {
        // SAFETY: as above.
        unsafe { graph_exec::set_params(executable, node, &kernel(given.get()?)?) }
    }

    Context fn cudaGraphAddMemcpyNode(node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, count: usize, given: In<cudaMemcpy3DParms>) {
        // SAFETY: as above.
        unsafe { add(node, graph, before, count, copy(box_to_driver(given.get()?))?) }
    }

    Context fn cudaGraphMemcpyNodeSetParams(node: CUgraphNode, given: In<cudaMemcpy3DParms>) {
        // SAFETY: as above.
        unsafe { graph_node::set_params(node, &copy(box_to_driver(given.get()?))?) }
    }

    Context fn cudaGraphExecMemcpyNodeSetParams(executable: CUgraphExec, node: CUgraphNode, given: In<cudaMemcpy3DParms>) {
        // SAFETY: as above.
        unsafe { graph_exec::set_params(executable, node, &copy(box_to_driver(given.get()?))?) }
    }

    Context fn cudaGraphAddMemcpyNode1D(
        node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, count: usize,
        to: *mut c_void, from: *const c_void, size: usize, kind: Kind,
    ) {
        // SAFETY: as above.
        unsafe { add(node, graph, before, count, copy_1d(to, from, size, kind)?) }
    }

    Context fn cudaGraphMemcpyNodeSetParams1D(node: CUgraphNode, to: *mut c_void, from: *const c_void, size: usize, kind: Kind) {
        // SAFETY: as above.
        unsafe { graph_node::set_params(node, &copy_1d(to, from, size, kind)?) }
    }

    Context fn cudaGraphExecMemcpyNodeSetParams1D(executable: CUgraphExec, node: CUgraphNode, to: *mut c_void, from: *const c_void, size: usize, kind: Kind) {
        // SAFETY: as above.
        unsafe { graph_exec::set_params(executable, node, &copy_1d(to, from, size, kind)?) }
    }

    Context fn cudaGraphAddMemcpyNodeToSymbol(
        node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, count: usize,
        symbol: *const c_void, from: *const c_void, size: usize, offset: usize, kind: Kind,
    ) {
        // SAFETY: as above.
        unsafe { add(node, graph, before, count, to_symbol(symbol, from, size, offset, kind)?) }
    }

    Context fn cudaGraphMemcpyNodeSetParamsToSymbol(node: CUgraphNode, symbol: *const c_void, from: *const c_void, size: usize, offset: usize, kind: Kind) {
        // SAFETY: as above.
        unsafe { graph_node::set_params(node, &to_symbol(symbol, from, size, offset, kind)?) }
    }

    Context fn cudaGraphExecMemcpyNodeSetParamsToSymbol(
        executable: CUgraphExec, node: CUgraphNode, symbol: *const c_void, from: *const c_void, size: usize, offset: usize, kind: Kind,
    ) {
        // SAFETY: as above.
        unsafe { graph_exec::set_params(executable, node, &to_symbol(symbol, from, size, offset, kind)?) }
    }

    Context fn cudaGraphAddMemcpyNodeFromSymbol(
        node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, count: usize,
        to: *mut c_void, symbol: *const c_void, size: usize, offset: usize, kind: Kind,
    ) {
        // SAFETY: as above.
        unsafe { add(node, graph, before, count, from_symbol(to, symbol, size, offset, kind)?) }
    }

    Context fn cudaGraphMemcpyNodeSetParamsFromSymbol(node: CUgraphNode, to: *mut c_void, symbol: *const c_void, size: usize, offset: usize, kind: Kind) {
        // SAFETY: as above.
        unsafe { graph_node::set_params(node, &from_symbol(to, symbol, size, offset, kind)?) }
    }

    Context fn cudaGraphExecMemcpyNodeSetParamsFromSymbol(
        executable: CUgraphExec, node: CUgraphNode, to: *mut c_void, symbol: *const c_void, size: usize, offset: usize, kind: Kind,
    ) {
        // SAFETY: as above.
        unsafe { graph_exec::set_params(executable, node, &from_symbol(to, symbol, size, offset, kind)?) }
    }

    Context fn cudaGraphKernelNodeGetParams(node: CUgraphNode, own: Out<cudaKernelNodeParams>) {
        let mut raw = CUDA_KERNEL_NODE_PARAMS::default();
        // SAFETY: the result has a place.
        checked(unsafe { graph_node::cuGraphKernelNodeGetParams(node, &mut raw) })?;
        own.set(cudaKernelNodeParams {
            func: registry::address_of(raw.func).unwrap_or(raw.func.0),
            gridDim: dim3 { x: raw.gridDimX, y: raw.gridDimY, z: raw.gridDimZ },
            blockDim: dim3 { x: raw.blockDimX, y: raw.blockDimY, z: raw.blockDimZ },
            sharedMemBytes: raw.sharedMemBytes,
            kernelParams: raw.kernelParams,
            extra: raw.extra,
        })
    }

    Context fn cudaGraphMemcpyNodeGetParams(node: CUgraphNode, own: Out<cudaMemcpy3DParms>) {
        let mut raw = CUDA_MEMCPY3D::default();
        // SAFETY: the result has a place.
        checked(unsafe { graph_node::cuGraphMemcpyNodeGetParams(node, &mut raw) })?;
        own.set(box_from_driver(&raw)?)
    }
}
