// Each kernel is compiled with BUG true and with BUG false. `in[i]` is i, `out` and `zeros` hold zeros, and
// `fresh` is uninitialised.
#define KERNEL(name, ...) extern "C" __global__ __VA_ARGS__ void name(const int *in, int *out, int *zeros, int *fresh)
#define T ((int)threadIdx.x)
#define B ((int)blockIdx.x)
#define G (B * (int)blockDim.x + T)
#define ALL 0xffffffffu
#pragma nv_diag_suppress static_var_with_dynamic_init

__device__ inline unsigned shared(const void *pointer) { return __cvta_generic_to_shared(pointer); }
