"""Copies the built package's docstrings into its stubs, where editors find them: stubs.py"""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "python" / "cupria"
WIDTH = 110
Definition = ast.ClassDef | ast.FunctionDef


def stubs() -> list[Path]:
    """Those of the bindings are generated, and those beside the package's own are not for users."""
    return [
        PACKAGE / "__init__.pyi",
        *(path for path in PACKAGE.glob("*/**/*.pyi") if "bindings" not in path.parts),
    ]


def live_names(stub: Path) -> dict[str, object]:
    """A private stub may have no module, and may describe its package's classes or their bases."""
    parts = stub.with_suffix("").relative_to(PACKAGE.parent).parts
    modules = ["cupria.core.utils", ".".join(parts[:-1])]
    modules += [".".join(parts)] if parts[-1] != "__init__" and stub.with_suffix(".py").exists() else []
    values = {
        name: getattr(module, name)
        for module in map(importlib.import_module, modules)
        for name in dir(module)
    }
    classes = [value for value in values.values() if isinstance(value, type)]
    return {base.__name__: base for each in classes for base in each.__mro__[:-1]} | values


def docstring_of(live: object) -> str:
    """Without the signature that PyO3 or `dataclasses` puts first."""
    text = inspect.cleandoc(getattr(live, "__func__", live).__doc__ or "") if live is not None else ""
    return re.sub(r"(?s)\A\w+\(.*?\)(\n--\n+|\Z)", "", text)


def docstrings(body: list[ast.stmt], names: dict[str, object]) -> Iterator[tuple[Definition, str]]:
    for node in body:
        if not isinstance(node, Definition):
            continue
        live = names.get(node.name)
        if isinstance(node, ast.FunctionDef):
            is_setter = any(isinstance(decorator, ast.Attribute) for decorator in node.decorator_list)
            if is_setter or node.name.startswith("_"):
                continue
        if text := docstring_of(live):
            yield node, text
        if isinstance(node, ast.ClassDef) and isinstance(live, type):
            yield from docstrings(node.body, {name: getattr(live, name, None) for name in dir(live)})


def outdated(stub: Path) -> list[tuple[Definition, str]]:
    found = docstrings(ast.parse(stub.read_text("utf-8")).body, live_names(stub))
    return [(node, text) for node, text in found if (ast.get_docstring(node) or "").split() != text.split()]


def wrapped(text: str, width: int) -> str:
    """Leaves alone the paragraphs that fit, and examples, which are indented."""
    return "\n\n".join(
        paragraph
        if paragraph.startswith(" ") or max(map(len, paragraph.split("\n"))) <= width
        else textwrap.fill(paragraph, width, break_long_words=False, break_on_hyphens=False)
        for paragraph in text.split("\n\n")
    )


def update(stub: Path) -> None:
    """Leaves the layout to `ruff format`."""
    lines = stub.read_text("utf-8").splitlines()
    for node, text in reversed(outdated(stub)):
        indent, first = " " * (node.col_offset + 4), node.body[0]
        text = wrapped(text, WIDTH - len(indent + '""" """'))
        text = text.replace("\\", "\\\\").replace('"""', '\\"""').replace("\n", "\n" + indent)
        docstring = f'{indent}"""{text}' + (f'\n{indent}"""' if "\n" in text else ' """')
        if isinstance(first, ast.Expr):
            head = lines[first.lineno - 1][: first.col_offset].rstrip()
            comment = lines[first.end_lineno - 1][first.end_col_offset :]  # type: ignore[operator]
            lines[first.lineno - 1 : first.end_lineno] = [head + comment] * bool(head) + [docstring]
        else:
            lines.insert(
                min(each.lineno for each in [first, *getattr(first, "decorator_list", [])]) - 1, docstring
            )
    stub.write_text("".join(line.rstrip() + "\n" for line in lines), "utf-8")


if __name__ == "__main__":
    for stub in stubs():
        update(stub)
