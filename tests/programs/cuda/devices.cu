// The runtime's calls for devices, errors, streams and events.
#include <thread>
#include "show.h"

__global__ void wait_for(volatile int* flag) { while (!*flag) {} }
void count_call(void* calls) { ++*(int*)calls; }
void note_status(cudaStream_t, cudaError_t status, void* seen) { *(int*)seen = status; }
void call_cuda(void* seen) { void* p; *(int*)seen = cudaMalloc(&p, 4); }

void devices() {
    int n = -1, least, greatest;
    unsigned flags;
    size_t size;
    cudaDeviceProp prop;
    char bus[32];
    SHOW(cudaGetDevice(&n)); VALUE(n);
    SHOW(cudaGetDeviceFlags(&flags)); VALUE(flags);
    SHOW(cudaGetDeviceCount(&n)); VALUE(n);
    SHOW(cudaGetDeviceCount(nullptr));
    SHOW(cudaGetDevice(nullptr));
    SHOW(cudaSetDevice(-1));
    SHOW(cudaSetDevice(99));
    SHOW(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    SHOW(cudaSetDeviceFlags(3));
    SHOW(cudaSetDeviceFlags(1 << 20));
    SHOW(cudaSetDevice(0));
    SHOW(cudaGetDeviceFlags(&flags)); VALUE(flags);
    SHOW(cudaSetDeviceFlags(cudaDeviceMapHost));
    SHOW(cudaGetDeviceFlags(&flags)); VALUE(flags);
    SHOW(cudaInitDevice(0, 0, 0));
    SHOW(cudaInitDevice(99, 0, 0));
    SHOW(cudaInitDevice(0, 0, 8));
    SHOW(cudaGetDeviceProperties(&prop, 99));
    SHOW(cudaGetDeviceProperties(nullptr, 0));
    SHOW(cudaGetDeviceProperties(&prop, 0));
    VALUE(prop.warpSize); VALUE(prop.maxThreadsPerBlock); VALUE(prop.maxThreadsDim[2]); VALUE(prop.maxGridSize[1]);
    VALUE(prop.sharedMemPerBlock); VALUE(prop.sharedMemPerBlockOptin); VALUE(prop.totalConstMem); VALUE(prop.regsPerBlock);
    VALUE(prop.maxTexture2D[1]); VALUE(prop.maxTexture2DLinear[2]); VALUE(prop.maxSurface3D[0]); VALUE(prop.managedMemory);
    VALUE(prop.memoryPoolsSupported); VALUE(prop.cooperativeLaunch); VALUE(prop.major >= 8); VALUE(prop.name[0] != 0);
    SHOW(cudaChooseDevice(&n, &prop)); VALUE(n);
    SHOW(cudaChooseDevice(&n, nullptr));
    SHOW(cudaDeviceGetAttribute(&n, cudaDevAttrMultiProcessorCount, 0)); VALUE(n == prop.multiProcessorCount);
    SHOW(cudaDeviceGetAttribute(&n, cudaDevAttrWarpSize, 99));
    SHOW(cudaDeviceGetAttribute(&n, (cudaDeviceAttr)9999, 0));
    SHOW(cudaDeviceGetAttribute(nullptr, cudaDevAttrWarpSize, 0));
    SHOW(cudaDeviceGetPCIBusId(bus, sizeof bus, 0));
    SHOW(cudaDeviceGetByPCIBusId(&n, bus)); VALUE(n);
    SHOW(cudaDeviceGetPCIBusId(bus, sizeof bus, 99));
    SHOW(cudaDeviceCanAccessPeer(&n, 0, 0)); VALUE(n);
    SHOW(cudaDeviceCanAccessPeer(&n, 0, 99));
    SHOW(cudaDeviceEnablePeerAccess(0, 0));
    SHOW(cudaDeviceEnablePeerAccess(99, 0));
    SHOW(cudaDeviceDisablePeerAccess(0));
    SHOW(cudaDeviceGetP2PAttribute(&n, cudaDevP2PAttrAccessSupported, 0, 0));
    SHOW(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20));
    SHOW(cudaDeviceGetLimit(&size, cudaLimitMallocHeapSize)); VALUE(size);
    SHOW(cudaDeviceGetLimit(&size, (cudaLimit)99));
    cudaFuncCache cache;
    SHOW(cudaDeviceSetCacheConfig(cudaFuncCachePreferL1));
    SHOW(cudaDeviceGetCacheConfig(&cache)); VALUE(cache);
    SHOW(cudaDeviceGetStreamPriorityRange(&least, &greatest)); VALUE(least); VALUE(greatest);
    SHOW(cudaRuntimeGetVersion(&n)); VALUE(n / 1000);
    SHOW(cudaRuntimeGetVersion(nullptr));
    SHOW(cudaDriverGetVersion(&n)); VALUE(n / 1000);
    SHOW(cudaDriverGetVersion(nullptr));
    void* address;
    cudaDriverEntryPointQueryResult found;
    SHOW(cudaGetDriverEntryPointByVersion("cuMemAlloc", &address, 12000, cudaEnableDefault, &found));
    VALUE(found); VALUE(address != nullptr);
    SHOW(cudaGetDriverEntryPointByVersion("cuNothing", &address, 12000, cudaEnableDefault, &found));
    VALUE(found); VALUE(address != nullptr);
    SHOW(cudaGetDriverEntryPointByVersion("cuMemAlloc", &address, 99000, cudaEnableDefault, &found));
}

void errors() {
    cudaSetDevice(99);
    VALUE(cudaPeekAtLastError());
    VALUE(cudaDeviceSynchronize());
    std::thread([] { VALUE(cudaGetLastError()); }).join();
    VALUE(cudaGetLastError());
    VALUE(cudaGetLastError());
    puts(cudaGetErrorString(cudaSuccess));
    puts(cudaGetErrorName(cudaErrorIllegalAddress));
    VALUE(cudaGetErrorName((cudaError_t)12345) != nullptr);
    VALUE(cudaGetErrorString((cudaError_t)12345) != nullptr);
}

void streams_and_events() {
    cudaStream_t stream, other;
    cudaEvent_t start, stop, untimed;
    unsigned flags;
    int n, calls = 0, seen = -1, *flag;
    unsigned long long ids[2];
    float ms;
    SHOW(cudaStreamCreate(nullptr));
    SHOW(cudaStreamCreateWithFlags(&stream, 7));
    SHOW(cudaStreamCreate(&stream));
    SHOW(cudaStreamCreateWithPriority(&other, cudaStreamNonBlocking, -100));
    SHOW(cudaStreamGetFlags(other, &flags)); VALUE(flags);
    SHOW(cudaStreamGetPriority(other, &n)); VALUE(n);
    SHOW(cudaStreamGetDevice(other, &n)); VALUE(n);
    SHOW(cudaStreamGetId(stream, ids));
    SHOW(cudaStreamGetId(other, ids + 1)); VALUE(ids[0] != ids[1]);
    cudaStreamAttrValue value{};
    SHOW(cudaStreamGetAttribute(other, cudaStreamAttributePriority, &value)); VALUE(value.priority);
    SHOW(cudaStreamCopyAttributes(stream, other));
    SHOW(cudaStreamDestroy(0));
    SHOW(cudaStreamDestroy(cudaStreamPerThread));
    SHOW(cudaEventCreateWithFlags(&start, 99));
    SHOW(cudaEventCreateWithFlags(&start, cudaEventInterprocess));
    SHOW(cudaEventCreate(&start));
    SHOW(cudaEventCreate(&stop));
    SHOW(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    SHOW(cudaEventQuery(start));
    SHOW(cudaEventSynchronize(start));
    SHOW(cudaEventElapsedTime(&ms, start, stop));
    SHOW(cudaEventRecord(nullptr));
    SHOW(cudaEventDestroy(nullptr));
    SHOW(cudaStreamWaitEvent(stream, nullptr));
    SHOW(cudaStreamWaitEvent(stream, start, 99));
    SHOW(cudaEventRecordWithFlags(start, stream, cudaEventRecordExternal));
    SHOW(cudaMallocHost(&flag, sizeof *flag));
    *flag = 0;
    SHOW(cudaEventRecord(start, stream));
    LAUNCH(wait_for<<<1, 1, 0, stream>>>(flag));
    SHOW(cudaEventRecord(stop, stream));
    SHOW(cudaEventRecord(untimed, stream));
    SHOW(cudaStreamWaitEvent(other, stop));
    SHOW(cudaStreamQuery(stream));
    SHOW(cudaStreamQuery(other));
    SHOW(cudaEventQuery(stop));
    SHOW(cudaEventElapsedTime(&ms, start, stop));
    *(volatile int*)flag = 1;
    SHOW(cudaEventSynchronize(stop));
    SHOW(cudaEventElapsedTime(&ms, start, stop)); VALUE(ms > 0);
    SHOW(cudaEventElapsedTime(&ms, start, untimed));
    SHOW(cudaEventElapsedTime(nullptr, start, stop));
    SHOW(cudaLaunchHostFunc(stream, count_call, &calls));
    SHOW(cudaStreamAddCallback(stream, note_status, &seen, 0));
    SHOW(cudaStreamAddCallback(stream, note_status, &seen, 1));
    SHOW(cudaStreamAddCallback(stream, nullptr, &seen, 0));
    SHOW(cudaStreamSynchronize(stream)); VALUE(calls); VALUE(seen);
    SHOW(cudaLaunchHostFunc(stream, call_cuda, &seen));
    SHOW(cudaStreamSynchronize(stream)); VALUE(seen);
    SHOW(cudaStreamSynchronize(cudaStreamLegacy));
    SHOW(cudaStreamSynchronize(cudaStreamPerThread));
    SHOW(cudaEventDestroy(start));
    SHOW(cudaStreamDestroy(stream));
}

void reset() {
    int *before, *after;
    cudaPointerAttributes attributes;
    SHOW(cudaMalloc(&before, 4));
    SHOW(cudaDeviceReset());
    SHOW(cudaDeviceReset());
    SHOW(cudaPointerGetAttributes(&attributes, before)); VALUE(attributes.type);
    SHOW(cudaFree(before));
    SHOW(cudaMalloc(&after, 4));
    SHOW(cudaMemset(after, 1, 4));
    LAUNCH(wait_for<<<1, 1>>>(after));
    std::thread([=] { VALUE(on_device(after)); }).join();
}

int main(int count, char**) {
    if (count > 1) return reset(), 0;
    devices();
    errors();
    streams_and_events();
}
