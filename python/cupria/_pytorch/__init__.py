"""Puts `jit` kernels in PyTorch's graphs. This module itself does not import PyTorch."""

import sys

TYPE_CHECKING = False  # Each of these imports would slow that of cupria.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_COMPILER = "torch._dynamo"


def _teach_compiler() -> None:
    try:
        import cupria._pytorch.dynamo  # noqa: F401
    except Exception as error:  # PyTorch's compiler must still serve programs that launch no kernel.
        import warnings

        warnings.warn(f"torch.compile will not trace cupria's kernels: {error!r}", RuntimeWarning, 1)


class _ImportWatcher:
    """Finds nothing itself, but has the compiler's loader call `_teach_compiler` when it is done."""

    is_finding = False

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != _COMPILER or self.is_finding:
            return None
        from importlib.util import find_spec

        self.is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self.is_finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_teach(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == _COMPILER:
                    _teach_compiler()

            spec.loader.exec_module = execute_and_teach  # type: ignore[method-assign]
        return spec


def watch_for_compiler() -> None:
    if _COMPILER in sys.modules:
        _teach_compiler()
    else:
        sys.meta_path.insert(0, _ImportWatcher())
