//! The runtime API, on top of the driver. Its streams, events, arrays, graphs and pools are the driver's own.
//!
//! It adds three things to the driver:
//!
//! 1. A current device for each thread, whose primary context starts at first use ([`context`]).
//! 2. The last error of each thread ([`call`]).
//! 3. The kernels and variables that nvcc's code registers, by their addresses on the host ([`registry`]).
//!
//! The other modules have the functions, by subject, with CUDA 13's signatures. [`cuda12`] has those that differ there.

#![allow(non_snake_case, reason = "the functions have the runtime's names")]
#![allow(clippy::too_many_arguments, reason = "and its signatures")]

mod array;
pub mod call;
mod context;
mod copy;
mod cuda12;
mod device;
mod graph;
mod graph_node;
mod launch;
mod memory;
mod properties;
mod registry;
mod stream;
mod texture;

use std::ffi::c_void;
use std::ptr::NonNull;

use self::call::Function;

const TABLES: &[&[Function]] = &[
    array::FORWARDED,
    array::FUNCTIONS,
    array::PLAIN,
    call::ERRORS,
    copy::FORWARDED,
    copy::FUNCTIONS,
    device::FORWARDED,
    device::FUNCTIONS,
    graph::FORWARDED,
    graph::FUNCTIONS,
    graph_node::FUNCTIONS,
    launch::FOR_NVCC,
    launch::FORWARDED,
    launch::FUNCTIONS,
    memory::FORWARDED,
    memory::FUNCTIONS,
    properties::FUNCTIONS,
    registry::FOR_NVCC,
    stream::FORWARDED,
    stream::FUNCTIONS,
    texture::FUNCTIONS,
];

fn find<'a>(tables: &[&'a [Function]], name: &str) -> Option<&'a Function> {
    tables.iter().copied().flatten().find(|function| function.name == name)
}

/// The function that libcudart of this version exports as `symbol`.
pub fn resolve(symbol: &str, version: i32, is_per_thread: bool) -> Option<NonNull<c_void>> {
    let function = match version / 1000 {
        12 => find(&[cuda12::FUNCTIONS], symbol).or_else(|| find(TABLES, cuda12::name_in_cuda_13(symbol)?)),
        _ => find(TABLES, symbol),
    }?;
    NonNull::new(if is_per_thread { function.per_thread } else { function.plain }.cast_mut().cast())
}

// Pointers to these pass between the runtime and the driver as they are.
const _: () = {
    use cupria_sys::driver::*;
    use cupria_sys::runtime::*;

    macro_rules! same_size {
        ($($own:ty = $drivers:ty),*) => { $(assert!(size_of::<$own>() == size_of::<$drivers>());)* };
    }
    same_size!(
        cudaGraphEdgeData = CUgraphEdgeData,
        cudaGraphExecUpdateResultInfo = CUgraphExecUpdateResultInfo,
        cudaGraphInstantiateParams = CUDA_GRAPH_INSTANTIATE_PARAMS,
        cudaGraphNodeParams = CUgraphNodeParams,
        cudaHostNodeParams = CUDA_HOST_NODE_PARAMS,
        cudaIpcEventHandle_t = CUipcEventHandle,
        cudaLaunchAttribute = CUlaunchAttribute,
        cudaMemAccessDesc = CUmemAccessDesc,
        cudaMemAllocNodeParams = CUDA_MEM_ALLOC_NODE_PARAMS,
        cudaMemLocation = CUmemLocation,
        cudaMemPoolProps = CUmemPoolProps,
        cudaMemPoolPtrExportData = CUmemPoolPtrExportData,
        cudaMemcpyAttributes = CUmemcpyAttributes,
        cudaMemsetParams = CUDA_MEMSET_NODE_PARAMS
    );
};
