//! The device's limits and features. It claims only what works: all else is 0.

use cupria_sys::driver::{CUdevice_attribute as A, CUmemAllocationHandleType};

use super::settings;
pub use crate::interpreter::MULTIPROCESSORS;

pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
pub const THREADS_PER_BLOCK: u32 = 1024;
/// Those of a multiprocessor, which one block may take.
const REGISTERS: u32 = 64 << 10;
/// More blocks in a cluster must be asked for.
pub const PORTABLE_CLUSTER_BLOCKS: u32 = 8;
pub const BLOCK_LIMITS: [u32; 3] = [1024, 1024, 64];
pub const GRID_LIMITS: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const SHARED_PER_BLOCK: usize = 48 << 10;
/// The highest priority. Priorities are kept, and change nothing.
pub const GREATEST_PRIORITY: i32 = -5;

// Textures and surfaces have an H100's limits, in elements.
pub const TEXTURE_2D_LIMITS: [u32; 2] = [1 << 17, 1 << 16];
pub const TEXTURE_3D_LIMIT: u32 = 1 << 14;
pub const TEXTURE_3D_ALTERNATE_LIMITS: [u32; 3] = [1 << 13, 1 << 13, 1 << 15];
pub const MIPMAP_LIMIT: u32 = 1 << 15;
pub const SURFACE_1D_LIMIT: u32 = 1 << 15;
pub const LINEAR_1D_LIMIT: u32 = 1 << 28;
/// The width, the height, and the pitch in bytes.
pub const LINEAR_2D_LIMITS: [u32; 3] = [1 << 17, 65000, 2_097_120];
pub const TEXTURE_ALIGNMENT: u32 = 512;
pub const TEXTURE_PITCH_ALIGNMENT: u32 = 32;

/// An A100's at compute capability 8.0, and an H100's at 9.0.
pub fn shared_per_multiprocessor() -> usize {
    if settings::load().is_ok_and(|settings| settings.capability >= 9) { 228 << 10 } else { 164 << 10 }
}

/// A GPU keeps 1 KiB for itself.
pub fn shared_per_block_opt_in() -> usize {
    shared_per_multiprocessor() - 1024
}

pub fn value(attribute: A, device: usize, capability: u32) -> Option<i32> {
    attribute.name().filter(|_| attribute != A::CU_DEVICE_ATTRIBUTE_MAX)?;
    let value = match attribute {
        A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => capability,
        A::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH | A::CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED => {
            (capability >= 9).into()
        }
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
        A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => shared_per_block_opt_in() as u32,
        A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => shared_per_multiprocessor() as u32,
        A::CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY => 64 << 10,
        A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
        | A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => REGISTERS,
        // In kHz: a kernel's clock counts nanoseconds.
        A::CU_DEVICE_ATTRIBUTE_CLOCK_RATE => 1_000_000,
        // Nominal, so that programs which divide by the peak bandwidth do not divide by 0.
        A::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE => 1_000_000,
        A::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH => 64,
        A::CU_DEVICE_ATTRIBUTE_MAX_PITCH => i32::MAX as u32,
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH
        | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH
        | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_WIDTH => TEXTURE_2D_LIMITS[0],
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_HEIGHT => {
            TEXTURE_2D_LIMITS[1]
        }
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH
        | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT
        | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH
        | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_WIDTH
        | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_HEIGHT
        | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_DEPTH => TEXTURE_3D_LIMIT,
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE => TEXTURE_3D_ALTERNATE_LIMITS[0],
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE => TEXTURE_3D_ALTERNATE_LIMITS[1],
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE => TEXTURE_3D_ALTERNATE_LIMITS[2],
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH
        | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH
        | A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT => MIPMAP_LIMIT,
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH => SURFACE_1D_LIMIT,
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH => LINEAR_1D_LIMIT,
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH => LINEAR_2D_LIMITS[0],
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT => LINEAR_2D_LIMITS[1],
        A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH => LINEAR_2D_LIMITS[2],
        A::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT | A::CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT => {
            TEXTURE_ALIGNMENT
        }
        A::CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT => TEXTURE_PITCH_ALIGNMENT,
        A::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => device as u32,
        A::CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT
        | A::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
        | A::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        | A::CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS
        | A::CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR
        | A::CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
        | A::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
        | A::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        | A::CU_DEVICE_ATTRIBUTE_GPU_OVERLAP
        | A::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
        | A::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING => 1,
        A::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES => {
            CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR.0
        }
        A::CU_DEVICE_ATTRIBUTE_NUMA_ID => return Some(-1),
        _ => 0,
    };
    Some(value as i32)
}

/// How many threads with this many registers each a multiprocessor holds. Each of its four parts holds whole warps,
/// and gives each a multiple of 256 registers.
pub fn threads_with(registers: u32) -> u32 {
    let for_a_warp = (registers.clamp(1, 256) * 32).next_multiple_of(256);
    (REGISTERS / 4 / for_a_warp * 4 * 32).min(THREADS_PER_MULTIPROCESSOR)
}

/// How many blocks of this shape one multiprocessor holds.
pub fn resident_blocks(threads: u32, registers: u32, shared: usize) -> u32 {
    let by_memory = shared_per_multiprocessor().checked_div(shared).unwrap_or(usize::MAX);
    let by_threads =
        threads_with(registers) / threads.clamp(1, THREADS_PER_MULTIPROCESSOR).next_multiple_of(32);
    by_memory.min(by_threads.min(BLOCKS_PER_MULTIPROCESSOR) as usize) as u32
}
