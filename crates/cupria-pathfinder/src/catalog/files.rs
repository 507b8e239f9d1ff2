//! Static libraries, bitcode libraries and programs.

use super::Family::{Separate, Toolkit};
use super::{Entry, Layout, List, product_wheels, toolkit_wheels};

const LIB: List = &["lib64", "lib"];

macro_rules! beside_runtime {
    ($name:literal) => {
        Entry::new(
            $name,
            Toolkit,
            toolkit_wheels!("cuda-runtime"),
            Layout::new(&[concat!("lib", $name, ".a")], &["nvidia/cu13/lib", "nvidia/cuda_runtime/lib"], LIB),
        )
        .windows(
            Layout::new(
                &[concat!($name, ".lib")],
                &["nvidia/cu13/lib/x64", "nvidia/cuda_runtime/lib/x64"],
                &["lib/x64", "lib"],
            ),
            Layout::new(&[concat!($name, ".lib")], &["nvidia/cu13/lib/arm64"], &["lib/arm64"]),
        )
    };
}

/// Every known static library.
pub const STATIC_LIBRARIES: &[Entry] = &[
    beside_runtime!("cudadevrt"),
    beside_runtime!("cudart_static"),
    Entry::new("cufft_static", Toolkit, &[], Layout::new(&["libcufft_static.a"], &[], LIB)),
];

pub(crate) const LIBDEVICE: Entry = Entry::new(
    "device",
    Toolkit,
    &["nvidia-nvvm", "nvidia-cuda-nvcc-cu12"],
    Layout::new(
        &["libdevice.10.bc"],
        &["nvidia/cu13/nvvm/libdevice", "nvidia/cuda_nvcc/nvvm/libdevice"],
        &["nvvm/libdevice"],
    ),
)
.everywhere();

/// Every known library of LLVM bitcode.
pub const BITCODE_LIBRARIES: &[Entry] = &[
    LIBDEVICE,
    Entry::new(
        "nccl_device",
        Separate,
        product_wheels!("nvidia-nccl"),
        Layout::new(&["libnccl_device.bc"], &["nvidia/nccl/lib"], &["lib"]),
    ),
    Entry::new(
        "nvshmem_device",
        Separate,
        product_wheels!("nvidia-nvshmem"),
        Layout::new(&["libnvshmem_device.bc"], &["nvidia/nvshmem/lib"], &["lib"]),
    ),
];

const BIN: List = &["bin"];
const WINDOWS_BIN: List = &["bin/x64", "bin/x86_64", "bin"];
const COMPILER: List = &["nvidia/cu13/bin", "nvidia/cuda_nvcc/bin"];
const SYSTEMS: List = &["nvidia/nsight_systems/bin"];
const COMPUTE: List = &["nvidia/nsight_compute/bin"];
const NSYS: Layout = Layout::new(&["nsys.exe"], SYSTEMS, WINDOWS_BIN);
const NCU: Layout = Layout::new(&["ncu.bat", "ncu.exe"], COMPUTE, WINDOWS_BIN);
const NCU_X64: &str = "target/windows-desktop-win7-x64";
const NCU_ARM64: &str = "target/windows-desktop-win10-t23x-a64";

/// A program: its name, its wheels, and its folders in them.
macro_rules! program {
    ($name:literal, $packages:expr, $dirs:expr) => {
        Entry::new($name, Toolkit, $packages, Layout::new(&[$name], $dirs, BIN)).any_windows(Layout::new(
            &[concat!($name, ".exe")],
            $dirs,
            WINDOWS_BIN,
        ))
    };
}

/// Every known program.
pub const PROGRAMS: &[Entry] = &[
    program!("nvcc", &["nvidia-cuda-nvcc"], COMPILER),
    program!("ptxas", toolkit_wheels!("cuda-nvcc"), COMPILER),
    program!("nvdisasm", &["nvidia-cuda-nvdisasm"], COMPILER),
    program!("cuobjdump", &["nvidia-cuda-cuobjdump"], COMPILER),
    program!("nvprune", &[], COMPILER),
    program!("fatbinary", &["nvidia-cuda-nvcc"], COMPILER),
    program!("bin2c", &["nvidia-cuda-nvcc"], COMPILER),
    program!("nvlink", &["nvidia-cuda-nvcc"], COMPILER),
    program!("cuda-gdb", &[], COMPILER),
    program!("cuda-gdbserver", &[], COMPILER),
    program!("compute-sanitizer", &["nvidia-cuda-sanitizer-api"], COMPILER).any_windows(Layout::new(
        &["compute-sanitizer.bat", "compute-sanitizer.exe"],
        COMPILER,
        &["bin", "compute-sanitizer"],
    )),
    program!("nvprof", &[], COMPILER),
    // An x64 process may be running on an Arm machine.
    Entry {
        nsight_product: Some("Systems"),
        ..program!("nsys", &[], SYSTEMS).windows(
            NSYS.own(&["target-windows-x64", "target-windows-armv8"]),
            NSYS.own(&["target-windows-armv8"]),
        )
    },
    program!("nsight-sys", &[], SYSTEMS),
    Entry {
        nsight_product: Some("Compute"),
        ..program!("ncu", &[], COMPUTE).windows(NCU.own(&["", NCU_X64, NCU_ARM64]), NCU.own(&["", NCU_ARM64]))
    },
    program!("nsight-compute", &[], COMPUTE),
];
