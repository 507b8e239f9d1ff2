#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda_pipeline.h>

#include "twins.cuh"

KERNEL(reuse_of_a_tile) {
    __shared__ int tile[64];
    for (int round = 0; round < 3; ++round) {
        tile[T] = in[T] + round;
        __syncthreads();
        out[G] += tile[63 - T];
        if (!BUG) __syncthreads();
    }
}

KERNEL(barrier_for_some_threads) {
    if (!BUG || T < 16) __syncthreads();
    out[G] = in[G];
}

KERNEL(barrier_for_some_warps) {
    if (!BUG || T < 32) __syncthreads();
    out[G] = in[G];
}

KERNEL(barrier_in_an_uneven_loop) {
    int sum = 0;
    for (int i = T; i < in[BUG ? 100 : 128]; i += 64) sum += in[i], __syncthreads();
    out[G] = sum;
}

KERNEL(barriers_in_two_branches) {
    if ((BUG ? T / 32 : B) % 2) zeros[G] = 1, __syncthreads(), out[G] = in[G];
    else atomicAdd(zeros + G, 1), __syncthreads(), atomicAdd(out + G, G);
}

KERNEL(exit_before_a_barrier) {
    __shared__ int tile[64];
    tile[T] = T;
    if (T >= in[40]) return;
    if (!BUG) __syncthreads();
    out[T] = tile[39 - T];
}

KERNEL(volatile_for_syncwarp) {
    __shared__ int sums[64];
    volatile int *view = sums;
    sums[T] = in[T];
    __syncthreads();
    for (int step = 32; T < 32 && step > 0; step /= 2) {
        const int sum = view[T] + view[T + step];
        if (!BUG) __syncwarp();
        view[T] = sum;
        if (!BUG) __syncwarp();
    }
    if (T == 0) out[B] = view[0];
}

KERNEL(shuffle_for_syncwarp) {
    __shared__ int tile[64];
    tile[T] = in[T];
    const int first = __shfl_sync(ALL, in[T], 0);
    if (!BUG) __syncwarp();
    out[G] = tile[T ^ 1] + first - T / 32 * 32;
}

KERNEL(syncwarp_of_half_a_warp) {
    __shared__ int tile[64];
    tile[T] = in[T];
    __syncwarp(T & 16 ? 0xffff0000 : 0xffff);
    out[G] = tile[T ^ (BUG ? 17 : 1)];
}

KERNEL(shuffle_from_a_lane_that_left) {
    if (T >= in[20]) return;
    const int next = __shfl_down_sync(ALL, in[T], 1);
    out[T] = BUG || T < 19 ? next : 20;
}

KERNEL(shuffle_from_outside_the_mask) {
    if (T < 16) out[T] = __shfl_sync(0xffff, in[T], BUG ? 20 : 10);
}

KERNEL(lane_outside_its_mask) {
    if (BUG || T < 16) __syncwarp(0xffff);
    out[G] = G;
}

KERNEL(named_barriers) {
    __shared__ int tile[32];
    if (T < 32) {
        if (BUG) asm volatile("bar.arrive 1, 64;" ::: "memory");
        tile[T] = in[T];
        if (!BUG) asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        out[T - 32] = tile[T - 32];
    }
}

KERNEL(uninitialised_vote) {
    __shared__ int flags[64];
    if (!BUG || T != 5) flags[T] = 0;
    __syncthreads();
    out[G] = __any_sync(ALL, flags[T] == 77) + G;
}

KERNEL(uninitialised_reduction) {
    __shared__ int values[64];
    if (!BUG || T != 5) values[T] = 1;
    __syncthreads();
    const int sum = __reduce_add_sync(ALL, values[T]);
    if (T == 0) out[B] = sum;
}

KERNEL(uninitialised_through_shared) {
    __shared__ int tile[64];
    tile[T] = (BUG ? fresh : in)[G];  // origin
    __syncthreads();
    out[G] = tile[63 - T];
}

KERNEL(uninitialised_through_local) {
    volatile int own[8];
    for (int i = 0; i < 8; ++i) own[i] = (BUG ? fresh : in)[G];  // origin
    out[G] = own[in[T] % 8];
}

KERNEL(uninitialised_through_a_logarithm) { out[G] = logf((BUG ? fresh : in)[1]) + G; }  // origin

KERNEL(uninitialised_accumulator) { atomicAdd(BUG ? fresh : out, 1); }

KERNEL(copy_without_a_wait) {
    __shared__ int tile[64];
    __pipeline_memcpy_async(tile + T, in + G, 4);
    __pipeline_commit();
    if (!BUG) __pipeline_wait_prior(0);
    __syncthreads();
    out[G] = tile[63 - T];
}

KERNEL(copy_without_a_barrier) {
    __shared__ int tile[64];
    __pipeline_memcpy_async(tile + T, in + G, 4);
    __pipeline_commit();
    if (BUG) __syncthreads();
    __pipeline_wait_prior(0);
    if (!BUG) __syncthreads();
    out[G] = tile[63 - T];
}

KERNEL(copy_without_a_commit) {
    __shared__ int tile[64];
    __pipeline_memcpy_async(tile + T, in + G, 4);
    if (!BUG) __pipeline_commit();
    __pipeline_wait_prior(0);
    out[G] = tile[T];
}

KERNEL(wait_a_stage_short) {
    __shared__ int stages[3][64];
    for (int step = -2; step < 6; ++step) {
        __syncthreads();
        if (step + 2 < 6) __pipeline_memcpy_async(stages[(step + 2) % 3] + T, in + 64 * (step + 2) + T, 4);
        __pipeline_commit();
        __pipeline_wait_prior(BUG ? 3 : 2);
        __syncthreads();
        if (step >= 0) out[G] += stages[step % 3][63 - T];
    }
}

KERNEL(pipeline_released_early) {
    __shared__ int stages[2][64];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    const auto block = cooperative_groups::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    for (int step = -1; step < 6; ++step) {
        if (step + 1 < 6) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, stages[(step + 1) % 2], in + 64 * (step + 1), sizeof stages[0], pipeline);
            pipeline.producer_commit();
        }
        if (step < 0) continue;
        pipeline.consumer_wait();
        if (BUG) pipeline.consumer_release();
        out[G] += stages[step % 2][63 - T];
        if (!BUG) pipeline.consumer_release();
    }
}

KERNEL(barrier_without_its_wait) {
    __shared__ int tile[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (T == 0) init(&barrier, 64);
    __syncthreads();
    tile[T] = in[G];
    auto token = barrier.arrive();
    if (!BUG) barrier.wait(static_cast<decltype(token) &&>(token));
    out[G] = tile[63 - T];
}
