"""A PTX kernel for each kind of TMA copy, with its tensor map."""

import ctypes
import functools
import math
from dataclasses import dataclass

import numpy as np
from answers import digest, run_kernel
from helpers.bindings_work import ok
from matrix_kernels import HEADER, operand, to_shared

from cupria.bindings import driver
from cupria.core import LaunchConfig, ObjectCode

SHARED_BYTES, TENSOR_BYTES = 2048, 8192
# The numbers that fill a tensor of each data type, and the bytes of one.
TYPES = {
    "UINT8": ("u8", 1),
    "UINT16": ("u16", 2),
    "UINT32": ("u32", 4),
    "INT32": ("s32", 4),
    "UINT64": ("u64", 8),
    "FLOAT16": ("f16", 2),
    "BFLOAT16": ("bf16", 2),
    "FLOAT32": ("f32", 4),
    "FLOAT32_FTZ": ("f32", 4),
    "TFLOAT32": ("f32", 4),
    "FLOAT64": ("f64", 8),
}


def copy_out(source, size):
    lines = (f"{source.format(at)} st.global.b64 [%w+{at}], %v;" for at in range(0, size, 256))
    return "mad.wide.u32 %w, %t, 8, %out;" + "".join(lines)


@dataclass(frozen=True)
class TensorCase:
    """A load gives all of shared memory. A store or a reduction gives the whole tensor."""

    action: str
    type: str
    shape: tuple[int, ...]
    box: tuple[int, ...]
    at: tuple[int, ...]
    swizzle: str = "NONE"
    steps: tuple[int, ...] = ()
    fill: str = "NONE"
    offset: int = 0
    style: str = "ordinary"

    @property
    def name(self):
        return " ".join(str(value).replace(" ", "") for value in vars(self).values())

    @property
    def inputs(self):
        kind = TYPES[self.type][0]
        parts = operand("a", kind, TENSOR_BYTES, self.style), operand("b", kind, SHARED_BYTES, self.style)
        return np.concatenate(parts)

    @property
    def text(self):
        place, form = f"[%map, {{{', '.join(map(str, self.at))}}}]", f"async.bulk.tensor.{len(self.shape)}d"
        steps = (1, *self.steps[1:]) if self.steps else (1,) * len(self.box)
        size = TYPES[self.type][1] * math.prod(
            -(-box // step) for box, step in zip(self.box, steps, strict=True)
        )
        code = f"add.s64 %in1, %in, {TENSOR_BYTES};" + to_shared("%in1", 0, SHARED_BYTES, 32)
        if self.action == "load":
            code += f"""@%p mbarrier.init.shared.b64 [arrived], 1; fence.proxy.async; bar.sync 0;
                @%p mbarrier.arrive.expect_tx.shared.b64 _, [arrived], {size};
                @%p cp.{form}.shared::cluster.global.mbarrier::complete_tx::bytes
                    [%s+{self.offset}], {place}, [arrived];
                mov.u32 %tries, 0;
                again: mbarrier.try_wait.parity.shared.b64 %p, [arrived], 0, 1000; add.u32 %tries, %tries, 1;
                setp.lt.and.u32 %more, %tries, 10000, !%p; @%more bra again; @!%p ret;"""
            code += copy_out("ld.shared.b64 %v, [%x+{}];", SHARED_BYTES)
        else:
            kind, operation = ("cp", "") if self.action == "store" else ("cp.reduce", f".{self.action}")
            code += "mad.wide.u32 %in1, %t, 8, %in;" + copy_out("ld.global.b64 %v, [%in1+{}];", TENSOR_BYTES)
            code += f"""fence.proxy.async; bar.sync 0;
                @%p {kind}.{form}.global.shared::cta{operation}.bulk_group {place}, [%s+{self.offset}];
                cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
        return f"""{HEADER}
            .visible .entry form(.param .u64 input, .param .u64 output, .param .align 64 .b8 map[128]) {{
                .reg .pred %p, %more; .reg .b32 %t, %x, %s, %tries; .reg .b64 %w, %v, %in, %in1, %out, %map;
                .shared .align 1024 .b8 tile[{SHARED_BYTES}]; .shared .align 8 .b64 arrived;
                mov.u32 %t, %tid.x; mov.u32 %s, tile; setp.eq.u32 %p, %t, 0;
                ld.param.u64 %in, [input]; ld.param.u64 %out, [output];
                mov.u64 %map, map; cvta.param.u64 %map, %map;
                {code} ret;
            }}"""

    @property
    def digest(self):
        return digest((self.name, self.text.split()), self.inputs)

    def tensor_map(self, source, target):
        """Rows are padded to 16 bytes, and then by 16 more."""
        pitch = -(-self.shape[0] * TYPES[self.type][1] // 16) * 16 + 16
        strides = [pitch * math.prod(self.shape[1:axis]) for axis in range(1, len(self.shape))]
        encoded = driver.cuTensorMapEncodeTiled(
            driver.CUtensorMapDataType[f"CU_TENSOR_MAP_DATA_TYPE_{self.type}"],
            len(self.shape),
            int((source if self.action == "load" else target).handle),
            list(map(driver.cuuint64_t, self.shape)),
            list(map(driver.cuuint64_t, strides or [0])),
            list(map(driver.cuuint32_t, self.box)),
            list(map(driver.cuuint32_t, self.steps or [1] * len(self.box))),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            driver.CUtensorMapSwizzle[f"CU_TENSOR_MAP_SWIZZLE_{self.swizzle}"],
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
            driver.CUtensorMapFloatOOBfill[f"CU_TENSOR_MAP_FLOAT_OOB_FILL_{self.fill}"],
        )
        return [ctypes.string_at(ok(encoded).getPtr(), 128)]

    def run(self, stream):
        kernel = ObjectCode.from_ptx(self.text.encode()).get_kernel("form")
        size = SHARED_BYTES if self.action == "load" else TENSOR_BYTES
        return run_kernel(stream, LaunchConfig(grid=1, block=32), kernel, self.inputs, size, self.tensor_map)


load = functools.partial(TensorCase, "load")
NAN = "NAN_REQUEST_ZERO_FMA"
TENSOR_CASES = [
    load("UINT8", (1000,), (64,), (960,)),
    load("UINT16", (50, 20), (16, 5), (8, 3)),
    load("UINT16", (50, 20), (32, 8), (-8, -2)),
    load("UINT32", (10, 7, 6), (8, 3, 4), (4, 5, 3)),
    load("UINT64", (4, 3, 4, 5), (2, 2, 3, 2), (2, 0, 1, 3)),
    load("UINT32", (4, 3, 2, 3, 4), (4, 2, 2, 2, 2), (0, 1, 0, 2, 1)),
    *(load("UINT16", (100, 20), (span // 2, 12), (8, 3), f"{span}B") for span in (32, 64, 128)),
    *(load("UINT16", (100, 20), (inner, 12), (8, 3), "128B") for inner in (8, 32)),
    load("UINT16", (100, 20), (16, 12), (8, 3), "64B"),
    *(load("UINT16", (100, 20), (span // 2, 8), (8, 3), f"{span}B", offset=128) for span in (32, 64, 128)),
    load("UINT32", (10, 9, 8), (8, 7, 6), (0, 1, 1), steps=(1, 2, 3)),
    *(
        load(kind, (16, 4), (16, 4), (8, 1), fill=NAN)
        for kind in ("FLOAT16", "BFLOAT16", "FLOAT32", "FLOAT64", "TFLOAT32")
    ),
    *(
        load(kind, (64, 8), (64, 8), (0, 0), style=style)
        for kind in ("TFLOAT32", "FLOAT32_FTZ")
        for style in ("extreme", "special")
    ),
    TensorCase("store", "UINT16", (50, 20), (32, 8), (24, 15)),
    TensorCase("store", "UINT32", (10, 7, 6), (8, 3, 4), (4, 5, 3)),
    TensorCase("store", "TFLOAT32", (32, 8), (16, 4), (4, 1)),
    *(
        TensorCase("store", "UINT16", (100, 20), (span // 2, 12), (8, 3), f"{span}B")
        for span in (32, 64, 128)
    ),
    *(
        TensorCase("add", kind, (32, 8), (16, 4), (8, 6), style=style)
        for kind in ("FLOAT32", "FLOAT32_FTZ", "FLOAT16", "BFLOAT16")
        for style in ("ordinary", "extreme")
    ),
    *(TensorCase(action, "INT32", (32, 8), (16, 4), (8, 6)) for action in ("add", "min", "max")),
    *(
        TensorCase(action, "UINT32", (32, 8), (16, 4), (8, 6))
        for action in ("inc", "dec", "and", "or", "xor")
    ),
]
