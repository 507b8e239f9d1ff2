// Thrust's algorithms, on the device.
#include <cstdio>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/extrema.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/transform.h>
#include <thrust/unique.h>

struct Scramble { __device__ int operator()(int i) const { return i * 7919 % 10007; } };
struct IsOdd { __device__ bool operator()(int i) const { return i % 2; } };

int main() {
    thrust::device_vector<int> keys(20000), order(20000), sums(20000);
    thrust::sequence(order.begin(), order.end());
    thrust::transform(order.begin(), order.end(), keys.begin(), Scramble());
    printf("sum %d\n", thrust::reduce(keys.begin(), keys.end()));
    printf("largest %d\n", (int)*thrust::max_element(keys.begin(), keys.end()));
    thrust::stable_sort_by_key(keys.begin(), keys.end(), order.begin());
    printf("middle %d, from %d\n", (int)keys[10000], (int)order[10000]);
    thrust::inclusive_scan(keys.begin(), keys.end(), sums.begin());
    printf("sum of the first half %d\n", (int)sums[9999]);
    printf("odd %td\n", thrust::copy_if(keys.begin(), keys.end(), sums.begin(), IsOdd()) - sums.begin());
    printf("distinct %td\n", thrust::unique(keys.begin(), keys.end()) - keys.begin());
}
