// Built with `--default-stream per-thread`: stream 0 of one thread does not wait for that of another.
#include <thread>
#include "show.h"

__global__ void wait_for(volatile int* flag) { while (!*flag) {} }
__global__ void set(volatile int* flag) { *flag = 1; }

int main() {
    int *flag, *data;
    cudaGraph_t graph;
    unsigned long long ids[3];
    cudaMallocHost(&flag, 4), cudaMalloc(&data, 4);
    // Loading a kernel may wait for the device, so this one is loaded before the other spins.
    set<<<1, 1>>>(flag), cudaDeviceSynchronize(), *flag = 0;
    cudaStreamGetId(0, ids), cudaStreamGetId(cudaStreamPerThread, ids + 1), cudaStreamGetId(cudaStreamLegacy, ids + 2);
    VALUE(ids[0] == ids[1]); VALUE(ids[0] == ids[2]);
    LAUNCH(wait_for<<<1, 1>>>(flag));
    std::thread([=] {
        SHOW(cudaMemset(data, 1, 4)); VALUE(on_device(data));
        LAUNCH(set<<<1, 1>>>(flag));
        SHOW(cudaStreamSynchronize(0));
    }).join();
    SHOW(cudaStreamSynchronize(0));
    SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamEndCapture(0, &graph));
}
