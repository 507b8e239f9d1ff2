"""The ways to write a tensor, for the tests of what autograd is told. It needs PyTorch."""

import pytest
import torch

import cupria
from cupria import testing
from cupria.core import LaunchConfig, PreparedLaunch, launch
from cupria.core.graph import GraphDefinition
from cupria.core.utils import StridedMemoryView
from helpers.support import kernel

COPY = 'extern "C" __global__ void k(const float *from, float *to) { to[threadIdx.x] = from[threadIdx.x]; }'
PAIR = LaunchConfig(grid=1, block=2)
view = StridedMemoryView.from_any_interface


@pytest.fixture(autouse=True)
def on_cuprias_device(device):
    torch.set_default_device("cuda" if testing.backend() == "gpu" else None)
    yield
    torch.set_default_device(None)


def by_node(stream, x, y):
    definition = GraphDefinition()
    definition.launch(PAIR, kernel(COPY), x, y)
    definition.instantiate().launch(stream)


def by_assignment(stream, x, y):
    if not y.is_cuda:
        pytest.skip("needs a GPU: an Array is a copy of a tensor on the host")
    cupria.asarray(y)[:] = x


WAYS = {
    "launch": lambda stream, x, y: launch(stream, PAIR, kernel(COPY), x, y),
    "launch on views": lambda stream, x, y: launch(stream, PAIR, kernel(COPY), view(x), view(y)),
    "prepared": lambda stream, x, y: PreparedLaunch(stream, PAIR, kernel(COPY), x, y).launch(),
    "node": by_node,
    "copy_from": lambda stream, x, y: view(y).copy_from(view(x), stream),
    "copy_to": lambda stream, x, y: view(x).copy_to(view(y), stream),
    "assignment": by_assignment,
}


def assert_is_refused(stream, x, y):
    stream.sync()
    assert y.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"no gradient for (kernel|a copy)"):
        (x + y).sum().backward()
