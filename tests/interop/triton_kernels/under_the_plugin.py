"""A suite that test_triton.py runs with `--cupria-triton`."""

import re
from pathlib import Path

import kernels
import pytest
import torch
import triton
import triton.language as tl

from cupria.core import CUDAError

BUGS = {
    "add": "write is out of bounds",
    "softmax": "read is out of bounds",
    "layer_norm": "a race",
    "matmul": "a race",
    "attention": "read is out of bounds",
}


@pytest.mark.parametrize("name", BUGS)
def test_it_is_right(name):
    getattr(kernels, name)(bug=False)


@pytest.mark.cpu_device
@pytest.mark.parametrize("name", BUGS)
def test_its_bug_is_reported_at_its_line(name):
    lines = Path(kernels.__file__).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if f"  # {name}: " in line]
    with pytest.raises(CUDAError, match=BUGS[name]) as report:
        getattr(kernels, name)(bug=True)
    assert re.search(rf"kernels\.py:{number}\b", str(report.value))


@triton.jit
def store_each(out, absent, flag, wide, negative, double: tl.float64):
    tl.store(out, flag.to(tl.float64))
    tl.store(out + 1, wide.to(tl.float64))
    tl.store(out + 2, negative.to(tl.float64))
    tl.store(out + 3, double)


def test_each_kind_of_argument_arrives():
    out = torch.zeros(6, dtype=torch.float64, device=kernels.DEVICE)
    store_each[(0,)](out, None, True, 1 << 40, -3, 0.5)
    assert not out.any()
    store_each[(1,)](triton.reinterpret(out[2:].view(torch.int64), tl.float64), None, True, 1 << 40, -3, 0.5)
    assert out.tolist() == [0, 0, 1, 1 << 40, -3, 0.5]
    assert triton.testing.do_bench(lambda: store_each[(1,)](out, None, True, 1 << 40, -3, 0.5), 1, 1) > 0
