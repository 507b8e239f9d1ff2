"""The blocks of code in the manual."""

import re

FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def blocks(page, language):
    """Each block's first line number, and its code."""
    text = page.read_text("utf-8")
    found = [block for block in FENCE.finditer(text) if block[1] == language]
    return [(text.count("\n", 0, block.start(2)) + 1, block[2]) for block in found]
