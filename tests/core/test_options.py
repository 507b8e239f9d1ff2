"""The option classes are dataclasses, with versioned pickles."""

import copy
import dataclasses
import os
import pickle
import typing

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


def test_a_misspelt_field_is_refused(device):
    with pytest.raises(TypeError, match="priorty"):
        device.create_stream(options={"priorty": 0})
    options = StreamOptions()
    options.priorty = 0
    with pytest.raises(TypeError, match="StreamOptions has no field 'priorty'"):
        device.create_stream(options=options)


def test_program_options_are_the_same_however_they_are_made():
    by_keyword, by_position = core.ProgramOptions(name="a", arch="sm_80"), core.ProgramOptions("a", "sm_80")
    assert vars(by_keyword) == vars(by_position) != vars(core.ProgramOptions())
    with pytest.raises(TypeError, match="unexpected keyword argument 'arc'"):
        core.ProgramOptions(arc="sm_80")


def test_the_dataclasses_module_takes_them():
    options = StreamOptions(priority=1)
    assert dataclasses.is_dataclass(options)
    assert [(f.name, f.default) for f in dataclasses.fields(options)] == [
        ("nonblocking", True),
        ("priority", None),
    ]
    assert dataclasses.asdict(options) == {"nonblocking": True, "priority": 1}
    assert dataclasses.replace(options, nonblocking=False) == StreamOptions(False, 1)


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
    options = StreamOptions.__new__(StreamOptions)
    options.__setstate__((1, {"priority": 2}))
    assert vars(options) == {"nonblocking": True, "priority": 2}
    with pytest.raises(ValueError, match="newer cupria"):
        options.__setstate__((2, {}))


def test_a_dataclass_subclass_inherits_the_fields():
    assert dataclasses.asdict(Derived()) == {"nonblocking": True, "priority": -1, "label": "x"}


def test_every_annotation_can_be_evaluated():
    modules = (core, core.graph, core.texture, core.utils, pathfinder)
    members = [getattr(module, name) for module in modules for name in module.__all__]
    hints = {kind: typing.get_type_hints(kind) for kind in members if dataclasses.is_dataclass(kind)}
    assert all(list(hints[kind]) == [field.name for field in dataclasses.fields(kind)] for kind in hints)
    assert hints[core.ProgramOptions]["name"] == str | os.PathLike | None
    assert hints[core.utils.CopyOptions]["src_location_hint"] == core.Device | core.Host | None
    assert hints[core.texture.TextureObjectOptions]["filter_mode"] == core.typing.FilterModeType | str
    assert typing.get_type_hints(Derived) == {"nonblocking": bool, "priority": int, "label": str}
