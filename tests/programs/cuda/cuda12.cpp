// The calls whose signatures or structs differ in CUDA 12. It is built with that version's headers.
#include <cstring>
#include "show.h"

struct Guarded { cudaPointerAttributes attributes; int after_attributes; cudaResourceDesc resource; int after_resource; };

int main() {
    int n, *managed;
    cudaDeviceProp prop;
    SHOW(cudaRuntimeGetVersion(&n)); VALUE(n / 1000);
    SHOW(cudaGetDeviceProperties(&prop, 0));
    VALUE(prop.totalConstMem); VALUE(prop.clockRate > 0); VALUE(prop.deviceOverlap); VALUE(prop.maxTexture1DLinear);
    VALUE(prop.sharedMemPerBlockOptin); VALUE(prop.computeMode);
    SHOW(cudaChooseDevice(&n, &prop)); VALUE(n);
    SHOW(cudaMallocManaged(&managed, 4096));
    SHOW(cudaMemAdvise(managed, 4096, cudaMemAdviseSetPreferredLocation, cudaCpuDeviceId));
    SHOW(cudaMemRangeGetAttribute(&n, 4, cudaMemRangeAttributePreferredLocation, managed, 4096)); VALUE(n);
    SHOW(cudaMemPrefetchAsync(managed, 4096, 0));
    SHOW(cudaMemPrefetchAsync(managed, 4096, 99));
    SHOW(cudaMemPrefetchAsync_v2(managed, 4096, {cudaMemLocationTypeHost, 0}, 0));
    SHOW(cudaThreadSynchronize());

    Guarded it{};
    it.after_attributes = it.after_resource = 77;
    cudaTextureDesc sampling{};
    cudaTextureObject_t texture;
    cudaMalloc(&it.resource.res.linear.devPtr, 64);
    it.resource.resType = cudaResourceTypeLinear;
    it.resource.res.linear.desc = cudaCreateChannelDesc<int>(), it.resource.res.linear.sizeInBytes = 64;
    SHOW(cudaPointerGetAttributes(&it.attributes, managed)); VALUE(it.attributes.type);
    SHOW(cudaCreateTextureObject(&texture, &it.resource, &sampling, nullptr));
    SHOW(cudaGetTextureObjectResourceDesc(&it.resource, texture)); VALUE(it.after_attributes); VALUE(it.after_resource);

    cudaGraph_t graph;
    cudaGraphNode_t first, second, from, to;
    cudaGraphNodeParams empty{cudaGraphNodeTypeEmpty};
    size_t count = 1;
    cudaGraphCreate(&graph, 0);
    SHOW(cudaGraphAddNode(&first, graph, nullptr, 0, &empty));
    SHOW(cudaGraphAddNode_v2(&second, graph, nullptr, nullptr, 0, &empty));
    SHOW(cudaGraphAddDependencies(graph, &first, &second, 1));
    SHOW(cudaGraphGetEdges(graph, &from, &to, &count)); VALUE(from == first && to == second);
    SHOW(cudaGraphNodeGetDependencies(second, &from, &count)); VALUE(from == first);
    SHOW(cudaGraphNodeGetDependentNodes(first, &to, &count)); VALUE(to == second);
    SHOW(cudaGraphRemoveDependencies(graph, &first, &second, 1));
    SHOW(cudaGraphGetEdges(graph, nullptr, nullptr, &count)); VALUE(count);

    cudaStream_t stream;
    cudaStreamCaptureStatus status;
    const cudaGraphNode_t* latest;
    cudaStreamCreate(&stream);
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaMemsetAsync(managed, 0, 4, stream));
    SHOW(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &latest, &count)); VALUE(status); VALUE(count);
    SHOW(cudaStreamUpdateCaptureDependencies(stream, nullptr, 0, cudaStreamSetCaptureDependencies));
    SHOW(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &latest, &count)); VALUE(count);

    cudaKernel_t kernel;
    cudaLibrary_t library;
    const char* ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry loaded() { ret; }\n";
    cudaStreamEndCapture(stream, &graph), cudaGetLastError();
    SHOW(cudaLibraryLoadData(&library, ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    SHOW(cudaLibraryGetKernel(&kernel, library, "loaded"));
    SHOW(cudaLaunchKernel((void*)kernel, 1, 1, nullptr, 0, 0));
    SHOW(cudaLaunchKernel((void*)kernel, 1, 2048, nullptr, 0, 0));
    SHOW(cudaLaunchKernel((void*)kernel, 0, 1, nullptr, 0, 0));
    SHOW(cudaLaunchKernel((void*)kernel, 1, 1, nullptr, 1 << 20, 0));
    SHOW(cudaLaunchKernel((void*)main, 1, 1, nullptr, 0, 0));
}
