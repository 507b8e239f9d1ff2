// RMSNorm over the last axis, for float, __half and __nv_bfloat16. Sums are taken in float.

// The sum over a block whose size is a multiple of 32. Every thread gets it.
__device__ float block_sum(float value) {
    __shared__ float warps[32];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / 32; warp++) sum += warps[warp];
    return sum;
}

// One block for each row. `scales` keeps 1 / rms for the backward pass.
template <class T>
__global__ void forward(const T* x, const T* weight, T* y, float* scales, int width, float epsilon) {
    x += size_t(blockIdx.x) * width, y += size_t(blockIdx.x) * width;
    float squares = 0;
    for (int i = threadIdx.x; i < width; i += blockDim.x) squares += float(x[i]) * float(x[i]);
    float scale = rsqrtf(block_sum(squares) / width + epsilon);
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
    for (int i = threadIdx.x; i < width; i += blockDim.x) y[i] = float(x[i]) * scale * float(weight[i]);
}

// One block for each row. `d_weight` must start as zeros.
template <class T>
__global__ void backward(const T* d_y, const T* x, const T* weight, const float* scales, T* d_x, float* d_weight,
                         int width) {
    size_t start = size_t(blockIdx.x) * width;
    d_y += start, x += start, d_x += start;
    float scale = scales[blockIdx.x], product = 0;
    for (int i = threadIdx.x; i < width; i += blockDim.x) product += float(d_y[i]) * float(weight[i]) * float(x[i]);
    float pull = block_sum(product) * scale * scale / width;
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        d_x[i] = scale * (float(d_y[i]) * float(weight[i]) - float(x[i]) * pull);
        atomicAdd(&d_weight[i], float(d_y[i]) * float(x[i]) * scale);
    }
}
