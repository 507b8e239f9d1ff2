// A program that checks no status, with the mistake that the argument names.
#include <cstdio>
#include <cstring>

__managed__ int count = 5;

__global__ void increment() { count++; }
__global__ void spin(volatile int* flag) { while (!*flag) {} }

int main(int, char** arguments) {
    auto is = [&](const char* name) { return !strcmp(arguments[1], name); };
    int *data, host[128] = {};
    cudaMalloc(&data, 256);
    cudaMemset(data, 0, is("fill") ? 512 : 256);
    cudaMemcpy(data, host, is("copy") || is("asked") ? 512 : 256, cudaMemcpyHostToDevice);
    if (is("asked")) cudaGetLastError();
    if (is("free")) cudaFree(data), cudaFree(data);
    if (is("unfinished")) spin<<<1, 1>>>(data);
    if (is("stream")) {
        cudaStream_t stream;
        cudaStreamCreate(&stream);
        cudaSetDevice(1);
        increment<<<1, 1, 0, stream>>>();
    }
    if (is("managed")) {
        for (int device : {0, 1}) {
            cudaSetDevice(device);
            increment<<<1, 1>>>();
            cudaDeviceSynchronize();
        }
        printf("%d\n", count);
    }
}
