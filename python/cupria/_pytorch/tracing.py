"""Turns a kernel's call into a call of the operator. Dynamo traces `record`, so that is plain Python."""

import inspect
import numbers
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import (
    guard_or_false,
    guard_scalar,
    has_static_value,
    statically_known_true,
)

from cupria._native import Placeholder
from cupria._pytorch import functional  # noqa: F401
from cupria._pytorch.autograd import ADVICE, loses_gradient_in_leaf, refuse_tangents
from cupria._pytorch.keys import is_portable, kernel_of, portable_key_of
from cupria._pytorch.operator import launch
from cupria.core import LaunchConfig

_MODES = torch._C._TorchDispatchModeKey
_CONFIG_FIELDS = tuple(inspect.signature(LaunchConfig).parameters)


def is_tracing() -> bool:
    """Other modes, such as those that count operations, need the launch itself."""
    return (
        torch.jit.is_tracing()
        or torch._ops._get_dispatch_mode_pre_dispatch(_MODES.PROXY) is not None
        or any(map(torch._C._get_dispatch_mode, (_MODES.FAKE, _MODES.PROXY, _MODES.FUNCTIONAL)))
    )


def _has_no_memory(argument: object) -> bool:
    return isinstance(argument, torch.Tensor) and (
        argument.is_meta
        or torch._C._dispatch_keys(argument).has(torch._C.DispatchKey.Python)
        or torch._C._functorch.is_functorch_wrapped_tensor(argument)
    )


def needs_operator(arguments: Iterable[object]) -> bool:
    return is_tracing() or any(map(_has_no_memory, arguments))


def take(kernel: Any, arguments: tuple[object, ...], keywords: dict[str, object]) -> bool:
    """Records a call that cannot be launched, if PyTorch's tracing is why."""
    if not needs_operator(arguments):
        return False
    if torch.jit.is_tracing():
        raise RuntimeError("torch.jit.trace cannot record a cupria kernel; use torch.export or torch.compile")
    refuse_tangents(arguments)
    if problem := record(kernel._key, arguments, keywords, check):
        raise TypeError(problem)
    return True


def check(
    key: str,
    device: torch.device,
    dtypes: tuple[torch.dtype | None, ...],
    limits: Any,
    by_dynamo: bool = False,
) -> tuple[str, tuple[bool, ...]]:
    """The key for the graph, and whether the kernel may write to each argument."""
    kernel = kernel_of(key)
    ordinal = device.index if device.type == "cuda" else None
    is_recorded = by_dynamo or get_proxy_mode() is not None
    writes = kernel._writes(ordinal, tuple(map(Placeholder, dtypes)), is_recorded, *limits)
    return portable_key_of(kernel) if torch.compiler.is_exporting() else key, tuple(writes)


def _layout(value: object, integers: list[Any], floats: list[Any], is_exported: bool) -> str | None:
    """None for a value that a graph cannot hold."""
    if value is None or isinstance(value, bytes):
        return repr(value)
    if isinstance(value, (bool, torch.SymBool)):
        return "True" if value else "False"
    if isinstance(value, (int, torch.SymInt, numbers.Integral)):
        number: Any = value if isinstance(value, torch.SymInt) or type(value) is int else int(value)
        # The operator's integers are signed. An export must not gain a bound on its dynamic sizes.
        is_true = statically_known_true if is_exported else guard_or_false
        kind = "u" if is_true(number >= 2**63) else "i"
        integers.append(number - 2**64 if kind == "u" else number)
        return f"'{kind}{len(integers) - 1}'"
    if isinstance(value, (float, torch.SymFloat, numbers.Real)):
        floats.append(float(value))
        return f"'f{len(floats) - 1}'"
    if isinstance(value, complex):
        return f"[{str(_layout((value.real, value.imag), integers, floats, is_exported))[1:-1]}]"
    if isinstance(value, LaunchConfig):
        return _keyword_layout(
            {name: getattr(value, name) for name in _CONFIG_FIELDS}, integers, floats, is_exported
        )
    if isinstance(value, (tuple, list)):
        parts = [_layout(part, integers, floats, is_exported) for part in value]
        return None if None in parts else "(" + "".join([f"{part}," for part in parts]) + ")"
    return None


def _keyword_layout(
    keywords: dict[str, object], integers: list[Any], floats: list[Any], is_exported: bool
) -> str | None:
    text = ""
    for name, value in keywords.items():
        part = _layout(value, integers, floats, is_exported)
        if part is None:
            return None
        text += f"{name!r}:{part},"
    return "{" + text + "}"


def _static(value: object, otherwise: int) -> object:
    """The part of a launch's dimensions that is the same at each call of the graph."""
    if isinstance(value, (tuple, list)):
        return tuple([_static(each, otherwise) for each in value])
    return guard_scalar(value) if isinstance(value, int) and has_static_value(value) else otherwise


def _needs_gradient(written: list[torch.Tensor], read: list[torch.Tensor]) -> bool:
    if loses_gradient_in_leaf(written, read):
        return True
    has_history = any([each.requires_grad for each in read + written])
    outputs = [each for each in written if not (each.is_leaf and each.requires_grad)]
    return has_history and any([each.is_floating_point() or each.is_complex() for each in outputs])


def record(key: str, arguments: tuple[object, ...], keywords: dict[str, object], check: Any) -> str | None:
    """Calls the operator, or returns why it cannot. Dynamo passes a `check` that it does not trace."""
    tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    if not tensors:
        return "a graph can hold a kernel only if it is called on tensors"
    if keywords.get("stream") is not None:
        return "a kernel in PyTorch's graph runs on PyTorch's current stream, so leave out stream="
    dtypes = tuple([each.dtype if isinstance(each, torch.Tensor) else None for each in arguments])
    limits = _static(keywords.get("block"), 1), _static(keywords.get("shmem_size"), 0)
    key, writes = check(key, tensors[0].device, dtypes, limits)
    if writes is None:
        return str(key)
    written, read, integers, floats = lists = ([], [], [], [])  # type: ignore[var-annotated]
    # Some versions of Dynamo trace is_exporting() as true in any compile.
    layout, is_exported = "", is_portable(key)
    for position, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor):
            kind = 0 if writes[position] else 1
            layout += f"'{'wr'[kind]}{len(lists[kind])}',"
            lists[kind].append(argument)
        elif (part := _layout(argument, integers, floats, is_exported)) is not None:
            layout += f"{part},"
        else:
            return (
                f"PyTorch's graph cannot hold argument {position + 1} of the kernel; pass a tensor, "
                "a Python number, a tuple of numbers, bytes or None"
            )
    if torch.compiler.is_dynamo_compiling() and torch.is_grad_enabled() and not is_exported:
        keywords = {**keywords, "is_grad_enabled": True}
    keyword_layout = _keyword_layout(keywords, integers, floats, is_exported)
    if keyword_layout is None:
        return "the dimensions of a launch in PyTorch's graph must be integers"
    if not written:
        return "the kernel writes to no tensor, so PyTorch would drop it from the graph; give it an output"
    # The graph's backward pass is traced with it, so that cannot wait to raise as an eager call's does.
    if torch.is_grad_enabled() and _needs_gradient(written, read):
        return f"autograd has no gradient for this kernel; {ADVICE}"
    operands = written, read, integers, floats, key, f"({layout}),{keyword_layout}"
    if any([tensor.requires_grad for tensor in written]):
        with torch.no_grad():
            launch(*operands)
    else:
        launch(*operands)
    return None
