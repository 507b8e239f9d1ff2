"""PyTorch, CuPy and JAX, on a GPU."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import ONE, kernel, read

from cupria.core import LaunchConfig, launch

pytestmark = pytest.mark.gpu

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

COPY = 'extern "C" __global__ void k(const float *from, float *to) { to[threadIdx.x] = from[threadIdx.x]; }'
SPIN = """extern "C" __global__ void k() { for (auto start = clock64(); clock64() - start < 200000000;); }"""
FOUR = LaunchConfig(grid=1, block=4)


@pytest.fixture
def copied(device, stream):
    """What a kernel sees of an array's first four elements."""
    out = device.allocate(16, stream=stream)
    # Loading a kernel waits for the device, which would hide a missing order.
    launch(stream, FOUR, kernel(COPY), out, out)

    def copy(array):
        launch(stream, FOUR, kernel(COPY), array, out)
        return read(out, stream, np.float32)

    return copy


def test_pytorch_tensors(copied):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6.0, device="cuda")
    assert copied(tensor[2:]) == copied(torch.nn.Parameter(tensor + 2)) == [2, 3, 4, 5]
    assert copied(tensor.cpu().pin_memory()) == copied(tensor.view(torch.bfloat16)) == [0, 1, 2, 3]
    for refused in [tensor[::2], tensor.view(2, 3).T, tensor.cpu(), tensor.cfloat().conj()]:
        with pytest.raises(ValueError, match="argument 1 of kernel k"):
            copied(refused)


def test_cupy_arrays(copied):
    cupy = pytest.importorskip("cupy")
    array = cupy.arange(6, dtype=cupy.float32)
    assert copied(array[2:]) == [2, 3, 4, 5]
    with pytest.raises(ValueError, match="not contiguous"):
        copied(array[::2])


def test_jax_arrays(copied):
    jnp = pytest.importorskip("jax.numpy")
    assert copied(jnp.arange(4.0) + 2) == [2, 3, 4, 5]
    assert copied(jnp.arange(4.0).view(jnp.bfloat16)) == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["torch", "cupy"])
@pytest.mark.parametrize("on_default_stream", [True, False])
def test_a_launch_waits_for_the_librarys_current_stream(copied, name, on_default_stream):
    library = pytest.importorskip(name)
    if name == "torch":
        array = library.zeros(4, device="cuda")
        theirs = library.cuda.default_stream() if on_default_stream else library.cuda.Stream()
    else:
        array = library.zeros(4, dtype="f4")
        theirs = library.cuda.Stream.null if on_default_stream else library.cuda.Stream(non_blocking=True)
    array += 1
    assert copied(array) == [1] * 4
    with theirs:
        launch(theirs, ONE, kernel(SPIN))
        array += 1
        assert copied(array) == [2] * 4


@pytest.mark.parametrize("name", ["torch", "cupy", "jax.numpy"])
def test_libraries_take_a_buffer_after_its_work(device, stream, name):
    library = pytest.importorskip(name)
    buffer = device.allocate(4, stream=stream)
    buffer.fill(0, stream=stream)
    assert (library.from_dlpack(buffer) + 1).tolist() == [1] * 4
    launch(stream, ONE, kernel(SPIN))
    buffer.fill(7, stream=stream)
    array = library.from_dlpack(buffer)
    buffer.close()
    assert (array + 1).tolist() == [8] * 4


def test_the_example(device, capsys):
    pytest.importorskip("torch"), pytest.importorskip("cupy")
    runpy.run_path(str(Path(__file__).parents[1] / "examples/tensors.py"), run_name="__main__")
    assert "is right" in capsys.readouterr().out
