"""Expands the tables in `calls/` into cases.

A table is a file of lines. `name := expression` makes an object anew for each case that names it, and
`name ::= expression` makes it once. Any other line is a call: statements joined by `;`, of which the last
gives the result. In it, `<<size: 64 | 0>>` stands for the parameter `size`. The first value is the one
that the call normally has, and there is a further case for each other value and for each of `ODD_VALUES`.
With `<<size= 64 | 0>>` there are only the values listed. A call that starts with `gpu:` needs a GPU.

A file in `differences/` has the reasons for which cupria answers otherwise. Each is a comment and some
regular expressions, which are searched for in `case => upstream's answer => cupria's answer`.
"""

import re
from pathlib import Path
from typing import NamedTuple

TABLES = Path(__file__).parent / "calls"
ANSWERS = TABLES.with_name("answers.json.xz")
TOPICS = sorted(path.stem for path in TABLES.glob("*.txt") if path.stem != "common")
ODD_VALUES = ["None", "True", "0", "-1", "3", "2**64", "2.0", "1.5", "np.int64(2)"]
ODD_VALUES += ['"text"', 'b"text"', "(1,)", "[1]", "object()"]

PARAMETER = re.compile(r"<<(\w+)([:=]) (.*?)>>")
DEFINITION = re.compile(r"(\w+) (::?=) (.*)")


class Case(NamedTuple):
    code: str
    call: str
    needs_gpu: bool
    parameter: str = ""
    value: str = ""


class Definition(NamedTuple):
    code: str
    is_shared: bool


def _lines(topic, folder=TABLES):
    lines = (folder / f"{topic}.txt").read_text().replace("\n    ", " ").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def definitions(topic):
    found = filter(None, map(DEFINITION.fullmatch, _lines("common") + _lines(topic)))
    return {match[1]: Definition(match[3], match[2] == "::=") for match in found}


def differences(topic):
    folder = TABLES.with_name("differences")
    return [re.compile(line, re.DOTALL) for line in _lines("common", folder) + _lines(topic, folder)]


def _normal(text):
    return PARAMETER.sub(lambda match: match[3].split(" | ")[0], text)


def _expand(line):
    needs_gpu, line = line.startswith("gpu: "), line.removeprefix("gpu: ")
    call = _normal(line)
    yield Case(call, call, needs_gpu)
    for match in PARAMETER.finditer(line):
        before, after = _normal(line[: match.start()]), _normal(line[match.end() :])
        for value in match[3].split(" | ")[1:] + (ODD_VALUES if match[2] == ":" else []):
            yield Case(before + value + after, call, needs_gpu, match[1], value)


def cases(topic):
    unique = {}
    for line in _lines(topic):
        for case in () if DEFINITION.fullmatch(line) else _expand(line):
            unique.setdefault(case.code, case)
    return list(unique.values())
