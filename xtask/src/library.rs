//! The libraries that we bind, and what their headers do not say.

use crate::api::Direction::{In, InOut, Out};
use crate::api::Length::{One, Parameter, Query};
use crate::api::{Direction, Length};

/// The oldest CUDA that cupria runs on.
pub const OLDEST_CUDA: u32 = 12000;

/// The version of the headers that the committed code comes from.
pub const PINNED_CUDA: i64 = 13050;

pub struct Library {
    /// The name of the Rust module, of its cargo feature and of the Python module.
    pub name: &'static str,
    pub headers: &'static [&'static str],
    /// Headers that those include, whose declarations belong elsewhere.
    pub skipped_headers: &'static [&'static str],
    /// The types that it takes from skipped and system headers. `check-abi` compares them with the real ones.
    pub borrowed_types: &'static str,
    /// The type that most functions return.
    pub status: &'static str,
    /// Whether `PFN_<name>_v<version>` typedefs date each signature.
    pub has_version_typedefs: bool,
    /// Versions that the headers lack or get wrong, by function name.
    pub versions: &'static [(&'static str, u32)],
    /// Function, parameter, and what the call does with it.
    pub usages: &'static [(&'static str, &'static str, Direction, Length)],
    /// Set where Python does not use the C names: `nvvmResult::NVVM_SUCCESS` is `Result.SUCCESS`, handles
    /// are plain integers, and a failure is an `nvvmError`. It is what the C names start with.
    pub python_drops_prefix: Option<&'static str>,
}

/// The driver comes first, since others use its types.
pub const LIBRARIES: &[Library] = &[DRIVER, NVRTC, NVJITLINK, NVVM, NVML, RUNTIME, NVFATBIN, CUFILE, CUDLA];

/// A library that needs nothing special.
pub const PLAIN: Library = Library {
    name: "",
    headers: &[],
    skipped_headers: &[],
    borrowed_types: "",
    status: "",
    has_version_typedefs: false,
    versions: &[],
    usages: &[],
    python_drops_prefix: None,
};

const DRIVER: Library = Library {
    name: "driver",
    headers: &[
        "cuda.h",
        "cudaTypedefs.h",
        "cudaGLTypedefs.h",
        "cudaEGLTypedefs.h",
        "cudaVDPAUTypedefs.h",
        "cudaProfilerTypedefs.h",
    ],
    status: "CUresult",
    has_version_typedefs: true,
    // Their typedefs name a release whose own headers lack them. Asked for too early a version,
    // a driver would answer `cuLaunchHostFunc_v2` with the older signature.
    versions: &[
        ("cuGreenCtxGetId", 13000),
        ("cuLaunchHostFunc_v2", 13020),
        ("cuStreamBeginCaptureToCig", 13020),
        ("cuStreamEndCaptureToCig", 13020),
    ],
    ..PLAIN
};

pub const NVRTC: Library = Library {
    name: "nvrtc",
    headers: &["nvrtc.h"],
    status: "nvrtcResult",
    // The first release whose header declares each. The others are in 12.0.
    versions: &[
        ("nvrtcGetPCHCreateStatus", 12080),
        ("nvrtcGetPCHHeapSize", 12080),
        ("nvrtcGetPCHHeapSizeRequired", 12080),
        ("nvrtcSetFlowCallback", 12080),
        ("nvrtcSetPCHHeapSize", 12080),
        ("nvrtcGetTileIR", 13020),
        ("nvrtcGetTileIRSize", 13020),
        ("nvrtcGetBundledHeadersInfo", 13030),
        ("nvrtcInstallBundledHeaders", 13030),
        ("nvrtcRemoveBundledHeaders", 13030),
    ],
    usages: &[
        ("nvrtcGetSupportedArchs", "supportedArchs", Out, Query("nvrtcGetNumSupportedArchs")),
        ("nvrtcCreateProgram", "prog", Out, One),
        ("nvrtcCreateProgram", "headers", In, Parameter("numHeaders")),
        ("nvrtcCreateProgram", "includeNames", In, Parameter("numHeaders")),
        ("nvrtcDestroyProgram", "prog", InOut, One),
        ("nvrtcCompileProgram", "options", In, Parameter("numOptions")),
        ("nvrtcGetPTX", "ptx", Out, Query("nvrtcGetPTXSize")),
        ("nvrtcGetCUBIN", "cubin", Out, Query("nvrtcGetCUBINSize")),
        ("nvrtcGetLTOIR", "LTOIR", Out, Query("nvrtcGetLTOIRSize")),
        ("nvrtcGetOptiXIR", "optixir", Out, Query("nvrtcGetOptiXIRSize")),
        ("nvrtcGetTileIR", "TileIR", Out, Query("nvrtcGetTileIRSize")),
        ("nvrtcGetProgramLog", "log", Out, Query("nvrtcGetProgramLogSize")),
    ],
    ..PLAIN
};

/// A second Python module over NVRTC's declarations: `_v2.nvrtc`.
pub const NVRTC_V2: Library = Library { name: "nvrtc_v2", python_drops_prefix: Some("nvrtc"), ..NVRTC };

const NVJITLINK: Library = Library {
    name: "nvjitlink",
    headers: &["nvJitLinkNoInline.h", "nvJitLink.h"],
    status: "nvJitLinkResult",
    versions: &[
        ("nvJitLinkVersion", 12030),
        ("nvJitLinkGetLinkedLTOIR", 13020),
        ("nvJitLinkGetLinkedLTOIRSize", 13020),
    ],
    usages: &[
        ("nvJitLinkCreate", "handle", Out, One),
        ("nvJitLinkCreate", "options", In, Parameter("numOptions")),
        ("nvJitLinkDestroy", "handle", InOut, One),
        ("nvJitLinkAddData", "data", In, Parameter("size")),
        ("nvJitLinkGetLinkedCubin", "cubin", Out, Query("nvJitLinkGetLinkedCubinSize")),
        ("nvJitLinkGetLinkedPtx", "ptx", Out, Query("nvJitLinkGetLinkedPtxSize")),
        ("nvJitLinkGetLinkedLTOIR", "ltoir", Out, Query("nvJitLinkGetLinkedLTOIRSize")),
        ("nvJitLinkGetErrorLog", "log", Out, Query("nvJitLinkGetErrorLogSize")),
        ("nvJitLinkGetInfoLog", "log", Out, Query("nvJitLinkGetInfoLogSize")),
    ],
    python_drops_prefix: Some("nvJitLink"),
    ..PLAIN
};

const NVVM: Library = Library {
    name: "nvvm",
    headers: &["nvvm.h"],
    status: "nvvmResult",
    versions: &[("nvvmLLVMVersion", 13010)],
    usages: &[
        ("nvvmCreateProgram", "prog", Out, One),
        ("nvvmDestroyProgram", "prog", InOut, One),
        ("nvvmAddModuleToProgram", "buffer", In, Parameter("size")),
        ("nvvmLazyAddModuleToProgram", "buffer", In, Parameter("size")),
        ("nvvmCompileProgram", "options", In, Parameter("numOptions")),
        ("nvvmVerifyProgram", "options", In, Parameter("numOptions")),
        ("nvvmGetCompiledResult", "buffer", Out, Query("nvvmGetCompiledResultSize")),
        ("nvvmGetProgramLog", "buffer", Out, Query("nvvmGetProgramLogSize")),
    ],
    python_drops_prefix: Some("nvvm"),
    ..PLAIN
};

pub const NVML: Library = Library {
    name: "nvml",
    headers: &["nvml.h"],
    status: "nvmlReturn_t",
    python_drops_prefix: Some("nvml"),
    ..PLAIN
};

pub const RUNTIME: Library = Library {
    name: "runtime",
    headers: &[
        "cuda_runtime_api.h",
        "library_types.h",
        "cuda_gl_interop.h",
        "cuda_egl_interop.h",
        "cuda_vdpau_interop.h",
        "cuda_profiler_api.h",
    ],
    // Device code, vector types, inline helpers, and macros for the compiler.
    skipped_headers: &[
        "channel_descriptor.h",
        "cuda_device_runtime_api.h",
        "cuda_runtime.h",
        "cudart_platform.h",
        "driver_functions.h",
        "host_config.h",
        "host_defines.h",
        "vector_functions.h",
        "vector_functions.hpp",
        "vector_types.h",
    ],
    borrowed_types: "typedef struct dim3 { unsigned int x, y, z; } dim3;",
    status: "cudaError_t",
    // The first release whose libcudart exports each signature. The others are in 12.0.
    versions: &[
        ("cudaGetKernel", 12010),
        ("cudaGraphExecNodeSetParams", 12020),
        ("cudaGraphNodeSetParams", 12020),
        ("cudaMemAdvise", 12020),
        ("cudaMemPrefetchAsync", 12020),
        ("cudaFuncGetName", 12030),
        ("cudaGraphAddDependencies", 12030),
        ("cudaGraphAddNode", 12030),
        ("cudaGraphConditionalHandleCreate", 12030),
        ("cudaGraphGetEdges", 12030),
        ("cudaGraphNodeGetDependencies", 12030),
        ("cudaGraphNodeGetDependentNodes", 12030),
        ("cudaGraphRemoveDependencies", 12030),
        ("cudaStreamBeginCaptureToGraph", 12030),
        ("cudaStreamGetCaptureInfo", 12030),
        ("cudaStreamUpdateCaptureDependencies", 12030),
        ("cudaDeviceRegisterAsyncNotification", 12040),
        ("cudaDeviceUnregisterAsyncNotification", 12040),
        ("cudaFuncGetParamInfo", 12040),
        ("cudaGetDriverEntryPointByVersion", 12050),
        ("cudaKernelSetAttributeForDevice", 12080),
        ("cudaLibraryEnumerateKernels", 12080),
        ("cudaLibraryGetGlobal", 12080),
        ("cudaLibraryGetKernel", 12080),
        ("cudaLibraryGetKernelCount", 12080),
        ("cudaLibraryGetManaged", 12080),
        ("cudaLibraryGetUnifiedFunction", 12080),
        ("cudaLibraryLoadData", 12080),
        ("cudaLibraryLoadFromFile", 12080),
        ("cudaLibraryUnload", 12080),
        ("cudaStreamGetDevice", 12080),
        ("cudaDeviceGetHostAtomicCapabilities", 13000),
        ("cudaDeviceGetP2PAtomicCapabilities", 13000),
        ("cudaLogsCurrent", 13000),
        ("cudaLogsDumpToFile", 13000),
        ("cudaLogsDumpToMemory", 13000),
        ("cudaLogsRegisterCallback", 13000),
        ("cudaLogsUnregisterCallback", 13000),
        ("cudaMemDiscardAndPrefetchBatchAsync", 13000),
        ("cudaMemDiscardBatchAsync", 13000),
        ("cudaMemGetDefaultMemPool", 13000),
        ("cudaMemGetMemPool", 13000),
        ("cudaMemPrefetchBatchAsync", 13000),
        ("cudaMemSetMemPool", 13000),
        ("cudaMemcpy3DBatchAsync", 13000),
        ("cudaMemcpyBatchAsync", 13000),
        ("cudaDevResourceGenerateDesc", 13010),
        ("cudaDevSmResourceSplit", 13010),
        ("cudaDevSmResourceSplitByCount", 13010),
        ("cudaDeviceGetDevResource", 13010),
        ("cudaDeviceGetExecutionCtx", 13010),
        ("cudaExecutionCtxDestroy", 13010),
        ("cudaExecutionCtxGetDevResource", 13010),
        ("cudaExecutionCtxGetDevice", 13010),
        ("cudaExecutionCtxGetId", 13010),
        ("cudaExecutionCtxRecordEvent", 13010),
        ("cudaExecutionCtxStreamCreate", 13010),
        ("cudaExecutionCtxSynchronize", 13010),
        ("cudaExecutionCtxWaitEvent", 13010),
        ("cudaGraphConditionalHandleCreate_v2", 13010),
        ("cudaGraphExecGetId", 13010),
        ("cudaGraphGetId", 13010),
        ("cudaGraphNodeGetContainingGraph", 13010),
        ("cudaGraphNodeGetLocalId", 13010),
        ("cudaGraphNodeGetToolsId", 13010),
        ("cudaGreenCtxCreate", 13010),
        ("cudaStreamGetDevResource", 13010),
        ("cudaFuncGetParamCount", 13020),
        ("cudaGraphNodeGetParams", 13020),
        ("cudaLaunchHostFunc_v2", 13020),
        ("cudaMemcpy3DWithAttributesAsync", 13020),
        ("cudaMemcpyWithAttributesAsync", 13020),
        ("cudaStreamBeginRecaptureToGraph", 13030),
        ("cudaMemGetLocationInfo", 13040),
    ],
    ..PLAIN
};

/// What the runtime is compared with. Versions describe only the current headers.
pub const RUNTIME_12: Library = Library { versions: &[], usages: &[], ..RUNTIME };

const NVFATBIN: Library = Library {
    name: "nvfatbin",
    headers: &["nvFatbin.h"],
    status: "nvFatbinResult",
    usages: &[
        ("nvFatbinCreate", "handle_indirect", Out, One),
        ("nvFatbinCreate", "options", In, Parameter("optionsCount")),
        ("nvFatbinDestroy", "handle_indirect", InOut, One),
        ("nvFatbinAddPTX", "code", In, Parameter("size")),
        ("nvFatbinAddCubin", "code", In, Parameter("size")),
        ("nvFatbinAddLTOIR", "code", In, Parameter("size")),
        ("nvFatbinAddIndex", "code", In, Parameter("size")),
        ("nvFatbinAddReloc", "code", In, Parameter("size")),
        ("nvFatbinAddTileIR", "code", In, Parameter("size")),
        ("nvFatbinGet", "buffer", Out, Query("nvFatbinSize")),
    ],
    python_drops_prefix: Some("nvFatbin"),
    ..PLAIN
};

const CUFILE: Library = Library {
    name: "cufile",
    headers: &["cufile.h"],
    skipped_headers: &["cuda.h"],
    borrowed_types: "typedef unsigned int CUresult; typedef struct CUstream_st *CUstream;
        typedef long off_t; typedef long loff_t; typedef long ssize_t;
        struct timespec { long tv_sec; long tv_nsec; };
        struct sockaddr { unsigned short sa_family; char sa_data[14]; };",
    status: "CUfileError_t",
    python_drops_prefix: Some("cuFile"),
    ..PLAIN
};

const CUDLA: Library = Library {
    name: "cudla",
    headers: &["cudla.h"],
    status: "cudlaStatus",
    python_drops_prefix: Some("cudla"),
    ..PLAIN
};

/// A `#define` that contains one of these is left out: it is text, a type, a range of bits, or the version
/// of a struct, which `cupria_sys::nvml::struct_version` computes.
pub const SKIPPED_MACROS: &[&str] = &[
    "#define CUDART_DEVICE ",
    "#define CUFILEOP_STATUS_ENTRIES ",
    "NVML_STRUCT_VERSION",
    "NVML_API_VERSION_STR",
    "NVML_DEVICE_PCI_BUS_ID_FMT",
    "NVML_DEVICE_PCI_BUS_ID_LEGACY_FMT",
    "VIRTUALIZATION_CAP_MIGRATION ",
    "nvmlBlacklistDeviceInfo_t",
    "nvmlEccBitType_t",
];

/// Stand-ins for headers that CUDA's include but its runtime wheel lacks, with only the names that CUDA uses.
pub const STAND_IN_HEADERS: &[(&str, &str)] = &[
    // Ours alone: it has nvJitLink.h declare its functions, in place of defining wrappers.
    ("nvJitLinkNoInline.h", "#define NVJITLINK_NO_INLINE"),
    ("GL/gl.h", "typedef unsigned int GLenum; typedef unsigned int GLuint;"),
    ("EGL/egl.h", "#include <stdint.h>\ntypedef int32_t EGLint;"),
    ("EGL/eglext.h", "typedef void *EGLImageKHR; typedef void *EGLStreamKHR; typedef void *EGLSyncKHR;"),
    (
        "vdpau/vdpau.h",
        "typedef uint32_t VdpDevice; typedef uint32_t VdpVideoSurface; typedef uint32_t VdpOutputSurface;
         typedef void VdpGetProcAddress;",
    ),
];
