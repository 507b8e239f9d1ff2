// A sum by blocks, in a program that checks no status. Each PLANT_ macro adds a bug.
#include <cstdio>
#include <vector>

__global__ void sum(const int* values, int* total) {
    __shared__ int partial[128];
    partial[threadIdx.x] = values[blockIdx.x * blockDim.x + threadIdx.x];
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
#ifndef PLANT_RACE
        __syncthreads();
#endif
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(total, partial[0]);
}

int main() {
    std::vector<int> host(1024, 3);
    int *values, *total, result = 0;
    cudaMalloc(&values, 4096), cudaMalloc(&total, 4), cudaMemset(total, 0, 4);
    cudaMemcpy(values, host.data(), 4096, cudaMemcpyHostToDevice);
#ifdef PLANT_LARGE_BLOCK
    sum<<<1, 2048>>>(values, total);
#else
    sum<<<8, 128>>>(values, total);
#endif
    cudaMemcpy(&result, total, 4, cudaMemcpyDeviceToHost);
    printf("%d\n", result);
}
