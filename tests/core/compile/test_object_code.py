import ctypes
import pickle

import numpy as np
import pytest
from helpers.support import ONE, STORE, compiled, kernel, pinned

from cupria.bindings import driver
from cupria.core import CUDAError, Kernel, ObjectCode, Program, ProgramOptions, launch

PTX = b""".version 7.0
.target sm_70
.address_size 64
.visible .entry k(.param .u64 out, .param .u32 value) {
    .reg .u64 %a; .reg .u32 %v;
    ld.param.u64 %a, [out]; ld.param.u32 %v, [value]; st.u32 [%a], %v; ret;
}"""


def stores(stream, function):
    out = pinned(1, np.int32)
    launch(stream, ONE, function, out, 5)
    stream.sync()
    return out[0] == 5


def test_object_code_needs_no_driver():
    source = "template <class T> __global__ void k(T) {}"
    code = Program(source, "c++", ProgramOptions(arch="sm_80")).compile("cubin", name_expressions=["k<int>"])
    restored = pickle.loads(pickle.dumps(code))
    assert repr(restored) == "<ObjectCode handle=0x0 code_type='cubin'>"
    assert (restored.code, restored.name) == (code.code, "default_program")
    assert restored.symbol_mapping == {"k<int>": b"_Z1kIiEvT_"}
    assert len({code, code, restored}) == 2


def test_pickles_of_format_1_open_and_newer_ones_say_why_not():
    stored = (
        b"c__builtin__\ngetattr\n(ccupria.core\nObjectCode\nV_unpickle\ntR"
        b"(I1\nVptx\nV/some/file.ptx\nVname\n(dVa\nVb\nsNtR."
    )
    code = pickle.loads(stored)
    assert (code.code_type, code.code, code.name, code.symbol_mapping) == (
        "ptx",
        "/some/file.ptx",
        "name",
        {"a": "b"},
    )
    with pytest.raises(ValueError, match="newer cupria"):
        pickle.loads(stored.replace(b"I1", b"I2"))


@pytest.mark.parametrize("text", [PTX, PTX + b"\0", b"\xef\xbb\xbf" + PTX.replace(b"\n", b"\r\n")])
def test_code_from_a_file_as_people_save_it(stream, tmp_path, text):
    path = tmp_path / "caf\u00e9 au lait.ptx"
    path.write_bytes(text)
    code = ObjectCode.from_ptx(path, symbol_mapping={"store": "k"})
    assert code.code == str(path)
    assert stores(stream, code.get_kernel("store"))


def test_bad_code_is_an_error(stream):
    cubin = compiled(STORE).code
    for code, error, message in [
        (ObjectCode.from_cubin(cubin[: len(cubin) // 2]), CUDAError, "^CUDA_ERROR_INVALID_IMAGE"),
        (ObjectCode.from_cubin(b"junk"), CUDAError, "^CUDA_ERROR_INVALID_IMAGE"),
        (ObjectCode.from_cubin(b""), CUDAError, "^CUDA_ERROR_INVALID_IMAGE"),
        (ObjectCode.from_cubin("no such file"), CUDAError, "^CUDA_ERROR_FILE_NOT_FOUND: no such file"),
        (ObjectCode.from_ptx(PTX.replace(b"st.u32", b"oops")), CUDAError, "^CUDA_ERROR_INVALID_PTX.*line 6"),
        (ObjectCode.from_ltoir(b"any"), RuntimeError, "must be linked"),
    ]:
        with pytest.raises(error, match=message):
            stores(stream, code.get_kernel("k"))
    with pytest.raises(TypeError, match="bytes, or a path"):
        ObjectCode.from_cubin(3)


def test_a_missing_kernel_lists_the_others(device):
    with pytest.raises(CUDAError, match=r"^CUDA_ERROR_NOT_FOUND.*\"k\" among _Z1kv.*extern"):
        kernel("__global__ void k() {}")


def test_handles(stream):
    code = compiled(STORE)
    function = code.get_kernel(b"k")
    assert [type(handle) for handle in (code.handle, code.get_module(), function.handle)] == [
        driver.CUlibrary,
        driver.CUmodule,
        driver.CUkernel,
    ]
    for wrapped in [Kernel.from_handle(int(function.handle)), Kernel.from_handle(function.handle, code)]:
        assert (wrapped, hash(wrapped)) == (code.get_kernel("k"), hash(function))
        assert stores(stream, wrapped)
    with pytest.raises(ValueError, match="null"):
        Kernel.from_handle(0)


def test_arguments_and_attributes(device):
    function = kernel("""extern "C" __global__ __launch_bounds__(128) void k(char a, double b, int *c) {
        __shared__ int s[64]; s[threadIdx.x] = a; __syncthreads(); *c = s[int(b)]; }""")
    assert (function.num_arguments, function.arguments_info) == (3, [(0, 1), (8, 8), (16, 8)])
    assert function.arguments_info[1].offset == 8
    assert function.attributes.max_threads_per_block == 128
    assert function.attributes[device].shared_size_bytes >= 256
    assert function.attributes[0].cache_mode_ca is False


def test_occupancy(device):
    occupancy, limits = kernel(STORE).occupancy, device.properties
    assert (
        occupancy.max_active_blocks_per_multiprocessor(512, 0) == limits.max_threads_per_multiprocessor // 512
    )
    assert occupancy.max_active_blocks_per_multiprocessor(32, 2**30) == 0
    best = occupancy.max_potential_block_size(0, 256)
    assert best.max_block_size == 256
    assert best.min_grid_size >= limits.multiprocessor_count
    assert occupancy.available_dynamic_shared_memory_per_block(2, 256) > 0
    need = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(lambda threads: 0 if threads <= 64 else 2**30)
    by_size = driver.CUoccupancyB2DSize(ctypes.cast(need, ctypes.c_void_p).value)
    assert occupancy.max_potential_block_size(by_size, 0).max_block_size == 64
