"""Another library resets the device. That must never happen to a GPU, nor in the process of the tests."""

import textwrap

import pytest
from helpers.support import output_of

pytestmark = pytest.mark.cpu_device

BEFORE = """
    import gc, warnings
    import pytest
    from helpers.driver_calls import ok
    from helpers.ordering import COPY, by_launch, by_jit, filled, value_of
    from helpers.support import ONE, kernel
    from cupria import testing
    from cupria.bindings import driver as cu
    from cupria.core import *

    warnings.simplefilter("always")
    assert testing.backend() == "cpu"
    device = Device(0)
    device.set_current()

    class Old:
        stream = device.create_stream()
        pool = DeviceMemoryResource(0, {"max_size": 1 << 25})
        buffer, pooled = filled(1, stream), filled(2, stream, pool)
        pinned = filled(3, stream, LegacyPinnedMemoryResource())
        virtual = filled(4, stream, VirtualMemoryResource(0))
        by_jit(stream, buffer, pooled)()
        prepared = PreparedLaunch(stream, ONE, kernel(COPY), buffer, pinned)
        with device.create_graph_builder() as builder:
            launch(builder, ONE, kernel(COPY), buffer, pooled)
        graph = builder.complete()
        graph.launch(stream)
        event = stream.record()
        # These leave a spare block, a spare event and a release that waits.
        filled(5, stream), stream.record(), LegacyPinnedMemoryResource().allocate(4)

    ok(cu.cuDevicePrimaryCtxReset(0))
"""
RECOVERIES = {
    "set_current": "device.set_current()",
    "the other library": "ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))",
}


@pytest.fixture(params=RECOVERIES.values(), ids=RECOVERIES)
def after_a_reset(request):
    def run(script):
        parts = textwrap.dedent(BEFORE), request.param, textwrap.dedent(script)
        return output_of("\n".join(parts), CUPRIA_REUSE_BUFFERS="1")

    return run


def test_new_work_runs_with_old_kernels(after_a_reset):
    script = """
        for value in 7, 8:
            device.sync()
            device.set_current()
            for stream, prepare in (device.create_stream(), by_launch), (device.default_stream, by_jit):
                out = filled(0, stream)
                prepare(stream, out, filled(value, stream, LegacyPinnedMemoryResource()))()
                stream.record().sync()
                print(value_of(out, stream), end=" ")
            ok(cu.cuDevicePrimaryCtxReset(0))
            device.set_current()
    """
    assert after_a_reset(script) == "7 7 8 8"


def test_old_objects_say_that_the_device_was_reset(after_a_reset):
    script = """
        stream = device.create_stream()
        out = filled(7, stream)
        for use in (
            "Old.stream.sync()",
            "Old.stream.record()",
            "device.allocate(4, stream=Old.stream)",
            "by_launch(Old.stream, out, out)()",
            "Old.event.sync()",
            "stream.wait(Old.event)",
            "Old.buffer.fill(0, stream=stream)",
            "out.copy_from(Old.pinned, stream=stream)",
            "by_launch(stream, out, Old.buffer)()",
            "by_launch(stream, out, Old.pinned)()",
            "Old.pinned.__dlpack__()",
            "Old.prepared.launch()",
            "Old.graph.launch(stream)",
        ):
            try:
                print(use, "gave", eval(use))
            except Exception as error:
                if "reset" not in str(error):
                    print(use, "raised", repr(error))
        print(value_of(out, stream))
    """
    assert after_a_reset(script) == "7"


def test_old_objects_are_dropped_in_silence_and_leave_nothing(after_a_reset):
    script = """
        del Old
        gc.collect()
        device.sync()
        left = testing.live_handles()
        print(testing.refused_release_count(), [left[name] for name in ("allocations", "pools", "mappings")])
    """
    assert after_a_reset(script) == "0 [0, 0, 0]"


def test_a_buffer_outlives_the_reset_of_another_device_that_used_it():
    script = """
        from helpers.driver_calls import ok
        from helpers.ordering import filled, value_of
        from cupria.bindings import driver as cu
        from cupria.core import Device
        Device(0).set_current()
        home, away = Device(0).create_stream(), Device(1).create_stream()
        buffer = filled(7, home)
        filled(0, away, Device(1)).copy_from(buffer, stream=away)
        away.sync()
        ok(cu.cuDevicePrimaryCtxReset(1))
        buffer.__dlpack__(stream=1)
        print(value_of(buffer, home))
    """
    assert output_of(script, CUPRIA_CPU_DEVICES="2") == "7"
