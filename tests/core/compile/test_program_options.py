"""Each of ProgramOptions' fields: its flags beside upstream's, and its effect on the real NVRTC."""

import dataclasses
import inspect
import io
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from helpers.program_options import ACCEPTED, EFFECTS, INCLUDES, MATHS, SAMPLES, options

from cupria.core import NVRTCError, Program, ProgramOptions


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("two.h").write_text("constexpr int two = 2;\n")
    Path("inner").mkdir()
    Path("inner/three.h").write_text("constexpr int three = 3;\n")
    return tmp_path


def flags(**fields):
    return options(**fields).as_bytes("nvrtc")[1:]


def outcome(source, **fields):
    """The PTX, the log or the error, and the files in the working directory."""
    logs = io.StringIO()
    try:
        # A hit in NVRTC's own cache would leave the later phases out of the log.
        program = Program(source, "c++", options(**{"no_cache": True, **fields}))
        text = program.compile("ptx", logs=logs).code.decode()
    except (NVRTCError, ValueError) as error:
        text = f"failed: {error}"
    if "needs a newer NVRTC" in text:
        pytest.skip(f"needs an NVRTC that knows {', '.join(fields)}")
    return text + logs.getvalue() + " ".join(path.name for path in Path().iterdir())


def test_every_field_has_a_sample():
    assert set(SAMPLES) == {field.name for field in dataclasses.fields(ProgramOptions)}


@pytest.mark.parametrize(("name", "value", "source", "mark"), EFFECTS, ids=[row[0] for row in EFFECTS])
def test_the_option_changes_the_outcome(folder, name, value, source, mark):
    without, given = outcome(source), outcome(source, **{name: value})
    assert bool(re.search(mark, without)) != bool(re.search(mark, given)), given


@pytest.mark.parametrize(("name", "value", "others"), ACCEPTED, ids=[row[0] for row in ACCEPTED])
def test_the_compiler_accepts_the_option(folder, name, value, others):
    assert ".entry k" in outcome(INCLUDES, **{name: value}, **others)


def test_bundled_headers_come_after_the_users(folder):
    where = "#include <cuda_fp16.h>\n__global__ void k(__half* x) { __hadd(x); }"
    assert str(folder / "cache") in outcome(where, use_bundled_headers=True)
    Path("inner/cuda_fp16.h").write_text("#error mine\n")
    assert "#error mine" in outcome(where, use_bundled_headers=True, include_path="inner")


def test_pch_status_tells_creation_from_reuse(folder):
    Path("status.h").write_text("constexpr int status = 1;\n")
    statuses = []
    for _ in range(2):
        program = Program(f'#include "status.h"\n{MATHS}', "c++", options(pch=True, pch_dir=folder))
        program.compile("ptx")
        statuses.append(program.pch_status)
    assert statuses == ["created", "not_attempted"]


def test_fields_and_defaults_are_upstreams(upstream):
    def parameters(cls):
        return [(each.name, each.default) for each in inspect.signature(cls).parameters.values()]

    assert parameters(ProgramOptions) == parameters(upstream.ProgramOptions)
    assert repr(options(name=None)) == repr(upstream.ProgramOptions(arch="sm_80", name=None))


def test_flags_are_upstreams(upstream):
    # Bundled headers go to a directory of our own, and extra sources are not for C++.
    shared = {
        name: value for name, value in SAMPLES.items() if name not in ("use_bundled_headers", "extra_sources")
    }
    cases = [shared, *({name: value} for name, value in shared.items())]
    cases += [{name: not value} for name, value in shared.items() if isinstance(value, bool)]
    for case in cases:
        theirs = upstream.ProgramOptions(**{"arch": "sm_80", **case})
        assert options(**case).as_bytes("nvrtc") == theirs.as_bytes("nvrtc")


@pytest.mark.parametrize(
    ("value", "definitions"),
    [
        ("A", ["A"]),
        (("A", "1"), ["A=1"]),
        (("A=1", "B=2"), ["A=1", "B=2"]),
        (("A", "B", "C"), ["A", "B", "C"]),
        (["A", "B"], ["A", "B"]),
        ((("A", "x==1"), "B"), ["A=x==1", "B"]),
        ([["A", ""]], ["A="]),
        ([], []),
    ],
)
def test_the_forms_of_define_macro(value, definitions):
    assert flags(define_macro=value) == [f"--define-macro={each}".encode() for each in definitions]


@pytest.mark.parametrize("name", ["name", "time", "pch_dir", "include_path", "ptxas_options", "diag_error"])
@pytest.mark.parametrize("value", [1.5, {"a"}, b"a", [None], [[[["a"]]]]], ids=repr)
def test_a_wrong_type_that_the_compiler_would_misread_names_the_option(name, value):
    with pytest.raises(TypeError, match=f"option {name} "):
        flags(**{name: value})


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("std", ["c++17"], NVRTCError),
        ("max_register_count", True, NVRTCError),
        ("max_register_count", 2**32 + 8, ValueError),
        ("max_register_count", 2**80, ValueError),
        ("diag_suppress", "all", NVRTCError),
        ("define_macro", ("A", 1), RuntimeError),
        ("define_macro", [("A=1", "B=2")], ValueError),
        ("include_path", "a\0b", ValueError),
    ],
)
def test_a_wrong_value_names_the_option(name, value, error):
    with pytest.raises(error, match=f"option {name}\\b"):
        Program("", "c++", options(**{name: value})).compile("ptx")


@pytest.mark.parametrize("name", ["diag_error", "include_path", "define_macro", "extra_sources"])
@pytest.mark.parametrize("length", [2**40, 2**80])
def test_a_huge_sequence_is_refused_before_it_is_read(name, length):
    with pytest.raises(ValueError, match=f"option {name} takes at most"):
        flags(**{name: range(length)})


def test_values_are_taken_as_upstream_takes_them():
    given = flags(
        lineinfo="yes", max_register_count="32", include_path=False, diag_warn="177", frandom_seed=7
    )
    assert given == [b"--generate-line-info", b"--maxrregcount=32", b"--diag-warn=177", b"--frandom-seed=7"]


@pytest.mark.parametrize("target", ["ptx", "cubin", "ltoir"])
def test_the_target_decides_on_link_time_optimization(target):
    codes = {
        Program(MATHS, "c++", options(link_time_optimization=value)).compile(target).code
        for value in (None, True, False)
    }
    assert min(map(len, codes)) > 500


def test_numpy_scalars_and_0_or_1_keep_their_meaning():
    assert flags(debug=0, lineinfo=1, ftz=np.False_, max_register_count=np.int64(32)) == [
        b"--generate-line-info",
        b"--maxrregcount=32",
        b"--ftz=false",
    ]


def test_an_option_that_nvrtc_cannot_honour_warns():
    with pytest.warns(Warning, match="device_code_optimize"):
        Program("", "c++", options(device_code_optimize=False))


def test_as_bytes_follows_later_assignments():
    changed = options()
    changed.std = "c++20"
    assert changed.as_bytes("NVRTC", "ltoir") == [b"-arch=sm_80", b"--std=c++20"]
    assert pickle.loads(pickle.dumps(changed)) == dataclasses.replace(options(), std="c++20")
    with pytest.raises(ValueError, match="backend 'gcc'"):
        changed.as_bytes("gcc")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("arch", ["sm_80", "sm_100"])
def test_restrict_does_not_reach_later_programs(arch):
    def assumes_no_alias(**fields):
        return b"ld.global.nc" in bytes(
            Program(MATHS, "c++", options(arch=arch, **fields)).compile("ptx").code
        )

    for _ in range(2):
        assert (assumes_no_alias(restrict=True), assumes_no_alias()) == (True, False)
