"""What the tests with stand-in libraries share."""

import ctypes
import importlib
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from helpers.paths import DATA

FILES = {"cufile": "libcufile.so.0", "cudla": "libcudla.so.1", "nvml": "libnvidia-ml.so.1"}
FILES |= {"driver": "libcuda.so.1", "counting": "libcuda.so.1", "init": "libcuda.so.1"}


def build(library, folder, *options):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path, source = folder / FILES[library], DATA / f"{library}_stand_in.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", *options, source, "-o", path], check=True
    )
    return path


def build_nvml(folder):
    try:
        files = importlib.metadata.files("nvidia-nvml-dev")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs nvml.h, from nvidia-nvml-dev")
    include = next(file.locate().parent for file in files if file.name == "nvml.h")
    return build("nvml", folder, "-w", f"-I{include}")


def run(work, package, folder, stand_in=""):
    """What `work(package, stand_in)` returns in a process of its own, since a library is loaded for good."""
    command = [sys.executable, "-m", __name__, work.__module__, work.__name__, package, stand_in]
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    result = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def shown(value):
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(shown, value)]
    if hasattr(value, "from_ptr"):
        return [type(value).__name__, bytes(value).hex()]
    if isinstance(value, np.ndarray):
        return [type(value).__name__, value.shape, value.tobytes().hex()]
    return repr(value)


def outcome(function, *arguments, **keywords):
    try:
        return shown(function(*arguments, **keywords))
    except Exception as error:
        return {"error": type(error).__name__, **vars(error)}


class StandIn:
    def __init__(self, path):
        library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        if os.path.exists(FILES["init"]):
            self.driver = ctypes.CDLL(os.path.abspath(FILES["init"]))
        self.status = ctypes.c_int64.in_dll(library, "stand_in_status")
        self.words = (ctypes.c_uint64 * 7).in_dll(library, "stand_in_arguments")

    def trace(self, function, layout, failure, names=None, **keywords):
        """The outcomes of a failure and a success, and what C received.

        `layout` has a letter for each C parameter: `w`ord, `i`nt, `b`ool, or `-` for a result.
        """
        self.status.value = failure
        failed = outcome(function, **keywords)
        self.status.value = 0
        worked = outcome(function, *keywords.values())
        masks = {"w": 2**64 - 1, "i": 2**32 - 1, "b": 255, "-": 0}
        received = [word & masks[letter] for word, letter in zip(self.words, layout, strict=False)]
        return {
            "failed": failed,
            "worked": worked,
            "received": [(names or {}).get(word, word) for word in received],
        }


def outline(dtype):
    if dtype.names is None:
        return (outline(dtype.base), dtype.shape) if dtype.shape else dtype.str
    return dtype.itemsize, [(name, outline(dtype[name]), dtype.fields[name][1]) for name in dtype.names]


def public(module, is_wanted):
    return [name for name, value in vars(module).items() if name[0] != "_" and is_wanted(value)]


def check_types(ours, theirs, pointers=()):
    """Compares enums, dtypes and struct classes, but for the fields that are followed as `pointers`."""
    for name in set(public(theirs, lambda value: hasattr(value, "__members__"))) - {"pyCUresult"}:
        one, other = (getattr(module, name).__members__.items() for module in (ours, theirs))
        assert {key: (item.name, item.value) for key, item in one} == {
            key: (item.name, item.value) for key, item in other
        }
    for name in public(theirs, lambda value: isinstance(value, np.dtype)):
        assert outline(getattr(ours, name)) == outline(getattr(theirs, name)), name
    classes = public(theirs, lambda value: hasattr(value, "from_ptr"))
    assert len(classes) >= 9
    for name in classes:
        one, other = getattr(ours, name), getattr(theirs, name)
        assert hasattr(one, "__len__") == hasattr(other, "__len__"), name
        size = other()._data.itemsize if hasattr(other, "__len__") else len(bytes(other()))
        assert len(bytes(one())) == size, name
        memory = bytearray(index % 101 for index in range(size))
        for field in set(public(other, lambda value: hasattr(value, "__set__"))) - {"ptr", *pointers}:
            mine, upstreams = (getattr(cls.from_buffer(memory), field) for cls in (one, other))
            if hasattr(upstreams, "from_ptr"):
                assert (type(mine).__name__, mine.ptr) == (type(upstreams).__name__, upstreams.ptr), field
            else:
                assert shown(mine) == shown(upstreams), (name, field)


if __name__ == "__main__":
    module, name, package, path = sys.argv[1:]
    stand_in = StandIn(path) if path else None
    print(json.dumps(getattr(importlib.import_module(module), name)(package, stand_in)))
