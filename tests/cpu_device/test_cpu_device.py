"""Choosing and shaping the CPU device. Each test starts a process, so they run beside a GPU too."""

import ctypes.util
from pathlib import Path

import pytest
from helpers.paths import ROOT
from helpers.support import STORE, run_script

pytest_plugins = ["pytester"]

NAME = "from cupria.core import Device; print(Device().name)"
DEMO = (ROOT / "examples/saxpy.py").read_text().replace("1 << 20", "1 << 10")
without_a_gpu = pytest.mark.skipif(
    bool(ctypes.util.find_library("cuda")), reason="needs a machine with no driver"
)


def on_cpu(script, **variables):
    prelude = f"""
import numpy as np
from cupria.core import *
ONE, SOURCE = LaunchConfig(grid=1, block=1), {STORE!r}
if True:"""
    result = run_script(prelude + script, CUPRIA_DEVICE="cpu", **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


@without_a_gpu
def test_there_is_no_fallback_unasked():
    result = run_script(NAME, CUPRIA_DEVICE="")
    assert "DynamicLibNotFoundError" in result.stderr
    assert "set CUPRIA_DEVICE=cpu" in result.stderr


@without_a_gpu
def test_auto_says_once_that_it_fell_back():
    result = run_script(DEMO, CUPRIA_DEVICE="auto")
    assert "ran on cupria CPU device" in result.stdout
    assert result.stderr == "cupria: no GPU was found, so the CPU device is used\n"


def test_the_choice_is_read_on_first_use_not_on_import():
    script = f"import os, cupria.core; os.environ['CUPRIA_DEVICE'] = 'cpu'; {NAME}"
    assert run_script(script, CUPRIA_DEVICE="gpu").stdout == "cupria CPU device\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CUPRIA_DEVICE", "tpu"),
        ("CUPRIA_CPU_DEVICES", "0"),
        ("CUPRIA_CPU_CHECK", "all"),
        ("CUPRIA_CPU_DRIVER", "11.8"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    assert f"{name} must be" in run_script(NAME, **{"CUPRIA_DEVICE": "cpu", name: value}).stderr


@pytest.mark.parametrize("version", ["12.0", "12.3", "12.9"])
def test_it_poses_as_a_cuda_12_driver(version):
    assert "the result is right" in run_script(DEMO, CUPRIA_DEVICE="cpu", CUPRIA_CPU_DRIVER=version).stdout
    script = """
        stream = Device().create_stream()
        Device().set_current()
        start, end = (stream.record(options={"timing_enabled": True}) for _ in range(2))
        code = Program(SOURCE, "c++").compile("cubin")
        print(end - start >= 0, [tuple(each) for each in code.get_kernel("k").arguments_info])
        bare, out = Kernel.from_handle(code.get_kernel("k").handle), np.zeros(1, np.int32)
        launch(stream, ONE, bare, out, np.int32(3))
        stream.sync()
        try:
            print(out[0], bare.num_arguments)
        except NotImplementedError as error:
            print(out[0], "12.4" in str(error))
    """
    assert on_cpu(script, CUPRIA_CPU_DRIVER=version) == [
        "True [(0, 8), (8, 4)]",
        "3 2" if version == "12.9" else "3 True",
    ]


def test_two_devices():
    script = """
        Device(0).set_current()
        near, far = Device(0).create_stream(), Device(1).create_stream()
        kernel = Program(SOURCE, "c++").compile("cubin").get_kernel("k")
        there, host = Device(1).allocate(4, stream=far), LegacyPinnedMemoryResource().allocate(4)
        launch(far, ONE, kernel, there, 7)
        near.wait(far)
        there.copy_to(Device(0).allocate(4, stream=near), stream=near).copy_to(host, stream=near)
        near.sync()
        print(int(far.device), int(Device()), Device(0).can_access_peer(1), np.from_dlpack(host)[0])
        methods = {name: getattr(there, name) for name in ("__dlpack__", "__dlpack_device__")}
        array = type("Array", (), methods)
        try:
            source = 'extern "C" __global__ void k(void *) {}'
            launch(near, ONE, Program(source, "c++").compile("cubin").get_kernel("k"), array)
        except ValueError as error:
            print("is on device 1" in str(error))
        launch(near, ONE, kernel, there.handle, 1)
        try:
            near.sync()
        except CUDAError as error:
            print("no peer access" in str(error), flush=True)
        far.sync()
    """
    assert on_cpu(script, CUPRIA_CPU_DEVICES="2") == ["1 0 True 7", "True", "True"]


def test_a_cubin_runs_only_with_its_ptx():
    script = """
        import pickle
        stream, out = Device().create_stream(), np.zeros(1, np.int32)
        def build(**options):
            return Program(SOURCE, "c++", ProgramOptions(arch="sm_90", **options)).compile("cubin")
        for code in [pickle.loads(pickle.dumps(build())), ObjectCode.from_cubin(build(lineinfo=True).code)]:
            launch(stream, ONE, code.get_kernel("k"), out, out[0] + 1)
            stream.sync()
        try:
            ObjectCode.from_cubin(build().code).get_kernel("k")
        except CUDAError as error:
            print(out[0], error.code.name, "-lineinfo" in str(error))
    """
    assert on_cpu(script) == ["2 CUDA_ERROR_NO_BINARY_FOR_GPU True"]


def test_memory_has_a_limit_and_frees_on_their_way_count():
    script = """
        import threading
        stream, gate = Device().create_stream(), threading.Event()
        host_launch(stream, gate.wait)
        for _ in range(3):
            Device().allocate(12 << 20, stream=stream).close()
        gate.set()
        try:
            Device().allocate(17 << 20, stream=stream)
        except MemoryError as error:
            print("CUPRIA_CPU_MEMORY_MB" in str(error))
    """
    assert on_cpu(script, CUPRIA_CPU_MEMORY_MB="16") == ["True"]


def test_freed_memory_goes_back_to_the_system():
    script = """
        stream = Device().create_stream()
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) >> 8
        before = resident()
        for size in [4096] * 5000 + [8 << 20] * 10:
            Device().allocate(size, stream=stream).fill(b"abcd", stream=stream)
        stream.sync()
        print(resident() - before < 16)
    """
    assert on_cpu(script) == ["True"]


def test_a_host_array_is_kept_alive_and_may_be_read_only():
    script = """
        import threading, weakref
        stream, gate = Device().create_stream(), threading.Event()
        kernel = Program(SOURCE, "c++").compile("cubin").get_kernel("k")
        array = np.zeros(1 << 20, np.int32)
        alive = weakref.ref(array)
        host_launch(stream, gate.wait)
        launch(stream, ONE, kernel, array, 1)
        del array
        print(alive() is not None)
        gate.set()
        stream.sync()
        print(alive() is None)
        source = 'extern "C" __global__ void k(const int *x) { *(int *)x = 1; }'
        kernel = Program(source, "c++").compile("cubin").get_kernel("k")
        launch(stream, ONE, kernel, np.frombuffer(bytes(4), np.int32))
        try:
            stream.sync()
        except CUDAError as error:
            print(error.code.name, "read-only" in str(error))
    """
    assert on_cpu(script) == ["True", "True", "CUDA_ERROR_ILLEGAL_ADDRESS True"]


def test_the_pytest_plugin(pytester, monkeypatch):
    monkeypatch.setenv("CUPRIA_DEVICE", "cpu")
    pytester.makepyfile(f"""
        import pytest
        from cupria.core import *

        def test_faults(stream):
            kernel = Program({STORE!r}, "c++").compile("ptx").get_kernel("k")
            launch(stream, LaunchConfig(grid=1, block=1), kernel, 0, 1)
            stream.sync()

        def test_faults_with_no_fixture_and_no_sync():
            kernel = Program({STORE!r}, "c++").compile("ptx").get_kernel("k")
            launch(Device().create_stream(), LaunchConfig(grid=1, block=1), kernel, 0, 1)

        @pytest.mark.cpu_device
        def test_starts_afresh(device, stream):
            stream.sync()
            assert stream.device is device

        @pytest.mark.gpu
        def test_needs_hardware():
            assert False
    """)
    result = pytester.runpytest_subprocess("-p", "cupria.pytest_plugin", "-rs", "--strict-markers")
    result.assert_outcomes(failed=1, passed=2, errors=1, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "*ERROR at teardown of test_faults_with_no_fixture*",
            "*CUDA_ERROR_ILLEGAL_ADDRESS*",
            "*needs a real GPU*",
        ]
    )


def test_a_running_kernel_sees_a_free():
    source = """extern "C" __global__ void k(volatile int *x, volatile int *flags) {
        for (*x = 1, flags[0] = 1; !flags[1];) *x = 1;
        for (int i = 0; i < 1000000; i++) *x = 2; }"""
    script = f"""
        kernel = Program({source!r}, "c++").compile("ptx").get_kernel("k")
        home, other, flags = Device().create_stream(), Device().create_stream(), np.zeros(2, np.int32)
        buffer = Device().allocate(4, stream=home)
        launch(other, ONE, kernel, buffer.handle, flags)
        while not flags[0]:
            pass
        buffer.close()
        try:
            home.sync()  # The fault may be known by now.
            flags[1] = 1
            other.sync()
        except CUDAError as error:
            print("freed allocation" in str(error))
    """
    assert on_cpu(script, CUPRIA_CPU_CHECK="bounds") == ["True"]


def test_modules_share_the_device_heap():
    script = """
        stream, slot = Device().create_stream(), np.zeros(2, np.int64)
        for body in ["*(long *)(*s = (long)malloc(8)) = 5;", "s[1] = *(long *)*s; free((void *)*s);"]:
            code = Program('extern "C" __global__ void k(long *s) {' + body + "}", "c++").compile("ptx")
            launch(stream, ONE, code.get_kernel("k"), slot)
        stream.sync()
        print(slot[1])
    """
    assert on_cpu(script) == ["5"]


def test_the_manuals_example_of_an_overrun():
    message = run_script((ROOT / "examples/overrun.py").read_text(), CUPRIA_DEVICE="cpu").stderr.splitlines()[
        -1
    ]
    manual = " ".join((ROOT / "docs/reference/cpu-device.md").read_text().split())
    assert message.replace(str(Path.cwd()), "...") in manual
