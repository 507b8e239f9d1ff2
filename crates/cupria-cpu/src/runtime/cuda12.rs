//! The functions of libcudart 12 that CUDA 13 has changed or dropped.

use std::ffi::{c_char, c_void};
use std::ptr::null;

use cupria_sys::driver::{
    CUdevice_attribute as A, CUgraph, CUgraphNode, CUmem_advise, CUresult, CUstream,
    CUstreamCaptureStatus as Status,
};
use cupria_sys::runtime::cuda12::{SYMBOLS, cudaDeviceProp};
use cupria_sys::runtime::{cudaDriverEntryPointQueryResult, cudaGraphNodeParams, cudaLaunchConfig_t, dim3};

use super::call::{functions, refuse};
use super::{device, graph_node, launch, properties};
use crate::driver::api::device::attribute_of;
use crate::driver::api::{capture, managed, older};
use crate::driver::call::{In, Out, Result, checked};
use crate::driver::device::context::Context;
use crate::driver::device::settings;
use crate::driver::work::kernel_call::Shape;

const VERSION: i32 = 12090;

/// The function of CUDA 13 that has this symbol's signature, if any has.
pub fn name_in_cuda_13(symbol: &str) -> Option<&str> {
    let is = |name: &std::ffi::CStr| name.to_bytes() == symbol.as_bytes();
    match SYMBOLS.iter().find(|(_, serving)| serving.iter().any(|name| is(name))) {
        Some((name, _)) => name.to_str().ok(),
        None => Some(symbol).filter(|_| !SYMBOLS.iter().any(|(name, _)| is(name))),
    }
}

fn properties_of(device: i32) -> Result<cudaDeviceProp> {
    Ok(cudaDeviceProp {
        clockRate: attribute_of(device, A::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
        deviceOverlap: attribute_of(device, A::CU_DEVICE_ATTRIBUTE_GPU_OVERLAP)?,
        maxTexture1DLinear: attribute_of(device, A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH)?,
        ..(&properties::of(device)?).into()
    })
}

/// CUDA 12 has a status of its own for a grid or a block that no kernel could have.
///
/// # Safety
/// As for [`launch::launch`].
unsafe fn launch(
    kernel: *const c_void,
    shape: Shape,
    arguments: *mut *mut c_void,
    stream: CUstream,
) -> Result {
    // SAFETY: the contract is that function's.
    unsafe { launch::launch(kernel, shape, arguments, stream) }.map_err(|failure| {
        let is_shape = failure.status == CUresult::CUDA_ERROR_INVALID_VALUE && !shape.fits_the_device();
        if is_shape { refuse!(cudaErrorInvalidConfiguration, "{}", failure.detail) } else { failure }
    })
}

functions! {
    FUNCTIONS: undeclared;

    Driver fn cudaRuntimeGetVersion(version: Out<i32>) {
        version.set(VERSION)
    }

    Driver fn cudaGetDeviceProperties_v2(properties: Out<cudaDeviceProp>, device: i32) {
        properties.make(|| properties_of(device))
    }

    Driver fn cudaChooseDevice(device: Out<i32>, wanted: In<cudaDeviceProp>) {
        wanted.get().and_then(|_| device.set(0))
    }

    Driver fn cudaThreadExit() {
        device::reset()
    }

    Context fn cudaThreadSynchronize() {
        Context::current()?.sync()
    }

    Context fn __cudaLaunchKernel(kernel: *const c_void, grid: dim3, block: dim3, arguments: *mut *mut c_void, shared: usize, stream: CUstream) {
        // SAFETY: nvcc's code passes each argument.
        unsafe { launch(kernel, launch::shape(grid, block, shared), arguments, stream) }
    }

    Context fn cudaLaunchKernel(kernel: *const c_void, grid: dim3, block: dim3, arguments: *mut *mut c_void, shared: usize, stream: CUstream) {
        // SAFETY: each function here requires of its pointers what the one that it calls does.
        unsafe { launch(kernel, launch::shape(grid, block, shared), arguments, stream) }
    }

    Context fn cudaLaunchCooperativeKernel(kernel: *const c_void, grid: dim3, block: dim3, arguments: *mut *mut c_void, shared: usize, stream: CUstream) {
        // SAFETY: as above.
        unsafe { launch(kernel, Shape { is_cooperative: true, ..launch::shape(grid, block, shared) }, arguments, stream) }
    }

    Context fn cudaLaunchKernelExC(config: In<cudaLaunchConfig_t>, kernel: *const c_void, arguments: *mut *mut c_void) {
        // SAFETY: as above.
        unsafe { launch(kernel, launch::shape_of(config.get()?)?, arguments, config.get()?.stream) }
    }

    Driver fn cudaGetDriverEntryPoint(name: *const c_char, address: *mut *mut c_void, flags: u64, status: *mut cudaDriverEntryPointQueryResult) {
        // SAFETY: as above.
        unsafe { device::entry_point(name, address, VERSION.min(settings::get()?.driver_version), flags, status) }
    }

    Context fn cudaMemAdvise(address: u64, size: usize, advice: CUmem_advise, device: i32) {
        // SAFETY: as above.
        checked(unsafe { managed::cuMemAdvise_v1(address, size, advice, device) })
    }

    Context fn cudaMemPrefetchAsync(address: u64, size: usize, device: i32, stream: CUstream) {
        // SAFETY: as above.
        checked(unsafe { managed::cuMemPrefetchAsync_v1(address, size, device, stream) })
    }

    Context fn cudaStreamGetCaptureInfo(stream: CUstream, status: *mut Status, id: *mut u64) {
        // SAFETY: as above.
        checked(unsafe { capture::cuStreamGetCaptureInfo_v1(stream, status, id) })
    }

    Context fn cudaStreamGetCaptureInfo_v2(
        stream: CUstream, status: *mut Status, id: *mut u64, graph: *mut CUgraph, before: *mut *const CUgraphNode, count: *mut usize,
    ) {
        // SAFETY: as above.
        checked(unsafe { capture::cuStreamGetCaptureInfo_v2(stream, status, id, graph, before, count) })
    }

    Context fn cudaStreamUpdateCaptureDependencies(stream: CUstream, before: *mut CUgraphNode, count: usize, flags: u32) {
        // SAFETY: as above.
        checked(unsafe { older::cuStreamUpdateCaptureDependencies_v1(stream, before, count, flags) })
    }

    Context fn cudaGraphGetEdges(graph: CUgraph, from: *mut CUgraphNode, to: *mut CUgraphNode, count: *mut usize) {
        // SAFETY: as above.
        checked(unsafe { older::cuGraphGetEdges_v1(graph, from, to, count) })
    }

    Context fn cudaGraphNodeGetDependencies(node: CUgraphNode, nodes: *mut CUgraphNode, count: *mut usize) {
        // SAFETY: as above.
        checked(unsafe { older::cuGraphNodeGetDependencies_v1(node, nodes, count) })
    }

    Context fn cudaGraphNodeGetDependentNodes(node: CUgraphNode, nodes: *mut CUgraphNode, count: *mut usize) {
        // SAFETY: as above.
        checked(unsafe { older::cuGraphNodeGetDependentNodes_v1(node, nodes, count) })
    }

    Context fn cudaGraphAddDependencies(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, count: usize) {
        // SAFETY: as above.
        checked(unsafe { older::cuGraphAddDependencies_v1(graph, from, to, count) })
    }

    Context fn cudaGraphRemoveDependencies(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, count: usize) {
        // SAFETY: as above.
        checked(unsafe { older::cuGraphRemoveDependencies_v1(graph, from, to, count) })
    }

    Context fn cudaGraphAddNode(node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, count: usize, given: *mut cudaGraphNodeParams) {
        // SAFETY: as above.
        checked(CUresult(unsafe { graph_node::cudaGraphAddNode(node, graph, before, null(), count, given) }.0))
    }
}
