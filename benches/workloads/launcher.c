// The three ways in which C launches. launchers.py appends a function for each workload.

#include <cuda.h>
#include <string.h>

enum Route { PLAIN, GRAPH_FOR_EACH_LAUNCH, GRAPH_FOR_EACH_RUN };

typedef union { long long integer; double real; } Argument;
static Argument integer(long long value) { return (Argument){.integer = value}; }
static Argument real(double value) { return (Argument){.real = value}; }
#define ARGUMENT(value) _Generic((value), double: real, default: integer)(value)

typedef struct { CUfunction function; unsigned grid, block; Argument arguments[7]; } Launch;

// A graph of launches in a row, which is built at its first use.
typedef struct { CUgraph graph; CUgraphExec executable; int length; CUgraphNode nodes[64]; Launch launches[64]; } Chain;

#define CHECK(call) do { CUresult status = (call); if (status) return status; } while (0)
#define POINTERS(launch) (void *[]){launch->arguments, launch->arguments + 1, launch->arguments + 2, \
    launch->arguments + 3, launch->arguments + 4, launch->arguments + 5, launch->arguments + 6}

// Gives the chain its next launch, and launches it once it has `length`.
static CUresult extend(Chain *chain, int length, Launch *launch, CUstream stream) {
    int place = chain->length++;
    CUDA_KERNEL_NODE_PARAMS node = {launch->function, launch->grid, 1, 1, launch->block, 1, 1, 0, POINTERS(launch)};
    if (!chain->graph) CHECK(cuGraphCreate(&chain->graph, 0));
    if (!chain->executable) {
        CHECK(cuGraphAddKernelNode(&chain->nodes[place], chain->graph, place ? &chain->nodes[place - 1] : NULL, place > 0, &node));
    } else if (memcmp(&chain->launches[place], launch, sizeof *launch)) {
        CHECK(cuGraphExecKernelNodeSetParams(chain->executable, chain->nodes[place], &node));
    }
    chain->launches[place] = *launch;
    if (chain->length < length) return CUDA_SUCCESS;
    chain->length = 0;
    if (!chain->executable) CHECK(cuGraphInstantiate(&chain->executable, chain->graph, 0));
    return cuGraphLaunch(chain->executable, stream);
}

static inline CUresult send(enum Route route, Chain *own, Chain *run, int run_length, Launch *launch, CUstream stream) {
    if (route == GRAPH_FOR_EACH_LAUNCH) return extend(own, 1, launch, stream);
    if (route == GRAPH_FOR_EACH_RUN) return extend(run, run_length, launch, stream);
    return cuLaunchKernel(launch->function, launch->grid, 1, 1, launch->block, 1, 1, 0, stream, POINTERS(launch), NULL);
}

#define LAUNCH(...) do { static Chain own; CHECK(send(route, &own, &run, run_length, &(Launch){__VA_ARGS__}, stream)); } while (0)
