// The runtime's calls for arrays, textures and surfaces.
#include <cuda_fp16.h>
#include "show.h"

__global__ void sample(float* out, cudaTextureObject_t texture, float x, float y) { *out = tex2D<float>(texture, x, y); }
__global__ void sample_3d(float* out, cudaTextureObject_t texture) { *out = tex3D<float>(texture, 1.5f, 0.5f, 1.5f); }
__global__ void sample_level(float* out, cudaTextureObject_t texture) { *out = tex2DLod<float>(texture, 0.25f, 0.25f, 1); }
__global__ void fetch(float* out, cudaTextureObject_t texture) { *out = tex1Dfetch<uchar4>(texture, 1).y; }
__global__ void fetch_scaled(float* out, cudaTextureObject_t texture) { *out = tex1Dfetch<float4>(texture, 1).w; }
__global__ void draw(cudaSurfaceObject_t surface) { surf2Dwrite(99.f, surface, 4, 2); }

int main() {
    float host[24], back[24] = {}, *out;
    for (int i = 0; i < 24; i++) host[i] = i;
    cudaMalloc(&out, 4);
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>(), seen;
    cudaChannelFormatDesc three = cudaCreateChannelDesc(8, 8, 8, 0, cudaChannelFormatKindUnsigned);
    cudaChannelFormatDesc uneven = cudaCreateChannelDesc(8, 16, 0, 0, cudaChannelFormatKindSigned);
    cudaChannelFormatDesc halves = cudaCreateChannelDescHalf2();
    cudaArray_t array, other, volume;
    cudaExtent extent;
    unsigned flags;
    SHOW(cudaMallocArray(&array, &three, 4, 6));
    SHOW(cudaMallocArray(&array, &uneven, 4, 6));
    SHOW(cudaMallocArray(&array, &format, 0, 6));
    SHOW(cudaMallocArray(&array, &format, 1 << 20, 6));
    SHOW(cudaMallocArray(&array, nullptr, 4, 6));
    SHOW(cudaMallocArray(&array, &halves, 4));
    SHOW(cudaArrayGetInfo(&seen, &extent, &flags, array)); VALUE(seen.y); VALUE(seen.z); VALUE(seen.f); VALUE(extent.height);
    SHOW(cudaFreeArray(array));
    SHOW(cudaFreeArray(nullptr));
    SHOW(cudaMallocArray(&array, &format, 4, 6, cudaArraySurfaceLoadStore));
    SHOW(cudaMallocArray(&other, &format, 4, 6));
    SHOW(cudaArrayGetInfo(nullptr, &extent, &flags, array)); VALUE(extent.width); VALUE(extent.depth); VALUE(flags);
    SHOW(cudaGetChannelDesc(&seen, array)); VALUE(seen.x);
    SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 16, 16, 6, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2DToArray(array, 0, 1, host, 16, 16, 6, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 8, 16, 6, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 16, 16, 6, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy2DToArray(nullptr, 0, 0, host, 16, 16, 6, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2DArrayToArray(other, 0, 0, array, 0, 0, 16, 6));
    SHOW(cudaMemcpy2DFromArray(back, 8, other, 4, 1, 8, 2, cudaMemcpyDeviceToHost)); VALUE(back[3]);
    SHOW(cudaMemcpy2DFromArray(back, 8, other, 4, 1, 8, 2, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpyToArray(other, 8, 0, host, 44, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpyFromArray(back, other, 4, 0, 52, cudaMemcpyDeviceToHost)); VALUE(back[0]); VALUE(back[11]); VALUE(back[12]);

    cudaResourceDesc resource{}, resource_seen;
    cudaTextureDesc sampling{}, sampling_seen;
    cudaTextureObject_t texture;
    resource.resType = cudaResourceTypeArray, resource.res.array.array = array;
    sampling.filterMode = cudaFilterModeLinear, sampling.addressMode[0] = sampling.addressMode[1] = cudaAddressModeClamp;
    SHOW(cudaCreateTextureObject(&texture, nullptr, &sampling, nullptr));
    SHOW(cudaCreateTextureObject(&texture, &resource, nullptr, nullptr));
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    LAUNCH(sample<<<1, 1>>>(out, texture, 1.f, 2.5f)); VALUE(on_device(out));
    SHOW(cudaGetTextureObjectResourceDesc(&resource_seen, texture)); VALUE(resource_seen.res.array.array == array);
    SHOW(cudaGetTextureObjectTextureDesc(&sampling_seen, texture));
    VALUE(sampling_seen.filterMode); VALUE(sampling_seen.readMode); VALUE(sampling_seen.addressMode[1]);
    SHOW(cudaDestroyTextureObject(texture));
    SHOW(cudaDestroyTextureObject(0));
    sampling.readMode = cudaReadModeNormalizedFloat;
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));

    cudaSurfaceObject_t surface;
    SHOW(cudaCreateSurfaceObject(&surface, &resource));
    LAUNCH(draw<<<1, 1>>>(surface));
    SHOW(cudaMemcpy2DFromArrayAsync(back, 16, array, 0, 0, 16, 6, cudaMemcpyDeviceToHost)); cudaDeviceSynchronize(); VALUE(back[9]);
    SHOW(cudaGetSurfaceObjectResourceDesc(&resource_seen, surface)); VALUE(resource_seen.resType);
    SHOW(cudaDestroySurfaceObject(surface));

    unsigned char bytes[8] = {0, 1, 2, 3, 4, 5, 6, 255}, *linear;
    cudaMalloc(&linear, 4096), cudaMemset(linear, 0, 4096), cudaMemcpy(linear, bytes, 8, cudaMemcpyHostToDevice);
    resource = {}, sampling = {};
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {linear, cudaCreateChannelDesc<uchar4>(), 8};
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    LAUNCH(fetch<<<1, 1>>>(out, texture)); VALUE(on_device(out));
    SHOW(cudaGetTextureObjectResourceDesc(&resource_seen, texture));
    VALUE(resource_seen.res.linear.desc.w); VALUE(resource_seen.res.linear.sizeInBytes);
    sampling.readMode = cudaReadModeNormalizedFloat;
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    LAUNCH(fetch_scaled<<<1, 1>>>(out, texture)); VALUE(on_device(out));
    SHOW(cudaGetTextureObjectTextureDesc(&sampling_seen, texture)); VALUE(sampling_seen.readMode);
    SHOW(cudaCreateSurfaceObject(&surface, &resource));
    resource.resType = cudaResourceTypePitch2D;
    resource.res.pitch2D = {linear, cudaCreateChannelDesc<uchar4>(), 2, 2, 512};
    sampling.readMode = cudaReadModeElementType, sampling.filterMode = cudaFilterModeLinear;
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    resource.res.pitch2D.desc = format, sampling = {};
    cudaMemcpy2D(linear, 512, host, 8, 8, 2, cudaMemcpyHostToDevice);
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    LAUNCH(sample<<<1, 1>>>(out, texture, 1.5f, 1.5f)); VALUE(on_device(out));

    cudaMemcpy3DParms copy{};
    copy.extent = make_cudaExtent(4, 3, 2), copy.srcPtr = make_cudaPitchedPtr(host, 16, 4, 3), copy.kind = cudaMemcpyHostToDevice;
    SHOW(cudaMalloc3DArray(&volume, &format, copy.extent));
    copy.dstArray = volume;
    SHOW(cudaMemcpy3D(&copy));
    copy.dstPtr.ptr = linear;
    SHOW(cudaMemcpy3D(&copy));
    resource = {}, resource.res.array.array = volume;
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    LAUNCH(sample_3d<<<1, 1>>>(out, texture)); VALUE(on_device(out));

    cudaMipmappedArray_t mipmap;
    SHOW(cudaMallocMipmappedArray(&mipmap, &format, make_cudaExtent(4, 4, 0), 2));
    SHOW(cudaGetMipmappedArrayLevel(&other, mipmap, 5));
    SHOW(cudaGetMipmappedArrayLevel(&other, mipmap, 1));
    SHOW(cudaMemcpy2DToArrayAsync(other, 0, 0, host + 7, 8, 8, 2, cudaMemcpyHostToDevice));
    resource.resType = cudaResourceTypeMipmappedArray, resource.res.mipmap.mipmap = mipmap;
    sampling.normalizedCoords = 1, sampling.maxMipmapLevelClamp = 1;
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    LAUNCH(sample_level<<<1, 1>>>(out, texture)); VALUE(on_device(out));
    SHOW(cudaFreeMipmappedArray(mipmap));
}
