"""cupria.pathfinder beside upstream, on real installations and on made-up ones with the whole catalog."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.pathfinder_support import TARGET, Tree, load, run

import cupria.pathfinder

upstream = pytest.importorskip("cuda.pathfinder", reason="needs cuda-pathfinder")
LIBRARIES = pytest.importorskip("cuda.pathfinder._dynamic_libs.descriptor_catalog").DESCRIPTOR_CATALOG
HEADERS = pytest.importorskip("cuda.pathfinder._headers.header_descriptor_catalog").HEADER_DESCRIPTOR_CATALOG
HAS_TOOLKIT = bool(shutil.which("nvcc") or [*Path("/usr/local").glob("cuda*"), *Path("/opt").glob("cuda")])
COMPILERS = ["nvrtc", "nvJitLink", "nvvm"]

# Asks for every name. A result is a path and how it was found, or else None or an exception's name.
SURVEY = f"""
def ask(function, name):
    try:
        found = getattr(pathfinder, function)(name)
    except Exception as error:
        return type(error).__name__
    if hasattr(found, "abs_path"):
        return found.abs_path, found.found_via, getattr(found, "filename", None)
    return found

names = {{
    "load_nvidia_dynamic_lib": {[library.name for library in LIBRARIES]},
    "locate_nvidia_header_directory": {[headers.name for headers in HEADERS]},
    "locate_static_lib": pathfinder.SUPPORTED_STATIC_LIBS,
    "locate_bitcode_lib": pathfinder.SUPPORTED_BITCODE_LIBS,
    "find_nvidia_binary_utility": pathfinder.SUPPORTED_BINARY_UTILITIES,
}}
show({{f"{{kind}} {{name}}": ask(kind, name) for kind in names for name in [*names[kind], "unknown"]}})
"""


def survey(ask):
    """Our results, having checked that they are upstream's. We alone look in a toolkit that nothing names."""
    (ours,), (theirs,) = ask(SURVEY, module="cupria"), ask(SURVEY, module="cuda")
    for key, result in theirs.items():
        missed = result is None or (isinstance(result, str) and result.endswith("NotFoundError"))
        unnamed = "system-ctk-root" in (ours[key] or "") or (key.startswith("find") and HAS_TOOLKIT)
        # Upstream seeks these only under conda's `targets`, where conda-forge does not put them.
        unseen = key == "locate_nvidia_header_directory nvvm" and "conda" in (ours[key] or "")
        assert ours[key] == result or (missed and (unnamed or unseen)), key
    return ours


@pytest.fixture
def tree(tmp_path):
    tree = Tree(tmp_path, "Zoë's files")  # Upstream takes brackets for a pattern.
    (tree.root / "code/cuda").mkdir()
    (tree.root / "code/cuda/pathfinder").symlink_to(Path(upstream.__file__).parent)
    return tree


def in_venv(tree, wheels=None, **env):
    """Runs code in a new virtual environment, since upstream looks for wheels nowhere else."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tree.root / "venv"], check=True)
    (site_packages,) = tree.root.glob("venv/lib/*/site-packages")
    site_packages.rmdir()
    site_packages.symlink_to(wheels or tree.root / "site-packages")
    # Upstream warns of a made-up NVRTC, which has no builtins.
    env |= {"PYTHONPATH": str(tree.root / "code"), "PYTHONUTF8": "1", "PYTHONWARNINGS": "ignore"}
    return lambda code, module="cupria": run(
        code, module=module, env=env, python=tree.root / "venv/bin/python"
    )


def given(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"needs {what}: set {variable} to its folder")
    return Path(os.environ[variable]).resolve()


def test_everything_that_is_installed_agrees():
    survey(run)


@pytest.mark.parametrize("name", COMPILERS)
def test_a_real_library_is_found_and_loaded_alike(name):
    theirs = run(load(name), module="cuda")
    if theirs[0] == "DynamicLibNotFoundError":
        pytest.skip(f"needs {name}")
    assert run(load(name)) == theirs
    assert run(f"show(pathfinder.find_nvidia_dynamic_lib({name!r}))") == theirs[:1]
    after_another = f"ctypes.CDLL({theirs[0]!r})" + load(name)
    assert run(after_another) == run(after_another, module="cuda")


@pytest.mark.parametrize("age", [0, -1], ids=["newest", "oldest"])
@pytest.mark.parametrize("place", ["site-packages", "conda", "cuda-path", "own-root"])
def test_the_whole_catalog_agrees_on_a_made_up_installation(tree, place, age):
    def dirs(wheel_dirs, root_dirs):
        chosen = wheel_dirs if place == "site-packages" else root_dirs
        return [f"{place}/{chosen[age]}"] if chosen else []

    empty = tree.library("elsewhere/libempty.so")
    for library in LIBRARIES:
        linux = library.linux
        in_root = (place == "own-root" and linux.install_root_env_rel_dirs) or linux.anchor_rel_dirs
        for folder in dirs(linux.site_packages, in_root):
            shutil.copy(empty, tree.file(f"{folder}/{linux.sonames[age]}"))
    for headers in HEADERS:
        target = f"targets/{TARGET}/" if place == "conda" and headers.packaged_with == "ctk" else ""
        for folder in dirs(headers.site_packages_dirs, [target + d for d in headers.anchor_include_rel_dirs]):
            tree.file(f"{folder}/{headers.header_basename}")
    for wheel_dirs, root_dir, names in [
        (["cu13/lib", "cuda_runtime/lib"], "lib", ["libcudadevrt.a", "libcudart_static.a"]),
        ([], f"targets/{TARGET}/lib" if place == "conda" else "lib64", ["libcufft_static.a"]),
        (["cu13/nvvm/libdevice", "cuda_nvcc/nvvm/libdevice"], "nvvm/libdevice", ["libdevice.10.bc"]),
        (["nccl/lib"], "lib", ["libnccl_device.bc"]),
        (["nvshmem/lib"], "lib", ["libnvshmem_device.bc"]),
        (["cuda_nvcc/bin"], "bin", upstream.SUPPORTED_BINARY_UTILITIES),
        (["nsight_systems/bin"], "bin", ["nsys", "nsight-sys"]),
        (["nsight_compute/bin"], "bin", ["ncu", "nsight-compute"]),
    ]:
        for folder in dirs([f"nvidia/{d}" for d in wheel_dirs], [root_dir]):
            for name in names:
                tree.file(f"{folder}/{name}")
    tree.file("site-packages/empty")
    roots = {
        "CONDA_PREFIX": "conda",
        "CUDA_PATH": "cuda-path",
        "NCCL_HOME": "own-root",
        "CUDNN_PATH": "own-root",
    }
    found = survey(in_venv(tree, **{name: str(tree.root / root) for name, root in roots.items()}))
    if place in ("cuda-path", "own-root"):
        # The system's own libraries come before these two, so the two agree but find fewer here.
        tree.skip_if_system_has("nvrtc")
    hits = [key for key, result in found.items() if place in str(result)]
    assert len(hits) >= (3 if place == "own-root" else 47 + len(HEADERS) + 20)


def test_each_library_brings_the_same_others_with_it(tree):
    empty = tree.library("elsewhere/libempty.so")
    names = [library.name for library in LIBRARIES if library.packaged_with != "driver"]
    for linux in (library.linux for library in LIBRARIES):
        shutil.copy(empty, tree.file(f"conda/{linux.anchor_rel_dirs[0]}/{linux.sonames[0]}"))
    tree.file("site-packages/empty")
    code = f"""
import os
def brought_by(name):
    reader, writer = os.pipe()
    if not os.fork():
        pathfinder.load_nvidia_dynamic_lib(name)
        with open("/proc/self/maps") as maps:
            files = {{line.split("/")[-1] for line in maps if os.environ["CONDA_PREFIX"] in line}}
        os.write(writer, " ".join(files).encode())
        os._exit(0)
    os.close(writer)
    return sorted(os.read(reader, 4096).decode().split())
show({{name: brought_by(name) for name in {names}}})
"""
    ask = in_venv(tree, CONDA_PREFIX=str(tree.root / "conda"))
    (ours,) = ask(code)
    assert [ours] == ask(code, module="cuda")
    assert ours["cudss"] == ["libcublas.so.13", "libcublasLt.so.13", "libcudss.so.1", "libnvrtc.so.13"]


@pytest.mark.parametrize("major", [0, 1])
def test_real_cudss_wheels_agree(tree, major):
    wheels = given(f"CUPRIA_TEST_CUDSS_{major}", f"cuDSS {major}.x, installed by `pip install --target`")
    ask = in_venv(tree, wheels)
    path, found_via, _ = survey(ask)["load_nvidia_dynamic_lib cudss"]
    assert (Path(path).name, found_via) == (f"libcudss.so.{major}", "site-packages")
    assert [path, found_via, False] == ask(load("cudss")) == ask(load("cudss"), module="cuda")
    code = """
path, major = pathfinder.find_nvidia_dynamic_lib("cudss"), ctypes.c_int(-1)
library = ctypes.CDLL(None, handle=pathfinder.load_nvidia_dynamic_lib("cudss")._handle_uint)
headers = pathfinder.locate_nvidia_header_directory("cudss")
show(path, library.cudssGetProperty(0, ctypes.byref(major)), major.value, headers.found_via)
"""
    assert ask(code) == [path, 0, major, "site-packages"]


def test_a_real_conda_environment_agrees(tree):
    prefix = given("CUPRIA_TEST_CONDA", "a conda-forge environment with CUDA's compilers")
    tree.file("site-packages/empty")
    ask = in_venv(tree, CONDA_PREFIX=str(prefix))
    found = survey(ask)
    for key in [
        *(f"load_nvidia_dynamic_lib {name}" for name in COMPILERS),
        "locate_nvidia_header_directory nvrtc",
        "locate_bitcode_lib device",
    ]:
        assert found[key][1] == "conda", key
    for name in COMPILERS:
        located = ask(f"show(pathfinder.find_nvidia_dynamic_lib({name!r}))")
        assert located == found[f"load_nvidia_dynamic_lib {name}"][:1]


def test_constants_agree():
    for name in (name for name in dir(upstream) if name.startswith("SUPPORTED")):
        assert repr(getattr(cupria.pathfinder, name)) == repr(getattr(upstream, name))


def test_classes_agree():
    code = f"""
import dataclasses
errors = {[name for name in dir(upstream) if name.endswith("Error")]}
records = [
    pathfinder.LoadedDL("/a", False, 1, "conda"),
    *(pathfinder.LocatedHeaderDir(path, "conda") for path in ("/a", "/usr/../usr", "relative", "", None)),
    pathfinder.LocatedStaticLib("a", "/liba.a", "liba.a", "conda"),
    pathfinder.LocatedBitcodeLib("a", "/liba.bc", "liba.bc", "conda"),
]
unsupported = pathfinder.UnsupportedArchError(platform_tag="win32")
show(
    [[base.__name__ for base in getattr(pathfinder, name).__mro__] for name in errors],
    [(repr(each), dataclasses.asdict(each), each.__dataclass_params__.frozen) for each in records],
    [unsupported.platform_tag, "win32" in str(unsupported)],
)
"""
    assert run(code) == run(code, module="cuda")
