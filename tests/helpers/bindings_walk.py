"""Calls every function of a library of either package, with arguments made from cupria's tables."""

import ctypes
import importlib
import json
import os
import sys

from cupria.bindings._internal.utils import FunctionNotFoundError
from helpers.paths import ROOT

TABLES = ROOT / "crates/cupria-py-bindings/tables"
# Upstream takes one element for these, not a list.
SINGLE = {
    "location_out:CUmemLocation",
    "location_out:cudaMemLocation",
    "resources:CUgraphicsResource",
    "resources:cudaGraphicsResource_t",
    "paramsArray:CUmemDecompressParams",
}


# C passes these elsewhere than in the integer arguments.
OUTSIDE_WORDS = {"f32", "CUipcEventHandle", "CUipcMemHandle", "CUeglFrame"}
SIZES = {"i32": 4, "u32": 4, "f32": 4, "u64": 8, "size": 8, "bytes": 8, "*void": 8}
ROOM = ctypes.create_string_buffer(4096)


def functions(library):
    """Each function's name, and the name, type and role of each of its C parameters."""
    for line in (TABLES / f"{library}.txt").read_text().splitlines():
        if line.startswith("function "):
            name, _, _, *parameters = line.removeprefix("function ").split("\t")
            yield name, [(*parameter.split(" ", 2), "")[:3] for parameter in parameters]


def value_of(module, kind, number):
    cls = getattr(module, kind, None)
    if hasattr(cls, "__members__"):
        return sorted(cls)[min(1, len(cls) - 1)]
    if cls is not None:
        return cls(number) if hasattr(cls, "__int__") else cls()
    return b"text" if kind == "bytes" else number


def arguments(module, parameters):
    """Integers differ by position, so that a swap shows, but for lengths, which are all 3."""
    lengths = {word for *_, role in parameters for word in role.split(" ")[1:]}
    for number, (name, kind, role) in enumerate(parameters, 4):
        target, verb = kind.removeprefix("*"), role.split(" ")[0]
        if verb.startswith("out") or verb == "attribute_size":
            continue
        if f"{name}:{target}" in SINGLE:
            yield name, getattr(module, target)(_ptr=ctypes.addressof(ROOM))
        elif verb in ("list", "optional_list", "updated_list", "options"):
            yield name, [1 if verb == "options" else value_of(module, target, 8)] * 3
        elif verb in ("reads", "writes"):
            yield name, bytearray(4096)
        else:
            yield name, value_of(module, target, 3 if name in lengths else number)


def shape(value):
    if isinstance(value, (tuple, list)):
        return [type(value).__name__, *map(shape, value)]
    return type(value).__name__


def received(stand_in, parameters):
    """What the stand-in was given. Of a pointer that the package made, only whether it was null."""

    def is_made(kind, role):
        return kind == "bytes" or (kind[0] == "*" and role not in ("memory", "arguments", "callback_data"))

    words = (ctypes.c_uint64 * len(parameters)).in_dll(stand_in, "stand_in_arguments")
    return [
        bool(word) if is_made(kind, role) else word & 0xFFFF_FFFF
        for word, (_, kind, role) in zip(words, parameters, strict=True)
    ]


def plan_results(stand_in, module, parameters):
    """Has a success write each enum, number and text, whose places upstream does not set."""
    results, sizes = (
        (ctypes.c_uint64 * 16).in_dll(stand_in, f"stand_in_{name}") for name in ("results", "sizes")
    )
    results[:] = sizes[:] = [0] * 16
    in_words = [(kind, role) for _, kind, role in parameters if kind not in OUTSIDE_WORDS]
    for at, (kind, role) in enumerate(in_words):
        if role == "out":
            target = kind.removeprefix("*")
            if hasattr(getattr(module, target, None), "__members__"):
                results[at], sizes[at] = value_of(module, target, 0), 4
            elif target in SIZES:
                results[at], sizes[at] = ctypes.addressof(ROOM) if target == "bytes" else 0, SIZES[target]


def walk(package, library, stand_in=None):
    module, seen = importlib.import_module(f"{package}.bindings.{library}"), {}
    for name, parameters in functions(library):
        given = dict(arguments(module, parameters))
        if "GraphMem" in name and "value" in given:
            given["value"] = importlib.import_module(f"{package}.bindings.driver").cuuint64_t(1)
        seen[name] = []
        if stand_in:
            plan_results(stand_in, module, parameters)
        for status in (1, 0) if stand_in else (1,):
            if stand_in:
                ctypes.c_int.in_dll(stand_in, "stand_in_status").value = status
            try:
                seen[name].append(shape(getattr(module, name)(**given)))
            except FunctionNotFoundError:
                seen[name].append("missing")
            except (TypeError, ValueError, RuntimeError) as error:
                seen[name].append(f"{type(error).__name__}: {error}")
        if stand_in and not any(kind in OUTSIDE_WORDS for _, kind, _ in parameters):
            seen[name].append(received(stand_in, parameters))
    return seen


if __name__ == "__main__":
    path = os.environ.get("STAND_IN")
    print(json.dumps(walk(*sys.argv[1:], ctypes.CDLL(path) if path else None)))
