"""What any object of `cupria.core` must stand: endless arguments, long chains, tab completion, mocks."""

import copy
import itertools
import json
import pickle
import rlcompleter
from unittest import mock

import numpy as np
import pytest
from helpers.support import ONE, STORE, kernel, output_of

from cupria import core
from cupria.core import _dlpack, _memoryview, utils
from cupria.core._layout import _StridedLayout
from cupria.core.graph import GraphDefinition
from cupria.core.texture import OpaqueArrayOptions
from cupria.core.utils import StridedMemoryView

TAKERS_OF_SEQUENCES = {
    "shape": lambda buffer, items: StridedMemoryView.from_buffer(buffer, items, dtype="u1"),
    "strides": lambda buffer, items: _StridedLayout((1,), items, 1),
    "axis_order": lambda buffer, items: _StridedLayout((1,), None, 1).permuted(items),
    "box_dim": lambda buffer, items: core.TensorMapDescriptorOptions(items),
    "peers": lambda buffer, items: core.VirtualMemoryResourceOptions(peers=items),
    "peer_access": lambda buffer, items: GraphDefinition().allocate(4, peer_access=items),
    "resources": lambda buffer, items: core.Device().create_context({"resources": items}),
    "args": lambda buffer, items: GraphDefinition().launch(ONE, kernel(STORE), buffer, 1).update(args=items),
    "pred": lambda buffer, items: setattr(GraphDefinition().empty(), "pred", items),
    "others": lambda buffer, items: GraphDefinition().empty().pred.update(items),
    "name_expressions": lambda buffer, items: core.Program(STORE, "c++").compile("ptx", items),
    "arg_indices": lambda buffer, items: utils.args_viewable_as_strided_memory(items),
    "shape:": lambda buffer, items: OpaqueArrayOptions(items, "uint8", 1),
}


@pytest.mark.parametrize("name", TAKERS_OF_SEQUENCES)
@pytest.mark.parametrize("make", [lambda: range(2**40), lambda: range(2**70), lambda: itertools.repeat(1)])
def test_an_endless_sequence_is_refused_by_name(device, stream, name, make):
    with pytest.raises(ValueError, match=name):
        TAKERS_OF_SEQUENCES[name](device.allocate(4, stream=stream), make())


LINKS = {
    "buffers": "Buffer.from_handle(address, 32, owner=last)",
    "views": "StridedMemoryView.from_any_interface(last, -1)",
    "views and arrays": "np.from_dlpack(StridedMemoryView.from_any_interface(last, -1))",
}


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_a_long_chain_of_owners_is_released_without_recursion(device, link):
    script = f"""
        import weakref
        import numpy as np
        from cupria.core import Buffer
        from cupria.core.utils import StridedMemoryView
        last = np.zeros(4)
        address, first = last.ctypes.data, weakref.ref(last)
        for _ in range(100_000):
            last = {link}
        del last
        print(first())
    """
    assert output_of(script) == "None"


def test_tab_completion_reads_no_attribute(device, stream):
    closed = device.create_stream()
    closed.close()
    objects = {
        "allocation_handle": core.DeviceMemoryResource(0),
        "ipc_descriptor": device.allocate(4, stream=stream),
        "priority": closed,
        "tools_id": GraphDefinition().empty(),
    }
    for attribute, item in objects.items():
        assert f"item.{attribute}" in rlcompleter.Completer({"item": item}).attr_matches("item.")


def test_attributes_still_work_once_they_have_been_listed():
    config = core.LaunchConfig(grid=1, block=1)
    assert "shmem_size" in dir(config)
    config.shmem_size = 8
    assert config.shmem_size == 8
    with pytest.raises(AttributeError):
        core.Host().numa_id = 1


def test_the_private_modules_that_clients_import(device, stream):
    view = _memoryview.StridedMemoryView.from_any_interface(np.zeros(1))
    assert type(view) is StridedMemoryView
    assert view.__dlpack_device__()[0] == _dlpack.DLDeviceType.kDLCPU
    assert device.allocate(4, stream=stream).__dlpack_device__()[0] == _dlpack.DLDeviceType.kDLCUDA


class Tagged(core.MemoryResource):
    def __init__(self, tag):
        self.tag = tag


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_resources_with_no_pool_can_be_copied(device, clone):
    assert clone(Tagged(7)).tag == 7
    assert clone(core.LegacyPinnedMemoryResource()).allocate(8).is_host_accessible
    assert clone(core.LegacyManagedMemoryResource(0)).device_id == 0
    assert clone(core.GraphMemoryResource(0)) is core.GraphMemoryResource(0)


def test_patched_methods_are_called(device):
    pinned, cache = core.LegacyPinnedMemoryResource(), utils.InMemoryProgramCache()
    with mock.patch.object(pinned, "deallocate", wraps=pinned.deallocate) as deallocate:
        pinned.allocate(8).close()
    with mock.patch.object(cache, "get", wraps=cache.get) as get:
        core.Program(STORE, "c++").compile("ptx", cache=cache)
    assert (deallocate.call_count, get.call_count, len(cache)) == (1, 1, 1)


def test_a_subclass_of_a_graph_takes_its_own_arguments(device):
    class Wide(GraphDefinition):
        def __init__(self, count):
            for _ in range(count):
                self.empty()

    assert len(Wide(3).nodes()) == 3
    with pytest.raises(TypeError, match="no arguments"):
        GraphDefinition(3)


def test_the_vars_of_options_are_a_dict_that_writes_through():
    options = core.StreamOptions()
    vars(options).update(priority=-1)
    vars(options)["nonblocking"] = False
    assert json.loads(json.dumps(vars(options))) == {"nonblocking": False, "priority": -1}
    assert type(copy.deepcopy(vars(options))) is dict
