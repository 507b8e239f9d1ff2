"""`_StridedLayout`, against NumPy and upstream."""

import random

import numpy as np
import pytest

from cupria.core._layout import _StridedLayout as Layout

PROPERTIES = """ndim shape strides strides_in_bytes itemsize volume stride_order is_unique is_contiguous_c
    is_contiguous_f is_contiguous_any is_dense offset_bounds min_offset max_offset slice_offset
    slice_offset_in_bytes""".split()  # noqa: SIM905


def random_step(rng, shape):
    """A method's name and its arguments, which it may refuse."""
    axes = list(range(len(shape)))
    rng.shuffle(axes)
    ends = [None, None, None, -2, 0, 1, 3]
    slices = [slice(rng.choice(ends), rng.choice(ends), rng.choice([1, 1, 2, -1])) for _ in shape]
    return rng.choice(
        [
            ("permuted", tuple(axes)),
            ("sliced", tuple(rng.choice([each, each, slice(None), rng.randint(-2, 2)]) for each in slices)),
            ("reshaped", (*(rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(0, 2))), -1)),
            ("flattened",),
            ("flattened", rng.randint(0, 1), rng.randint(-2, 2)),
            ("squeezed",),
            ("unsqueezed", rng.randint(-2, 3)),
            ("broadcast_to", (2, *(3 if extent == 1 else extent for extent in shape))),
            ("to_dense", rng.choice(["K", "C", "F", tuple(axes)])),
            (
                "repacked",
                rng.choice([1, 2, 8, 16]),
                rng.choice([0, 4]),
                rng.choice([-1, 0]),
                rng.random() < 0.5,
            ),
        ]
    )


def outcome(layout, name, *arguments):
    try:
        return getattr(layout, name)(*arguments)
    except ValueError:
        return None


def essence(layout):
    """All but the strides that are never taken, and the offset of no element."""
    taken = layout.strides and [
        step for step, extent in zip(layout.strides, layout.shape, strict=True) if extent > 1
    ]
    return layout.shape, taken, layout.itemsize, layout.volume and layout.slice_offset


def test_layouts_agree_with_upstream():
    upstream = pytest.importorskip("cuda.core._layout")._StridedLayout
    rng = random.Random(4)
    for _ in range(1500):
        shape = tuple(rng.choice([1, 2, 3, 4, 4]) for _ in range(rng.randint(0, 4)))
        ours, theirs = Layout(shape, None, 4), upstream(shape, None, 4)
        for _ in range(4):
            step = random_step(rng, ours.shape)
            context = ours, step
            ours, theirs = outcome(ours, *step), outcome(theirs, *step)
            if theirs is None:
                break
            assert essence(ours) == essence(theirs), context
            if repr(ours) != repr(theirs):
                break
            for name in PROPERTIES:
                assert getattr(ours, name) == getattr(theirs, name), (ours, name)
            for name in ["required_size_in_bytes", "flattened_axis_mask", "max_compatible_itemsize"]:
                assert outcome(ours, name) == outcome(theirs, name), (ours, name)


def test_layouts_reach_the_elements_that_numpy_does():
    rng, memory = random.Random(5), np.arange(48, dtype="i4")
    in_numpy = {"permuted": np.transpose, "sliced": lambda array, index: array[(*index, ...)]}
    in_numpy |= {"reshaped": np.reshape, "unsqueezed": np.expand_dims, "broadcast_to": np.broadcast_to}
    for _ in range(500):
        layout, array = Layout.dense((2, 6, 4), 4), memory.reshape(2, 6, 4)
        for _ in range(6):
            name, *arguments = random_step(rng, layout.shape)
            if name in in_numpy and (made := outcome(layout, name, *arguments)):
                layout, array = made, in_numpy[name](array, *arguments)
                seen = np.ndarray(
                    layout.shape, "i4", memory, layout.slice_offset_in_bytes, layout.strides_in_bytes
                )
                np.testing.assert_array_equal(seen, array, strict=True)
                assert (layout.is_contiguous_c, layout.is_contiguous_f) == (
                    seen.flags.c_contiguous,
                    seen.flags.f_contiguous,
                )


@pytest.mark.parametrize(
    "make",
    [
        lambda layout: Layout((2,), None, -4),
        lambda layout: Layout((2,), (-(2**63),), 1),
        lambda layout: Layout.dense((2, 3), 4, (0, 0)),
        lambda layout: Layout.dense((2, 3), 4, "K"),
        lambda layout: layout[0, 0, 0],
        lambda layout: layout[:: 2**62],
        lambda layout: layout.reshaped((-1, -1)),
        lambda layout: layout.reshaped((2**62, 2**62, -1)),
        lambda layout: layout.unsqueezed(tuple(range(63))),
        lambda layout: layout.broadcast_to((2**62, 2, 3)),
        lambda layout: layout.repacked(0),
        lambda layout: layout.repacked(3),
    ],
)
def test_impossible_layouts_are_refused(make):
    with pytest.raises((ValueError, OverflowError)):
        make(Layout.dense((2, 3), 4))
