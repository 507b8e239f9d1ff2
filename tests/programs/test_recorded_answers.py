"""Programs that nvcc builds print what they printed on an H100. CUPRIA_RECORD=1 records that again."""

import os
from pathlib import Path

import pytest
from helpers.paths import ROOT
from helpers.support import run_command

from cupria import testing

HERE = Path(__file__).parent
# For the programs that print how much shared memory there is.
LIKE_AN_H100 = {"CUPRIA_CPU_CAPABILITY": "9.0"}


def check(name, result, code=0):
    answers = HERE / "answers" / f"{name}.txt"
    if os.environ.get("CUPRIA_RECORD") == "1" and testing.backend() == "gpu":
        answers.write_text(result.stdout)
    assert result.stdout.splitlines() == answers.read_text().splitlines(), result.stderr
    assert result.returncode == code and (name.startswith("faults") or not result.stderr), result.stderr


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("devices", []),
        ("memory", []),
        ("launches", []),
        ("textures", []),
        ("graphs", []),
        ("per_thread", ["--default-stream", "per-thread"]),
        ("separate", ["-rdc=true", "separate_part.cu"]),
        ("ending", []),
        ("reduction", ["-G"]),
        ("thrust", ["-lineinfo"]),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value[:1]),
)
def test_a_program_prints_a_gpus_answers(name, options, build, run):
    check(name, run(build(f"{name}.cu", *options), **(LIKE_AN_H100 if name == "devices" else {})))


@pytest.mark.cpu_device
def test_calls_after_a_reset_give_a_gpus_answers(build, run):
    """These are an H200's. The suite resets no real device, which others may be using."""
    check("reset", run(build("devices.cu"), "reset"))


def test_calls_after_a_fault_give_a_gpus_answers(build, run):
    program = build("faults.cu")
    for fault in ("null", "misaligned", "assert"):
        check(f"faults_{fault}", run(program, fault), code=int(testing.backend() == "cpu"))


def test_the_driver_gives_a_gpus_answers_and_loads_real_images(build, run):
    fatbin = build("image.cu", "-fatbin", output="image.fatbin")
    cubin = build("image.cu", "-cubin", "-lineinfo", "-arch", "sm_90", output="image.cubin")
    check("driver", run(build("driver.cu", "-lcuda"), fatbin, cubin))


def test_a_program_for_cuda_12_gives_a_gpus_answers(run, tmp_path):
    wheels = next(ROOT.glob(".venv-cu12/lib/*/site-packages/nvidia"), None)
    if not wheels:
        pytest.skip("needs CUDA 12's runtime, which `make check-generated` installs")
    program, library = tmp_path / "cuda12", wheels / "cuda_runtime/lib"
    headers = [f"-I{wheels / name}/include" for name in ("cuda_runtime", "cuda_nvcc")]
    # With an RPATH, the loader prefers NVIDIA's library to any in LD_LIBRARY_PATH.
    linking = [f"-L{library}", "-l:libcudart.so.12", f"-Wl,--disable-new-dtags,-rpath,{library}"]
    built = run_command(["g++", "-w", HERE / "cuda/cuda12.cpp", *headers, *linking, "-o", program])
    assert built.returncode == 0, built.stderr
    check("cuda12", run(program, **LIKE_AN_H100))
