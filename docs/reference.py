"""Writes the site's Python reference, a page for each module, from the built package."""

import dataclasses
import enum
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

MODULES = [
    "cupria",
    "cupria.core",
    "cupria.core.checkpoint",
    "cupria.core.graph",
    "cupria.core.system",
    "cupria.core.system.exceptions",
    "cupria.core.system.typing",
    "cupria.core.texture",
    "cupria.core.typing",
    "cupria.core.utils",
    "cupria.drop_in",
    "cupria.pathfinder",
    "cupria.testing",
]
# Constants and type aliases cannot carry a docstring.
VALUES = {
    "CUDA_BINDINGS_NVML_IS_COMPATIBLE": "Always true: cupria has its own bindings of NVML.",
    "DevicePointerType": "What serves as an address.",
    "DeviceResourcesType": "The resources that a green context is made from.",
    "LEGACY_DEFAULT_STREAM": "The default stream that is ordered with all blocking streams.",
    "PER_THREAD_DEFAULT_STREAM": "The calling thread's default stream.",
    "ProcessStateType": "The states of a `checkpoint.Process`.",
    "SUPPORTED_BINARY_UTILITIES": "The names of the programs that can be found.",
    "SUPPORTED_BITCODE_LIBS": "The names of the bitcode libraries that can be found.",
    "SUPPORTED_HEADERS_CTK": "The toolkit's sets of headers, each with a file that it holds.",
    "SUPPORTED_NVIDIA_LIBNAMES": "The names of the toolkit's shared libraries.",
    "SUPPORTED_STATIC_LIBS": "The names of the static libraries that can be found.",
}
BINDINGS = (
    "`cupria.bindings` follows CUDA's C libraries: `help()` on one of its functions shows the C declaration."
)
UNDOCUMENTED = "*Undocumented.*"


def signature(value: object) -> str:
    try:
        found = inspect.signature(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return ""
    parameters = [parameter for name, parameter in found.parameters.items() if name != "self"]
    text = str(found.replace(parameters=parameters, return_annotation=found.empty))
    # The constructor of a class that only other calls make, which refuses everything.
    return "" if text == "(*args, **kwargs)" else text


def entry(level: int, name: str, call: str, doc: str | None) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if call:
        yield f"```python\n{name.rpartition('.')[2]}{call}\n```"
    yield inspect.cleandoc(doc) if doc else UNDOCUMENTED


def members(cls: type, name: str, published: list[object]) -> Iterator[str]:
    """Its methods and properties, and those of bases that have no entry. Fields are in its signature."""
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    owners = [cls, *(b for b in cls.__mro__ if b.__module__.startswith("cupria") and b not in published)]
    for key in sorted({key for owner in owners for key in vars(owner) if key[0] != "_"} - fields):
        member = inspect.getattr_static(cls, key)
        if inspect.isdatadescriptor(member):
            yield from entry(3, f"{name}.{key}", "", member.__doc__)
        elif inspect.isroutine(method := getattr(cls, key)):
            yield from entry(3, f"{name}.{key}", signature(method), inspect.getdoc(method))


def page(module: ModuleType) -> Iterator[str]:
    yield from entry(1, module.__name__, "", module.__doc__)
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    for name, value in values.items():
        if name in VALUES or not callable(value):
            yield from entry(2, name, "", VALUES.get(name))
        elif isinstance(value, enum.EnumMeta):
            yield from entry(2, name, "", value.__doc__)
            yield "\n".join(f"- `{key}` = `{member.value!r}`" for key, member in value.__members__.items())
        else:
            yield from entry(2, name, signature(value), value.__doc__)
            if isinstance(value, type):
                if bases := [
                    base for base in value.__bases__ if base is not object and base.__name__[0] != "_"
                ]:
                    yield "A subclass of " + ", ".join(f"`{base.__name__}`" for base in bases) + "."
                yield from members(value, name, list(values.values()))


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    index = ["# Python reference", "", "| Module | Holds |", "|---|---|"]
    for module in map(importlib.import_module, MODULES):
        (folder / f"{module.__name__}.md").write_text("\n\n".join(page(module)) + "\n", "utf-8")
        summary = " ".join((module.__doc__ or "").split("\n\n")[0].split())
        index.append(f"| [{module.__name__}]({module.__name__}.md) | {summary} |")
    (folder / "index.md").write_text("\n".join([*index, "", BINDINGS, ""]), "utf-8")
