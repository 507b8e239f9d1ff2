#include <cooperative_groups.h>
#include <cuda/ptx>
#include <mma.h>

#include "twins.cuh"

namespace ptx = cuda::ptx;
namespace wmma = nvcuda::wmma;
using Barrier = cuda::std::uint64_t;
using cooperative_groups::this_cluster;

__device__ void prepare(Barrier *barrier) {
    if (T == 0) ptx::mbarrier_init(barrier, 1);
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
}
__device__ void load(int *tile, const int *from, Barrier *barrier, unsigned expected = 256) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared(barrier)), "r"(expected) : "memory");
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile, from, 256, barrier);
}
__device__ void wait(Barrier *barrier, int parity) {
    while (!ptx::mbarrier_try_wait_parity(barrier, parity)) {}
}

KERNEL(ldmatrix_without_a_barrier) {
    __shared__ alignas(16) int tile[64];
    tile[T] = in[G];
    if (!BUG) __syncthreads();
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(out[G]) : "r"(shared(tile + (T / 32 ^ 1) * 32 + T % 8 * 4)) : "memory");
}

KERNEL(stmatrix_without_a_barrier) {
    __shared__ alignas(16) int tile[64];
    asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};"
                 ::"r"(shared(tile + T / 32 * 32 + T % 8 * 4)), "r"(in[G]) : "memory");
    if (!BUG) __syncthreads();
    out[G] = tile[T ^ 32];
}

// Only the first row of the product is kept.
__device__ void multiply(int rows, bool all_lanes, int *out) {
    __shared__ alignas(32) half a[256], b[256];
    __shared__ alignas(32) float c[256];
    for (int i = T; i < 256; i += 64) {
        b[i] = 2;
        if (i < 16 * rows) a[i] = 1;
    }
    __syncthreads();
    if (T >= (all_lanes ? 32 : 31)) return;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> right;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
    wmma::fill_fragment(sum, 0);
    wmma::load_matrix_sync(left, a, 16);
    wmma::load_matrix_sync(right, b, 16);
    wmma::mma_sync(sum, left, right, sum);
    wmma::store_matrix_sync(c, sum, 16, wmma::mem_row_major);
    __syncwarp();
    if (T == 0) out[B] = c[0];
}

KERNEL(uninitialised_factor) { multiply(in[!BUG], true, out); }
KERNEL(matrix_without_a_lane) { multiply(16, in[!BUG], out); }

KERNEL(remote_read_without_a_sync, __cluster_dims__(2)) {
    __shared__ int tile[64];
    tile[T] = in[G];
    BUG ? __syncthreads() : this_cluster().sync();
    out[G] = this_cluster().map_shared_rank(tile, B % 2 ^ 1)[T];
    this_cluster().sync();
}

KERNEL(exit_before_a_remote_read, __cluster_dims__(2)) {
    __shared__ int tile[64];
    tile[T] = in[G];
    this_cluster().sync();
    out[G] = this_cluster().map_shared_rank(tile, B % 2 ^ 1)[T];
    if (!BUG) this_cluster().sync();
}

KERNEL(bulk_copy_without_a_wait) {
    __shared__ alignas(16) int tile[64];
    __shared__ Barrier barrier;
    prepare(&barrier);
    if (T == 0) load(tile, in + 64 * B, &barrier);
    BUG ? __syncthreads() : wait(&barrier, 0);
    out[G] = tile[T];
}

KERNEL(wait_for_one_phase_only) {
    __shared__ alignas(16) int tile[64];
    __shared__ Barrier barrier;
    prepare(&barrier);
    for (int round = 0; round < 2; ++round) {
        if (T == 0) load(tile, in + 64 * B, &barrier);
        if (!BUG || round == 0) wait(&barrier, round);
        out[G] = tile[T];
        __syncthreads();
    }
}

KERNEL(wrong_count_of_bytes) {
    __shared__ alignas(16) int tile[64];
    __shared__ Barrier barrier;
    prepare(&barrier);
    if (T == 0) load(tile, in + 64 * B, &barrier, BUG ? 512 : 256);
    wait(&barrier, 0);
    out[G] = tile[T];
}

KERNEL(tile_reused_during_a_bulk_store) {
    __shared__ alignas(16) int tile[64];
    for (int round = 0; round < 2; ++round) {
        tile[T] = in[G] + 256 * round;
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        if (T == 0) {
            ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out + 64 * B + 256 * round, tile, 256);
            ptx::cp_async_bulk_commit_group();
            if (!BUG) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
        }
        __syncthreads();
    }
}

KERNEL(exit_during_a_bulk_store) {
    __shared__ alignas(16) int tile[64];
    tile[T] = in[G];
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (T != 0) return;
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out + 64 * B, tile, 256);
    ptx::cp_async_bulk_commit_group();
    if (!BUG) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
}

KERNEL(tile_reused_during_a_wgmma) {
    __shared__ alignas(128) half tile[1024];
    const unsigned long long descriptor = (shared(tile) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32;
    float sum[4] = {};
    for (int round = 1; round <= 2; ++round) {
        for (int i = T; i < 1024; i += 128) tile[i] = round;
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        asm volatile("wgmma.fence.sync.aligned;"
                     "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
                     "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned %5;"
                     : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "l"(descriptor), "n"((int)BUG) : "memory");
        __syncthreads();
    }
    out[G] = sum[0];
}
