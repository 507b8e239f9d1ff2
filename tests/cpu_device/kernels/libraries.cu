// Correct code that could be taken for wrong.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/agent/single_pass_scan_operators.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/semaphore>

#include "twins.cuh"

namespace cg = cooperative_groups;

struct Wide {
    int value, others[5];
    __device__ Wide operator+(const Wide &other) const { return {value + other.value}; }
};

template <class Value> __device__ int scan_with_look_back(int *scratch) {
    using Scan = cub::BlockScan<Value, 64>;
    using State = cub::ScanTileState<Value>;
    const auto plus = [](Value a, Value b) { return a + b; };
    using Prefix = cub::TilePrefixCallbackOp<Value, decltype(plus), State>;
    __shared__ typename Scan::TempStorage for_scan;
    __shared__ typename Prefix::TempStorage for_prefix;
    State state;
    state.Init(gridDim.x, scratch, 4096);
    state.InitializeStatus(gridDim.x);
    cg::this_grid().sync();
    Value sum{1}, total;
    if (B == 0) {
        Scan(for_scan).InclusiveScan(sum, sum, plus, total);
        if (T == 0) state.SetInclusive(0, total);
    } else {
        Prefix prefix(state, for_prefix, plus, B);
        Scan(for_scan).InclusiveScan(sum, sum, plus, prefix);
    }
    return *(int *)&sum;
}

KERNEL(look_back_in_one_word) { out[G] = scan_with_look_back<int>(fresh); }
KERNEL(look_back_behind_a_flag) { out[G] = scan_with_look_back<Wide>(fresh); }

template <cub::BlockReduceAlgorithm ALGORITHM> __device__ int reduce_part(const int *in) {
    using Reduce = cub::BlockReduce<int, 64, ALGORITHM>;
    __shared__ typename Reduce::TempStorage storage;
    int value;
    if (T < in[41]) value = in[T];
    return Reduce(storage).Sum(value, in[41]);
}

KERNEL(reductions_of_part_of_a_block) {
    const int sum = reduce_part<cub::BLOCK_REDUCE_WARP_REDUCTIONS>(in) + reduce_part<cub::BLOCK_REDUCE_RAKING>(in);
    if (T == 0) out[B] = sum;
}

KERNEL(reduction_of_part_of_a_warp) {
    __shared__ cub::WarpReduce<float, 7>::TempStorage storage;
    if (T >= 7) return;
    const float sum = cub::WarpReduce<float, 7>(storage).Sum(in[T], in[5]);
    if (T == 0) out[B] = sum;
}

KERNEL(scan_of_part_of_a_tile) {
    using Load = cub::BlockLoad<int, 64, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Scan = cub::BlockScan<int, 64>;
    using Store = cub::BlockStore<int, 64, 4, cub::BLOCK_STORE_WARP_TRANSPOSE>;
    __shared__ union { Load::TempStorage load; Scan::TempStorage scan; Store::TempStorage store; } storage;
    int items[4];
    Load(storage.load).Load(in, items, in[150]);
    __syncthreads();
    Scan(storage.scan).InclusiveSum(items, items);
    __syncthreads();
    if (B == 0) Store(storage.store).Store(out, items, in[150]);
}

KERNEL(sorts) {
    using Radix = cub::BlockRadixSort<int, 64, 2>;
    using Merge = cub::BlockMergeSort<int, 64, 2>;
    __shared__ union { Radix::TempStorage radix; Merge::TempStorage merge; } storage;
    int items[2] = {in[2 * T * 37 % 128], in[(2 * T + 1) * 37 % 128]};
    Radix(storage.radix).SortDescending(items, 0, 7);
    __syncthreads();
    Merge(storage.merge).Sort(items, [](int a, int b) { return a < b; });
    out[2 * G] = items[0], out[2 * G + 1] = items[1];
}

KERNEL(groups) {
    __shared__ int tile[64];
    const auto block = cg::this_thread_block();
    cg::memcpy_async(block, tile, in, sizeof tile);
    cg::wait(block);
    int sum = cg::reduce(cg::tiled_partition<64>(block), tile[63 - T], cg::plus<int>());
    sum += cg::inclusive_scan(cg::tiled_partition<8>(block), 1);
    if (T % 3 == 0) {
        const auto some = cg::labeled_partition(cg::coalesced_threads(), T % 2);
        sum += cg::reduce(some, 1, cg::plus<int>()) - some.size();
    }
    out[G] = sum;
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> turn(1);
__device__ cuda::barrier<cuda::thread_scope_device> everyone;

KERNEL(semaphore_and_barrier_of_a_device) {
    if (G == 0) init(&everyone, gridDim.x * blockDim.x);
    cg::this_grid().sync();
    if (T % 16 == 0) turn.acquire(), ++*zeros, turn.release();
    everyone.arrive_and_wait();
    out[G] = *zeros;
}

KERNEL(maths_on_the_unused_end_of_a_tile) {
    __shared__ float tile[64];
    if (T < in[50]) tile[T] = 1;
    const float v = tile[T];
    tile[T] = logf(v) + powf(v, 1.5f) + erff(v - 1) + sinf(v - 1) + fmodf(v, 3) + exp(v - 1.) + sin(v - 1.) + (size_t)v / in[2];
    __syncthreads();
    if (T < in[50] && B == 0) out[T] = tile[49 - T] + 0.5f;
}

KERNEL(masked_ballot) {
    __shared__ int tile[64];
    if (T % 32 < in[5]) tile[T] = 1;
    out[G] = __ballot_sync(ALL, ((volatile int *)tile)[T] > 0) & __ballot_sync(ALL, T % 32 < in[5]);
}

KERNEL(early_return_with_the_same_end) {
    __shared__ int tile[32];
    if (B > 0) return;
    if (T >= 32) { out[T] = -1; return; }
    tile[T] = T;
    __syncthreads();
    out[T] = tile[31 - T], out[64 + T] = 7;
}
