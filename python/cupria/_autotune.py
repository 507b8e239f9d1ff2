"""`cupria.autotune`. The wrapper is Python, so that it binds as a method and PyTorch's compiler traces it."""

import functools
import hashlib
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from types import CodeType
from typing import Any, NoReturn, Protocol, TypeVar, cast

from cupria._tuning import Tuner, call_tuned
from cupria.core import JitKernel

_Result = TypeVar("_Result")
_Result_co = TypeVar("_Result_co", covariant=True)
_MOST_CANDIDATES = 10_000
_USAGE = "@autotune(TILE=[16, 32]) on def multiply(a, b, TILE)"


class Tuned(Protocol[_Result_co]):
    """A function that `autotune` has decorated."""

    def __call__(self, *arguments: Any, **keywords: Any) -> _Result_co: ...

    def table(self) -> str:
        """Each candidate's time or failure, for each set of shapes that the function has been called with."""


def _instructions(code: object) -> object:
    """What a function does, wherever it stands in its file."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_instructions(each) for each in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _label(name: str, value: object) -> str:
    # A kernel's repr gains a line for each compile, and a function's has its address.
    text = value.__name__ if inspect.isroutine(value) or inspect.isclass(value) else repr(value)
    return name + "=" + text.partition("\n")[0]


def _candidates(choices: Mapping[str, Iterable[object]]) -> tuple[dict[str, object], ...]:
    if not choices:
        raise TypeError(f"autotune takes only keywords with their values, as in {_USAGE}")
    lists = []
    for name, values in choices.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"{name} must be a list of the values to try, got {values!r}")
        lists.append(list(itertools.islice(values, _MOST_CANDIDATES + 1)))
        if not lists[-1]:
            raise ValueError(f"{name} has no values to try")
    if math.prod(map(len, lists)) > _MOST_CANDIDATES:
        raise ValueError(f"the values make more than {_MOST_CANDIDATES:,} candidates")
    return tuple(dict(zip(choices, values, strict=True)) for values in itertools.product(*lists))


def autotune(
    *mistaken: NoReturn, **choices: Iterable[object]
) -> Callable[[Callable[..., _Result]], Tuned[_Result]]:
    """Decorates a function that takes these keywords and launches kernels, and gives it their fastest values.

    For each new set of shapes and dtypes among its arguments, every combination of the values is timed. Those
    that fail are skipped, what they wrote is restored, and the winner is kept on disk.
    """
    candidates = _candidates({} if mistaken else choices)
    labels = [", ".join(itertools.starmap(_label, candidate.items())) for candidate in candidates]

    def decorate(function: Callable[..., _Result]) -> Tuned[_Result]:
        name = getattr(function, "__name__", type(function).__name__)
        if isinstance(function, JitKernel):
            raise TypeError(f"autotune decorates a function that launches kernels, as in {_USAGE}")
        waits = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if any(test(function) for test in waits):
            raise TypeError(
                f"{name}() cannot be tuned, since a call of it only makes a coroutine or a generator"
            )
        try:
            inspect.signature(function).bind_partial(**choices)
        except TypeError as error:
            raise TypeError(
                f"{name}() cannot be tuned: {error}. It must take each keyword, as in {_USAGE}"
            ) from None
        code = _instructions(getattr(inspect.unwrap(function), "__code__", None))
        tuner = Tuner(name, hashlib.sha256(repr(code).encode()).hexdigest(), candidates, labels)

        @functools.wraps(function)
        def tuned(*arguments: Any, **keywords: Any) -> Any:
            return call_tuned(tuner, function, arguments, keywords)

        # PyTorch limits the compiles of each code object, so tuned functions must not share one.
        tuned.__code__ = tuned.__code__.replace(co_name=name)  # type: ignore[attr-defined]
        vars(tuned)["table"] = tuner.table
        return cast("Tuned[_Result]", tuned)

    return decorate


autotune.__module__ = "cupria"
