//! Sets of headers that are installed together.

use super::Family::{Separate, Toolkit};
use super::{Entry, Layout, List, product_wheels, toolkit_wheels};

const INCLUDE: List = &["include"];

/// A set of the toolkit: its name, one of its headers, its wheel, and its folder in CUDA 12's wheel.
macro_rules! toolkit {
    ($name:literal, $header:literal, $wheel:literal, $dir:literal) => {
        Entry::new(
            $name,
            Toolkit,
            toolkit_wheels!($wheel),
            Layout::new(&[$header], &["nvidia/cu13/include", concat!("nvidia/", $dir, "/include")], INCLUDE),
        )
    };
}

const fn product(name: &'static str, header: List, packages: List, wheel_dirs: List) -> Entry {
    Entry::new(name, Separate, packages, Layout::new(header, wheel_dirs, INCLUDE))
}

const BY_CUDA: List = &["nvidia/cu13/include", "nvidia/cu12/include"];
const CUTLASS: List = &["cutlass_library/source/include"];
const CUQUANTUM: List = &["cuquantum/include"];
const WINDOWS_CCCL: List = &["include/targets/x64/cccl", "include/targets/x64", "include/cccl", "include"];
const NVVM: List = &["nvvm/include"];
const CUDNN: Layout = Layout::new(&["cudnn.h"], &["nvidia/cudnn/include"], INCLUDE);
const MULTIARCH: &str = match cfg!(target_arch = "aarch64") {
    true => "/usr/include/aarch64-linux-gnu",
    false => "/usr/include/x86_64-linux-gnu",
};

pub(crate) const RUNTIME_HEADERS: Entry =
    toolkit!("cudart", "cuda_runtime.h", "cuda-runtime", "cuda_runtime").everywhere();

pub(crate) const CRT_HEADERS: Entry = Entry {
    packages: &["nvidia-cuda-crt", "nvidia-cuda-nvcc-cu12"],
    ..toolkit!("crt", "crt/host_defines.h", "cuda-nvcc", "cuda_nvcc").everywhere()
};

pub(crate) const CCCL_HEADERS: Entry = Entry::new(
    "cccl",
    Toolkit,
    toolkit_wheels!("cuda-cccl"),
    Layout::new(&["cuda/std/version"], &["nvidia/cu13/include/cccl", "nvidia/cuda_cccl/include"], INCLUDE),
)
.everywhere()
.in_roots(&["include/cccl", "include"], WINDOWS_CCCL, WINDOWS_CCCL);

/// Every known set of headers.
#[rustfmt::skip]
pub const HEADER_SETS: &[Entry] = &[
    CCCL_HEADERS,
    CRT_HEADERS,
    toolkit!("cublas", "cublas.h", "cublas", "cublas").everywhere(),
    RUNTIME_HEADERS,
    toolkit!("cufft", "cufft.h", "cufft", "cufft").everywhere(),
    toolkit!("curand", "curand.h", "curand", "curand").everywhere(),
    toolkit!("cusolver", "cusolverDn.h", "cusolver", "cusolver").everywhere(),
    toolkit!("cusparse", "cusparse.h", "cusparse", "cusparse").everywhere(),
    toolkit!("npp", "npp.h", "npp", "npp").everywhere(),
    toolkit!("profiler", "cuda_profiler_api.h", "cuda-profiler-api", "cuda_profiler_api").everywhere(),
    toolkit!("nvcc", "fatbinary_section.h", "cuda-nvcc", "cuda_nvcc").everywhere(),
    toolkit!("nvfatbin", "nvFatbin.h", "nvfatbin", "nvfatbin").everywhere(),
    toolkit!("nvjitlink", "nvJitLink.h", "nvjitlink", "nvjitlink").everywhere(),
    toolkit!("nvjpeg", "nvjpeg.h", "nvjpeg", "nvjpeg").everywhere(),
    toolkit!("nvrtc", "nvrtc.h", "cuda-nvrtc", "cuda_nvrtc").everywhere(),
    Entry {
        packages: &["nvidia-nvvm", "nvidia-cuda-nvcc-cu12"],
        ..toolkit!("nvvm", "nvvm.h", "cuda-nvcc", "cuda_nvcc/nvvm").everywhere().in_roots(NVVM, NVVM, NVVM)
    },
    toolkit!("cufile", "cufile.h", "cufile", "cufile"),
    Entry::new("cudla", Toolkit, &["nvidia-cudla"], Layout::new(&["cudla.h"], &["nvidia/cu13/include"], INCLUDE)),

    Entry::new(
        "cudnn",
        Separate,
        product_wheels!("nvidia-cudnn"),
        CUDNN.installed(&[MULTIARCH, "/usr/include", "/usr/local/include"]),
    )
    .any_windows(CUDNN.installed(&["NVIDIA/CUDNN/v*/include"]))
    .rooted_at("CUDNN_PATH"),
    product("cusolverMp", &["cusolverMp.h"], product_wheels!("nvidia-cusolvermp"), BY_CUDA),
    product(
        "cusparseLt",
        &["cusparseLt.h"],
        product_wheels!("nvidia-cusparselt"),
        &["nvidia/cu13/include", "nvidia/cusparselt/include"],
    )
    .everywhere(),
    product("cudss", &["cudss.h"], product_wheels!("nvidia-cudss"), BY_CUDA).everywhere(),
    product("cute", &["cute/tensor.hpp"], &["nvidia-cutlass"], CUTLASS).everywhere(),
    product("cutensor", &["cutensor.h"], product_wheels!("cutensor"), &["cutensor/include"]).everywhere(),
    product("cudensitymat", &["cudensitymat.h"], product_wheels!("cudensitymat"), CUQUANTUM),
    product("cupauliprop", &["cupauliprop.h"], product_wheels!("cupauliprop"), CUQUANTUM),
    product("cutensornet", &["cutensornet.h"], product_wheels!("cutensornet"), CUQUANTUM),
    product("custabilizer", &["custabilizer.h"], product_wheels!("custabilizer"), CUQUANTUM),
    product("custatevec", &["custatevec.h"], product_wheels!("custatevec"), CUQUANTUM),
    product("cutlass", &["cutlass/cutlass.h"], &["nvidia-cutlass"], CUTLASS).everywhere(),
    product("mathdx", &["libmathdx.h"], product_wheels!("nvidia-libmathdx"), BY_CUDA).everywhere(),
    Entry::new(
        "nccl",
        Separate,
        product_wheels!("nvidia-nccl"),
        Layout::new(&["nccl.h"], &["nvidia/nccl/include"], &["include", "build/include"])
            .installed(&["/usr/include", "/usr/local/include"]),
    )
    .rooted_at("NCCL_HOME"),
    Entry::new(
        "nvshmem",
        Separate,
        product_wheels!("nvidia-nvshmem"),
        Layout::new(&["nvshmem.h"], &["nvidia/nvshmem/include"], INCLUDE).installed(&["/usr/include/nvshmem_*"]),
    ),
];
