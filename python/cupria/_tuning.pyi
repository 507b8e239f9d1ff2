from collections.abc import Callable, Sequence
from typing import Any, final

from typing_extensions import Self

__all__ = ["Tuner", "call_tuned"]

@final
class Tuner:
    def __new__(
        cls, name: str, digest: str, candidates: tuple[dict[str, object], ...], labels: Sequence[str]
    ) -> Self: ...
    @property
    def candidates(self) -> tuple[dict[str, object], ...]: ...
    def order(self, arrays: Sequence[object]) -> list[int]: ...
    def table(self) -> str: ...

def call_tuned(
    tuner: Tuner, function: Callable[..., Any], arguments: tuple[object, ...], keywords: dict[str, object]
) -> Any: ...
