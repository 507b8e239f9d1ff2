// The runtime's calls for launches, functions and occupancy.
#include <cooperative_groups.h>
#include <cstring>
#include "show.h"

template <class T> __global__ void fill(T* out, T value) { out[blockIdx.x * blockDim.x + threadIdx.x] = value; }
extern "C" __global__ void __launch_bounds__(64) bounded() {}
__global__ void nothing() {}

__global__ void reverse(int* data) {
    extern __shared__ int staged[];
    staged[threadIdx.x] = threadIdx.x;
    __syncthreads();
    data[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

__global__ void neighbours(int* data) {
    data[blockIdx.x] = blockIdx.x + 10;
    cooperative_groups::this_grid().sync();
    data[gridDim.x + blockIdx.x] = data[(blockIdx.x + 1) % gridDim.x];
}

void not_a_kernel() {}
int launch_in_an_argument(int* data) { fill<<<1, 2>>>(data + 100, 9); return 8; }

const char* PTX = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .global .u32 answer = 42;\n"
                  ".visible .entry loaded() { ret; }\n";

int main() {
    int *data, n, value = 7;
    size_t offset, size;
    void* arguments[] = {&data, &value};
    cudaMalloc(&data, 1024);
    LAUNCH(fill<<<2, 32>>>(data, 5)); VALUE(on_device(data + 63));
    LAUNCH(fill<<<1, 4>>>(data, launch_in_an_argument(data))); VALUE(on_device(data + 3)); VALUE(on_device(data + 101));
    LAUNCH(nothing<<<0, 1>>>());
    LAUNCH(nothing<<<1, 0>>>());
    LAUNCH(nothing<<<1, 1025>>>());
    LAUNCH(nothing<<<1, dim3(1, 1, 65)>>>());
    LAUNCH(nothing<<<dim3(1, 65536), 1>>>());
    LAUNCH(nothing<<<1, 1, 49 << 10>>>());
    LAUNCH(bounded<<<1, 128>>>());
    SHOW(cudaLaunchKernel((void*)fill<int>, 1, 32, arguments, 0, 0)); VALUE(on_device(data));
    SHOW(cudaLaunchKernel((void*)fill<int>, 1, 32, nullptr, 0, 0));
    SHOW(cudaLaunchKernel((void*)nothing, 1, 32, nullptr, 0, 0));
    SHOW(cudaLaunchKernel((void*)nullptr, 1, 32, nullptr, 0, 0));
    SHOW(cudaLaunchKernel((void*)not_a_kernel, 1, 32, nullptr, 0, 0));
    SHOW(cudaLaunchCooperativeKernel((void*)neighbours, 4, 1, arguments)); VALUE(on_device(data + 7));
    SHOW(cudaLaunchCooperativeKernel((void*)neighbours, 1 << 20, 1, arguments));

    cudaLaunchAttribute cooperative{};
    cooperative.id = cudaLaunchAttributeCooperative, cooperative.val.cooperative = 1;
    cudaLaunchConfig_t config{3, 1, 0, 0, &cooperative, 1};
    SHOW(cudaLaunchKernelEx(&config, neighbours, data)); VALUE(on_device(data + 5));
    config.blockDim = 2048;
    SHOW(cudaLaunchKernelEx(&config, neighbours, data));

    cudaFuncAttributes it;
    SHOW(cudaFuncGetAttributes(&it, bounded));
    VALUE(it.maxThreadsPerBlock); VALUE(it.sharedSizeBytes); VALUE(it.maxDynamicSharedSizeBytes); VALUE(it.ptxVersion);
    VALUE(it.preferredShmemCarveout); VALUE(it.numRegs > 0);
    SHOW(cudaFuncGetAttributes(&it, not_a_kernel));
    SHOW(cudaFuncGetAttributes(&it, (void*)nullptr));
    SHOW(cudaFuncGetAttributes(nullptr, bounded));
    SHOW(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20));
    SHOW(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10));
    SHOW(cudaFuncSetAttribute(reverse, cudaFuncAttributePreferredSharedMemoryCarveout, 101));
    SHOW(cudaFuncSetAttribute(reverse, (cudaFuncAttribute)0, 1));
    SHOW(cudaFuncSetCacheConfig(reverse, cudaFuncCachePreferShared));
    LAUNCH(reverse<<<1, 64, 100 << 10>>>(data)); VALUE(on_device(data));
    const char* name;
    SHOW(cudaFuncGetName(&name, fill<int>)); puts(name);
    SHOW(cudaFuncGetParamInfo((void*)fill<int>, 1, &offset, &size)); VALUE(offset); VALUE(size);
    SHOW(cudaFuncGetParamInfo((void*)fill<int>, 2, &offset, &size));

    int grid, block;
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&n, nothing, 256, 0)); VALUE(n);
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&n, nothing, 0, 0));
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&n, nothing, 2048, 0)); VALUE(n);
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&n, not_a_kernel, 256, 0));
    SHOW(cudaOccupancyMaxPotentialBlockSize(&grid, &block, nothing)); VALUE(block);
    SHOW(cudaOccupancyAvailableDynamicSMemPerBlock(&size, nothing, 1, 32)); VALUE(size);

    cudaKernel_t kernel;
    cudaFunction_t function;
    SHOW(cudaGetKernel(&kernel, fill<int>));
    value = 11;
    SHOW(cudaLaunchKernel((void*)kernel, 1, 1, arguments, 0, 0)); VALUE(on_device(data));
    SHOW(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 1024, 0));
    SHOW(cudaGetFuncBySymbol(&function, (void*)fill<int>));
    SHOW(cudaGetFuncBySymbol(&function, (void*)not_a_kernel));
    SHOW(cudaGetKernel(&kernel, not_a_kernel));

    cudaLibrary_t library;
    unsigned count;
    SHOW(cudaLibraryLoadFromFile(&library, "no such file", nullptr, nullptr, 0, nullptr, nullptr, 0));
    SHOW(cudaLibraryLoadData(&library, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0));
    SHOW(cudaLibraryGetKernelCount(&count, library)); VALUE(count);
    SHOW(cudaLibraryGetKernel(&kernel, library, "absent"));
    SHOW(cudaLibraryGetKernel(&kernel, library, "loaded"));
    SHOW(cudaLaunchKernel((void*)kernel, 1, 1, nullptr, 0, 0));
    SHOW(cudaLibraryGetGlobal((void**)&data, &size, library, "answer")); VALUE(on_device(data)); VALUE(size);
    SHOW(cudaLibraryUnload(library));
}
