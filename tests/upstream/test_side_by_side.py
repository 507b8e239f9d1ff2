"""Signatures, and answers that depend on the GPU, through cupria and through NVIDIA's cuda.core."""

import inspect
import re

import pytest
from helpers.support import real_driver

import cupria.core

upstream = pytest.importorskip("cuda.core")

SET_UP = """
device = Device(0)
device.set_current()
stream = device.create_stream()
event = stream.record()
buffer = device.allocate(64, stream=stream)
host = LegacyPinnedMemoryResource().allocate(64)
code = Program('extern "C" __global__ void k(int a, double b, char *c) {}', "c++").compile("cubin")
kernel = code.get_kernel("k")
config = LaunchConfig(grid=2, cluster=2, block=(4, 8), priority=-1)
def properties(of):
    return {name: getattr(of, name) for name in dir(of) if name[0] != "_" and "node_update" not in name}
"""

EXPRESSIONS = """
device, device.uuid, device.pci_bus_id, device.compute_capability, device.arch, device.context
properties(device.properties)
properties(kernel.attributes)
stream, stream.handle, stream.priority, stream.is_nonblocking, stream.device, device.default_stream
event, event.handle, event.is_timing_enabled, event.is_blocking_sync, event.is_ipc_enabled, event.context
buffer, buffer.size, buffer.device_id, buffer.is_managed, buffer.owner, buffer.__dlpack_device__()
host, host.device_id, host.is_host_accessible, host.is_device_accessible, host.__dlpack_device__()
device.memory_resource.handle, device.memory_resource.device_id, device.memory_resource.is_managed
code, code.name, code.code_type, code.handle, code.get_module(), code.symbol_mapping
kernel, kernel.handle, kernel.num_arguments, kernel.arguments_info
kernel.occupancy.max_potential_block_size(0, 0)
kernel.occupancy.max_active_blocks_per_multiprocessor(96, 4096)
kernel.occupancy.available_dynamic_shared_memory_per_block(4, 128)
kernel.occupancy.max_active_clusters(config, stream=stream)
config, StreamOptions(), EventOptions(timing_enabled=True)
Device(99)
device.create_stream(options=3)
device.create_stream(StreamOptions())
device.allocate(2**50, stream=stream)
device.allocate(1, stream=None)
stream.wait(None)
stream.record(3)
event - event
code.get_kernel("other")
code.get_kernel(3)
LaunchConfig(grid=1, block=1, priority=1)
launch(stream, LaunchConfig(grid=1, block=2048), kernel, 1, 2.0, 0)
launch(stream, LaunchConfig(grid=1, block=1), kernel, "1", 2.0, 0)
"""


def outcome(module, expression):
    names = dict(vars(module))
    exec(SET_UP, names)
    try:
        return re.sub("0x[0-9a-f]+", "0x", repr(eval(expression, names)))
    except Exception as error:
        return type(error).__name__, re.findall("^CUDA_ERROR_[A-Z_]+", str(error))


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
@pytest.mark.gpu
def test_same_outcome(device, expression):
    real_driver()
    assert outcome(cupria.core, expression) == outcome(upstream, expression)


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [(each.name, each.kind) for each in found if each.name not in ("self", "cls")]


@pytest.mark.parametrize("name", [name for name in cupria.core.__all__ if hasattr(upstream, name)])
def test_same_parameters(name):
    ours, theirs = getattr(cupria.core, name), getattr(upstream, name)
    members = [member for member in dir(ours) if member[0] != "_"] if inspect.isclass(ours) else []
    for mine, reference in [
        (ours, theirs),
        *((getattr(ours, each), getattr(theirs, each, None)) for each in members),
    ]:
        if inspect.isroutine(mine) and (expected := parameters(reference)):
            assert parameters(mine) == expected, mine
