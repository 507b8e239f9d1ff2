// Empty, so that the GPU keeps up and a launch's time is the host's alone.
extern "C" {
__global__ void args0() {}
__global__ void args4(float, const float*, float*, size_t) {}
__global__ void args16(float, const float*, float*, size_t, float, const float*, float*, size_t,
                       float, const float*, float*, size_t, float, const float*, float*, size_t) {}
}
