"""Makes a launch functional, for the compiler and for `torch.export`.

PyTorch's own rule for an operator that writes gives wrong elements once a storage offset is involved, even
one that appears only when Inductor removes a copy. So that rule is given nothing but whole, new tensors:

1. The base of each written tensor is copied by `cupria::claim`, which the compiler cannot see through.
2. The launch writes to the copies, and takes its views of them when it runs.
3. Each copy is assigned to its base.

Inductor then drops the first copy wherever the base's old values are not needed, and with that the last.
"""

import ast
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode, PythonFunctionalizeAPI

from cupria._pytorch.operator import launch, library


def _like(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride())


# Inductor replaces the first with the second, for which it makes no code. Were that known to return its
# input, PyTorch's rule might copy that input after all.
for _name in "claim", "claim_in_place":
    library.define(f"{_name}(Tensor base) -> Tensor", tags=[torch.Tag.needs_exact_strides])
    library.impl(_name, lambda base: _like(base).copy_(base), "CompositeExplicitAutograd")
    torch.library.register_fake(f"cupria::{_name}", _like, lib=library)
claim, claim_in_place = torch.ops.cupria.claim.default, torch.ops.cupria.claim_in_place.default


def _bases(written: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    def base_of(tensor: torch.Tensor) -> torch.Tensor:
        base = tensor._inference_mode_base if torch.is_inference_mode_enabled() else tensor._base
        is_plain = not (tensor.is_conj() or tensor.is_neg())
        return base if base is not None and base.dtype == tensor.dtype and is_plain else tensor

    bases = [base_of(tensor) for tensor in written]
    # Parts of one storage that have different dtypes must not overwrite each other when they are assigned.
    return [
        tensor if any(other is not base and torch._C._is_alias_of(other, base) for other in bases) else base
        for tensor, base in zip(written, bases, strict=True)
    ]


def _functionalize(mode: Any, _: object, types: object, operands: Sequence[Any], __: object) -> None:
    written, read, integers, floats, key, layout = operands
    if "torch._inductor.lowering" in sys.modules:
        import cupria._pytorch.inductor  # noqa: F401
    bases_of_written, integers = _bases(written), list(integers)
    bases = list({id(base): base for base in bases_of_written}.values())
    others: list[torch.Tensor] = []

    def relocate(part: object) -> object:
        if not isinstance(part, str) or part[0] not in "wr":
            return part
        slot, *views = part.split()
        index = int(slot[1:])
        tensor = (written if slot[0] == "w" else read)[index]
        base = bases_of_written[index] if slot[0] == "w" else _bases([tensor])[0]
        position = next((at for at, known in enumerate(bases) if known is base), None)
        if position is None:
            others.append(tensor)
            return " ".join([f"r{len(others) - 1}", *views])
        if tensor is not base:
            views.insert(0, f"{len(integers)}:{tensor.dim()}")
            # A wrapper keeps the offset that it had before its latest change.
            view, whole = PythonFunctionalizeAPI(mode).unwrap_tensors((tensor, base))
            integers.extend([view.storage_offset() - whole.storage_offset(), *view.shape, *view.stride()])
        return " ".join([f"w{position}", *views])

    arguments, keywords = ast.literal_eval(layout)
    layout = repr((tuple(map(relocate, arguments)), keywords))
    with mode:
        copies = [claim(base) for base in bases]
    mode.__torch_dispatch__(launch, types, (copies, others, integers, floats, key, layout), {})
    with mode:
        for base, copy in zip(bases, copies, strict=True):
            base.copy_(copy)
    torch.autograd.graph.increment_version(written)


torch.library.register_torch_dispatch("cupria::launch", FunctionalTensorMode, _functionalize, lib=library)
