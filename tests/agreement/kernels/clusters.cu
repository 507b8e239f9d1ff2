#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda/ptx>

#include "common.cuh"

#pragma nv_diag_suppress static_var_with_dynamic_init
#define CLUSTER_KERNEL(name, Result, ...) \
    extern "C" __global__ __cluster_dims__(__VA_ARGS__) void name(const unsigned *__restrict__ in, Result *out)

namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;
typedef cuda::std::uint64_t Barrier;

__device__ unsigned shared(const void *pointer) { return __cvta_generic_to_shared(pointer); }
__device__ void wait(Barrier *barrier, int parity) {
    while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, barrier, parity)) {}
}
__device__ void expect(Barrier *barrier, unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared(barrier)), "r"(bytes) : "memory");
}
__device__ void prepare(Barrier *barrier, unsigned arrivals) {
    if (threadIdx.x == 0) ptx::mbarrier_init(barrier, arrivals);
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async;" ::: "memory");
}

CLUSTER_KERNEL(cluster_indices, unsigned, 2, 2, 1) {
    const cg::cluster_group cluster = cg::this_cluster();
    const dim3 inside = cluster.block_index(), size = cluster.dim_blocks();
    const dim3 which = cg::this_grid().cluster_index(), count = cg::this_grid().dim_clusters();
    __shared__ int word;
    unsigned *mine = out + 4 * (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z));
    mine[0] = cluster.block_rank() | cluster.num_blocks() << 8 | __clusterDimIsSpecified() << 16;
    mine[1] = inside.x | inside.y << 4 | inside.z << 8 | size.x << 12 | size.y << 16 | size.z << 20;
    mine[2] = which.x | which.y << 4 | which.z << 8 | count.x << 12 | count.y << 16 | count.z << 20;
    const int *other = cluster.map_shared_rank(&word, (cluster.block_rank() + 1) % 4);
    mine[3] = cluster.query_shared_rank(other) | cluster.query_shared_rank(&word) << 8 |
              __isClusterShared(other) << 16 | __isShared(other) << 17 |
              __isShared(cluster.map_shared_rank(&word, cluster.block_rank())) << 18;
}

CLUSTER_KERNEL(distributed_histogram, unsigned, 4) {
    extern __shared__ unsigned bins[];
    const cg::cluster_group cluster = cg::this_cluster();
    bins[threadIdx.x] = 0;
    cluster.sync();
    for (int i = 0; i < 8; ++i) {
        const unsigned bin = in[8 * thread() + i] % 256;
        atomicAdd(cluster.map_shared_rank(bins, bin / 64) + bin % 64, 1);
    }
    cluster.sync();
    out[thread()] = bins[threadIdx.x];
}

CLUSTER_KERNEL(cluster_ring, unsigned, 3) {
    __shared__ unsigned mine[48], theirs[48];
    const cg::cluster_group cluster = cg::this_cluster();
    const unsigned next = (cluster.block_rank() + 1) % 3;
    mine[threadIdx.x] = in[thread()];
    for (int round = 0; round < 4; ++round) {
        cluster.sync();
        cluster.map_shared_rank(theirs, next)[threadIdx.x] = cluster.map_shared_rank(mine, next)[47 - threadIdx.x];
        auto token = cluster.barrier_arrive();
        const unsigned meanwhile = in[thread() + round];
        cluster.barrier_wait(static_cast<decltype(token) &&>(token));
        mine[threadIdx.x] = theirs[threadIdx.x] * 3 + meanwhile;
    }
    out[thread()] = mine[threadIdx.x];
}

CLUSTER_KERNEL(remote_stores, unsigned, 2) {
    __shared__ alignas(16) unsigned words[128], total;
    __shared__ Barrier barrier;
    const cg::cluster_group cluster = cg::this_cluster();
    const unsigned other = cluster.block_rank() ^ 1, t = threadIdx.x;
    prepare(&barrier, 2);
    if (t == 0) total = 0;
    cluster.sync();
    Barrier *remote = cluster.map_shared_rank(&barrier, other);
    if (t == 0) expect(&barrier, 32 * 20);
    if (t == 0) ptx::mbarrier_arrive(ptx::sem_release, ptx::scope_cluster, ptx::space_cluster, remote);
    const unsigned four[4] = {in[thread()], t, other, 7};
    ptx::st_async(cluster.map_shared_rank(words, other) + 4 * t, four, remote);
    ptx::red_async(ptx::op_add, cluster.map_shared_rank(&total, other), in[thread()], remote);
    wait(&barrier, 0);
    out[thread()] = words[127 - t] + words[4 * t] + total;
    cluster.sync();
}

CLUSTER_KERNEL(multicast_copy, unsigned, 4) {
    __shared__ alignas(16) unsigned tile[128], passed[128];
    __shared__ Barrier barrier;
    const cg::cluster_group cluster = cg::this_cluster();
    const unsigned rank = cluster.block_rank(), next = (rank + 1) % 4;
    prepare(&barrier, 1);
    cluster.sync();
    if (threadIdx.x == 0) {
        expect(&barrier, sizeof tile);
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
            " [%0], [%1], 128, [%2], %3;" ::"r"(shared(tile + 32 * rank)),
            "l"(in + 32 * blockIdx.x), "r"(shared(&barrier)), "h"((unsigned short)15) : "memory");
    }
    wait(&barrier, 0);
    tile[threadIdx.x] += rank;
    asm volatile("fence.proxy.async;" ::: "memory");
    cluster.sync();
    if (threadIdx.x == 0) {
        expect(&barrier, sizeof tile);
        ptx::cp_async_bulk(ptx::space_cluster, ptx::space_shared, cluster.map_shared_rank(passed, next), tile,
                           sizeof tile, cluster.map_shared_rank(&barrier, next));
    }
    wait(&barrier, 1);
    out[thread()] = passed[threadIdx.x];
    cluster.sync();
}

KERNEL(bulk_pipeline, unsigned) {
    __shared__ alignas(16) unsigned stages[2][64], sums[64];
    __shared__ Barrier full[2], empty[2];
    for (int stage = 0; stage < 2; ++stage) prepare(full + stage, 1), prepare(empty + stage, 64);
    __syncthreads();
    if (threadIdx.x >= 64) {
        unsigned leader, is_leader;
        asm volatile("{ .reg .pred p; elect.sync %0|p, -1; selp.u32 %1, 1, 0, p; }" : "=r"(leader), "=r"(is_leader));
        for (int step = 0; is_leader && step < 7; ++step) {
            wait(empty + step % 2, step / 2 % 2 ^ 1);
            expect(full + step % 2, 256);
            ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, stages[step % 2],
                               in + 64 * (step + blockIdx.x + leader), 256, full + step % 2);
        }
        return;
    }
    unsigned sum = 0;
    for (int step = 0; step < 7; ++step) {
        wait(full + step % 2, step / 2 % 2);
        sum = sum * 3 + stages[step % 2][63 - threadIdx.x];
        ptx::mbarrier_arrive(empty + step % 2);
    }
    sums[threadIdx.x] = sum;
    asm volatile("fence.proxy.async; bar.sync 1, 64;" ::: "memory");
    if (threadIdx.x == 0) {
        ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out + 64 * (blockIdx.x + 1), sums, 256);
        ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add, out, sums, 256);
        ptx::cp_async_bulk_commit_group();
        ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
}

KERNEL(barrier_with_bulk_copy, unsigned) {
    __shared__ alignas(16) unsigned tile[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (threadIdx.x == 0) init(&barrier, 64);
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    for (int round = 0; round < 3; ++round) {
        cuda::memcpy_async(cg::this_thread_block(), tile, in + 64 * round, cuda::aligned_size_t<16>(256), barrier);
        barrier.arrive_and_wait();
        out[thread()] += tile[63 - threadIdx.x];
        barrier.arrive_and_wait();
    }
}
