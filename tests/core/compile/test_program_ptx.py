"""Programs in PTX, against the real linker."""

import io
import pickle
import warnings

import numpy as np
import pytest
from helpers.program_options import SAMPLES, options
from helpers.support import ONE, pinned, releases_the_gil

from cupria.bindings.nvjitlink import nvJitLinkError
from cupria.core import CUDAWarning, Program, launch

PTX = """.version 8.0
.target sm_75
.address_size 64
.visible .entry k(.param .u64 out, .param .f32 value) {
    .reg .u64 %a; .reg .f32 %v;
    ld.param.u64 %a, [out]; ld.param.f32 %v, [value];
    st.f32 [%a], %v; ret;
}
"""
EFFECTIVE = [
    {"arch": "sm_90"},
    {"debug": True},
    {"lineinfo": True},
    {"max_register_count": 24},
    {"ptxas_options": "-O0"},
    {"ptxas_options": ["-O0", "-v"]},
]
ACCEPTED = [{"name": "mine"}, {"split_compile": 2}, {"no_cache": True}, {"time": "-"}]


def program(source=PTX, **fields):
    return Program(source, "ptx", options(**fields))


def cubin(source=PTX, **fields):
    return program(source, **fields).compile("cubin").code


@pytest.mark.parametrize(("linker", "backend"), [("nvjitlink", "nvJitLink"), ("driver", "driver")])
def test_a_kernel_runs_with_its_arguments_converted(stream, monkeypatch, linker, backend):
    monkeypatch.setenv("CUPRIA_LINKER", linker)
    assembling, out = Program(PTX, "ptx"), pinned(1, np.float32)
    code = pickle.loads(pickle.dumps(assembling.compile("cubin")))
    launch(stream, ONE, code.get_kernel("k"), out, 2)
    stream.sync()
    assert (out[0], code.name, assembling.backend) == (2, "default_program", backend)
    assert int(assembling.handle) > 0
    assembling.close()
    assert (int(assembling.handle), repr(assembling)) == (0, f"<Program backend='{backend}'>")


def test_every_form_of_source_gives_the_same_code():
    for source in [PTX + "\0", PTX.encode(), "\ufeff" + PTX.replace("\n", "\r\n")]:
        assert cubin(source) == cubin()


def test_a_program_compiles_again_and_follows_its_options():
    given = options()
    again = Program(PTX, "ptx", given)
    assert again.compile("cubin").code == again.compile("cubin").code == cubin()
    given.arch = "sm_90"
    assert again.compile("cubin").code == cubin(arch="sm_90")


@pytest.mark.parametrize("fields", EFFECTIVE, ids=str)
def test_the_option_changes_the_cubin(fields):
    assert cubin(**fields) != cubin()


@pytest.mark.parametrize("fields", EFFECTIVE + ACCEPTED, ids=str)
def test_the_cubin_is_upstreams(upstream, fields):
    theirs = upstream.Program(PTX, "ptx", upstream.ProgramOptions(**{"arch": "sm_80", **fields}))
    assert cubin(**fields) == theirs.compile("cubin").code


def test_the_assembler_s_words_reach_the_logs():
    logs = io.StringIO()
    program(ptxas_options="-v", no_cache=True).compile("cubin", logs=logs)
    assert "registers" in logs.getvalue()


@pytest.mark.parametrize("name", sorted(set(SAMPLES) - {"extra_sources", "numba_debug"}))
def test_each_option_is_honoured_or_warns(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        code = cubin(**{name: SAMPLES[name]})
    if any(name in fields for fields in EFFECTIVE + ACCEPTED):
        assert (code[:4], caught) == (b"\x7fELF", [])
    else:
        assert [str(each.message) for each in caught] == [f"these options have no effect on PTX: {name}"]
        assert code == cubin()


def test_numba_debug_warns_as_upstream_does():
    with pytest.warns(UserWarning, match="numba_debug is ignored"):
        program(numba_debug=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["time", "split_compile"])
@pytest.mark.parametrize("value", [True, False])
def test_a_bool_serves_where_the_linker_takes_one(name, value):
    assert cubin(**{name: value}).startswith(b"\x7fELF")


def test_a_file_for_the_times_warns():
    with pytest.warns(CUDAWarning, match="time writes no file"):
        program(time="times.csv")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cubin("junk"), nvJitLinkError, "PTX"),
        (lambda: cubin(PTX.replace("st.f32", "oops")), nvJitLinkError, "line 7"),
        (lambda: cubin(PTX.replace("ret", "\0")), ValueError, "NUL character at line 7"),
        (lambda: cubin(b"\xff"), ValueError, "UTF-8"),
        (lambda: cubin(arch="compute_80"), nvJitLinkError, "gives no cubin"),
        (lambda: cubin(extra_sources=[("a", "b")]), ValueError, "extra_sources"),
        (lambda: program().compile("ptx"), nvJitLinkError, "only to cubin"),
        (lambda: program().compile("ltoir"), ValueError, "only to cubin"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_compile_releases_the_gil():
    long = PTX.replace("st.f32", "sqrt.rn.f32 %v, %v;\n" * 50 + "st.f32")
    # nvJitLink assembles PTX as it is given it, which for the first compile is when the program is made.
    made = []
    assert releases_the_gil(lambda: made.append(program(long, no_cache=True)))
    made[0].compile("cubin")
    assert releases_the_gil(lambda: made[0].compile("cubin"))
