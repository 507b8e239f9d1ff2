"""Mistakes in a kernel that a GPU lets pass, or reports without a place, and the CPU device finds."""

import functools
import os
import re
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from helpers.support import ONE, kernel, pinned, read

from cupria.core import CUDAError, LaunchConfig, ObjectCode, Program, ProgramOptions, launch
from cupria.testing import clear_fault

pytestmark = pytest.mark.cpu_device

ILLEGAL, MISALIGNED = "CUDA_ERROR_ILLEGAL_ADDRESS", "CUDA_ERROR_MISALIGNED_ADDRESS"
FAILED = "CUDA_ERROR_LAUNCH_FAILED"
WARPS = LaunchConfig(grid=1, block=64)


def k(parameters, body, before=""):
    return f'{before}\nextern "C" __global__ void k({parameters}) {{ {body} }}'


POKE = k("char *bytes, int at", "bytes[at] = 1;")
PEEK = k("const char *bytes, int at, char *out", "*out = bytes[at];")


@functools.cache
def located(source, **options):
    return Program(source, "c++", ProgramOptions(name="mistake.cu", **options)).compile("cubin")


def run(stream, code, *arguments, config=ONE):
    launch(stream, config, kernel(code) if isinstance(code, str) else code, *arguments)
    stream.sync()


def fault(status, stream, code, *arguments, config=ONE):
    """The message of the error that a launch must end in."""
    with pytest.raises(CUDAError, match=f"^{status}") as raised:
        run(stream, code, *arguments, config=config)
    clear_fault()
    return str(raised.value)


@pytest.mark.parametrize("size", [1, 100, 4096])
def test_global_memory_is_checked_to_the_byte(device, stream, size):
    buffer = device.allocate(size, stream=stream)
    buffer.fill(0, stream=stream)
    run(stream, POKE, buffer, size - 1)
    assert read(buffer, stream) == [0] * (size - 1) + [1]
    for at in (size, -1):
        place = f"offset {at} of an allocation of {size} bytes"
        assert place in fault(ILLEGAL, stream, POKE, buffer, at)
        assert place in fault(ILLEGAL, stream, PEEK, buffer, at, pinned(1, np.int8))


@pytest.mark.parametrize("access", ["words[1] = 1;", "words[0] = words[1];", "atomicAdd(words + 1, 1);"])
def test_a_word_that_straddles_the_end_is_refused(device, stream, access):
    buffer = device.allocate(7, stream=stream)
    buffer.fill(0, stream=stream)
    assert "offset 4 of an allocation of 7 bytes" in fault(ILLEGAL, stream, k("int *words", access), buffer)
    assert read(buffer, stream) == [0] * 7


def test_a_numpy_array_is_reachable_within_its_own_bounds(stream):
    whole = np.zeros(30, np.int8)
    run(stream, POKE, whole[10:20], 9)
    for at in (10, -1):
        assert f"offset {at} of a host array of 10 bytes" in fault(ILLEGAL, stream, POKE, whole[10:20], at)
    assert np.flatnonzero(whole).tolist() == [19]


def test_a_read_only_array_can_be_read_but_not_written(stream):
    array, out = np.frombuffer(b"abcd", np.int8), np.zeros(1, np.int8)
    run(stream, PEEK, array, 3, out)
    assert "read-only" in fault(ILLEGAL, stream, k("const char *bytes", "*(char *)bytes = 1;"), array)
    assert (array.tobytes(), out.tobytes()) == (b"abcd", b"d")


@pytest.mark.parametrize(
    ("before", "declaration", "shared", "word"),
    [
        ("", "__shared__ char bytes[24];", 0, "shared"),
        ("", "extern __shared__ char bytes[];", 24, "shared"),
        ("", "char bytes[24];", 0, "local"),
        ("__device__ char bytes[24];", "", 0, "24 bytes"),
    ],
    ids=["static shared", "dynamic shared", "local", "module variable"],
)
def test_other_memory_is_checked_to_the_byte(stream, before, declaration, shared, word):
    body = f"{declaration} volatile char *view = bytes; view[at] = 7; *out = view[again];"
    source, out = k("int at, int again, char *out", body, before), np.zeros(1, np.int8)
    config = LaunchConfig(grid=1, block=1, shmem_size=shared)
    run(stream, source, 23, 23, out, config=config)
    assert out[0] == 7
    for places in [(24, 23), (23, 24), (-1, 23)]:
        assert word in fault(ILLEGAL, stream, source, *places, out, config=config)


@pytest.mark.no_reuse
def test_a_use_after_free_is_found_even_when_more_has_been_allocated(device, stream):
    buffer = device.allocate(256, stream=stream)
    address = buffer.handle
    buffer.close()
    successor = device.allocate(256, stream=stream)
    assert "offset 5 of a freed allocation of 256 bytes" in fault(ILLEGAL, stream, POKE, address, 5)
    run(stream, POKE, successor, 5)


def test_a_null_pointer_is_named(stream):
    assert "null" in fault(ILLEGAL, stream, POKE, None, 8)


@pytest.mark.parametrize(("kind", "size"), [("short", 2), ("int", 4), ("double", 8), ("float4", 16)])
def test_a_misaligned_access_is_refused(device, stream, kind, size):
    source = k("char *bytes, int at", f"*({kind} *)(bytes + at) = *({kind} *)bytes;")
    buffer = device.allocate(64, stream=stream)
    buffer.fill(0, stream=stream)
    run(stream, source, buffer, size)
    message = fault(MISALIGNED, stream, source, buffer, size // 2)
    assert f"offset {size // 2} of an allocation of 64 bytes" in message


def test_a_misaligned_access_to_shared_memory_is_refused(stream):
    source = k("int at", "__shared__ int words[8]; *(volatile int *)((char *)words + at) = 1;")
    assert "shared" in fault(MISALIGNED, stream, source, 2)


SCATTER = """
extern "C" __global__ void scatter(int *out) {
    bool culprit = blockIdx.x == 2 && blockIdx.y == 1 && threadIdx.x == 5 && threadIdx.y == 7;
    if (culprit)
        out[25] = 1;
}
"""


@pytest.mark.parametrize("option", ["lineinfo", "debug"])
def test_the_message_says_who_did_what_and_where(device, stream, option):
    scatter = located(SCATTER, **{option: True}).get_kernel("scatter")
    config = LaunchConfig(grid=(4, 2), block=(8, 8))
    message = fault(ILLEGAL, stream, scatter, device.allocate(100, stream=stream), config=config)
    for part in (
        "scatter",
        "block (2, 1, 0)",
        "thread (5, 7, 0)",
        "offset 100 of an allocation of 100 bytes",
    ):
        assert part in message
    assert re.search(r"mistake\S*\.cu:5\b", message)


def test_the_message_names_the_header_that_holds_the_mistake(device, stream, tmp_path):
    (tmp_path / "my hélper.cuh").write_text("\n\n__device__ void put(int *out) { out[1] = 1; }\n")
    source = k("int *out", "put(out);", '#include "my hélper.cuh"')
    code = located(source, lineinfo=True, include_path=tmp_path).get_kernel("k")
    assert "my hélper.cuh:3" in fault(ILLEGAL, stream, code, device.allocate(4, stream=stream))


def test_a_fault_is_sticky_until_it_is_cleared(device, stream):
    array = np.zeros(1, np.int8)
    with pytest.raises(CUDAError, match=ILLEGAL):
        run(stream, POKE, array, 1)
    for call in (stream.sync, device.sync, lambda: run(stream, POKE, array, 0)):
        with pytest.raises(CUDAError, match=ILLEGAL):
            call()
    assert array[0] == 0
    clear_fault()
    run(stream, POKE, array, 0)
    assert array[0] == 1


@pytest.mark.parametrize(
    "body",
    [
        'if (threadIdx.x < 32) asm volatile("bar.sync 1;"); else asm volatile("bar.sync 2;");',
        "if (threadIdx.x == 3) __syncwarp(); else __syncthreads();",
        "if (threadIdx.x == 3) *out = __ballot_sync(~0u, 1); else __syncthreads();",
    ],
    ids=["two barriers", "warp and block", "vote and block"],
)
def test_a_barrier_that_can_never_complete_is_an_error(stream, body):
    code = located(k("int *out", body), lineinfo=True).get_kernel("k")
    message = fault(FAILED, stream, code, np.zeros(1, np.int32), config=WARPS)
    assert "barrier" in message
    assert "block (0, 0, 0)" in message
    assert "mistake" in message


@pytest.mark.parametrize("staying", [1, 20, 32, 40])
def test_threads_that_have_exited_count_as_arrived(stream, staying):
    body = "if (threadIdx.x >= staying) return; __syncwarp(); out[threadIdx.x] = __syncthreads_count(1);"
    out = np.zeros(staying, np.int32)
    run(stream, k("int staying, int *out", body), staying, out, config=WARPS)
    assert out.tolist() == [staying] * staying


def test_printf_formats_as_c_does(stream, capfd):
    text = r'"%d %5u|%-4x|%lld %c %s %.3f %e %g 100%%\n"'
    body = f'printf({text}, -n, 7u, 255, -(1ll << 40), 65, "text", 2.5f, 1e10, 0.1);'
    run(stream, k("int n", body), 3)
    assert capfd.readouterr().out == "-3     7|ff  |-1099511627776 A text 2.500 1.000000e+10 0.1 100%\n"


def test_printf_keeps_each_threads_line_whole(stream, capfd):
    source = k("", r'printf("block %d, thread %d\n", blockIdx.x, threadIdx.x);')
    run(stream, source, config=LaunchConfig(grid=8, block=40))
    lines = [f"block {block}, thread {thread}" for block in range(8) for thread in range(40)]
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(lines)


def test_a_failed_assert_gives_its_condition_and_place(stream):
    code = located(k("int limit", "assert(threadIdx.x != limit);")).get_kernel("k")
    run(stream, code, 64, config=WARPS)
    message = fault("CUDA_ERROR_ASSERT", stream, code, 37, config=WARPS)
    for part in ("threadIdx.x != limit", "mistake.cu:2", "thread (37, 0, 0)"):
        assert part in message


def test_a_trap_fails_the_launch(stream):
    assert "trap" in fault(FAILED, stream, k("", "__trap();"))


HALF_SUPPORTED = """\
.version 8.0
.target sm_90
.address_size 64
.visible .entry sampler(.param .u64 texture) {
    .reg .b64 %handle;
    .reg .f32 %f<4>;
    ld.param.u64 %handle, [texture];
    tex.a1d.v4.f32.f32 {%f0, %f1, %f2, %f3}, [%handle, {0, %f0}];
    ret;
}
.visible .entry plain(.param .u64 out) {
    .reg .b64 %address;
    ld.param.u64 %address, [out];
    st.u32 [%address], 42;
    ret;
}
"""


def test_an_unsupported_instruction_is_refused_by_name_and_line_and_spares_other_kernels(stream):
    code, out = ObjectCode.from_ptx(HALF_SUPPORTED.encode()), np.zeros(1, np.int32)
    sampler = code.get_kernel("sampler")
    with pytest.raises(CUDAError, match=r"^CUDA_ERROR_NOT_SUPPORTED.*tex\.a1d\.v4\.f32\.f32") as raised:
        launch(stream, ONE, sampler, 0)
    assert re.search(r"line 8\b", str(raised.value))
    run(stream, code.get_kernel("plain"), out)
    assert out[0] == 42


@pytest.mark.parametrize(
    ("right", "wrong", "line"),
    [("st.u32 [%address], 42", "st.u32 [%address, 42", 14), ("%address, [out]", "%missing, [out]", 13)],
)
def test_malformed_ptx_is_an_error_with_its_line(stream, right, wrong, line):
    with pytest.raises(CUDAError, match=rf"^CUDA_ERROR_INVALID_PTX.*line {line}\b"):
        code = ObjectCode.from_ptx(HALF_SUPPORTED.replace(right, wrong).encode())
        launch(stream, ONE, code.get_kernel("plain"), np.zeros(1, np.int32))


def test_runaway_recursion_is_stopped(stream):
    descend = "__device__ __noinline__ unsigned down(unsigned n) { return n ? down(n - 1) / 2 ^ n : 0; }"
    source, out = k("unsigned depth, unsigned *out", "*out = down(depth);", descend), np.zeros(1, np.uint32)
    run(stream, source, 100, out)
    assert out[0] == functools.reduce(lambda inner, n: inner // 2 ^ n, range(101))
    assert re.search("stack|deep|depth", fault("CUDA_ERROR_", stream, source, 2**31, out))


def test_a_kernel_can_spin_until_the_host_sets_a_flag(stream):
    flags = pinned(3, np.int32)
    launch(
        stream,
        ONE,
        kernel(k("volatile int *flags", "flags[0] = 1; while (!flags[1]) {} flags[2] = 1;")),
        flags,
    )
    finished, deadline = stream.record(), time.monotonic() + 60
    try:
        while not flags[0] and time.monotonic() < deadline:
            time.sleep(0.001)
        assert (flags.tolist(), finished.is_done) == ([1, 0, 0], False)
    finally:
        flags[1] = 1
    stream.sync()
    assert flags[2] == 1


PRELUDE = """
import sys
import numpy as np
from cupria.core import CUDAError, Device, LaunchConfig, Program, ProgramOptions, launch
from cupria.testing import clear_fault

device = Device(0)
device.set_current()
stream = device.create_stream()

def compiled(source):
    options = ProgramOptions(name="mistake.cu", lineinfo=True)
    return Program(source, "c++", options).compile("cubin").get_kernel("k")
"""
# Prints a line for each kernel. `fresh` has 16 words, of which the first 8 are written.
EACH_KERNEL = """
for source in sys.argv[1:]:
    fresh, out = device.allocate(64, stream=stream), np.zeros(64, np.int32)
    type(fresh).from_handle(fresh.handle, 32).fill(1, stream=stream)
    try:
        launch(stream, LaunchConfig(grid=1, block=64), compiled(source), fresh, out)
        stream.sync()
        print("passed")
    except CUDAError as error:
        print(str(error).replace("\\n", " "))
        clear_fault()
"""
# A body, and a word of the complaint about it.
SUSPECTS = {
    "write then read": ("s[t] = t; out[t] = s[63 - t];", "race|uninitialised"),
    "read then write": ("s[t] = t; __syncthreads(); out[t] = s[63 - t]; s[t] = 0;", "race"),
    "two writes": ("s[t % 32] = t; __syncthreads(); out[t] = s[0];", "race"),
    "within a warp": ("s[t] = 0; __syncthreads(); s[t] = t; out[t] = s[t ^ 1];", "race"),
    "the wrong barrier": ("s[t] = 0; __syncthreads(); s[t] = t; __syncwarp(); out[t] = s[t ^ 32];", "race"),
    "atomic and plain": ("s[t] = 0; __syncthreads(); atomicAdd((int *)s, 1); out[t] = s[0];", "race"),
    "shared, copied": ("if (t < 62) s[t] = t; __syncthreads(); out[t] = s[63 - t];", "uninitialised"),
    "shared, added to": ("if (t < 63) s[t] = t; __syncthreads(); out[t] = s[63 - t] + 1;", "uninitialised"),
    "unwritten local": ("int own[8]; own[out[t]] = t; out[t] = own[out[t] + t % 4] + 1;", "uninitialised"),
    "unwritten global": ("out[t] = fresh[t % 9];", "uninitialised.*offset 32 of an allocation of 64 bytes"),
    "a block barrier": ("s[t] = t; __syncthreads(); out[t] = s[63 - t];", None),
    "a warp barrier": ("s[t] = t; __syncwarp(); out[t] = s[t ^ 1];", None),
    "atomics": ("s[t] = 0; __syncthreads(); atomicAdd((int *)s, 1); __syncthreads(); out[t] = s[0];", None),
    "neighbouring bytes": ("((volatile char *)s)[t] = t; __syncthreads(); out[t] = s[t % 16];", None),
    # A word that is only copied, and shares eight aligned bytes with a written one, looks like this.
    "a struct's padding": ("if (t % 2 == 0) s[t] = t; __syncthreads(); out[t] = s[t];", None),
    "written global": ("out[t] = fresh[t % 8];", None),
    "written by the kernel": ("if (t == 0) fresh[8] = 1; __syncthreads(); out[t] = fresh[t % 9];", None),
}


def script(source, *arguments):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(source), *arguments]


def checked(command, check="race"):
    environment = os.environ | {"CUPRIA_CPU_CHECK": check}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def verdicts(check):
    start = "__shared__ int s[64]; const int t = threadIdx.x;"
    sources = [k("int *fresh, int *out", f"{start} {body}") for body, _ in SUSPECTS.values()]
    return dict(zip(SUSPECTS, checked(script(EACH_KERNEL, *sources), check).splitlines(), strict=True))


@pytest.mark.parametrize("name", SUSPECTS)
def test_the_race_check_tells_wrong_kernels_from_right_ones(device, name):
    verdict, complaint = verdicts("race")[name], SUSPECTS[name][1]
    if complaint is None:
        assert verdict == "passed"
    else:
        assert verdict.startswith(FAILED)
        assert re.search(complaint, verdict)
        assert re.search(r"mistake\S*\.cu:2\b", verdict)


def test_bounds_alone_can_be_checked(device):
    assert set(verdicts("bounds").values()) == {"passed"}


@pytest.mark.parametrize("wait", ["stream.sync()", "device.sync()", "stream.record().sync()"])
def test_ctrl_c_ends_a_wait_on_a_runaway_kernel(device, wait):
    source = f"""
        import signal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        flag = np.zeros(1, np.int32)
        launch(stream, LaunchConfig(grid=4, block=64), compiled(sys.argv[1]), flag)
        try:
            print("waiting", flush=True)
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
        try:
            stream.sync()
        except CUDAError as error:
            print(error.code.name)
    """
    command = script(source, k("volatile int *flag", "while (!*flag) {}"))
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "waiting\n"
            time.sleep(0.3)  # So that the signal finds it inside the wait.
            child.send_signal(signal.SIGINT)
            output = child.communicate(timeout=30)
        finally:
            child.kill()
    assert (output, child.returncode) == (("interrupted\nCUDA_ERROR_LAUNCH_TIMEOUT\n", ""), 0)
