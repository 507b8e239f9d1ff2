import ctypes
import pickle

import numpy as np
import pytest
from helpers.paths import DATA
from helpers.support import ONE, STORE, compiled, kernel, pinned, read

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
        pickle.loads(stored.replace(b"I1", b"I3"))


def test_a_stored_cubin_of_format_1_opens_whole():
    code = pickle.loads((DATA / "object-code-1.pickle").read_bytes())
    assert (code.name, code.symbol_mapping) == ("store.cu", {"store<float>": b"_Z5storeIfEvPT_S0_"})
    assert (DATA / "cache-entry-1").read_bytes().startswith(code.code)
    assert [each.kind for each in code.list_kernels()[0].parameters] == ["integer", "float"]


def test_a_pickle_of_format_2_opens():
    stored = (
        b"c__builtin__\ngetattr\n(ccupria.core\nObjectCode\nV_unpickle\ntR"
        b"(I2\nVptx\nV/some/file.ptx\nVname\n(dVa\nVb\nsNNL325106941105368995212205730218625158421L\ntR."
    )
    assert pickle.loads(stored).code == "/some/file.ptx"


def test_a_pickle_with_a_flipped_bit_is_refused():
    code = pickle.loads((DATA / "object-code-1.pickle").read_bytes())
    stored = pickle.dumps(code)
    parts = [b"cubin", b"\x7fELF", code.code[-64:], b"store.cu", b"store<float>", b".param .f32"]
    for place in [*map(stored.rindex, parts), stored.rindex(b"_Z5storeIfEvPT_S0_\x94"), len(stored) - 8]:
        damaged = bytearray(stored)
        damaged[place] ^= 1
        with pytest.raises(ValueError, match="damaged"):
            pickle.loads(damaged)


def test_a_pickle_of_a_path_leaves_the_file_alone(tmp_path):
    path = tmp_path / "k.ptx"
    path.write_bytes(PTX)
    code = ObjectCode.from_ptx(path)
    assert code.list_kernels()
    stored = pickle.dumps(code)
    path.unlink()
    assert pickle.loads(stored).code == str(path)


def for_another_architecture(device, **options):
    arch = "sm_80" if device.compute_capability.major > 8 else "sm_75"
    if device.compute_capability.major < 8:
        pytest.skip("needs a device that is newer than the oldest that NVRTC knows")
    return arch, Program(
        f"__device__ int seven = 7; {STORE}", "c++", ProgramOptions(arch=arch, **options)
    ).compile("cubin")


def test_a_cubin_for_another_architecture_falls_back_to_its_ptx(device, stream):
    _, beside = for_another_architecture(device)
    inside = ObjectCode.from_cubin(for_another_architecture(device, lineinfo=True)[1].code)
    for code in beside, inside:
        assert read(code.get_variable("seven"), stream, np.int32) == [7]
        assert stores(stream, code.get_kernel("k"))


def test_with_no_ptx_the_error_names_both_architectures(device, stream):
    arch, code = for_another_architecture(device)
    with pytest.raises(CUDAError, match=f"^CUDA_ERROR_NO_BINARY_FOR_GPU.*for {arch},.* is sm_{device.arch}"):
        stores(stream, ObjectCode.from_cubin(code.code).get_kernel("k"))


def test_the_driver_loads_a_foreign_cubin_and_refuses_its_kernels(device, own):
    image = for_another_architecture(device)[1].code
    library = own(driver.cuLibraryLoadData(image, [], [], 0, [], [], 0), driver.cuLibraryUnload)
    assert driver.cuLibraryGetKernel(library, b"k")[0] == driver.CUresult.CUDA_ERROR_NO_BINARY_FOR_GPU


@pytest.mark.parametrize("kind", [".texref", ".surfref", ".u64 .ptr .texref", ".u64 .ptr .surfref"])
def test_ptx_with_an_opaque_parameter_is_listed_as_its_cubin_is(kind):
    ptx = f""".version 8.0 .target sm_80 .address_size 64
        .file 1 "C:\\folder\\"
        .visible .entry k(.param .u32 n, .param {kind} t, .param .f32 x) {{ ret; }}"""
    cubin = Program(ptx, "ptx", ProgramOptions(arch="sm_80")).compile("cubin")
    [listed] = ObjectCode.from_ptx(ptx.encode()).list_kernels()
    assert [listed] == cubin.list_kernels()
    assert [each.size for each in listed.parameters] == [4, 8 if ".ptr" in kind else 0, 4]


def test_launches_of_a_kernel_with_a_texture_parameter_are_checked(stream):
    ptx = PTX.replace(b"(.param .u64 out,", b"(.param .u64 .ptr .texref t, .param .u64 out,")
    with pytest.raises(TypeError, match="argument 3"):
        launch(stream, ONE, ObjectCode.from_ptx(ptx).get_kernel("k"), 0, 0, 1.5)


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
    with pytest.raises(CUDAError, match=r"^CUDA_ERROR_NOT_FOUND.*\"k\" among j \(a C\+\+ kernel\).*extern"):
        kernel("__global__ void j() {}")
    with pytest.raises(CUDAError, match=r"^CUDA_ERROR_NOT_FOUND.*k is a C\+\+ kernel.*extern"):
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
