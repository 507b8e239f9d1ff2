__device__ int scale = 2;
static __device__ int offset = 100;

__device__ int scaled(int value) { return scale * value + offset++; }
