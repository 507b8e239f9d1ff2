"""Builds cupria's packages, and uses each as a new user would: in a clean environment, outside the checkout.

Run it through the Makefile. Builds are unoptimised, since only their packaging is in question.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
PINS = [f"--constraint={ROOT / 'requirements' / name}" for name in ("common.txt", "dev.txt")]
# Settings of the checkout's own environment, which a user would not have.
CHECKOUT_SETTINGS = ("CUPRIA_", "PYO3_", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "GIT_")

DROP_IN_PROGRAM = """
import cuda.bindings.driver, cuda.core, cupria.core
assert cuda.core.Device is cupria.core.Device
assert cuda.bindings.driver.cuInit(0) == (0,)
"""

RUNTIME_PROGRAM = """
import ctypes
assert ctypes.CDLL("libcudart.so.13").cudaDeviceSynchronize() == 0
assert ctypes.CDLL("libcuda.so").cuCtxSynchronize() == 0
"""


def run(*command, cwd, stdin=None, **settings):
    """A command's output. Its failure ends the check."""
    print("+", *(str(word).strip().partition("\n")[0] for word in command), flush=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith(CHECKOUT_SETTINGS)}
    env |= {"CUPRIA_DEVICE": "cpu", "CARGO_TARGET_DIR": TARGET / "packaging", "CARGO_PROFILE_DEV_DEBUG": "0"}
    done = subprocess.run(
        command, cwd=cwd, env=env | settings, input=stdin, stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stdout}\nerror: that command exited with status {done.returncode}")
    return done.stdout


def maturin(*arguments, out):
    # It finds zig through the first Python on PATH.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run(sys.executable, "-m", "maturin", *arguments, "--out", out, cwd=ROOT, PATH=path)
    (package,) = out.iterdir()
    return package


def repository():
    """The URL of a git repository that holds the working tree, uncommitted changes included."""
    folder = TARGET / "packaging" / "cupria.git"
    shutil.rmtree(folder, ignore_errors=True)
    run("git", "init", "--quiet", "--bare", "--initial-branch=main", folder, cwd=ROOT)
    files = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    git = ("git", "--git-dir", folder, "--work-tree", ROOT)
    run(*git, "update-index", "--add", "--remove", "-z", "--stdin", cwd=ROOT, stdin=files)
    # The same files make the same commit, which cargo then need not build again.
    facts = {"NAME": "cupria", "EMAIL": "", "DATE": "2000-01-01T00:00:00Z"}
    stamp = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in facts.items()}
    tree = run(*git, "write-tree", cwd=ROOT).strip()
    commit = run(*git, "commit-tree", "--no-gpg-sign", "-m", "Snapshot", tree, cwd=ROOT, **stamp).strip()
    run(*git, "update-ref", "HEAD", commit, cwd=ROOT)
    return folder.as_uri()


def install(url, home, **settings):
    """The `bin` folder of a new environment that has cupria from this URL."""
    run(sys.executable, "-m", "venv", "env", cwd=home)
    pip = (home / "env/bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    wanted = (*PINS, f"cupria[cu13] @ {url}", "numpy")
    run(*pip, *wanted, cwd=home, MATURIN_PEP517_ARGS="--profile dev", **settings)
    return home / "env/bin"


def do_the_main_job(programs, home):
    python, cupria = programs / "python", programs / "cupria"
    source = (ROOT / "examples/saxpy.py").read_text()
    (home / "ours.py").write_text(source)
    (home / "theirs.py").write_text(source.replace("from cupria.", "from cuda."))
    assert "the result is right" in run(python, "ours.py", cwd=home)
    assert "the result is right" in run(cupria, "run", "theirs.py", cwd=home)
    (home / "runtime.py").write_text(RUNTIME_PROGRAM)
    run(cupria, "run", "--cpu", "runtime.py", cwd=home)
    assert json.loads(run(cupria, "doctor", "--json", cwd=home))["kernel"]["ok"]
    run(python, "-c", DROP_IN_PROGRAM, cwd=home, CUPRIA_DROP_IN="1")
    run(python, "-c", "import importlib.util; assert not importlib.util.find_spec('cuda')", cwd=home)
    for library in ("cudart", "cufile", "nvJitLink", "nvfatbin", "nvrtc", "nvvm"):
        load = f"import cupria.pathfinder as p; print(p.load_nvidia_dynamic_lib({library!r}).abs_path)"
        assert run(python, "-c", load, cwd=home).startswith(str(programs.parent)), library


# Python unwinds that thread, which crashes if the wheel has an unwinder of its own.
EXIT_AMID_A_DAEMON_THREAD = """
import os, threading, time
os.environ["CUPRIA_DEVICE"] = "cpu"
from cupria.core import Device
stream = Device().create_stream()
threading.Thread(target=lambda: any(iter(stream.sync, True)), daemon=True).start()
time.sleep(0.2)
"""


def check_wheel(home):
    """A manylinux wheel, which maturin refuses to write if it needs a newer glibc than its tag says."""
    options = ("--locked", "--profile", "dev", "--zig", "--compatibility", "manylinux2014")
    wheel = maturin("build", *options, "--interpreter", sys.executable, out=home / "dist")
    assert "manylinux_2_17" in wheel.name, wheel.name
    names = set(zipfile.ZipFile(wheel).namelist())
    tracked = run("git", "ls-files", cwd=ROOT / "python").splitlines()
    assert names.issuperset(tracked), set(tracked) - names
    assert [name for name in names if name.endswith("licenses/LICENSE")]
    libraries = [
        "libcuda.so",
        "libcuda.so.1",
        "libcudart.so.12",
        "libcudart.so.13",
        "libcupria_cpu.so",
        "link/libcudart.so",
    ]
    built = sorted(name for name in names if ".so" in name or name.endswith(".pyc"))
    assert built[:-1] == [f"cupria/_cpu/{name}" for name in libraries], built
    programs = install(wheel.as_uri(), home)
    do_the_main_job(programs, home)
    run(programs / "python", "-c", EXIT_AMID_A_DAEMON_THREAD, cwd=home)


def check_sdist(home):
    sdist = maturin("sdist", out=home / "dist")
    with tarfile.open(sdist) as archive:
        paths = [Path(*Path(name).parts[1:]) for name in archive.getnames()]
    wanted = {
        "Cargo.lock",
        "Cargo.toml",
        "LICENSE",
        "PKG-INFO",
        "README.md",
        "crates",
        "pyproject.toml",
        "python",
    }
    assert {path.parts[0] for path in paths} == wanted, {path.parts[0] for path in paths} ^ wanted
    assert not [path for path in paths if path.suffix in (".so", ".pyc")]
    # Files in an sdist have a fixed date, so cargo would take any earlier build for a fresh one.
    do_the_main_job(install(sdist.as_uri(), home, CARGO_TARGET_DIR=home / "target"), home)


def check_git(home):
    # The pip that comes with Python 3.11 takes no URL that lacks a host.
    do_the_main_job(install(repository().replace("file://", "git+file://localhost", 1), home), home)


def check_cargo_project(home):
    """Its NVRTC comes from the environment that runs this script."""
    project = home / "project"
    run("cargo", "new", "--quiet", "--vcs", "none", project, cwd=home)
    shutil.copy(ROOT / "crates/cupria/examples/saxpy.rs", project / "src/main.rs")
    run("cargo", "add", "--quiet", "cupria", "--git", repository(), cwd=project)
    assert "the result is right" in run("cargo", "run", "--quiet", cwd=project, VIRTUAL_ENV=sys.prefix)


def check_crates(home):
    """Cargo builds each archive against the others' archives, and the command installs from git."""
    members = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=ROOT))["packages"]
    published = [f"{crate['name']}-{crate['version']}" for crate in members if crate["publish"] != []]
    private = [f"--exclude={crate['name']}" for crate in members if crate["publish"] == []]
    options = ("--quiet", "--locked", "--allow-dirty", "--target-dir", home / "target")
    run("cargo", "package", *options, "--workspace", *private, cwd=ROOT)
    for crate in published:
        with tarfile.open(home / "target/package" / f"{crate}.crate") as archive:
            assert archive.extractfile(f"{crate}/LICENSE").read() == (ROOT / "LICENSE").read_bytes()
            assert archive.getmember(f"{crate}/README.md").size
    source = ("--git", repository(), "cupria-cli")
    run("cargo", "install", "--quiet", "--locked", "--debug", "--root", home, *source, cwd=home)
    report = run(home / "bin/cupria", "doctor", "--json", cwd=home, VIRTUAL_ENV=sys.prefix)
    assert json.loads(report)["kernel"]["ok"]


CHECKS = {
    "wheel": check_wheel,
    "sdist": check_sdist,
    "git": check_git,
    "cargo-project": check_cargo_project,
    "crates": check_crates,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    for name in parser.parse_args().checks:
        with tempfile.TemporaryDirectory(prefix="cupria check ") as folder:
            CHECKS[name](Path(folder).resolve())
        print(f"{name}: ok", flush=True)
