"""Copies in batches, and with options."""

import dataclasses
import pickle

import numpy as np
import pytest
from helpers.support import held_back, read, run_script

from cupria.core import (
    LEGACY_DEFAULT_STREAM,
    PER_THREAD_DEFAULT_STREAM,
    Buffer,
    Host,
    LegacyPinnedMemoryResource,
)
from cupria.core.utils import CopyOptions, MemcpyOverlapMode, MemcpySrcAccessOrder, copy_batch


def filled(stream, *values, size=4):
    buffers = [stream.device.allocate(size, stream=stream) for _ in values]
    for buffer, value in zip(buffers, values, strict=True):
        buffer.fill(value, stream=stream)
    stream.sync()
    return buffers


def first_bytes(buffers, stream):
    return [read(buffer, stream)[0] for buffer in buffers]


def test_options_are_frozen_and_hold_members():
    options = CopyOptions("any", Host(), overlap_mode="prefer_overlap_with_compute")
    assert options.src_access_order is MemcpySrcAccessOrder.ANY
    assert options.overlap_mode is MemcpyOverlapMode.PREFER_OVERLAP_WITH_COMPUTE
    assert CopyOptions().src_access_order is MemcpySrcAccessOrder.STREAM
    assert dataclasses.replace(options, overlap_mode="default").overlap_mode is MemcpyOverlapMode.DEFAULT
    assert {pickle.loads(pickle.dumps(options)), options, CopyOptions()} == {options, CopyOptions("stream")}
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.overlap_mode = "default"
    with pytest.raises(dataclasses.FrozenInstanceError):
        del options.overlap_mode


@pytest.mark.parametrize("field", ["src_access_order", "overlap_mode"])
@pytest.mark.parametrize("value", ["fast", 1, None])
def test_a_wrong_choice_is_refused_at_once(field, value):
    @dataclasses.dataclass(frozen=True)
    class Tagged(CopyOptions):
        tag: str = ""

    for make in [CopyOptions, Tagged, lambda **fields: dataclasses.replace(CopyOptions(), **fields)]:
        with pytest.raises(ValueError, match=f"invalid {field}: {value!r}; it takes '"):
            make(**{field: value})


def test_the_enums_are_made_on_first_use():
    script = """
        import sys, cupria.core.utils as utils
        print("cupria.core.typing" in sys.modules, utils.MemcpyOverlapMode.DEFAULT)
    """
    assert run_script(script).stdout == "False default\n"


def test_a_batch_copies_each_pair(device, stream):
    hinted = CopyOptions("any", device, Host(), "prefer_overlap_with_compute")
    for options in [None, hinted, [hinted, hinted, CopyOptions()]]:
        sources, destinations = filled(stream, 1, 2, 3), filled(stream, 0, 0, 0)
        copy_batch(stream, sources, tuple(destinations), options=options)
        assert first_bytes(destinations, stream) == [1, 2, 3]


def test_a_source_may_repeat_and_a_copy_may_be_empty(device, stream):
    source, *destinations = filled(stream, 7, 0, 0)
    empty = device.allocate(0, stream=stream)
    copy_batch(stream, [empty], [empty])
    copy_batch(PER_THREAD_DEFAULT_STREAM, [source, empty, source], [destinations[0], empty, destinations[1]])
    PER_THREAD_DEFAULT_STREAM.sync()
    assert first_bytes(destinations, stream) == [7, 7]


def test_one_copy_takes_options(stream):
    source, destination = filled(stream, 5, 0)
    assert read(source.copy_to(stream=stream, options=CopyOptions()), stream) == [5] * 4
    array = np.full(4, 9, np.uint8)
    host = Buffer.from_handle(array.ctypes.data, 4, owner=array)
    destination.copy_from(host, stream=stream, options=CopyOptions("during_api_call"))
    array[:] = 0
    assert read(destination, stream) == [9] * 4
    with pytest.raises(TypeError, match="CopyOptions"):
        source.copy_to(destination, stream=stream, options="any")
    with pytest.raises(TypeError, match="LEGACY_DEFAULT_STREAM"):
        source.copy_to(destination, stream=LEGACY_DEFAULT_STREAM, options=CopyOptions())


def test_a_refused_batch_copies_nothing(stream):
    a, b, c, d, closed = filled(stream, 1, 2, 3, 4, 5)
    (longer,) = filled(stream, 6, size=8)
    shifted = Buffer.from_handle(longer.handle + 2, 4), Buffer.from_handle(longer.handle, 4)
    closed.close()
    for error, message, sources, destinations, options in [
        (ValueError, "sizes mismatch.*index 1", [a, b], [c, longer], None),
        (ValueError, "dsts length 1", [a, b], [c], None),
        (ValueError, "options length 1", [a, b], [c, d], [CopyOptions()]),
        (ValueError, "empty", [], [], None),
        (ValueError, "index 0 and 1 run in any order", [a, c], [c, d], None),
        (ValueError, "index 0 and 1 run in any order", [a, b], [c, c], None),
        (ValueError, "index 1 overlap", [a, shifted[0]], [c, shifted[1]], None),
        (TypeError, "sequence of Buffers for srcs", a, c, None),
        (TypeError, r"dsts\[1\]", [a, b], [c, None], None),
        (TypeError, "CopyOptions", [a, b], [c, d], [CopyOptions(), None]),
        (TypeError, "Device or Host", [a, b], [c, d], CopyOptions(src_location_hint=0)),
        (RuntimeError, "closed", [a, closed], [c, d], None),
    ]:
        with pytest.raises(error, match=message):
            copy_batch(stream, sources, destinations, options=options)
    with pytest.raises(TypeError, match="LEGACY_DEFAULT_STREAM"):
        copy_batch(LEGACY_DEFAULT_STREAM, [a], [c])
    assert first_bytes([c, d], stream) == [3, 4]


def test_the_free_of_each_buffer_waits_for_the_batch(device, stream):
    other, sources = device.create_stream(), filled(stream, 1, 2)
    results = [LegacyPinnedMemoryResource().allocate(4) for _ in sources]
    with held_back(other):
        copy_batch(other, sources, results)
        for source in sources:
            source.close()
        reused = [device.allocate(4, stream=stream) for _ in sources]
        for buffer in reused:
            buffer.fill(9, stream=stream)
        assert not stream.record().is_done
    other.sync()
    assert [np.from_dlpack(result)[0] for result in results] == [1, 2]


@pytest.mark.cpu_device
@pytest.mark.parametrize(("version", "during_call"), [("12.0", "RuntimeError"), ("12.8", "copied")])
def test_older_drivers_copy_too(version, during_call):
    script = """
        import ctypes
        from cupria.core import *
        from cupria.core.utils import *
        stream = Device().create_stream()
        a, b, c = (LegacyPinnedMemoryResource().allocate(1) for _ in range(3))
        a.fill(7, stream=stream)
        copy_batch(stream, [a, a], [b, c])
        stream.sync()
        print(*ctypes.string_at(b.handle, 1), *ctypes.string_at(c.handle, 1))
        try:
            a.copy_to(b, stream=stream, options=CopyOptions("during_api_call"))
            print("copied")
        except RuntimeError as error:
            print(type(error).__name__)
    """
    assert run_script(script, CUPRIA_CPU_DRIVER=version).stdout.split() == ["7", "7", during_call]
