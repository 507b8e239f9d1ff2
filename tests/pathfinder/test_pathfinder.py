"""cupria.pathfinder on made-up installations."""

import dataclasses
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.pathfinder_support import TARGET, Tree, load, locate

from cupria import pathfinder


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def nvrtc():
    try:
        return pathfinder.load_nvidia_dynamic_lib("nvrtc")
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("needs NVRTC")


def find(name):
    """Like `load`, but its last value is whether the file came into the process."""
    return f"""
found = pathfinder.locate_nvidia_dynamic_lib({name!r})
assert found.abs_path == pathfinder.find_nvidia_dynamic_lib({name!r})
assert found.abs_path.endswith("/" + found.filename)
with open("/proc/self/maps") as maps:
    show(found.abs_path, found.found_via, found.abs_path in maps.read())
"""


def with_cublas(tree):
    for name in ("cublas", "cublasLt"):
        tree.library(f"site-packages/nvidia/cu13/lib/lib{name}.so.13")


def test_a_library_in_each_place_wins_over_those_after_it(tree):
    for place, found_via in [
        ("loader/libnvrtc.so.13", "system-search"),
        ("conda/lib/libnvrtc.so.12", "conda"),
        ("site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "site-packages"),
        ("target/nvidia/cu13/lib/libnvrtc.so.13", "site-packages"),
        ("site-packages/nvidia/cu13/lib/libnvrtc.so.13", "site-packages"),
    ]:
        assert [tree.library(place), found_via, False] == tree.run(load("nvrtc")) == tree.run(find("nvrtc"))


def test_toolkits_come_after_the_loader(tree):
    tree.skip_if_system_has("nvJitLink")
    tree.file("toolkit/bin/nvcc")
    for place, env, found_via in [
        ("toolkit/lib64/libnvJitLink.so.13", {}, "system-ctk-root"),
        ("cuda-home/lib64/libnvJitLink.so.13", {"CUDA_PATH": ""}, "CUDA_PATH"),
        ("cuda-path/lib/libnvJitLink.so.12", {}, "CUDA_PATH"),
        ("loader/libnvJitLink.so.12", {}, "system-search"),
    ]:
        assert [tree.library(place), found_via, False] == tree.run(load("nvJitLink"), **env)


def test_a_library_that_is_already_loaded_wins(tree):
    tree.library("site-packages/nvidia/cu13/lib/libnvrtc.so.13")
    theirs = tree.library("elsewhere/libnvrtc.so.12")
    found = tree.run(f"ctypes.CDLL({theirs!r})" + load("nvrtc"))
    assert found == [theirs, "was-already-loaded-from-elsewhere", True]
    assert found == tree.run(f"ctypes.CDLL({theirs!r})" + find("nvrtc"))


def test_the_driver_comes_from_the_loader_alone(tree):
    tree.library("conda/lib/libcuda.so.1")
    assert [tree.library("loader/libcuda.so.1"), "system-search", False] == tree.run(load("cuda"))


def test_wheels_added_to_the_import_path_later_are_found(tree):
    path = tree.library("late/nvidia/cu13/lib/libnvrtc.so.13")
    assert tree.run(f"sys.path += [None, {str(tree.root / 'late')!r}]" + load("nvrtc"))[0] == path


def test_the_working_directory_is_never_searched(tree):
    for place in (".", "lib", "lib64", "nvidia/cu13/lib"):
        tree.library(f"work/{place}/libnvrtc.so.13")
    tree.file("work/bin/nvcc")
    code = f"sys.path += ['.', {str(tree.root / 'work')!r}]" + load("nvrtc")
    found = tree.run(code, CONDA_PREFIX="", CUDA_PATH="", CUDA_HOME="", PATH="bin::.")
    assert str(tree.root / "work") not in "".join(found[:2])


@pytest.mark.parametrize("search", [load, find])
@pytest.mark.parametrize("entry", ["", "."])
def test_the_loader_is_kept_out_of_the_working_directory(tree, search, entry):
    tree.library("work/libnvrtc.so.13")
    path = tree.library("loader/libnvrtc.so.13")
    found = tree.run(search("nvrtc"), LD_LIBRARY_PATH=f"{entry}:{tree.root / 'loader'}")
    assert found == [path, "system-search", False]


@pytest.mark.parametrize("search", [load, find])
def test_a_relative_folder_on_the_library_path_is_searched(tree, search):
    path = tree.library("work/build/lib/libnvrtc.so.13")
    assert tree.run(search("nvrtc"), LD_LIBRARY_PATH="./build/lib") == [path, "system-search", False]


def test_cudss_is_found_under_each_major_and_a_later_one_comes_last(tree):
    with_cublas(tree)
    tree.skip_if_system_has("cudss")
    for place, found_via in [
        ("loader/libcudss.so.2", "system-search"),
        ("site-packages/nvidia/cu13/lib/libcudss.so.2", "site-packages"),
        ("cuda-path/lib/libcudss.so.0", "CUDA_PATH"),
        ("site-packages/nvidia/cu13/lib/libcudss.so.0", "site-packages"),
        ("site-packages/nvidia/cu13/lib/libcudss.so.1", "site-packages"),
    ]:
        assert [tree.library(place), found_via, False] == tree.run(load("cudss")) == tree.run(find("cudss"))


def test_a_later_major_that_is_already_loaded_is_found(tree):
    tree.skip_if_system_has("cudss")
    path = tree.library("elsewhere/libcudss.so.2")
    assert tree.run(f"ctypes.CDLL({path!r})" + load("cudss")) == [
        path,
        "was-already-loaded-from-elsewhere",
        True,
    ]


@pytest.mark.parametrize("place", ["site-packages/nvidia/cu12/lib", "loader"])
def test_cudss_1_gets_nvrtc_loaded_before_it(tree, place):
    with_cublas(tree)
    nvrtc = tree.library("site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
    path = tree.library(f"{place}/libcudss.so.1", needs=[nvrtc])
    assert tree.run(load("cudss"))[0] == path


def test_a_library_that_fails_without_an_optional_one_says_what_to_install(tree):
    with_cublas(tree)
    tree.skip_if_system_has("nvrtc")
    tree.library("conda/lib/libcudss.so.1", needs=[tree.library("elsewhere/libnvrtc.so.13")])
    error, message = tree.run(load("cudss"))
    assert error == "RuntimeError"
    assert "pip install nvidia-cuda-nvrtc" in message


def test_a_miss_names_the_library_that_is_missing(tree):
    tree.skip_if_system_has("cublasLt")
    assert tree.run(load("cublas"))[1].startswith("cannot find cublas (")
    tree.library("conda/lib/libcublas.so.13")
    error, message = tree.run(load("cublas"))
    assert error == "DynamicLibNotFoundError"
    assert message.startswith("cublas needs another library: cannot find cublasLt (")


def test_cufftmp_uses_its_own_copy_of_a_symbol_that_cufft_has_too(tree):
    source = "int which(void) { return %d; } int calls(void) { return which(); }"
    tree.library("conda/lib/libcufft.so.12", source % 1)
    tree.library("conda/lib/libcufftMp.so.12", source % 2)
    tree.library("conda/lib/libnvshmem_host.so.3")
    code = """
handles = [pathfinder.load_nvidia_dynamic_lib(name)._handle_uint for name in ("cufft", "cufftMp")]
show(*(ctypes.CDLL(None, handle=handle).calls() for handle in handles))
"""
    assert tree.run(code) == [1, 2]


def test_a_program_must_be_executable(tree):
    tree.file("conda/bin/nvprune").chmod(0o644)
    path = tree.file("cuda-path/bin/nvprune")
    assert tree.run("show(pathfinder.find_nvidia_binary_utility('nvprune'))") == [str(path)]


@pytest.mark.parametrize(
    ("kind", "name", "place", "advice"),
    [
        ("static", "cufft_static", "cuda-path/lib64", "install the CUDA Toolkit"),
        ("bitcode", "nvshmem_device", "conda/lib", "pip install nvidia-nvshmem-cu13"),
    ],
)
def test_a_missing_file_lists_where_it_was_sought_and_what_to_install(tree, kind, name, place, advice):
    found, message = tree.run(f"""
try:
    show(pathfinder.find_{kind}_lib({name!r}), None)
except pathfinder.{kind.title()}LibNotFoundError as error:
    show(None, str(error))
""")
    if found:
        pytest.skip(f"needs a system with no {name} of its own")
    assert str(tree.root / place) in message
    assert advice in message


def test_cuda_path_wins_over_cuda_home_with_one_warning(tmp_path, monkeypatch, request):
    forget = pathfinder.get_cuda_path_or_home.cache_clear
    request.addfinalizer(forget)
    (tmp_path / "link").symlink_to(tmp_path)
    for path, home, used in [
        ("", "", None),
        ("", "/b", "/b"),
        (str(tmp_path), f"{tmp_path}/link/", str(tmp_path)),
        ("/nowhere/../b", "/b", "/nowhere/../b"),
    ]:
        forget()
        monkeypatch.setenv("CUDA_PATH", path)
        monkeypatch.setenv("CUDA_HOME", home)
        assert pathfinder.get_cuda_path_or_home() == used
    monkeypatch.setenv("CUDA_PATH", "/a")
    assert pathfinder.get_cuda_path_or_home() == used
    forget()
    with pytest.warns(UserWarning, match="CUDA_PATH .* and CUDA_HOME .* differ") as warnings:
        assert [pathfinder.get_cuda_path_or_home() for _ in range(2)] == ["/a", "/a"]
    assert [warning.filename for warning in warnings] == [__file__]


@pytest.mark.parametrize("preload", [False, True])
def test_nvrtc_finds_the_builtins_beside_it(tree, preload):
    source = '#include <dlfcn.h>\nint opens(void) { return !!dlopen("libnvrtc-builtins.so.13.0", RTLD_NOW); }'
    path = tree.library("site-packages/nvidia/cu13/lib/libnvrtc.so.13", source)
    tree.library("site-packages/nvidia/cu13/lib/libnvrtc-builtins.so.13.0")
    code = f"""
if {preload}:
    ctypes.CDLL({path!r})
show(ctypes.CDLL(None, handle=pathfinder.load_nvidia_dynamic_lib("nvrtc")._handle_uint).opens())
"""
    assert tree.run(code) == [1]


def test_a_missing_library_lists_where_it_was_sought_and_what_to_install(tree):
    tree.skip_if_system_has("nvrtc")
    _, message = tree.run(load("nvrtc"))
    for place in ("site-packages/nvidia/cu13/lib", "conda/lib", "cuda-path/lib64"):
        assert str(tree.root / place) in message
    assert "pip install nvidia-cuda-nvrtc-cu12" in message


def test_a_damaged_library_is_not_reported_as_missing(tree):
    path = tree.file("conda/lib/libnvrtc.so.13")
    error, message = tree.run(load("nvrtc"))
    assert error == "RuntimeError"
    assert message.startswith(f"cannot load {path}")


def test_headers_in_each_place_win_over_those_after_it(tree):
    tree.skip_if_system_has("nvrtc")
    tree.file("toolkit/bin/nvcc")
    for place, found_via in [
        ("toolkit/include", "system-ctk-root"),
        ("cuda-path/include/cccl", "CUDA_PATH"),
        (f"conda/targets/{TARGET}/include/cccl", "conda"),
        ("site-packages/nvidia/cuda_cccl/include", "site-packages"),
        ("site-packages/nvidia/cu13/include/cccl", "site-packages"),
    ]:
        tree.file(f"{place}/cuda/std/version")
        assert tree.run(locate("cccl")) == [str(tree.root / place), found_via]


def test_a_toolkit_is_known_by_its_runtime_on_the_library_path(tree):
    runtime = tree.file("other/lib64/libcudart.so.13")
    header = tree.file("other/include/nvrtc.h")
    found = tree.run(locate("nvrtc"), LD_LIBRARY_PATH=str(runtime.parent))
    assert found == [str(header.parent), "system-ctk-root"]


def test_an_unknown_name_suggests_the_right_one():
    with pytest.raises(pathfinder.DynamicLibUnknownError, match='did you mean "nvJitLink"'):
        pathfinder.load_nvidia_dynamic_lib("nvjitlink")
    with pytest.raises(RuntimeError, match='did you mean "cccl"'):
        pathfinder.find_nvidia_header_directory(libname="CCCL")
    with pytest.raises(pathfinder.DynamicLibUnknownError, match='did you mean "cudss"'):
        pathfinder.find_nvidia_dynamic_lib("libcudss.so.1")
    with pytest.raises(ValueError, match='did you mean "device"'):
        pathfinder.find_bitcode_lib("libdevice.10.bc")
    with pytest.raises(ValueError, match='did you mean "cudadevrt"'):
        pathfinder.locate_static_lib("libcudadevrt.a")
    with pytest.raises(pathfinder.UnsupportedBinaryError, match='did you mean "nvcc"') as caught:
        pathfinder.find_nvidia_binary_utility("nvcc.exe")
    assert pickle.loads(pickle.dumps(caught.value)).utility == "nvcc.exe"


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (pathfinder.load_nvidia_dynamic_lib, pathfinder.DynamicLibUnknownError),
        (pathfinder.find_nvidia_header_directory, RuntimeError),
        (pathfinder.locate_static_lib, ValueError),
        (pathfinder.find_bitcode_lib, ValueError),
        (pathfinder.find_nvidia_binary_utility, pathfinder.UnsupportedBinaryError),
    ],
)
def test_what_is_no_text_is_an_unknown_name(function, error):
    for name in (None, b"nvrtc", "\udc80"):
        with pytest.raises(error, match="unknown"):
            function(name)


def test_a_result_is_remembered_until_cache_clear_and_a_miss_never(tree):
    tree.skip_if_system_has("nvrtc")
    library = tree.library("conda/lib/libnvrtc.so.13")
    later, first = (str(tree.file(f"{place}/bin/nvprune")) for place in ("cuda-path", "other"))
    code = f"""
import inspect, os, pickle
find, load = pathfinder.find_nvidia_binary_utility, pathfinder.load_nvidia_dynamic_lib
seen = []
for os.environ["CUDA_PATH"] in {[str(tree.root / place) for place in ("none", "other", "cuda-path")]}:
    seen.append(find(utility_name="nvprune"))
seen.append(find.cache_info()._asdict())
find.cache_clear()
assert load("nvrtc") is load(libname="nvrtc") and pickle.loads(pickle.dumps(load)) is load
load.cache_clear()
show(*seen, find("nvprune"), load("nvrtc").abs_path, load("nvrtc").found_via, str(inspect.signature(load)))
"""
    counts = {"hits": 1, "misses": 2, "maxsize": None, "currsize": 1}
    again = [library, "was-already-loaded-from-elsewhere", "(libname)"]
    assert tree.run(code) == [None, first, first, counts, later, *again]


@pytest.mark.parametrize(("version", "major"), [(12080, 12), (13000, 13)])
def test_the_driver_chooses_between_the_wheels_of_two_majors(tree, version, major):
    tree.library("loader/libcuda.so.1", f"int cuDriverGetVersion(int *out) {{ *out = {version}; return 0; }}")
    files = {}
    for each, nvrtc, linker in [(12, "cuda_nvrtc", "nvjitlink"), (13, "cu13", "cu13")]:
        files[each] = [
            tree.library(f"site-packages/nvidia/{nvrtc}/lib/libnvrtc.so.{each}"),
            tree.library(f"site-packages/nvidia/{linker}/lib/libnvJitLink.so.{each}"),
            str(tree.file(f"site-packages/nvidia/{nvrtc}/include/nvrtc.h").parent),
        ]
    searches = [load("nvrtc"), find("nvJitLink"), locate("nvrtc")]
    assert [tree.run(search)[0] for search in searches] == files[major]


def test_the_driver_is_left_alone_with_the_wheels_of_one_major(tree):
    driver = tree.library("loader/libcuda.so.1")
    tree.library("site-packages/nvidia/cu13/lib/libnvrtc.so.13")
    code = f"pathfinder.load_nvidia_dynamic_lib('nvrtc'); show({driver!r} in open('/proc/self/maps').read())"
    assert tree.run(code) == [False]


def test_a_result_is_one_shared_dataclass(nvrtc, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        assert all(each is nvrtc for each in pool.map(pathfinder.load_nvidia_dynamic_lib, ["nvrtc"] * 8))
    monkeypatch.setattr(nvrtc, "found_via", "mine")
    assert dataclasses.asdict(pathfinder.load_nvidia_dynamic_lib("nvrtc"))["found_via"] == "mine"
    assert pickle.loads(pickle.dumps(nvrtc)) == nvrtc


def test_importing_stays_light():
    code = "import sys, dataclasses; before = set(sys.modules); import cupria.pathfinder; "
    code += "print(*set(sys.modules) - before)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(imported) == [
        "cupria",
        "cupria._after_import",
        "cupria._native",
        "cupria._pytorch",
        "cupria.pathfinder",
        "cupria.pathfinder._cache",
    ]
