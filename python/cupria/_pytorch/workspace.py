"""The history of memory that is not a tensor's, and so cannot have one of PyTorch's."""

import contextlib
import weakref
from collections import defaultdict
from typing import Any

import torch

from cupria._pytorch import autograd

# Unlike a WeakSet, this can be copied while another thread adds to it.
HISTORIES: "set[weakref.ref[History]]" = set()
# Those of other libraries' arrays, by the id of the array.
HISTORIES_BY_ID: "dict[int, History]" = {}


class History:
    """What a workspace was computed from. An empty tensor stands in for the workspace in autograd's graph."""

    def __init__(self, array: object = None) -> None:
        # With the work that wrote it last: the stand-in, or else the tensors that it would follow.
        self.state: tuple[str, torch.Tensor | list[weakref.ref[torch.Tensor]]] = ("", [])
        HISTORIES.add(weakref.ref(self, HISTORIES.discard))
        if array is not None and type(array).__weakrefoffset__:
            HISTORIES_BY_ID[id(array)] = self
            weakref.finalize(array, HISTORIES_BY_ID.pop, id(array), None)

    def __bool__(self) -> bool:
        _, known = self.state
        return isinstance(known, torch.Tensor) or any(each() is not None for each in known)

    def end(self) -> None:
        self.state = ("", [])

    def stand_in(self) -> torch.Tensor:
        work, known = self.state
        if isinstance(known, torch.Tensor):
            return known
        stand_in = torch.empty(0, device="cpu")
        if sources := [each for source in known if (each := source()) is not None and each.requires_grad]:
            autograd.note_write(work, stand_in, sources)
        return stand_in


class CheckedWork:
    """A kernel or a copy that autograd allows. It has tensors, and a History for each workspace."""

    def __init__(self, work: str, written: list[Any], read: list[Any]) -> None:
        stand_ins = {id(each): each.stand_in() for each in [*written, *read] if isinstance(each, History)}
        as_tensors = ([stand_ins.get(id(each), each) for each in those] for those in (written, read))
        self.add_to_tensors = autograd.check_work(work, *as_tensors)
        self.states = {each: (work, stand_ins[id(each)]) for each in written if isinstance(each, History)}

    def add_history(self) -> None:
        self.add_to_tensors()
        for history, state in self.states.items():
            if state[1].requires_grad:
                history.state = state


def _tensors_by_node(objects: list[Any]) -> dict[Any, list[torch.Tensor]]:
    by_node = defaultdict(list)
    for each in objects:
        if issubclass(type(each), torch.Tensor):
            # PyTorch refuses this for a view that it cannot differentiate any more.
            with contextlib.suppress(RuntimeError):
                by_node[each.grad_fn].append(each)
    return by_node


def weaken_histories(objects: list[Any]) -> None:
    """The collector sees no cycle through a graph, and only a live tensor can be asked for a gradient."""
    by_node = None
    with torch._C.DisableTorchFunction():
        for history in [each for reference in HISTORIES.copy() if (each := reference()) is not None]:
            work, stand_in = state = history.state
            if isinstance(stand_in, torch.Tensor):
                by_node = by_node or _tensors_by_node(objects)
                nodes = autograd.nodes_of(stand_in)
                alive = [each for node in nodes for each in by_node.get(node, ()) if each is not stand_in]
                alive += [node.variable for node in nodes if hasattr(node, "variable")]
                # Another thread may have written the workspace meanwhile.
                if history.state is state:
                    history.state = (work, [weakref.ref(each) for each in alive])
