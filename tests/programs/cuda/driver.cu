// The driver's calls by their exported names, beside the runtime. The arguments are the files of images.
#include <cuda.h>
#include <fstream>
#include <iterator>
#include <string>
#include "show.h"

void show(const char* call, CUresult status) {
    const char* name;
    cuGetErrorName(status, &name);
    printf("%s: %s\n", call, name);
    fflush(stdout);
}

__global__ void store(int* out) { *out = 3; }

void run(CUfunction function, CUdeviceptr data) {
    int amount = 1, result;
    void* arguments[] = {&data, &amount};
    SHOW(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
    cuMemcpyDtoH(&result, data, 4); VALUE(result);
}

void load(const char* path, CUdeviceptr data) {
    std::ifstream file(path, std::ios::binary);
    std::string image{std::istreambuf_iterator<char>(file), {}};
    CUmodule modules[4];
    CUlibrary libraries[2];
    CUfunction function;
    CUkernel kernel;
    SHOW(cuModuleLoad(modules, path));
    SHOW(cuModuleLoadData(modules + 1, image.c_str()));
    SHOW(cuModuleLoadDataEx(modules + 2, image.c_str(), 0, nullptr, nullptr));
    SHOW(cuModuleLoadFatBinary(modules + 3, image.c_str()));
    SHOW(cuLibraryLoadFromFile(libraries, path, nullptr, nullptr, 0, nullptr, nullptr, 0));
    SHOW(cuLibraryLoadData(libraries + 1, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    for (CUmodule module : modules) cuModuleGetFunction(&function, module, "add"), run(function, data);
    for (CUlibrary library : libraries) cuLibraryGetKernel(&kernel, library, "add"), run((CUfunction)kernel, data);
    SHOW(cuModuleGetFunction(&function, modules[0], "absent"));
    SHOW(cuModuleUnload(modules[0]));
}

int main(int count, char** paths) {
    int n;
    CUdevice device;
    CUcontext primary, own, current;
    CUdeviceptr data;
    CUmodule module;
    SHOW(cuDeviceGetCount(&n));
    SHOW(cuInit(1));
    SHOW(cuInit(0));
    SHOW(cuDeviceGet(&device, 99));
    SHOW(cuDeviceGet(&device, 0));
    SHOW(cuMemAlloc(&data, 4));
    SHOW(cuCtxSynchronize());
    SHOW(cuDevicePrimaryCtxRelease(device));
    SHOW(cuCtxCreate(&own, nullptr, 0, device));
    SHOW(cuMemAlloc(&data, 0));
    SHOW(cuMemAlloc(&data, 1ull << 50));
    SHOW(cuMemAlloc(&data, 4));
    LAUNCH(store<<<1, 1>>>((int*)data));
    cuCtxGetCurrent(&current); VALUE(current == own); VALUE(on_device((int*)data));
    SHOW(cuCtxDestroy(own));
    SHOW(cudaMalloc((void**)&data, 4));
    SHOW(cuDevicePrimaryCtxRetain(&primary, device));
    cuCtxGetCurrent(&current); VALUE(current == primary);
    SHOW(cuMemsetD32(data, 0, 1));
    SHOW(cuMemsetD32(data + 1, 0, 1));
    SHOW(cuMemcpyDtoH(&n, 0, 4));
    SHOW(cuMemFree(data + 1));
    SHOW(cuStreamDestroy(nullptr));
    SHOW(cuEventDestroy(nullptr));
    SHOW(cuModuleLoad(&module, "no such file"));
    SHOW(cuModuleLoadData(&module, "not code"));
    SHOW(cuModuleLoadData(&module, ".version 8.0\n.target sm_75\n.address_size 64\nnonsense"));
    SHOW(cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
    void* address;
    CUdriverProcAddressQueryResult found;
    SHOW(cuGetProcAddress("cuStreamGetId", &address, 11000, 0, &found)); VALUE(found);
    SHOW(cuGetProcAddress("cuCtxGetDevice", &address, 12000, 0, &found));
    SHOW(((CUresult (*)(CUdevice*))address)(&n)); VALUE(n);
    for (int i = 1; i < count; i++) load(paths[i], data);
}
