"""A sample value for each of ProgramOptions' fields."""

from cupria.core import ProgramOptions

MATHS = (
    'extern "C" __global__ void k(float* x, float* y) { *y = sqrtf(x[0]) / x[1]; y[1] = x[2] * x[3] + x[4]; }'
)
UNUSED = "__global__ void k() { int unused; }"
INLINED = "__device__ int f(int x) { return x + 1; } __global__ void k(int* x) { *x = f(*x); }"
INCLUDES = f'#include "two.h"\n{MATHS}'

# A field, its value, a source, and a pattern that the outcome holds with the option or without, not both.
EFFECTS = [
    ("name", "mine.cu", UNUSED, r"mine\.cu\(1\)"),
    ("arch", "sm_90a", MATHS, r"\.target sm_90a"),
    ("relocatable_device_code", True, INLINED, r"\.visible \.func"),
    ("debug", True, MATHS, r"\.target sm_80, debug"),
    ("lineinfo", True, MATHS, r"\.loc\s"),
    ("ptxas_options", ["-v", "-O2"], MATHS, "ptxas info"),
    ("ftz", True, MATHS, r"\.ftz"),
    ("prec_sqrt", False, MATHS, r"sqrt\.approx"),
    ("prec_div", False, MATHS, r"div\.full"),
    ("fma", False, MATHS, r"fma\.rn"),
    ("use_fast_math", True, MATHS, r"div\.approx"),
    ("define_macro", ("A", "2"), 'static_assert(A == 2, "");', "error"),
    ("undefine_macro", "__CUDACC_VER_BUILD__", "#ifndef __CUDACC_VER_BUILD__\n#error gone\n#endif", "gone"),
    ("include_path", "inner", "#include <three.h>", "error"),
    ("pre_include", "two.h", 'static_assert(two == 2, "");', "error"),
    ("no_source_include", True, INCLUDES, "error"),
    ("std", "c++20", 'static_assert(__cplusplus > 201703, "");', "error"),
    ("builtin_move_forward", False, "__global__ void k(int* x) { *x = std::move(x[1]); }", "error"),
    ("builtin_initializer_list", False, "__device__ void f(std::initializer_list<int>);", "error"),
    ("disable_warnings", True, UNUSED, "warning"),
    ("restrict", True, MATHS, r"ld\.global\.nc"),
    ("device_as_default_execution_space", True, "int f() { return 1; }", "error"),
    ("device_int128", True, "__device__ __int128 wide;", "error"),
    ("optimization_info", "inline", INLINED, "inlined into"),
    ("no_display_error_number", True, UNUSED, "#177"),
    ("diag_error", 177, UNUSED, "error: variable"),
    ("diag_suppress", [177, 550], UNUSED, "warning"),
    ("brief_diagnostics", True, UNUSED, r"\^"),
    ("time", "-", MATHS, "phase name"),
    ("fdevice_syntax_only", True, MATHS, r"\.entry"),
    ("minimal", True, "__device__ cudaTextureObject_t texture;", "error"),
    ("fdevice_time_trace", "trace", MATHS, r"trace.*\.json"),
    ("pch", True, INCLUDES, "precompiled header file"),
    ("create_pch", "two.pch", INCLUDES, "creating precompiled header"),
    ("use_pch", "absent.pch", INCLUDES, "cannot open precompiled header"),
    ("extra_sources", [("a", b"b")], MATHS, "is for NVVM IR"),
]

# Fields that act only beside others, or leave no mark that every NVRTC shares.
ACCEPTED = [
    ("extensible_whole_program", True, {}),
    ("device_code_optimize", True, {"debug": True}),
    ("max_register_count", 32, {}),
    ("extra_device_vectorization", True, {}),
    ("link_time_optimization", True, {}),
    ("gen_opt_lto", True, {}),
    ("use_bundled_headers", True, {}),
    ("diag_warn", 177, {}),
    ("split_compile", 2, {}),
    ("no_cache", True, {}),
    ("device_float128", True, {"arch": "sm_100"}),
    ("frandom_seed", "7", {}),
    ("ofast_compile", "max", {}),
    ("pch_dir", "inner", {"pch": True}),
    ("pch_verbose", True, {"pch": True}),
    ("pch_messages", False, {"pch": True}),
    ("instantiate_templates_in_pch", False, {"pch": True}),
    ("use_libdevice", True, {}),
    ("numba_debug", True, {"debug": True}),
]
SAMPLES = {row[0]: row[1] for row in EFFECTS + ACCEPTED}


def options(**fields):
    return ProgramOptions(**{"arch": "sm_80", **fields})
