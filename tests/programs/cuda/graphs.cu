// The runtime's calls for graphs.
#include "show.h"

__device__ int total;
__global__ void add(int* out, int amount) { *out += amount; }
__global__ void count_down(int* left, cudaGraphConditionalHandle again) { total++, cudaGraphSetConditional(again, --*left > 0); }
void count_call(void* calls) { ++*(int*)calls; }
void not_a_kernel() {}

int *data, *pinned;
cudaStream_t stream;

void run(cudaGraphExec_t executable) {
    SHOW(cudaGraphLaunch(executable, stream));
    SHOW(cudaStreamSynchronize(stream));
}

cudaGraph_t capture(int amount) {
    cudaGraph_t graph;
    int* scratch;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    cudaMemsetAsync(data, 0, 4, stream);
    add<<<1, 1, 0, stream>>>(data, amount);
    cudaMemcpyAsync(pinned, data, 4, cudaMemcpyDeviceToHost, stream);
    if (amount < 0) cudaMallocAsync(&scratch, 64, stream), cudaFreeAsync(scratch, stream);
    SHOW(cudaStreamEndCapture(stream, &graph));
    return graph;
}

void captures() {
    cudaGraph_t graph = capture(3), broken;
    cudaGraphExec_t executable;
    cudaGraphExecUpdateResultInfo update;
    cudaStreamCaptureStatus status;
    size_t count;
    SHOW(cudaGraphGetNodes(graph, nullptr, &count)); VALUE(count);
    SHOW(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count)); VALUE(count);
    SHOW(cudaGraphInstantiate(&executable, graph));
    SHOW(cudaGraphUpload(executable, stream));
    run(executable); VALUE(*pinned);
    SHOW(cudaGraphExecUpdate(executable, capture(4), &update)); VALUE(update.result);
    run(executable); VALUE(*pinned);
    SHOW(cudaGraphExecUpdate(executable, capture(-1), &update)); VALUE(update.result);
    SHOW(cudaGraphExecDestroy(executable));
    SHOW(cudaGraphDestroy(graph));
    SHOW(cudaGraphDestroy(nullptr));
    SHOW(cudaGraphLaunch(nullptr, stream));
    SHOW(cudaGraphInstantiate(&executable, nullptr));
    SHOW(cudaStreamEndCapture(stream, &broken));
    SHOW(cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    LAUNCH(add<<<1, 1, 0, stream>>>(data, 1));
    SHOW(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, nullptr, nullptr, &count)); VALUE(status); VALUE(count);
    SHOW(cudaStreamSynchronize(stream));
    SHOW(cudaStreamIsCapturing(stream, &status)); VALUE(status);
    LAUNCH(add<<<1, 1, 0, stream>>>(data, 1));
    SHOW(cudaStreamEndCapture(stream, &broken)); VALUE(broken == nullptr);
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    int* p;
    SHOW(cudaMalloc(&p, 4));
    SHOW(cudaStreamEndCapture(stream, &broken));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaMemcpy(pinned, data, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaStreamEndCapture(stream, &broken));
}

void typed_nodes() {
    cudaGraph_t graph, clone, parent;
    cudaGraphNode_t clear, kernel, copy, host, symbol, found, child;
    cudaGraphExec_t executable;
    int amount = 6, calls = 0;
    void* arguments[] = {&data, &amount};
    cudaMemsetParams fill{data, 0, 1, 4, 1, 1}, fill_seen;
    cudaKernelNodeParams launch{(void*)not_a_kernel, 1, 1, 0, arguments, nullptr}, launch_seen;
    cudaHostNodeParams call{count_call, &calls};
    cudaMemcpy3DParms copy_seen;
    cudaGraphNodeType type;
    SHOW(cudaGraphCreate(&graph, 1));
    SHOW(cudaGraphCreate(&graph, 0));
    SHOW(cudaGraphAddMemsetNode(&clear, graph, nullptr, 0, &fill));
    // The status differs between releases of the runtime.
    VALUE(cudaGraphAddKernelNode(&kernel, graph, &clear, 1, &launch) != cudaSuccess);
    cudaGetLastError();
    launch.func = (void*)add, launch.blockDim = 2048;
    SHOW(cudaGraphAddKernelNode(&kernel, graph, &clear, 1, &launch));
    launch.blockDim = 1;
    SHOW(cudaGraphAddKernelNode(&kernel, graph, &clear, 1, nullptr));
    SHOW(cudaGraphAddKernelNode(&kernel, graph, &clear, 1, &launch));
    SHOW(cudaGraphAddMemcpyNode1D(&copy, graph, &kernel, 1, pinned, data, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaGraphAddMemcpyNodeToSymbol(&symbol, graph, &kernel, 1, total, data, 4, 0, cudaMemcpyDeviceToDevice));
    SHOW(cudaGraphAddHostNode(&host, graph, &copy, 1, &call));
    SHOW(cudaGraphAddDependencies(graph, &symbol, &host, nullptr, 1));
    SHOW(cudaGraphAddDependencies(graph, &symbol, &host, nullptr, 1));
    SHOW(cudaGraphKernelNodeGetParams(kernel, &launch_seen));
    VALUE(launch_seen.func == (void*)add); VALUE(*(int*)launch_seen.kernelParams[1]);
    SHOW(cudaGraphKernelNodeGetParams(copy, &launch_seen));
    SHOW(cudaGraphMemsetNodeGetParams(clear, &fill_seen)); VALUE(fill_seen.value);
    SHOW(cudaGraphMemcpyNodeGetParams(copy, &copy_seen));
    VALUE(copy_seen.extent.width); VALUE(copy_seen.kind); VALUE(copy_seen.srcPtr.ptr == data);
    SHOW(cudaGraphNodeGetType(host, &type)); VALUE(type);
    SHOW(cudaGraphInstantiate(&executable, graph));
    run(executable); VALUE(*pinned); VALUE(calls);
    amount = 20;
    SHOW(cudaGraphExecKernelNodeSetParams(executable, kernel, &launch));
    SHOW(cudaGraphExecMemcpyNodeSetParams1D(executable, copy, pinned + 1, data, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaGraphNodeSetEnabled(executable, clear, 0));
    run(executable); VALUE(pinned[1]);
    SHOW(cudaMemcpyFromSymbol(&amount, total, 4)); VALUE(amount);
    SHOW(cudaGraphKernelNodeSetParams(kernel, &launch));
    SHOW(cudaGraphMemcpyNodeSetParams(copy, &copy_seen));
    SHOW(cudaGraphClone(&clone, graph));
    SHOW(cudaGraphNodeFindInClone(&found, host, clone));
    SHOW(cudaGraphDestroyNode(found));
    cudaGraphCreate(&parent, 0);
    SHOW(cudaGraphAddChildGraphNode(&child, parent, nullptr, 0, clone));
    SHOW(cudaGraphInstantiateWithFlags(&executable, parent));
    run(executable); VALUE(*pinned); VALUE(calls);
    SHOW(cudaGraphAddDependencies(graph, &host, &clear, nullptr, 1));
    SHOW(cudaGraphInstantiate(&executable, graph));
}

void general_nodes() {
    cudaGraph_t graph;
    cudaGraphNode_t allocate, set, loop, step, read, release;
    cudaGraphConditionalHandle again;
    cudaGraphExec_t executable;
    cudaGraphCreate(&graph, 0);
    cudaMemAllocNodeParams block{};
    block.bytesize = 4, block.poolProps.allocType = cudaMemAllocationTypePinned;
    block.poolProps.location.type = cudaMemLocationTypeDevice;
    SHOW(cudaGraphAddMemAllocNode(&allocate, graph, nullptr, 0, &block));
    SHOW(cudaGraphConditionalHandleCreate(&again, graph, 1, cudaGraphCondAssignDefault));
    cudaGraphNodeParams fill{cudaGraphNodeTypeMemset}, repeat{cudaGraphNodeTypeConditional};
    cudaGraphNodeParams launch{cudaGraphNodeTypeKernel}, copy{cudaGraphNodeTypeMemcpy};
    fill.memset.dst = block.dptr, fill.memset.value = 5, fill.memset.elementSize = 4, fill.memset.width = fill.memset.height = 1;
    SHOW(cudaGraphAddNode(&set, graph, &allocate, nullptr, 1, &fill));
    repeat.conditional.handle = again, repeat.conditional.type = cudaGraphCondTypeWhile, repeat.conditional.size = 1;
    SHOW(cudaGraphAddNode(&loop, graph, &set, nullptr, 1, &repeat));
    void* arguments[] = {&block.dptr, &again};
    launch.kernel.func = (void*)count_down, launch.kernel.kernelParams = arguments;
    launch.kernel.gridDim = dim3(1), launch.kernel.blockDim = dim3(1);
    SHOW(cudaGraphAddNode(&step, repeat.conditional.phGraph_out[0], nullptr, nullptr, 0, &launch));
    cudaMemcpy3DParms& box = copy.memcpy.copyParams;
    cudaGetSymbolAddress(&box.srcPtr.ptr, total);
    box.dstPtr.ptr = pinned, box.extent = make_cudaExtent(4, 1, 1), box.kind = cudaMemcpyDeviceToHost;
    SHOW(cudaGraphAddNode(&read, graph, &loop, nullptr, 1, &copy));
    SHOW(cudaGraphAddMemFreeNode(&release, graph, &read, 1, block.dptr));
    cudaUserObject_t object;
    static int destroyed;
    SHOW(cudaUserObjectCreate(&object, &destroyed, count_call, 1, cudaUserObjectNoDestructorSync));
    SHOW(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    cudaGraphInstantiateParams how{};
    SHOW(cudaGraphInstantiateWithParams(&executable, graph, &how)); VALUE(how.result_out);
    run(executable); VALUE(*pinned);
    SHOW(cudaDeviceGraphMemTrim(0));
}

int main() {
    cudaStreamCreate(&stream), cudaMalloc(&data, 4), cudaMallocHost(&pinned, 8);
    captures();
    typed_nodes();
    general_nodes();
}
