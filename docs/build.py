"""Builds the manual as a site, in FOLDER/html: build.py FOLDER

The pages are written for GitHub, with relative links that may leave docs/. So Sphinx gets a copy of them
in the repository's own layout, with the files that they link to and the Python reference. The README is the
front page.
"""

import re
import shutil
import sys
from pathlib import Path

import reference
from sphinx.cmd.build import build_main

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
CODE = re.compile(r"(?ms)^```.*?^```$|`[^`\n]*`")
RELATIVE_LINK = re.compile(r"\]\(([^):#\s]+)[#)]")


def linked_files(folder: Path, markdown: str) -> list[Path]:
    return [(folder / link).resolve() for link in RELATIVE_LINK.findall(CODE.sub("", markdown))]


def copy_with_links(file: Path, source: Path) -> None:
    copy = source / file.relative_to(ROOT)
    # Sphinx reports a missing file, with the line that links to it.
    if copy.exists() or not file.is_file():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, copy)
    if file.suffix == ".md":
        for linked in linked_files(file.parent, file.read_text("utf-8")):
            copy_with_links(linked, source)


def toctree(pages: list[str], caption: str = "") -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def sidebar() -> str:
    """The sections and pages of docs/index.md, in its order, and then the Python reference."""
    _, *sections = (DOCS / "index.md").read_text("utf-8").split("\n## ")
    trees = [toctree(["Contents <docs/index>"])]
    for section in sections:
        pages = [page.relative_to(ROOT).as_posix() for page in linked_files(DOCS, section)]
        trees.append(toctree(pages, caption=section.partition("\n")[0]))
    return "".join([*trees, toctree(["api/index"], caption="API")])


def append(page: Path, text: str) -> None:
    page.write_text(page.read_text("utf-8") + text, "utf-8")


def build(folder: Path) -> int:
    source, html, doctrees = folder / "source", folder / "html", folder / "doctrees"
    # Sphinx does not repeat the warnings of a page that it has read before.
    for earlier in (source, html, doctrees):
        shutil.rmtree(earlier, ignore_errors=True)
    for page in (ROOT / "README.md", *DOCS.glob("**/*.md")):
        copy_with_links(page, source)
    # Markdown among the crates is written for rustdoc, and has no place in the sidebar.
    for page in source.glob("crates/**/*.md"):
        text = re.sub(r"(?m)^```compile_fail.*", "```rust", page.read_text("utf-8"))
        page.write_text("---\norphan: true\n---\n" + text, "utf-8")
    append((source / "README.md").rename(source / "index.md"), sidebar())
    reference.write(source / "api")
    append(source / "api" / "index.md", toctree(reference.MODULES))
    options = ["--quiet", "--fail-on-warning", "--conf-dir", DOCS, "--doctree-dir", doctrees]
    return build_main([str(argument) for argument in (*options, source, html)])


if __name__ == "__main__":
    sys.exit(build(Path(sys.argv[1])))
