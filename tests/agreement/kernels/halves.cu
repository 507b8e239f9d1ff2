#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common.cuh"

template <class Half> __device__ void scalar_operations(const unsigned *in, Half *out) {
    const int t = thread();
    const Half a = real(in[t]) * 300, b = real(word_pair(in, t)), c = (int)in[t] >> 22;
    const Half results[8] = {__hadd_rn(a, b), __hsub_rn(a, c), __hmul_rn(a, c), __hfma(a, b, c),
                             __hmax(a, c),    __habs(b),       hrint(a),        a < c ? hfloor(a) : __hneg(b)};
    for (int i = 0; i < 8; ++i) out[8 * t + i] = results[i];
}

KERNEL(half_arithmetic, __half) { scalar_operations(in, out); }
KERNEL(bfloat16_arithmetic, __nv_bfloat16) { scalar_operations(in, out); }

KERNEL(half_pairs, __half2) {
    __half2 sum = __float2half2_rn(0);
    for (int i = 0; i < 8; ++i) {
        const __half2 x = __floats2half2_rn(real(in[thread() + 64 * i]), real(in[1024 + thread() + i]));
        sum = __hfma2(x, __lowhigh2highlow(x), __hadd2_rn(sum, __hgt2(x, sum)));
    }
    out[thread()] = __hmin2(sum, __shfl_xor_sync(WARP, sum, 1));
}

KERNEL(bfloat16_pairs, float2) {
    __nv_bfloat162 sum = __float2bfloat162_rn(0);
    for (int i = 0; i < 8; ++i) {
        const __nv_bfloat162 x = __floats2bfloat162_rn(real(in[thread() + 64 * i]), real(in[1024 + thread() + i]));
        sum = __hfma2_relu(x, __high2bfloat162(x), __hmul2_rn(sum, x));
    }
    out[thread()] = __bfloat1622float2(sum);
}

// The sums are small integers, so the order of the additions does not matter.
KERNEL(half_atomics, __half) {
    const unsigned bits = in[thread()];
    atomicAdd(out + bits % 6, __uint2half_rn(bits >> 30));
    atomicAdd((__half2 *)out + 3, __floats2half2_rn(1, bits >> 31));
}
