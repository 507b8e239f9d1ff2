//! Launches, the attributes of functions, occupancy and libraries.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use cupria_sys::driver::{
    CUfunc_cache, CUfunction, CUfunction_attribute as Attribute, CUkernel, CUlaunchConfig, CUresult, CUstream,
};
use cupria_sys::runtime::{
    cudaFuncAttribute, cudaFuncAttributes, cudaFuncCache, cudaLaunchConfig_t, cudaSharedMemConfig, dim3,
};
use smallvec::SmallVec;

use super::call::{forwarded, functions, refuse};
use super::registry;
use crate::driver::api::{self, code, occupancy};
use crate::driver::call::{Failure, In, Out, Result, checked, ensure};
use crate::driver::code::module::Kernel;
use crate::driver::device::context::{Context, Stream};
use crate::driver::handles;
use crate::driver::work::kernel_call::Shape;
use crate::driver::work::reports;

type Configuration = (dim3, dim3, usize, CUstream);

thread_local! {
    /// What stands between `<<<` and `>>>`. An argument of one launch may make another. It has no destructor, so that a
    /// program's static destructors can launch kernels.
    static CONFIGURATIONS: ManuallyDrop<RefCell<SmallVec<[Configuration; 4]>>> =
        const { ManuallyDrop::new(RefCell::new(SmallVec::new_const())) };
    /// Whether the next launch was written with `<<<>>>`.
    static IS_BRACKETED: Cell<bool> = const { Cell::new(false) };
}

/// The driver's handle for a `__global__` function, or for a `cudaKernel_t`, which is one already.
pub fn function(given: *const c_void) -> Result<CUfunction> {
    if given.is_null() {
        return Err(refuse!(cudaErrorInvalidDeviceFunction, "the kernel is null"));
    }
    Ok(CUfunction(registry::kernel(given)?.map_or(given.cast_mut(), |kernel| kernel.0)))
}

fn registered(given: *const c_void) -> Result<CUkernel> {
    registry::kernel(given)?
        .ok_or_else(|| refuse!(cudaErrorInvalidDeviceFunction, "{given:p} is not a __global__ function"))
}

pub fn shape(grid: dim3, block: dim3, shared: usize) -> Shape {
    let shared = shared.try_into().unwrap_or(u32::MAX);
    Shape { grid: [grid.x, grid.y, grid.z], block: [block.x, block.y, block.z], shared, ..Shape::default() }
}

fn config_to_driver(given: &cudaLaunchConfig_t) -> CUlaunchConfig {
    let Shape { grid, block, shared, .. } = shape(given.gridDim, given.blockDim, given.dynamicSmemBytes);
    let mut raw = CUlaunchConfig { sharedMemBytes: shared, hStream: given.stream, ..Default::default() };
    [raw.gridDimX, raw.gridDimY, raw.gridDimZ] = grid;
    [raw.blockDimX, raw.blockDimY, raw.blockDimZ] = block;
    (raw.attrs, raw.numAttrs) = (given.attrs.cast(), given.numAttrs);
    raw
}

/// # Safety
/// The attributes must be there, each with the value that its id names.
pub unsafe fn shape_of(config: &cudaLaunchConfig_t) -> Result<Shape> {
    // SAFETY: the contract gives the attributes, which have the driver's layout.
    unsafe { Shape::of(&config_to_driver(config)) }
}

/// Runs `launch`, and sees to it that the user learns of a failure that the program may not show.
fn reporting(kernel: *const c_void, launch: impl FnOnce() -> Result) -> Result {
    use CUresult as R;
    let is_bracketed = IS_BRACKETED.take();
    launch().inspect_err(|Failure { status, detail }| match *status {
        // A GPU would have run it.
        R::CUDA_ERROR_NOT_SUPPORTED | R::CUDA_ERROR_NO_BINARY_FOR_GPU | R::CUDA_ERROR_INVALID_PTX => {
            reports::record_or_say(detail);
        }
        // `<<<>>>` returns nothing. A fault has been reported already.
        _ if is_bracketed && Context::usable().is_ok() => {
            let name =
                function(kernel).and_then(code::function).map(|function| function.kernel.info().name.clone());
            let message = format!(
                "a launch of `{}` failed, and the program never asked for the error: {detail}",
                name.unwrap_or_default()
            );
            reports::UNCHECKED_CALL.lock().get_or_insert(message);
        }
        _ => {}
    })
}

/// # Safety
/// `arguments` must be null, or point to each of the kernel's arguments.
pub unsafe fn launch(
    kernel: *const c_void,
    shape: Shape,
    arguments: *mut *mut c_void,
    stream: CUstream,
) -> Result {
    reporting(kernel, || {
        let device = Stream::usable(stream)?.context.device;
        let current = Context::usable()?.device;
        ensure!(
            device == current,
            CUDA_ERROR_INVALID_HANDLE,
            "the stream belongs to device {device}, and the current device is {current}"
        );
        // SAFETY: the contract gives the arguments.
        unsafe { api::launch::launch(function(kernel)?, shape, stream, arguments, null_mut()) }
    })
}

fn attributes_of(kernel: *const c_void) -> Result<cudaFuncAttributes> {
    let function = code::function(function(kernel)?)?;
    let get = |attribute| function.kernel.attribute(attribute, function.device());
    Ok(cudaFuncAttributes {
        sharedSizeBytes: get(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize,
        constSizeBytes: get(Attribute::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES)? as usize,
        localSizeBytes: get(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as usize,
        maxThreadsPerBlock: get(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        numRegs: get(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
        ptxVersion: get(Attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION)?,
        binaryVersion: get(Attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION)?,
        maxDynamicSharedSizeBytes: get(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
        preferredShmemCarveout: get(Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)?,
        clusterDimMustBeSet: get(Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)?,
        requiredClusterWidth: get(Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)?,
        requiredClusterHeight: get(Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?,
        requiredClusterDepth: get(Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?,
        clusterSchedulingPolicyPreference: get(
            Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
        )?,
        nonPortableClusterSizeAllowed: get(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)?,
        ..Default::default()
    })
}

/// The numbers are the driver's up to 15.
fn attribute_to_driver(attribute: cudaFuncAttribute) -> Result<Attribute> {
    match attribute {
        cudaFuncAttribute::cudaFuncAttributeSharedMemoryMode => {
            Ok(Attribute::CU_FUNC_ATTRIBUTE_SHARED_MEMORY_MODE)
        }
        _ if attribute.name().is_some() => Ok(Attribute(attribute.0)),
        _ => Err(refuse!(cudaErrorInvalidValue, "{attribute:?} is not an attribute that can be set")),
    }
}

forwarded! {
    Context cudaLibraryLoadData(library, image, jit_options, jit_values, jit_count, options, values, count) =>
        code::cuLibraryLoadData(library, image, jit_options, jit_values, jit_count, options, values, count);
    Context cudaLibraryLoadFromFile(library, path, jit_options, jit_values, jit_count, options, values, count) =>
        code::cuLibraryLoadFromFile(library, path, jit_options, jit_values, jit_count, options, values, count);
    Release cudaLibraryUnload(library) => code::cuLibraryUnload(library);
    Context cudaLibraryGetKernel(kernel, library, name) => code::cuLibraryGetKernel(kernel, library, name);
    Context cudaLibraryGetGlobal(address, size, library, name) => code::cuLibraryGetGlobal(address, size, library, name);
    Context cudaLibraryGetManaged(address, size, library, name) => code::cuLibraryGetManaged(address, size, library, name);
    Context cudaLibraryGetKernelCount(count, library) => code::cuLibraryGetKernelCount(count, library);
    Context cudaLibraryEnumerateKernels(kernels, room, library) => code::cuLibraryEnumerateKernels(kernels, room, library);
}

functions! {
    FOR_NVCC: undeclared;

    Driver fn __cudaPushCallConfiguration(grid: dim3, block: dim3, shared: usize, stream: CUstream) {
        CONFIGURATIONS.with(|all| all.borrow_mut().push((grid, block, shared, stream)));
        Ok(())
    }

    Driver fn __cudaPopCallConfiguration(grid: Out<dim3>, block: Out<dim3>, shared: Out<usize>, stream: Out<CUstream>) {
        let latest = CONFIGURATIONS.with(|all| all.borrow_mut().pop());
        let latest = latest.ok_or_else(|| refuse!(cudaErrorMissingConfiguration, "a kernel was called without <<<>>>"))?;
        IS_BRACKETED.set(true);
        grid.set(latest.0).and(block.set(latest.1)).and(shared.set(latest.2)).and(stream.set(latest.3))
    }

    // nvcc's code asks once, and only passes the answer on. With the address for an answer, any failure is the launch's.
    Driver fn __cudaGetKernel(kernel: Out<*const c_void>, address: *const c_void) {
        kernel.set(address)
    }

    Context fn __cudaLaunchKernel(kernel: *const c_void, grid: dim3, block: dim3, arguments: *mut *mut c_void, shared: usize, stream: CUstream) {
        // SAFETY: nvcc's code passes each argument.
        unsafe { launch(kernel, shape(grid, block, shared), arguments, stream) }
    }
}

functions! {
    FUNCTIONS: declared;

    Context fn cudaLaunchKernel(kernel: *const c_void, grid: dim3, block: dim3, arguments: *mut *mut c_void, shared: usize, stream: CUstream) {
        // SAFETY: the runtime's API requires a pointer to each argument.
        unsafe { launch(kernel, shape(grid, block, shared), arguments, stream) }
    }

    Context fn cudaLaunchCooperativeKernel(kernel: *const c_void, grid: dim3, block: dim3, arguments: *mut *mut c_void, shared: usize, stream: CUstream) {
        // SAFETY: the runtime's API requires a pointer to each argument.
        unsafe { launch(kernel, Shape { is_cooperative: true, ..shape(grid, block, shared) }, arguments, stream) }
    }

    Context fn cudaLaunchKernelExC(config: In<cudaLaunchConfig_t>, kernel: *const c_void, arguments: *mut *mut c_void) {
        // SAFETY: the runtime's API requires the attributes, and a pointer to each argument.
        unsafe { launch(kernel, shape_of(config.get()?)?, arguments, config.get()?.stream) }
    }

    Context fn cudaGetKernel(kernel: Out<CUkernel>, address: *const c_void) {
        kernel.make(|| registered(address))
    }

    Context fn cudaGetFuncBySymbol(function: Out<CUfunction>, address: *const c_void) {
        function.make(|| Ok(CUfunction(handles::get::<Kernel>(registered(address)?.0)?.function(Context::usable()?)?)))
    }

    Context fn cudaFuncGetAttributes(attributes: Out<cudaFuncAttributes>, kernel: *const c_void) {
        attributes.make(|| attributes_of(kernel))
    }

    Context fn cudaFuncSetAttribute(kernel: *const c_void, attribute: cudaFuncAttribute, value: i32) {
        let function = code::function(function(kernel)?)?;
        function.kernel.set_attribute(attribute_to_driver(attribute)?, value, function.device())
    }

    Context fn cudaKernelSetAttributeForDevice(kernel: CUkernel, attribute: cudaFuncAttribute, value: i32, device: i32) {
        // SAFETY: it takes no pointer.
        checked(unsafe { code::cuKernelSetAttribute(attribute_to_driver(attribute)?, value, kernel, device) })
    }

    Context fn cudaFuncSetCacheConfig(kernel: *const c_void, split: cudaFuncCache) {
        // SAFETY: it takes no pointer.
        checked(unsafe { code::cuFuncSetCacheConfig(function(kernel)?, CUfunc_cache(split.0)) })
    }

    // Banks have had a fixed size since compute capability 5.0, where this has no effect.
    Context fn cudaFuncSetSharedMemConfig(kernel: *const c_void, banks: cudaSharedMemConfig) {
        ensure!(banks.name().is_some(), CUDA_ERROR_INVALID_VALUE, "{banks:?} is not a size of bank");
        code::function(function(kernel)?).map(drop)
    }

    Context fn cudaFuncGetName(name: Out<*const c_char>, kernel: *const c_void) {
        name.set(code::function(function(kernel)?)?.kernel.c_name().as_ptr())
    }

    Context fn cudaFuncGetParamCount(kernel: *const c_void, count: Out<usize>) {
        count.set(code::function(function(kernel)?)?.kernel.info().params.len())
    }

    Context fn cudaFuncGetParamInfo(kernel: *const c_void, index: usize, offset: *mut usize, size: *mut usize) {
        // SAFETY: both functions require the same of the results' places.
        checked(unsafe { code::cuFuncGetParamInfo(function(kernel)?, index, offset, size) })
    }

    Context fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, kernel: *const c_void, threads: i32, shared: usize) {
        // SAFETY: both functions require the same of the result's place.
        checked(unsafe { occupancy::cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function(kernel)?, threads, shared) })
    }

    Context fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks: *mut i32, kernel: *const c_void, threads: i32, shared: usize, flags: u32) {
        // SAFETY: as above.
        checked(unsafe { occupancy::cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function(kernel)?, threads, shared, flags) })
    }

    Context fn cudaOccupancyAvailableDynamicSMemPerBlock(shared: *mut usize, kernel: *const c_void, blocks: i32, threads: i32) {
        // SAFETY: as above.
        checked(unsafe { occupancy::cuOccupancyAvailableDynamicSMemPerBlock(shared, function(kernel)?, blocks, threads) })
    }

    Context fn cudaOccupancyMaxPotentialClusterSize(size: *mut i32, kernel: *const c_void, config: In<cudaLaunchConfig_t>) {
        // SAFETY: both functions require the same of the result's place and of the attributes.
        checked(unsafe { occupancy::cuOccupancyMaxPotentialClusterSize(size, function(kernel)?, &config_to_driver(config.get()?)) })
    }

    Context fn cudaOccupancyMaxActiveClusters(count: *mut i32, kernel: *const c_void, config: In<cudaLaunchConfig_t>) {
        // SAFETY: as above.
        checked(unsafe { occupancy::cuOccupancyMaxActiveClusters(count, function(kernel)?, &config_to_driver(config.get()?)) })
    }
}
