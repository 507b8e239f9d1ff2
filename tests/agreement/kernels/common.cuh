// Every kernel gets 4096 random words, and a zeroed output whose size is in cuda_kernels.py.
#define KERNEL(name, Result) extern "C" __global__ void name(const unsigned *__restrict__ in, Result *out)

typedef unsigned long long u64;
constexpr unsigned WARP = 0xFFFFFFFFu;

__device__ inline int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline u64 word_pair(const unsigned *in, int i) { return (u64)in[2 * i] << 32 | in[2 * i + 1]; }
// Both are exact, and in [-1, 1).
__device__ inline float real(unsigned bits) { return ((int)bits >> 8) * (1.0f / (1 << 23)); }
__device__ inline double real(u64 bits) { return ((long long)bits >> 11) * (1.0 / (1ll << 52)); }
