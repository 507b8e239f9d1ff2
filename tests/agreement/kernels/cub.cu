#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "common.cuh"

KERNEL(cub_reduce, u64) {
    using Reduce = cub::BlockReduce<u64, 128>;
    __shared__ Reduce::TempStorage storage;
    const u64 sum = Reduce(storage).Sum(word_pair(in, thread()));
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

KERNEL(cub_scan, unsigned) {
    using Scan = cub::BlockScan<unsigned, 128>;
    __shared__ Scan::TempStorage storage;
    unsigned items[2] = {in[2 * thread()], in[2 * thread() + 1]};
    Scan(storage).ExclusiveSum(items, items);
    out[2 * thread()] = items[0], out[2 * thread() + 1] = items[1];
}

KERNEL(cub_radix_sort, unsigned) {
    using Sort = cub::BlockRadixSort<unsigned, 64, 2>;
    __shared__ Sort::TempStorage storage;
    unsigned keys[2] = {in[2 * thread()], in[2 * thread() + 1]};
    Sort(storage).Sort(keys);
    out[2 * thread()] = keys[0], out[2 * thread() + 1] = keys[1];
}
