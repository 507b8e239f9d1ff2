"""Code whose handle was read stays loaded, and a later load of the same bytes may take it over."""

import pickle
import uuid

import numpy as np
import pytest
from helpers.support import ONE, pinned

from cupria import testing
from cupria.bindings import driver
from cupria.core import Kernel, Program, launch

STATELESS = """extern "C" __global__ void k(int *out) {
    __shared__ int shared[2];
    shared[threadIdx.x] = TAG;
    if (*out < 0) printf("%f", sin((double) *out));
    *out = shared[0] - TAG + 7;
}"""
STATEFUL = {
    "device": '__device__ int n = 6; extern "C" __global__ void k(int *out) { *out = ++n + (*out == TAG); }',
    "static": 'extern "C" __global__ void k(int *out) { static int n = 6; *out = ++n + (*out == TAG); }',
}


@pytest.fixture(params=["ptx", "cubin"])
def loader(request, device):
    """Compiles a source that no other test has loaded, and gives a function that makes object code of it."""

    def compile_once(source):
        tagged = source.replace("TAG", str(100 + uuid.uuid4().int % 2**30))
        code = Program(tagged, "c++").compile(request.param)
        return lambda: pickle.loads(pickle.dumps(code))

    return compile_once


@pytest.fixture
def result(device, stream):
    out = pinned(1, np.int32)

    def of(kernel):
        launch(stream, ONE, kernel, out)
        device.sync()
        return int(out[0])

    return of


def test_a_loop_that_reads_a_kernels_handle_loads_the_code_once(loader, result):
    load, handles = loader(STATELESS), set()
    for _ in range(20):
        kernel = load().get_kernel("k")
        handles.add(int(kernel.handle))
        assert result(kernel) == 7
        del kernel
    assert len(handles) == 1


@pytest.mark.cpu_device
def test_such_a_loop_leaves_one_library(loader):
    load = loader(STATELESS)
    assert int(load().get_kernel("k").handle)
    before = testing.live_handles()
    assert all(int(load().get_kernel("k").handle) for _ in range(20))
    assert testing.live_handles() == before


def test_live_objects_share_no_code(loader):
    load = loader(STATELESS)
    first = int(load().get_kernel("k").handle)
    kernels = [load().get_kernel("k") for _ in range(3)]
    assert int(kernels[0].handle) == first
    assert len({int(kernel.handle) for kernel in kernels}) == 3


def test_code_that_was_taken_over_stays_loaded(loader, result, device):
    load = loader(STATELESS)
    handle = load().get_kernel("k").handle
    assert result(load().get_kernel("k")) == 7
    device.sync()
    assert result(Kernel.from_handle(handle)) == 7


@pytest.mark.parametrize("source", STATEFUL.values(), ids=STATEFUL)
def test_variables_start_afresh(loader, result, source):
    load = loader(source)
    for _ in range(3):
        kernel = load().get_kernel("k")
        assert int(kernel.handle)
        assert [result(kernel), result(kernel)] == [7, 8]
        del kernel


def test_constant_memory_starts_afresh(loader, result, stream):
    load = loader(
        '__constant__ int n = 7; extern "C" __global__ void k(int *out) { *out = n + (*out == TAG); }'
    )
    for _ in range(2):
        code = load()
        assert int(code.get_kernel("k").handle)
        assert result(code.get_kernel("k")) == 7
        code.get_variable("n").fill(np.int32(9), stream=stream)
        assert result(code.get_kernel("k")) == 9
        del code


def test_attributes_start_afresh(loader):
    load, seen = loader(STATELESS), set()
    for _ in range(2):
        kernel = load().get_kernel("k")
        assert int(kernel.handle)
        seen.add(kernel.attributes.max_dynamic_shared_size_bytes)
        kernel.attributes.max_dynamic_shared_size_bytes = 16
        del kernel
    assert len(seen) == 1


def test_a_client_may_unload_its_library_late(loader, result):
    load = loader(STATELESS)
    code = load()
    library, _ = code.handle, code.get_kernel("k").handle
    del code
    kernel = load().get_kernel("k")
    assert driver.cuLibraryUnload(library) == (0,)
    assert result(kernel) == 7


@pytest.mark.parametrize("is_kernel_first", [False, True])
def test_a_client_never_gets_a_library_that_was_taken_over(loader, result, is_kernel_first):
    load = loader(STATELESS)
    handle = load().get_kernel("k").handle
    code = load()
    if is_kernel_first:
        assert code.get_kernel("k").handle == handle
    assert code.handle == code.handle
    assert result(Kernel.from_handle(driver.cuLibraryGetKernel(code.handle, b"k")[1])) == 7
    assert driver.cuLibraryUnload(code.handle) == (0,)
    assert result(Kernel.from_handle(handle)) == 7
