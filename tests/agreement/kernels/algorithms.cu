#include "common.cuh"

KERNEL(bitonic_sort, unsigned) {
    __shared__ unsigned keys[128];
    const int t = threadIdx.x;
    keys[t] = in[thread()];
    __syncthreads();
    for (int size = 2; size <= 128; size *= 2) {
        for (int stride = size / 2; stride > 0; stride /= 2) {
            const int partner = t ^ stride;
            if (partner > t) {
                const unsigned a = keys[t], b = keys[partner];
                if ((a > b) == ((t & size) == 0)) keys[t] = b, keys[partner] = a;
            }
            __syncthreads();
        }
    }
    out[thread()] = keys[t];
}

KERNEL(odd_even_sort, float) {
    __shared__ float keys[64];
    const int t = threadIdx.x;
    keys[t] = real(in[t]), keys[t + 32] = real(in[t + 32]);
    __syncthreads();
    for (bool moved = true; moved;) {
        bool swapped = false;
        for (int phase = 0; phase < 2; ++phase) {
            const int i = 2 * t + phase;
            if (i < 63 && keys[i] > keys[i + 1]) {
                const float larger = keys[i];
                keys[i] = keys[i + 1], keys[i + 1] = larger, swapped = true;
            }
            __syncthreads();
        }
        moved = __syncthreads_or(swapped);
    }
    out[t] = keys[t], out[t + 32] = keys[t + 32];
}

KERNEL(radix_sort_by_ballot, unsigned) {
    __shared__ unsigned keys[64];
    const int t = threadIdx.x, lane = t % 32, base = t - lane;
    unsigned key = in[t] & 0xFFF;
    for (int bit = 0; bit < 12; ++bit) {
        const bool set = key >> bit & 1;
        const unsigned ones = __ballot_sync(WARP, set), before = (1u << lane) - 1;
        keys[base + (set ? __popc(~ones) + __popc(ones & before) : __popc(~ones & before))] = key;
        __syncwarp();
        key = keys[t];
        __syncwarp();
    }
    out[t] = key;
}

KERNEL(insertion_sort, int) {
    int keys[12];
#pragma unroll 1
    for (int i = 0; i < 12; ++i) {
        const int key = in[thread() * 12 + i];
        int j = i;
        for (; j > 0 && keys[j - 1] > key; --j) keys[j] = keys[j - 1];
        keys[j] = key;
    }
    for (int i = 0; i < 12; ++i) out[thread() * 12 + i] = keys[i];
}

KERNEL(merge_by_search, unsigned) {
    __shared__ unsigned runs[2][64];
    const int side = threadIdx.x / 64, i = threadIdx.x % 64;
    const unsigned key = runs[side][i] = 8 * i + in[threadIdx.x] % 8;
    __syncthreads();
    int low = 0, high = 64;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (runs[1 - side][middle] < key + side) low = middle + 1;
        else high = middle;
    }
    out[i + low] = 2 * key + side;
}

KERNEL(doubling_scan, float) {
    __shared__ float sums[2][96];
    const int t = threadIdx.x;
    int from = 0;
    sums[0][t] = real(in[thread()]);
    __syncthreads();
    for (int stride = 1; stride < 96; stride *= 2, from ^= 1) {
        sums[from ^ 1][t] = sums[from][t] + (t >= stride ? sums[from][t - stride] : 0.0f);
        __syncthreads();
    }
    out[thread()] = sums[from][t];
}

KERNEL(tree_scan, u64) {
    extern __shared__ u64 tree[];
    const int t = threadIdx.x, n = 2 * blockDim.x;
    tree[2 * t] = in[2 * t], tree[2 * t + 1] = in[2 * t + 1];
    for (int stride = 1; stride < n; stride *= 2) {
        __syncthreads();
        const int i = 2 * stride * (t + 1) - 1;
        if (i < n) tree[i] += tree[i - stride];
    }
    for (int stride = n / 4; stride > 0; stride /= 2) {
        __syncthreads();
        const int i = 2 * stride * (t + 1) - 1;
        if (i + stride < n) tree[i + stride] += tree[i];
    }
    __syncthreads();
    out[2 * t] = tree[2 * t], out[2 * t + 1] = tree[2 * t + 1];
}

KERNEL(compaction, unsigned) {
    __shared__ int kept[4];
    const int t = threadIdx.x;
    const bool keep = in[t] % 3 == 0;
    const unsigned votes = __ballot_sync(WARP, keep);
    if (t % 32 == 0) kept[t / 32] = __popc(votes);
    const int total = __syncthreads_count(keep);
    int place = __popc(votes & ((1u << t % 32) - 1));
    for (int warp = 0; warp < t / 32; ++warp) place += kept[warp];
    if (keep) out[place] = in[t];
    if (t == 0) out[128] = total;
}

KERNEL(tree_reduction, double) {
    __shared__ double sums[128];
    double sum = 0;
    for (int i = thread(); i < 2000; i += gridDim.x * blockDim.x) sum += real(word_pair(in, i));
    sums[threadIdx.x] = sum;
    for (int stride = 64; stride > 0; stride /= 2) {
        __syncthreads();
        if (threadIdx.x < stride) sums[threadIdx.x] += sums[threadIdx.x + stride];
    }
    if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

KERNEL(compensated_dot_product, float) {
    float sum = 0, lost = 0;
    for (int i = 0; i < 24; ++i) {
        const float a = real(in[thread() + 64 * i]), b = real(in[2048 + i]);
        const float product = a * b, next = sum + product, part = next - sum;
        lost += fmaf(a, b, -product) + ((sum - (next - part)) + (product - part));
        sum = next;
    }
    out[2 * thread()] = sum, out[2 * thread() + 1] = lost;
}

__constant__ float taps[7] = {0.03f, 0.11f, 0.22f, 0.28f, 0.22f, 0.11f, 0.03f};

KERNEL(convolution, float) {
    __shared__ float line[64 + 6];
    for (int i = threadIdx.x; i < 70; i += 64) line[i] = real(in[blockIdx.x * 64 + i]);
    __syncthreads();
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < 7; ++i) sum = fmaf(taps[i], line[threadIdx.x + i], sum);
    out[thread()] = sum;
}

KERNEL(heat_2d, float) {
    __shared__ float plate[12][12];
    const int x = threadIdx.x, y = threadIdx.y;
    float here = real(in[12 * y + x]);
    for (int step = 0; step < 8; ++step) {
        plate[y][x] = here;
        __syncthreads();
        if (x > 0 && x < 11 && y > 0 && y < 11)
            here += 0.2f * (plate[y][x - 1] + plate[y][x + 1] + plate[y - 1][x] + plate[y + 1][x] - 4 * here);
        __syncthreads();
    }
    out[12 * y + x] = here;
}

KERNEL(laplacian_3d, double) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    const int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x >= 7 || y >= 6 || z >= 5) return;
    auto at = [&](int dx, int dy, int dz) {
        return real(word_pair(in, ((z + dz + 5) % 5 * 6 + (y + dy + 6) % 6) * 7 + (x + dx + 7) % 7));
    };
    const double around = at(1, 0, 0) + at(-1, 0, 0) + at(0, 1, 0) + at(0, -1, 0) + at(0, 0, 1) + at(0, 0, -1);
    out[(z * 6 + y) * 7 + x] = around / 6 - at(0, 0, 0);
}

KERNEL(game_of_life, unsigned char) {
    __shared__ bool alive[16][16];
    const int x = threadIdx.x, y = threadIdx.y;
    bool here = in[16 * y + x] & 1;
    for (int step = 0; step < 4; ++step) {
        alive[y][x] = here;
        __syncthreads();
        int count = 0;
        for (int i = 0; i < 9; ++i) count += alive[(y + 15 + i / 3) % 16][(x + 15 + i % 3) % 16];
        here = count == 3 || (here && count == 4);
        __syncthreads();
    }
    out[16 * y + x] = here;
}

KERNEL(tiled_matmul, float) {
    constexpr int N = 20, TILE = 8;
    __shared__ float a[TILE][TILE], b[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    float sum = 0;
    for (int k = 0; k < N; k += TILE) {
        a[y][x] = row < N && k + x < N ? real(in[row * N + k + x]) : 0;
        b[y][x] = column < N && k + y < N ? real(in[1024 + (k + y) * N + column]) : 0;
        __syncthreads();
        for (int i = 0; i < TILE; ++i) sum = fmaf(a[y][i], b[i][x], sum);
        __syncthreads();
    }
    if (row < N && column < N) out[row * N + column] = sum;
}

KERNEL(int8_matmul, int) {
    int sum = 0;
    for (int k = 0; k < 8; ++k) sum = __dp4a((int)in[threadIdx.y * 8 + k], (int)in[512 + threadIdx.x * 8 + k], sum);
    out[threadIdx.y * 16 + threadIdx.x] = sum;
}

KERNEL(transpose, unsigned short) {
    __shared__ unsigned short tile[16][17];
    const unsigned short *matrix = (const unsigned short *)in;
    for (int y = threadIdx.y; y < 16; y += 4)
        tile[y][threadIdx.x] = matrix[(blockIdx.y * 16 + y) * 48 + blockIdx.x * 16 + threadIdx.x];
    __syncthreads();
    for (int y = threadIdx.y; y < 16; y += 4)
        out[(blockIdx.x * 16 + y) * 32 + blockIdx.y * 16 + threadIdx.x] = tile[threadIdx.x][y];
}

KERNEL(histogram, unsigned) {
    __shared__ unsigned bins[256];
    for (int i = threadIdx.x; i < 256; i += blockDim.x) bins[i] = 0;
    __syncthreads();
    for (int i = thread(); i < 3000; i += gridDim.x * blockDim.x) atomicAdd(&bins[((const unsigned char *)in)[i]], 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(&out[i], bins[i]);
}

// The weights are small integers, so the order of the additions does not matter.
KERNEL(weighted_histogram, float) { atomicAdd(&out[in[thread()] % 24], (float)(in[thread()] >> 26)); }

KERNEL(sparse_rows, double) {
    double sum = 0;
    for (int i = 0, length = in[thread()] % 13; i < length; ++i)
        sum = fma(real(word_pair(in, thread() * 13 + i)), real(word_pair(in, in[3000 + thread() + i] % 2048)), sum);
    out[thread()] = sum;
}

KERNEL(mandelbrot, int) {
    const double cx = threadIdx.x / 6.0 - 2, cy = threadIdx.y / 7.0;
    double x = 0, y = 0;
    int steps = 0;
    for (; steps < 40 && fma(x, x, y * y) < 4; ++steps) {
        const double next = fma(x, x, cx - y * y);
        y = fma(2 * x, y, cy), x = next;
    }
    out[threadIdx.y * 16 + threadIdx.x] = steps;
}

KERNEL(n_body, float2) {
    __shared__ float4 bodies[48];
    const uint4 bits = ((const uint4 *)in)[threadIdx.x];
    const float4 me = bodies[threadIdx.x] = make_float4(real(bits.x), real(bits.y), real(bits.z), 2 + real(bits.w));
    __syncthreads();
    float2 force = {0, 0};
    for (const float4 &other : bodies) {
        const float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
        const float squared = fmaf(dx, dx, fmaf(dy, dy, fmaf(dz, dz, 0.01f)));
        const float pull = other.w / (squared * sqrtf(squared));
        force.x = fmaf(dx, pull, force.x), force.y = fmaf(dy, pull, force.y);
    }
    out[threadIdx.x] = force;
}

KERNEL(edit_distance, int) {
    __shared__ short cost[33][33];
    const int row = threadIdx.x + 1;
    cost[row][0] = cost[0][row] = row;
    if (row == 1) cost[0][0] = 0;
    for (int diagonal = 2; diagonal <= 64; ++diagonal) {
        __syncthreads();
        const int column = diagonal - row;
        if (column < 1 || column > 32) continue;
        const int replace = cost[row - 1][column - 1] + (in[row] % 4 != in[64 + column] % 4);
        cost[row][column] = min(replace, 1 + min(cost[row - 1][column], cost[row][column - 1]));
    }
    out[threadIdx.x] = cost[row][32];
}

KERNEL(checksums, u64) {
    const unsigned char *bytes = (const unsigned char *)in + 7 * thread();
    unsigned crc = ~0u;
    u64 hash = 0xCBF29CE484222325;
    for (int i = 0; i < 7; ++i) {
        hash = (hash ^ bytes[i]) * 0x100000001B3, hash = hash << 23 | hash >> 41;
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    out[2 * thread()] = ~crc, out[2 * thread() + 1] = hash;
}
