"""Drop-in mode, each case in a process of its own."""

import importlib.metadata
import importlib.util
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from helpers.support import output_of, run_script

import cupria

# What the installed package's .pth file does, for a checkout that is only on the path.
HOOK = Path(cupria.__file__).parents[1] / "cupria_drop_in.pth"
needs_upstream = pytest.mark.skipif(
    not any(importlib.metadata.distributions(name="cuda-bindings")), reason="needs NVIDIA's packages"
)


@pytest.fixture
def bare_python(tmp_path):
    """Runs a script where cupria and its hook are installed, and nothing else is."""
    home = tmp_path / "an énvironment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "cupria").symlink_to(Path(cupria.__file__).parent)
    (packages / HOOK.name).write_text(HOOK.read_text())

    def run(source, switch="1"):
        script = tmp_path / "script.py"
        script.write_text(source)
        variables = {"CUPRIA_DROP_IN": switch}
        return subprocess.run([home / "bin/python", script], env=variables, capture_output=True, text=True)

    run.packages = packages
    return run


def test_it_needs_none_of_nvidias_packages_and_reaches_children(bare_python):
    result = bare_python("""
import multiprocessing
def origin():
    from cuda.bindings import driver
    import cupria.bindings.driver
    return driver is cupria.bindings.driver
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(origin(), pool.apply(origin))
""")
    assert (result.stdout, result.stderr) == ("True True\n", "")


def test_other_packages_keep_their_place_in_the_namespace(bare_python):
    (bare_python.packages / "cuda").mkdir()
    (bare_python.packages / "cuda/tile.py").write_text("name = 'tile'")
    result = bare_python("from cuda import core, tile; print(tile.name, core.__version__)")
    assert (result.stdout, result.stderr) == ("tile 1.3.1\n", "")


@pytest.mark.parametrize("switch", ["", "0"])
def test_when_off_nothing_is_imported(bare_python, switch):
    result = bare_python(
        "import sys; print([name for name in sys.modules if 'cupria' in name]); import cuda", switch
    )
    assert (result.stdout, "No module named 'cuda'" in result.stderr) == ("[]\n", True)


def enabled(source):
    return output_of("from cupria import drop_in; drop_in.enable(); drop_in.enable()\n" + source)


def test_modules_and_classes_answer_to_nvidias_names():
    names = enabled("""
import pickle, cuda.bindings.driver as driver, cuda.core.graph as graph, cuda.pathfinder, cupria.core
from cuda.core import Stream, StreamOptions, CUDAError, utils
from cuda.core._utils.cuda_utils import handle_return
assert Stream is cupria.core.Stream and pickle.loads(pickle.dumps(StreamOptions(priority=-1))).priority == -1
classes = [Stream, StreamOptions, graph.Graph,
    utils.StridedMemoryView, driver.CUstream, driver.CUresult, driver.CUuuid,
    cuda.pathfinder.DynamicLibNotFoundError]
print(cuda.core.__name__, driver.__name__, *(cls.__module__ for cls in classes))
""")
    assert {name.split(".")[0] for name in names.split()} == {"cuda"}


@pytest.mark.parametrize("order", ["{enable}; import cuda.core", "import cupria.core.graph; {enable}"])
def test_no_public_name_is_cuprias_however_it_was_reached(device, order):
    script = order.format(enable="from cupria import drop_in; drop_in.enable()") + textwrap.dedent("""
        import sys, cuda
        device = cuda.core.Device()
        found = [type(device.properties), type(device.compute_capability), cuda.bindings.driver.cuInit]
        found += type(device.memory_resource).__mro__
        found.append(type(cuda.core.VirtualMemoryResourceOptions().handle_type))
        for name in ("checkpoint", "graph", "system", "texture", "utils"):
            getattr(cuda.core, name)
        cuda.bindings.utils, cuda.bindings.nvvm, cuda.pathfinder
        packages = ("cupria.core", "cupria.bindings", "cupria.pathfinder")
        modules = [module for name, module in sys.modules.items() if name.startswith(packages)]
        found += [value for module in modules for name, value in vars(module).items() if name[0] != "_"]
        names = {getattr(value, "__module__", None) or "" for value in found if callable(value)}
        names |= {module.__name__ for module in modules}
        print([name for name in names if name.startswith("cupria")])
    """)
    assert output_of(script) == "[]"


def test_the_other_packages_are_attributes_that_load_on_first_use():
    script = """
import sys, cuda.core
print([name for name in sys.modules if "bindings" in name or "pathfinder" in name or "core." in name])
print(cuda.bindings.driver.__name__, cuda.pathfinder.__name__, cuda.core.system.typing.__name__)
assert not hasattr(cuda, "nothing") and not hasattr(cuda.bindings, "nothing")
"""
    assert enabled(script).splitlines() == [
        "[]",
        "cuda.bindings.driver cuda.pathfinder cuda.core.system.typing",
    ]


def test_a_star_import_of_the_bindings_gives_its_modules():
    script = "from cuda.bindings import *\nprint(utils.__name__, driver.CUresult.CUDA_SUCCESS.value)"
    assert enabled(script) == "cuda.bindings.utils 0"


def test_versions_are_upstreams():
    script = """
from importlib.metadata import version
print(*map(version, ["cuda-core", "cuda_bindings", "cuda-pathfinder", "cuda-python", "pytest"]))
assert version("cuda.core") == version("cuda-core")
"""
    assert enabled(script).split() == ["1.3.1", "13.5.1", "1.10.2", "13.5.1", pytest.__version__]


@pytest.mark.parametrize(
    "name", ["cuda.core._tensor_bridge", "cuda.bindings._internal.driver", "cuda.core.nope.deeper"]
)
def test_a_private_name_that_we_lack_is_an_import_error(name):
    assert enabled(f"try: import {name}\nexcept ImportError as error: print(error)").startswith(
        "No module named 'cuda."
    )


@needs_upstream
def test_it_cannot_be_turned_on_after_nvidias_modules_were_imported():
    result = run_script("import cuda.pathfinder; from cupria import drop_in; drop_in.enable()")
    assert "ImportError: drop-in mode cannot be turned on after NVIDIA's cuda.pathfinder" in result.stderr


@needs_upstream
def test_compiled_clients_still_find_nvidias_cython_modules():
    script = """
from cuda.bindings import cydriver, cynvjitlink, cynvvm, cyruntime, driver
print("cuInit" in cydriver.__pyx_capi__, "/cupria/" in driver.__file__)
"""
    assert enabled(script) == "True True"


def test_handle_return_unpacks_or_raises(device):
    from cupria.core._utils.cuda_utils import CUDAError, NVRTCError, driver, handle_return, nvrtc, runtime

    assert [handle_return(result) for result in ((0,), (0, 1), (0, 1, 2))] == [None, 1, (1, 2)]
    with pytest.raises(CUDAError, match=r"^CUDA_ERROR_INVALID_DEVICE: "):
        handle_return(driver.cuDeviceGet(999))
    with pytest.raises(MemoryError, match=r"^cudaErrorMemoryAllocation: out of memory"):
        handle_return((runtime.cudaError_t.cudaErrorMemoryAllocation,))
    program = handle_return(nvrtc.nvrtcCreateProgram(b"nonsense", b"broken.cu", 0, [], []))
    with pytest.raises(NVRTCError, match=r"^NVRTC_ERROR_COMPILATION\nbroken\.cu"):
        handle_return(nvrtc.nvrtcCompileProgram(program, 0, []), handle=program)
