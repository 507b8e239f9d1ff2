"""The driver calls and heap allocations of each hot operation. A count does not vary with the machine."""

import json
import sys
import sysconfig

import pytest
from helpers.stand_in_support import build
from helpers.support import output_of

# A call on a stream first asks whether the device has been reset, and work asks whether it is being captured.
# A new object takes one allocation from Python, and one for what it holds.
CALLS_AND_ALLOCATIONS = {
    "Device()": (1, 0),
    "Device(0)": (0, 0),
    "device.compute_capability": (0, 0),
    "device.set_current()": (2, 0),
    "device.create_stream().close()": (6, 2),
    "device.create_event().close()": (1, 1),
    "stream.record(event)": (2, 0),
    "stream.record()": (4, 1),
    "stream.sync()": (2, 0),
    "LaunchConfig(grid=4, block=256)": (0, 1),
    "launch(stream, config, kernel, x, 1)": (3, 0),
    "launch(other, config, kernel, x, 1)": (3, 0),
    "launch(device.default_stream, config, kernel, x, 1)": (4, 0),
    "prepared.launch()": (3, 0),
    "graph.launch(exposed)": (3, 0),
    "device.allocate(1024, stream=stream).close()": (2, 2),
    "device.allocate(4 << 20, stream=stream).close()": (10, 2),
    "device.allocate(1024, stream=exposed).close()": (3, 2),
    "device.allocate(4 << 20, stream=exposed).close()": (11, 2),
    "pool.allocate(1024, stream=stream).close()": (2, 2),
    "pool.allocate(4 << 20, stream=stream).close()": (10, 2),
    "y.copy_from(x, stream=stream)": (4, 0),
    "code.get_kernel('k')": (0, 0),
    "driver.cuCtxGetDevice()": (1, 1),
    "driver.cuEventRecord(raw_event, raw_stream)": (1, 0),
}

SCRIPT = """
    import ctypes, json, statistics, sys
    from cupria import testing
    from cupria.bindings import driver
    from cupria.core import *
    from cupria.core.graph import GraphDefinition

    device, config, definition = Device(), LaunchConfig(grid=1, block=1), GraphDefinition()
    device.set_current()
    stream, other, event = device.create_stream(), device.create_stream(), device.create_event()
    exposed = device.create_stream()
    raw_stream, raw_event = exposed.handle, event.handle
    x, y = device.allocate(4, stream=stream), device.allocate(4, stream=stream)
    pool = DeviceMemoryResource(0, {"max_size": 64 << 20})
    code = Program('extern "C" __global__ void k(int *, int) {}', "c++", {"arch": "sm_80"}).compile("cubin")
    kernel = code.get_kernel("k")
    definition.launch(config, kernel, x, 1)
    prepared, graph = PreparedLaunch(stream, config, kernel, x, 1), definition.instantiate()
    total = eval(f"lambda: {sys.argv[1]}")

    def count(statement):
        run = eval(f"lambda: {statement}")
        counts = []
        for _ in range(9):
            before = total()
            run()
            counts.append(total() - before)
        return statistics.median_low(counts)

    print(json.dumps({statement: count(statement) - count("None") for statement in sys.argv[2:]}))
"""


def check(column, total, **variables):
    found = json.loads(
        output_of(SCRIPT, total, *CALLS_AND_ALLOCATIONS, CUPRIA_REUSE_BUFFERS="1", **variables)
    )
    assert found == {statement: costs[column] for statement, costs in CALLS_AND_ALLOCATIONS.items()}


@pytest.mark.cpu_device
def test_the_driver_calls_of_each_operation(device):
    check(0, "testing.call_count()")


@pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="needs PYTHONMALLOC=malloc")
@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs calls with keywords to make no bound method")
def test_the_heap_allocations_of_each_operation(tmp_path):
    library = build("counting", tmp_path)
    total = "ctypes.c_uint64.in_dll(ctypes.pythonapi, 'allocation_count').value"
    check(1, total, CUPRIA_DEVICE="gpu", LD_PRELOAD=str(library), PYTHONMALLOC="malloc")
