"""Modules of NVVM IR."""

from helpers.paths import DATA

STORE = (DATA / "store.ll").read_text()
DOUBLE = (
    STORE[: STORE.index("define")]
    + """define float @double(float %x) {
  %y = fadd float %x, %x
  ret float %y
}
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}"""
)


def storing(body, declarations=""):
    """The kernel of STORE, which now stores %result."""
    return STORE.replace("store float %value", f"{body}\n  store float %result") + declarations


def calling(function):
    return storing(f"%result = call float @{function}(float %value)", f"declare float @{function}(float)")
