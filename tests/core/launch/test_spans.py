"""A span or an mdspan takes an array with its extents."""

import struct

import numpy as np
import pytest
from helpers.support import ONE, pinned

import cupria
from cupria.core import PreparedLaunch, launch
from cupria.core.graph import GraphDefinition

PRELUDE = """
#include <cuda/std/mdspan>
#include <cuda/std/span>
using namespace cuda::std;
#define ANY dynamic_extent
struct Pair { int a; float b; };
"""
SPANS = """
__global__ void reverse(span<const float> x, span<float> y) {
    for (size_t i = 0; i < x.size(); i++) y[y.size() - 1 - i] = x[i];
}
__global__ void fixed(span<float, 4> x) { x[3] = 1; }
__global__ void vectors(span<float4> x, mdspan<float2, dextents<int, 1>> y) {
    x.back().w = x.size(); y(1).y = y.extent(0);
}
extern "C" __global__ void pairs(span<Pair> x) { x.back().a = x.size(); }
__global__ void narrow(mdspan<float, dextents<signed char, 2>, layout_stride> x) { x(0, 0) = 1; }
__global__ void positive(mdspan<const float, dextents<unsigned, 1>, layout_stride> x) {}
template <class T, class Extents, class Layout>
__global__ void flatten(mdspan<const T, Extents, Layout> x, span<T> y) {
    size_t at = 0;
    for (int i = 0; i < (int)x.extent(0); i++) for (int j = 0; j < (int)x.extent(1); j++) y[at++] = x(i, j);
}
template <class T> __global__ void negate(mdspan<T, dextents<int, 1>, layout_stride> x) {
    for (int i = 0; i < x.extent(0); i++) x(i) = -x(i);
}
"""
MATRIX = np.arange(24, dtype="f4").reshape(4, 6)


def kernel(name):
    return cupria.jit(PRELUDE + SPANS, name)


def call(name, *arguments):
    kernel(name)(*arguments, grid=1, block=1)


@pytest.fixture(params=[np.array, cupria.asarray], ids=["numpy", "cupria"])
def make(request, device):
    return request.param


def test_a_span_takes_all_the_elements_of_an_array(make):
    y = make(np.zeros(24, "f4"))
    call("reverse", make(MATRIX), y)
    assert (y == MATRIX.ravel()[::-1]).all()
    call("fixed", y[:4])
    call("reverse", None, y)
    assert y[3] == 1


def test_an_element_may_be_several_items(make):
    x, y, records = make(np.zeros(8, "f4")), make(np.zeros((3, 2), "f4")), make(np.zeros(3, "i4,f4"))
    call("vectors", x, y)
    call("pairs", records)
    assert (x[7].item(), y[1, 1].item(), records[2].item()) == (2, 3, (3, 0))


@pytest.mark.parametrize(
    ("extents", "layout", "select"),
    [
        ("dextents<int, 2>", "layout_right", np.s_[1:3]),
        ("dextents<size_t, 2>", "layout_right", np.s_[:0]),
        ("extents<short, ANY, 6>", "layout_right", np.s_[1:]),
        ("extents<int, 4, 6>", "layout_right", np.s_[:]),
        ("extents<unsigned char, 1, ANY>", "layout_left", np.s_[:1]),
        ("dextents<int, 2>", "layout_stride", np.s_[::-2, 1::3]),
        ("dextents<size_t, 2>", "layout_stride", np.s_[1:, ::-1]),
        ("extents<long long, 2, ANY>", "layout_stride", np.s_[::2, 2:]),
        ("extents<short, 2, 3>", "layout_stride", np.s_[::2, ::2]),
    ],
)
def test_an_mdspan_takes_the_extents_and_strides(make, extents, layout, select):
    y = make(np.zeros(MATRIX[select].size, "f4"))
    kernel("flatten")[np.float32, extents, layout](make(MATRIX)[select], y, grid=1, block=1)
    assert np.asarray(y).tolist() == MATRIX[select].ravel().tolist()


def test_column_major_and_broadcast_arrays(device):
    for x, layout in [(MATRIX.T, "layout_left"), (np.broadcast_to(MATRIX[0], (4, 6)), "layout_stride")]:
        kernel("flatten")["float", "dextents<int, 2>", layout](x, y := np.zeros(24, "f4"), grid=1, block=1)
        assert y.tolist() == x.ravel().tolist()


def test_only_the_elements_of_a_strided_array_change(make):
    x = make(np.arange(6))
    call("negate", x[5::-2])
    assert np.asarray(x).tolist() == [0, -1, 2, -3, 4, -5]


@pytest.mark.parametrize(
    ("name", "arguments", "error", "text"),
    [
        (
            "reverse",
            [np.zeros(2), np.zeros(2)],
            TypeError,
            "float32 for span<const float>, got an array of float64",
        ),
        ("reverse", [MATRIX.T, MATRIX], ValueError, "contiguous in row-major order"),
        ("reverse", [MATRIX, np.broadcast_to(MATRIX, (4, 6))], TypeError, "argument 2 .*read-only"),
        ("reverse", [3, MATRIX], TypeError, "expected span<const float>"),
        ("fixed", [MATRIX], ValueError, r"span<float, 4> has a fixed extent .*\[24\]"),
        ("vectors", [MATRIX[0], MATRIX], TypeError, "multiple of 16 bytes, not 24"),
        ("vectors", [MATRIX, MATRIX], TypeError, "elements of 8 bytes"),
        ("pairs", [np.zeros(2, "i4,f8")], TypeError, "records of 8 bytes"),
        (
            "narrow",
            [MATRIX[0]],
            TypeError,
            "dextents<signed char, 2>, layout_stride> has rank 2, but the array has rank 1",
        ),
        ("narrow", [np.zeros((12, 12), "f4")], OverflowError, "cannot hold 144"),
        ("narrow", [np.lib.stride_tricks.as_strided(MATRIX, (2, 2), (0, 4))], ValueError, "broadcast"),
        ("positive", [MATRIX[0, ::-1]], OverflowError, "cannot hold -1"),
        ("flatten<float, dextents<int, 2>, layout_left>", [MATRIX, MATRIX], ValueError, "column-major"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(device, name, arguments, error, text):
    with pytest.raises(error, match=text):
        call(name, *arguments)


def test_every_way_to_launch_takes_spans(device, stream):
    reverse, x, y = kernel("reverse").kernel, cupria.asarray([1, 2], "f4"), pinned(8, "f4")
    buffer = device.allocate(8, stream=stream)
    buffer.copy_from(np.array([3, 4], "f4"), stream=stream)
    launch(stream, ONE, reverse, buffer, y[:2])
    launch(stream, ONE, reverse, struct.pack("QQ", x.ptr, 1), y[2:4])
    PreparedLaunch(stream, ONE, reverse, x, y[4:6]).launch()
    graph = GraphDefinition()
    graph.launch(ONE, reverse, x[1:], y[6:])
    graph.instantiate().launch(stream)
    stream.sync()
    assert y.tolist() == [4, 3, 0, 1, 2, 1, 0, 2]
