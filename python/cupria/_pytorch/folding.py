"""Functions that Dynamo calls while it traces."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch._dynamo import substitute_in_graph

_Function = TypeVar("_Function", bound=Callable[..., Any])


def folded(function: _Function) -> _Function:
    """Has Dynamo call a function of constants, and not trace it."""
    substitute_in_graph(function, can_constant_fold_through=True)(function)
    return function
