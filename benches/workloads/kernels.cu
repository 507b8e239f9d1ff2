// Every number is 64 bits wide, since that is how each contender passes one of Python's.
typedef long long index_t;

__device__ float warp_sum(float value) {
    for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
    return value;
}

extern "C" {
// The least work that shows that a launch has run.
__global__ void add_scaled(double by, const float *x, float *y, index_t n) {
    if (blockIdx.x == 0 && threadIdx.x < n) y[threadIdx.x] += by * x[threadIdx.x];
}

__global__ void add_product(float *z, const float *x, const float *y) {
    z[threadIdx.x] += x[threadIdx.x] * y[threadIdx.x];
}

// Conjugate gradients for a tridiagonal system, in one block. `sums` holds r·r, p·Ap and the next r·r.
__global__ void apply(const double *p, double *q, index_t n) {
    int i = threadIdx.x;
    q[i] = 2.001 * p[i] - (i > 0 ? p[i - 1] : 0) - (i + 1 < n ? p[i + 1] : 0);
}

__global__ void dot(const double *a, const double *b, double *sums, index_t which) {
    __shared__ double warps[32];
    double sum = a[threadIdx.x] * b[threadIdx.x];
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x) return;
    for (int warp = 1; warp < blockDim.x / 32; warp++) sum += warps[warp];
    sums[which] = sum;
}

__global__ void step(double *x, double *r, const double *p, const double *q, const double *sums) {
    double length = sums[0] / sums[1];
    x[threadIdx.x] += length * p[threadIdx.x];
    r[threadIdx.x] -= length * q[threadIdx.x];
}

__global__ void turn(double *p, const double *r, double *sums) {
    p[threadIdx.x] = r[threadIdx.x] + sums[2] / sums[0] * p[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) sums[0] = sums[2];
}

__global__ void turn_and_log(double *p, const double *r, double *sums, double *residuals, index_t iteration) {
    p[threadIdx.x] = r[threadIdx.x] + sums[2] / sums[0] * p[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) residuals[iteration] = sums[0] = sums[2];
}

// Heat on a torus of 128 by 128 points.
__global__ void diffuse(float *next, const float *now, double time_step) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, row = i & ~127;
    float around = now[row + (i + 1 & 127)] + now[row + (i - 1 & 127)] + now[i + 128 & 16383] + now[i - 128 & 16383];
    next[i] = now[i] + float(time_step) * (around - 4 * now[i]);
}

// A transformer 256 wide, with 8 heads and 32 positions.
__global__ void normalize(float *out, const float *x) {
    __shared__ float warps[8];
    float sum = warp_sum(x[threadIdx.x] * x[threadIdx.x]);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
    __syncthreads();
    out[threadIdx.x] = x[threadIdx.x] * rsqrtf(warp_sum(warps[threadIdx.x % 8]) / 1024);
}

__device__ float row_times(const float *weights, const float *x) {
    float sum = 0;
    for (int part = 0; part < 8; part++) {
        int column = part * 32 + threadIdx.x;
        sum += weights[blockIdx.x * 256 + column] * x[column];
    }
    return warp_sum(sum);
}

__global__ void project(float *out, const float *weights, const float *x) {
    float sum = row_times(weights, x);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

__global__ void project_and_add(float *out, const float *weights, const float *x, const float *residual) {
    float sum = row_times(weights, x);
    if (threadIdx.x == 0) out[blockIdx.x] = sum + residual[blockIdx.x];
}

// A warp for each position, and a block for each head.
__global__ void attend(float *out, const float *q, const float *k, const float *v, float *keys, float *values,
                       index_t position) {
    __shared__ float scores[32], terms[32][33];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, i = blockIdx.x * 32 + lane;
    if (warp == position) keys[warp * 256 + i] = k[i], values[warp * 256 + i] = v[i];
    float score = warp <= position ? expf(warp_sum(q[i] * keys[warp * 256 + i]) / 32) : 0;
    if (lane == 0) scores[warp] = score;
    terms[lane][warp] = score * values[warp * 256 + i];
    __syncthreads();
    float mean = warp_sum(terms[warp][lane]) / warp_sum(scores[lane]);
    if (lane == 0) out[blockIdx.x * 32 + warp] = mean;
}

__global__ void silu(float *out, const float *x) { out[threadIdx.x] = x[threadIdx.x] / (1 + expf(-x[threadIdx.x])); }

// Adds nearly 2, in a time that grows with `rounds`.
__global__ void converge(float *x, index_t rounds) {
    float value = x[threadIdx.x];
    for (int round = 0; round < rounds; round++) value = value * 0.5f + 1;
    x[threadIdx.x] += value;
}
}
