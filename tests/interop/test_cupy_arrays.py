"""CuPy's subclasses and views."""

import numpy as np
import pytest
from helpers.ordering import SLOWER
from helpers.support import ONE, kernel, read

from cupria.core import jit, launch
from cupria.core.utils import StridedMemoryView as View

pytestmark = pytest.mark.gpu

cupy = pytest.importorskip("cupy", reason="needs CuPy")

COPY = 'extern "C" __global__ void k(const float *from, float *to) { *to = *from; }'


class Tagged(cupy.ndarray):
    exports = 0

    def __dlpack__(self, **options):
        Tagged.exports += 1
        return super().__dlpack__(**options)


def test_a_subclass_runs_on_cupys_current_stream(device):
    double = jit("__global__ void twice(float *x) { if (threadIdx.x == 0) *x *= 2; }")
    plain = cupy.ones(1, "f4")
    double(plain.view(type=Tagged), elements=1)
    plain += 1
    device.sync()
    with cupy.cuda.Stream(non_blocking=True) as side:
        launch(side, ONE, kernel(SLOWER))
        plain += 1
        double(plain.view(type=Tagged), elements=1)
        assert plain.tolist() == [8]


@pytest.mark.parametrize("is_managed", [False, True])
def test_a_view_follows_cupys_current_stream_with_no_further_export(device, stream, is_managed):
    plain = cupy.ndarray(1, "f4", cupy.cuda.malloc_managed(4) if is_managed else None)
    plain.fill(0)
    plain += 1
    view, out = View.from_dlpack(plain.view(type=Tagged)), device.allocate(4, stream=stream)
    exports = Tagged.exports
    launch(stream, ONE, kernel(COPY), view, out)
    assert read(out, stream, np.float32) == [1]
    with cupy.cuda.Stream(non_blocking=True) as side:
        launch(side, ONE, kernel(SLOWER))
        plain += 1
        launch(stream, ONE, kernel(COPY), view, out)
    assert (read(out, stream, np.float32), Tagged.exports) == ([2], exports)
