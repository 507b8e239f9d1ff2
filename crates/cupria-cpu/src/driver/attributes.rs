//! The device's limits and features. It claims only what works: all else is 0.

use cupria_sys::driver::CUdevice_attribute as A;

pub use crate::interpreter::MULTIPROCESSORS;

pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
pub const THREADS_PER_BLOCK: u32 = 1024;
pub const BLOCK_LIMITS: [u32; 3] = [1024, 1024, 64];
pub const GRID_LIMITS: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const SHARED_PER_BLOCK: usize = 48 << 10;
/// As much as an H100 has, so that kernels tuned for one run here.
pub const SHARED_PER_BLOCK_OPT_IN: usize = 227 << 10;
pub const SHARED_PER_MULTIPROCESSOR: usize = 228 << 10;
/// The highest priority. Priorities are kept, and change nothing.
pub const GREATEST_PRIORITY: i32 = -5;

pub fn value(attribute: A, device: usize) -> Option<i32> {
    attribute.name().filter(|_| attribute != A::CU_DEVICE_ATTRIBUTE_MAX)?;
    let value = match attribute {
        // From 9.0 on, programs would expect clusters and TMA.
        A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => 8,
        A::CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
        A::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => MULTIPROCESSORS,
        A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => THREADS_PER_MULTIPROCESSOR,
        A::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => BLOCKS_PER_MULTIPROCESSOR,
        A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => THREADS_PER_BLOCK,
        A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => BLOCK_LIMITS[0],
        A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => BLOCK_LIMITS[1],
        A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => BLOCK_LIMITS[2],
        A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => GRID_LIMITS[0],
        A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => GRID_LIMITS[1],
        A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => GRID_LIMITS[2],
        A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => SHARED_PER_BLOCK as u32,
        A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => SHARED_PER_BLOCK_OPT_IN as u32,
        A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => SHARED_PER_MULTIPROCESSOR as u32,
        A::CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY
        | A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
        | A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => 64 << 10,
        // In kHz: a kernel's clock counts nanoseconds.
        A::CU_DEVICE_ATTRIBUTE_CLOCK_RATE => 1_000_000,
        A::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => device as u32,
        A::CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT
        | A::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
        | A::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        | A::CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
        | A::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
        | A::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        | A::CU_DEVICE_ATTRIBUTE_GPU_OVERLAP
        | A::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
        | A::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING => 1,
        A::CU_DEVICE_ATTRIBUTE_NUMA_ID | A::CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID => return Some(-1),
        _ => 0,
    };
    Some(value as i32)
}

/// How many blocks of this shape one multiprocessor holds.
pub fn resident_blocks(threads: u32, shared: usize) -> u32 {
    let by_memory = SHARED_PER_MULTIPROCESSOR.checked_div(shared).unwrap_or(usize::MAX);
    let by_threads =
        THREADS_PER_MULTIPROCESSOR / threads.clamp(1, THREADS_PER_MULTIPROCESSOR).next_multiple_of(32);
    by_memory.min(by_threads.min(BLOCKS_PER_MULTIPROCESSOR) as usize) as u32
}
