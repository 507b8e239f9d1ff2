#pragma once
// What a kernel can use of the driver's API. NVRTC refuses the real header, which declares host functions.
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#include <stdint.h>
typedef uint32_t cuuint32_t;
typedef uint64_t cuuint64_t;
typedef unsigned long long CUdeviceptr;
typedef struct alignas(CUDA_VERSION >= 13000 ? 128 : 64) CUtensorMap_st { cuuint64_t opaque[16]; } CUtensorMap;
