"""The same work through cupria's bindings and upstream's."""

import numpy as np
import pytest
from helpers import bindings_work as work

from cupria import testing

EXPECTED = {
    work.launch_work: {"y": (8 * np.arange(12)).tolist(), "mixed": [1, -3, 65535, -(2**40), 7, 0.5]},
    work.graph_work: {
        "capture": ("CU_STREAM_CAPTURE_STATUS_ACTIVE", 1, [0], []),
        "nodes": ["CU_GRAPH_NODE_TYPE_HOST", "CU_GRAPH_NODE_TYPE_MEMSET"],
        "width": 8,
        "effects": (b"\7" * 8, [42, 42]),
    },
    work.attribute_work: {
        "pointer": "[2, False, 0, 512]",
        "start": ("CUdeviceptr", 0),
        "pool": f"<cuuint64_t {2**40}>",
        "no device": "(<CUresult.CUDA_ERROR_INVALID_DEVICE: 101>, None)",
    },
}


def upstreams(job):
    pytest.importorskip("cuda.bindings", reason="needs cuda-bindings to compare with")
    return job("cuda")


@pytest.mark.parametrize(
    ("job", "key", "sign"),
    [
        (work.nvrtc_work, "failure", "NVRTC_ERROR_COMPILATION"),
        (work.nvjitlink_work, "cubin", "saxpy"),
        (work.nvvm_work, "ptx", ".entry k("),
        (work.nvfatbin_work, "fatbin", ".entry saxpy"),
    ],
)
def test_the_compilers_give_upstreams_results(job, key, sign):
    ours = job("cupria")
    assert sign in repr(ours[key])
    assert ours == upstreams(job)


@pytest.mark.parametrize("job", EXPECTED)
def test_the_driver_does_the_work(device, job):
    assert job("cupria") == EXPECTED[job]
    if testing.backend() == "gpu":
        assert upstreams(job) == EXPECTED[job]


@pytest.mark.gpu
@pytest.mark.parametrize("job", [work.device_work, work.runtime_work])
def test_a_gpu_gives_upstreams_results(device, job):
    assert job("cupria") == upstreams(job)
