"""The code that the linker's tests link."""

import functools
import struct
import subprocess

import pytest

from cupria.bindings.nvjitlink import nvJitLinkError
from cupria.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions

ARCH = "sm_80"
CALLER = (
    '__device__ float twice(float); extern "C" __global__ void k(float *out, float x) { *out = twice(x); }'
)
CALLEE = "__device__ float twice(float x) { return 2 * x; }"
LTO = {"link_time_optimization": True}


@functools.cache
def part(source, target="ptx", arch=ARCH, names=(), **options):
    options = ProgramOptions(arch=arch, relocatable_device_code=True, **options)
    return Program(source, "c++", options).compile(target, names)


def pair(target="ptx", arch=ARCH):
    return part(CALLER, target, arch), part(CALLEE, target, arch)


def linker(*inputs, **options):
    return Linker(*inputs, options=LinkerOptions(**{"arch": ARCH, **options}))


def link(*inputs, target="cubin", **options):
    """Skips the test if the installed nvJitLink is too old for the request."""
    try:
        return linker(*inputs, **options).link(target)
    except NotImplementedError as error:
        pytest.skip(str(error))


def refusal(*inputs, match, **options):
    with pytest.raises(nvJitLinkError, match=match) as caught:
        link(*inputs, **options)
    return caught.value


def kernel_names(code):
    return [kernel.name for kernel in code.list_kernels()]


def fatbin_of(cubin, compression=None):
    """A fatbin with one relocatable cubin for sm_80. Its compressed forms hold only literals."""
    size = len(cubin)
    flag, packed = {
        None: (0, b""),
        "lz4": (0x2000, b"\xf0" + b"\xff" * ((size - 15) // 255) + bytes([(size - 15) % 255]) + cubin),
        "zstd": (
            0x8000,
            struct.pack("<IBI", 0xFD2FB528, 0xA0, size) + (size << 3 | 1).to_bytes(3, "little") + cubin,
        ),
    }[compression]
    payload = packed or cubin
    payload += bytes(-len(payload) % 8)
    sizes = struct.pack("<HHIQII", 2, 0x101, 64, len(payload), len(packed), 0)
    entry = sizes + struct.pack("<HHIIIQQQ", 8, 1, 80, 0, 0, 0x11 | flag, 0, size if packed else 0)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry) + len(payload)) + entry + payload


def callee_of_every_kind(folder):
    """`CALLEE` as the bytes of each kind of object code. The host's tools make the last two."""
    code = {kind: part(CALLEE, kind).code for kind in ("ptx", "cubin", "ltoir")}
    code["fatbin"] = fatbin_of(code["cubin"], "lz4")
    (folder / "callee.c").write_text(
        f'__attribute__((section("__nv_relfatbin"), aligned(8))) const unsigned char code[] = '
        f"{{{', '.join(map(str, code['fatbin']))}}};\n"
        '__attribute__((section("__nv_module_id"))) const char id[] = "_callee";\n'
        '__attribute__((section(".nvFatBinSegment")))'
        " struct { int magic, version; const void *code, *unused; }"
        " __fatbinwrap_callee = {0x466243b1, 1, code, 0};\n"
    )
    subprocess.run(["cc", "-c", "callee.c"], cwd=folder, check=True)
    subprocess.run(["ar", "rcs", "callee.a", "callee.o"], cwd=folder, check=True)
    return code | {
        "object": (folder / "callee.o").read_bytes(),
        "library": (folder / "callee.a").read_bytes(),
    }


def object_code(kind, code):
    return getattr(ObjectCode, f"from_{kind}")(code)
