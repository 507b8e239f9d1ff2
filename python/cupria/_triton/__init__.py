"""Runs Triton's kernels on the CPU device. This module itself does not import Triton."""

import os

from cupria._after_import import after_import


def _take_over() -> None:
    from cupria import testing

    # On a GPU, Triton keeps its own driver.
    if os.environ.get("CUPRIA_DEVICE", "").strip() in ("cpu", "auto") and testing.backend() == "cpu":
        from cupria._triton import driver

        driver.install()


def watch_for_triton() -> None:
    after_import("triton", _take_over)
