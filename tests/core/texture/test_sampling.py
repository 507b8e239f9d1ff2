"""What kernels read from textures and surfaces, against NumPy's answers, on a GPU and on the CPU device."""

import itertools

import numpy as np
import pytest
from helpers.support import ONE, kernel, pinned, run_script

from cupria import testing
from cupria.bindings import driver
from cupria.core import CUDAError, LaunchConfig, launch
from cupria.core.texture import ResourceDescriptor

pytestmark = pytest.mark.usefixtures("device")

SAMPLE = """extern "C" __global__ void k(cudaTextureObject_t t, %s *out, const float4 *points) {
    float4 p = points[threadIdx.x];
    out[threadIdx.x] = %s;
}"""
LOOKUPS = ["tex1D<float>(t, p.x)", "tex2D<float>(t, p.x, p.y)", "tex3D<float>(t, p.x, p.y, p.z)"]
LEVEL_LOOKUPS = [
    "tex1DLod<float>(t, p.y, p.x)",
    "tex2DLod<float>(t, p.y, p.y, p.x)",
    "tex3DLod<float>(t, p.y, p.y, p.y, p.x)",
]
PADDINGS = {"clamp": "edge", "wrap": "wrap", "mirror": "symmetric", "border": "constant"}


def array_of(stream, image, channels=1, **options):
    shape = (image.shape[:-1] if channels > 1 else image.shape)[::-1]
    described = {"shape": shape, "format": image.dtype, "num_channels": channels, **options}
    array = stream.device.create_opaque_array(described)
    array.copy_from(image, stream=stream)
    return array


def texture_of(stream, image, channels=1, **options):
    resource = ResourceDescriptor.from_opaque_array(array_of(stream, image, channels))
    return stream.device.create_texture_object(resource=resource, options=options)


def mipmap_of(stream, axes, **options):
    """A texture whose three levels hold 0, 8 and 16."""
    described = {"shape": (4,) * axes, "format": "float32", "num_channels": 1, "num_levels": 3}
    mipmap = stream.device.create_mipmapped_array(described)
    for level in range(3):
        mipmap.get_level(level).copy_from(np.full(64, 8 * level, np.float32), stream=stream)
    options |= {"normalized_coords": True, "disable_trilinear_optimization": True}
    resource = ResourceDescriptor.from_mipmapped_array(mipmap)
    return stream.device.create_texture_object(resource=resource, options=options)


def blended(expected, span):
    """Exact on the CPU device. A GPU may be off by one step of a weight, between values `span` apart."""
    return pytest.approx(expected, rel=0, abs=0 if testing.backend() == "cpu" else span / 256)


def sampled(stream, texture, lookup, points, result="float", dtype=np.float32):
    points, channels = np.array(points, np.float32), 4 if result.endswith("4") else 1
    given, out = pinned(4 * len(points), np.float32), pinned(channels * len(points), dtype)
    given.reshape(-1, 4)[:, : points.shape[1]] = points
    config = LaunchConfig(grid=1, block=len(points))
    launch(stream, config, kernel(SAMPLE % (result, lookup)), texture, out, given)
    stream.sync()
    return out.tolist()


def blend(image, point):
    """Interpolates between the elements' centres, one axis after another."""
    for place in point[::-1] - 0.5:
        index, weight = int(np.floor(place)), place % 1
        image = image[index] * (1 - weight) + image[index + 1] * weight
    return image


@pytest.mark.parametrize(("axes", "mode"), list(itertools.product([1, 2, 3], PADDINGS)))
def test_filters_and_address_modes(stream, axes, mode):
    random = np.random.default_rng(axes)
    image = random.integers(0, 256, (2, 8, 4)[-axes:]).astype(np.float32)
    extents, padded = np.array(image.shape[::-1]), np.pad(image, 32, PADDINGS[mode])
    # Odd quarters of an element are exact as weights, and are on no edge between two.
    points = (random.integers(-3 * extents, 5 * extents, (100, axes)) * 2 + 1) / 4
    # A GPU may read a row as an image with one row, so the axes that are absent must have no border.
    modes = (mode,) * axes + ("clamp",) * (3 - axes)
    for filter_mode, expected in [
        ("point", [padded[tuple(np.floor(point[::-1]).astype(int) + 32)] for point in points]),
        ("linear", blended([blend(padded, point + 32) for point in points], 256)),
    ]:
        options = {"address_mode": modes, "filter_mode": filter_mode, "normalized_coords": True}
        texture = texture_of(stream, image, **options)
        assert sampled(stream, texture, LOOKUPS[axes - 1], points / extents) == expected


@pytest.mark.parametrize(("mode", "expected"), [("clamp", [1, 4, 1, 4]), ("border", [0] * 4)])
def test_far_coordinates_read_the_edge(stream, mode, expected):
    image = np.array([[1, 2], [3, 4]], np.float32)
    points = [[far, far] for far in (-1e6, 1e6, -3e38, 3e38)]
    for filter_mode in ["point", "linear"]:
        texture = texture_of(stream, image, address_mode=mode, filter_mode=filter_mode)
        assert sampled(stream, texture, LOOKUPS[1], points) == expected


@pytest.mark.cpu_device
@pytest.mark.parametrize(("mode", "filter_mode"), list(itertools.product(PADDINGS, ["point", "linear"])))
def test_any_coordinate_and_level_reads_from_the_texture(stream, mode, filter_mode):
    points = list(itertools.product([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -1e-45, 1.999], repeat=2))
    filters = {"address_mode": mode, "filter_mode": filter_mode, "mipmap_filter_mode": filter_mode}
    for bias, highest in [(0, 99), (np.inf, np.inf), (np.nan, np.nan)]:
        texture = mipmap_of(stream, 3, mipmap_level_bias=bias, max_mipmap_level_clamp=highest, **filters)
        assert all(0 <= value <= 16 for value in sampled(stream, texture, LEVEL_LOOKUPS[2], points))


def test_weights_are_in_steps_of_one_in_256(stream):
    texture = texture_of(stream, np.array([0, 256], np.float32), filter_mode="linear")
    found = sampled(stream, texture, LOOKUPS[0], 0.5 + np.array([[77.2], [77.8]]) / 256)
    assert found == pytest.approx([77, 78], abs=0.05)


def test_a_border_needs_no_normalized_coordinates(stream):
    texture = texture_of(stream, np.ones(2, np.float32), address_mode="border", border_color=(5, 5, 5, 5))
    assert sampled(stream, texture, LOOKUPS[0], [[-0.5], [0.5], [2.5]]) == [5, 1, 5]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32"])
def test_integers_are_read_as_they_are_or_scaled(stream, dtype):
    limits = np.iinfo(dtype)
    element = np.array([[limits.min, limits.max, 0, 100]], dtype)
    result, wide = ("uint4", np.uint32) if limits.min == 0 else ("int4", np.int32)
    found = sampled(stream, texture_of(stream, element, 4), f"tex1D<{result}>(t, p.x)", [[0.5]], result, wide)
    assert found == element[0].tolist()
    if limits.bits < 32:
        texture = texture_of(stream, element, 4, read_mode="normalized_float")
        found = sampled(stream, texture, "tex1D<float4>(t, p.x)", [[0.5]], "float4")
        assert found == pytest.approx(np.maximum(element[0] / limits.max, -1), abs=1e-4)


def test_halves_and_srgb_are_converted(stream):
    halves = texture_of(stream, np.array([1.5, -2], np.float16))
    assert sampled(stream, halves, LOOKUPS[0], [[0.5], [1.5]]) == [1.5, -2]
    colour = np.array([[5, 128, 255, 128]], np.uint8)
    texture = texture_of(stream, colour, 4, read_mode="normalized_float", srgb=True)
    found = sampled(stream, texture, "tex1D<float4>(t, p.x)", [[0.5]], "float4")
    assert found == pytest.approx([0.0015, 0.2159, 1, 0.502], abs=4e-3)


def test_a_buffer_reads_as_zeros_past_its_ends(device, stream):
    buffer = device.allocate(512, stream=stream)
    buffer.copy_from(np.arange(1, 129, dtype=np.float32), stream=stream)
    resource = ResourceDescriptor.from_linear(buffer, format="float32", num_channels=1, size_bytes=256)
    texture = device.create_texture_object(resource=resource)
    assert sampled(stream, texture, "tex1Dfetch<float>(t, p.x)", [[-1], [0], [63], [64]]) == [0, 1, 64, 0]


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(("mode", "expected"), [("point", [0, 0, 8, 8]), ("linear", [0, 2, 6, 8])])
def test_levels_are_picked_or_blended_within_their_range(stream, axes, mode, expected):
    texture = mipmap_of(stream, axes, mipmap_filter_mode=mode, max_mipmap_level_clamp=1)
    found = sampled(stream, texture, LEVEL_LOOKUPS[axes - 1], [[-1], [0.25], [0.75], [2]])
    assert found == blended(expected, 16)


def test_a_level_is_biased_and_then_clamped(stream):
    texture = mipmap_of(stream, 2, mipmap_level_bias=1, min_mipmap_level_clamp=1, max_mipmap_level_clamp=2)
    assert sampled(stream, texture, LEVEL_LOOKUPS[1], [[-1], [0], [1], [2]]) == [8, 8, 16, 16]


def test_every_element_is_resident(stream):
    lookup = (
        "[&] { bool found = false; float x = tex2D<float>(t, p.x, p.y, &found); return found ? x : 0; }()"
    )
    assert sampled(stream, texture_of(stream, np.full((2, 2), 3, np.float32)), lookup, [[1, 1]]) == [3]


@pytest.mark.cpu_device
def test_anisotropy_is_ignored_and_absent_channels_are_zeros(stream):
    texture = texture_of(stream, np.array([[2, 4]], np.float32), filter_mode="linear", max_anisotropy=16)
    assert sampled(stream, texture, "tex2D<float4>(t, p.x, p.y)", [[1, 0.5]], "float4") == [3, 0, 0, 0]


def test_each_thread_may_have_its_own_texture(stream):
    source = """extern "C" __global__ void k(const cudaTextureObject_t *all, float *out) {
        out[threadIdx.x] = tex1D<float>(all[threadIdx.x % 3], 0.5f);
    }"""
    textures = [texture_of(stream, np.array([value], np.float32)) for value in (4, 5, 6)]
    handles, out = pinned(3, np.uint64), pinned(6, np.float32)
    handles[:] = [texture.handle for texture in textures]
    launch(stream, LaunchConfig(grid=1, block=6), kernel(source), handles, out)
    stream.sync()
    assert out.tolist() == [4, 5, 6] * 2


def surface_of(stream, image, channels=1):
    array = array_of(stream, image, channels, is_surface_load_store=True)
    return array, stream.device.create_surface_object(resource=ResourceDescriptor.from_opaque_array(array))


@pytest.mark.parametrize(
    ("element", "dtype", "channels"), [("char", "i1", 1), ("ushort2", "u2", 2), ("float4", "f4", 4)]
)
def test_a_volume_is_reversed_through_two_surfaces(stream, element, dtype, channels):
    source = f"""extern "C" __global__ void k(cudaSurfaceObject_t to, cudaSurfaceObject_t from) {{
        int x = threadIdx.x, y = threadIdx.y, z = threadIdx.z, size = sizeof({element});
        surf3Dwrite(surf3Dread<{element}>(from, x * size, y, z), to, (3 - x) * size, 2 - y, 1 - z);
    }}"""
    volume = np.arange(-9, 24 * channels - 9).astype(dtype).reshape(2, 3, 4, channels).squeeze()
    (array, to), (_, origin) = (surface_of(stream, each, channels) for each in (volume * 0, volume))
    launch(stream, LaunchConfig(grid=1, block=(4, 3, 2)), kernel(source), to, origin)
    assert array.copy_to(volume * 0, stream=stream).tolist() == volume[::-1, ::-1, ::-1].tolist()


def test_accesses_outside_a_surface_are_clamped_or_do_nothing(stream):
    source = """extern "C" __global__ void k(cudaSurfaceObject_t s, int *out) {
        surf2Dwrite(9, s, 8, 0, cudaBoundaryModeZero);
        out[0] = surf2Dread<int>(s, 8, 0, cudaBoundaryModeZero);
        out[1] = surf2Dread<int>(s, -4, 5, cudaBoundaryModeClamp);
        surf2Dwrite(8, s, 40, -1, cudaBoundaryModeClamp);
    }"""
    image, out = np.array([[1, 2], [3, 4]], np.int32), pinned(2, np.int32)
    array, surface = surface_of(stream, image)
    launch(stream, ONE, kernel(source), surface, out)
    assert (array.copy_to(image * 0, stream=stream).tolist(), out.tolist()) == ([[1, 8], [3, 4]], [0, 3])


def test_a_row_is_written_through_a_surface(stream):
    source = """extern "C" __global__ void k(cudaSurfaceObject_t s) {
        int x = threadIdx.x * 8;
        if (x != 8) surf1Dwrite(surf1Dread<long long>(s, x) << 32, s, x);
    }"""
    row = np.array([[1, 0], [2, 0], [3, 0]], np.int32)
    array, surface = surface_of(stream, row, 2)
    launch(stream, LaunchConfig(grid=1, block=3), kernel(source), surface)
    assert array.copy_to(row * 0, stream=stream).tolist() == [[0, 1], [2, 0], [0, 3]]


def test_an_access_may_span_elements_in_rows_of_any_width(stream):
    source = """extern "C" __global__ void k(cudaSurfaceObject_t s) { surf2Dwrite(0x04030201, s, 0, 1); }"""
    image = np.zeros((2, 5), np.uint8)
    array, surface = surface_of(stream, image)
    launch(stream, ONE, kernel(source), surface)
    assert array.copy_to(image, stream=stream).tolist() == [[0] * 5, [1, 2, 3, 4, 0]]


@pytest.mark.cpu_device
def test_a_kernel_sees_its_own_writes_however_far_it_aims(stream):
    source = """extern "C" __global__ void k(cudaSurfaceObject_t s, int *out, int low, int high) {
        surf3Dwrite(7, s, high, high, high, cudaBoundaryModeClamp);
        surf3Dwrite(8, s, low, low, low, cudaBoundaryModeZero);
        out[0] = surf2Dread<int>(s, 0, 1);
        out[1] = surf3Dread<int>(s, low, low, low, cudaBoundaryModeClamp);
        out[2] = surf2Dread<int>(s, 4, 0, cudaBoundaryModeZero);
    }"""
    surface, out = surface_of(stream, np.ones((2, 6), np.uint8))[1], pinned(3, np.int32)
    launch(stream, ONE, kernel(source), surface, out, -(2**31), 2**31 - 4)
    stream.sync()
    assert out.tolist() == [7, 0x01010101, 0]


@pytest.mark.cpu_device
def test_a_buffer_takes_no_coordinates(device, stream):
    buffer = device.allocate(512, stream=stream)
    resource = ResourceDescriptor.from_linear(buffer, format="float32", num_channels=1)
    with pytest.raises(CUDAError, match=r"LAUNCH_FAILED.*only read with tex1Dfetch"):
        sampled(stream, device.create_texture_object(resource=resource), LOOKUPS[0], [[0.5]])


@pytest.mark.cpu_device
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("surf2Dwrite(1, s, 8, 1)", "ILLEGAL_ADDRESS: a 4-byte write is out of bounds: byte 8 of row 1"),
        ("*out = surf2Dread<int>(s, 1, 0)", "MISALIGNED_ADDRESS: a 4-byte read is misaligned"),
        ("*out = tex2D<int>(s, 0, 0)", "ILLEGAL_ADDRESS: .* is not a live texture object"),
        ("*out = tex2D<int>(closed, 0, 0)", "ILLEGAL_ADDRESS: .* is not a live texture object"),
        ("surf2Dwrite(1, closed, 0, 0)", "ILLEGAL_ADDRESS: .* is not a live surface object"),
    ],
)
def test_mistakes_are_faults(stream, statement, message):
    image = np.zeros((2, 2), np.int32)
    with texture_of(stream, image) as texture:
        closed = texture.handle
    source = f'extern "C" __global__ void k(size_t s, size_t closed, int *out) {{ {statement}; }}'
    launch(stream, ONE, kernel(source), surface_of(stream, image)[1], closed, pinned(1, np.int32))
    with pytest.raises(CUDAError, match=message):
        stream.sync()


@pytest.mark.cpu_device
def test_an_array_that_was_never_written_is_uninitialised():
    script = """
        from cupria.core import *
        from cupria.core.texture import ResourceDescriptor
        source = 'extern "C" __global__ void k(size_t t, int *out) { *out = tex1D<int>(t, 0); }'
        device, stream = Device(), Device().create_stream()
        array = device.create_opaque_array({"shape": (4,), "format": "int32", "num_channels": 1})
        texture = device.create_texture_object(resource=ResourceDescriptor.from_opaque_array(array))
        kernel = Program(source, "c++").compile("cubin").get_kernel("k")
        launch(stream, LaunchConfig(grid=1, block=1), kernel, texture, device.allocate(4, stream=stream))
        stream.sync()
    """
    assert "a read of uninitialised memory" in run_script(script, CUPRIA_CPU_CHECK="race").stderr


@pytest.mark.gpu
def test_a_linear_texture_may_be_as_long_as_the_driver_allows(device, stream):
    byte = driver.CUarray_format.CU_AD_FORMAT_UNSIGNED_INT8
    _, most = driver.cuDeviceGetTexture1DLinearMaxWidth(byte, 1, device.device_id)
    buffer, out = device.allocate(most + 1, stream=stream), pinned(1, np.int32)
    buffer[most - 1 :].fill(7, stream=stream)
    longest = ResourceDescriptor.from_linear(buffer, format="uint8", num_channels=1, size_bytes=most)
    fetch = kernel("""extern "C" __global__ void k(cudaTextureObject_t t, int *out, int i) {
        *out = tex1Dfetch<unsigned char>(t, i);
    }""")
    launch(stream, ONE, fetch, device.create_texture_object(resource=longest), out, most - 1)
    stream.sync()
    assert out[0] == 7
    with pytest.raises(CUDAError, match="limit"):
        device.create_texture_object(
            resource=ResourceDescriptor.from_linear(buffer, format="uint8", num_channels=1)
        )
