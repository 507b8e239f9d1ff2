// Built with `-rdc=true`, and linked with separate_part.cu.
#include "show.h"

extern __device__ int scale;
extern __device__ int scaled(int value);
static __device__ int offset = 1;

__global__ void report(int value) { printf("the kernel got %d\n", scaled(value) + offset); }

int main() {
    int three = 3;
    SHOW(cudaMemcpyToSymbol(scale, &three, 4));
    SHOW(cudaMemcpyToSymbol(offset, &three, 4));
    report<<<1, 1>>>(10);
    SHOW(cudaDeviceSynchronize());
}
