"""Runs cases through cupria or through cuda-python, in child processes that may crash."""

import ast
import enum
import gc
import importlib
import inspect
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from typing import NamedTuple

import numpy as np
from cases import cases, definitions

CRASH = "crash"
SECONDS_FOR_A_CASE = 20
MODULES = "core core.utils core.graph core.texture core.typing core._layout core._tensor_map core.checkpoint"
IMPORTS = "import collections, copy, ctypes, dataclasses, gc, io, os, pathlib, pickle, uuid, weakref"


class Outcome(NamedTuple):
    """`answer` is what the packages must agree on. `message` is an error's text, which is each one's own."""

    answer: str
    message: str = ""


def describe(value):
    """A value's type and contents, without addresses."""
    name = type(value).__name__
    if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
        return f"{name}.{value.name}"
    if isinstance(value, tuple | list | set | frozenset):
        items = list(map(describe, value))
        return f"{name}({', '.join(sorted(items) if isinstance(value, set | frozenset) else items)})"
    if isinstance(value, type):
        return f"class {value.__name__}"
    if type(value) is int:
        return "address" if 2**32 < value < 2**62 and value & (value - 1) else str(value)
    text = re.sub(r"0x[0-9a-f]+", lambda match: "0x0" if match[0] == "0x0" else "0x", repr(value))
    text = re.sub(r"(?<=<Device \d) \(.*?\)>", ">", re.sub(r"\b(cuda|cupria)(\.\w+)*\.(?=\w)", "", text))
    text = re.sub(r"(?<=ptr=)\d\d+|\b\d{10,}\b", "address", text)
    return text if name in text or type(value).__module__ == "builtins" else f"{name} {text}"


class Runner:
    def __init__(self, package, topic):
        self.definitions, self.shared = definitions(topic), {"__name__": "case", "np": np}
        exec(IMPORTS, self.shared)
        for name in MODULES.split():
            module = importlib.import_module(f"{package}.{name}")
            self.shared |= {
                key: item
                for key in {*vars(module), *getattr(module, "__all__", ())}
                if re.match(r"_?[A-Z]|[a-z]", key) and not inspect.ismodule(item := getattr(module, key))
            }
        self.shared["cu"] = importlib.import_module(f"{package}.bindings.driver")
        self.shared["package"] = importlib.import_module(f"{package}.core")
        self.shared["HOST_COPY_FN"] = self.shared["package"].HOST_COPY_FN
        self.device = self.shared["Device"](0)
        self.device.set_current()

    def define(self, tree, names):
        used = sorted(
            (node for node in ast.walk(tree) if isinstance(node, ast.Name)), key=lambda n: n.col_offset
        )
        for name in (node.id for node in used):
            if name in self.shared:
                names[name] = self.shared[name]
            elif name in self.definitions and name not in names:
                code, is_shared = self.definitions[name]
                scope = self.shared if is_shared else names
                self.define(ast.parse(code), scope)
                *first, last = ast.parse(code).body
                exec(compile(ast.Module(first, []), name, "exec"), scope)
                names[name] = scope[name] = eval(ast.unparse(last), scope)

    def run(self, code):
        tree, names = ast.parse(code), dict(self.shared)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.define(tree, names)
        *first, last = map(ast.unparse, tree.body)
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            done = 0
            try:
                for statement in first:
                    exec(statement, names)
                    done += 1
                answer, message = describe(eval(last, names)), ""
            except Exception as error:
                status = re.match(r"(CUDA|NVRTC)_ERROR_(\w+)|", str(error))[2]
                answer = " ".join(filter(None, [f"raises {type(error).__name__}", status]))
                answer, message = answer + (f" in step {done + 1}" if first else ""), str(error)
            categories = sorted({warning.category.__name__ for warning in seen})
        return Outcome(", warns ".join([answer, *categories]), message), names

    def settle(self, names):
        """Ends what a case left open. It raises if the case has damaged the context."""
        for builder in [item for item in names.values() if type(item).__name__ == "GraphBuilder"]:
            if not builder.is_closed:
                builder.close()
        self.device.set_current()
        self.device.sync()
        names.clear()
        gc.collect()


def work(package, topic, start, report):
    runner = Runner(package, topic)
    gc.freeze()
    for code in json.load(sys.stdin)[int(start) :]:
        signal.alarm(SECONDS_FOR_A_CASE)
        try:
            outcome, names = runner.run(code)
        except Exception as error:
            outcome, names = Outcome(f"cannot be set up: {type(error).__name__}", str(error)), {}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                runner.settle(names)
            is_sound = True
        except Exception:
            is_sound = False
        with open(report, "a") as file:
            print(json.dumps(outcome), file=file)
        if not is_sound:
            os._exit(0)
    os._exit(0)


def outcomes(package, topic, codes=None):
    """The outcome of each case. One that ends or hangs its process has the answer `CRASH`."""
    codes = [case.code for case in cases(topic)] if codes is None else codes
    found = []
    with tempfile.TemporaryDirectory() as folder:
        while len(found) < len(codes):
            report = os.path.join(folder, f"report-{len(found)}")
            open(report, "w").close()
            command = [sys.executable, __file__, package, topic, str(len(found)), report]
            child = subprocess.run(command, input=json.dumps(codes).encode(), cwd=folder, capture_output=True)
            with open(report) as file:
                found += [Outcome(*json.loads(line)) for line in file]
            if child.returncode > 0:
                raise RuntimeError(child.stderr.decode())
            if child.returncode < 0:
                found.append(Outcome(CRASH, signal.Signals(-child.returncode).name))
    return dict(zip(codes, found, strict=True))


if __name__ == "__main__":
    work(*sys.argv[1:])
