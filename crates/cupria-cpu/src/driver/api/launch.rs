//! Launches.

use std::ffi::c_void;

use cupria_sys::driver::{CUfunction, CUlaunchConfig, CUstream};

use crate::driver::call::{In, Result, ensure, entry_points};
use crate::driver::device::context::Stream;
use crate::driver::graph::action::Action;
use crate::driver::graph::capture;
use crate::driver::work::conditions::Conditions;
use crate::driver::work::kernel_call::{KernelCall, Shape};

/// # Safety
/// As for [`KernelCall::new`].
pub unsafe fn launch(
    handle: CUfunction,
    shape: Shape,
    stream: CUstream,
    pointers: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Result {
    let stream = Stream::usable(stream)?;
    // SAFETY: the contract is that of this call.
    let call = unsafe { KernelCall::new(handle, stream.context.clone(), shape, pointers, extra) }
        .map_err(|failure| capture::break_with(&stream, failure))?;
    let is_same_context = call.context().id == stream.context.primary_or_self().id;
    ensure!(
        is_same_context,
        CUDA_ERROR_INVALID_HANDLE,
        "the function and the stream are of different contexts"
    );
    if capture::add(&stream, || Ok(Action::Kernel(call.clone())))? {
        return Ok(());
    }
    let stop = stream.context.stop_flag();
    stream.run(move |context| call.run(context, &stop, &Conditions::default())).map(drop)
}

entry_points! {
    Work fn cuLaunchKernel(
        function: CUfunction,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        shared: u32,
        stream: CUstream,
        pointers: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) {
        let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], shared, ..Shape::default() };
        // SAFETY: the caller gives the kernel's arguments.
        unsafe { launch(function, shape, stream, pointers, extra) }
    }

    Work fn cuLaunchCooperativeKernel(
        function: CUfunction,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        shared: u32,
        stream: CUstream,
        pointers: *mut *mut c_void,
    ) {
        let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], shared, is_cooperative: true, ..Shape::default() };
        // SAFETY: the caller gives the kernel's arguments.
        unsafe { launch(function, shape, stream, pointers, std::ptr::null_mut()) }
    }

    Work fn cuLaunchKernelEx(config: In<CUlaunchConfig>, function: CUfunction, pointers: *mut *mut c_void, extra: *mut *mut c_void) {
        let config = config.get()?;
        // SAFETY: the caller gives the attributes, each with the value that its id names, and the arguments.
        unsafe { launch(function, Shape::of(config)?, config.hStream, pointers, extra) }
    }
}
