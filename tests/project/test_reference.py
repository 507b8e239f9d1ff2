"""The reference that is built from the docstrings."""

import importlib
import pkgutil
import re
import runpy

import pytest
from helpers.paths import ROOT

import cupria.core

SCRIPT = runpy.run_path(str(ROOT / "docs" / "reference.py"))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    SCRIPT["write"](folder)
    return {page.stem: page.read_text("utf-8") for page in folder.iterdir()}


def test_every_public_module_of_core_has_a_page(reference):
    for module in pkgutil.walk_packages(cupria.core.__path__, "cupria.core."):
        if "._" not in module.name:
            assert f"({module.name}.md)" in reference["index"]


@pytest.mark.parametrize("module", SCRIPT["MODULES"])
def test_every_public_name_has_an_entry_with_a_docstring(reference, module):
    entries = dict(re.findall(r"(?ms)^#+ `(\S+)`$(.*?)(?=^#+ `|\Z)", reference[module]))
    assert set(importlib.import_module(module).__all__) <= set(entries)
    assert [name for name, text in entries.items() if SCRIPT["UNDOCUMENTED"] in text] == []


def test_entries_have_signatures_members_and_fields(reference):
    page = reference["cupria.core"]
    assert "launch(stream, config, kernel, *kernel_args)" in page
    assert "### `Stream.sync`\n\n```python\nsync()" in page
    assert "### `Buffer.size`" in page
    assert "StreamOptions(nonblocking" in page


def test_the_stubs_have_the_current_docstrings():
    script = runpy.run_path(str(ROOT / "docs" / "stubs.py"))
    stale = [node.name for stub in script["stubs"]() for node, _ in script["outdated"](stub)]
    assert stale == [], "`make format` updates them"
    assert (cupria.core.launch.__doc__ or "").split()[:5] == re.search(
        r'(?s)\ndef launch\(.*?"""(.*?)"""', (script["PACKAGE"] / "core" / "__init__.pyi").read_text("utf-8")
    )[1].split()[:5]
