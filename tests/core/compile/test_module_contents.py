"""What object code holds besides a kernel to launch: variables, attributes, and a list of its kernels."""

import gc
import pickle
import struct
import subprocess

import numpy as np
import pytest
from helpers.paths import ROOT
from helpers.support import ONE, STORE, output_of, pinned, read

from cupria.bindings import nvfatbin
from cupria.core import CUDAError, Kernel, LaunchConfig, ObjectCode, Program, ProgramOptions, jit, launch
from cupria.core.utils import StridedMemoryView

VARIABLES = """
__device__ int counter = 7;
namespace ns { __constant__ float table[4] = {1, 2, 3, 4}; }
template <class T> __device__ T limit = 9;
extern "C" __global__ void k(float *out) { *out = ns::table[2] + counter++; }
extern "C" __global__ void store(int *out, int value) { *out = value; }
"""


def with_variables():
    return Program(VARIABLES, "c++").compile("cubin", ["&ns::table", "&limit<short>"])


def test_variables_start_with_their_initial_values(stream):
    code = with_variables()
    assert read(code.get_variable("counter"), stream, np.int32) == [7]
    assert read(code.get_variable("&limit<short>"), stream, np.int16) == [9]
    for name in ["&ns::table", "ns::table", b"_ZN2ns5tableE"]:
        assert read(code.get_variable(name), stream, np.float32) == [1, 2, 3, 4]


def test_kernels_and_the_host_see_each_other_s_writes(stream):
    code, out = with_variables(), pinned(1, np.float32)
    counter, table = code.get_variable("counter"), code.get_variable("&ns::table")
    for first in [10, 20]:
        table.copy_from(np.arange(first, first + 4, dtype=np.float32), stream=stream)
        counter.fill(0, stream=stream)
        launch(stream, ONE, code.get_kernel("k"), out)
        assert (counter.copy_to(np.empty(1, np.int32), stream=stream)[0], out[0]) == (1, first + 2)
    table[8:12].copy_from(np.float32([0.5]), stream=stream)
    launch(stream, ONE, code.get_kernel("store"), counter, 40)
    launch(stream, ONE, code.get_kernel("k"), out)
    stream.sync()
    assert out[0] == 40.5


def test_a_variable_is_a_buffer_like_any_other(device, stream):
    table = with_variables().get_variable("&ns::table", device)
    gc.collect()
    assert (table.size, table.device_id, table.is_host_accessible) == (16, device.device_id, False)
    view = StridedMemoryView.from_buffer(table, (2, 2), dtype=np.float32)
    assert (view.ptr, view.is_device_accessible) == (int(table.handle), True)
    assert read(table[4:], stream, np.float32) == [2, 3, 4]
    with pytest.raises(ValueError, match="16"):
        table.copy_from(np.zeros(5, np.float32), stream=stream)


def test_the_host_reaches_a_managed_variable(stream):
    source = '__managed__ int total = 3; extern "C" __global__ void k() { total *= 2; }'
    code = Program(source, "c++").compile("cubin")
    total = np.from_dlpack(code.get_variable("total")).view(np.int32)
    total += 1
    launch(stream, ONE, code.get_kernel("k"))
    stream.sync()
    assert total[0] == 8


def test_a_missing_variable_is_named(device):
    code = with_variables()
    with pytest.raises(CUDAError, match=r'^CUDA_ERROR_NOT_FOUND.*"table".*name expression'):
        code.get_variable("table")
    with pytest.raises(ValueError, match="NUL"):
        code.get_variable("counter\0")
    with pytest.raises(TypeError, match="str or bytes"):
        code.get_variable(3)


def test_each_device_has_its_own_variables_and_attributes():
    script = """
        import sys, numpy as np
        from cupria.core import *
        code, (first, second) = Program(sys.argv[1], "c++").compile("cubin"), Device.get_all_devices()
        first.set_current()
        code.get_variable("counter", 1).fill(0, stream=second.create_stream())
        second.sync()
        for device in [None, second]:
            counter = code.get_variable("counter", device)
            value = counter.copy_to(np.empty(1, np.int32), stream=Device(counter.device_id).create_stream())
            print(counter.device_id, value[0])
        attributes = code.get_kernel("k").attributes
        attributes[1].preferred_shared_memory_carveout = 25
        print(*(each.preferred_shared_memory_carveout for each in [attributes, attributes[1]]))
        print(Device().device_id)"""
    output = output_of(script, VARIABLES, CUPRIA_DEVICE="cpu", CUPRIA_CPU_DEVICES="2")
    assert output.splitlines() == ["0 7", "1 0", "-1 25", "0"]


def fresh_store():
    code = Program(STORE, "c++").compile("cubin")
    return code, code.get_kernel("k")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_dynamic_shared_size_bytes", 60_000),
        ("preferred_shared_memory_carveout", 50),
        ("non_portable_cluster_size_allowed", True),
        ("cluster_scheduling_policy_preference", 1),
        ("required_cluster_width", 2),
        ("required_cluster_height", 2),
        ("required_cluster_depth", 2),
    ],
)
def test_an_attribute_reads_back_as_it_was_set(device, name, value):
    _, function = fresh_store()
    assert getattr(function.attributes, name) != value
    setattr(function.attributes, name, value)
    assert getattr(function.attributes[device], name) == value


def test_a_refused_attribute_changes_nothing(device):
    attributes = fresh_store()[1].attributes
    before = attributes.max_dynamic_shared_size_bytes
    for name, value, error, message in [
        ("max_dynamic_shared_size_bytes", 2**30, CUDAError, "exceed the limit of"),
        ("max_dynamic_shared_size_bytes", -1, CUDAError, "-1 bytes"),
        ("max_dynamic_shared_size_bytes", 2**40, OverflowError, "max_dynamic_shared_size_bytes"),
        ("max_dynamic_shared_size_bytes", 1.5, TypeError, "an integer for max_dynamic_shared_size_bytes"),
        ("preferred_shared_memory_carveout", 101, CUDAError, "carveout of kernel k to 101"),
        ("non_portable_cluster_size_allowed", 2, TypeError, "a bool"),
        ("num_regs", 16, AttributeError, "num_regs"),
    ]:
        with pytest.raises(error, match=message):
            setattr(attributes, name, value)
    assert attributes.max_dynamic_shared_size_bytes == before


def test_a_launch_opts_in_again_after_the_limit_was_lowered(stream):
    code, function = fresh_store()
    out, config = pinned(1, np.int32), LaunchConfig(grid=1, block=1, shmem_size=60_000)
    launch(stream, config, function, out, 1)
    for value, alias in enumerate([function, Kernel.from_handle(function.handle, code)], 2):
        alias.attributes.max_dynamic_shared_size_bytes = 1000
        assert function.occupancy.max_active_blocks_per_multiprocessor(32, 1000) > 0
        launch(stream, config, function, out, value)
        stream.sync()
        assert (out[0], function.attributes.max_dynamic_shared_size_bytes) == (value, 60_000)


def test_a_required_cluster_holds_for_launches(stream):
    _, function = fresh_store()
    attributes = function.attributes
    attributes.required_cluster_width = 2
    attributes.required_cluster_height = attributes.required_cluster_depth = 1
    with pytest.raises(CUDAError, match="could not launch kernel k"):
        launch(stream, ONE, function, pinned(1, np.int32), 1)


LISTED = """
__device__ __noinline__ int helper(int x) { return x + 1; }
extern "C" __global__ void none() {}
template <class T> __global__ void fill(char c, T value, int *out, float2 pair) { *out = helper(c); }
"""
FILL = ((0, 1, "integer"), (8, 8, "float"), (16, 8, "integer"), (24, 8, "bytes"))
SYMBOL = "_Z4fillIdEvcT_Pi6float2"


def listed(target, **options):
    return Program(LISTED, "c++", ProgramOptions(arch="sm_80", **options)).compile(target, ["fill<double>"])


def fatbin_of(*payloads, is_compressed=False):
    """Wraps PTX and cubins as NVIDIA's fatbinary does, as far as a listing reads."""
    entries = b""
    for payload in payloads:
        kind = 2 if payload.startswith(b"\x7fELF") else 1
        payload += bytes(8 - len(payload) % 8)
        header = struct.pack("<HHIQI", kind, 0x101, 64, len(payload), len(payload) * is_compressed)
        entries += header.ljust(64, b"\0") + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


@pytest.mark.parametrize("options", [{}, {"relocatable_device_code": True}, {"debug": True}])
@pytest.mark.parametrize("target", ["cubin", "ptx"])
def test_kernels_are_listed_with_their_signatures(target, options):
    code = pickle.loads(pickle.dumps(listed(target, **options)))
    fill, none = code.list_kernels()
    assert (fill, none) == (("fill<double>", SYMBOL, FILL), ("none", "none", ()))
    assert (fill.symbol, fill.parameters[1].kind) == (SYMBOL, "float")
    assert "handle=0x0" in repr(code)


def test_a_listing_tells_kinds_where_there_is_ptx():
    cubin, ptx = listed("cubin").code, listed("ptx").code
    sizes = tuple((offset, size, "unknown") for offset, size, _ in FILL)
    for code, parameters in [
        (ObjectCode.from_cubin(cubin), sizes),
        (ObjectCode.from_cubin(listed("cubin", lineinfo=True).code), FILL),
        (ObjectCode.from_ptx(b"\xef\xbb\xbf" + ptx.replace(b"\n", b"\r\n") + b"\0"), FILL),
        (ObjectCode.from_fatbin(fatbin_of(cubin)), sizes),
        (ObjectCode.from_fatbin(fatbin_of(ptx)), FILL),
        (ObjectCode.from_fatbin(fatbin_of(ptx, cubin)), FILL),
    ]:
        assert code.list_kernels() == [(SYMBOL, SYMBOL, parameters), ("none", "none", ())]


@pytest.mark.parametrize("name", ["plain", "lz4", "zstd"])
def test_a_fatbin_is_read_however_it_is_compressed(name):
    kernels = ObjectCode.from_fatbin(
        (ROOT / f"crates/cupria/tests/data/fuzz/{name}.fatbin").read_bytes()
    ).list_kernels()
    assert "float" in {parameter.kind for kernel in kernels for parameter in kernel.parameters}


def test_what_cannot_be_listed_says_why():
    cubin, ptx = listed("cubin").code, listed("ptx").code
    for code, error, message in [
        (listed("ltoir"), NotImplementedError, "must be linked"),
        (ObjectCode.from_fatbin(fatbin_of(ptx, is_compressed=True)), NotImplementedError, "damaged"),
        (ObjectCode.from_fatbin(fatbin_of(cubin)[:-9]), CUDAError, "cut short"),
        (ObjectCode.from_cubin(cubin[: len(cubin) // 2]), CUDAError, "cut short"),
        (ObjectCode.from_cubin(b""), CUDAError, "not PTX, a cubin or a fatbin"),
        (ObjectCode.from_ptx(ptx[: ptx.rindex(b"}")]), CUDAError, "^CUDA_ERROR_INVALID_PTX"),
    ]:
        with pytest.raises(error, match=message):
            code.list_kernels()


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for kind in ["cubin", "ptx", "ltoir"]:
        (folder / kind).write_bytes(listed(kind).code)
    (folder / "fatbin").write_bytes(fatbin_of(listed("cubin").code))
    (folder / "host.c").write_text("int answer(void) { return 42; }")
    subprocess.run(["cc", "-c", "host.c", "-o", "object"], cwd=folder, check=True)
    subprocess.run(["ar", "rc", "library", "object"], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, str])
@pytest.mark.parametrize("kind", ["cubin", "ptx", "ltoir", "fatbin", "object", "library"])
def test_every_constructor_survives_a_pickle(every_kind, kind, form):
    path = every_kind / kind
    given = str(path) if form is str else form(path.read_bytes())
    code = getattr(ObjectCode, f"from_{kind}")(given, name="é", symbol_mapping={"fill": SYMBOL})
    restored = pickle.loads(pickle.dumps(code))
    assert (restored.code_type, restored.code, restored.name) == (kind, given, "é")
    assert restored.symbol_mapping == {"fill": SYMBOL}
    if kind in ("cubin", "ptx", "fatbin"):
        assert [kernel.name for kernel in restored.list_kernels()] == ["fill", "none"]
    else:
        with pytest.raises(NotImplementedError, match=f"{kind} code must be linked"):
            restored.list_kernels()


def test_a_compressed_fatbin_runs_with_its_types(device, tmp_path):
    program = Program("__global__ void k(int *x) { *x = 7; }", "c++", ProgramOptions(arch="compute_75"))
    code, handle = program.compile("ptx").code, nvfatbin.create(["-compress-all"], 1)
    nvfatbin.add_ptx(handle, code, len(code), "75", "k", "")
    nvfatbin.get(handle, fatbin := bytearray(nvfatbin.size(handle)))
    nvfatbin.destroy(handle)
    assert b".entry" not in fatbin
    (tmp_path / "k.fatbin").write_bytes(fatbin)
    jit(tmp_path / "k.fatbin")(out := np.zeros(1, "i4"), elements=1)
    assert out == 7
    with pytest.raises(TypeError, match="int32"):
        jit(tmp_path / "k.fatbin", "k")(np.zeros(1), elements=1)
