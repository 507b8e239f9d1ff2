"""Arrays, textures and surfaces, on a GPU and on the CPU device alike."""

import dataclasses

import numpy as np
import pytest
from helpers.images import IMAGE, PAINT
from helpers.support import ONE, held_back, kernel, pinned

from cupria.bindings import driver
from cupria.core import CUDAError, CUDAWarning, Program, ProgramOptions, launch, texture
from cupria.core.texture import (
    MipmappedArrayOptions,
    OpaqueArrayOptions,
    ResourceDescriptor,
    TextureObjectOptions,
)
from cupria.core.typing import AddressModeType, ArrayFormatType, FilterModeType

SAMPLE = """extern "C" __global__ void k(cudaTextureObject_t t, float *out, float x, float y, float z) {
    *out = %s;
}"""
FETCH_1D = SAMPLE % "tex1Dfetch<int>(t, (int)x)"
FETCH_2D = SAMPLE % "tex2D<float>(t, x, y)"
FETCH_3D = SAMPLE % "tex3D<float>(t, x, y, z)"
FETCH_LEVEL = SAMPLE % "tex2DLod<float>(t, x, y, z)"


def array_of(stream, image):
    array = stream.device.create_opaque_array(OpaqueArrayOptions(image.shape[::-1], image.dtype, 1))
    array.copy_from(image, stream=stream)
    return array


def texture_of(stream, image, **options):
    with array_of(stream, image) as array:
        return stream.device.create_texture_object(
            resource=ResourceDescriptor.from_opaque_array(array), options=options
        )


def sample(stream, source, sampled, x, y=0, z=0):
    out = pinned(1, np.float32)
    launch(stream, ONE, kernel(source), sampled, out, x, y, z)
    stream.sync()
    return out[0]


@pytest.mark.parametrize("source", [FETCH_1D, FETCH_2D, FETCH_3D, FETCH_LEVEL, PAINT], ids=range(5))
def test_the_kernels_take_a_handle(device, source):
    code = Program(source, "c++", ProgramOptions(arch="sm_90")).compile("cubin")
    assert code.list_kernels()[0].parameters[0].size == 8


@pytest.mark.parametrize("shape", [(5,), (5, 3), (5, 3, 2)])
def test_an_array_gives_back_what_was_copied_in(device, stream, shape):
    array = device.create_opaque_array(OpaqueArrayOptions(shape, "uint16", 2))
    data = np.arange(np.prod(shape) * 2, dtype=np.uint16)
    assert (array.shape, array.element_bytes, array.size_bytes) == (shape, 4, data.nbytes)
    array.copy_from(data.tobytes(), stream=stream)
    buffer = array.copy_to(device.allocate(data.nbytes, stream=stream), stream=stream)
    array.copy_from(np.zeros_like(data), stream=stream)
    array.copy_from(buffer, stream=stream)
    assert array.copy_to(np.zeros_like(data), stream=stream).tolist() == data.tolist()
    with pytest.raises(ValueError, match="smaller than the array"):
        array.copy_from(data[1:], stream=stream)
    with pytest.raises(BufferError, match="read-only"):
        array.copy_to(data.tobytes(), stream=stream)


def test_a_texture_filters_and_has_edges(stream):
    assert sample(stream, FETCH_2D, texture_of(stream, IMAGE), 2.5, 1.5) == 6
    assert sample(stream, FETCH_2D, texture_of(stream, IMAGE, filter_mode="linear"), 1, 1) == 2.5
    assert sample(stream, FETCH_2D, texture_of(stream, IMAGE), 9, 0.5) == 3
    wrapped = texture_of(stream, IMAGE, address_mode="wrap", normalized_coords=True)
    assert sample(stream, FETCH_2D, wrapped, 1.375, 0.25) == 1
    bordered = texture_of(
        stream, IMAGE, address_mode="border", border_color=(9, 9, 9, 9), normalized_coords=True
    )
    assert sample(stream, FETCH_2D, bordered, 2, 2) == 9
    assert sample(stream, FETCH_3D, texture_of(stream, IMAGE.reshape(2, 2, 2)), 0.5, 1.5, 1.5) == 6
    scaled = texture_of(stream, np.full((2, 2), 51, np.uint8), read_mode="normalized_float")
    assert sample(stream, FETCH_2D, scaled, 0.5, 0.5) == pytest.approx(0.2)
    with pytest.warns(CUDAWarning, match="does not wrap"):
        texture_of(stream, IMAGE, address_mode="wrap")


def test_a_texture_reads_a_buffer(device, stream):
    buffer = device.allocate(512, stream=stream)
    buffer.copy_from(np.arange(128, dtype=np.int32), stream=stream)
    linear = ResourceDescriptor.from_linear(buffer, format="int32", num_channels=1)
    assert sample(stream, FETCH_1D, device.create_texture_object(resource=linear), 77) == 77
    buffer.copy_from(np.arange(128, dtype=np.float32), stream=stream)
    rows = ResourceDescriptor.from_pitch2d(
        buffer, format="float32", num_channels=1, width=5, height=4, pitch_bytes=128
    )
    pitched = device.create_texture_object(resource=rows)
    buffer.close()
    assert sample(stream, FETCH_2D, pitched, 3.5, 2.5) == 67


def test_a_surface_writes_an_array(device, stream):
    array = device.create_opaque_array(OpaqueArrayOptions((4, 2), "float32", 1, is_surface_load_store=True))
    with device.create_surface_object(resource=ResourceDescriptor.from_opaque_array(array)) as surface:
        launch(stream, ONE, kernel(PAINT), surface, 4, 2)
    assert array.copy_to(np.zeros_like(IMAGE), stream=stream).tolist() == IMAGE.tolist()
    with pytest.raises(RuntimeError, match="SurfaceObject has been closed"):
        launch(stream, ONE, kernel(PAINT), surface, 4, 2)
    with pytest.raises(ValueError, match="is_surface_load_store"):
        device.create_surface_object(resource=ResourceDescriptor.from_opaque_array(array_of(stream, IMAGE)))


def test_a_mipmap_is_sampled_at_each_level(device, stream):
    mipmap = device.create_mipmapped_array(MipmappedArrayOptions((4, 2), "float32", 1, 3))
    levels = [mipmap.get_level(level) for level in range(3)]
    assert [level.shape for level in levels] == [(4, 2), (2, 1), (1, 1)]
    with pytest.raises(ValueError, match="num_levels"):
        mipmap.get_level(3)
    resource = ResourceDescriptor.from_mipmapped_array(mipmap)
    with pytest.raises(CUDAError, match="normalized coordinates"):
        device.create_texture_object(resource=resource)
    options = TextureObjectOptions(normalized_coords=True, max_mipmap_level_clamp=2)
    sampled = device.create_texture_object(resource=resource, options=options)
    mipmap.close()
    for value, level in enumerate(levels, 10):
        level.copy_from(np.full(level.shape, value, np.float32), stream=stream)
    assert [sample(stream, FETCH_LEVEL, sampled, 0.5, 0.5, level) for level in range(3)] == [10, 11, 12]


def test_a_texture_holds_its_memory_until_its_launch_is_over(stream):
    sampled, out = texture_of(stream, IMAGE), pinned(1, np.float32)
    assert sample(stream, FETCH_2D, sampled, 1.5, 0.5) == 1
    with held_back(stream):
        launch(stream, ONE, kernel(FETCH_2D), sampled, out, 3.5, 1.5, 0)
        sampled.close()
        assert (sampled.handle, out[0]) == (0, 0)
    stream.sync()
    assert out[0] == 7


def test_a_graph_keeps_the_bytes_that_it_copies_in_place(stream):
    array, source = array_of(stream, IMAGE), bytearray(IMAGE.nbytes)
    with stream.create_graph_builder() as builder:
        array.copy_from(source, stream=builder)
    with pytest.raises(BufferError):
        source.clear()


def test_graphs_hold_their_textures(stream):
    captured, by_hand, out = texture_of(stream, IMAGE), texture_of(stream, IMAGE * 2), pinned(2, np.float32)
    with stream.create_graph_builder() as builder:
        launch(builder, ONE, kernel(FETCH_2D), captured, out[:1], 3.5, 1.5, 0)
    builder.graph_definition.launch(ONE, kernel(FETCH_2D), by_hand, out[1:], 3.5, 1.5, 0)
    graph = builder.complete()
    for held in (captured, by_hand, builder):
        held.close()
    stream.sync()
    usurpers = [texture_of(stream, IMAGE * 0) for _ in range(2)]
    graph.launch(stream)
    stream.sync()
    assert (out.tolist(), len(usurpers)) == ([7, 14], 2)


def test_a_captured_copy_holds_its_array(device, stream):
    array, out = array_of(stream, IMAGE), pinned(8, np.float32)
    with stream.create_graph_builder() as builder:
        array.copy_to(out, stream=builder)
    array.close()
    stream.sync()
    builder.complete().launch(stream)
    stream.sync()
    assert out.tolist() == IMAGE.ravel().tolist()


def test_the_limits_are_those_of_the_device(device, stream):
    widest = device.properties.maximum_texture2d_width
    assert device.create_opaque_array(OpaqueArrayOptions((widest, 1), "uint8", 1)).size_bytes == widest
    with pytest.raises(CUDAError, match="exceeds the device's limit"):
        device.create_opaque_array(OpaqueArrayOptions((widest + 1, 1), "uint8", 1))
    buffer, texel = device.allocate(1024, stream=stream), {"format": "uint8", "num_channels": 1}
    bytes_format = driver.CUarray_format.CU_AD_FORMAT_UNSIGNED_INT8
    _, most = driver.cuDeviceGetTexture1DLinearMaxWidth(bytes_format, 1, device.device_id)
    too_wide = device.allocate(most + 1, stream=stream)
    for resource, message in [
        (ResourceDescriptor.from_linear(too_wide, **texel), rf"width \({too_wide.size}\) exceeds"),
        (ResourceDescriptor.from_linear(buffer[4:], **texel), "address must be a multiple"),
        (ResourceDescriptor.from_pitch2d(buffer, width=4, height=4, pitch_bytes=4, **texel), "pitch must"),
    ]:
        with pytest.raises(CUDAError, match=message):
            device.create_texture_object(resource=resource)


def test_options_are_dataclasses_of_enum_members():
    options = dataclasses.replace(OpaqueArrayOptions([4, 2], np.float16, 4), num_channels=2)
    assert dataclasses.astuple(options) == ((4, 2), "float16", 2, False)
    assert options.format is ArrayFormatType.FLOAT16
    sampling = TextureObjectOptions(filter_mode="linear")
    assert (sampling.address_mode.name, sampling.filter_mode.name) == (
        AddressModeType.CLAMP.name,
        FilterModeType.LINEAR.name,
    )
    for name in ["OpaqueArray", "MipmappedArray", "ResourceDescriptor", "SurfaceObject", "TextureObject"]:
        with pytest.raises(RuntimeError, match="cannot be instantiated directly"):
            getattr(texture, name)()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"shape": ()}, ValueError, "rank"),
        ({"shape": (1, 2, 3, 4)}, ValueError, "rank"),
        ({"shape": (4, -1)}, ValueError, r"shape\[1\] must be >= 1"),
        ({"shape": 4}, TypeError, "shape"),
        ({"format": np.float64}, ValueError, "invalid format"),
        ({"format": np.dtype(">f4")}, ValueError, "invalid format"),
        ({"format": None}, ValueError, "invalid format"),
        ({"num_channels": 3}, ValueError, "1, 2, or 4"),
        ({"num_channels": True}, ValueError, "1, 2, or 4"),
        ({"num_levels": 0}, ValueError, "num_levels must be >= 1"),
    ],
)
def test_bad_arrays_are_refused(device, change, error, message):
    options = {"shape": (4, 2), "format": "float32", "num_channels": 1} | change
    create = device.create_mipmapped_array if "num_levels" in change else device.create_opaque_array
    with pytest.raises(error, match=message):
        create(options)


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        ({"width": 33}, {}, ValueError, "at least a row's 132 bytes"),
        ({"height": 5}, {}, ValueError, "exceeds buffer.size"),
        ({"height": 0}, {}, ValueError, "height must be >= 1"),
        ({}, {"filter_mode": "linear"}, CUDAError, "only filtered linearly"),
        ({}, {"filter_mode": "cubic"}, ValueError, "invalid filter_mode"),
        ({}, {"read_mode": "normalized_float"}, CUDAError, "32-bit integers"),
        ({}, {"srgb": True}, CUDAError, "sRGB"),
        ({}, {"address_mode": ()}, ValueError, "1-3 entries"),
        ({}, {"address_mode": ("clamp", 1)}, ValueError, r"address_mode\[1\]"),
        ({}, {"address_mode": 1}, TypeError, "address_mode must be"),
        ({}, {"border_color": (1, 2)}, ValueError, "4 elements"),
        ({}, {"max_anisotropy": -1}, ValueError, "max_anisotropy must be >= 0"),
    ],
)
def test_bad_textures_are_refused(device, stream, change, options, error, message):
    image = {"format": "int32", "num_channels": 1, "width": 4, "height": 4, "pitch_bytes": 128} | change
    buffer = device.allocate(512, stream=stream)
    with pytest.raises(error, match=message):
        device.create_texture_object(
            resource=ResourceDescriptor.from_pitch2d(buffer, **image), options=options
        )


def test_bad_buffers_are_refused(device, stream):
    buffer, texel = device.allocate(512, stream=stream), {"format": "float32", "num_channels": 2}
    for size, message in [(520, "exceeds"), (0, "one element"), (12, "multiple of element size")]:
        with pytest.raises(ValueError, match=message):
            ResourceDescriptor.from_linear(buffer, size_bytes=size, **texel)
    resource = ResourceDescriptor.from_linear(buffer, **texel)
    assert (resource.kind, resource.source, resource.size_bytes, resource.width) == (
        "linear",
        buffer,
        512,
        None,
    )
    with pytest.raises(ValueError, match="array-backed"):
        device.create_surface_object(resource=resource)
    with pytest.raises(TypeError, match="expected a ResourceDescriptor"):
        device.create_texture_object(resource=buffer)
    buffer.close()
    with pytest.raises(RuntimeError, match="Buffer has been closed"):
        device.create_texture_object(resource=resource)
