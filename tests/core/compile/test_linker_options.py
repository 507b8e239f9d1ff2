"""Each of LinkerOptions, against nvJitLink and against upstream's flags."""

import dataclasses
import re

import pytest
from helpers.link_support import ARCH, CALLEE, CALLER, LTO, kernel_names, link, linker, pair, part, refusal

from cupria.core import LinkerOptions

FIELDS = [field.name for field in dataclasses.fields(LinkerOptions)]
VALUES = {
    "name": ["mine"],
    "arch": ["sm_90a", "compute_80"],
    "max_register_count": [32],
    "optimization_level": [0, 3],
    "kernels_used": ["k", ["a", "b"]],
    "variables_used": ["v", ["a", "b"]],
    "ptxas_options": ["-v", ["-v", "-O1"], ("-v",)],
    "split_compile": [0, 2],
    "split_compile_extended": [0, 2],
    # Upstream turns these on for False.
    "time": [True],
    "optimize_unused_variables": [True],
}
MATHS = (
    'extern "C" __global__ void k(float *x) { x[0] = x[1] / x[2] + sqrtf(x[3]); x[4] = x[5] * x[6] + x[7]; }'
)
TWO_OF_EACH = """
    __device__ int wanted_variable, spare_variable;
    extern "C" __global__ void wanted() {}
    extern "C" __global__ void spare() {}
"""


def flags(**options):
    return LinkerOptions(arch=ARCH, **options).as_bytes()[1:]


def optimised(source, **options):
    return link(part(source, "ltoir"), target="ptx", ptx=True, **LTO, **options).code.decode()


def info_log(*inputs, **options):
    # A cached step logs nothing.
    done = linker(*inputs, no_cache=True, **options)
    done.link("cubin")
    assert "\0" not in done.get_info_log()
    return done.get_info_log()


@pytest.mark.filterwarnings("ignore:numba_debug")
@pytest.mark.parametrize("name", FIELDS)
def test_flags_are_upstreams(name):
    theirs = pytest.importorskip("cuda.core").LinkerOptions
    for value in VALUES.get(name, [True, False]):
        for others in {}, {"link_time_optimization": True, "debug": True, "fma": False}:
            options = {"arch": ARCH, **others, name: value}
            try:
                ours = LinkerOptions(**options).as_bytes()
            except NotImplementedError as error:
                pytest.skip(str(error))
            assert ours == theirs(**options).as_bytes()


def test_fields_are_upstreams():
    theirs = pytest.importorskip("cuda.core").LinkerOptions
    assert repr(LinkerOptions()) == repr(theirs())


def test_off_is_no_flag_and_a_tuple_is_a_list():
    assert flags(time=False, optimize_unused_variables=False) == []
    assert flags(kernels_used=("a", "b"), variables_used=("c",)) == [
        b"-kernels-used=a",
        b"-kernels-used=b",
        b"-variables-used=c",
    ]


@pytest.mark.parametrize("name", ["name", "kernels_used", "variables_used", "ptxas_options"])
def test_a_wrong_type_names_the_option(name):
    for value in 1.5, [b"x"]:
        with pytest.raises(TypeError, match=name):
            link(*pair(), **{name: value})


def test_text_for_a_number_is_read_or_refused():
    assert LinkerOptions(arch=ARCH, split_compile="2").as_bytes()[1:] == [b"-split-compile=2"]
    with pytest.raises(ValueError, match=r"split_compile .* not all"):
        link(*pair(), split_compile="all")
    refusal(*pair(), match="'many' for option 'maxrregcount'", max_register_count="many")


def test_bad_values_are_named():
    for arch in "80", "sm_9", "sm_", "sm_80x", "sm_+80":
        refusal(*pair(), arch=arch, match="the option arch is .* sm_80")
    refusal(*pair(), arch="sm_99", match="sm_99")
    refusal(*pair(), optimization_level=7, match="-O7")
    with pytest.raises(ValueError, match="max_register_count is out of range"):
        flags(max_register_count=2**32)
    with pytest.raises(ValueError, match="kernels_used holds a NUL"):
        flags(kernels_used="a\0b")
    with pytest.raises(ValueError, match="incremental and ptx"):
        flags(incremental=True, ptx=True)
    with pytest.raises(ValueError, match="only supports 'nvjitlink'"):
        LinkerOptions().as_bytes("driver")


def test_name_and_arch():
    assert link(*pair(), name="mine").name == "mine"
    assert link(*pair(), name=None).name == "<default linker>"
    assert ".target sm_90" in optimised(MATHS, arch="compute_90")


def test_the_default_arch_is_the_devices(device):
    assert LinkerOptions().as_bytes() == [f"-arch=sm_{device.arch}".encode()]


def test_max_register_count_and_ptxas_options():
    source = """extern "C" __global__ void k(volatile float *x) {
        float kept[48];
        for (int i = 0; i < 48; i++) kept[i] = x[i];
        for (int i = 0; i < 48; i++) x[i] = kept[47 - i];
    }"""

    def registers(**options):
        return int(
            re.search(r"Used (\d+) registers", info_log(part(source), ptxas_options="-v", **options))[1]
        )

    assert registers(max_register_count=32) <= 32 < registers()


@pytest.mark.parametrize("name", ["time", "verbose"])
def test_options_that_log(name):
    assert info_log(*pair(), **{name: False}) == "" != info_log(*pair(), **{name: True})


def test_optimization_level():
    assert link(part(MATHS), optimization_level=0).code != link(part(MATHS), optimization_level=3).code


def test_debug_and_lineinfo():
    plain = link(*pair()).code
    assert b".nv_debug_line_sass" not in plain
    assert b".nv_debug_line_sass" in link(*pair(), lineinfo=True).code
    assert b".nv_debug_info_reg_sass" in link(*pair(), debug=True).code


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("ftz", ".ftz"), ("prec_div", "div.rn"), ("prec_sqrt", "sqrt.rn"), ("fma", "fma.rn")],
)
def test_floating_point_options(name, instruction):
    for on in True, False:
        code = link(part(MATHS, "ltoir", **{name: on}), target="ptx", ptx=True, **LTO, **{name: on}).code
        assert (instruction in code.decode()) == on


def test_what_is_not_used_is_removed():
    assert "spare()" in optimised(TWO_OF_EACH)
    assert kernel_names(link(part(TWO_OF_EACH, "ltoir"), kernels_used="wanted", **LTO)) == ["wanted"]
    assert "spare_variable" in optimised(TWO_OF_EACH, optimize_unused_variables=False)
    assert "_variable" not in optimised(TWO_OF_EACH, optimize_unused_variables=True)
    kept = optimised(TWO_OF_EACH, variables_used="wanted_variable")
    assert ("wanted_variable" in kept, "spare_variable" in kept) == (True, False)


@pytest.mark.parametrize("options", [{"split_compile": 2}, {"split_compile_extended": 2}, {"no_cache": True}])
def test_options_that_only_change_how_the_work_is_done(options):
    assert kernel_names(link(*pair("ltoir"), **LTO, **options)) == ["k"]


@pytest.mark.parametrize("kind", ["ptx", "ltoir"])
def test_incremental(kind):
    half = link(part(CALLER, kind), incremental=True, link_time_optimization=kind == "ltoir")
    assert kernel_names(link(half, part(CALLEE))) == ["k"]


def test_numba_debug_is_deprecated_and_ignored():
    with pytest.warns(DeprecationWarning, match="numba_debug"):
        assert flags(numba_debug=True) == []
