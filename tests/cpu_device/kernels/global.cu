#include <cooperative_groups.h>
#include <cuda/atomic>

#include "twins.cuh"

using cuda::std::memory_order_acquire, cuda::std::memory_order_relaxed, cuda::std::memory_order_release;
using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;

KERNEL(histogram) {
    if (BUG) out[in[G] % 7] += 1;
    else atomicAdd(out + in[G] % 7, 1);
}

KERNEL(sum_from_each_block) {
    if (T != 0) return;
    if (BUG) *out += B + 1;
    else atomicAdd(out, B + 1);
}

KERNEL(two_writers) {
    if (T == 0) out[BUG ? B / 2 : B] = B;
}

KERNEL(one_value_from_everyone) { *out = BUG ? B + 1 : 5; }

KERNEL(stencil_in_place) {
    const int *from = BUG ? out : in;
    out[G] = from[G] + from[G + 1];
}

KERNEL(neighbouring_bytes) { ((char *)out)[BUG ? T * gridDim.x + B / 2 : T * gridDim.x + B] = 1 + BUG * B; }

KERNEL(syncthreads_as_grid_barrier) {
    zeros[G] = G;
    if (BUG) __syncthreads();
    else cooperative_groups::this_grid().sync();
    out[G] = zeros[(G + 64) % 256];
}

KERNEL(global_exchange_in_a_block) {
    zeros[G] = G;
    if (!BUG) __syncthreads();
    out[G] = zeros[G ^ 32];
}

KERNEL(atomic_and_plain_read) {
    atomicAdd(zeros + B, 1);
    if (!BUG) __syncthreads();
    out[G] = zeros[B];
}

KERNEL(atomic_of_block_scope) {
    if (BUG) atomicAdd_block(out, 1);
    else atomicAdd(out, 1), atomicAdd_block(zeros + B, 1);
}

// The last block to finish adds up the others' parts.
template <class Part, class Fence> __device__ void last_block(Part *parts, int *count, int *out, Fence fence) {
    __shared__ bool is_last;
    if (T == 0) {
        parts[B] = B + 1;
        fence();
        is_last = atomicAdd(count, 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last && T < gridDim.x) atomicAdd(out, parts[T]);
}

KERNEL(missing_threadfence) { last_block(fresh, zeros, out, [] { if (!BUG) __threadfence(); }); }
KERNEL(volatile_without_fence) { last_block((volatile int *)fresh, zeros, out, [] { if (!BUG) __threadfence(); }); }
KERNEL(fence_of_block_scope) { last_block(fresh, zeros, out, [] { BUG ? __threadfence_block() : __threadfence(); }); }

KERNEL(fence_by_every_thread) {
    __shared__ bool is_last;
    zeros[1 + G] = 1;
    __threadfence();
    if (!BUG) __syncthreads();
    if (T == 0) is_last = atomicAdd(zeros, 1) == gridDim.x - 1;
    __syncthreads();
    for (int block = 0; is_last && block < gridDim.x; ++block) out[T] += zeros[1 + block * 64 + T];
}

KERNEL(fence_before_the_write) {
    volatile int *flag = zeros;
    if (B == 0 && T == 0) {
        if (BUG) __threadfence();
        zeros[1] = 7;
        if (!BUG) __threadfence();
        *flag = 1;
    } else if (T == 0) {
        while (*flag == 0) {}
        __threadfence();
        out[B] = zeros[1];
    }
}

template <class Publish, class Await> __device__ void pass(int *zeros, int *out, Publish publish, Await await) {
    if (T != 0) return;
    if (B == 0) zeros[1] = 7, publish(Flag(*zeros));
    else await(Flag(*zeros)), out[B] = zeros[1];
}

KERNEL(relaxed_store) {
    pass(zeros, out, [](Flag flag) { flag.store(1, BUG ? memory_order_relaxed : memory_order_release); },
         [](Flag flag) { while (!flag.load(memory_order_acquire)) {} });
}

KERNEL(relaxed_load) {
    pass(zeros, out, [](Flag flag) { flag.store(1, memory_order_release); }, [](Flag flag) {
        while (!flag.load(memory_order_relaxed)) {}
        if (!BUG) cuda::atomic_thread_fence(memory_order_acquire, cuda::thread_scope_device);
    });
}

KERNEL(release_of_block_scope) {
    using Narrow = cuda::atomic_ref<int, BUG ? cuda::thread_scope_block : cuda::thread_scope_device>;
    pass(zeros, out, [&](Flag) { Narrow(*zeros).store(1, memory_order_release); }, [](Flag flag) { flag.wait(0); });
}

KERNEL(spin_lock) {
    for (bool is_done = false; !is_done;) {
        if (atomicCAS(zeros, 0, 1) == 0) {
            __threadfence();
            *out += 1;
            if (!BUG) __threadfence();
            atomicExch(zeros, 0);
            is_done = true;
        }
    }
}

KERNEL(lock_for_a_whole_block) {
    if (T == 0) while (atomicCAS(zeros + (BUG ? B % 2 : 0), 0, 1) != 0) {}
    __syncthreads();
    __threadfence();
    out[T] += 1;
    __syncthreads();
    if (T == 0) __threadfence(), atomicExch(zeros + (BUG ? B % 2 : 0), 0);
}

KERNEL(compare_and_swap_loop) {
    int seen = *out, assumed;
    if (BUG) *out = max(seen, G);
    else do assumed = seen, seen = atomicCAS(out, assumed, max(assumed, G)); while (seen != assumed);
}

// Each block publishes its sum, and adds up those before it until it meets a whole prefix.
KERNEL(look_back) {
    __shared__ int before;
    int *sums = zeros + 64, *prefixes = zeros + 128;
    volatile int *status = zeros;
    if (T == 0) {
        sums[B] = 64, __threadfence(), status[B] = 1;
        int total = 0;
        for (int other = B - 1, state = 0; other >= 0 && state != 2; --other) {
            while ((state = status[other]) == 0) {}
            __threadfence();
            total += state == 2 ? prefixes[other] : sums[other];
        }
        prefixes[B] = total + 64;
        if (!BUG) __threadfence();
        status[B] = 2;
        before = total;
    }
    __syncthreads();
    out[G] = before + T;
}
