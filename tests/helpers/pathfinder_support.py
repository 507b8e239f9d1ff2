"""What the tests of cupria.pathfinder share. A process loads a library once, so a search gets a new one."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cupria

TARGET = {"aarch64": "sbsa-linux"}.get(platform.machine(), "x86_64-linux")


def run(code, *, module="cupria", options=(), env=None, cwd=None, python=sys.executable):
    """Runs code with `pathfinder` imported, and returns what it passes to `show`."""
    prelude = (
        "import ctypes, json, sys\n"
        f"from {module} import pathfinder\n"
        "def show(*values): print(json.dumps(values))\n"
    )
    command = [python, *options, "-c", prelude + code]
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def load(name):
    return f"""
try:
    library = pathfinder.load_nvidia_dynamic_lib({name!r})
    show(library.abs_path, library.found_via, library.was_already_loaded_from_elsewhere)
except RuntimeError as error:
    show(type(error).__name__, str(error))
"""


def locate(name):
    return f"""
found = pathfinder.locate_nvidia_header_directory({name!r})
show(pathfinder.find_nvidia_header_directory({name!r}), found and found.found_via)
"""


class Tree:
    """Made-up installations, and an interpreter that sees them in place of its own packages."""

    def __init__(self, tmp_path, name="Zoë's [files]"):
        self.root = root = tmp_path.resolve() / name
        for dir_name in ("code", "work"):
            (root / dir_name).mkdir(parents=True)
        (root / "code/cupria").symlink_to(Path(cupria.__file__).resolve().parent)
        self.env = {
            "PYTHONPATH": os.pathsep.join(str(root / name) for name in ("code", "target", "site-packages")),
            "CONDA_PREFIX": str(root / "conda"),
            "LD_LIBRARY_PATH": str(root / "loader"),
            "CUDA_PATH": str(root / "cuda-path"),
            "CUDA_HOME": str(root / "cuda-home"),
            "PATH": str(root / "toolkit/bin"),
            "PYTHONUTF8": "1",
        }

    def file(self, relative):
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o755)
        return path

    def library(self, relative, source="int nothing;", needs=()):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        path = self.file(relative)
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-ldl", "-o", path]
        subprocess.run(
            [*command, "-xnone", "-Wl,--no-as-needed", *needs], input=source, text=True, check=True
        )
        return str(path)

    def run(self, code, **env):
        return run(code, options=["-S"], env=self.env | env, cwd=self.root / "work")

    def skip_if_system_has(self, name):
        if self.run(load(name))[0] != "DynamicLibNotFoundError":
            pytest.skip(f"needs a system with no {name} of its own")
