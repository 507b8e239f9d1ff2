"""Unusual and wrong values in the bindings, with upstream's outcome as the reference."""

import collections
import copy
import ctypes
import importlib
import pickle
import types
import weakref
from decimal import Decimal

import numpy as np
import pytest
from helpers.driver_calls import ok, struct
from helpers.support import STORE, kernel, output_of, pinned

from cupria.bindings import driver, nvjitlink, nvml, runtime, utils

MODULES = ["driver", "runtime", "nvrtc", "nvjitlink", "nvvm", "nvfatbin", "nvml", "cufile", "utils"]
NUMBERS = [2, 2.9, -0.5, -1, 2**32, 2**70, float("nan"), float("inf"), True, Decimal("2.5"), None, "x", [2]]
SCALARS = [*NUMBERS, np.float32(2.9), np.int64(2), np.array(2.9), "2", object()]
SEQUENCES = [
    [1, 2, 3],
    (1.5, 2.5, 3.5),
    range(3),
    np.arange(3),
    np.arange(6.0)[::2],
    [1, 2],
    [1] * 4,
    7,
    None,
]


def package(name):
    pytest.importorskip(f"{name}.bindings", reason="needs cuda-bindings to compare with")
    return types.SimpleNamespace(
        **{key: importlib.import_module(f"{name}.bindings.{key}") for key in MODULES}
    )


def outcome(action, *arguments):
    try:
        return repr(action(*arguments))
    except Exception as error:
        return type(error).__name__


def assigned(target, field, value):
    setattr(target, field, value)
    return getattr(target, field)


def packed(modules, value, ctype):
    node = struct(modules.driver.CUDA_KERNEL_NODE_PARAMS, kernelParams=((value,), (ctype,)))
    return ctype.from_address(ctypes.c_void_p.from_address(node.kernelParams).value).value


def linker_made(modules, count, options):
    return modules.nvjitlink.destroy(modules.nvjitlink.create(count, options))


TAKERS = {
    "unsigned field": (SCALARS, lambda m, x: assigned(m.runtime.dim3(), "x", x)),
    "signed field": (SCALARS, lambda m, x: assigned(m.driver.CUmemLocation(), "id", x)),
    "enum field": ([2, 2.9, "x", None], lambda m, x: assigned(m.driver.CUmemLocation(), "type", x)),
    "handle field": (NUMBERS, lambda m, x: assigned(m.driver.CUlaunchConfig(), "hStream", x)),
    "void pointer": (NUMBERS, lambda m, x: assigned(m.runtime.cudaPitchedPtr(), "ptr", x)),
    "handle": (SCALARS, lambda m, x: m.driver.CUdeviceptr(x)),
    "extent": (SCALARS, lambda m, x: m.runtime.make_cudaExtent(x, 1, 1)),
    "NVML's field": (SCALARS, lambda m, x: assigned(m.nvml.Memory(), "free", x)),
    "NVML's column": ([2.9, float("nan")], lambda m, x: assigned(m.nvml.ProcessInfo(), "pid", x)),
    "cuFile's pointer": ([2.9, -1], lambda m, x: assigned(m.cufile.Descr(), "fs_ops", x)),
    "argument": (SCALARS, lambda m, x: m.nvfatbin.get_error_string(x)),
    "count": ([1.0, 1.9], lambda m, x: linker_made(m, x, ["-arch=sm_90"])),
    "options": ([collections.deque(["-arch=sm_90"]), [1.5]], lambda m, x: linker_made(m, 1, x)),
    "compiler's data": (["x", [1]], lambda m, x: m.nvvm.add_module_to_program(0, x, 1, "name")),
    "short list": ([[], None], lambda m, x: m.nvrtc.nvrtcCompileProgram(0, 1, x)),
    "array field": (SEQUENCES, lambda m, x: assigned(m.driver.CUdevprop(), "maxGridSize", x)),
    "bytes field": (
        [b"12345678", b"123", bytearray(8), [1.5] * 8, np.arange(8), 7],
        lambda m, x: assigned(m.runtime.cudaDeviceProp(), "luid", x),
    ),
    "int for a kernel": (
        [2**31 - 1, 2**31, -(2**31) - 1, 2.0, np.float32(2), np.uint32(2**31), np.array(2.0)],
        lambda m, x: packed(m, x, ctypes.c_int),
    ),
    "byte for a kernel": ([127, 128], lambda m, x: packed(m, x, ctypes.c_byte)),
    "long for a kernel": ([-1, 2**63], lambda m, x: packed(m, x, ctypes.c_longlong)),
    "unsigned for a kernel": ([-1, 2.0], lambda m, x: packed(m, x, ctypes.c_uint)),
    "pointer for a kernel": ([8, -1, 8.0], lambda m, x: packed(m, x, ctypes.c_void_p)),
    "membership": ([0, 12345, "x", 1.0], lambda m, x: x in m.driver.CUresult),
    "PTX": ([".version 8.0.1", ".version\n8.0.", ".version 8", b""], lambda m, x: m.utils.get_ptx_ver(x)),
    "PTX's version": (["08.0", 8.0], lambda m, x: m.utils.get_minimal_required_cuda_ver_from_ptx_ver(x)),
    "NVVM's options": ([[b"-g"], ("-g",), None], lambda m, x: m.utils.check_nvvm_compiler_options(x)),
    "default": ([1, None], lambda m, x: m.utils.envvar_bool("NO_SUCH_SWITCH", x)),
    "new struct": (
        ["dim3", "cudaKernelNodeParams", "cudaKernelNodeParamsV2"],
        lambda m, x: ctypes.string_at(
            (made := getattr(m.runtime, x)()).getPtr(), m.runtime.sizeof(type(made))
        ),
    ),
}


@pytest.mark.parametrize("name", TAKERS)
def test_a_value_has_upstreams_outcome(name):
    values, taker = TAKERS[name]
    ours, theirs = ([outcome(taker, package(top), value) for value in values] for top in ("cupria", "cuda"))
    assert list(zip(map(repr, values), ours, strict=True)) == list(
        zip(map(repr, values), theirs, strict=True)
    )


@pytest.mark.parametrize("top", ["cupria", "cuda"])
def test_lists_in_structs_are_copies_and_some_set_their_count(top):
    modules = package(top)
    cu, frame = modules.driver, modules.runtime.cudaEglFrame()
    config = struct(cu.CUlaunchConfig, attrs=[cu.CUlaunchAttribute()])
    config.attrs[0].value.priority = frame.frame.pPitch[0].pitch = 3
    assert (config.attrs[0].value.priority, frame.frame.pPitch[0].pitch, config.numAttrs) == (0, 0, 0)
    assert struct(cu.CUDA_MEMCPY_BATCH_NODE_PARAMS, attrs=[cu.CUmemcpyAttributes()] * 2).numAttrs == 2
    assert list(map(int, struct(cu.CUDA_CONDITIONAL_NODE_PARAMS, size=1).phGraph_out)) == [0]
    processes = struct(lambda: modules.nvml.ProcessInfo(2), pid=[4, 5])
    assert [each.pid.tolist() for each in (pickle.loads(pickle.dumps(processes)), copy.copy(processes))] == [
        [4, 5]
    ] * 2


def test_a_view_takes_its_list_with_it_and_leaves_no_pointer():
    owner, array = driver.CUlaunchConfig(), np.zeros(32)
    words = (ctypes.c_uint64 * 7).from_address(owner.getPtr())
    first, second = (driver.CUlaunchConfig(_ptr=owner.getPtr()) for _ in range(2))
    first.attrs = second.attrs = [driver.CUlaunchAttribute()]
    del first
    assert any(words)
    del second
    assert not any(words)
    # The caller keeps a buffer alive, so the pointer to it stays.
    driver.CUlaunchConfig(_ptr=owner.getPtr()).attrs = array
    assert array.ctypes.data in list(words)


def test_a_view_that_outlives_its_struct_leaves_that_memory_alone():
    owner = driver.CUlaunchConfig()
    view = driver.CUlaunchConfig(_ptr=owner.getPtr())
    view.attrs = [driver.CUlaunchAttribute()]
    before = ctypes.string_at(owner.getPtr(), 56)
    del owner
    # One of these most likely has the same memory.
    others = [driver.CUlaunchConfig() for _ in range(8)]
    for other in others:
        ctypes.memmove(other.getPtr(), before, 56)
    del view
    assert {ctypes.string_at(other.getPtr(), 56) for other in others} == {before}


def test_a_copy_of_an_element_keeps_what_its_pointers_lead_to():
    array, frame = np.zeros(4), runtime.cudaEglFrame()
    watched, frame.frame.pPitch = weakref.ref(array), [runtime.make_cudaPitchedPtr(array, 1, 1, 1)] * 3
    plane = frame.frame.pPitch[1]
    del array, frame
    assert plane.ptr == watched().ctypes.data
    del plane
    assert watched() is None


@pytest.mark.parametrize(
    "sizes", [np.array([4, 5], np.int32), np.array([4.0, 5.0]), range(4, 6), np.arange(4, 6)]
)
def test_an_array_of_any_type_arrives_by_value(sizes):
    batch = struct(driver.CUDA_MEMCPY_BATCH_NODE_PARAMS, sizes=sizes)
    assert list((ctypes.c_size_t * 2).from_address(batch.sizes)) == [4, 5]


def test_floats_serve_as_sizes_addresses_and_grids(stream):
    memory, out = ok(driver.cuMemAlloc(16 / 2)), pinned(1, np.int32)
    arguments = ((memory, 7), (None, ctypes.c_int))
    shape = ((10 + 255) / 256, 1, 1, 1.0, 1, 1)
    ok(driver.cuLaunchKernel(kernel(STORE).handle, *shape, 0.0, stream.handle, arguments, 0))
    stream.sync()
    ok(driver.cuMemcpyDtoH(float(out.ctypes.data), float(int(memory)), 8 / 2))
    assert out[0] == 7
    keys = np.array([driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE] * 2, np.int64)
    assert (
        ok(driver.cuPointerGetAttributes(2, keys, memory)) == [driver.CUmemorytype.CU_MEMORYTYPE_DEVICE] * 2
    )
    # A NumPy float is a buffer, and stays one.
    ok(driver.cuMemcpyHtoD(memory, np.float32(1.5), 4))
    ok(driver.cuMemcpyDtoH(single := np.array(0, np.float32), memory, 4))
    assert single == 1.5
    ok(driver.cuMemFree(memory))


def test_a_huge_sequence_is_refused_before_it_is_made():
    script = """
        import itertools, resource
        import numpy, pytest
        from cupria.bindings import driver, nvjitlink, nvml, utils
        from cupria.bindings._v2 import nvrtc
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for huge in range(2**25), range(2**40), range(2**70):
            for call in [
                lambda: driver.cuGraphAddEmptyNode(0, huge, 1),
                lambda: driver.cuLinkCreate(1, [0], huge),
                lambda: setattr(driver.CUlaunchConfig(), "attrs", huge),
                lambda: setattr(driver.CUdevprop(), "maxGridSize", huge),
                lambda: setattr(driver.CUmemFabricHandle(), "data", huge),
                lambda: setattr(nvml.VgpuPlacementList_v2(), "placement_ids", huge),
                lambda: setattr(nvml.PlatformInfo_v2(), "ib_guid", huge),
                lambda: setattr(nvml.ProcessInfo(2), "pid", huge),
                lambda: nvml.device_get_field_values(0, huge),
                lambda: nvjitlink.create(1, huge),
                lambda: nvrtc.compile_program(0, huge),
                lambda: utils.check_nvvm_compiler_options(huge),
                lambda: setattr(driver.CUdevprop(), "maxGridSize", itertools.count()),
            ]:
                with pytest.raises((ValueError, IndexError), match="elements, got more"):
                    call()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 50_000)
    """
    assert output_of(script) == "True"


@pytest.mark.parametrize(
    ("place", "mistake"),
    [
        (r"get_ptx_ver\(\): ptx", lambda: utils.get_ptx_ver(1)),
        (r"envvar_bool\(\): name", lambda: utils.envvar_bool(1)),
        (r"check_nvvm_compiler_options\(\): options", lambda: utils.check_nvvm_compiler_options([1])),
        (r"get_cuda_native_handle\(\): obj", lambda: utils.get_cuda_native_handle(1)),
        (r"sizeof\(\): objType", lambda: driver.sizeof(1)),
        (r"from_ptr\(\): size", lambda: nvml.ProcessInfo.from_ptr(8, "1")),
        (r"from_buffer\(\): buffer", lambda: nvml.Memory.from_buffer(1)),
        (r"from_data\(\): data", lambda: nvml.Memory.from_data(1)),
        (r"create\(\): options", lambda: nvjitlink.create(1, nvjitlink.InputType.PTX)),
    ],
)
def test_a_wrong_type_names_its_argument(place, mistake):
    with pytest.raises(TypeError, match=f"^{place}: expected"):
        mistake()
