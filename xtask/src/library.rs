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
    /// The enum that most functions return.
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

pub const LIBRARIES: &[Library] = &[DRIVER, NVRTC, NVJITLINK, NVVM, NVML];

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
    usages: &[],
    python_drops_prefix: None,
};

const NVRTC: Library = Library {
    name: "nvrtc",
    headers: &["nvrtc.h"],
    status: "nvrtcResult",
    has_version_typedefs: false,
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
    python_drops_prefix: None,
};

const NVJITLINK: Library = Library {
    name: "nvjitlink",
    headers: &["nvJitLinkNoInline.h", "nvJitLink.h"],
    status: "nvJitLinkResult",
    has_version_typedefs: false,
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
};

const NVVM: Library = Library {
    name: "nvvm",
    headers: &["nvvm.h"],
    status: "nvvmResult",
    has_version_typedefs: false,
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
};

pub const NVML: Library = Library {
    name: "nvml",
    headers: &["nvml.h"],
    status: "nvmlReturn_t",
    has_version_typedefs: false,
    versions: &[],
    usages: &[],
    python_drops_prefix: Some("nvml"),
};

/// A `#define` that contains one of these is left out: it is text, a type, a range of bits, or the version
/// of a struct, which `cupria_sys::nvml::struct_version` computes.
pub const SKIPPED_MACROS: &[&str] = &[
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
    ("EGL/egl.h", "typedef int32_t EGLint;"),
    ("EGL/eglext.h", "typedef void *EGLImageKHR; typedef void *EGLStreamKHR; typedef void *EGLSyncKHR;"),
    (
        "vdpau/vdpau.h",
        "typedef uint32_t VdpDevice; typedef uint32_t VdpVideoSurface; typedef uint32_t VdpOutputSurface;
         typedef void VdpGetProcAddress;",
    ),
    (
        "cudaProfiler.h",
        "typedef enum { CU_OUT_KEY_VALUE_PAIR, CU_OUT_CSV } CUoutput_mode;
         CUresult cuProfilerStart(void); CUresult cuProfilerStop(void);",
    ),
];
