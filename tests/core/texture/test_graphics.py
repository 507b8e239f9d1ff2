"""OpenGL's buffers and images in CUDA, through a headless EGL context."""

import contextlib
from ctypes import byref, c_ssize_t, c_uint, c_void_p

import numpy as np
import pytest
from helpers.images import IMAGE, PAINT
from helpers.opengl import GL_ARRAY_BUFFER, GL_DYNAMIC_DRAW, GL_FLOAT, GL_R32F, GL_RED, GL_TEXTURE_2D
from helpers.support import ONE, kernel, read

from cupria.core import CUDAError, GraphicsResource, PreparedLaunch, launch
from cupria.core.graph import GraphDefinition
from cupria.core.texture import ResourceDescriptor
from cupria.core.utils import StridedMemoryView

DOUBLE = 'extern "C" __global__ void k(float *data, int n) { for (int i = 0; i < n; i++) data[i] *= 2; }'


def address(array):
    return c_void_p(array.ctypes.data)


@pytest.fixture
def vertices(gl):
    name = c_uint()
    gl("glGenBuffers", 1, byref(name))
    gl("glBindBuffer", GL_ARRAY_BUFFER, name)
    gl("glBufferData", GL_ARRAY_BUFFER, c_ssize_t(IMAGE.nbytes), address(IMAGE), GL_DYNAMIC_DRAW)
    assert gl("glGetError") == 0
    return name.value


def contents(gl):
    seen = np.zeros_like(IMAGE)
    gl("glGetBufferSubData", GL_ARRAY_BUFFER, c_ssize_t(0), c_ssize_t(seen.nbytes), address(seen))
    return seen.tolist()


@pytest.mark.gpu
def test_opengl_sees_what_a_kernel_wrote_to_its_buffer(gl, vertices, device, stream):
    with GraphicsResource.from_gl_buffer(vertices) as resource:
        with resource.map(stream=stream) as buffer:
            assert read(buffer[: IMAGE.nbytes], stream, np.float32) == IMAGE.ravel().tolist()
            # Neither a view that is still in scope nor work on another stream gets in the way.
            view = StridedMemoryView.from_buffer(buffer, (8,), dtype=np.float32)
            launch(device.create_stream(), ONE, kernel(DOUBLE), view, 8)
            with pytest.raises(RuntimeError, match="already mapped"):
                resource.map(stream=stream)
        assert not resource.is_mapped
        assert contents(gl) == (2 * IMAGE).tolist()
        buffer = resource.map(stream=stream)
        launch(stream, ONE, kernel(DOUBLE), buffer, 8)
        resource.unmap()
        assert buffer.is_closed
        assert contents(gl) == (4 * IMAGE).tolist()
        with pytest.raises(RuntimeError, match="not mapped"):
            resource.unmap()
    with pytest.raises(RuntimeError, match="has been closed"):
        resource.map(stream=stream)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_mapped_again", [False, True])
def test_what_was_made_of_a_mapping_is_refused_after_it(gl, vertices, device, stream, is_mapped_again):
    with GraphicsResource.from_gl_buffer(vertices) as resource:
        with resource.map(stream=stream) as buffer:
            view = StridedMemoryView.from_buffer(buffer, (8,), dtype=np.float32)
            prepared, definition = PreparedLaunch(stream, ONE, kernel(DOUBLE), view, 8), GraphDefinition()
            definition.launch(ONE, kernel(DOUBLE), view, 8)
            graph = definition.instantiate()
            graph.launch(device.create_stream())
        assert contents(gl) == (2 * IMAGE).tolist()
        with resource.map(stream=stream) if is_mapped_again else contextlib.nullcontext():
            for use in (
                lambda: launch(stream, ONE, kernel(DOUBLE), view, 8),
                lambda: view.copy_to(StridedMemoryView.from_any_interface(np.empty(8, np.float32)), stream),
                lambda: view.__dlpack__(stream=1),
                lambda: graph.launch(stream),
                prepared.launch,
            ):
                with pytest.raises(RuntimeError, match="has been unmapped"):
                    use()
        assert contents(gl) == (2 * IMAGE).tolist()


@pytest.mark.gpu
def test_a_resource_with_a_stream_is_mapped_in_a_with_block(gl, vertices, stream):
    with GraphicsResource.from_gl_buffer(vertices, flags="write_discard", stream=stream) as buffer:
        buffer[: IMAGE.nbytes].copy_from(-IMAGE, stream=stream)
    assert contents(gl) == (-IMAGE).tolist()


@pytest.mark.gpu
def test_opengl_sees_what_a_surface_wrote_to_its_image(gl, device, stream):
    name, seen = c_uint(), np.zeros_like(IMAGE)
    gl("glGenTextures", 1, byref(name))
    gl("glBindTexture", GL_TEXTURE_2D, name)
    gl("glTexStorage2D", GL_TEXTURE_2D, 1, GL_R32F, 4, 2)
    with GraphicsResource.from_gl_image(name.value, GL_TEXTURE_2D, flags=["surface_load_store"]) as resource:
        with pytest.raises(CUDAError, match="NOT_MAPPED_AS_POINTER"):
            resource.map(stream=stream)
        with resource.map_array(stream=stream) as array:
            assert (array.shape, array.format) == ((4, 2), "float32")
            surface = device.create_surface_object(resource=ResourceDescriptor.from_opaque_array(array))
            launch(stream, ONE, kernel(PAINT), surface, 4, 2)
            stream.sync()
        with surface, pytest.raises(RuntimeError, match="has been unmapped"):
            launch(stream, ONE, kernel(PAINT), surface, 4, 2)
        assert not resource.is_mapped
        gl("glGetTexImage", GL_TEXTURE_2D, 0, GL_RED, GL_FLOAT, address(seen))
    assert seen.tolist() == IMAGE.tolist()


def test_bad_registrations_are_refused(device):
    with pytest.raises(ValueError, match="Unknown register flag"):
        GraphicsResource.from_gl_buffer(1, flags="readonly")
    with pytest.raises(CUDAError, match="both read-only and overwritten"):
        GraphicsResource.from_gl_buffer(1, flags=("read_only", "write_discard"))
    with pytest.raises(CUDAError, match="0x8892 is not an OpenGL target"):
        GraphicsResource.from_gl_image(1, GL_ARRAY_BUFFER)


@pytest.mark.cpu_device
def test_the_cpu_device_says_that_it_has_none(device):
    with pytest.raises(NotImplementedError, match="OpenGL"):
        GraphicsResource.from_gl_buffer(1, flags="none")
