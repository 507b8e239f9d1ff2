"""The CUDA C++ kernels in kernels/, with their launches.

Each gives one result whatever the scheduling, the optimisation and, outside the maths library, the version
of NVRTC. So only the plain build is recorded, and the other builds are held to its answers.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from answers import digest, run_kernel
from comparison import Bound
from operands import Random, domain

from cupria.core import LaunchConfig, Program, ProgramOptions

SOURCES = Path(__file__).parent / "kernels"
BUILDS = {
    "plain": {},
    "debug": {"debug": True},
    "lineinfo": {"lineinfo": True},
    "sm_80": {"arch": "sm_80"},
}


@functools.cache
def random_words():
    random = Random("kernels")
    return np.array([random.bits(32) for _ in range(4096)], np.uint32)


@functools.cache
def module(file, build):
    # Without fma=False the compilers fuse where they please, and each version rounds differently.
    options = {"arch": "sm_90", "std": "c++17", "fma": False, "device_int128": True, **BUILDS[build]}
    source = (SOURCES / f"{file}.cu").read_text()
    # An H100 runs code for an older architecture only from PTX.
    target = "ptx" if build == "sm_80" else "cubin"
    return Program(source, "c++", ProgramOptions(include_path=SOURCES, **options)).compile(target)


def is_cuda_12():
    return b"release 12." in Program("", "c++", ProgramOptions(arch="sm_90")).compile("ptx").code


@dataclass(frozen=True)
class KernelCase:
    file: str
    name: str
    grid: int | tuple[int, ...]
    block: int | tuple[int, ...]
    kind: str
    count: int
    shared: int = 0
    cooperative: bool = False
    bound: Bound | None = None

    @property
    def digest(self):
        sources = [(SOURCES / name).read_text() for name in ("common.cuh", f"{self.file}.cu")]
        return digest((sources, self.grid, self.block, self.kind, self.count, self.shared), random_words())

    def run(self, stream, build="plain"):
        kernel = module(self.file, build).get_kernel(self.name)
        config = LaunchConfig(
            grid=self.grid, block=self.block, shmem_size=self.shared, is_cooperative=self.cooperative
        )
        size = domain(self.kind).width // 8
        return run_kernel(stream, config, kernel, random_words(), size * self.count).view(f"u{size}")


# Name, grid, block, the kind and count of the results, dynamic shared bytes, and whether it is cooperative.
LAUNCHES = {
    "algorithms": [
        ("bitonic_sort", 2, 128, "u32", 256),
        ("odd_even_sort", 1, 32, "f32", 64),
        ("radix_sort_by_ballot", 1, 64, "u32", 64),
        ("insertion_sort", 2, 32, "s32", 768),
        ("merge_by_search", 1, 128, "u32", 128),
        ("doubling_scan", 3, 96, "f32", 288),
        ("tree_scan", 1, 128, "u64", 256, 2048),
        ("compaction", 1, 128, "u32", 129),
        ("tree_reduction", 3, 128, "f64", 3),
        ("compensated_dot_product", 1, 64, "f32", 128),
        ("convolution", 4, 64, "f32", 256),
        ("heat_2d", 1, (12, 12), "f32", 144),
        ("laplacian_3d", (2, 2, 3), (4, 3, 2), "f64", 210),
        ("game_of_life", 1, (16, 16), "u8", 256),
        ("tiled_matmul", (3, 3), (8, 8), "f32", 400),
        ("int8_matmul", 1, (16, 16), "s32", 256),
        ("transpose", (3, 2), (16, 4), "u16", 1536),
        ("histogram", 4, 64, "u32", 256),
        ("weighted_histogram", 2, 1024, "f32", 24),
        ("sparse_rows", 2, 50, "f64", 100),
        ("mandelbrot", 1, (16, 8), "s32", 128),
        ("n_body", 1, 48, "f32", 96),
        ("edit_distance", 1, 32, "s32", 32),
        ("checksums", 1, 64, "u64", 128),
    ],
    "language": [
        ("recursion", 1, 64, "u32", 64),
        ("mutual_recursion", 1, 64, "s32", 64),
        ("function_pointers", 1, 64, "f32", 64),
        ("virtual_calls", 1, 64, "f64", 64),
        ("switch_table", 1, 64, "u32", 64),
        ("local_arrays", 1, 64, "u32", 64),
        ("structs_by_value", 1, 64, "u64", 192),
        ("module_variables", 1, 64, "f64", 64),
        ("generic_pointers", 2, 64, "s32", 256),
        ("dynamic_shared_memory", 2, 64, "f64", 128, 64064),
        ("vector_loads", 2, 64, "u32", 512),
        ("unaligned_copies", 1, 64, "u8", 1472),
        ("integers_of_128_bits", 1, 32, "u64", 288),
        ("integer_division", 1, 64, "s64", 384),
        ("heap_allocations", 1, 32, "u32", 32),
        ("tangled_control_flow", 1, 64, "u32", 64),
    ],
    "synchronisation": [
        ("shuffle_scan", 2, 64, "f64", 128),
        ("butterfly_argmax", 2, 64, "s32", 128),
        ("divergent_collectives", 2, 64, "u32", 128),
        ("exchange_across_branches", 1, 64, "u32", 64),
        ("partial_warp", 2, 45, "u32", 90),
        ("exit_before_barrier", 1, 128, "u32", 64),
        ("named_barriers", 1, 64, "u32", 128),
        ("spin_lock", 3, 64, "u32", 3),
        ("relay", 1, 48, "u32", 50),
        ("last_block_sums", 6, 64, "u32", 8),
        ("commuting_atomics", 2, 40, "u64", 8),
    ],
    "groups": [
        ("tile_collectives", 2, 64, "u32", 512),
        ("tiles_of_two_warps", 2, 128, "u32", 256),
        ("labelled_partitions", 1, 64, "u32", 128),
        ("grid_sync", 12, 64, "u32", 1536, 0, True),
    ],
    "clusters": [
        ("cluster_indices", (4, 2, 3), 1, "u32", 96),
        ("distributed_histogram", 8, 64, "u32", 512, 256),
        ("cluster_ring", 6, 48, "u32", 288),
        ("remote_stores", 4, 32, "u32", 128),
        ("multicast_copy", 8, 128, "u32", 1024),
        ("bulk_pipeline", 3, 96, "u32", 256),
        ("barrier_with_bulk_copy", 2, 64, "u32", 128),
    ],
    "cub": [
        ("cub_reduce", 3, 128, "u64", 3),
        ("cub_scan", 2, 128, "u32", 512),
        ("cub_radix_sort", 1, 64, "u32", 128),
    ],
    "halves": [
        ("half_arithmetic", 1, 64, "f16", 512),
        ("bfloat16_arithmetic", 1, 64, "bf16", 512),
        ("half_pairs", 1, 64, "f16", 128),
        ("bfloat16_pairs", 1, 64, "f32", 128),
        ("half_atomics", 2, 64, "f16", 8),
    ],
}

# The error in ulps that the CUDA programming guide gives for each function, in float and in double.
# None is for those whose result no approximate instruction affects, and so must agree bit for bit.
MATHS = {
    "sin": (None, None),
    "cos": (None, None),
    "tan": (4, 2),
    "asin": (2, 2),
    "acos": (2, 2),
    "atan": (2, 2),
    "atan2": (None, None),
    "sinh": (3, 2),
    "cosh": (2, 1),
    "tanh": (2, 1),
    "asinh": (3, 3),
    "exp": (2, None),
    "exp2": (2, None),
    "expm1": (1, None),
    "log": (None, 1),
    "log2": (None, 1),
    "log10": (None, 1),
    "log1p": (None, 1),
    "pow": (4, 2),
    "sqrt": (None, None),
    "cbrt": (1, 1),
    "hypot": (3, 2),
    "erf": (2, 2),
    "erfc": (4, 5),
    "tgamma": (5, 10),
    "fmod": (None, None),
    "remainder": (None, None),
    "rounding": (None, None),
    "ldexp": (None, None),
    "nextafter": (None, None),
}

KERNEL_CASES = [KernelCase(file, *launch) for file, launches in LAUNCHES.items() for launch in launches]
KERNEL_CASES += [
    KernelCase("maths", f"{prefix}_{function}", 1, 96, kind, 96, bound=ulps and Bound(ulps=ulps))
    for function, errors in MATHS.items()
    for prefix, kind, ulps in zip(("float", "double"), ("f32", "f64"), errors, strict=True)
]
