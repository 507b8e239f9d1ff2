// The C contender. contenders.py appends one BURST(...) for each call, and loads the result with ctypes.

#include <cuda.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static CUdevice device;
static CUcontext context;
static CUstream stream, other_stream;
static CUevent event;
static CUlibrary library;
static CUfunction args0, args4, args16;
static CUgraphExec graph;
static float a = 2;
static CUdeviceptr x, y;
static size_t n = 256;

// The statement that failed last, and its status.
const char *failed_call;
int failed_status;

#define CHECK(call) \
    do { \
        int status = (call); \
        if (status) return failed_call = #call, failed_status = status, -1; \
    } while (0)

#define LAUNCH(function, ...) CHECK(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, __VA_ARGS__, NULL))

// The same as a graph of one node. The arguments never change, so there is nothing to update.
#define REPLAY(function, ...) \
    static __thread CUgraphExec replay; \
    if (!replay && build_chain_of(function, __VA_ARGS__, 1, &replay)) return -1; \
    CHECK(cuGraphLaunch(replay, stream))

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// Defines a function that runs the statements `count` times, and returns the nanoseconds taken, or -1.
#define BURST(name, ...) \
    long long name(int count) { \
        long long start = now(); \
        for (int i = 0; i < count; i++) { __VA_ARGS__; } \
        return now() - start; \
    }

static int load_kernels(const char *source) {
    int major, minor;
    CHECK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    CHECK(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    char arch[40];
    snprintf(arch, sizeof arch, "-arch=sm_%d%d", major, minor);

    nvrtcProgram program;
    size_t size;
    CHECK(nvrtcCreateProgram(&program, source, NULL, 0, NULL, NULL));
    CHECK(nvrtcCompileProgram(program, 1, (const char *[]){arch}));
    CHECK(nvrtcGetCUBINSize(program, &size));
    char *cubin = malloc(size);
    CHECK(nvrtcGetCUBIN(program, cubin));
    CHECK(nvrtcDestroyProgram(&program));
    CHECK(cuLibraryLoadData(&library, cubin, NULL, NULL, 0, NULL, NULL, 0));
    free(cubin);

    // A CUfunction launches faster than the CUkernel that it comes from.
    CUmodule module;
    CHECK(cuLibraryGetModule(&module, library));
    CHECK(cuModuleGetFunction(&args0, module, "args0"));
    CHECK(cuModuleGetFunction(&args4, module, "args4"));
    CHECK(cuModuleGetFunction(&args16, module, "args16"));
    return 0;
}

// Builds a chain of kernel nodes, and destroys it unless it is to be instantiated.
static int build_chain_of(CUfunction function, void **arguments, int length, CUgraphExec *executable) {
    CUgraph chain;
    CUgraphNode last = NULL;
    CHECK(cuGraphCreate(&chain, 0));
    for (int i = 0; i < length; i++) {
        CUDA_KERNEL_NODE_PARAMS parameters = {function, 1, 1, 1, 32, 1, 1, 0, arguments};
        CUgraphNode before = last;
        CHECK(cuGraphAddKernelNode(&last, chain, i ? &before : NULL, i > 0, &parameters));
    }
    if (executable) CHECK(cuGraphInstantiate(executable, chain, 0));
    CHECK(cuGraphDestroy(chain));
    return 0;
}

static int build_chain(int length, CUgraphExec *executable) {
    return build_chain_of(args4, (void *[]){&a, &x, &y, &n}, length, executable);
}

void use_stream(CUstream given) { stream = given; }

int set_up(const char *source) {
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuStreamCreate(&other_stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));

    // Else the synchronisation between bursts may hand the pool's memory back to the system.
    CUmemoryPool pool;
    CHECK(cuDeviceGetDefaultMemPool(&pool, device));
    CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){-1}));
    CHECK(cuMemAllocAsync(&x, n * sizeof(float), stream));
    CHECK(cuMemAllocAsync(&y, n * sizeof(float), stream));
    return load_kernels(source) ? -1 : build_chain(1, &graph);
}
