"""Arrays, textures and surfaces through `cupria.bindings.driver`, on a GPU and on the CPU device alike."""

import numpy as np
import pytest
from helpers.driver_calls import HOST, error, ok, struct
from helpers.support import ONE, kernel, pinned

from cupria import testing
from cupria.bindings import driver as cu
from cupria.core import CUDAError, launch

pytestmark = pytest.mark.usefixtures("device")

ARRAY, U16 = cu.CUmemorytype.CU_MEMORYTYPE_ARRAY, cu.CUarray_format.CU_AD_FORMAT_UNSIGNED_INT16


def shaped(width, height=0, depth=0, **fields):
    fields = {"Format": U16, "NumChannels": 1} | fields
    return struct(cu.CUDA_ARRAY3D_DESCRIPTOR, Width=width, Height=height, Depth=depth, **fields)


def resource_of(array):
    resource = struct(cu.CUDA_RESOURCE_DESC, resType=cu.CUresourcetype.CU_RESOURCE_TYPE_ARRAY)
    resource.res.array.hArray = array
    return resource


def test_a_box_is_copied_out_of_an_array(own):
    array, source = own(cu.cuArray3DCreate(shaped(4, 3, 2)), cu.cuArrayDestroy), np.arange(24, dtype="u2")
    whole = {"WidthInBytes": 8, "Height": 3, "Depth": 2, "dstMemoryType": ARRAY, "dstArray": array}
    host = {"srcMemoryType": HOST, "srcHost": source.ctypes.data, "srcPitch": 8, "srcHeight": 3}
    ok(cu.cuMemcpy3D(struct(cu.CUDA_MEMCPY3D, **whole, **host)))
    out = np.zeros((2, 2), "u2")
    box = {"WidthInBytes": 4, "Height": 2, "Depth": 1, "srcXInBytes": 2, "srcY": 1, "srcZ": 1}
    host = {"dstMemoryType": HOST, "dstHost": out.ctypes.data, "dstPitch": 4, "dstHeight": 2}
    copy = struct(cu.CUDA_MEMCPY3D, srcMemoryType=ARRAY, srcArray=array, **box, **host)
    ok(cu.cuMemcpy3D(copy))
    assert out.tolist() == source.reshape(2, 3, 4)[1, 1:, 1:3].tolist()
    graph = own(cu.cuGraphCreate(0), cu.cuGraphDestroy)
    node = ok(cu.cuGraphAddMemcpyNode(graph, [], 0, copy, ok(cu.cuCtxGetCurrent())))
    found = ok(cu.cuGraphMemcpyNodeGetParams(node))
    assert (int(found.srcArray), found.srcXInBytes, found.srcY, found.srcZ) == (int(array), 2, 1, 1)
    copy.srcY = 2
    assert error(cu.cuMemcpy3D(copy)) == "INVALID_VALUE"


def test_a_row_passes_through_arrays_and_memory(own):
    description = struct(cu.CUDA_ARRAY_DESCRIPTOR, Width=4, Format=U16, NumChannels=1)
    first, second = (own(cu.cuArrayCreate(description), cu.cuArrayDestroy) for _ in range(2))
    memory, out = own(cu.cuMemAlloc(8), cu.cuMemFree), np.zeros(2, "u2")
    ok(cu.cuMemcpyHtoA(first, 0, np.arange(4, dtype="u2"), 8))
    ok(cu.cuMemcpyAtoD(memory, first, 2, 6))
    ok(cu.cuMemcpyDtoA(first, 0, memory, 6))
    ok(cu.cuMemcpyAtoA(second, 4, first, 2, 4))
    ok(cu.cuMemcpyAtoH(out, second, 4, 4))
    assert (out.tolist(), ok(cu.cuArrayGetDescriptor(second)).Width) == ([2, 3], 4)


def test_a_mipmap_has_no_more_levels_than_its_shape_allows(own):
    mipmap = own(cu.cuMipmappedArrayCreate(shaped(9, 2), 99), cu.cuMipmappedArrayDestroy)
    levels = [ok(cu.cuArray3DGetDescriptor(ok(cu.cuMipmappedArrayGetLevel(mipmap, n)))) for n in range(4)]
    assert [(level.Width, level.Height) for level in levels] == [(9, 2), (4, 1), (2, 1), (1, 1)]
    assert error(cu.cuMipmappedArrayGetLevel(mipmap, 4)) == "INVALID_VALUE"


def test_bad_shapes_are_refused():
    for description in [shaped(0), shaped(4, 0, 4), shaped(4, 1 << 20), shaped(4, NumChannels=3)]:
        assert error(cu.cuArray3DCreate(description)) == "INVALID_VALUE"


def test_objects_give_back_their_descriptions(own):
    array = own(cu.cuArray3DCreate(shaped(4, 4, Flags=cu.CUDA_ARRAY3D_SURFACE_LDST)), cu.cuArrayDestroy)
    sampling = struct(cu.CUDA_TEXTURE_DESC, flags=cu.CU_TRSF_NORMALIZED_COORDINATES)
    texture = own(cu.cuTexObjectCreate(resource_of(array), sampling, None), cu.cuTexObjectDestroy)
    surface = own(cu.cuSurfObjectCreate(resource_of(array)), cu.cuSurfObjectDestroy)
    assert ok(cu.cuTexObjectGetTextureDesc(texture)).flags == sampling.flags
    for found in [cu.cuTexObjectGetResourceDesc(texture), cu.cuSurfObjectGetResourceDesc(surface)]:
        assert int(ok(found).res.array.hArray) == int(array)


@pytest.mark.cpu_device
def test_stale_handles_and_what_the_cpu_device_lacks_are_refused(own):
    array, mipmap = ok(cu.cuArray3DCreate(shaped(4))), ok(cu.cuMipmappedArrayCreate(shaped(4), 2))
    level = ok(cu.cuMipmappedArrayGetLevel(mipmap, 1))
    assert error(cu.cuSurfObjectCreate(resource_of(array))) == "INVALID_VALUE"
    assert error(cu.cuArrayDestroy(level)) == "INVALID_HANDLE"
    ok(cu.cuArrayDestroy(array))
    ok(cu.cuMipmappedArrayDestroy(mipmap))
    assert [error(cu.cuArray3DGetDescriptor(gone)) for gone in (array, level)] == ["INVALID_HANDLE"] * 2
    assert error(cu.cuTexObjectCreate(resource_of(array), cu.CUDA_TEXTURE_DESC(), None)) == "INVALID_VALUE"
    for kind in ["LAYERED", "CUBEMAP", "SPARSE", "TEXTURE_GATHER"]:
        flag = getattr(cu, f"CUDA_ARRAY3D_{kind}")
        assert error(cu.cuArray3DCreate(shaped(4, 4, 6, Flags=flag))) == "NOT_SUPPORTED"
    compressed = shaped(4, 4, Format=cu.CUarray_format.CU_AD_FORMAT_BC1_UNORM, NumChannels=4)
    assert error(cu.cuArray3DCreate(compressed)) == "NOT_SUPPORTED"
    resource = resource_of(own(cu.cuArray3DCreate(shaped(4)), cu.cuArrayDestroy))
    viewed = cu.cuTexObjectCreate(resource, cu.CUDA_TEXTURE_DESC(), cu.CUDA_RESOURCE_VIEW_DESC())
    assert error(viewed) == "NOT_SUPPORTED"


@pytest.mark.cpu_device
def test_reading_a_destroyed_array_is_a_fault(own, stream):
    array = ok(cu.cuArray3DCreate(shaped(4)))
    made = cu.cuTexObjectCreate(resource_of(array), cu.CUDA_TEXTURE_DESC(), None)
    texture = own(made, cu.cuTexObjectDestroy)
    ok(cu.cuArrayDestroy(array))
    own(cu.cuArray3DCreate(shaped(4)), cu.cuArrayDestroy)
    source = 'extern "C" __global__ void k(size_t t, float *out) { *out = tex1D<float>(t, 0); }'
    launch(stream, ONE, kernel(source), int(texture), pinned(1, np.float32))
    with pytest.raises(CUDAError, match=r"ILLEGAL_ADDRESS.*freed"):
        stream.sync()
    testing.clear_fault()
