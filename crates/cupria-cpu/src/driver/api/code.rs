//! Libraries, modules, kernels and functions.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use cupria_sys::driver::{
    CUdevice, CUdeviceptr, CUfunc_cache, CUfunction, CUfunction_attribute, CUfunctionLoadingState,
    CUjit_option, CUkernel, CUlibrary, CUlibraryOption, CUmodule, CUmoduleLoadingMode, CUresult,
};

use crate::driver::call::{In, Out, Result, ensure, entry_points};
use crate::driver::code::image::{self, Code};
use crate::driver::code::module::{ForeignLibrary, Function, Kernel, Library, Module};
use crate::driver::device::context::{self, Context};
use crate::driver::device::preferences::cache_split;
use crate::driver::graph::capture;
use crate::driver::handles::{self, Handle, Object};
use crate::driver::memory::location::ordinal;

fn insert_library(code: Result<Code>) -> Result<CUlibrary> {
    Ok(CUlibrary(match code {
        Err(refusal) if refusal.status == CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => {
            handles::insert(Arc::new(ForeignLibrary(refusal)), 0)
        }
        code => handles::insert(Library::new(code?), 0),
    }))
}

fn load_module(load: impl FnOnce() -> Result<Code>) -> Result<CUmodule> {
    let context = Context::usable()?;
    let parent = context.primary_or_self().handle;
    Ok(CUmodule(handles::insert(Arc::new(Module::new(Library::new(load()?), context)?), parent)))
}

/// As on a GPU, this first waits for all work, whatever code that runs.
fn unload<T: Object>(handle: Handle) -> Result {
    handles::get::<T>(handle)?;
    capture::refuse_unless_relaxed("unloading code")?;
    context::after_all_work(|| handles::remove_with_members::<T>(handle).map(drop))
}

/// Writes the handles of the library's first `room` kernels.
///
/// # Safety
/// `handles` must be null, or have that room.
unsafe fn enumerate(
    library: &Library,
    handles: *mut Handle,
    room: u32,
    find: impl Fn(&str) -> Result<Handle>,
) -> Result {
    ensure!(!handles.is_null() || room == 0, CUDA_ERROR_INVALID_VALUE, "the array is null");
    for (index, name) in library.kernel_names().take(room as usize).enumerate() {
        // SAFETY: the contract gives room for `room` handles, and the array is not null.
        unsafe { handles.add(index).write(find(name)?) };
    }
    Ok(())
}

fn variable(module: Handle, name: &In<c_char>, address: Out<CUdeviceptr>, size: Out<usize>) -> Result {
    let found = handles::get::<Module>(module)?.variable(&name.text()?)?;
    address.set_if_wanted(found.0);
    size.set_if_wanted(found.1);
    Ok(())
}

pub fn function(handle: CUfunction) -> Result<Arc<Function>> {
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
        library.make(|| insert_library(unsafe { image::load(image) }))
    }

    Work fn cuLibraryLoadFromFile(
        library: Out<CUlibrary>,
        path: In<c_char>,
        _jit_options: *mut CUjit_option, _jit_values: *mut *mut c_void, _jit_count: u32,
        _options: *mut CUlibraryOption, _values: *mut *mut c_void, _count: u32,
    ) {
        library.make(|| insert_library(image::from_bytes(&path.read_file()?)))
    }

    Work fn cuLibraryGetKernelCount(count: Out<u32>, library: CUlibrary) {
        count.set(Library::get(library.0)?.kernel_names().len() as u32)
    }

    Work fn cuLibraryEnumerateKernels(kernels: *mut CUkernel, room: u32, library: CUlibrary) {
        // SAFETY: the caller gives the room.
        unsafe { enumerate(&*Library::get(library.0)?, kernels.cast(), room, |name| Library::kernel(library.0, name)) }
    }

    Work fn cuLibraryGetManaged(address: Out<CUdeviceptr>, size: Out<usize>, library: CUlibrary, name: In<c_char>) {
        let text = name.text()?;
        ensure!(Library::get(library.0)?.has_managed(&text), CUDA_ERROR_NOT_FOUND, "no managed variable is named {text}");
        variable(Library::module(library.0, Context::usable()?)?, &name, address, size)
    }

    Undo fn cuLibraryUnload(library: CUlibrary) {
        match handles::get::<ForeignLibrary>(library.0) {
            Ok(_) => unload::<ForeignLibrary>(library.0),
            Err(_) => unload::<Library>(library.0),
        }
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

    Work fn cuKernelGetLibrary(library: Out<CUlibrary>, kernel: CUkernel) {
        library.set(CUlibrary(handles::get::<Kernel>(kernel.0)?.library_handle as Handle))
    }

    // A cache configuration is only a hint, and cannot be read back.
    Work fn cuKernelSetCacheConfig(kernel: CUkernel, split: CUfunc_cache, device: CUdevice) {
        handles::get::<Kernel>(kernel.0).and(ordinal(device)).and(cache_split(split)).map(drop)
    }

    Work fn cuFuncSetCacheConfig(handle: CUfunction, split: CUfunc_cache) {
        function(handle).and(cache_split(split)).map(drop)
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
        module.make(|| load_module(|| unsafe { image::load(image) }))
    }

    Work fn cuModuleLoadDataEx(
        module: Out<CUmodule>,
        image: *const c_void,
        _count: u32,
        _options: *mut CUjit_option,
        _values: *mut *mut c_void,
    ) {
        // SAFETY: the caller gives a whole image.
        module.make(|| load_module(|| unsafe { image::load(image) }))
    }

    Work fn cuModuleLoadFatBinary(module: Out<CUmodule>, image: *const c_void) {
        // SAFETY: the caller gives a whole image.
        module.make(|| load_module(|| unsafe { image::load(image) }))
    }

    Work fn cuModuleLoad(module: Out<CUmodule>, path: In<c_char>) {
        module.make(|| load_module(|| image::from_bytes(&path.read_file()?)))
    }

    Early fn cuModuleGetLoadingMode(mode: Out<CUmoduleLoadingMode>) {
        mode.set(CUmoduleLoadingMode::CU_MODULE_EAGER_LOADING)
    }

    Work fn cuModuleGetFunctionCount(count: Out<u32>, module: CUmodule) {
        count.set(handles::get::<Module>(module.0)?.library.kernel_names().len() as u32)
    }

    Work fn cuModuleEnumerateFunctions(functions: *mut CUfunction, room: u32, module: CUmodule) {
        let found = handles::get::<Module>(module.0)?;
        // SAFETY: the caller gives the room.
        unsafe { enumerate(&found.library, functions.cast(), room, |name| Module::function(module.0, name)) }
    }

    Undo fn cuModuleUnload(module: CUmodule) {
        unload::<Module>(module.0)
    }

    Work fn cuModuleGetFunction(function: Out<CUfunction>, module: CUmodule, name: In<c_char>) {
        function.set(CUfunction(Module::function(module.0, &name.text()?)?))
    }

    Work fn cuModuleGetGlobal(address: Out<CUdeviceptr>, size: Out<usize>, module: CUmodule, name: In<c_char>) {
        variable(module.0, &name, address, size)
    }

    Work fn cuFuncGetName(name: Out<*const c_char>, handle: CUfunction) {
        name.set(function(handle)?.kernel.c_name().as_ptr())
    }

    Work fn cuFuncGetModule(module: Out<CUmodule>, handle: CUfunction) {
        module.set(CUmodule(function(handle)?.module_handle as Handle))
    }

    // Loading is eager, so a function that can be found is loaded.
    Work fn cuFuncLoad(handle: CUfunction) {
        function(handle).map(drop)
    }

    Work fn cuFuncIsLoaded(state: Out<CUfunctionLoadingState>, handle: CUfunction) {
        function(handle).and_then(|_| state.set(CUfunctionLoadingState::CU_FUNCTION_LOADING_STATE_LOADED))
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
}
