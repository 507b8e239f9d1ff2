// The runtime's calls for memory, symbols and pools.
#include <cstring>
#include "show.h"

__device__ int counters[4] = {1, 2, 3, 4};
__constant__ float table[4];
__managed__ int shared_total = 5;

__global__ void add_table() { shared_total += counters[3] + (int)table[1]; }

void describe(const char* what, const void* address) {
    cudaPointerAttributes it;
    cudaError_t status = cudaPointerGetAttributes(&it, address);
    printf("%s: %s, type %d, device %d, pointers %d %d\n", what, cudaGetErrorName(status), it.type, it.device,
           it.devicePointer == address, it.hostPointer == address);
}

void allocations() {
    int stack, *device = &stack, *pinned = &stack, *managed = &stack, *mapped;
    size_t pitch, free, total;
    unsigned flags;
    SHOW(cudaFree(nullptr));
    SHOW(cudaMalloc(&device, 0)); VALUE(device == nullptr);
    SHOW(cudaMallocHost(&pinned, 0)); VALUE(pinned == nullptr);
    SHOW(cudaMallocManaged(&managed, 0)); VALUE(managed == nullptr);
    SHOW(cudaMalloc((void**)nullptr, 4));
    SHOW(cudaMalloc(&device, 1ull << 50));
    SHOW(cudaMallocManaged(&managed, 4, 99));
    SHOW(cudaHostAlloc(&pinned, 4, 99));
    SHOW(cudaMalloc(&device, 400)); VALUE((size_t)device % 256);
    SHOW(cudaHostAlloc(&pinned, 400, cudaHostAllocPortable));
    SHOW(cudaMallocManaged(&managed, 400));
    SHOW(cudaHostGetFlags(&flags, pinned)); VALUE(flags);
    SHOW(cudaHostGetFlags(&flags, &stack));
    SHOW(cudaHostGetDevicePointer(&mapped, pinned, 0)); VALUE(mapped == pinned);
    SHOW(cudaHostGetDevicePointer(&mapped, pinned, 1));
    SHOW(cudaHostGetDevicePointer(&mapped, &stack, 0));
    SHOW(cudaMemGetInfo(&free, &total)); VALUE(free < total);
    describe("device", device + 1);
    describe("pinned", pinned);
    describe("managed", managed);
    describe("stack", &stack);
    describe("null", nullptr);
    SHOW(cudaPointerGetAttributes(nullptr, device));
    cudaMemLocation gpu{cudaMemLocationTypeDevice, {0}}, nowhere{cudaMemLocationTypeDevice, {99}};
    SHOW(cudaMemAdvise(managed, 400, cudaMemAdviseSetReadMostly, gpu));
    SHOW(cudaMemRangeGetAttribute(&stack, 4, cudaMemRangeAttributeReadMostly, managed, 400)); VALUE(stack);
    SHOW(cudaMemAdvise(device, 400, cudaMemAdviseSetReadMostly, gpu));
    SHOW(cudaMemPrefetchAsync(managed, 400, gpu, 0));
    SHOW(cudaMemPrefetchAsync(managed, 400, nowhere, 0));
    SHOW(cudaMemPrefetchAsync(device, 400, gpu, 0));
    SHOW(cudaStreamAttachMemAsync(cudaStreamPerThread, managed));
    SHOW(cudaFree(device + 1));
    SHOW(cudaFree(&stack));
    SHOW(cudaFree(pinned));
    SHOW(cudaFreeHost(device));
    SHOW(cudaFreeHost(nullptr));
    SHOW(cudaFree(device));
    SHOW(cudaFree(device));
    SHOW(cudaFreeHost(pinned));
    SHOW(cudaFree(managed));
    alignas(4096) static char page[4096];
    SHOW(cudaHostUnregister(page));
    SHOW(cudaHostRegister(page, 0, 0));
    SHOW(cudaHostRegister(page, sizeof page, 999));
    SHOW(cudaHostRegister(page, sizeof page, 0));
    SHOW(cudaHostRegister(page, sizeof page, 0));
    describe("registered", page);
    SHOW(cudaHostUnregister(page));
    device = &stack;
    SHOW(cudaMallocPitch(&device, &pitch, 0, 4)); VALUE(device == nullptr); VALUE(pitch);
    SHOW(cudaMallocPitch(&device, &pitch, 100, 4)); VALUE(pitch);
    SHOW(cudaMallocPitch(&device, nullptr, 100, 4));
}

void copies() {
    int host[24], back[24] = {}, *a, *b, *pinned;
    for (int i = 0; i < 24; i++) host[i] = i;
    cudaMalloc(&a, sizeof host), cudaMalloc(&b, sizeof host), cudaMallocHost(&pinned, sizeof host);
    SHOW(cudaMemcpy(a, host, sizeof host, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(b, a, sizeof host, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(back, b, sizeof host, cudaMemcpyDefault)); VALUE(back[23]);
    SHOW(cudaMemcpy(pinned, host, sizeof host, cudaMemcpyHostToHost)); VALUE(pinned[22]);
    SHOW(cudaMemcpy(a, host, 4, (cudaMemcpyKind)9));
    SHOW(cudaMemcpy(a, host, 0, (cudaMemcpyKind)9));
    SHOW(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(nullptr, host, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(a, nullptr, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(back, host, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(back, host, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(back, a, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(a, host, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(a, host, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(back, a, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(b, a, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(b, a, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(b, a, 4, cudaMemcpyHostToHost));
    SHOW(cudaMemcpy(pinned, a, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(pinned, a, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(b, a, 1 << 30, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpyAsync(a, pinned, sizeof host, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpyAsync(back, host, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpyAsync(a, host, 4, (cudaMemcpyKind)9));
    SHOW(cudaMemcpyPeer(b, 0, a, 0, sizeof host));
    SHOW(cudaMemcpyPeer(b, 99, a, 0, sizeof host));
    SHOW(cudaMemcpyPeerAsync(b, 0, a, 0, sizeof host));
    SHOW(cudaMemset(b, 0x101, 8)); VALUE(on_device(b + 1));
    SHOW(cudaMemsetAsync(b, 2, 4)); VALUE(on_device(b));
    SHOW(cudaMemset(nullptr, 0, 0));
    SHOW(cudaMemset(nullptr, 0, 4));
    SHOW(cudaMemset(back, 0, 4));
    SHOW(cudaMemset(b, 0, 1 << 30));
    SHOW(cudaMemset2D(b, 16, 3, 4, 3)); VALUE(on_device(b + 8)); VALUE(on_device(b + 9));
    SHOW(cudaMemset2D(b, 4, 3, 16, 3));
    SHOW(cudaMemcpy2D(back, 8, a, 16, 8, 3, cudaMemcpyDeviceToHost)); VALUE(back[5]);
    SHOW(cudaMemcpy2DAsync(b, 16, a, 32, 8, 3, cudaMemcpyDeviceToDevice)); VALUE(on_device(b + 9));
    SHOW(cudaMemcpy2D(back, 4, a, 16, 8, 3, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy2D(back, 4, a, 16, 8, 1, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy2D(back, 8, a, 16, 0, 3, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy2D(back, 8, host, 16, 8, 3, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy2D(back, 8, a, 16, 8, 3, (cudaMemcpyKind)9));

    cudaPitchedPtr box;
    cudaExtent extent = make_cudaExtent(16, 3, 2);
    SHOW(cudaMalloc3D(&box, extent)); VALUE(box.pitch); VALUE(box.xsize); VALUE(box.ysize);
    SHOW(cudaMemset3D(box, 0, extent));
    cudaMemcpy3DParms copy{};
    copy.srcPtr = make_cudaPitchedPtr(host, 16, 4, 3), copy.dstPtr = box;
    copy.extent = make_cudaExtent(8, 2, 2), copy.srcPos = make_cudaPos(4, 1, 0), copy.kind = cudaMemcpyHostToDevice;
    SHOW(cudaMemcpy3D(&copy)); VALUE(on_device((int*)((char*)box.ptr + 4 * box.pitch) + 1));
    SHOW(cudaMemset3DAsync(box, 1, make_cudaExtent(4, 1, 2))); VALUE(on_device((int*)((char*)box.ptr + 3 * box.pitch)));
    VALUE(on_device((int*)((char*)box.ptr + box.pitch)));
    copy.extent.width = 32;
    SHOW(cudaMemcpy3DAsync(&copy));
    copy.extent.width = 8, copy.srcPtr.ptr = nullptr;
    SHOW(cudaMemcpy3D(&copy));
    SHOW(cudaMemcpy3D(nullptr));
}

void symbols() {
    float values[4] = {0, 10, 20, 30};
    int back[4] = {}, unknown = 0, *address;
    size_t size;
    VALUE(shared_total);
    SHOW(cudaMemcpyToSymbol(table, values, sizeof values));
    SHOW(cudaMemcpyFromSymbol(back, counters, 8, 8)); VALUE(back[1]);
    SHOW(cudaMemcpyToSymbolAsync(counters, back, 4, 12));
    LAUNCH(add_table<<<1, 1>>>());
    SHOW(cudaDeviceSynchronize()); VALUE(shared_total);
    SHOW(cudaMemcpyFromSymbolAsync(back, shared_total, 4)); cudaDeviceSynchronize(); VALUE(back[0]);
    SHOW(cudaGetSymbolSize(&size, counters)); VALUE(size);
    SHOW(cudaGetSymbolAddress((void**)&address, counters)); VALUE(on_device(address + 1));
    describe("symbol", address);
    describe("managed symbol", &shared_total);
    SHOW(cudaFree(address));
    SHOW(cudaGetSymbolAddress((void**)&address, unknown));
    SHOW(cudaGetSymbolSize(&size, (const void*)nullptr));
    SHOW(cudaMemcpyToSymbol(unknown, values, 4));
    SHOW(cudaMemcpyToSymbol(unknown, values, 0));
    SHOW(cudaMemcpyToSymbol("table", values, 4));
    SHOW(cudaMemcpyToSymbol(table, values, 16, 4));
    SHOW(cudaMemcpyToSymbol(table, values, 4, 0, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpyFromSymbol(values, table, 4, 0, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(table, values, 4, cudaMemcpyHostToDevice));
}

void pools() {
    cudaStream_t stream;
    cudaMemPool_t usual, current, pool;
    cudaMemPoolProps props{};
    unsigned long long bytes = 1 << 20;
    int stack, *p = &stack;
    cudaStreamCreate(&stream);
    SHOW(cudaMallocAsync(&p, 0, stream)); VALUE(p == nullptr);
    SHOW(cudaFreeAsync(nullptr, stream));
    SHOW(cudaFreeAsync(&stack, stream));
    SHOW(cudaDeviceGetDefaultMemPool(&usual, 0));
    SHOW(cudaDeviceGetDefaultMemPool(&usual, 99));
    SHOW(cudaDeviceGetMemPool(&current, 0)); VALUE(current == usual);
    SHOW(cudaMemPoolDestroy(usual));
    SHOW(cudaMemPoolCreate(&pool, &props));
    props.allocType = cudaMemAllocationTypePinned, props.location.type = cudaMemLocationTypeDevice, props.maxSize = 64 << 20;
    SHOW(cudaMemPoolCreate(&pool, &props));
    SHOW(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes));
    SHOW(cudaMallocFromPoolAsync(&p, 1 << 30, pool, stream));
    SHOW(cudaMallocFromPoolAsync(&p, 4096, pool, stream));
    SHOW(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &bytes)); VALUE(bytes);
    cudaMemAccessFlags access;
    SHOW(cudaMemPoolGetAccess(&access, pool, &props.location)); VALUE(access);
    SHOW(cudaFreeAsync(p, stream));
    SHOW(cudaDeviceSetMemPool(0, pool));
    SHOW(cudaMallocAsync(&p, 512, stream));
    SHOW(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &bytes)); VALUE(bytes);
    SHOW(cudaStreamSynchronize(stream));
    SHOW(cudaFree(p));
    SHOW(cudaMemPoolTrimTo(pool, 0));
    SHOW(cudaDeviceSetMemPool(0, usual));
    SHOW(cudaMemPoolDestroy(pool));
}

int main() {
    allocations();
    copies();
    symbols();
    pools();
}
