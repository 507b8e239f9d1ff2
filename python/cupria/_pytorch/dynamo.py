"""What `torch.compile` traces in place of a kernel's native methods."""

from typing import Any

import torch
from torch._dynamo import graph_break, substitute_in_graph
from torch.fx.experimental.symbolic_shapes import guard_scalar

from cupria._pytorch import keys, tracing, workspace
from cupria._pytorch.folding import folded
from cupria._pytorch.keys import kernel_of
from cupria._pytorch.tuning import is_in_trial
from cupria.core import JitKernel, jit

_native_call, _native_subscript = JitKernel.__call__, JitKernel.__getitem__


@folded
def _check(
    key: str, device: torch.device, dtypes: tuple[torch.dtype | None, ...], limits: Any
) -> tuple[str, Any]:
    try:
        return tracing.check(key, device, dtypes, limits, by_dynamo=True)
    except Exception as error:  # Dynamo would report it as a fault of its own.
        return str(error), None


@folded
def _subscripted(key: str, arguments: tuple[object, ...]) -> Any:
    return kernel_of(key)[arguments]._key


def _real(kernel: Any) -> Any:
    return kernel if isinstance(kernel, JitKernel) else kernel_of(kernel._key)


@torch.compiler.disable
def _launch_eagerly(kernel: Any, arguments: tuple[object, ...], keywords: dict[str, Any]) -> None:
    _native_call(_real(kernel), *arguments, **keywords)


def _call(kernel: Any, /, *arguments: object, **keywords: object) -> None:
    if torch.compiler.is_dynamo_compiling():
        problem = tracing.record(kernel._key, arguments, keywords, _check)
        if problem is None:
            return
        if is_in_trial():
            raise RuntimeError(problem)
        graph_break(msg=problem)
    _launch_eagerly(kernel, arguments, keywords)


def _subscript(kernel: Any, arguments: object, /) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        # The interpreter calls this too, once it has specialised a subscript that runs often.
        return _native_subscript(_real(kernel), arguments)
    given = arguments if isinstance(arguments, tuple) else (arguments,)
    constants = tuple([guard_scalar(each) if isinstance(each, int) else each for each in given])
    return _Instantiation(_subscripted(kernel._key, constants))


class _Instantiation:
    """A template that was subscripted in a compiled function. It can outlive that at a graph break."""

    def __init__(self, key: str) -> None:
        self._key = key

    __call__ = _call
    __getitem__ = _subscript

    def __getattr__(self, name: str) -> Any:
        return getattr(kernel_of(object.__getattribute__(self, "_key")), name)


@torch.compiler.disable
def _jit_eagerly(*arguments: Any, **keywords: Any) -> Any:
    return jit(*arguments, **keywords)


def _jit(*arguments: Any, **keywords: Any) -> Any:
    graph_break(msg="cupria.jit cannot be traced; call it outside the compiled function")
    return _jit_eagerly(*arguments, **keywords)


JitKernel._trace_as("__call__", _call)
JitKernel._trace_as("__getitem__", _subscript)
substitute_in_graph(jit, skip_signature_check=True)(_jit)

# Native code calls these, even between two graphs of a compiled function.
for _owner, _names in (
    (tracing, ["take", "is_tracing"]),
    (keys, ["key_of"]),
    (workspace, ["weaken_histories"]),
    (workspace.History, ["__init__", "__bool__", "end"]),
    (workspace.CheckedWork, ["__init__", "add_history"]),
):
    for _name in _names:
        setattr(_owner, _name, torch.compiler.disable(getattr(_owner, _name)))
