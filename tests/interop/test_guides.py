"""The manual's pages and the examples that need PyTorch or JAX."""

import runpy

import pytest
from helpers.manual import blocks
from helpers.paths import ROOT


@pytest.mark.parametrize(
    ("library", "page"), [("torch", "pytorch.md"), ("torch", "from-load-inline.md"), ("jax", "jax.md")]
)
def test_a_page_runs_as_one_program(device, library, page):
    pytest.importorskip(library, reason=f"needs {library}")
    program = "\n".join(code for _, code in blocks(ROOT / "docs/guides" / page, "python"))
    assert "assert" in program
    exec(program, {"__name__": "__main__"})


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_rms_norm_trains_as_the_librarys_own_does(device, library, capsys):
    pytest.importorskip(library, reason=f"needs {library}")
    runpy.run_path(str(ROOT / f"examples/rms_norm_{library}.py"), run_name="__main__")
    assert capsys.readouterr().out.count("the loss fell") == 3
