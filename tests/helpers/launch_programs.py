"""Random programs of launches, whose every value is compared with a model on the host.

A program repeats a few runs of kernels, so that they become graphs, with other work in between. Run as
`python -m helpers.launch_programs SEED OPERATIONS [batches]`, it prints a digest of all that it has read.
"""

import contextlib
import ctypes
import random
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cupria.bindings import driver as cu
from cupria.core import CUDAError, Device, LaunchConfig, PreparedLaunch, Stream, jit, launch
from helpers.driver_calls import ok
from helpers.ordering import unshared_kernel

LENGTH, BLOCK, THREADS, KERNELS = 8, 2, 3, 3
# The order of two launches, their grids and their arguments all show in the result.
MIX = """extern "C" __global__ void k(unsigned *out, const unsigned *in, unsigned value) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = out[i] * %d + in[i] + value + gridDim.x;
}"""
CONFIGS = {grid: LaunchConfig(grid=grid, block=BLOCK) for grid in range(1, LENGTH // BLOCK + 1)}
RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def factor(kernel):
    return 31 + 2 * kernel


class Cell:
    """A buffer, and what it must hold once its stream's work has run."""

    def __init__(self, stream, value):
        self.buffer, self.model = Device(0).allocate(4 * LENGTH, stream=stream), np.full(LENGTH, value, "u4")
        self.address = int(self.buffer.handle)
        self.buffer.fill(np.uint32(value), stream=stream)

    def mix(self, kernel, grid, source, value):
        own = self.model[: grid * BLOCK]
        own[:] = own * np.uint32(factor(kernel)) + source.model[: len(own)] + np.uint32(value + grid)


class Lane:
    """A stream with the cells that one thread uses on it."""

    def __init__(self, stream, may_be_captured=True, takes_foreign_work=True):
        self.stream, self.handle = stream, int(stream.handle)
        self.may_be_captured, self.takes_foreign_work = may_be_captured, takes_foreign_work
        self.cells, self.prepared = [Cell(stream, value) for value in range(3)], {}


class Program:
    def __init__(self, seed, shared, watched, jitted, has_batches):
        self.device = Device(0)
        self.device.set_current()
        self.random, self.jitted, self.has_batches = random.Random(seed), jitted, has_batches
        foreign = ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.lanes = [
            Lane(self.device.create_stream()),
            Lane(watched[0], may_be_captured=False),
            Lane(Stream.from_handle(int(foreign))),
            # Another thread's batch may have it capturing.
            Lane(shared, may_be_captured=False, takes_foreign_work=False),
            Lane(self.device.default_stream, may_be_captured=False),
        ]
        self.kernels = [unshared_kernel(MIX % factor(kernel)) for kernel in range(KERNELS)]
        self.runs = [
            [self.random.randrange(KERNELS) for _ in range(length)] for length in (1, 2, 3, 5, 9, 70)
        ]
        self.watched, self.operations, self.digest = watched, 0, 0

    def run(self, operations):
        while self.operations < operations:
            lane, (kernels,) = self.random.choice(self.lanes), self.random.choices(self.runs, [9] * 5 + [1])
            is_batch = self.random.random() < 0.7 and self.has_batches
            with contextlib.suppress(KeyError), lane.stream.batch() if is_batch else contextlib.nullcontext():
                for kernel in kernels:
                    self.launch(lane, kernel)
                    if self.random.random() < 0.06:
                        self.interrupt(lane)
            if self.random.random() < 0.02:
                self.random.choices([self.capture, self.replace_stream, self.replace_code], [8, 1, 1])[0]()
        for lane in self.lanes:
            for cell in lane.cells:
                self.read(lane, cell)
        return self.digest

    def launch(self, lane, kernel, source=None):
        self.operations += 1
        grid = self.random.choice(list(CONFIGS)) if self.random.random() < 0.2 else max(CONFIGS)
        out, other = self.random.sample(lane.cells, 2)
        source, value = source or other, self.random.choice([7, self.random.getrandbits(31)])
        arguments, way = (out.buffer, source.buffer, np.uint32(value)), self.random.randrange(3)
        if way == 0:
            self.jitted[kernel](*arguments, grid=grid, block=BLOCK, stream=lane.stream)
        elif way == 1 and value == 7:
            key = (kernel, grid, out, source)
            if key not in lane.prepared:
                lane.prepared[key] = PreparedLaunch(
                    lane.stream, CONFIGS[grid], self.kernels[kernel], *arguments
                )
            lane.prepared[key].launch()
        else:
            launch(lane.stream, CONFIGS[grid], self.kernels[kernel], *arguments)
        out.mix(kernel, grid, source, value)

    def read(self, lane, cell):
        found = cell.buffer.copy_to(np.empty(LENGTH, "u4"), stream=lane.stream)
        assert found.tolist() == cell.model.tolist(), f"after {self.operations} operations"
        self.digest = zlib.crc32(found, self.digest)

    def interrupt(self, lane):
        self.operations += 1
        cell, other = self.random.sample(lane.cells, 2)
        match self.random.randrange(50) // 6:
            case 0 | 1:
                self.read(lane, cell)
            case 2:
                other.buffer.copy_to(cell.buffer, stream=lane.stream)
                cell.model[:] = other.model
            case 3:
                lane.prepared.clear()
                lane.cells[lane.cells.index(cell)] = Cell(lane.stream, self.random.getrandbits(31))
            case 4:
                second = self.random.choice(self.lanes)
                if second is not lane:
                    second.stream.wait(lane.stream)
                    self.launch(second, 0, cell)
                    lane.stream.wait(second.stream)
            case 5:
                too_large = LaunchConfig(
                    **self.random.choice(
                        [{"grid": (1, 1 << 16), "block": BLOCK}, {"grid": 1, "block": (32, 32, 2)}]
                    )
                )
                with pytest.raises((CUDAError, ValueError)):
                    launch(lane.stream, too_large, self.kernels[0], cell.buffer, other.buffer, np.uint32(1))
            case 6:
                raise KeyError
            case 7:
                self.replace_code() if self.random.random() < 0.05 else self.random.choice(
                    self.watched
                ).sync()
            case _ if lane.takes_foreign_work:
                self.work_as_another_library(lane, cell, other)

    def work_as_another_library(self, lane, cell, other):
        if self.random.random() < 0.5:
            ok(cu.cuMemsetD32Async(cell.address, 5, LENGTH, lane.handle))
            cell.model[:] = 5
        else:
            function = ok(cu.cuKernelGetFunction(self.jitted[1].kernel.handle))
            arguments = (cell.address, other.address, 3), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint)
            ok(cu.cuLaunchKernel(function, 1, 1, 1, BLOCK, 1, 1, 0, lane.handle, arguments, 0))
            cell.mix(1, 1, other, 3)

    def capture(self):
        """Another library captures launches that have graphs of their own, and runs them twice."""
        lane = self.random.choice([lane for lane in self.lanes if lane.may_be_captured])
        (out, source, _), grid = lane.cells, max(CONFIGS)
        ok(cu.cuStreamBeginCapture(lane.handle, RELAXED))
        with lane.stream.batch() if self.has_batches else contextlib.nullcontext():
            for kernel in range(KERNELS):
                launch(
                    lane.stream, CONFIGS[grid], self.kernels[kernel], out.buffer, source.buffer, np.uint32(1)
                )
        graph = ok(cu.cuStreamEndCapture(lane.handle))
        executable = ok(cu.cuGraphInstantiate(graph, 0))
        for _ in range(2):
            ok(cu.cuGraphLaunch(executable, lane.handle))
            for kernel in range(KERNELS):
                out.mix(kernel, grid, source, 1)
        self.read(lane, out)
        ok(cu.cuGraphExecDestroy(executable))
        ok(cu.cuGraphDestroy(graph))
        self.operations += 2 * KERNELS

    def replace_stream(self):
        self.lanes[0] = Lane(self.device.create_stream())

    def replace_code(self):
        kernel = self.random.randrange(KERNELS)
        self.kernels[kernel] = unshared_kernel(MIX % factor(kernel))


def main(seed, operations, batches=None):
    device = Device(0)
    device.set_current()
    shared, jitted = device.create_stream(), [jit(MIX % factor(kernel)) for kernel in range(KERNELS)]

    # Each belongs to one thread, and all of them synchronize it.
    watched = [device.create_stream() for _ in range(THREADS)]

    def work(thread):
        own_first = watched[thread:] + watched[:thread]
        program = Program(f"{seed} {thread}", shared, own_first, jitted, bool(batches))
        return program.run(int(operations) // THREADS)

    with ThreadPoolExecutor(THREADS) as pool:
        print(*pool.map(work, range(THREADS)))
    cell = Cell(shared, 0)
    with pytest.raises(CUDAError) as fault:
        with shared.batch() if batches else contextlib.nullcontext():
            for source in [cell.buffer] * 200 + [None, cell.buffer]:
                jitted[0](cell.buffer, source, 1, grid=1, block=BLOCK, stream=shared)
        shared.sync()
    print(fault.value.code)


if __name__ == "__main__":
    main(*sys.argv[1:])
