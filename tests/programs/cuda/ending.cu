// Calls from a static object's destructor and an exit handler, and the order of the host's and the device's output.
#include <cstdlib>
#include "show.h"

__global__ void say(int n) { printf("the device says %d\n", n); }

struct Owner {
    int* data;
    Owner() { cudaMalloc(&data, 4); }
    ~Owner() { SHOW(cudaFree(data)); }
};

int main() {
    cudaFree(nullptr);
    static Owner owner;
    atexit([] { LAUNCH(say<<<1, 1>>>(2)); SHOW(cudaDeviceSynchronize()); });
    puts("before the launch");
    say<<<1, 1>>>(1);
    cudaDeviceSynchronize();
    puts("after the sync");
}
