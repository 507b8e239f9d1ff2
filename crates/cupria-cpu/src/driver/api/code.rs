//! Libraries, modules, kernels and functions, and their occupancy.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use cupria_sys::driver::{
    CUdevice, CUdeviceptr, CUfunction, CUfunction_attribute, CUjit_option, CUkernel, CUlibrary,
    CUlibraryOption, CUmodule, CUoccupancyB2DSize,
};

use crate::driver::attributes::{MULTIPROCESSORS, SHARED_PER_MULTIPROCESSOR};
use crate::driver::call::{In, Out, Result, ensure, entry_points};
use crate::driver::context::Context;
use crate::driver::handles::{self, Handle};
use crate::driver::image;
use crate::driver::location::ordinal;
use crate::driver::module::{Function, Kernel, Library, Module};

/// # Safety
/// As for [`image::load`].
unsafe fn load_module(image: *const c_void) -> Result<CUmodule> {
    let context = Context::usable()?;
    let parent = context.handle;
    // SAFETY: the caller vouches for the image.
    let library = Library::new(unsafe { image::load(image) }?);
    Ok(CUmodule(handles::insert(Arc::new(Module::new(library, context)?), parent)))
}

fn variable(module: Handle, name: &In<c_char>, address: Out<CUdeviceptr>, size: Out<usize>) -> Result {
    let found = handles::get::<Module>(module)?.variable(&name.text()?)?;
    address.set_if_wanted(found.0);
    size.set_if_wanted(found.1);
    Ok(())
}

fn function(handle: CUfunction) -> Result<Arc<Function>> {
    Function::find(handle.0, Context::current()?)
}

fn parameter(kernel: &Kernel, index: usize, offset: Out<usize>, size: Out<usize>) -> Result {
    let found = kernel.parameter(index)?;
    size.set_if_wanted(found.1);
    offset.set(found.0)
}

entry_points! {
    Work fn cuLibraryLoadData(
        library: Out<CUlibrary>,
        image: *const c_void,
        _jit_options: *mut CUjit_option,
        _jit_values: *mut *mut c_void,
        _jit_count: u32,
        _options: *mut CUlibraryOption,
        _values: *mut *mut c_void,
        _count: u32,
    ) {
        // SAFETY: the caller gives a whole image.
        library.make(|| Ok(CUlibrary(handles::insert(Library::new(unsafe { image::load(image) }?), 0))))
    }

    Undo fn cuLibraryUnload(library: CUlibrary) {
        handles::remove_family::<Library>(library.0).map(drop)
    }

    Work fn cuLibraryGetKernel(kernel: Out<CUkernel>, library: CUlibrary, name: In<c_char>) {
        kernel.set(CUkernel(Library::kernel(library.0, &name.text()?)?))
    }

    Work fn cuLibraryGetModule(module: Out<CUmodule>, library: CUlibrary) {
        module.set(CUmodule(Library::module(library.0, Context::usable()?)?))
    }

    Work fn cuLibraryGetGlobal(address: Out<CUdeviceptr>, size: Out<usize>, library: CUlibrary, name: In<c_char>) {
        variable(Library::module(library.0, Context::usable()?)?, &name, address, size)
    }

    Work fn cuKernelGetFunction(function: Out<CUfunction>, kernel: CUkernel) {
        function.set(CUfunction(handles::get::<Kernel>(kernel.0)?.function(Context::usable()?)?))
    }

    Work fn cuKernelGetName(name: Out<*const c_char>, kernel: CUkernel) {
        name.set(handles::get::<Kernel>(kernel.0)?.c_name().as_ptr())
    }

    Work fn cuKernelGetParamInfo(kernel: CUkernel, index: usize, offset: Out<usize>, size: Out<usize>) {
        Context::current()?;
        parameter(&*handles::get(kernel.0)?, index, offset, size)
    }

    Work fn cuKernelGetAttribute(value: Out<i32>, attribute: CUfunction_attribute, kernel: CUkernel, device: CUdevice) {
        value.set(handles::get::<Kernel>(kernel.0)?.attribute(attribute, ordinal(device)?)?)
    }

    Work fn cuKernelSetAttribute(attribute: CUfunction_attribute, value: i32, kernel: CUkernel, device: CUdevice) {
        handles::get::<Kernel>(kernel.0)?.set_attribute(attribute, value, ordinal(device)?)
    }

    Work fn cuModuleLoadData(module: Out<CUmodule>, image: *const c_void) {
        // SAFETY: the caller gives a whole image.
        module.make(|| unsafe { load_module(image) })
    }

    Work fn cuModuleLoadDataEx(
        module: Out<CUmodule>,
        image: *const c_void,
        _count: u32,
        _options: *mut CUjit_option,
        _values: *mut *mut c_void,
    ) {
        // SAFETY: the caller gives a whole image.
        module.make(|| unsafe { load_module(image) })
    }

    Undo fn cuModuleUnload(module: CUmodule) {
        handles::remove_family::<Module>(module.0).map(drop)
    }

    Work fn cuModuleGetFunction(function: Out<CUfunction>, module: CUmodule, name: In<c_char>) {
        function.set(CUfunction(Module::function(module.0, &name.text()?)?))
    }

    Work fn cuModuleGetGlobal(address: Out<CUdeviceptr>, size: Out<usize>, module: CUmodule, name: In<c_char>) {
        variable(module.0, &name, address, size)
    }

    Work fn cuFuncGetParamInfo(handle: CUfunction, index: usize, offset: Out<usize>, size: Out<usize>) {
        parameter(&function(handle)?.kernel, index, offset, size)
    }

    Work fn cuFuncGetAttribute(value: Out<i32>, attribute: CUfunction_attribute, handle: CUfunction) {
        let function = function(handle)?;
        value.set(function.kernel.attribute(attribute, function.device())?)
    }

    Work fn cuFuncSetAttribute(handle: CUfunction, attribute: CUfunction_attribute, value: i32) {
        let function = function(handle)?;
        function.kernel.set_attribute(attribute, value, function.device())
    }

    Work fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: Out<i32>, handle: CUfunction, threads: i32, shared: usize) {
        ensure!(threads > 0, CUDA_ERROR_INVALID_VALUE, "a block needs a thread");
        blocks.set(function(handle)?.resident_blocks(threads as u32, shared) as i32)
    }

    Work fn cuOccupancyMaxPotentialBlockSize(
        grid: Out<i32>,
        block: Out<i32>,
        handle: CUfunction,
        shared_for: CUoccupancyB2DSize,
        shared: usize,
        limit: i32,
    ) {
        ensure!(limit >= 0, CUDA_ERROR_INVALID_VALUE, "the limit is negative");
        let function = function(handle)?;
        let largest = function.kernel.max_threads().min(if limit == 0 { u32::MAX } else { limit as u32 });
        // SAFETY: the caller gave the function for this purpose.
        let shared = |threads: u32| shared_for.map_or(shared, |shared_for| unsafe { shared_for(threads as i32) });
        let shapes = (32..largest).step_by(32).chain([largest]).map(|threads| (function.resident_blocks(threads, shared(threads)), threads));
        let (blocks, threads) = shapes.filter(|&(blocks, _)| blocks > 0).max_by_key(|(blocks, threads)| blocks * threads).unwrap_or((0, 0));
        grid.set((blocks * MULTIPROCESSORS) as i32)?;
        block.set(threads as i32)
    }

    Work fn cuOccupancyAvailableDynamicSMemPerBlock(shared: Out<usize>, handle: CUfunction, blocks: i32, threads: i32) {
        let function = function(handle)?;
        let fits = blocks > 0 && threads > 0 && blocks as u32 <= function.resident_blocks(threads as u32, 0);
        ensure!(fits, CUDA_ERROR_INVALID_VALUE, "{blocks} blocks of {threads} threads do not fit in a multiprocessor");
        let share = (SHARED_PER_MULTIPROCESSOR / blocks as usize).saturating_sub(function.kernel.info().static_shared);
        shared.set(share.min(function.kernel.max_dynamic_shared(function.device())))
    }
}
