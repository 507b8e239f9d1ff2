// Prints what calls return, one to a line, for comparison with what a GPU printed.
#pragma once
#include <cstdio>
#include <cuda_runtime.h>

inline void show(const char* call, cudaError_t status) {
    cudaError_t last = cudaGetLastError();
    printf("%s: %s", call, cudaGetErrorName(status));
    printf(last == status ? "\n" : ", but the last error is %s\n", cudaGetErrorName(last));
    fflush(stdout);
}

#define SHOW(...) show(#__VA_ARGS__, (__VA_ARGS__))
#define LAUNCH(...) do { __VA_ARGS__; show(#__VA_ARGS__, cudaPeekAtLastError()); } while (0)
#define VALUE(...) printf("%s = %.9g\n", #__VA_ARGS__, (double)(__VA_ARGS__))

template <class T> T on_device(const T* address) {
    T value{};
    cudaMemcpy(&value, address, sizeof value, cudaMemcpyDeviceToHost);
    return value;
}
