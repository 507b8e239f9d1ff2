"""Every struct and function of the driver, the runtime and NVRTC, against upstream's."""

import contextlib
import ctypes
import importlib
import inspect
import json
import random
import sys

import pytest
from helpers.bindings_walk import functions
from helpers.stand_in_support import build
from helpers.support import output_of, run_command

C_NAMED = ["driver", "runtime", "nvrtc"]


def both(library):
    return [importlib.import_module(f"{package}.bindings.{library}") for package in ("cupria", "cuda")]


def fields(cls):
    return [name for name in dir(cls) if inspect.isdatadescriptor(getattr(cls, name)) and name[0] != "_"]


def assert_same(ours, theirs, path):
    """Compares two views of the same bytes, through the fields that upstream has."""
    if isinstance(theirs, list):
        for index, (our_item, their_item) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(our_item, their_item, f"{path}[{index}]")
    elif not hasattr(theirs, "getPtr"):
        assert ours == theirs, path
    elif hasattr(theirs, "__int__"):
        assert int(ours) == int(theirs), path
    else:
        for name in fields(type(theirs)):
            if getattr(type(ours)(), name) == [] or name == "dstActBytes":
                continue  # Reading it would follow a pointer.
            try:
                expected = getattr(theirs, name)
            except ValueError as not_in_enum:
                value = getattr(ours, name)
                assert str(not_in_enum).startswith(f"{value[0] if isinstance(value, list) else value} "), path
            else:
                assert_same(getattr(ours, name), expected, f"{path}.{name}")


@pytest.mark.parametrize("library", C_NAMED)
def test_structs_have_upstreams_sizes_and_fields(library):
    ours, theirs = both(library)
    noise = ctypes.create_string_buffer(bytes(random.Random(1).choices(range(1, 128), k=4000)), 4096)
    noise[200] = 0  # Ends the name of a device.
    address, sizes = ctypes.addressof(noise), {}
    classes = [name for name in dir(theirs) if hasattr(getattr(theirs, name), "getPtr")]
    for name in classes:
        our_class, their_class = getattr(ours, name), getattr(theirs, name)
        assert set(fields(their_class)) <= set(fields(our_class)), name
        if name.startswith(("anon_", "CUstreamMemOp")):
            continue  # Upstream's take their parent's address, and are compared through it.
        # Upstream knows no size for what it takes from other libraries' headers.
        with contextlib.suppress(TypeError):
            sizes[name] = theirs.sizeof(their_class)
        if fields(their_class):
            assert_same(our_class(_ptr=address), their_class(_ptr=address), name)
    assert {name: ours.sizeof(getattr(ours, name)) for name in sizes} == sizes != {}


def test_structs_print_as_upstreams():
    ours, theirs = both("driver")
    for name in (
        "CUmemAccessDesc",
        "CUuuid",
        "CUlaunchConfig",
        "CUDA_KERNEL_NODE_PARAMS",
        "CUDA_TEXTURE_DESC",
    ):
        assert repr(getattr(ours, name)()) == repr(getattr(theirs, name)())


@pytest.mark.parametrize("library", [*C_NAMED, "nvjitlink", "nvvm", "nvfatbin"])
def test_functions_have_upstreams_parameters(library):
    ours, theirs = both(library)

    def parameters(function):
        return [(name, item.default) for name, item in inspect.signature(function).parameters.items()]

    names = [name for name, _ in functions(library)]
    assert {name: parameters(getattr(ours, name)) for name in names} == {
        name: parameters(getattr(theirs, name)) for name in names
    }


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """The environment in which both packages load a driver that only notes its arguments."""
    library = build("driver", tmp_path_factory.mktemp("driver"))
    return {"LD_LIBRARY_PATH": str(library.parent), "STAND_IN": str(library), "CUPRIA_DEVICE": "gpu"}


def walks(library, **variables):
    """What `bindings_walk` sees in each package, as pairs for each function."""
    results = [
        run_command([sys.executable, "-m", "helpers.bindings_walk", package, library], **variables)
        for package in ("cupria", "cuda")
    ]
    assert [result.stderr for result in results] == ["", ""]
    ours, theirs = (json.loads(result.stdout) for result in results)
    return {name: (ours[name], theirs[name]) for name in ours}


def differing(pairs):
    # An older libcudart lacks some functions.
    return {
        name
        for name, (ours, theirs) in pairs.items()
        if any(a not in (b, "missing") for a, b in zip(ours, theirs, strict=True))
    }


def test_the_driver_gets_the_same_arguments_and_gives_the_same_shapes(stand_in):
    pairs = walks("driver", **stand_in)
    assert len(pairs) > 500
    assert differing(pairs) == {
        # Upstream puts a function of its own around the caller's.
        *("cuDeviceRegisterAsyncNotification", "cuLogsRegisterCallback", "cuStreamAddCallback"),
        # docs/reference/bindings.md lists these.
        *("cuTexRefGetBorderColor", "cuTexRefSetBorderColor"),
    }


def test_the_runtime_gives_the_same_shapes_with_no_device():
    pairs = walks("runtime", CUDA_VISIBLE_DEVICES="", CUPRIA_DEVICE="gpu")
    assert (len(pairs) > 300, differing(pairs)) == (True, set())


@pytest.mark.parametrize(("value", "flags"), [("0", "1"), ("1", "2")])
def test_a_variable_asks_the_driver_for_the_per_thread_default_stream(stand_in, value, flags):
    script = """
        import ctypes, os
        from cupria.bindings import driver
        driver.cuStreamQuery(0)
        print(ctypes.c_uint64.in_dll(ctypes.CDLL(os.environ["STAND_IN"]), "stand_in_flags").value)
    """
    assert output_of(script, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=value, **stand_in) == flags
