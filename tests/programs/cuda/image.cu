extern "C" __global__ void add(int* out, int amount) { *out += amount; }
