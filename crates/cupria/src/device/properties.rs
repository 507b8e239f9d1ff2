//! A device's attributes by name.

use cupria_sys::driver::{CUdevice_attribute, CUresult};

use crate::{Device, Result};

/// Attributes that an administrator or the hardware can change while the process runs.
pub(super) const CHANGEABLE: [CUdevice_attribute; 5] = [
    CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
    CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE,
    CUdevice_attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT,
    CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
    CUdevice_attribute::CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO,
];

/// A device's limits and features. One that the driver is too old to know reads as absent: `false`,
/// 0, or -1 for a NUMA node.
#[derive(Clone, Copy, Debug)]
pub struct Properties(pub(super) Device);

/// One entry of a list of named attributes, for code that handles them all alike.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Property<A> {
    /// The name of the method that reads it.
    pub name: &'static str,
    /// The driver's identifier.
    pub attribute: A,
    /// Whether the value means yes or no.
    pub is_flag: bool,
}

/// Gives a type with a `get` method one typed method for each attribute, and a list of them all.
macro_rules! named_attributes {
    ($owner:ty, $kind:ident; $($name:ident: $value:tt = $attribute:ident,)*) => {
        impl $owner {
            /// Every attribute that has a method here.
            pub const ALL: &'static [$crate::Property<$kind>] = &[$($crate::Property {
                name: stringify!($name),
                attribute: $kind::$attribute,
                is_flag: named_attributes!(@is_flag $value),
            }),*];
            $(
                #[doc = concat!("The value of `", stringify!($attribute), "`.")]
                pub fn $name(&self) -> $crate::Result<$value> {
                    self.get($kind::$attribute).map(named_attributes!(@convert $value))
                }
            )*
        }
    };
    (@is_flag bool) => { true };
    (@is_flag i32) => { false };
    (@convert bool) => { |value| value != 0 };
    (@convert i32) => { i32::from };
}
pub(crate) use named_attributes;

impl Properties {
    /// Like [`Device::attribute`], but an attribute that the driver does not know reads as absent.
    pub fn get(&self, attribute: CUdevice_attribute) -> Result<i32> {
        match self.0.attribute(attribute) {
            Err(error) if error.status() == Some(CUresult::CUDA_ERROR_INVALID_VALUE) => Ok(match attribute {
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_NUMA_ID
                | CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID => -1,
                _ => 0,
            }),
            outcome => outcome,
        }
    }
}

named_attributes! {
    Properties, CUdevice_attribute;
    async_engine_count: i32 = CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT,
    can_flush_remote_writes: bool = CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES,
    can_map_host_memory: bool = CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY,
    can_tex2d_gather: bool = CU_DEVICE_ATTRIBUTE_CAN_TEX2D_GATHER,
    can_use_64_bit_stream_mem_ops: bool = CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS,
    can_use_host_pointer_for_registered_mem: bool = CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
    can_use_stream_wait_value_nor: bool = CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR,
    clock_rate: i32 = CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
    cluster_launch: bool = CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH,
    compute_capability_major: i32 = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    compute_capability_minor: i32 = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    compute_mode: i32 = CU_DEVICE_ATTRIBUTE_COMPUTE_MODE,
    compute_preemption_supported: bool = CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED,
    concurrent_kernels: bool = CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS,
    concurrent_managed_access: bool = CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
    cooperative_launch: bool = CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH,
    d3d12_cig_supported: bool = CU_DEVICE_ATTRIBUTE_D3D12_CIG_SUPPORTED,
    deferred_mapping_cuda_array_supported: bool = CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED,
    direct_managed_mem_access_from_host: bool = CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST,
    dma_buf_supported: bool = CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
    ecc_enabled: bool = CU_DEVICE_ATTRIBUTE_ECC_ENABLED,
    generic_compression_supported: bool = CU_DEVICE_ATTRIBUTE_GENERIC_COMPRESSION_SUPPORTED,
    global_l1_cache_supported: bool = CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED,
    global_memory_bus_width: i32 = CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
    gpu_direct_rdma_flush_writes_options: i32 = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS,
    gpu_direct_rdma_supported: bool = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
    gpu_direct_rdma_with_cuda_vmm_supported: bool = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
    gpu_direct_rdma_writes_ordering: i32 = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING,
    gpu_overlap: bool = CU_DEVICE_ATTRIBUTE_GPU_OVERLAP,
    gpu_pci_device_id: i32 = CU_DEVICE_ATTRIBUTE_GPU_PCI_DEVICE_ID,
    gpu_pci_subsystem_id: i32 = CU_DEVICE_ATTRIBUTE_GPU_PCI_SUBSYSTEM_ID,
    handle_type_fabric_supported: bool = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
    handle_type_posix_file_descriptor_supported: bool = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
    handle_type_win32_handle_supported: bool = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_WIN32_HANDLE_SUPPORTED,
    handle_type_win32_kmt_handle_supported: bool = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_WIN32_KMT_HANDLE_SUPPORTED,
    host_alloc_dma_buf_supported: bool = CU_DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED,
    host_memory_pools_supported: bool = CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED,
    host_native_atomic_supported: bool = CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
    host_numa_id: i32 = CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID,
    host_numa_memory_pools_supported: bool = CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED,
    host_numa_multinode_ipc_supported: bool = CU_DEVICE_ATTRIBUTE_HOST_NUMA_MULTINODE_IPC_SUPPORTED,
    host_numa_virtual_memory_management_supported: bool = CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    host_register_supported: bool = CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED,
    host_virtual_memory_management_supported: bool = CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    integrated: bool = CU_DEVICE_ATTRIBUTE_INTEGRATED,
    ipc_event_supported: bool = CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED,
    kernel_exec_timeout: bool = CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT,
    l2_cache_size: i32 = CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
    local_l1_cache_supported: bool = CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED,
    managed_memory: bool = CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY,
    max_access_policy_window_size: i32 = CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE,
    max_block_dim_x: i32 = CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
    max_block_dim_y: i32 = CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
    max_block_dim_z: i32 = CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
    max_blocks_per_multiprocessor: i32 = CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR,
    max_grid_dim_x: i32 = CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
    max_grid_dim_y: i32 = CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
    max_grid_dim_z: i32 = CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
    max_persisting_l2_cache_size: i32 = CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE,
    max_pitch: i32 = CU_DEVICE_ATTRIBUTE_MAX_PITCH,
    max_registers_per_block: i32 = CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK,
    max_registers_per_multiprocessor: i32 = CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR,
    max_shared_memory_per_block: i32 = CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK,
    max_shared_memory_per_block_optin: i32 = CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    max_shared_memory_per_multiprocessor: i32 = CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
    max_threads_per_block: i32 = CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    max_threads_per_multiprocessor: i32 = CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
    maximum_surface1d_layered_layers: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_LAYERED_LAYERS,
    maximum_surface1d_layered_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_LAYERED_WIDTH,
    maximum_surface1d_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH,
    maximum_surface2d_height: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_HEIGHT,
    maximum_surface2d_layered_height: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_HEIGHT,
    maximum_surface2d_layered_layers: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_LAYERS,
    maximum_surface2d_layered_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_WIDTH,
    maximum_surface2d_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_WIDTH,
    maximum_surface3d_depth: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_DEPTH,
    maximum_surface3d_height: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_HEIGHT,
    maximum_surface3d_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_WIDTH,
    maximum_surfacecubemap_layered_layers: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_LAYERED_LAYERS,
    maximum_surfacecubemap_layered_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH,
    maximum_surfacecubemap_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_WIDTH,
    maximum_texture1d_layered_layers: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS,
    maximum_texture1d_layered_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH,
    maximum_texture1d_linear_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH,
    maximum_texture1d_mipmapped_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH,
    maximum_texture1d_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH,
    maximum_texture2d_gather_height: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_HEIGHT,
    maximum_texture2d_gather_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH,
    maximum_texture2d_height: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT,
    maximum_texture2d_layered_height: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT,
    maximum_texture2d_layered_layers: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS,
    maximum_texture2d_layered_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH,
    maximum_texture2d_linear_height: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT,
    maximum_texture2d_linear_pitch: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH,
    maximum_texture2d_linear_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH,
    maximum_texture2d_mipmapped_height: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT,
    maximum_texture2d_mipmapped_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH,
    maximum_texture2d_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH,
    maximum_texture3d_depth: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH,
    maximum_texture3d_depth_alternate: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE,
    maximum_texture3d_height: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT,
    maximum_texture3d_height_alternate: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE,
    maximum_texture3d_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH,
    maximum_texture3d_width_alternate: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE,
    maximum_texturecubemap_layered_layers: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS,
    maximum_texturecubemap_layered_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH,
    maximum_texturecubemap_width: i32 = CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH,
    mem_decompress_algorithm_mask: i32 = CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK,
    mem_decompress_maximum_length: i32 = CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_MAXIMUM_LENGTH,
    mem_sync_domain_count: i32 = CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT,
    memory_clock_rate: i32 = CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
    memory_pools_supported: bool = CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
    mempool_supported_handle_types: i32 = CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES,
    mps_enabled: bool = CU_DEVICE_ATTRIBUTE_MPS_ENABLED,
    multi_gpu_board: bool = CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD,
    multi_gpu_board_group_id: i32 = CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD_GROUP_ID,
    multicast_supported: bool = CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
    multiprocessor_count: i32 = CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
    numa_config: i32 = CU_DEVICE_ATTRIBUTE_NUMA_CONFIG,
    numa_id: i32 = CU_DEVICE_ATTRIBUTE_NUMA_ID,
    only_partial_host_native_atomic_supported: bool = CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED,
    pageable_memory_access: bool = CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
    pageable_memory_access_uses_host_page_tables: bool = CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
    pci_bus_id: i32 = CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
    pci_device_id: i32 = CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
    pci_domain_id: i32 = CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
    read_only_host_register_supported: bool = CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED,
    reserved_shared_memory_per_block: i32 = CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK,
    single_to_double_precision_perf_ratio: i32 = CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO,
    sparse_cuda_array_supported: bool = CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED,
    stream_priorities_supported: bool = CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED,
    surface_alignment: i32 = CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT,
    tcc_driver: bool = CU_DEVICE_ATTRIBUTE_TCC_DRIVER,
    tensor_map_access_supported: bool = CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED,
    texture_alignment: i32 = CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT,
    texture_pitch_alignment: i32 = CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT,
    timeline_semaphore_interop_supported: bool = CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED,
    total_constant_memory: i32 = CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY,
    unified_addressing: bool = CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING,
    unified_function_pointers: bool = CU_DEVICE_ATTRIBUTE_UNIFIED_FUNCTION_POINTERS,
    virtual_memory_management_supported: bool = CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    vulkan_cig_supported: bool = CU_DEVICE_ATTRIBUTE_VULKAN_CIG_SUPPORTED,
    warp_size: i32 = CU_DEVICE_ATTRIBUTE_WARP_SIZE,
}
