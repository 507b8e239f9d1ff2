"""The `cupria` command, as `python -m cupria`."""

import contextlib
import json
import os
import pty
import py_compile
import signal
import subprocess
import sys
import zipapp
from pathlib import Path

import pytest
from helpers.support import output_of

import cupria
from cupria import pathfinder
from cupria.core import ObjectCode, Program, ProgramOptions
from cupria.core.utils import FileStreamProgramCache

COMMAND = [sys.executable, "-m", "cupria"]
KERNEL = 'extern "C" __global__ void fill(int *x) { x[threadIdx.x] = 7; }\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "a földer"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("CUPRIA_CACHE_DIR", str(folder / "cache"))
    return folder


def start(command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)


def command(*arguments, **variables):
    return start([*COMMAND, *arguments], **variables)


def quietly(*arguments, **variables):
    result = command(*arguments, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def report(*arguments, **variables):
    answer = json.loads(quietly(*arguments, "--json", **variables))
    assert answer["format"] == 1
    return answer


def test_version_and_help():
    assert quietly("--version") == f"cupria {cupria.__version__}\n"
    assert {"doctor", "run", "find", "compile", "cache", "bench"} <= set(quietly("--help").split())


@pytest.mark.parametrize(
    "arguments",
    ["", "docter", "run", "cache", "bench --rounds 0", "find nvtrc", "compile a.cu --option ftz=2"],
)
def test_misuse_exits_with_2(arguments):
    result = command(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr


def test_a_closed_pipe_is_no_failure_but_a_full_disk_is():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        piped, stored = (
            subprocess.run([*COMMAND, "find", "nvrtc"], stdout=file, stderr=subprocess.PIPE)
            for file in (closed, full)
        )
    assert (piped.returncode, piped.stderr) == (0, b"")
    assert stored.returncode == 1
    assert b"cannot write the output" in stored.stderr


def test_the_doctor_reports_the_set_up_and_runs_a_kernel(device):
    answer = report("doctor")
    assert answer["kernel"] == {"device": 0, "ok": True, "error": None}
    assert answer["devices"][0]["name"] == device.name
    assert [problem for problem in answer["problems"] if problem["severity"] == "error"] == []
    nvrtc = next(library for library in answer["libraries"] if library["name"] == "nvrtc")
    assert os.path.samefile(nvrtc["path"], quietly("find", "nvrtc").strip())
    assert nvrtc["version"].split(".")[0] in ("12", "13")
    text = quietly("doctor")
    assert all(fact in text for fact in (device.name, nvrtc["path"], nvrtc["version"], "results are right"))


def test_the_doctor_fails_where_no_gpu_is_visible():
    result = command("doctor", "--json", CUPRIA_DEVICE="gpu", CUDA_VISIBLE_DEVICES="")
    answer = json.loads(result.stdout)
    assert (result.returncode, answer["driver"], answer["kernel"]["ok"]) == (1, None, False)
    assert "CUPRIA_DEVICE=cpu" in answer["problems"][0]["cure"]


def test_the_doctor_fails_for_a_device_that_is_not_there(device):
    result = command("doctor", "--device", "99")
    assert result.returncode == 1
    assert "got 99" in result.stdout


def test_find_tells_kinds_apart():
    assert quietly("find", "cccl").strip() == pathfinder.find_nvidia_header_directory("cccl")
    assert report("find", "NVRTC")["kind"] == "library"
    assert Path(report("find", "cudart", "--kind", "headers")["path"], "cuda_fp16.h").is_file()
    assert 'did you mean "nvrtc"' in command("find", "nvtrc").stderr


def test_find_finds_a_program_in_a_toolkit(folder):
    (folder / "bin").mkdir()
    (folder / "bin/nvprune").touch(0o755)
    assert os.path.samefile(quietly("find", "nvprune", CUDA_PATH=str(folder)).strip(), "bin/nvprune")


def test_compile_makes_a_cubin_that_loads(device):
    Path("fill.v2.cu").write_text(KERNEL)
    assert quietly("compile", "fill.v2.cu") == ""
    assert Path("fill.v2.cubin").read_bytes().startswith(b"\x7fELF")
    assert Path("fill.v2.cubin").stat().st_mode == Path("fill.v2.cu").stat().st_mode
    quietly("compile", "fill.v2.cu", "--lineinfo", "-o", "lines.cubin")
    assert ObjectCode.from_cubin("lines.cubin").get_kernel("fill").num_arguments == 1


def test_compile_takes_a_file_as_editors_save_it():
    source = '#include "beside.h"\n#include <far.h>\n#define SUM A + \\\n B + C\n' + KERNEL.replace(
        "7", "SUM"
    )
    for name, text in {"sub é/beside.h": "#define A 1000\r\n", "in c/far.h": "#define B 200\n"}.items():
        Path(name).parent.mkdir()
        Path(name).write_text(text)
    Path("sub é/clean.cu").write_text(source)
    Path("sub é/my é.cu").write_text(source, encoding="utf-8-sig", newline="\r\n")
    flags = ["--arch=sm_80", "-I", "in c", "-DC=34", "--emit", "ptx", "-o", "-"]
    ptx = quietly("compile", "sub é/my é.cu", *flags)
    assert "1234" in ptx
    assert ptx == quietly("compile", "sub é/clean.cu", *flags)


def test_compile_goes_by_extensions_and_takes_any_option():
    Path("k.cu").write_text("template <class T> __global__ void k(T *x) { int unused; *x = 1; }")
    result = command("compile", "k.cu", "--arch", "sm_80", "--instantiate", "k<float>", "-o", "k.ptx")
    assert (result.returncode, result.stdout) == (0, "")
    assert "k.cu(1): warning" in result.stderr
    assert "k<float> is _Z1kIfEvPT_" in result.stderr
    quietly("compile", "k.ptx", "--arch", "sm_80")
    assert b"_Z1kIfEvPT_" in Path("k.cubin").read_bytes()
    options = ["--option=disable_warnings", "--option=diag_suppress=177", "--option=diag_suppress=550"]
    Path("k.cu").write_text("__global__ void k() { int unused; }")
    quietly("compile", "k.cu", "--arch", "sm_80", "--emit=ltoir", *options)
    assert Path("k.ltoir").read_bytes().startswith(b"\xed\x43\x4e\x7f")


def test_a_failed_compile_loses_nothing():
    Path("bad.cu").write_text("\n__global__ void k() { nonsense; }")
    Path("bad.cubin").write_text("earlier")
    Path("link").symlink_to("bad.cu")
    result = command("compile", "bad.cu", "--arch", "sm_80")
    assert result.returncode == 1
    assert "bad.cu(2): error" in result.stderr
    Path("bad.cu").write_text(KERNEL)
    for output in ("./bad.cu", "link"):
        result = command("compile", "bad.cu", "--arch", "sm_80", "-o", output)
        assert (result.returncode, "is the source" in result.stderr) == (2, True)
    assert "cannot write no/k" in command("compile", "bad.cu", "--arch", "sm_80", "-o", "no/k").stderr
    files = {path.name: path.read_text() for path in Path().iterdir()}
    assert files == {"bad.cu": KERNEL, "link": KERNEL, "bad.cubin": "earlier"}


def test_compile_asks_for_an_architecture_where_there_is_no_device():
    Path("k.cu").write_text(KERNEL)
    result = command("compile", "k.cu", CUPRIA_DEVICE="gpu", CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, "pass --arch" in result.stderr) == (1, True)


def test_the_cache_is_listed_and_cleared_and_other_files_stay(folder):
    assert quietly("cache", "list").startswith("0 entries")
    assert quietly("cache", "clear").startswith("removed 0 entries")
    assert not Path("cache").exists()
    for target in ("cubin", "ptx", "ltoir"):
        Program(KERNEL, "c++", ProgramOptions(arch="sm_80")).compile(target, cache=FileStreamProgramCache())
    strangers = [Path("cache/notes"), Path("cache/cupria-programs/notes")]
    for stranger in strangers:
        stranger.write_text("mine")
    entries = report("cache", "list")["entries"]
    kinds = [(entry["kind"], entry["kernels"]) for entry in entries]
    assert kinds == [("ltoir", []), ("ptx", ["fill"]), ("cubin", ["fill"])]
    assert [entry["bytes"] for entry in entries] == [os.path.getsize(entry["path"]) for entry in entries]
    Path(entries[0]["path"]).write_text("damaged")
    assert {"unreadable", "cubin", "fill"} <= set(quietly("cache", "list").split())
    assert quietly("cache", "clear", "--folder", "cache", CUPRIA_CACHE_DIR="other").startswith("removed 3 ")
    assert report("cache", "list")["entries"] == []
    assert [stranger.read_text() for stranger in strangers] == ["mine", "mine"]


def test_bench_compares_each_call_with_the_driver(device):
    answer = report("bench", "--rounds", "1")
    assert answer["device"] == device.name
    assert {row["name"].split()[0] for row in answer["results"]} == {"launch", "create", "allocate", "copy"}
    for row in answer["results"]:
        assert row["ratio"] == pytest.approx(row["cupria_ns"] / row["driver_ns"])


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_work(device):
    screen, terminal = pty.openpty()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, screen)
        variables = os.environ | {"TERM": "xterm"}
        bench = subprocess.Popen([*COMMAND, "bench", "--rounds", "65535"], stderr=terminal, env=variables)
        stack.callback(bench.kill)
        os.close(terminal)
        shown = b""
        while b"launch with" not in shown:
            shown += os.read(screen, 1000)
        bench.send_signal(signal.SIGINT)
        assert bench.wait(30) == -signal.SIGINT


FACTS = """
import atexit, sys
print(sorted(globals()), __name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__))
print(sys.argv, sys.path)
atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
"""


def ending(result):
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize(
    "program", ["app/__main__.py", "link.py", "app", "app.pyz", "app.pyc", "-m app", "-mapp"]
)
def test_a_program_sees_what_it_would_under_python(program):
    Path("app").mkdir()
    Path("app/__main__.py").write_text(FACTS, encoding="utf-8-sig", newline="\r\n")
    Path("link.py").symlink_to("app/__main__.py")
    zipapp.create_archive("app", "app.pyz")
    py_compile.compile("app/__main__.py", "app.pyc")
    arguments = [*program.split(), "--", "--help", "-m", "é b", "", os.fsdecode(b"\xff")]
    assert quietly("run", *arguments) == start([sys.executable, *arguments]).stdout


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(5)",
        "import sys; sys.exit('why')",
        "def f():\n    raise ValueError('é') from KeyError(1)\nf()",
        "def f(:",
        "import signal; signal.raise_signal(signal.SIGINT)",
        "import sys, traceback; sys.excepthook = lambda *all: traceback.print_tb(all[2]); 1 / 0",
    ],
)
def test_a_program_ends_as_it_would_under_python(source):
    Path("é.py").write_text(source + "\n")
    expected = ending(start([sys.executable, "é.py"]))
    assert ending(command("run", "é.py")) == expected
    assert ending(command("run", "-m", "é")) == expected


def test_a_missing_program_is_named():
    script, module = command("run", "absent.py"), command("run", "-m", "absent")
    assert (script.returncode, "cannot read absent.py" in script.stderr) == (2, True)
    assert (module.returncode, "No module named absent" in module.stderr) == (1, True)


def test_a_module_that_is_given_as_a_script_gets_a_hint():
    for name in ("pytest", "json.tool"):
        assert f"use `cupria run -m {name}`" in command("run", name, "-q").stderr
    for name in ("absent", "json.py"):
        assert "-m" not in command("run", name).stderr


@pytest.mark.parametrize("program", ["parent.py", "-m parent"])
def test_run_turns_drop_in_mode_on_in_spawned_children_too(program, folder):
    # Where cupria is only on the path, and not installed, nothing else reads its .pth file.
    home = Path(cupria.__file__).parents[1]
    Path("hook").mkdir()
    Path("hook/sitecustomize.py").write_text(f"import site; site.addsitedir({str(home)!r})")
    Path("parent.py").write_text("""
import multiprocessing
from cuda.core import Device
def is_ours():
    import cupria.core
    return Device is cupria.core.Device
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(is_ours(), pool.apply(is_ours))
""")
    path = os.pathsep.join([str(folder / "hook"), *filter(None, [os.environ.get("PYTHONPATH")])])
    assert quietly("run", *program.split(), PYTHONPATH=path) == "True True\n"


def test_importing_the_library_leaves_the_command_out():
    assert output_of("import sys, cupria.core; print('cupria._command' in sys.modules)") == "False"
