// sample.ptx is NVRTC 13.5's output for this, with --gpu-architecture=compute_80 -lineinfo, less its comments.
__device__ int table[4] = {1, -2, 3};
__device__ int* third = &table[2];
struct __attribute__((packed)) Tagged { char tag; int* pointer; };
__device__ Tagged tagged = {7, table + 1};
__constant__ float weights[2] = {1.5f, 2};
__device__ __managed__ double total = 2.5;
extern __shared__ float staged[];

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ int square(int n) { return n * n; }
__device__ int (*steps[])(int) = {fibonacci, square};

__device__ __forceinline__ float scale(float x) { return x * weights[1]; }

extern "C" __global__ void __launch_bounds__(128, 2) sample(int* out, float4* vectors) {
    __shared__ int cells[128];
    int i = threadIdx.x;
    cells[i] = steps[i % 2](*third + *tagged.pointer);
    __syncthreads();
    float4 v = vectors[i];
    atomicAdd(&total, scale(v.x) / v.w + staged[i]);
    out[i] = __shfl_xor_sync(~0u, cells[127 - i], 1) + __ballot_sync(~0u, v.y < v.z);
    asm("{ .reg .pred p; again: add.s32 %0, %0, 3; setp.lt.s32 p, %0, 9; @p bra again; }" : "+r"(i));
    printf("%d\n", i);
}
