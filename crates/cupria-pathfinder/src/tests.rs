//! The search on made-up trees, Windows' among them. Python's tests load made-up libraries too.

use crate::FoundVia::{self, *};
use crate::catalog::Platform::{self, Linux, WindowsArm64, WindowsX64};
use crate::catalog::{BITCODE_LIBRARIES, Entry, HEADER_SETS, LIBRARIES, PROGRAMS, STATIC_LIBRARIES};
use crate::environment::{Environment, TARGETS};
use crate::test_tree::Tree;
use crate::{Error, Located, files, headers, libraries};

type Finder = fn(&Entry, &Environment) -> Result<Located, Error>;

fn named(table: &'static [Entry], name: &str) -> &'static Entry {
    table.iter().find(|entry| entry.name == name).unwrap()
}

/// Makes each file in turn, and checks that it is preferred to all those before it.
fn each_wins(platform: Platform, entry: &Entry, find: Finder, places: &[(&str, FoundVia)]) {
    let tree = Tree::new();
    tree.file("toolkit/bin/nvcc", "");
    tree.file("toolkit/bin/nvcc.exe", "");
    assert!(find(entry, &tree.on(platform)).unwrap_err().is_missing());
    for &(place, found_via) in places {
        let path = tree.file(place, "");
        assert_eq!(find(entry, &tree.on(platform)), Ok(Located::new(path, found_via)));
    }
}

fn each_library_wins(platform: Platform, name: &str, places: &[(&str, FoundVia)]) {
    each_wins(platform, named(LIBRARIES, name), libraries::locate, places);
}

fn dll(machine: u16) -> Vec<u8> {
    [&b"MZ"[..], &[0; 58], &64_u32.to_le_bytes(), b"PE\0\0", &machine.to_le_bytes()].concat()
}

#[test]
fn dependencies_are_known_exist_wherever_their_users_do_and_form_no_cycle() {
    fn check(library: &Entry, depth: usize) {
        assert!(depth < 8, "{} is in a cycle", library.name);
        for other in library.needs.iter().chain(library.wants).map(|name| named(LIBRARIES, name)) {
            for platform in [Linux, WindowsX64, WindowsArm64] {
                assert!(other.exists_on(platform) || !library.exists_on(platform), "{}", library.name);
            }
            check(other, depth + 1);
        }
    }
    assert_eq!(LIBRARIES.len(), 50);
    LIBRARIES.iter().for_each(|library| check(library, 0));
}

#[test]
fn cudss_is_found_newest_first_and_a_later_major_only_when_no_known_one_is_there() {
    each_library_wins(
        Linux,
        "cudss",
        &[
            ("cuda-path/lib64/libcudss.so.3", CudaPath),
            ("loader/bin/libcudss.so.2", SystemSearch),
            ("site/nvidia/cu14/lib/libcudss.so.2", SitePackages),
            ("site/nvidia/cu14/lib/libcudss.so.10", SitePackages),
            ("toolkit/lib64/libcudss.so.1", SystemToolkit),
            ("cuda-path/lib/libcudss.so.1", CudaPath),
            ("cuda-path/lib64/libcudss.so.0", CudaPath),
            ("loader/bin/libcudss.so.0", SystemSearch),
            ("conda/lib/libcudss.so.0", Conda),
            ("site/nvidia/cu14/lib/libcudss.so.1", SitePackages),
            ("site/nvidia/cu12/lib/libcudss.so.1", SitePackages),
            ("site/nvidia/cu13/lib/libcudss.so.0", SitePackages),
            ("site/nvidia/cu13/lib/libcudss.so.1", SitePackages),
        ],
    );
    for platform in [WindowsX64, WindowsArm64] {
        each_library_wins(
            platform,
            "cudss",
            &[
                ("site/nvidia/cu13/bin/cudss64_2.dll", SitePackages),
                ("site/nvidia/cu12/bin/cudss64_0.dll", SitePackages),
                ("site/nvidia/cu13/bin/cudss64_0.dll", SitePackages),
                ("site/nvidia/cu13/bin/cudss64_1.dll", SitePackages),
            ],
        );
    }
}

#[test]
fn a_major_older_than_the_catalog_is_not_taken() {
    let tree = Tree::new();
    tree.file("conda/lib/libcufft.so.10", "");
    assert!(libraries::locate(named(LIBRARIES, "cufft"), &tree.environment()).unwrap_err().is_missing());
}

#[test]
fn windows_libraries_are_found_in_order() {
    each_library_wins(
        WindowsX64,
        "nvrtc",
        &[
            ("site/nvidia/cu14/bin/x86_64/nvrtc64_140_0.dll", SitePackages),
            ("installed/NVIDIA GPU Computing Toolkit/CUDA/v12.9/bin/nvrtc64_120_0.dll", SystemToolkit),
            ("installed/NVIDIA GPU Computing Toolkit/CUDA/v13.0/bin/x64/nvrtc64_130_0.dll", SystemToolkit),
            ("toolkit/bin/nvrtc64_120_0.dll", SystemToolkit),
            ("cuda-path/bin/nvrtc64_120_0.dll", CudaPath),
            ("cuda-path/bin/x64/nvrtc64_130_0.dll", CudaPath),
            ("loader/bin/nvrtc64_120_0.dll", SystemSearch),
            ("conda/Library/bin/nvrtc64_120_0.dll", Conda),
            ("site/nvidia/cuda_nvrtc/bin/nvrtc64_120_0.dll", SitePackages),
            ("site/nvidia/cu13/bin/x86_64/nvrtc64_130_0.dll", SitePackages),
        ],
    );
    each_library_wins(
        WindowsArm64,
        "nvrtc",
        &[
            ("cuda-path/bin/arm64/nvrtc64_130_0.dll", CudaPath),
            ("site/nvidia/cu13/bin/arm64/nvrtc64_130_0.dll", SitePackages),
        ],
    );
    each_library_wins(
        WindowsX64,
        "cudnn",
        &[
            ("installed/NVIDIA/CUDNN/v9.9/bin/cudnn64_9.dll", ProgramFiles),
            ("installed/NVIDIA/CUDNN/v9.10/bin/cudnn64_9.dll", ProgramFiles),
            ("cuda-path/bin/cudnn64_9.dll", CudaPath),
            ("cudnn-path/bin/x64/cudnn64_9.dll", Variable("CUDNN_PATH")),
        ],
    );
    each_library_wins(
        WindowsX64,
        "cupti",
        &[
            ("cuda-path/extras/CUPTI/lib64/cupti64_2027.1.0.dll", CudaPath),
            ("cuda-path/extras/CUPTI/lib64/cupti64_2025.1.1.dll", CudaPath),
            ("cuda-path/extras/CUPTI/lib/x64/cupti64_13.dll", CudaPath),
        ],
    );
}

#[test]
fn a_library_for_another_processor_is_passed_over() {
    let tree = Tree::new();
    let nvvm = named(LIBRARIES, "nvvm");
    let arm = tree.file("cuda-path/nvvm/bin/nvvm70.dll", &dll(0xAA64));
    let miss = libraries::locate(nvvm, &tree.on(WindowsX64)).unwrap_err().to_string();
    assert!(miss.contains("nvvm70.dll is for another processor"), "{miss}");
    let x64 = tree.file("cuda-path/nvvm/bin/nvvm64_40_0.dll", &dll(0x8664));
    assert_eq!(libraries::locate(nvvm, &tree.on(WindowsX64)).unwrap().path, x64);
    assert_eq!(libraries::locate(nvvm, &tree.on(WindowsArm64)).unwrap().path, arm);

    tree.file("loader/bin/libnvidia-ml.so.1", &[&b"\x7fELF"[..], &[0; 14], &[3, 0]].concat());
    assert!(libraries::locate(named(LIBRARIES, "nvml"), &tree.environment()).unwrap_err().is_missing());
}

#[test]
fn a_platform_that_lacks_a_library_says_so() {
    let error = libraries::locate(named(LIBRARIES, "nccl"), &Tree::new().on(WindowsX64)).unwrap_err();
    assert_eq!(error.to_string(), "NVIDIA does not ship nccl for Windows x64");
}

#[test]
fn a_driver_library_is_sought_by_the_loader_alone() {
    let tree = Tree::new();
    let driver = named(LIBRARIES, "cuda");
    tree.file("conda/Library/bin/nvcuda.dll", "");
    let error = libraries::locate(driver, &tree.on(WindowsX64)).unwrap_err();
    assert!(matches!(&error, Error::NotFound { searched, .. } if searched.len() == 1), "{error}");
    assert!(error.to_string().contains("GPU driver"));
    each_library_wins(WindowsX64, "cuda", &[("loader/bin/nvcuda.dll", SystemSearch)]);
}

#[test]
fn a_miss_lists_every_place_and_what_to_install() {
    let tree = Tree::new();
    let message = libraries::locate(named(LIBRARIES, "nccl"), &tree.environment()).unwrap_err().to_string();
    for part in [
        "cannot find nccl (libnccl.so.2)",
        "site/nvidia/nccl/lib",
        "conda/lib",
        "loader/bin",
        "NCCL_HOME: it is not set",
        "cuda-path/lib64",
        "`pip install nvidia-nccl-cu12` (CUDA 12)",
    ] {
        assert!(message.contains(part), "{part} is not in: {message}");
    }
}

#[test]
fn the_runtime_that_the_loader_finds_leads_to_its_toolkit() {
    for (platform, runtime, nvvm) in [
        (Linux, format!("other/{}/lib/libcudart.so.13", TARGETS[0]), "other/nvvm/lib64/libnvvm.so.4"),
        (WindowsX64, "other/bin/x64/cudart64_13.dll".to_owned(), "other/nvvm/bin/x64/nvvm70.dll"),
    ] {
        let tree = Tree::new();
        let dir = tree.file(&runtime, "").parent().unwrap().to_owned();
        let path = tree.file(nvvm, "");
        let environment =
            Environment { loader_dirs: Box::new(move |_| vec![dir.clone()]), ..tree.on(platform) };
        let found = libraries::locate(named(LIBRARIES, "nvvm"), &environment);
        assert_eq!(found, Ok(Located::new(path, SystemToolkit)));
    }
}

#[test]
fn headers_are_found_where_installers_put_them() {
    for (platform, name, dir, found_via) in [
        (Linux, "nvshmem", "installed/usr/include/nvshmem_13", InstallDir),
        (Linux, "cudnn", "cudnn-path/include", Variable("CUDNN_PATH")),
        (Linux, "nvrtc", "site/nvidia/cu14/include", SitePackages),
        (WindowsX64, "cudnn", "installed/NVIDIA/CUDNN/v9.10/include", InstallDir),
        (WindowsX64, "cccl", "conda/Library/include/targets/x64/cccl", Conda),
        (WindowsArm64, "nvvm", "cuda-path/nvvm/include", CudaPath),
    ] {
        let tree = Tree::new();
        let set = named(HEADER_SETS, name);
        tree.file(&format!("{dir}/{}", set.layout(platform).names[0]), "");
        let found = headers::installed(set, &tree.on(platform)).next().unwrap();
        assert_eq!((found.path, found.found_via), (tree.path(dir), found_via));
    }
}

#[test]
fn windows_programs_and_static_libraries_are_found_in_order() {
    each_wins(
        WindowsX64,
        named(PROGRAMS, "ncu"),
        files::program,
        &[
            ("nsight/Compute/target/windows-desktop-win7-x64/ncu.exe", InstallDir),
            ("nsight/Compute/ncu.bat", InstallDir),
            ("conda/Library/bin/ncu.bat", Conda),
        ],
    );
    each_wins(
        WindowsArm64,
        named(PROGRAMS, "compute-sanitizer"),
        files::program,
        &[
            ("cuda-path/compute-sanitizer/compute-sanitizer.exe", CudaPath),
            ("cuda-path/bin/compute-sanitizer.bat", CudaPath),
            ("site/nvidia/cu13/bin/compute-sanitizer.exe", SitePackages),
        ],
    );
    each_wins(
        WindowsX64,
        named(STATIC_LIBRARIES, "cudadevrt"),
        files::library,
        &[
            ("cuda-path/lib/x64/cudadevrt.lib", CudaPath),
            ("conda/Library/lib/cudadevrt.lib", Conda),
            ("site/nvidia/cuda_runtime/lib/x64/cudadevrt.lib", SitePackages),
        ],
    );
    each_wins(
        WindowsArm64,
        named(BITCODE_LIBRARIES, "device"),
        files::library,
        &[("conda/Library/nvvm/libdevice/libdevice.10.bc", Conda)],
    );
}

#[test]
fn libdevice_comes_from_beside_nvvm() {
    let tree = Tree::new();
    let layouts = [
        ("site/nvidia/cu13", "lib/libnvvm.so.4"),
        ("site/nvidia/cuda_nvcc", "nvvm/lib64/libnvvm.so"),
        ("cuda-path", "nvvm/bin/x64/nvvm70.dll"),
    ];
    let copies = layouts.map(|(root, nvvm)| {
        let libdevice = tree.file(&format!("{root}/nvvm/libdevice/libdevice.10.bc"), "");
        (tree.file(&format!("{root}/{nvvm}"), ""), libdevice)
    });
    assert_eq!(files::libdevice(None, &tree.environment()).unwrap(), copies[0].1);
    for (nvvm, libdevice) in copies {
        assert_eq!(files::libdevice(Some(&nvvm), &tree.environment()), Ok(libdevice));
    }
}
