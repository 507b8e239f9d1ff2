"""The program caches, and their keys. Only the launches need a device."""

import hashlib
import io
import operator
import os
import signal
import subprocess
import sys
import textwrap
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.nvvm_ir import DOUBLE, calling
from helpers.paths import DATA
from helpers.support import ONE, output_of, pinned

from cupria.core import CUDAWarning, ObjectCode, Program, ProgramOptions, launch
from cupria.core.utils import (
    FileStreamProgramCache,
    InMemoryProgramCache,
    ProgramCacheResource,
    make_program_cache_key,
)

# Each real compile logs a warning, and a hit logs nothing.
NOISY = "__global__ void noisy() { int unused; }\n"
STORE = NOISY + "template <class T> __global__ void store(T *out, T value) { *out = value; }"


class Remote(ProgramCacheResource):
    """As a user would write one, over a store of plain bytes."""

    def __init__(self):
        self.items = {}

    def __getitem__(self, key):
        return self.items[key]

    def __setitem__(self, key, value):
        self.items[key] = bytes(value.code)

    def __delitem__(self, key):
        del self.items[key]

    def __len__(self):
        return len(self.items)

    def clear(self):
        self.items.clear()


class Subclass(InMemoryProgramCache):
    pass


@pytest.fixture(params=["disk", "memory"])
def make_cache(request, tmp_path):
    if request.param == "memory":
        return InMemoryProgramCache
    return lambda **limit: FileStreamProgramCache(tmp_path / "caché dir", **limit)


def build(source, cache, target="cubin", names=(), **options):
    """The object code, and whether it was compiled."""
    log = io.StringIO()
    code = Program(source, "c++", {"arch": "sm_80"} | options).compile(target, names, log, cache=cache)
    return code, bool(log.getvalue())


def key(source=NOISY, target="cubin", names=(), extra=None, **options):
    options = ProgramOptions(**{"arch": "sm_80"} | options)
    return make_program_cache_key(
        code=source,
        code_type="c++",
        options=options,
        target_type=target,
        name_expressions=names,
        extra_digest=extra,
    )


def entries(folder):
    return list((folder / "cupria-programs").iterdir())


def test_a_cache_is_a_mapping_of_bytes(make_cache, tmp_path):
    (tmp_path / "k.ptx").write_bytes(b"from a file")
    with make_cache() as cache:
        cache.update({"é": b"1", b"b": bytearray(b"2")})
        cache.update(
            [("c", memoryview(b"3-4")[::2]), ("d", ObjectCode.from_ptx(tmp_path / "k.ptx")), ("e", b"")]
        )
        assert [cache[key] for key in ("é".encode(), "b", "c", "d", "e")] == [
            b"1",
            b"2",
            b"34",
            b"from a file",
            b"",
        ]
        assert cache.__getitem__(key="b") == b"2"
        del cache["b"]
        assert (len(cache), cache.get("b"), cache.get("b", b"x")) == (4, None, b"x")
        for work, error in [
            (lambda: cache["b"], KeyError),
            (lambda: cache.__delitem__("b"), KeyError),
            (lambda: cache[1], TypeError),
            (lambda: cache.update({"k": "text"}), TypeError),
            (lambda: cache.update({"k": ObjectCode.from_ptx(tmp_path / "gone")}), FileNotFoundError),
            (lambda: make_cache(max_size_bytes=0), ValueError),
            (lambda: make_cache(max_size_bytes=-1), ValueError),
            (lambda: FileStreamProgramCache(tmp_path / "k.ptx"), FileExistsError),
            (lambda: cache[range(2**40)], TypeError),
            (lambda: cache.update({"k": range(2**40)}), TypeError),
            (ProgramCacheResource, TypeError),
            (lambda: build(NOISY, "folder"), TypeError),
        ]:
            with pytest.raises(error):
                work()
        cache.clear()
        assert len(cache) == 0 and isinstance(cache, ProgramCacheResource)


def test_the_entry_used_longest_ago_makes_room(make_cache):
    cache = make_cache(max_size_bytes=3e2)
    cache.update((name, bytes(100)) for name in "abcc")
    assert cache["a"]
    cache["d"] = bytes(100)
    assert [name for name in "abcd" if cache.get(name)] == ["a", "c", "d"]
    cache["a"] = bytes(301)
    assert [name for name in "abcd" if cache.get(name)] == ["c", "d"]


@pytest.mark.parametrize("target", ["cubin", "ptx", "ltoir"])
def test_a_hit_gives_the_same_code_and_names(make_cache, target):
    for cache in [make_cache(), Remote(), Subclass()]:
        first, was_compiled = build(STORE, cache, target, ["store<float>", "store<int>"], name="mine")
        second, was_compiled_again = build(STORE, cache, target, ["store<int>", "store<float>"], name="mine")
        assert (was_compiled, was_compiled_again, len(cache)) == (True, False, 1)
        assert (second.code, second.code_type, second.name) == (first.code, target, "mine")
        assert second.symbol_mapping == first.symbol_mapping != {}


def test_a_hit_keeps_the_signatures(make_cache, stream):
    for cache in [make_cache(), Remote()]:
        for _ in range(2):
            code = Program(STORE, "c++").compile("cubin", ["store<float>"], cache=cache)
        out = pinned(1, np.float32)
        launch(stream, ONE, code.get_kernel("store<float>"), out, 2)
        stream.sync()
        assert out[0] == 2.0


def test_the_key_can_be_used_by_hand(make_cache):
    cache = make_cache()
    code, _ = build(NOISY, cache)
    assert cache[key()] == code.code
    cache[key()] = code.code
    assert build(NOISY, cache)[1] is False
    cache[key()] = code.code[:10]
    assert build(NOISY, cache)[1] is True
    # Bytes alone cannot say what the names became.
    cache[key(names=["noisy"])] = code.code
    assert build(NOISY, cache, names=["noisy"])[0].symbol_mapping == {"noisy": b"_Z5noisyv"}


def test_all_that_could_change_the_code_changes_the_key():
    keys = [
        key(),
        key(NOISY + " "),
        key(target="ptx"),
        key(names=["noisy"]),
        key(extra=b""),
        key(extra=b"1"),
        key(arch="sm_90"),
        key(name="other"),
        key(fma=False),
        key(define_macro=["A", "B"]),
        key(define_macro=["B", "A"]),
    ]
    assert len(set(keys)) == len(keys)
    script = f"""
        from cupria.core import ProgramOptions
        from cupria.core.utils import make_program_cache_key
        options = ProgramOptions(arch="sm_80")
        key = make_program_cache_key(code={NOISY!r}, code_type="c++", options=options, target_type="cubin")
        print(key.hex())
    """
    assert output_of(script) == key().hex()


@pytest.mark.parametrize("option", ["create_pch", "time", "fdevice_time_trace"])
def test_an_option_that_writes_a_file_cannot_be_cached(option, tmp_path):
    with pytest.raises(ValueError, match=option):
        build(NOISY, InMemoryProgramCache(), **{option: tmp_path / "out"})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('#include "value.h"', {}),
        ('#include "value.h"', {"name": "lib/main.cu"}),
        ("#include <value.h>", {"include_path": ["empty", "lib"]}),
        ("#  include \\\r\n <outer.h>", {"include_path": "lib"}),
        ('#include "lib/loop/../outer.h"', {}),
        ("", {"pre_include": "lib/outer.h"}),
        ("#include <value.h>", {"include_path": "lib "}),
        ('??=include "lib/value.h"', {"std": "c++14"}),
        ("#include HEADER", {"define_macro": ' HEADER="lib/value.h"'}),
        ('#define B "value.h"\n#define A B\n#include A', {}),
        ("#include HEADER", {"define_macro": "HEADER=<value.h>", "include_path": "lib"}),
    ],
)
def test_an_edited_header_is_compiled_again(tmp_path, monkeypatch, text, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lib/loop").mkdir(parents=True)
    (tmp_path / "lib/outer.h").write_text(
        '#ifndef OUTER\n#define OUTER\n#include "loop/../outer.h"\n#include "value.h"\n#endif'
    )
    header = tmp_path / ("lib/value.h" if options or "lib" in text else "value.h")
    source, cache = f"{text}\n{NOISY}__global__ void k(int *out) {{ *out = VALUE; }}", InMemoryProgramCache()
    for value, is_new in [(1111, True), (1111, False), (2222, True), (1111, False)]:
        header.write_text(f"#define VALUE {value}")
        os.utime(header, (1, 1))
        code, was_compiled = build(source, cache, "ptx", **options)
        assert (str(value).encode() in code.code, was_compiled) == (True, is_new)


def test_a_header_that_has_long_been_known_or_newly_appears_is_noticed(tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "a.h").write_text("1")
    source = "#include <a.h>\n#if __has_include(<b.h>)\n#endif"
    options = {"include_path": [tmp_path / "first", tmp_path]}
    # Only a header that is this old is remembered between keys.
    time.sleep(3.1)
    keys = [key(source, **options)]
    for name in ["a.h", "first/a.h", "b.h"]:
        (tmp_path / name).write_text("2")
        keys.append(key(source, **options))
    assert len(set(keys)) == 4


def test_a_header_whose_name_is_computed_is_not_trusted(tmp_path):
    (tmp_path / "a.h").write_text("")
    source, cache = f"#define TEXT(x) #x\n#include TEXT(a.h)\n{NOISY}", InMemoryProgramCache()
    with pytest.warns(CUDAWarning, match="TEXT"):
        assert (build(source, cache, include_path=tmp_path)[1], len(cache)) == (True, 0)
    with pytest.raises(ValueError, match="extra_digest"):
        key(source, include_path=tmp_path)
    assert key(source, include_path=tmp_path, extra=b"vouched for")
    assert key("// #include whatever you like\n")


def test_automatic_precompiled_headers_need_a_digest(tmp_path):
    with pytest.raises(ValueError, match="pch"):
        key(pch=True)
    assert key(pch=True, extra=b"vouched for")


def test_code_is_never_stored_under_the_key_of_other_options():
    options = ProgramOptions(arch="sm_80")
    program = Program(NOISY, "c++", options)

    class Interrupted(Remote):
        def get(self, key):
            # As another thread might.
            options.arch = "sm_90"
            program.compile("ptx")

    cache = Interrupted()
    with pytest.raises(RuntimeError, match="changed during"):
        program.compile("ptx", cache=cache)
    assert len(cache) == 0


def test_programs_with_cudas_own_headers_are_cached():
    source, cache = (
        "#include <cuda_fp16.h>\n#include <cub/warp/warp_reduce.cuh>\n" + NOISY,
        InMemoryProgramCache(),
    )
    assert [build(source, cache, "ptx")[1] for _ in range(2)] == [True, False]
    assert key("#include <thrust/reduce.h>")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:10],
        lambda data: b"",
        lambda data: data[:99] + b"?" + data[100:],
        lambda data: data[:-1] + b"\x01",
        lambda data: data[:-1] + b"\x03",
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, damage):
    cache = FileStreamProgramCache(tmp_path)
    code, _ = build(NOISY, cache)
    [entry] = entries(tmp_path)
    assert entry.read_bytes().startswith(code.code)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get(key()) is None
    assert [build(NOISY, cache)[1] for _ in range(2)] == [True, False]


def test_the_folder_is_private_and_others_entries_are_not_read(tmp_path, monkeypatch):
    monkeypatch.delenv("CUPRIA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache, folder = FileStreamProgramCache(), tmp_path / "cupria"
    cache["k"] = b"1"
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")]} == {0}
    entries(folder)[0].chmod(0o666)
    assert cache.get("k") is None
    (folder / "cupria-programs").chmod(0o777)
    with pytest.raises(PermissionError, match="other users"):
        cache["k"] = b"2"


def test_a_folder_that_cannot_be_written_gives_one_warning(tmp_path):
    (tmp_path / "file").write_text("")
    # Permissions would not stop root.
    cache = FileStreamProgramCache(tmp_path / "file/cache")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [build(NOISY, cache)[1] for _ in range(3)] == [True] * 3
    assert [(warning.category, "file/cache" in str(warning.message)) for warning in caught] == [
        (CUDAWarning, True)
    ]


def test_a_full_disk_gives_one_warning_and_keeps_what_was_there(tmp_path):
    script = f"""
        import resource, sys, warnings
        from cupria.core import Program
        from cupria.core.utils import FileStreamProgramCache
        cache = FileStreamProgramCache(sys.argv[1])
        cache["old"] = b"kept"
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                Program({NOISY!r}, "c++", {{"arch": "sm_80"}}).compile("ptx", cache=cache)
        print(len(caught), len(cache), cache["old"])
    """
    assert output_of(script, tmp_path, CUDA_CACHE_DISABLE="1") == "1 1 b'kept'"
    assert not list((tmp_path / "cupria-programs.incoming").iterdir())


def test_a_suspended_writer_stops_no_other(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    cache = FileStreamProgramCache(tmp_path, max_size_bytes=20)
    cache["first"] = bytes(10)
    half_written = tmp_path / "cupria-programs.incoming" / "entry"
    half_written.write_bytes(b"half")
    with open(tmp_path / "cupria-programs.size") as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        cache.update({"second": bytes(10), "third": bytes(10)})
    assert [cache.get(key) for key in ("first", "second", "third")] == [None, bytes(10), bytes(10)]
    assert not half_written.exists()


def test_an_entry_of_format_1_is_a_hit_with_its_names_and_signatures(tmp_path):
    cache, source = FileStreamProgramCache(tmp_path), "#error this must not be compiled"
    options, names = ProgramOptions(arch="sm_80"), ["store<float>"]
    key = make_program_cache_key(
        code=source, code_type="c++", options=options, target_type="cubin", name_expressions=names
    )
    entry = tmp_path / "cupria-programs" / hashlib.sha256(key).hexdigest()
    entry.write_bytes((DATA / "cache-entry-1").read_bytes())
    entry.chmod(0o600)
    [kernel] = Program(source, "c++", options).compile("cubin", names, cache=cache).list_kernels()
    assert (kernel.name, [each.kind for each in kernel.parameters]) == ("store<float>", ["integer", "float"])


@pytest.mark.parametrize("code_type", ["c++", "ptx", "nvvm"])
def test_a_key_runs_no_compiler(code_type):
    def key(code, **more):
        options = ProgramOptions(arch="sm_80")
        return make_program_cache_key(
            code=code, code_type=code_type, options=options, target_type="cubin", **more
        )

    assert key("not code") == key("not code") != key("")
    with pytest.raises(TypeError, match="extra_digest"):
        key("", extra_digest=range(2**40))


def test_an_exception_in_a_users_cache_reaches_the_caller():
    class Broken(Remote):
        def __setitem__(self, key, value):
            raise self.error

    cache = Broken()
    cache.error = LookupError("mine")
    with pytest.raises(LookupError, match="mine"):
        build(NOISY, cache)
    cache.error = OSError("full")
    with pytest.warns(CUDAWarning, match="full"):
        build(NOISY, cache)


def test_processes_share_a_folder_and_a_killed_one_harms_nobody(tmp_path):
    script = """
        import itertools, sys
        from cupria.core.utils import FileStreamProgramCache
        cache = FileStreamProgramCache(sys.argv[1], max_size_bytes=4 << 20)
        for turn in itertools.count():
            cache[str(turn % 9)] = bytes([turn % 251]) * (1 << 20)
            if turn == 20:
                print(flush=True)
    """
    cache = FileStreamProgramCache(tmp_path, max_size_bytes=4 << 20)
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]
    try:
        for writer in writers:
            assert writer.stdout.readline()
        for writer in writers:
            for value in filter(None, map(cache.get, "012345678" * 3)):
                assert value == value[:1] * (1 << 20)
            writer.kill()
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert {writer.returncode for writer in writers} == {-signal.SIGKILL}
    assert 3 <= len(cache) == sum(cache.get(name) is not None for name in "012345678") <= 4
    cache["after"] = b"1"
    assert cache["after"] == b"1" and sum(path.stat().st_size for path in tmp_path.rglob("*")) < 4.1 * 2**20


def test_threads_share_a_cache(make_cache):
    cache = make_cache()
    with ThreadPoolExecutor(4) as threads:
        codes = set(threads.map(lambda turn: build(f"{NOISY}// {turn % 2}", cache, "ptx")[0].code, range(12)))
    assert (len(codes), len(cache)) == (1, 2)


@pytest.mark.parametrize(("language", "target"), [("nvvm", "ptx"), ("nvvm", "cubin"), ("ptx", "cubin")])
def test_nvvm_and_ptx_programs_launch_after_a_hit(make_cache, stream, language, target):
    out = pinned(1, np.float32)
    for cache in [make_cache(), Remote()]:
        for helper, expected, count in [
            (DOUBLE, 6, 1),
            (DOUBLE, 6, 1),
            (DOUBLE.replace("fadd", "fmul"), 9, 2),
        ]:
            program = Program(calling("double"), "nvvm", ProgramOptions(extra_sources=[("helper", helper)]))
            if language == "ptx":
                program = Program(program.compile("ptx").code.decode(), "ptx")
            launch(stream, ONE, program.compile(target, cache=cache).get_kernel("k"), out, 3)
            stream.sync()
            assert (out[0], len(cache)) == (expected, count)
    # A compile would have stored a new object.
    stored = list(cache.items.values())
    program.compile(target, cache=cache)
    assert all(map(operator.is_, stored, cache.items.values()))


def test_the_caches_are_reached_through_core_alone():
    script = """
        from cupria import core
        cache = core.utils.InMemoryProgramCache()
        print(len(cache), core.typing.SourceCodeType.CXX.value, hasattr(core, "x"))
    """
    assert output_of(script) == "0 c++ False"
