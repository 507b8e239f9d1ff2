"""Every call in `calls/` does what cuda-python did on a GPU, unless `differences/` gives a reason."""

import functools
import importlib
import inspect
import json
import lzma
import re

import pytest
from cases import ANSWERS, ODD_VALUES, TABLES, TOPICS, cases, differences
from runner import CRASH, MODULES, outcomes

from cupria import testing

# What PyO3 and Rust say when nobody has put it into words.
BARE_TEXT = re.compile(
    r"^'[\w.]+' object (cannot be|is not)|is not an instance of|out of range integral|failed to extract"
    r"|^can't convert|^Python int too large|^expected tuple of length"
    r"|\bSome\(|\b[A-Z]\w+ \{ \w+: |Device\(Device"
)
# A kernel's arguments go by their number, an operator's by their type, and a set's members by their kind.
NAMED_OTHERWISE = re.compile(r"argument \d+ of kernel|unsupported operand|(value|device_id): expected")
# They need OpenGL or NVML, or change the state of a process, and have tests of their own.
UNCALLED = {"map", "unmap", "to_system_device", "checkpoint", "unlock"}


@functools.cache
def recorded():
    return json.loads(lzma.decompress(ANSWERS.read_bytes()))


def names_its_parameter(case, outcome):
    is_about_a_type = outcome.answer.startswith(("raises TypeError", "raises OverflowError"))
    if not is_about_a_type or case.value not in ODD_VALUES or NAMED_OTHERWISE.match(outcome.message):
        return True
    return case.parameter.lower() in outcome.message.lower()


@pytest.mark.parametrize("topic", TOPICS)
def test_each_call_answers_as_upstream_and_each_error_names_its_argument(device, topic, monkeypatch):
    # Some calls read back more than they have written.
    monkeypatch.setenv("CUPRIA_CPU_ALLOW", "memcpy")
    wanted = [case for case in cases(topic) if not case.needs_gpu or testing.backend() == "gpu"]
    ours, theirs = outcomes("cupria", topic, [case.code for case in wanted]), recorded()[topic]
    assert [case.code for case in wanted if case.code not in theirs] == [], "run record.py on a GPU"
    problems, excuses = [], differences(topic)
    for case in wanted:
        answer, message = outcome = ours[case.code]
        line = f"{case.code} => {theirs[case.code]} => {answer}"
        is_explained = theirs[case.code] in (answer, CRASH) or any(each.search(line) for each in excuses)
        if answer == CRASH or answer.startswith("cannot be set up") or not is_explained:
            problems.append(f"{line} [{message}]")
        elif BARE_TEXT.search(message) or not names_its_parameter(case, outcome):
            problems.append(f"{case.code} does not name {case.parameter}: {message}")
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("name", MODULES.split())
def test_the_tables_use_every_public_name_of_upstream(upstream, name):
    tables = "\n".join(path.read_text() for path in TABLES.iterdir())
    words, module = set(re.findall(r"\w+", tables)), importlib.import_module(f"cuda.{name}")
    public = {key: getattr(module, key) for key in getattr(module, "__all__", ())}
    classes = [
        item for item in public.values() if isinstance(item, type) and not hasattr(item, "__members__")
    ]
    functions = {key for key, item in public.items() if inspect.isroutine(item)}
    methods = {key for each in classes for key, item in vars(each).items() if callable(getattr(each, key))}
    assert sorted(key for key in (functions | methods) - words - UNCALLED if not key.startswith("_")) == []
