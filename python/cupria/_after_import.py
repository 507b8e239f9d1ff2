"""Adapts another library once a program has imported it, so that cupria need not import it."""

import sys

TYPE_CHECKING = False  # Each of these imports would slow that of cupria.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _ImportWatcher:
    """Finds nothing itself, but has one module's loader make a call when it is done."""

    is_finding = False

    def __init__(self, name: str, then: "Callable[[], None]") -> None:
        self.name, self.then = name, then

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != self.name or self.is_finding:
            return None
        from importlib.util import find_spec

        self.is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self.is_finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == self.name:
                    self.then()

            spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec


def after_import(name: str, then: "Callable[[], None]") -> None:
    if name in sys.modules:
        then()
    else:
        sys.meta_path.insert(0, _ImportWatcher(name, then))
