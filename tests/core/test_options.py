"""The native option classes behave as dataclasses do."""

import copy
import dataclasses
import gc
import inspect
import os
import pickle
import subprocess
import sys
import typing
import weakref

import pytest

from cupria import core, pathfinder
from cupria.core import StreamOptions


class Plain(StreamOptions):
    def __init__(self, label, **fields):
        super().__init__(**fields)
        self.label = label


@dataclasses.dataclass
class Derived(StreamOptions):
    priority: int = -1
    label: str = "x"


@dataclasses.dataclass(slots=True)
class Slotted(StreamOptions):
    label: str = "x"


def test_fields_come_from_positions_keywords_and_defaults():
    assert vars(StreamOptions()) == {"nonblocking": True, "priority": None}
    assert vars(StreamOptions(False, priority=2)) == {"nonblocking": False, "priority": 2}
    assert StreamOptions(**{"".join(["prio", "rity"]): 2}).priority == 2
    assert StreamOptions.nonblocking is True


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((1, 2, 3), {}, "at most 2 arguments"),
        ((), {"colour": 1}, "unexpected keyword argument 'colour'"),
        ((True,), {"nonblocking": True}, "multiple values for argument 'nonblocking'"),
    ],
)
def test_a_bad_call_names_the_cause(args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        StreamOptions(*args, **kwargs)


def test_fields_can_be_assigned_but_a_misspelt_one_is_refused():
    options = StreamOptions()
    options.priority = 3
    assert options == StreamOptions(priority=3)
    del options.priority
    assert options.priority is None
    with pytest.raises(AttributeError, match="priorty"):
        options.priorty = 3


def test_repr_equality_and_hash():
    options = StreamOptions(priority=1)
    assert repr(options) == "StreamOptions(nonblocking=True, priority=1)"
    assert options != StreamOptions()
    assert options != Plain("a", priority=1)
    with pytest.raises(TypeError, match="unhashable"):
        hash(options)
    options.priority = options
    assert repr(options) == "StreamOptions(nonblocking=True, priority=...)"


def test_the_dataclasses_module_takes_them():
    options = StreamOptions(priority=1)
    assert dataclasses.is_dataclass(options)
    assert [(f.name, f.default) for f in dataclasses.fields(options)] == [
        ("nonblocking", True),
        ("priority", None),
    ]
    assert dataclasses.asdict(options) == {"nonblocking": True, "priority": 1}
    assert dataclasses.replace(options, nonblocking=False) == StreamOptions(False, 1)
    assert options.__replace__(priority=2) == StreamOptions(priority=2)


def test_signatures_and_patterns():
    assert inspect.signature(StreamOptions).parameters["nonblocking"].default is True
    assert list(inspect.signature(Plain).parameters) == ["label", "fields"]
    assert list(inspect.signature(Derived).parameters) == ["nonblocking", "priority", "label"]
    match StreamOptions(False, 4):
        case StreamOptions(False, priority):
            assert priority == 4
        case _:
            pytest.fail("no match")


@pytest.mark.parametrize(
    "options",
    [StreamOptions(False, 2), Plain("a", priority=2), Derived(False, 2, "a"), Slotted(False, 2, "a")],
)
def test_copies_and_pickles_are_whole(options):
    pickled = [pickle.dumps(options, protocol) for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1)]
    for clone in [copy.copy(options), copy.deepcopy(options), *map(pickle.loads, pickled)]:
        assert clone is not options
        assert clone == options
        assert getattr(clone, "label", None) == getattr(options, "label", None)


def test_a_pickle_of_format_1_opens_and_a_newer_one_is_refused():
    options = StreamOptions()
    options.__setstate__((1, {"priority": 2}))
    assert options == StreamOptions(priority=2)
    with pytest.raises(ValueError, match="newer cupria"):
        options.__setstate__((2, {}))


def test_a_dataclass_subclass_inherits_the_fields():
    assert dataclasses.asdict(Derived()) == {"nonblocking": True, "priority": -1, "label": "x"}


@pytest.mark.parametrize("make", [StreamOptions, Derived])
def test_a_cycle_is_collected(make):
    options = make()
    options.nonblocking = [options]
    alive = weakref.ref(options)
    del options
    gc.collect()
    assert alive() is None


def test_no_reference_leaks():
    value = object()
    before = sys.getrefcount(value)
    for _ in range(10):
        StreamOptions(value, priority=value).priority = value
        Plain("a", priority=value)
        with pytest.raises(TypeError):
            StreamOptions(value, nonblocking=value)
    assert sys.getrefcount(value) == before


def test_a_method_refuses_a_stranger():
    with pytest.raises(TypeError):
        StreamOptions.__repr__(object())
    with pytest.raises(TypeError):
        vars(StreamOptions)["priority"].__set__(object(), 1)


def test_using_them_imports_no_dataclasses():
    script = """
import sys
before = set(sys.modules)
from cupria.core import StreamOptions
assert repr(StreamOptions()) and StreamOptions() == StreamOptions()
assert not {"dataclasses", "inspect"} & (set(sys.modules) - before)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_annotation_can_be_evaluated():
    modules = (core, core.graph, core.texture, core.utils, pathfinder)
    members = [getattr(module, name) for module in modules for name in module.__all__]
    hints = {kind: typing.get_type_hints(kind) for kind in members if dataclasses.is_dataclass(kind)}
    assert all(list(hints[kind]) == [field.name for field in dataclasses.fields(kind)] for kind in hints)
    assert hints[core.ProgramOptions]["name"] == str | os.PathLike | None
    assert hints[core.utils.CopyOptions]["src_location_hint"] == core.Device | core.Host | None
    assert hints[core.texture.TextureObjectOptions]["filter_mode"] == core.typing.FilterModeType | str
    assert typing.get_type_hints(Derived) == {"nonblocking": bool, "priority": int, "label": str}
