#include "common.cuh"

KERNEL(shuffle_scan, double) {
    const int lane = threadIdx.x % 32;
    double sum = real(word_pair(in, thread()));
    for (int stride = 1; stride < 32; stride *= 2) {
        const double below = __shfl_up_sync(WARP, sum, stride);
        if (lane >= stride) sum += below;
    }
    out[thread()] = sum - __shfl_sync(WARP, sum, 3, 8);
}

KERNEL(butterfly_argmax, int) {
    float best = real(in[thread()]);
    int place = thread();
    for (int stride = 16; stride > 0; stride /= 2) {
        const float rival = __shfl_xor_sync(WARP, best, stride);
        const int rival_place = __shfl_xor_sync(WARP, place, stride);
        if (rival > best || (rival == best && rival_place < place)) best = rival, place = rival_place;
    }
    out[thread()] = place;
}

KERNEL(divergent_collectives, unsigned) {
    const unsigned value = in[thread()], odd = __ballot_sync(WARP, value & 1);
    if (value & 1) {
        out[thread()] = __reduce_add_sync(odd, value >> 8) ^ __shfl_sync(odd, value, __ffs(odd) - 1);
    } else {
        const unsigned peers = __match_any_sync(~odd, value % 5);
        out[thread()] = peers + __reduce_max_sync(peers, value) + __all_sync(~odd, value > 1 << 28);
    }
}

// The two halves of a warp meet at different instructions.
KERNEL(exchange_across_branches, unsigned) {
    __shared__ unsigned slots[64];
    const int t = threadIdx.x;
    if (t & 16) {
        slots[t] = in[t] / 3;
        __syncwarp();
        out[t] = slots[t ^ 16] + 1;
    } else {
        for (int i = 0; i <= in[t] % 4; ++i) slots[t] = in[t + i];
        __syncwarp();
        out[t] = slots[t ^ 17] * 5;
    }
}

KERNEL(partial_warp, unsigned) {
    const unsigned members = threadIdx.x < 32 ? WARP : (1u << 13) - 1;
    const unsigned value = in[thread()];
    out[thread()] = __ballot_sync(members, value & 4) + __reduce_xor_sync(members, value) + __syncthreads_count(value & 1);
}

KERNEL(exit_before_barrier, unsigned) {
    __shared__ unsigned slots[64];
    if (threadIdx.x >= 64) return;
    slots[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = slots[63 - threadIdx.x];
}

KERNEL(named_barriers, unsigned) {
    __shared__ unsigned mailbox[32];
    const int lane = threadIdx.x % 32;
    for (int round = 0; round < 4; ++round) {
        if (threadIdx.x < 32) {
            mailbox[lane] = in[32 * round + lane];
            asm volatile("bar.arrive 1, 64;" ::: "memory");
            asm volatile("bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[32 * round + lane] = mailbox[31 - lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}

KERNEL(spin_lock, unsigned) {
    volatile unsigned *totals = out + 1;
    if (threadIdx.x % 4) return;
    while (atomicCAS(out, 0, 1) != 0) __nanosleep(20);
    __threadfence();
    totals[0] = totals[0] + in[thread()], totals[1] = totals[1] + 1;
    __threadfence();
    atomicExch(out, 0);
}

// Each thread waits for the one above it, in its own warp or the next.
KERNEL(relay, unsigned) {
    const int turn = blockDim.x - 1 - threadIdx.x;
    volatile unsigned *values = out + 1;
    while (atomicAdd(out, 0) != turn) {}
    __threadfence();
    values[turn + 1] = values[turn] * 31 + in[turn];
    __threadfence();
    atomicAdd(out, 1);
}

KERNEL(last_block_sums, unsigned) {
    __shared__ unsigned sum;
    volatile unsigned *partial = out + 2;
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    atomicAdd_block(&sum, in[thread()]);
    __syncthreads();
    if (threadIdx.x != 0) return;
    partial[blockIdx.x] = sum;
    __threadfence();
    if (atomicInc(out, gridDim.x - 1) != gridDim.x - 1) return;
    __threadfence();
    for (int block = 0; block < gridDim.x; ++block) out[1] = out[1] * 3 + partial[block];
}

KERNEL(commuting_atomics, u64) {
    const u64 value = word_pair(in, thread());
    unsigned *words = (unsigned *)(out + 6);
    atomicAdd(out, value), atomicMax(out + 1, value), atomicXor(out + 2, value);
    atomicMin((long long *)out + 3, (long long)value);
    atomicAdd((double *)out + 4, (double)(value >> 40));
    for (u64 seen = 0, old; (old = atomicCAS(out + 5, seen, (seen + 1) * (value | 1) - 1)) != seen;) seen = old;
    atomicSub(words, value), atomicOr(words + 1, 1u << value % 29), atomicDec(words + 2, 36);
    atomicMax_system((int *)words + 3, (int)value);
}
