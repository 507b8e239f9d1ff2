"""`cupria run --cpu`: what it runs, and when it fails."""

import importlib.util
import json
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from helpers.paths import ROOT
from helpers.support import output_of

import cupria

pytestmark = pytest.mark.cpu_device
LIBRARIES = Path(cupria.__file__).parent / "_cpu"


@pytest.fixture
def script(tmp_path):
    def write(source, name="my script.py"):
        (tmp_path / name).write_text(textwrap.dedent(source))
        return tmp_path / name

    return write


def test_a_race_fails_a_program_that_checks_nothing(build, run):
    program = build("reduction.cu", "-DPLANT_RACE", "-lineinfo")
    for result in (
        run(program),
        run(program, CUPRIA_CPU_CHECK="warn"),
        run("sh", "-c", '"$0" 2>/dev/null; exit 0', program),
    ):
        assert result.returncode == 1
        assert result.stderr.startswith("cupria: a race on") and "reduction.cu:12" in result.stderr
    assert run(program).stderr.count("cupria:") == 1
    assert run(program, CUPRIA_CPU_ALLOW="sum").returncode == 0


def test_a_failed_launch_that_nobody_asked_about_is_reported(build, run):
    result = run(build("reduction.cu", "-DPLANT_LARGE_BLOCK"))
    assert result.returncode == 1 and "a launch of `sum(int const*, int*)` failed" in result.stderr


def test_other_mistakes_that_nobody_asked_about_are_reported(build, run):
    program = build("unchecked.cu")
    for mistake, words in {
        "copy": "cudaMemcpy failed",
        "fill": "cudaMemset failed",
        "free": "cudaFree failed",
        "stream": "the stream belongs to device 0",
        "unfinished": "was not checked",
    }.items():
        result = run(program, mistake, CUPRIA_CPU_DEVICES="2")
        assert result.returncode == 1 and words in result.stderr, mistake
    assert [run(program, case).returncode for case in ("none", "asked")] == [0, 0]


def test_devices_share_a_managed_variable(build, run):
    assert run(build("unchecked.cu"), "managed", CUPRIA_CPU_DEVICES="2").stdout == "7\n"


def test_source_code_is_not_taken_for_a_script(run, script):
    assert "is source code" in run(script("int main() {}", "main.cu")).stderr


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["-cudart", "static"], "-cudart shared"),
        (["-arch", "compute_80", "-code", "sm_80"], "nvcc -arch=sm_80"),
    ],
)
def test_a_program_that_cannot_run_says_how_to_build_it(options, advice, build, run):
    result = run(build("reduction.cu", *options))
    assert result.returncode == 1 and advice in result.stderr


def test_the_exit_status_is_the_programs(run, tmp_path):
    assert run("sh", "-c", "exit 7").returncode == 7
    crashed = run("sh", "-c", "kill -SEGV $$")
    assert crashed.returncode == 128 + signal.SIGSEGV and "SIGSEGV" in crashed.stderr
    absent = run(tmp_path / "absent")
    assert absent.returncode == 1 and "No such file" in absent.stderr
    shutil.copyfile(shutil.which("true"), tmp_path / "copy")
    assert "Permission denied" in run(tmp_path / "copy").stderr


def test_a_signal_reaches_the_program():
    program = ["sh", "-c", "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"]
    with subprocess.Popen(
        [sys.executable, "-m", "cupria", "run", "--cpu", *program], stdout=subprocess.PIPE
    ) as it:
        it.stdout.readline()
        it.terminate()
        assert it.wait(30) == 9


def test_a_script_has_one_device_through_every_library(run, script):
    source = """
        import ctypes, sys
        import numpy as np
        from cuda.bindings import runtime
        from cuda.core import Buffer, Device

        address, found = ctypes.c_void_p(), np.zeros(4, np.uint8)
        assert ctypes.CDLL("libcudart.so.12").cudaMalloc(ctypes.byref(address), 4) == 0
        assert ctypes.CDLL("libcuda.so.1").cuMemsetD8_v2(address, 7, ctypes.c_size_t(4)) == 0
        assert runtime.cudaMemset(address.value, 8, 1) == (0,)
        stream = Device().default_stream
        Buffer.from_handle(address.value, 4).copy_to(found, stream=stream)
        stream.sync()
        print(found, Device().name, sys.argv[1:])
    """
    result = run(script(source), "--cpu", "-m", CUPRIA_DEVICE="gpu")
    assert (result.stdout, result.stderr) == ("[8 7 7 7] cupria CPU device ['--cpu', '-m']\n", "")


def test_a_fault_that_a_test_has_cleared_is_no_failure(run, script):
    source = """
        import cupria, pytest
        from cupria.core import CUDAError

        def test_overrun(device):
            cupria.jit("__global__ void k(int *p) { p[4] = 1; }")(cupria.zeros(4, "int32"), elements=1)
            with pytest.raises(CUDAError):
                device.sync()
    """
    result = run("-mpytest", "-q", "-p", "no:cacheprovider", script(source, "test_it.py"))
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


def test_a_function_that_the_device_lacks_is_named_once(run, script):
    source = """
        import ctypes
        from cuda.bindings import driver, runtime

        print(runtime.cudaIpcGetMemHandle(0)[0].name, runtime.cudaGetLastError()[0].name)
        print([ctypes.CDLL("libcudart.so.13").cudaIpcGetMemHandle(None, None) for _ in range(2)])
        print(ctypes.CDLL("libcuda.so.1").cuMulticastCreate(None, None))
        try:
            driver.cuMulticastUnbind(0, 0, 0, 0)
        except RuntimeError as error:
            print(error)
    """
    result = run(script(source))
    assert result.stdout.splitlines() == [
        "cudaErrorNotSupported cudaErrorNotSupported",
        "[801, 801]",
        "801",
        "the CUDA driver lacks cuMulticastUnbind: the CPU device does not implement it",
    ]
    assert result.stderr.splitlines() == [
        f"cupria: the CPU device does not implement {name}"
        for name in ("cudaIpcGetMemHandle", "cuMulticastCreate")
    ]


def test_nothing_finds_the_libraries_unasked():
    source = """
        import ctypes, sys
        from cupria import pathfinder
        from cupria.bindings import runtime

        assert runtime.cudaMalloc(4)[0] == 0
        for name in ("cuda", "cudart"):
            try:
                assert sys.argv[1] not in pathfinder.load_nvidia_dynamic_lib(name).abs_path
            except pathfinder.DynamicLibNotFoundError:
                pass
        for name in ("libcuda.so", "libcuda.so.1", "libcudart.so.12", "libcudart.so.13"):
            try:
                assert not hasattr(ctypes.CDLL(name), "cupria_cpu_interface")
            except OSError:
                pass
        print([line.split("/")[-1].strip() for line in open("/proc/self/maps") if sys.argv[1] in line][0])
    """
    assert output_of(source, str(LIBRARIES)) == "libcupria_cpu.so"


def test_a_forked_child_is_refused(run, script):
    source = """
        import ctypes, os
        runtime = ctypes.CDLL("libcudart.so.13")
        assert runtime.cudaDeviceSynchronize() == 0
        if os.fork() == 0:
            os._exit(runtime.cudaDeviceSynchronize())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run(script(source)).stdout == "3\n"


@pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")
def test_numba_synchronizes_a_grid(run, script):
    source = """
        import numpy as np
        vars(np).setdefault("row_stack", np.vstack)
        from numba import cuda

        @cuda.jit
        def reverse_thrice(values):
            grid, i = cuda.cg.this_grid(), cuda.grid(1)
            for _ in range(3):
                value = values[63 - i]
                grid.sync()
                values[i] = value
                grid.sync()

        values = cuda.to_device(np.arange(64))
        reverse_thrice[2, 32](values)
        print((values.copy_to_host() == np.arange(64)[::-1]).all())
    """
    result = run(script(source), NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS="0")
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n", "")


@pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")
def test_numba_runs_and_its_race_is_reported(run, script):
    source = """
        import sys
        import numpy as np
        vars(np).setdefault("row_stack", np.vstack)
        from numba import cuda

        IS_ATOMIC = sys.argv[1] != "race"

        @cuda.jit(lineinfo=True)
        def count(values, bins):
            i = cuda.grid(1)
            if i < values.size:
                if IS_ATOMIC:
                    cuda.atomic.add(bins, values[i] % 3, 1)
                else:
                    bins[values[i] % 3] += 1

        bins = cuda.to_device(np.zeros(3, np.int32))
        count[4, 32](cuda.to_device(np.arange(100)), bins)
        print(bins.copy_to_host())
    """
    right, wrong = (
        run(script(source), how, NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS="0") for how in ("atomic", "race")
    )
    assert (right.returncode, right.stdout, right.stderr) == (0, "[34 33 33]\n", "")
    report = wrong.stderr.splitlines()[-1]
    assert wrong.returncode == 1 and report.startswith("cupria: a race on") and "my script.py:16" in report


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
def test_cudarc_runs_and_its_race_is_reported(run):
    command = ["cargo", "build", "--locked", "--package=cudarc-program", "--message-format=json"]
    messages = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    program = json.loads(messages[-2])["executable"]
    right, wrong = run(program), run(program, "race")
    assert (right.returncode, right.stdout, right.stderr) == (0, "[34, 33, 33]\n" * 2, "")
    assert wrong.returncode == 1 and "cupria: a race on" in wrong.stderr and "kernel `count`" in wrong.stderr
