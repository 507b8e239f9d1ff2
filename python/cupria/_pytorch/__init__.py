"""Puts `jit` kernels in PyTorch's graphs. This module itself does not import PyTorch."""

from cupria._after_import import after_import


def _teach_compiler() -> None:
    try:
        import cupria._pytorch.dynamo  # noqa: F401
    except Exception as error:  # PyTorch's compiler must still serve programs that launch no kernel.
        import warnings

        warnings.warn(f"torch.compile will not trace cupria's kernels: {error!r}", RuntimeWarning, 1)


def watch_for_compiler() -> None:
    after_import("torch._dynamo", _teach_compiler)
