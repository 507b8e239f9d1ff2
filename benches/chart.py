"""Draws docs/reference/performance.svg from the table of whole programs in docs/reference/performance.md."""

from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/reference/performance.md"
TITLE = "Time until the GPU has finished, as a ratio to plain C's (shorter is better)"
WORKLOADS = ("solver", "stencil", "decoder")
# Mid-tones, since the page behind the chart may be white or black.
TEXT, OTHERS, CUPRIA = "#777f8a", "#9aa4b0", "#d9702b"
LABEL, COLUMN, LONGEST_BAR, ROW, TOP = 240, 240, 190, 20, 66


def read_ratios(page: str) -> dict[str, list[float]]:
    """Those of each contender that runs all the workloads."""
    table = page[page.index("| Time until done") :].split("\n\n")[0]
    heading, _, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    cells = {row[1].replace("`", ""): [row[heading.index(name)] for name in WORKLOADS] for row in rows}
    return {"C": [1.0] * len(WORKLOADS)} | {
        name: list(map(float, row)) for name, row in cells.items() if all(row)
    }


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words, quote=False)}</text>'


def bar(x: float, y: float, width: float, colour: str, label: str) -> str:
    box = f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="13" fill="{colour}"/>'
    return box + text(x + width + 4, y + 11, label)


def draw(ratios: dict[str, list[float]]) -> str:
    width, height = LABEL + COLUMN * len(WORKLOADS), TOP + len(ratios) * ROW
    scale = LONGEST_BAR / max(map(max, ratios.values()))
    shapes = [text(8, 22, TITLE, ' font-size="16" font-weight="bold"')]
    shapes += [
        text(LABEL + place * COLUMN, TOP - 10, name, ' font-weight="bold"')
        for place, name in enumerate(WORKLOADS)
    ]
    for index, (name, row) in enumerate(ratios.items()):
        y, colour = TOP + index * ROW, CUPRIA if name.startswith("cupria") else OTHERS
        shapes.append(text(LABEL - 8, y + 11, name, ' text-anchor="end"'))
        shapes += [
            bar(LABEL + place * COLUMN, y, ratio * scale, colour, f"{ratio:.2f}")
            for place, ratio in enumerate(row)
        ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{TEXT}">'
    )
    return "\n".join([opening, f"<title>{TITLE}</title>", *shapes, "</svg>\n"])


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text(draw(read_ratios(PAGE.read_text("utf-8"))), "utf-8")
