"""What the marshaller accepts, refuses and keeps alive."""

import ctypes
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from helpers.bindings_work import compile_with_nvrtc, ok
from helpers.ordering import is_let_go
from helpers.support import ONE, STORE, kernel, output_of, pinned, read, releases_the_gil

from cupria.bindings import driver, nvjitlink, nvrtc, runtime, utils
from cupria.bindings._internal import nvvm as internal_nvvm
from cupria.bindings._internal.utils import FunctionNotFoundError
from cupria.core import Buffer, launch


def launch_with(*parameters):
    return lambda: driver.cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, parameters, 0)


def read_only(size):
    array = np.zeros(size, np.uint8)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: driver.cuInit("1"), TypeError, r"cuInit\(\): Flags: expected an integer, got str"),
        (lambda: driver.cuInit(-1), OverflowError, r"cuInit\(\): Flags: -1 is out of range"),
        (lambda: driver.cuMemAlloc(bytesize=2**64), OverflowError, "bytesize: 18446744073709551616 is out"),
        (lambda: driver.cuMemAlloc(2**200), OverflowError, "bytesize: the integer is too large"),
        (lambda: driver.cuInit(), TypeError, "missing the argument 'Flags'"),
        (lambda: driver.cuInit(0, 0), TypeError, "at most 1 arguments, but got 2"),
        (lambda: driver.cuInit(0, Flags=0), TypeError, "multiple values for argument 'Flags'"),
        (lambda: driver.cuInit(flags=0), TypeError, "unexpected keyword argument 'flags'"),
        (lambda: driver.cuStreamQuery("0"), TypeError, "hStream: expected a CUstream or an integer, got str"),
        (
            lambda: driver.cuEventRecord(driver.CUstream(), 0),
            TypeError,
            "hEvent: expected a CUevent, got CUstream",
        ),
        (lambda: driver.cuMemPoolCreate(driver.CUuuid()), TypeError, "poolProps: expected a CUmemPoolProps"),
        (lambda: driver.cuModuleLoad(None), TypeError, "fname: expected bytes or a str"),
        (lambda: driver.cuModuleLoad("a\0b"), ValueError, "fname: the text holds a NUL"),
        (
            lambda: driver.cuMemcpyHtoD(0, b"123", 4),
            ValueError,
            "srcHost: the buffer has 3 bytes, but the call needs 4",
        ),
        (lambda: driver.cuMemcpyDtoH(read_only(4), 0, 4), ValueError, "dstHost: the buffer is read-only"),
        (lambda: driver.cuMemcpyHtoD(0, np.zeros(8)[::2], 4), ValueError, "srcHost: .*contiguous"),
        (
            lambda: driver.cuMemcpyHtoD(0, "text", 4),
            TypeError,
            "srcHost: expected an address, a buffer or None",
        ),
        (lambda: runtime.cudaMemcpy2D(bytearray(23), 10, 0, 4, 4, 3, 0), ValueError, "dst: .* needs 24"),
        (
            lambda: driver.cuGraphAddEmptyNode(0, [1], 2),
            RuntimeError,
            "dependencies: the list has 1 elements",
        ),
        (lambda: driver.cuGraphAddEmptyNode(0, [1, "x"], 2), TypeError, "dependencies: element 1: expected"),
        (
            lambda: driver.cuMemGetLocationInfo(0, 9, 4, 4, driver.CUmemLocation()),
            TypeError,
            "location_out: expected a list of 3 elements, got one",
        ),
        (
            lambda: runtime.cudaMemGetLocationInfo(0, 9, 4, 4, [runtime.cudaMemLocation()] * 2),
            RuntimeError,
            "location_out: the list has 2 elements, but the call needs 3",
        ),
        (
            lambda: driver.cuMemGetLocationInfo(0, 9, 4, 4, read_only(64)),
            ValueError,
            "location_out: .*read-only",
        ),
        (lambda: driver.cuGraphGetNodes(0, 2**40), ValueError, "nodes: a length must be 0 to 16777216"),
        (lambda: driver.cuDeviceGetName(-1, 0), ValueError, "a length must be 0 to 16777216, not -1"),
        (lambda: driver.cuPointerGetAttribute(12345, 0), TypeError, "the type of the value for 12345"),
        (
            lambda: driver.cuPointerGetAttributes(1, [], 0),
            RuntimeError,
            "attributes: the list has 0 elements",
        ),
        (
            lambda: driver.cuLinkCreate(2, [5, 6], [bytearray(8), 9]),
            ValueError,
            "element 0: the buffer has 8 bytes",
        ),
        (lambda: nvrtc.nvrtcCompileProgram(0, 1, []), RuntimeError, "options: the list has 0 elements"),
        (lambda: nvrtc.nvrtcCompileProgram(0, 1, b"-G"), TypeError, "options: expected a list, got bytes"),
        (lambda: nvjitlink.add_data(0, 1, b"12", 3, "x"), ValueError, "data: the buffer has 2 bytes"),
        (launch_with((1,), ()), TypeError, "kernelParams: expected two tuples of one length"),
        (launch_with((2**32,), (ctypes.c_uint,)), OverflowError, "kernel argument 1: 4294967296 is out"),
        (launch_with((1, 1.5), (ctypes.c_int,) * 2), TypeError, "kernel argument 2: expected an integer"),
        (launch_with((1,), (None,)), TypeError, "expected a struct, a handle or an enum"),
        (launch_with((1,), (int,)), TypeError, "expected a ctypes type or None"),
        (lambda: setattr(driver.CUlaunchConfig(), "gridDimX", -1), OverflowError, "gridDimX: -1 is out"),
        (lambda: setattr(driver.CUdevprop(), "maxGridSize", [1]), IndexError, "expected 3 elements, got 1"),
        (lambda: setattr(driver.CUuuid(), "typo", 1), AttributeError, "typo"),
        (lambda: driver.sizeof(int), TypeError, "Unknown type"),
    ],
)
def test_bad_input_is_refused_before_any_call(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_short_buffer_for_a_compilers_result_is_refused():
    program = ok(nvrtc.nvrtcCreateProgram(STORE, "k.cu", 0, [], []))
    ok(nvrtc.nvrtcCompileProgram(program, 1, ["-arch=sm_80"]))
    size = ok(nvrtc.nvrtcGetCUBINSize(program))
    with pytest.raises(
        ValueError, match=f"cubin: the buffer has {size - 1} bytes, but the call needs {size}"
    ):
        nvrtc.nvrtcGetCUBIN(program, b" " * (size - 1))
    ok(nvrtc.nvrtcGetProgramLog(program, b" " * ok(nvrtc.nvrtcGetProgramLogSize(program))))
    assert bytes([32])[0] == 32
    assert compile_with_nvrtc("cupria", "CUBIN", b"-arch=sm_80")[0].startswith(b"\x7fELF")


def test_a_function_is_like_any_builtin():
    function = driver.cuGraphGetNodes
    assert (
        function.__doc__ == "CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes)"
    )
    assert (repr(function), function.__module__) == ("<built-in function cuGraphGetNodes>", driver.__name__)
    assert pickle.loads(pickle.dumps(function)) is function


def test_fields_are_views_that_keep_their_struct():
    properties = driver.CUmemPoolProps()
    location, address = properties.location, properties.getPtr()
    location.id = 3
    assert (properties.location.id, driver.CUmemPoolProps(_ptr=address).location.id) == (3, 3)
    config = driver.CUlaunchConfig()
    stream = config.hStream
    ctypes.c_void_p.from_address(stream.getPtr()).value = 7
    assert config.hStream == driver.CUstream(7)
    del properties, config
    gc.collect()
    assert (location.id, int(stream)) == (3, 7)


def test_a_refused_assignment_changes_nothing():
    properties = driver.CUdevprop()
    properties.maxGridSize = (1, 2, 3)
    with pytest.raises(TypeError, match="element 2"):
        properties.maxGridSize = [4, 5, "6"]
    assert properties.maxGridSize == [1, 2, 3]


def test_a_struct_keeps_what_its_pointers_lead_to():
    array, inner, outer = np.zeros(4), driver.CUDA_MEMCPY3D(), driver.CUgraphNodeParams()
    watched, inner.srcHost = weakref.ref(array), array
    outer.memcpy.copyParams = inner
    del array, inner
    assert outer.memcpy.copyParams.srcHost == watched().ctypes.data
    del outer
    assert watched() is None


def test_a_list_in_a_struct_is_counted_and_outlives_its_replacement():
    config, attribute = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    attribute.value.priority = 5
    config.attrs, config.numAttrs = [attribute], 2
    with pytest.raises(ValueError, match="config: numAttrs is 2, but attrs has 1 elements"):
        driver.cuLaunchKernelEx(config, 0, 0, 0)
    (view,) = config.attrs
    config.attrs = [driver.CUlaunchAttribute()] * 3
    assert (view.value.priority, len(config.attrs)) == (5, 3)
    batch = driver.CUDA_MEMCPY_BATCH_NODE_PARAMS()
    batch.set_dsts_srcs([1, 2], [3, 4])
    assert (batch.count, [int(source) for source in batch.srcs]) == (2, [3, 4])


def test_assigning_a_structs_first_field_keeps_what_the_others_lead_to():
    array, inner, outer = np.zeros(4), runtime.cudaKernelNodeParamsV2(), runtime.cudaGraphNodeParams()
    watched, inner.extra = weakref.ref(array), array
    outer.kernel = inner
    del array, inner
    outer.kernel.func = 5
    assert outer.kernel.extra == watched().ctypes.data


def test_elements_outlive_the_list_that_they_came_from():
    array, other = np.zeros(32), runtime.cudaLaunchConfig_t()
    watched = weakref.ref(array)
    attribute = runtime.cudaLaunchAttribute()
    attribute.val.accessPolicyWindow.base_ptr = watched()
    other.attrs = [attribute]
    elements, other.attrs = other.attrs, []
    other.attrs = elements
    del array, elements, attribute
    assert other.attrs[0].val.accessPolicyWindow.base_ptr == watched().ctypes.data


def test_a_field_can_be_assigned_to_itself_without_end():
    script = """
        from cupria.bindings import driver
        config, attribute = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
        node = driver.CUgraphNodeParams()
        attribute.value.accessPolicyWindow.base_ptr = node.kernel.extra = bytearray(8)
        config.attrs = [attribute]
        for _ in range(30_000):
            config.attrs, node.kernel = config.attrs, node.kernel
        del config, node
        print("freed")
    """
    assert output_of(script) == "freed"


def test_printing_a_union_follows_no_pointer_of_another_member():
    node = driver.CUgraphNodeParams()
    node.kernel.func, node.kernel.gridDimX, node.kernel.blockDimY = 0x1230, 2, 2
    assert "extSemArray : 0x1230" in repr(node)


def test_a_link_keeps_its_options_until_it_is_destroyed(device):
    log, option = np.zeros(1024, np.uint8), driver.CUjit_option
    watched, keys = (
        weakref.ref(log),
        [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES],
    )
    link = int(ok(driver.cuLinkCreate(2, keys, [log, log.size])))
    del log
    assert watched() is not None
    ok(driver.cuLinkDestroy(link))
    assert watched() is None


def test_structs_can_be_subclassed():
    class Place(driver.CUmemLocation):
        def __init__(self):
            super().__init__()
            self.id, self.note = 2, "mine"

    descriptor = driver.CUmemAccessDesc()
    descriptor.location = Place()
    assert (descriptor.location.id, driver.sizeof(Place)) == (2, 8)


def test_handles_pass_between_the_core_and_the_bindings(device, stream):
    memory, raw_stream = ok(driver.cuMemAlloc(4)), ok(driver.cuStreamCreate(1))
    buffer = Buffer.from_handle(memory, 4)
    launch(device.create_stream(raw_stream), ONE, kernel(STORE), memory, 5)
    ok(driver.cuStreamSynchronize(raw_stream))
    assert read(buffer, stream, np.int32) == [5]
    out = pinned(1, np.int32)
    arguments = ((out.ctypes.data, 6), (ctypes.c_void_p, ctypes.c_int))
    ok(driver.cuLaunchKernel(kernel(STORE).handle, 1, 1, 1, 1, 1, 1, 0, stream.handle, arguments, 0))
    stream.sync()
    assert (out[0], ok(driver.cuCtxGetCurrent())) == (6, device.context.handle)
    ok(driver.cuMemFree(memory))


def test_python_functions_are_callbacks_and_are_let_go(stream):
    class Data:
        pass

    seen, data = [], Data()
    watched = weakref.ref(data)
    ok(driver.cuLaunchHostFunc(stream.handle, lambda data: seen.append(type(data)), data))
    ok(driver.cuStreamAddCallback(stream.handle, lambda *arguments: seen.append(arguments), "mine", 0))
    del data
    stream.sync()
    assert seen == [Data, (stream.handle, driver.CUresult.CUDA_SUCCESS, "mine")]
    assert watched() is None


def test_a_captured_python_callback_runs_at_each_launch(stream):
    seen = []
    with stream.create_graph_builder() as builder:
        ok(driver.cuLaunchHostFunc(stream.handle, seen.append, 1))
    graph = builder.complete()
    for _ in range(3):
        graph.launch(stream)
    stream.sync()
    assert seen == [1, 1, 1]


def test_a_captured_python_callback_is_released_with_its_graph(stream):
    reference = weakref.ref(data := threading.Event())
    ok(driver.cuStreamBeginCapture(stream.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    ok(driver.cuLaunchHostFunc(stream.handle, threading.Event.set, data))
    graph = ok(driver.cuStreamEndCapture(stream.handle))
    del data
    assert reference() is not None
    ok(driver.cuGraphDestroy(graph))
    assert is_let_go(reference)


def test_a_user_object_calls_python_when_released(device):
    destroyed = threading.Event()
    handle = ok(driver.cuUserObjectCreate(destroyed, threading.Event.set, 1, 1))
    assert not destroyed.is_set()
    ok(driver.cuUserObjectRelease(handle, 1))
    assert destroyed.wait(10)


def test_a_call_that_waits_lets_other_threads_run(stream):
    def wait():
        ok(driver.cuLaunchHostFunc(stream.handle, threading.Event().wait, 0.05))
        ok(driver.cuStreamSynchronize(stream.handle))

    assert releases_the_gil(wait)


@pytest.mark.cpu_device
def test_a_missing_function_is_an_ordinary_exception(device):
    with pytest.raises(FunctionNotFoundError, match="lacks cuTexRefCreate"):
        driver.cuTexRefCreate()


def test_a_missing_driver_is_an_ordinary_exception():
    script = """
        from cupria.bindings import driver
        from cupria.pathfinder import DynamicLibNotFoundError
        try:
            driver.cuInit(0)
        except DynamicLibNotFoundError as error:
            print(error)
    """
    assert "CUPRIA_DEVICE must be" in output_of(script, CUPRIA_DEVICE="none")


def test_utils_match_upstream(monkeypatch):
    theirs = pytest.importorskip("cuda.bindings.utils")

    def outcome(function, *arguments):
        try:
            return function(*arguments)
        except ValueError:
            return ValueError

    cases = {
        "get_minimal_required_cuda_ver_from_ptx_ver": [*(f"{n // 10}.{n % 10}" for n in range(110)), "x"],
        "get_ptx_ver": ["//\n.version  8.8\n.target sm_90", ".version\t10.12 ", ".version x", ""],
        "check_nvvm_compiler_options": [[], ["-arch=compute_90", "-g"], ["-nonsense"]],
    }
    for name, inputs in cases.items():
        assert [outcome(getattr(utils, name), item) for item in inputs] == [
            outcome(getattr(theirs, name), item) for item in inputs
        ]
    for text in ("", " ", "0", "-0", "0x0", "2", "OFF", "No", "true", "junk"):
        monkeypatch.setenv("A_SWITCH", text)
        assert [utils.envvar_bool("A_SWITCH", default) for default in (False, True)] == [
            theirs.envvar_bool("A_SWITCH", default) for default in (False, True)
        ]
    assert utils.get_cuda_native_handle(runtime.cudaStream_t(4)) == 4
    with pytest.raises(TypeError):
        utils.get_cuda_native_handle(4)


def test_clients_can_ask_whether_a_function_exists():
    assert internal_nvvm._inspect_function_pointer("__nvvmCreateProgram") != 0
    assert internal_nvvm._inspect_function_pointer("__nvvmNonsense") == 0


def test_results_that_are_still_held_do_not_change(device):
    whole = driver.cuEventCreate(0)
    _, part = driver.cuEventCreate(0)
    others = [int(driver.cuEventCreate(0)[1]) for _ in range(2)]
    events = [int(whole[1]), int(part), *others]
    assert len(set(events)) == 4
    assert [driver.cuEventDestroy(event) for event in events] == [(0,)] * 4


@pytest.mark.parametrize("value", [0, 1, 2**30 - 1, 2**30, 2**47 + 5, 2**60, 2**63, 2**64 - 1, True])
def test_integers_of_every_width_arrive_whole(value):
    extent = driver.CUextent3D()
    extent.width = value
    assert extent.width == value


def test_a_copy_must_fit_the_buffer_in_its_struct():
    copy = driver.CUDA_MEMCPY3D()
    copy.dstMemoryType, copy.dstHost = driver.CUmemorytype.CU_MEMORYTYPE_HOST, bytearray(44)
    copy.dstPitch, copy.dstHeight, copy.dstXInBytes, copy.WidthInBytes, copy.Height, copy.Depth = (
        8,
        4,
        1,
        4,
        2,
        2,
    )
    with pytest.raises(ValueError, match="pCopy: dstHost has 44 bytes, but the copy needs 45"):
        driver.cuMemcpy3D(copy)
