"""Tensor maps: their checks, and their loads."""

import dataclasses
import weakref

import numpy as np
import pytest
from helpers.support import ONE, held_back, kernel, pinned

from cupria.core import (
    CUDAError,
    Program,
    ProgramOptions,
    TensorMapDescriptor,
    TensorMapDescriptorOptions,
    launch,
)
from cupria.core._tensor_map import TensorMapDataType, TensorMapInterleave, TensorMapOOBFill, TensorMapSwizzle
from cupria.core.utils import StridedMemoryView

LOAD = r"""
struct alignas(64) Map { unsigned long long words[16]; };
extern "C" __global__ void k(const __grid_constant__ Map map, float *out, int x, int y) {
    __shared__ alignas(1024) float tile[32];
    __shared__ unsigned long long barrier;
    unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&barrier), done = 0;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(at) : "memory");
    asm volatile("fence.proxy.async;" ::: "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 128;" :: "r"(at) : "memory");
    asm volatile(COPY :: "r"(to), "l"(&map), "r"(at), "r"(x), "r"(y), "r"(0), "h"((short)0) : "memory");
    // Bounded, so that a wrong map fails the test and does not hang it.
    for (int i = 0; i < 100000 && !done; i++)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0;"
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(at) : "memory");
    for (int i = 0; i < 32; i++) out[i] = done ? tile[i] : -1;
}"""
COPY = '"cp.async.bulk.tensor.{}.mbarrier::complete_tx::bytes [%0], [%1, {}], [%2]{};"'
TILED = LOAD.replace("COPY", COPY.format("2d.shared::cluster.global", "{%3, %4}", ""))
IM2COL = LOAD.replace(
    "COPY", COPY.format("4d.shared::cluster.global.im2col", "{%5, %3, %4, %5}", ", {%6, %6}")
)
MATRIX = np.arange(1, 16 * 32 + 1, dtype=np.float32).reshape(16, 32)


def on_device(array, stream):
    buffer = stream.device.allocate(array.nbytes, stream=stream)
    buffer.copy_from(array, stream=stream)
    return StridedMemoryView.from_buffer(buffer, array.shape, dtype=array.dtype)


def load(stream, source, descriptor, x, y):
    out = pinned(32, np.float32)
    launch(stream, ONE, kernel(source), descriptor, out, x, y)
    stream.sync()
    return out.reshape(4, 8).tolist()


@pytest.mark.parametrize("source", [TILED, IM2COL], ids=["tiled", "im2col"])
def test_the_kernels_take_a_whole_map(device, source):
    code = Program(source, "c++", ProgramOptions(arch="sm_90")).compile("cubin")
    assert code.list_kernels()[0].parameters[0].size == 128


@pytest.mark.hopper
def test_a_tile_is_loaded_and_filled_past_the_edge(device, stream):
    view = on_device(MATRIX, stream)
    descriptor = view.as_tensor_map((4, 8))
    assert descriptor.device == device
    assert load(stream, TILED, descriptor, 8, 2) == MATRIX[2:6, 8:16].tolist()
    assert load(stream, TILED, descriptor, 28, 14) == np.pad(MATRIX[14:, 28:], ((0, 2), (0, 4))).tolist()
    options = TensorMapDescriptorOptions((4, 8), oob_fill=TensorMapOOBFill.NAN_REQUEST_ZERO_FMA)
    assert np.isnan(load(stream, TILED, view.as_tensor_map(options=options), 0, 14)[2:]).all()
    every_other = view.as_tensor_map((8, 8), element_strides=(2, 1))
    assert load(stream, TILED, every_other, 0, 0) == MATRIX[:8:2, :8].tolist()


@pytest.mark.gpu
@pytest.mark.hopper
def test_im2col_loads_a_column_of_pixels(stream):
    images = MATRIX.reshape(1, 16, 4, 8)
    # Each row of pixels ends two early, so the column takes two from each.
    descriptor = TensorMapDescriptor._from_im2col(on_device(images, stream), (0, 0), (0, -2), 8, 4)
    assert load(stream, IM2COL, descriptor, 0, 1) == images[0, 1:3, :2].reshape(4, 8).tolist()


@pytest.mark.hopper
def test_the_address_can_be_replaced(stream):
    descriptor = on_device(MATRIX, stream).as_tensor_map((4, 8))
    descriptor.replace_address(on_device(-MATRIX, stream))
    with pytest.raises(ValueError, match="covers 2048 bytes"):
        descriptor.replace_address(on_device(MATRIX[:8], stream))
    assert load(stream, TILED, descriptor, 0, 0) == (-MATRIX[:4, :8]).tolist()


@pytest.mark.hopper
def test_a_map_keeps_its_tensor_until_its_launch_is_over(stream):
    class Tensor:
        def __init__(self):
            self.view = on_device(MATRIX, stream)
            self.__cuda_array_interface__ = {
                "shape": (16, 32),
                "typestr": "<f4",
                "data": (self.view.ptr, False),
                "version": 3,
            }

    tensor, out, loader = Tensor(), pinned(32, np.float32), kernel(TILED)
    alive, descriptor = (
        weakref.ref(tensor),
        StridedMemoryView.from_any_interface(tensor).as_tensor_map((4, 8)),
    )
    launch(stream, ONE, loader, descriptor, out, 4, 4)
    with held_back(stream):
        launch(stream, ONE, loader, descriptor, out, 0, 0)
        del tensor, descriptor
        assert alive() is not None
    stream.sync()
    assert alive() is None
    assert out.tolist() == MATRIX[:4, :8].ravel().tolist()


@pytest.mark.hopper
def test_a_graph_holds_the_tensor_of_a_captured_map(stream):
    descriptor, out = on_device(MATRIX, stream).as_tensor_map((4, 8)), pinned(32, np.float32)
    with stream.create_graph_builder() as builder:
        launch(builder, ONE, kernel(TILED), descriptor, out, 0, 0)
    del descriptor
    stream.sync()
    usurper = on_device(MATRIX * 0, stream)
    builder.complete().launch(stream)
    stream.sync()
    assert (out.tolist(), usurper.shape) == (MATRIX[:4, :8].ravel().tolist(), MATRIX.shape)


@pytest.mark.cpu_device
def test_the_cpu_device_says_how_to_get_them(stream):
    with pytest.raises(CUDAError, match=r"CUPRIA_CPU_CAPABILITY=9\.0"):
        on_device(MATRIX, stream).as_tensor_map((4, 8))


@pytest.mark.parametrize(
    ("box", "keywords", "error", "message"),
    [
        (None, {}, TypeError, "box_dim is required"),
        ((4, 8), {"options": {"box_dim": (4, 8)}}, TypeError, "not both"),
        ((8,), {}, ValueError, "box_dim must have 2 elements"),
        ((257, 8), {}, ValueError, r"box_dim\[0\] must be in \[1, 256\]"),
        ((4, "8"), {}, TypeError, "box_dim"),
        ((4, 3), {}, CUDAError, "multiple of 16 bytes, got 12"),
        ((4, 16), {"swizzle": TensorMapSwizzle.SWIZZLE_32B}, CUDAError, "more than the swizzle's 32"),
        ((4, 8), {"swizzle": 1}, TypeError, "must be a TensorMapSwizzle"),
        ((4, 8), {"interleave": TensorMapInterleave.INTERLEAVE_16B}, ValueError, r"rank must be in \[3, 5\]"),
        ((4, 8), {"element_strides": (9, 1)}, ValueError, r"element_strides\[0\] must be in \[1, 8\]"),
        ((4, 8), {"data_type": TensorMapDataType.UINT8}, ValueError, "elements have 4"),
        ((4, 8), {"data_type": np.int8}, ValueError, "unsupported dtype"),
        ((4, 8), {"data_type": np.int32, "oob_fill": TensorMapOOBFill(1)}, CUDAError, "only floats"),
    ],
)
def test_bad_options_are_refused(stream, box, keywords, error, message):
    with pytest.raises(error, match=message):
        on_device(MATRIX, stream).as_tensor_map(box, **keywords)


def test_bad_tensors_are_refused(device, stream):
    buffer = device.allocate(4096, stream=stream)
    for view, error, message in [
        (StridedMemoryView.from_any_interface(MATRIX), ValueError, "device-accessible"),
        (StridedMemoryView.from_buffer(buffer[4:], (4, 8), dtype="f4"), ValueError, "16-byte aligned"),
        (StridedMemoryView.from_buffer(buffer, (4, 8), (1, 4), dtype="f4"), ValueError, "contiguous"),
        (StridedMemoryView.from_buffer(buffer, (4, 9), dtype="f4"), CUDAError, "stride of axis 0"),
        (StridedMemoryView.from_buffer(buffer, (0, 8), dtype="f4"), ValueError, "extent of axis 0"),
    ]:
        with pytest.raises(error, match=message):
            view.as_tensor_map((4, 8))
    images = StridedMemoryView.from_buffer(buffer, (1, 4, 4, 8), dtype="f4")
    for arguments, error, message in [
        (((0,), (0, 0), 8, 4), ValueError, "lower_corner must have 2"),
        (((0, 0), (0, 128), 8, 4), ValueError, r"\[-128, 127\]"),
        (((0, 2), (0, -2), 8, 4), CUDAError, "no pixel"),
        (((0, 0), (0, 0), 8, 1025), ValueError, "pixels_per_column"),
    ]:
        with pytest.raises(error, match=message):
            TensorMapDescriptor._from_im2col(images, *arguments)


def test_a_wide_map_needs_a_wide_swizzle(device, stream):
    images = on_device(MATRIX.reshape(1, 16, 4, 8), stream)
    with pytest.raises(CUDAError, match="swizzle of 64 or 128"):
        TensorMapDescriptor._from_im2col_wide(images, 0, 0, 8, 4, swizzle=TensorMapSwizzle.SWIZZLE_32B)


def test_options_are_a_dataclass():
    options = dataclasses.replace(TensorMapDescriptorOptions([4, 8]), element_strides=[1, 1])
    assert (options.box_dim, options.element_strides) == ((4, 8), (1, 1))
    assert options.swizzle is TensorMapSwizzle.NONE
    with pytest.raises(RuntimeError, match="as_tensor_map"):
        TensorMapDescriptor()


@pytest.mark.hopper
def test_a_plain_buffer_is_a_vector_of_the_data_type(stream):
    source = LOAD.replace("COPY", COPY.format("1d.shared::cluster.global", "{%3}", ""))
    view = StridedMemoryView.from_any_interface(on_device(MATRIX, stream).exporting_obj, -1)
    descriptor = view.as_tensor_map((32,), data_type=np.float32)
    assert repr(descriptor) == "TensorMapDescriptor(tiled, rank=1, dtype=FLOAT32, swizzle=NONE)"
    tail = np.pad(MATRIX.ravel()[-16:], (0, 16))
    assert load(stream, source, descriptor, MATRIX.size - 16, 0) == tail.reshape(4, 8).tolist()
