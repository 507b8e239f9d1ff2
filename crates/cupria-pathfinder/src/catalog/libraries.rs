//! Shared libraries.

use super::Family::{Driver, Separate, Toolkit};
use super::{Entry, Layout, List, product_wheels, toolkit_wheels};

const LIB: List = &["lib64", "lib"];
const BIN_X64: List = &["bin/x64", "bin"];
const BIN_ARM64: List = &["bin/arm64"];

/// A library of the toolkit: its name, its wheel, its folder in CUDA 12's wheel, its majors on Linux, and
/// its DLLs if those are not named after the same majors.
macro_rules! toolkit {
    ($name:literal, $wheel:literal, $dir:literal, [$($major:literal),+]) => {
        toolkit!($name, $wheel, $dir, [$($major),+], &[$(concat!($name, "64_", $major, ".dll")),+])
    };
    ($name:literal, $wheel:literal, $dir:literal, [$($major:literal),+], $dlls:expr) => {
        Entry::new(
            $name,
            Toolkit,
            toolkit_wheels!($wheel),
            Layout::new(
                &[$(concat!("lib", $name, ".so.", $major)),+],
                &["nvidia/cu13/lib", concat!("nvidia/", $dir, "/lib")],
                LIB,
            ),
        )
        .windows(
            Layout::new($dlls, &["nvidia/cu13/bin/x86_64", concat!("nvidia/", $dir, "/bin")], BIN_X64),
            Layout::new($dlls, &["nvidia/cu13/bin/arm64"], BIN_ARM64),
        )
    };
}

/// A part of NPP. Some builds of CUDA 13.5 name their DLLs after NPP's minor version too.
macro_rules! npp {
    ($name:literal) => {
        toolkit!(
            $name,
            "npp",
            "npp",
            [13, 12],
            &[
                concat!($name, "64_13.dll"),
                concat!($name, "64_133_0.dll"),
                concat!($name, "64_132_0.dll"),
                concat!($name, "64_12.dll"),
            ]
        )
    };
}

/// A separate product's library: its name, its wheel, its majors on Linux, and its folders in wheels.
macro_rules! product {
    ($name:literal, $wheel:literal, [$($major:literal),+], $dirs:expr) => {
        Entry::new(
            $name,
            Separate,
            product_wheels!($wheel),
            Layout::new(&[$(concat!("lib", $name, ".so.", $major)),+], $dirs, LIB),
        )
    };
}

impl Entry {
    const fn dlls(self, names: List, x64_wheel_dirs: List, arm64_wheel_dirs: List) -> Self {
        self.windows(
            Layout::new(names, x64_wheel_dirs, BIN_X64),
            Layout::new(names, arm64_wheel_dirs, BIN_ARM64),
        )
    }
}

const fn driver(name: &'static str, sonames: List, dlls: List) -> Entry {
    Entry::new(name, Driver, &[], Layout::new(sonames, &[], &[])).any_windows(Layout::new(dlls, &[], &[]))
}

const BY_CUDA: List = &["nvidia/cu13/lib", "nvidia/cu12/lib"];
const BY_CUDA_BIN: List = &["nvidia/cu13/bin", "nvidia/cu12/bin"];
const CUTENSOR: List = &["cutensor/lib"];
const CUTENSOR_BIN: List = &["cutensor/bin"];
const CUQUANTUM: List = &["cuquantum/lib"];

pub(crate) const RUNTIME: Entry = toolkit!("cudart", "cuda-runtime", "cuda_runtime", [13, 12]);

const NVRTC: Entry = Entry {
    companion_prefix: Some(if cfg!(windows) { "nvrtc-builtins" } else { "libnvrtc-builtins.so." }),
    ..toolkit!("nvrtc", "cuda-nvrtc", "cuda_nvrtc", [13, 12], &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"])
};

const NVVM: Entry = Entry::new(
    "nvvm",
    Toolkit,
    &["nvidia-nvvm", "nvidia-cuda-nvcc-cu12"],
    Layout::new(&["libnvvm.so.4", "libnvvm.so"], &["nvidia/cu13/lib", "nvidia/cuda_nvcc/nvvm/lib64"], LIB),
)
.dlls(
    &["nvvm70.dll", "nvvm64_40_0.dll", "nvvm64.dll"],
    &["nvidia/cu13/bin/x86_64", "nvidia/cuda_nvcc/nvvm/bin"],
    &["nvidia/cu13/bin/arm64"],
)
.in_roots(&["nvvm/lib64"], &["nvvm/bin/x64", "nvvm/bin"], &["nvvm/bin"]);

const CUPTI_DLLS: List = &[
    "cupti64_13.dll",
    "cupti64_2026.3.1.dll",
    "cupti64_2026.3.0.dll",
    "cupti64_2026.2.1.dll",
    "cupti64_2026.2.0.dll",
    "cupti64_2026.1.2.dll",
    "cupti64_2026.1.1.dll",
    "cupti64_2026.1.0.dll",
    "cupti64_2025.4.1.dll",
    "cupti64_2025.3.1.dll",
    "cupti64_2025.2.1.dll",
    "cupti64_2025.1.1.dll",
    "cupti64_2024.3.2.dll",
    "cupti64_2024.2.1.dll",
    "cupti64_2024.1.1.dll",
    "cupti64_2023.3.1.dll",
    "cupti64_2023.2.2.dll",
    "cupti64_2023.1.1.dll",
    "cupti64_2022.4.1.dll",
];

const CUDNN: Entry = Entry::new(
    "cudnn",
    Separate,
    product_wheels!("nvidia-cudnn"),
    Layout::new(&["libcudnn.so.9"], &["nvidia/cudnn/lib"], LIB).own(&["lib", "lib64"]),
)
.windows(
    Layout::new(&["cudnn64_9.dll"], &["nvidia/cudnn/bin"], BIN_X64)
        .installed(&["NVIDIA/CUDNN/v*/bin/x64", "NVIDIA/CUDNN/v*/bin"]),
    Layout::new(&["cudnn64_9.dll"], &["nvidia/cudnn/bin"], &[]).own(BIN_ARM64),
)
.rooted_at("CUDNN_PATH")
.needs(&["cublasLt"])
.wants(&["nvrtc"]);

/// Every known shared library.
#[rustfmt::skip]
pub const LIBRARIES: &[Entry] = &[
    RUNTIME,
    toolkit!("nvfatbin", "nvfatbin", "nvfatbin", [13, 12], &["nvfatbin_130_0.dll", "nvfatbin_120_0.dll"]),
    toolkit!("nvJitLink", "nvjitlink", "nvjitlink", [13, 12], &["nvJitLink_130_0.dll", "nvJitLink_120_0.dll"]),
    NVRTC,
    NVVM,
    toolkit!("cublas", "cublas", "cublas", [13, 12]).needs(&["cublasLt"]),
    toolkit!("cublasLt", "cublas", "cublas", [13, 12]),
    toolkit!("cufft", "cufft", "cufft", [12, 11]),
    toolkit!("cufftw", "cufft", "cufft", [12, 11]).needs(&["cufft"]),
    toolkit!("curand", "curand", "curand", [11, 10]),
    toolkit!("cusolver", "cusolver", "cusolver", [12, 11]).needs(&["nvJitLink", "cusparse", "cublasLt", "cublas"]),
    toolkit!("cusolverMg", "cusolver", "cusolver", [12, 11]).needs(&["nvJitLink", "cublasLt", "cublas"]),
    toolkit!("cusparse", "cusparse", "cusparse", [12]).needs(&["nvJitLink"]),
    npp!("nppc"),
    npp!("nppial").needs(&["nppc"]),
    npp!("nppicc").needs(&["nppc"]),
    npp!("nppidei").needs(&["nppc"]),
    npp!("nppif").needs(&["nppc"]),
    npp!("nppig").needs(&["nppc"]),
    npp!("nppim").needs(&["nppc"]),
    npp!("nppist").needs(&["nppc"]),
    npp!("nppisu").needs(&["nppc"]),
    npp!("nppitc").needs(&["nppc"]),
    npp!("npps").needs(&["nppc"]),
    toolkit!("nvblas", "cublas", "cublas", [13, 12]).needs(&["cublas", "cublasLt"]),
    toolkit!("nvjpeg", "nvjpeg", "nvjpeg", [13, 12]),
    toolkit!("cupti", "cuda-cupti", "cuda_cupti", [13, 12], CUPTI_DLLS).in_roots(
        &["extras/CUPTI/lib64", "lib"],
        &["extras/CUPTI/lib/x64", "extras/CUPTI/lib64", "bin"],
        &["extras/CUPTI/lib/arm64"],
    ),
    Entry::new("cudla", Toolkit, &["nvidia-cudla"], Layout::new(&["libcudla.so.1"], &["nvidia/cu13/lib"], LIB))
        .windows(Layout::ABSENT, Layout::new(&["cudla.dll"], &[], BIN_ARM64)),
    toolkit!("cufile", "cufile", "cufile", [0]).any_windows(Layout::ABSENT),

    product!("cublasmp", "nvidia-cublasmp", [0], &["nvidia/cublasmp/cu13/lib", "nvidia/cublasmp/cu12/lib"])
        .needs(&["cublas", "cublasLt"]),
    Entry {
        // It exports cuFFT's own names.
        binds_deeply: true,
        ..product!("cufftMp", "nvidia-cufftmp", [12, 11], &["nvidia/cufftmp/cu13/lib", "nvidia/cufftmp/cu12/lib"])
            .needs(&["nvshmem_host"])
    },
    CUDNN,
    product!("cusolverMp", "nvidia-cusolvermp", [0], BY_CUDA).needs(&["cublas", "cudart", "cusolver", "nccl"]),
    product!("mathdx", "nvidia-libmathdx", [0], BY_CUDA).needs(&["nvrtc"]).dlls(
        &["mathdx64_0.dll"],
        &["nvidia/cu13/bin/x86_64", "nvidia/cu13/bin", "nvidia/cu12/bin"],
        &["nvidia/cu13/bin/arm64", "nvidia/cu13/bin", "nvidia/cu12/bin"],
    ),
    product!("cudss", "nvidia-cudss", [1, 0], BY_CUDA).needs(&["cublas", "cublasLt"]).wants(&["nvrtc"])
        .dlls(&["cudss64_1.dll", "cudss64_0.dll"], BY_CUDA_BIN, BY_CUDA_BIN),
    product!("cusparseLt", "nvidia-cusparselt", [0], &["nvidia/cu13/lib", "nvidia/cusparselt/lib"]).dlls(
        &["cusparseLt_13.dll", "cusparseLt.dll"],
        &["nvidia/cu13/bin/x64", "nvidia/cusparselt/bin"],
        &["nvidia/cu13/bin/arm64"],
    ),
    product!("cutensor", "cutensor", [2], CUTENSOR).needs(&["cublasLt"])
        .dlls(&["cutensor.dll"], CUTENSOR_BIN, CUTENSOR_BIN),
    product!("cutensorMg", "cutensor", [2], CUTENSOR).needs(&["cutensor", "cublasLt"])
        .dlls(&["cutensorMg.dll"], CUTENSOR_BIN, CUTENSOR_BIN),
    product!("cutensorMp", "cutensor", [2], CUTENSOR).needs(&["cutensor", "cublasLt", "cudart", "nccl"]),
    product!("cudensitymat", "cudensitymat", [0], CUQUANTUM)
        .needs(&["cutensornet", "cutensor", "cusolver", "cublasLt", "cublas", "curand", "cusparse", "nvJitLink"]),
    product!("cupauliprop", "cupauliprop", [0], CUQUANTUM),
    product!("cutensornet", "cutensornet", [2], CUQUANTUM).needs(&["cutensor", "cublas", "cusolver"]),
    product!("custabilizer", "custabilizer", [0], CUQUANTUM),
    product!("custatevec", "custatevec", [1], CUQUANTUM).needs(&["cublas", "cublasLt"]),
    Entry::new(
        "nccl",
        Separate,
        product_wheels!("nvidia-nccl"),
        Layout::new(&["libnccl.so.2"], &["nvidia/nccl/lib"], LIB).own(&["lib", "lib64", "build/lib"]),
    )
    .rooted_at("NCCL_HOME"),
    Entry::new("nvpl_fftw", Separate, &["nvpl-fft"], Layout::new(&["libnvpl_fftw.so.0"], &["nvpl/lib"], LIB)),
    product!("nvshmem_host", "nvidia-nvshmem", [3], &["nvidia/nvshmem/lib"]),

    driver("cuda", &["libcuda.so.1"], &["nvcuda.dll"]),
    driver("nvcudla", &["libnvcudla.so"], &[]),
    driver("nvml", &["libnvidia-ml.so.1"], &["nvml.dll"]),
];
