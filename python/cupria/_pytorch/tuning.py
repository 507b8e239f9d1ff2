"""What `torch.compile` traces for a tuned call: the stored winner, or the first candidate that works."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._dynamo import graph_break, substitute_in_graph
from torch._dynamo.comptime import comptime
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx.experimental.symbolic_shapes import guard_scalar

from cupria._pytorch.folding import folded
from cupria._pytorch.operator import launch
from cupria._tuning import call_tuned


class _State:
    """What the tuned calls of one trace have found."""

    def __init__(self) -> None:
        self.order: tuple[int, ...] = ()
        self.open_trials: list[tuple[Any, int]] = []


_states: "WeakKeyDictionary[object, _State]" = WeakKeyDictionary()


def _state() -> _State:
    return _states.setdefault(InstructionTranslator.current_tx(), _State())


def _find_order(context: Any) -> None:
    """Reads the tensors' sizes without fixing them, as traced code could not."""
    tensors = [proxy.node.meta["example_value"] for proxy in context.get_local("tensors").as_proxy()]
    tuner = context.get_local("tuner")._i_will_not_complain_if_bc_breaks_VariableTracker().realize().value
    _state().order = tuple(tuner.order(tensors, context.get_local("flags").as_python_constant()))


@folded
def _order() -> tuple[int, ...]:
    return _state().order


@folded
def _begin_trial() -> None:
    graph = InstructionTranslator.current_tx().output.current_tracer.graph
    _state().open_trials.append((graph, len(graph.nodes)))


def _may_write(node: Any) -> bool:
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    in_place = (
        "setitem",
        "iadd",
        "isub",
        "imul",
        "itruediv",
        "ifloordiv",
        "imod",
        "ipow",
        "iand",
        "ior",
        "ixor",
    )
    is_call = node.op.startswith("call")
    return is_call and (
        node.target is launch or name.endswith("_") or name in in_place or "out" in node.kwargs
    )


@folded
def _end_trial() -> bool:
    """Whether the candidate has put anything in the graph that writes to a tensor."""
    graph, start = _state().open_trials.pop()
    return any(map(_may_write, list(graph.nodes)[start:]))


@folded
def is_in_trial() -> bool:
    """Whether a kernel that cannot be traced should raise, so that the next candidate is tried."""
    return bool(_state().open_trials)


def _tensors_in(value: object) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, list)) else ()
    return [tensor for item in items for tensor in _tensors_in(item)]


def _fixed(value: Any) -> Any:
    """With `dynamic=True`, Dynamo takes even a candidate's numbers for variables."""
    if type(value) is tuple:
        return tuple([_fixed(each) for each in value])
    return guard_scalar(value) if type(value) in (int, float) else value


_call_eagerly = torch.compiler.disable(lambda *arguments: call_tuned(*arguments))


def _call_tuned(tuner: Any, function: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> Any:
    candidates = tuner.candidates
    given = [name in keywords for name in candidates[0]]
    if all(given):
        return function(*arguments, **keywords)
    if torch.compiler.is_dynamo_compiling() and not any(given):
        tensors = _tensors_in((arguments, keywords))  # noqa: F841
        flags = [each for each in (*arguments, *keywords.values()) if type(each) is bool]  # noqa: F841
        comptime(_find_order)
        for index in _order():
            _begin_trial()
            try:
                result = function(
                    *arguments,
                    **keywords,
                    **{name: _fixed(value) for name, value in candidates[index].items()},
                )
            except Exception:
                if _end_trial():
                    break
            else:
                _end_trial()
                return result
        graph_break(
            msg="no candidate could be traced; call the tuned function once with these shapes, eagerly"
        )
    return _call_eagerly(tuner, function, arguments, keywords)


substitute_in_graph(call_tuned, skip_signature_check=True)(_call_tuned)
