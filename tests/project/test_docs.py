"""The manual: its code runs, its links lead somewhere, and its chart is current."""

import ast
import asyncio
import inspect
import re
import runpy
import sys

import pytest
from helpers.doc_preludes import PRELUDES, common
from helpers.manual import FENCE, blocks
from helpers.paths import ROOT
from helpers.support import run_command

from cupria import testing

README, CONTENTS = ROOT / "README.md", ROOT / "docs/index.md"
PAGES = [README, ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The blocks of each of these make one program, which gets no prelude and a process of its own.
PROGRAMS = ["README.md", "docs/guides/tuning.md", "docs/getting-started/tutorial-python.md"]
# interop/test_guides.py runs these.
TESTED_APART = ["docs/guides/from-load-inline.md", "docs/guides/jax.md", "docs/guides/pytorch.md"]
# What a block needs, by a piece of text in it.
NEEDS_TORCH = ["import torch", "torch.from_dlpack("]
NEEDS_GPU = [*NEEDS_TORCH, "as_tensor_map(", "from_gl_buffer("]


def name(page):
    return page.relative_to(ROOT).as_posix()


def has(code, pieces):
    return any(piece in code for piece in pieces)


def skip_unless_it_can_run(code):
    if has(code, NEEDS_GPU) and testing.backend() != "gpu":
        pytest.skip("needs a real GPU")
    if has(code, NEEDS_TORCH):
        pytest.importorskip("torch", reason="needs PyTorch")


FRAGMENTS = [
    pytest.param(page, line, code, id=f"{page.name}:{line}")
    for page in PAGES
    if name(page) not in PROGRAMS + TESTED_APART
    for line, code in blocks(page, "python")
]


@pytest.mark.parametrize(("page", "line", "code"), FRAGMENTS)
def test_a_block_of_python_runs(page, line, code, device, stream, request, tmp_path, monkeypatch):
    skip_unless_it_can_run(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUPRIA_CACHE_DIR", str(tmp_path / "cache"))
    names = common(device, stream)
    for piece, prelude in PRELUDES.items():
        if piece in code:
            names |= prelude(*map(request.getfixturevalue, inspect.signature(prelude).parameters))

    compiled = compile("\n" * (line - 1) + code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if coroutine := eval(compiled, names):
        asyncio.run(coroutine)
    if "check" in names:
        names["check"](names)
    device.sync()


def run_program(codes, folder):
    script = folder / "tutorial.py"
    script.write_text("\n".join(codes), "utf-8")
    result = run_command([sys.executable, script], CUPRIA_CACHE_DIR=str(folder / "cache"))
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", PROGRAMS)
def test_a_page_runs_as_one_program(page, device, tmp_path):
    codes = [code for _, code in blocks(ROOT / page, "python") if not has(code, NEEDS_GPU)]
    assert codes
    printed = run_program(codes, tmp_path).replace(f"{tmp_path}/", "")
    if "tutorial" in page and testing.backend() == "cpu":
        shown = " ".join(text for _, text in blocks(ROOT / page, "text"))
        assert re.sub(r"\.py:\d+", ".py:7", printed).split() == shown.split()


def test_the_tutorial_runs_with_pytorch(device, tmp_path):
    codes = [code for _, code in blocks(ROOT / "docs/getting-started/tutorial-python.md", "python")]
    skip_unless_it_can_run("".join(codes))
    run_program(codes, tmp_path)


def test_every_page_with_rust_is_a_doctest():
    included = re.findall(
        r'include_str!\("\.\./\.\./\.\./(.*)"\)', (ROOT / "crates/cupria/src/lib.rs").read_text()
    )
    assert sorted(included) == sorted(name(page) for page in PAGES if blocks(page, "rust"))


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def links(page):
    """The file and the anchor of each relative link."""
    targets = [
        link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link
    ]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_resolve(page):
    broken = [
        (path, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_contents_list_every_page():
    assert set(PAGES) - {path for path, _ in links(CONTENTS)} == {README, CONTENTS}


def test_the_readme_leads_to_every_section():
    assert {anchor for path, anchor in links(README) if path == CONTENTS} >= set(anchors(CONTENTS)[1:])


def test_every_list_of_differences_is_reached_from_one_page():
    hub = ROOT / "docs/reference/compatibility.md"
    lists = {(page, anchor) for page in PAGES for anchor in anchors(page) if anchor.startswith("differences")}
    assert {(page, anchor) for page, anchor in lists if page != hub} - set(links(hub)) == set()


def test_the_chart_shows_the_table():
    chart = runpy.run_path(str(ROOT / "benches" / "chart.py"))
    drawn = chart["draw"](chart["read_ratios"](chart["PAGE"].read_text("utf-8")))
    assert (ROOT / "docs/reference/performance.svg").read_text("utf-8") == drawn, (
        "run python benches/chart.py"
    )
