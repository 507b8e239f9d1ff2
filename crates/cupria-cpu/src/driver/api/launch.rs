//! Launches: a GPU's checks, and then the interpreter on the stream's thread.

use std::cell::RefCell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cupria_sys::driver::{CUfunction, CUlaunchAttributeID, CUlaunchConfig, CUresult, CUstream};

use crate::driver::address_space::Reach;
use crate::driver::attributes::{BLOCK_LIMITS, GRID_LIMITS, MULTIPROCESSORS, SHARED_PER_BLOCK};
use crate::driver::call::{self, Failure, In, Result, ensure, entry_points, fail};
use crate::driver::context::{Context, Stream};
use crate::driver::module::Function;
use crate::driver::settings;
use crate::interpreter::{self, Fault, FaultKind, KernelInfo, Launch};
use crate::memory::Region;

thread_local! {
    static LENT: RefCell<Vec<Region>> = const { RefCell::new(Vec::new()) };
}

/// Lets this thread's next launch reach these ranges of ordinary host memory, and no others. A GPU has no
/// such call: it is how the CPU device learns an array's bounds.
///
/// # Safety
/// Each range must stay valid, and writable if it says so, until that launch has finished.
pub unsafe fn lend_to_next_launch(regions: Vec<Region>) {
    let _ = LENT.try_with(|lent| lent.replace(regions));
}

pub fn take_lent() -> Vec<Region> {
    LENT.try_with(RefCell::take).unwrap_or_default()
}

struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    is_cooperative: bool,
}

fn check(function: &Function, shape: &Shape) -> Result {
    let Shape { grid, block, shared, .. } = *shape;
    let (kernel, info) = (&function.kernel, function.kernel.info());
    let within =
        |extents: [u32; 3], limits: [u32; 3]| (0..3).all(|axis| (1..=limits[axis]).contains(&extents[axis]));
    let is_valid = within(grid, GRID_LIMITS)
        && within(block, BLOCK_LIMITS)
        && block.iter().product::<u32>() <= kernel.max_threads();
    ensure!(is_valid, CUDA_ERROR_INVALID_VALUE, "the grid or the block is outside the limits");
    ensure!(
        info.required_block.is_none_or(|required| required == block),
        CUDA_ERROR_INVALID_VALUE,
        "the kernel requires another block"
    );
    ensure!(
        !kernel.requires_clusters(function.device()),
        CUDA_ERROR_NOT_SUPPORTED,
        "the kernel was set to require clusters, which the CPU device does not support"
    );
    let fits = shared as usize <= kernel.max_dynamic_shared(function.device())
        && info.static_shared <= SHARED_PER_BLOCK;
    ensure!(fits, CUDA_ERROR_INVALID_VALUE, "the kernel may not have that much shared memory");
    let resident =
        u64::from(function.resident_blocks(block.iter().product(), shared as usize) * MULTIPROCESSORS);
    let is_resident = grid.map(u64::from).iter().product::<u64>() <= resident;
    ensure!(
        is_resident || !shape.is_cooperative,
        CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        "at most {resident} blocks can be resident"
    );
    info.unsupported.as_ref().map_or(Ok(()), |reason| Err(fail!(CUDA_ERROR_NOT_SUPPORTED, "{reason}")))
}

/// Copies the arguments, from a pointer to each or from the one buffer that `extra` describes.
///
/// # Safety
/// Each must be null, or be as the driver's API requires for this kernel.
unsafe fn gather(
    info: &KernelInfo,
    pointers: *mut *mut c_void,
    mut extra: *mut *mut c_void,
) -> Result<Vec<u8>> {
    const END: usize = 0;
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;

    let total = info.params.last().map_or(0, |(offset, size)| offset + size);
    ensure!(
        pointers.is_null() || extra.is_null(),
        CUDA_ERROR_INVALID_VALUE,
        "the arguments are given in two ways"
    );
    // SAFETY: the caller vouches for the lists, and for what their entries point to.
    unsafe {
        if extra.is_null() {
            let mut bytes = vec![0; total];
            for (&(offset, size), &value) in info.params.iter().zip(call::array(pointers, info.params.len())?)
            {
                bytes[offset..offset + size].copy_from_slice(call::array(value.cast(), size)?);
            }
            return Ok(bytes);
        }
        let (mut buffer, mut size) = (std::ptr::null_mut(), 0);
        loop {
            match extra.read().addr() {
                END => break,
                BUFFER_POINTER => buffer = extra.add(1).read(),
                BUFFER_SIZE => size = call::array(extra.add(1).read().cast::<usize>(), 1)?[0],
                other => return Err(fail!(CUDA_ERROR_INVALID_VALUE, "{other} is not a launch option")),
            }
            extra = extra.add(2);
        }
        ensure!(
            size >= total,
            CUDA_ERROR_INVALID_VALUE,
            "the kernel takes {total} bytes of arguments, not {size}"
        );
        Ok(call::array(buffer.cast(), total)?.to_vec())
    }
}

fn failure_of(fault: Fault, kernel: &str) -> Failure {
    let status = match fault.kind {
        // Its results are incomplete, so later work must not look as if it had succeeded.
        FaultKind::Cancelled => {
            return fail!(
                CUDA_ERROR_LAUNCH_TIMEOUT,
                "kernel {kernel} was interrupted; cupria.testing.clear_fault() lets the device work again"
            );
        }
        FaultKind::IllegalAddress => CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
        FaultKind::MisalignedAddress => CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
        FaultKind::Assert => CUresult::CUDA_ERROR_ASSERT,
        _ => CUresult::CUDA_ERROR_LAUNCH_FAILED,
    };
    Failure { status, detail: fault.message }
}

/// # Safety
/// As for [`gather`].
unsafe fn launch(
    handle: CUfunction,
    shape: Shape,
    stream: CUstream,
    pointers: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Result {
    let lent = take_lent();
    let (stream, settings) = (Stream::usable(stream)?, settings::get()?);
    let function = Function::find(handle.0, stream.context.clone())?;
    let is_at_home = function.module.context.id == stream.context.id;
    ensure!(is_at_home, CUDA_ERROR_INVALID_HANDLE, "the function and the stream are of different contexts");
    check(&function, &shape)?;
    // SAFETY: the caller vouches for the arguments.
    let params = unsafe { gather(function.kernel.info(), pointers, extra) }?;
    let stop = stream.context.stop_flag();
    let work = move |context: &Context| {
        let launch = Launch {
            instance: &function.module.instance,
            kernel: function.kernel.index,
            grid: shape.grid,
            block: shape.block,
            dynamic_shared: shape.shared as usize,
            params: &params,
            cooperative: shape.is_cooperative,
            memory: &Reach { context, lent: &lent },
            cancel: &stop,
            check_races: settings.check_races,
            threads: settings.threads,
        };
        let name = &function.kernel.info().name;
        match catch_unwind(AssertUnwindSafe(|| interpreter::run(&launch))) {
            Ok(Ok(())) => {}
            Ok(Err(fault)) => context.set_fault(failure_of(fault, name)),
            Err(_) => {
                context.set_fault(fail!(CUDA_ERROR_UNKNOWN, "the CPU device panicked in kernel {name}"))
            }
        }
    };
    stream.run(work).map(drop)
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
        let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], shared, is_cooperative: false };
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
        let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], shared, is_cooperative: true };
        // SAFETY: the caller gives the kernel's arguments.
        unsafe { launch(function, shape, stream, pointers, std::ptr::null_mut()) }
    }

    Work fn cuLaunchKernelEx(config: In<CUlaunchConfig>, function: CUfunction, pointers: *mut *mut c_void, extra: *mut *mut c_void) {
        let config = config.get()?;
        let mut shape = Shape {
            grid: [config.gridDimX, config.gridDimY, config.gridDimZ],
            block: [config.blockDimX, config.blockDimY, config.blockDimZ],
            shared: config.sharedMemBytes,
            is_cooperative: false,
        };
        // SAFETY: the caller gives the attributes, each with the value that its id names, and the arguments.
        unsafe {
            for attribute in call::array(config.attrs, config.numAttrs as usize)? {
                match attribute.id {
                    CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => shape.is_cooperative = attribute.value.cooperative != 0,
                    // These only permit a schedule, so running in order honours them.
                    CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_IGNORE
                    | CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY
                    | CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
                    | CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {}
                    other => return Err(fail!(CUDA_ERROR_NOT_SUPPORTED, "the CPU device does not support {other:?}")),
                }
            }
            launch(function, shape, config.hStream, pointers, extra)
        }
    }
}
