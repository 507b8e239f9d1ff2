//! A device's properties, which are its attributes in one structure.

use cupria_sys::driver::CUdevice_attribute as A;
use cupria_sys::runtime::cudaDeviceProp;

use super::call::functions;
use crate::driver::api::device::{attribute_of, cuDeviceGetName, cuDeviceGetUuid};
use crate::driver::call::{In, Out, Result, checked};
use crate::driver::device::settings;

/// The fields that are left out are those of features that the device lacks.
pub fn of(device: i32) -> Result<cudaDeviceProp> {
    let get = |attribute| attribute_of(device, attribute);
    let mut properties = cudaDeviceProp {
        totalGlobalMem: settings::get()?.memory,
        sharedMemPerBlock: get(A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)? as usize,
        regsPerBlock: get(A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?,
        warpSize: get(A::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        memPitch: get(A::CU_DEVICE_ATTRIBUTE_MAX_PITCH)? as usize,
        maxThreadsPerBlock: get(A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        maxThreadsDim: [
            get(A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
        ],
        maxGridSize: [
            get(A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
        ],
        totalConstMem: get(A::CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY)? as usize,
        major: get(A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        minor: get(A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        textureAlignment: get(A::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)? as usize,
        texturePitchAlignment: get(A::CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT)? as usize,
        multiProcessorCount: get(A::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        canMapHostMemory: get(A::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)?,
        maxTexture1D: get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH)?,
        maxTexture1DMipmap: get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH)?,
        maxTexture2D: [
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT)?,
        ],
        maxTexture2DMipmap: [
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT)?,
        ],
        maxTexture2DLinear: [
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH)?,
        ],
        maxTexture3D: [
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH)?,
        ],
        maxTexture3DAlt: [
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE)?,
        ],
        maxSurface1D: get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH)?,
        maxSurface2D: [
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_WIDTH)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_HEIGHT)?,
        ],
        maxSurface3D: [
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_WIDTH)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_HEIGHT)?,
            get(A::CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_DEPTH)?,
        ],
        surfaceAlignment: get(A::CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT)? as usize,
        concurrentKernels: get(A::CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS)?,
        pciBusID: get(A::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
        asyncEngineCount: get(A::CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT)?,
        unifiedAddressing: get(A::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)?,
        maxThreadsPerMultiProcessor: get(A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        streamPrioritiesSupported: get(A::CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED)?,
        sharedMemPerMultiprocessor: get(A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?
            as usize,
        regsPerMultiprocessor: get(A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
        managedMemory: get(A::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)?,
        concurrentManagedAccess: get(A::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)?,
        canUseHostPointerForRegisteredMem: get(
            A::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
        )?,
        cooperativeLaunch: get(A::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)?,
        sharedMemPerBlockOptin: get(A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
        maxBlocksPerMultiProcessor: get(A::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
        hostRegisterSupported: get(A::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)?,
        memoryPoolsSupported: get(A::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)?,
        memoryPoolSupportedHandleTypes: get(A::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES)? as u32,
        ipcEventSupported: get(A::CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED)?,
        clusterLaunch: get(A::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)?,
        deviceNumaId: get(A::CU_DEVICE_ATTRIBUTE_NUMA_ID)?,
        ..Default::default()
    };
    // SAFETY: each result has a place of its size, and the two types of UUID are both 16 bytes.
    unsafe {
        checked(cuDeviceGetName(properties.name.as_mut_ptr(), properties.name.len() as i32, device))?;
        checked(cuDeviceGetUuid((&raw mut properties.uuid).cast(), device))?;
    }
    Ok(properties)
}

functions! {
    FUNCTIONS: declared;

    Driver fn cudaGetDeviceProperties(properties: Out<cudaDeviceProp>, device: i32) {
        properties.make(|| of(device))
    }

    // The devices are all alike, so the first fits as well as any.
    Driver fn cudaChooseDevice(device: Out<i32>, wanted: In<cudaDeviceProp>) {
        wanted.get().and_then(|_| device.set(0))
    }
}
