#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "common.cuh"

namespace cg = cooperative_groups;

KERNEL(tile_collectives, unsigned) {
    const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    const unsigned value = in[thread()];
    unsigned *mine = out + 4 * thread();
    mine[0] = cg::reduce(tile, value, cg::plus<unsigned>());
    mine[1] = cg::inclusive_scan(tile, value);
    mine[2] = tile.shfl(value, 5) ^ tile.shfl_down(value, 1);
    mine[3] = tile.ballot(value & 1) | tile.meta_group_rank() << 8 | tile.any(value % 9 == 0) << 16;
}

KERNEL(tiles_of_two_warps, unsigned) {
    const auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    out[thread()] = cg::reduce(tile, in[thread()], cg::greater<unsigned>()) - tile.thread_rank();
}

KERNEL(labelled_partitions, unsigned) {
    const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    const auto group = cg::labeled_partition(warp, in[thread()] % 3);
    out[2 * thread()] = group.size() << 8 | group.thread_rank();
    out[2 * thread() + 1] = cg::exclusive_scan(group, in[thread()]) + group.shfl(in[thread()], 0);
}

KERNEL(grid_sync, unsigned) {
    const cg::grid_group grid = cg::this_grid();
    const int me = grid.thread_rank(), n = grid.size();
    unsigned *from = out, *to = out + n;
    from[me] = in[me];
    for (int round = 0; round < 3; ++round) {
        grid.sync();
        to[me] = from[(me + 77) % n] * 3 + from[n - 1 - me];
        unsigned *next = to;
        to = from, from = next;
    }
}
