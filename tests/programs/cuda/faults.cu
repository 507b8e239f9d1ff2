// What the runtime answers after a kernel has failed in the way that the argument names.
#include <cassert>
#include <cstring>
#include "show.h"

__global__ void address(int* p) { *p = 1; }
__global__ void assertion(int n) { assert(n == 0); }
__global__ void nothing() {}

int main(int, char** arguments) {
    int *data, n;
    cudaStream_t stream;
    cudaEvent_t event;
    cudaMalloc(&data, 8), cudaStreamCreate(&stream), cudaEventCreate(&event);
    if (!strcmp(arguments[1], "null")) address<<<1, 1>>>(nullptr);
    if (!strcmp(arguments[1], "misaligned")) address<<<1, 1>>>((int*)((char*)data + 1));
    if (!strcmp(arguments[1], "assert")) assertion<<<1, 1>>>(1);
    SHOW(cudaDeviceSynchronize());
    VALUE(cudaGetLastError());
    SHOW(cudaGetDevice(&n));
    SHOW(cudaGetDeviceCount(&n));
    SHOW(cudaMemcpy(&n, data, 4, cudaMemcpyDeviceToHost));
    LAUNCH(nothing<<<1, 1>>>());
    SHOW(cudaStreamQuery(stream));
    SHOW(cudaEventRecord(event, stream));
    SHOW(cudaMalloc(&data, 4));
    SHOW(cudaFree(data));
    SHOW(cudaStreamDestroy(stream));
    SHOW(cudaEventDestroy(event));
}
