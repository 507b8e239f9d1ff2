"""Lets tuning undo what PyTorch does in a tuned function."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cupria._tuning import note_new, save


def _with_memory(value: object) -> list[torch.Tensor]:
    values = value if isinstance(value, list | tuple) else [value]
    plain = (torch.Tensor, torch.nn.Parameter)
    return [each for each in values if type(each) in plain and torch._C._has_storage(each)]


class Writes(TorchDispatchMode):
    """Saves each tensor before an operator writes to it, and notes those that are new."""

    supports_higher_order_operators = True

    def __init__(self, clears: bool) -> None:
        super().__init__()
        self.clears = clears

    @classmethod
    def is_infra_mode(cls) -> bool:
        """PyTorch's compiler would not run under any other mode."""
        return True

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords, schema = keywords or {}, getattr(function, "_schema", None)
        if schema is None or torch.Tag.inplace_view in function.tags:
            return function(*arguments, **keywords)
        for position, parameter in enumerate(schema.arguments):
            # Batch normalization does not declare that it updates its statistics.
            if parameter.name.startswith("running_") or (
                parameter.alias_info and parameter.alias_info.is_write
            ):
                value = arguments[position] if position < len(arguments) else keywords.get(parameter.name)
                for tensor in _with_memory(value):
                    save(tensor)
        result = function(*arguments, **keywords)
        if not any(each.alias_info for each in schema.returns):
            inputs = {each.untyped_storage().data_ptr() for each in _with_memory(arguments)}
            for storage in [tensor.untyped_storage() for tensor in _with_memory(result)]:
                if storage.data_ptr() not in inputs:
                    note_new(storage.data_ptr(), storage.nbytes())
                    if self.clears and "empty" in schema.name:
                        storage.fill_(0)
        return result


@contextlib.contextmanager
def unnoticed(written: Sequence[object]) -> Iterator[None]:
    """Keeps the runs in the block from autograd and from the random number generators."""
    tensors = tuple(each for each in _with_memory(written) if not each.is_inference())
    devices = {each.device.index for each in tensors if each.is_cuda}
    devices |= {torch.cuda.current_device()} if torch.cuda.is_initialized() else set()
    versions = torch.autograd._unsafe_preserve_version_counter(tensors)
    with torch.no_grad(), torch.random.fork_rng(list(devices), device_type="cuda"), versions:
        yield
