//! Values behind a `void *` whose type depends on another argument. The runtime's enums have the driver's numbers.

use cupria_sys::driver::{
    CUcoredumpSettings as Coredump, CUjit_option as Jit, CUlibraryOption as Library,
    CUlogicalEndpointIpcHandleType as Endpoint, CUmem_range_attribute as Range,
    CUmemAllocationHandleType as Shareable, CUmemPool_attribute as Pool, CUpointer_attribute as Pointer,
};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::generated::HandleKind;
use crate::tables::Module;
use crate::types::{Scalar, Type};

/// The enum that picks the type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyEnum {
    Coredump,
    Endpoint,
    GraphMemory,
    Jit,
    Library,
    Pointer,
    Pool,
    Range,
    RangeHandle,
    Shareable,
}

/// The longest path that a core dump's settings hold.
const PATH_SIZE: usize = 1024;

const ADDRESS: Type = Type::Pointer(&Type::Void);
const BOOL: Type = Type::Scalar(Scalar::Bool);
const I32: Type = Type::Scalar(Scalar::I32);
const U32: Type = Type::Scalar(Scalar::U32);
const U64: Type = Type::Scalar(Scalar::U64);

fn record(name: &str) -> Option<Type> {
    Module::named("driver")?.record(name).map(Type::Record)
}

impl KeyEnum {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "coredump" => Self::Coredump,
            "endpoint" => Self::Endpoint,
            "graph_memory" => Self::GraphMemory,
            "jit" => Self::Jit,
            "library" => Self::Library,
            "pointer" => Self::Pointer,
            "pool" => Self::Pool,
            "range" => Self::Range,
            "range_handle" => Self::RangeHandle,
            "shareable" => Self::Shareable,
            _ => return None,
        })
    }

    /// `size` is the room in bytes that the caller asked for, where the call has such an argument.
    pub fn type_of(self, key: u64, size: u64) -> PyResult<Type> {
        let key = key as u32;
        match self {
            Self::Coredump => coredump(Coredump(key)),
            Self::Endpoint => match Endpoint(key) {
                Endpoint::CU_LOGICAL_ENDPOINT_IPC_HANDLE_TYPE_FABRIC => {
                    record("CUlogicalEndpointFabricHandle")
                }
                Endpoint::CU_LOGICAL_ENDPOINT_IPC_HANDLE_TYPE_NONE => Some(I32),
                _ => None,
            },
            Self::GraphMemory => Some(Type::Handle(HandleKind::cuuint64_t)),
            Self::Jit => jit(Jit(key)),
            Self::Library => match Library(key) {
                Library::CU_LIBRARY_HOST_UNIVERSAL_FUNCTION_AND_DATA_TABLE => Some(ADDRESS),
                other => other.name().map(|_| U32),
            },
            Self::Pointer => pointer(Pointer(key)),
            Self::Pool => pool(Pool(key)),
            Self::Range => match Range(key) {
                Range::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY => Some(Type::Array(&I32, size as usize / 4)),
                other => other.name().map(|_| I32),
            },
            Self::RangeHandle => Some(I32),
            Self::Shareable => match Shareable(key) {
                Shareable::CU_MEM_HANDLE_TYPE_FABRIC => record("CUmemFabricHandle"),
                Shareable::CU_MEM_HANDLE_TYPE_WIN32 => Some(ADDRESS),
                Shareable::CU_MEM_HANDLE_TYPE_WIN32_KMT => Some(U32),
                Shareable::CU_MEM_HANDLE_TYPE_NONE | Shareable::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR => {
                    Some(I32)
                }
                _ => None,
            },
        }
        .ok_or_else(|| PyTypeError::new_err(format!("the type of the value for {key} is not known")))
    }
}

fn coredump(key: Coredump) -> Option<Type> {
    Some(match key {
        Coredump::CU_COREDUMP_FILE | Coredump::CU_COREDUMP_PIPE => {
            Type::Array(&Type::Scalar(Scalar::Char), PATH_SIZE)
        }
        Coredump::CU_COREDUMP_GENERATION_FLAGS => U32,
        Coredump::CU_COREDUMP_MAX => return None,
        _ => key.name().map(|_| BOOL)?,
    })
}

/// An option's value is the pointer itself. Those that lead to arrays take lists.
fn jit(key: Jit) -> Option<Type> {
    Some(match key {
        Jit::CU_JIT_INFO_LOG_BUFFER | Jit::CU_JIT_ERROR_LOG_BUFFER => ADDRESS,
        Jit::CU_JIT_WALL_TIME => Type::Scalar(Scalar::F32),
        Jit::CU_JIT_GLOBAL_SYMBOL_NAMES
        | Jit::CU_JIT_REFERENCED_KERNEL_NAMES
        | Jit::CU_JIT_REFERENCED_VARIABLE_NAMES => Type::Pointer(&Type::Bytes),
        Jit::CU_JIT_GLOBAL_SYMBOL_ADDRESSES => Type::Pointer(&ADDRESS),
        _ => key.name().map(|_| U32)?,
    })
}

/// The option that says how many elements the value of `key` has.
pub(crate) fn jit_counter(key: u64) -> Option<u64> {
    let counter = match Jit(key as u32) {
        Jit::CU_JIT_INFO_LOG_BUFFER => Jit::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
        Jit::CU_JIT_ERROR_LOG_BUFFER => Jit::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        Jit::CU_JIT_GLOBAL_SYMBOL_NAMES | Jit::CU_JIT_GLOBAL_SYMBOL_ADDRESSES => {
            Jit::CU_JIT_GLOBAL_SYMBOL_COUNT
        }
        Jit::CU_JIT_REFERENCED_KERNEL_NAMES => Jit::CU_JIT_REFERENCED_KERNEL_COUNT,
        Jit::CU_JIT_REFERENCED_VARIABLE_NAMES => Jit::CU_JIT_REFERENCED_VARIABLE_COUNT,
        _ => return None,
    };
    Some(counter.0.into())
}

fn pointer(key: Pointer) -> Option<Type> {
    Some(match key {
        Pointer::CU_POINTER_ATTRIBUTE_CONTEXT => Type::Handle(HandleKind::CUcontext),
        Pointer::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => Type::Handle(HandleKind::CUmemoryPool),
        Pointer::CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        | Pointer::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
        | Pointer::CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR => Type::Handle(HandleKind::CUdeviceptr),
        Pointer::CU_POINTER_ATTRIBUTE_P2P_TOKENS => record("CUDA_POINTER_ATTRIBUTE_P2P_TOKENS")?,
        Pointer::CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        | Pointer::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE
        | Pointer::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS => U32,
        Pointer::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        | Pointer::CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL => I32,
        Pointer::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
        | Pointer::CU_POINTER_ATTRIBUTE_IS_MANAGED
        | Pointer::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE
        | Pointer::CU_POINTER_ATTRIBUTE_MAPPED
        | Pointer::CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE => BOOL,
        _ => key.name().map(|_| U64)?,
    })
}

fn pool(key: Pool) -> Option<Type> {
    Some(match key {
        Pool::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        | Pool::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        | Pool::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH
        | Pool::CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        | Pool::CU_MEMPOOL_ATTR_USED_MEM_HIGH
        | Pool::CU_MEMPOOL_ATTR_MAX_POOL_SIZE => Type::Handle(HandleKind::cuuint64_t),
        Pool::CU_MEMPOOL_ATTR_EXPORT_HANDLE_TYPES => U32,
        _ => key.name().map(|_| I32)?,
    })
}
