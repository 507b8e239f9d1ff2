"""cupria.pathfinder on made-up installations, and beside upstream on the real one.

A process can load a library only once, so each search runs in a new one.
"""

import dataclasses
import importlib.util
import json
import os
import pickle
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cupria
from cupria import pathfinder

TARGET = {"aarch64": "sbsa-linux"}.get(platform.machine(), "x86_64-linux")


def run(code, *, module="cupria", options=(), env=None, cwd=None):
    """Runs code with `pathfinder` imported, and returns what it passes to `show`."""
    prelude = (
        "import ctypes, json, sys\n"
        f"from {module} import pathfinder\n"
        "def show(*values): print(json.dumps(values))\n"
    )
    command = [sys.executable, *options, "-c", prelude + code]
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def load(name):
    return f"""
try:
    library = pathfinder.load_nvidia_dynamic_lib({name!r})
    show(library.abs_path, library.found_via, library.was_already_loaded_from_elsewhere)
except RuntimeError as error:
    show(type(error).__name__, str(error))
"""


def locate(name):
    return f"""
found = pathfinder.locate_nvidia_header_directory({name!r})
show(pathfinder.find_nvidia_header_directory({name!r}), found and found.found_via)
"""


class Tree:
    """Made-up installations, and an interpreter that sees them in place of its own packages."""

    def __init__(self, root):
        self.root = root
        for dir_name in ("code", "work"):
            (root / dir_name).mkdir(parents=True)
        (root / "code/cupria").symlink_to(Path(cupria.__file__).resolve().parent)
        self.env = {
            "PYTHONPATH": os.pathsep.join(str(root / name) for name in ("code", "target", "site-packages")),
            "CONDA_PREFIX": str(root / "conda"),
            "LD_LIBRARY_PATH": str(root / "loader"),
            "CUDA_PATH": str(root / "cuda-path"),
            "CUDA_HOME": str(root / "cuda-home"),
            "PATH": str(root / "toolkit/bin"),
            "PYTHONUTF8": "1",
        }

    def file(self, relative):
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return path

    def library(self, relative, source="int nothing;"):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        path = self.file(relative)
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-ldl", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        return str(path)

    def run(self, code, **env):
        return run(code, options=["-S"], env=self.env | env, cwd=self.root / "work")

    def skip_if_system_has(self, name):
        if self.run(load(name))[0] != "DynamicLibNotFoundError":
            pytest.skip(f"needs a system with no {name} of its own")


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path.resolve() / "Zoë's [files]")


@pytest.fixture
def nvrtc():
    try:
        return pathfinder.load_nvidia_dynamic_lib("nvrtc")
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("needs NVRTC")


@pytest.fixture
def upstream():
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.pathfinder")):
        pytest.skip("needs cuda-pathfinder")


def test_a_library_in_each_place_wins_over_those_after_it(tree):
    for place, found_via in [
        ("loader/libnvrtc.so.13", "system-search"),
        ("conda/lib/libnvrtc.so.12", "conda"),
        ("site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "site-packages"),
        ("target/nvidia/cu13/lib/libnvrtc.so.13", "site-packages"),
        ("site-packages/nvidia/cu13/lib/libnvrtc.so.13", "site-packages"),
    ]:
        assert [tree.library(place), found_via, False] == tree.run(load("nvrtc"))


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
    with pytest.raises(TypeError):
        pathfinder.load_nvidia_dynamic_lib(None)


def test_a_result_is_one_shared_dataclass(nvrtc, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        assert all(each is nvrtc for each in pool.map(pathfinder.load_nvidia_dynamic_lib, ["nvrtc"] * 8))
    monkeypatch.setattr(nvrtc, "found_via", "mine")
    assert dataclasses.asdict(pathfinder.load_nvidia_dynamic_lib("nvrtc"))["found_via"] == "mine"
    assert pickle.loads(pickle.dumps(nvrtc)) == nvrtc


def test_importing_stays_light():
    code = (
        "import sys; before = set(sys.modules); import cupria.pathfinder; print(*set(sys.modules) - before)"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(imported) == ["cupria", "cupria._native", "cupria.pathfinder"]


@pytest.mark.parametrize("name", ["cuda", "nvml", "cudart", "nvrtc", "nvJitLink", "nvjitlink"])
def test_libraries_agree_with_upstream(upstream, name):
    ours, theirs = run(load(name)), run(load(name), module="cuda")
    if theirs[0].endswith("Error"):
        assert ours[0] == theirs[0] or ours[1] == "system-ctk-root"
    else:
        assert ours == theirs


@pytest.mark.parametrize("name", ["cccl", "cudart", "nvcc", "nvjitlink", "nvrtc"])
def test_headers_agree_with_upstream(upstream, name):
    ours, theirs = run(locate(name)), run(locate(name), module="cuda")
    assert ours == theirs or (theirs[0] is None and ours[1] == "system-ctk-root")


def test_classes_agree_with_upstream(upstream):
    code = """
import dataclasses
errors = [name for name in dir(pathfinder) if name.startswith("DynamicLib")]
records = pathfinder.LoadedDL("/a", False, 1, "conda"), pathfinder.LocatedHeaderDir("/a", "conda")
show(
    [[base.__name__ for base in getattr(pathfinder, name).__mro__] for name in errors],
    [(repr(record), dataclasses.asdict(record)) for record in records],
)
"""
    assert run(code) == run(code, module="cuda")
