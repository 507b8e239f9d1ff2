#include "common.cuh"

// Shallow, since a thread's stack on a GPU is 1 KiB.
__device__ __noinline__ unsigned walk(unsigned seed, int depth) {
    if (depth <= 0) return seed;
    const unsigned left = walk(seed * 3 + 1, depth - 1);
    return left * 31 ^ walk(seed ^ left, depth - 2);
}

KERNEL(recursion, unsigned) { out[thread()] = walk(in[thread()], in[thread()] % 6); }

__device__ __noinline__ int pong(int *trail, int depth);
__device__ __noinline__ int ping(int *trail, int depth) {
    int mine[2] = {trail[depth & 1] + 1, depth};
    const int inner = depth ? pong(mine, depth - 1) : *trail;
    return inner * 3 + mine[0];
}
__device__ __noinline__ int pong(int *trail, int depth) {
    trail[0] += 5;
    return depth ? ping(trail, depth - 1) - trail[1] : 7;
}

KERNEL(mutual_recursion, int) {
    int trail[2] = {(int)(in[thread()] % 1000), thread()};
    out[thread()] = ping(trail, thread() % 6);
}

__device__ float added(float a, float b) { return a + b; }
__device__ float multiplied(float a, float b) { return a * b; }
__device__ float divided(float a, float b) { return a / (2 + b); }
__device__ float (*operations[3])(float, float) = {added, multiplied, divided};

KERNEL(function_pointers, float) {
    float value = 1;
    for (int i = 0; i < 5; ++i) value = operations[in[thread() * 5 + i] % 3](value, real(in[1000 + i]));
    out[thread()] = value;
}

struct Shape {
    double size;
    __device__ Shape(double size) : size(size) {}
    __device__ virtual double area() const { return 0; }
};
struct Square : Shape {
    using Shape::Shape;
    __device__ double area() const override { return size * size; }
};
struct Ring : Shape {
    double hole;
    __device__ Ring(double size, double hole) : Shape(size), hole(hole) {}
    __device__ double area() const override { return 3.14159 * (size * size - hole * hole); }
};
__device__ __noinline__ double measure(const Shape *shape) { return shape->area(); }

KERNEL(virtual_calls, double) {
    const double size = real(word_pair(in, thread()));
    const Shape point(size);
    const Square square(size);
    const Ring ring(size, 0.25);
    const Shape *shapes[3] = {&point, &square, &ring};
    out[thread()] = measure(shapes[in[thread()] % 3]);
}

KERNEL(switch_table, unsigned) {
    unsigned a = thread(), b = 1;
#pragma unroll 1
    for (int i = 0; i < 12; ++i) {
        const unsigned word = in[thread() * 12 + i];
        switch (word % 15) {
        case 0: a += word; break;
        case 1: a ^= b; break;
        case 2: b = a * 7 + 1; break;
        case 3: a = __brev(a); break;
        case 4: b += __clz(a); [[fallthrough]];
        case 5: a -= b; break;
        case 6: a /= b | 1; break;
        case 7: a = __umulhi(a, word); break;
        case 8: b %= word | 1; break;
        case 9: continue;
        case 10: a = __funnelshift_l(a, b, word); break;
        case 11: b = __byte_perm(a, b, word & 0x7777); break;
        case 12: a = (int)a >> (b & 31); break;
        case 13: i += 1; break;
        default: b = ~b;
        }
        a += i;
    }
    out[thread()] = a ^ b;
}

KERNEL(local_arrays, unsigned) {
    unsigned char counts[10] = {};
    short steps[6] = {3, -1, 4, -1, 5, -9};
    for (int i = 0; i < 16; ++i) counts[in[thread() * 16 + i] % 10] += steps[in[2048 + thread() + i] % 6]++;
    unsigned result = 0;
    for (int i = 0; i < 10; ++i) result = result * 33 + counts[(i + thread()) % 10];
    out[thread()] = result;
}

struct Particle {
    double mass;
    float position[3];
    short charge;
    signed char spin;
    unsigned char kind : 3, age : 5;
};
__device__ __noinline__ Particle advance(Particle particle, float step, signed char turn) {
    particle.position[particle.kind % 3] += step * particle.charge;
    particle.mass *= 1.5, particle.spin ^= turn, particle.age += 7;
    return particle;
}

KERNEL(structs_by_value, Particle) {
    const unsigned bits = in[thread()];
    Particle particle = {real(word_pair(in, thread())), {1, 2, 3}, (short)bits, (signed char)(bits >> 16)};
    particle.kind = bits >> 24, particle.age = bits >> 27;
    out[thread()] = advance(advance(particle, 0.1f, -3), real(bits), 100);
}

struct Entry {
    char tag;
    double weight;
    const int *number;
};
__device__ int primes[8] = {2, 3, 5, 7, 11, 13};
__device__ int untouched[4];
__device__ Entry entries[3] = {{'a', 0.5, &primes[1]}, {'b', -1e10, primes + 5}, {'c', 1e-3, untouched}};
__device__ const char *motto = "same answers everywhere";
__constant__ long long offsets[2][2] = {{-1, 1ll << 40}, {77, -(1ll << 33)}};

KERNEL(module_variables, double) {
    const unsigned bits = in[thread()];
    const Entry &entry = entries[bits % 3];
    const long long offset = offsets[bits >> 8 & 1][bits >> 9 & 1];
    out[thread()] = entry.weight * *entry.number + entry.tag + primes[bits >> 4 & 7] + motto[bits % 24] + offset;
}

__constant__ int fixed[4] = {10, 20, 30, 40};
__device__ __noinline__ int sum_of_four(const int *values) { return values[0] ^ values[1] ^ values[2] ^ values[3]; }

KERNEL(generic_pointers, int) {
    __shared__ int common[64];
    int own[4] = {thread(), 1, 2, (int)in[thread()]};
    common[threadIdx.x] = in[100 + thread()];
    __syncthreads();
    const int *places[4] = {(const int *)in + thread(), common + threadIdx.x % 60, own, fixed};
    const int *chosen = places[in[thread()] % 4];
    out[2 * thread()] = sum_of_four(chosen);
    out[2 * thread() + 1] = __isShared(chosen) + 2 * __isLocal(chosen);
}

KERNEL(dynamic_shared_memory, double) {
    __shared__ short marks[64];
    extern __shared__ double wide[];
    unsigned char *narrow = (unsigned char *)(wide + 8000);
    const int t = threadIdx.x;
    marks[t] = in[t], wide[125 * t] = real(word_pair(in, t)), narrow[t] = in[t] >> 24;
    __syncthreads();
    out[thread()] = wide[125 * (63 - t)] * narrow[(t + 1) % 64] + marks[(t + blockIdx.x) % 64];
}

KERNEL(vector_loads, uint4) {
    const int t = thread();
    const uint4 words = __ldg((const uint4 *)in + t);
    const char4 bytes = ((const char4 *)in)[t];
    const short2 shorts = __ldcs((const short2 *)in + t);
    const ushort4 halves = ((const ushort4 *)in)[t];
    const ulonglong2 longs = __ldcg((const ulonglong2 *)in + t);
    out[t] = make_uint4(words.w + bytes.x * bytes.w, words.z ^ shorts.y, words.y - halves.z * bytes.y,
                        words.x + (longs.x >> 20) + (longs.y >> 40));
}

KERNEL(unaligned_copies, unsigned char) {
    unsigned char staging[24];
    memset(staging, thread(), sizeof staging);
    memcpy(staging + thread() % 5, (const char *)in + 3 * thread(), in[thread()] % 19);
    memcpy(out + 23 * thread(), staging, 23);
}

KERNEL(integers_of_128_bits, u64) {
    typedef unsigned __int128 u128;
    const int t = thread();
    const u128 a = (u128)word_pair(in, t) << 64 | word_pair(in, t + 64);
    const u128 b = (u128)word_pair(in, t + 128) * word_pair(in, t + 192) >> (t + 30) | 1;
    const u128 results[4] = {a * b + (a << t), a / b, a % b, (u128)((__int128)a / -(__int128)b)};
    for (int i = 0; i < 4; ++i) out[9 * t + 2 * i] = results[i], out[9 * t + 2 * i + 1] = results[i] >> 64;
    out[9 * t + 8] = __double_as_longlong((double)a);
}

KERNEL(integer_division, long long) {
    const int t = thread(), small = ((int)in[t] >> 20) | 1;
    const long long a = word_pair(in, t) >> 1, b = ((long long)word_pair(in, t + 64) >> t % 60) | 1;
    u64 x = a, y = in[t];
    while (y) {
        const u64 rest = x % y;
        x = y, y = rest;
    }
    const long long results[6] = {a / b, -a % b, a / -1000, (short)a % small, (int)a / 7, (long long)x};
    for (int i = 0; i < 6; ++i) out[6 * t + i] = results[i];
}

KERNEL(heap_allocations, unsigned) {
    const int length = 1 + in[thread()] % 7;
    unsigned *words = (unsigned *)malloc(length * sizeof(unsigned));
    for (int i = 0; i < length; ++i) words[i] = in[8 * thread() + i] + i;
    out[thread()] = words[in[thread()] / 7 % length];
    free(words);
}

KERNEL(tangled_control_flow, unsigned) {
    unsigned n = in[thread()] % 200 + 1, steps = 0;
    if (n % 11 == 0) return;
    if (n & 2) goto halve;
    while (n != 1 && steps < 60) {
        if (n & 1) n = 3 * n + 1;
    halve:
        n /= 2, ++steps;
        for (unsigned factor = 5; factor < 12; factor += 2)
            if (n == factor * factor) goto done;
    }
done:
    out[thread()] = n << 8 | steps;
}
