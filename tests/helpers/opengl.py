"""A headless OpenGL context, through EGL."""

import ctypes
from ctypes import byref, c_int, c_ssize_t, c_uint, c_void_p

import pytest

EGL_PLATFORM_DEVICE, EGL_CUDA_DEVICE, EGL_OPENGL_API = 0x313F, 0x323A, 0x30A2
# A configuration for pixel buffers and desktop OpenGL.
EGL_WANTED = (c_int * 5)(0x3033, 1, 0x3040, 8, 0x3038)
GL_ARRAY_BUFFER, GL_DYNAMIC_DRAW, GL_TEXTURE_2D = 0x8892, 0x88E8, 0x0DE1
GL_R32F, GL_RED, GL_FLOAT = 0x822E, 0x1903, 0x1406


@pytest.fixture
def gl(device):
    """Calls a function of EGL or OpenGL by name, with a context current on the device."""
    try:
        find = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
    except OSError:
        pytest.skip("needs libEGL.so.1")
    find.restype = c_void_p

    def call(name, *arguments, result=c_uint):
        address = find(name.encode())
        if not address:
            pytest.skip(f"needs an EGL driver with {name}")
        return ctypes.CFUNCTYPE(result)(address)(*arguments)

    def is_ours(handle):
        ordinal = c_ssize_t(-1)
        call("eglQueryDeviceAttribEXT", c_void_p(handle), EGL_CUDA_DEVICE, byref(ordinal))
        return ordinal.value == device.device_id

    handles, count, config = (c_void_p * 32)(), c_int(), c_void_p()
    call("eglQueryDevicesEXT", 32, handles, byref(count))
    handle = next(filter(is_ours, handles[: count.value]), None)
    if handle is None:
        pytest.skip("needs NVIDIA's EGL driver for this device")
    display = c_void_p(
        call("eglGetPlatformDisplayEXT", EGL_PLATFORM_DEVICE, c_void_p(handle), None, result=c_void_p)
    )
    assert call("eglInitialize", display, None, None)
    assert call("eglBindAPI", EGL_OPENGL_API)
    assert call("eglChooseConfig", display, EGL_WANTED, byref(config), 1, byref(count))
    context = c_void_p(call("eglCreateContext", display, config, None, None, result=c_void_p))
    assert call("eglMakeCurrent", display, None, None, context)
    yield call
    call("eglMakeCurrent", display, None, None, None)
    call("eglDestroyContext", display, context)
