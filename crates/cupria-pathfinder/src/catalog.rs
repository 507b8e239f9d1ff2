//! What can be found, as data. Supporting another library or header set means adding a row.

/// One of NVIDIA's wheels, and the folder in it that matters.
#[derive(Debug)]
#[non_exhaustive]
pub struct Wheel {
    /// The major version of CUDA that it serves.
    pub cuda_major: u32,
    /// Its name for `pip install`.
    pub package: &'static str,
    /// The folder, relative to `site-packages`.
    pub dir: &'static str,
}

/// A shared library.
#[derive(Debug)]
#[non_exhaustive]
pub struct Library {
    /// The name that [`load_library`](crate::load_library) takes.
    pub name: &'static str,
    /// Whether it comes with the GPU driver, and not with a toolkit or a wheel.
    pub in_driver: bool,
    /// Its files on Linux.
    pub linux: LibraryFiles,
}

/// A library's files on one platform. Each list has the newest version first.
#[derive(Debug)]
#[non_exhaustive]
pub struct LibraryFiles {
    /// The names that the loader knows it by.
    pub names: &'static [&'static str],
    /// The wheels that hold it.
    pub wheels: &'static [Wheel],
    /// Its folders, relative to the root of a toolkit or a conda environment.
    pub root_dirs: &'static [&'static str],
    /// The start of the names of files beside it that it opens later by name alone.
    pub companion_prefix: Option<&'static str>,
}

/// A set of headers that are installed together.
#[derive(Debug)]
#[non_exhaustive]
pub struct HeaderSet {
    /// The name that [`find_header_directory`](crate::find_header_directory) takes.
    pub name: &'static str,
    /// A header whose presence shows that a folder holds the set.
    pub marker: &'static str,
    /// The wheels that hold it, newest first.
    pub wheels: &'static [Wheel],
    /// Its folders, relative to the root of a toolkit.
    pub root_dirs: &'static [&'static str],
}

const fn wheel(cuda_major: u32, package: &'static str, dir: &'static str) -> Wheel {
    Wheel { cuda_major, package, dir }
}

const fn files(names: &'static [&'static str], wheels: &'static [Wheel]) -> LibraryFiles {
    LibraryFiles { names, wheels, root_dirs: &["lib64", "lib"], companion_prefix: None }
}

/// Every known library.
pub const LIBRARIES: &[Library] = &[
    Library { name: "cuda", in_driver: true, linux: files(&["libcuda.so.1"], &[]) },
    Library { name: "nvml", in_driver: true, linux: files(&["libnvidia-ml.so.1"], &[]) },
    Library {
        name: "cudart",
        in_driver: false,
        linux: files(
            &["libcudart.so.13", "libcudart.so.12"],
            &[
                wheel(13, "nvidia-cuda-runtime", "nvidia/cu13/lib"),
                wheel(12, "nvidia-cuda-runtime-cu12", "nvidia/cuda_runtime/lib"),
            ],
        ),
    },
    Library {
        name: "nvJitLink",
        in_driver: false,
        linux: files(
            &["libnvJitLink.so.13", "libnvJitLink.so.12"],
            &[
                wheel(13, "nvidia-nvjitlink", "nvidia/cu13/lib"),
                wheel(12, "nvidia-nvjitlink-cu12", "nvidia/nvjitlink/lib"),
            ],
        ),
    },
    Library {
        name: "nvrtc",
        in_driver: false,
        linux: LibraryFiles {
            companion_prefix: Some("libnvrtc-builtins.so."),
            ..files(
                &["libnvrtc.so.13", "libnvrtc.so.12"],
                &[
                    wheel(13, "nvidia-cuda-nvrtc", "nvidia/cu13/lib"),
                    wheel(12, "nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib"),
                ],
            )
        },
    },
    Library {
        name: "nvvm",
        in_driver: false,
        linux: LibraryFiles {
            root_dirs: &["nvvm/lib64"],
            ..files(
                &["libnvvm.so.4", "libnvvm.so"],
                &[
                    wheel(13, "nvidia-nvvm", "nvidia/cu13/lib"),
                    wheel(12, "nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/nvvm/lib64"),
                ],
            )
        },
    },
];

pub(crate) const LIBDEVICE: LibraryFiles = LibraryFiles {
    root_dirs: &["nvvm/libdevice"],
    ..files(
        &["libdevice.10.bc"],
        &[
            wheel(13, "nvidia-nvvm", "nvidia/cu13/nvvm/libdevice"),
            wheel(12, "nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/nvvm/libdevice"),
        ],
    )
};

pub(crate) const RUNTIME_HEADERS: HeaderSet = HeaderSet {
    name: "cudart",
    marker: "cuda_runtime.h",
    wheels: &[
        wheel(13, "nvidia-cuda-runtime", "nvidia/cu13/include"),
        wheel(12, "nvidia-cuda-runtime-cu12", "nvidia/cuda_runtime/include"),
    ],
    root_dirs: &["include"],
};

pub(crate) const CRT_HEADERS: HeaderSet = HeaderSet {
    name: "crt",
    marker: "crt/host_defines.h",
    wheels: &[
        wheel(13, "nvidia-cuda-crt", "nvidia/cu13/include"),
        wheel(12, "nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/include"),
    ],
    root_dirs: &["include"],
};

pub(crate) const CCCL_HEADERS: HeaderSet = HeaderSet {
    name: "cccl",
    marker: "cuda/std/version",
    wheels: &[
        wheel(13, "nvidia-cuda-cccl", "nvidia/cu13/include/cccl"),
        wheel(12, "nvidia-cuda-cccl-cu12", "nvidia/cuda_cccl/include"),
    ],
    root_dirs: &["include/cccl", "include"],
};

/// Every known header set.
pub const HEADER_SETS: &[HeaderSet] = &[
    CCCL_HEADERS,
    CRT_HEADERS,
    RUNTIME_HEADERS,
    HeaderSet {
        name: "nvcc",
        marker: "fatbinary_section.h",
        wheels: &[
            wheel(13, "nvidia-cuda-nvcc", "nvidia/cu13/include"),
            wheel(12, "nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/include"),
        ],
        root_dirs: &["include"],
    },
    HeaderSet {
        name: "nvjitlink",
        marker: "nvJitLink.h",
        wheels: &[
            wheel(13, "nvidia-nvjitlink", "nvidia/cu13/include"),
            wheel(12, "nvidia-nvjitlink-cu12", "nvidia/nvjitlink/include"),
        ],
        root_dirs: &["include"],
    },
    HeaderSet {
        name: "nvrtc",
        marker: "nvrtc.h",
        wheels: &[
            wheel(13, "nvidia-cuda-nvrtc", "nvidia/cu13/include"),
            wheel(12, "nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/include"),
        ],
        root_dirs: &["include"],
    },
];
