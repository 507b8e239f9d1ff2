"""cuFile: its marshalling against a stand-in, and real work beside upstream's."""

import ctypes
import errno
import importlib
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers.stand_in_support import build, check_types, outcome, public, run

from cupria.bindings import cufile

theirs = pytest.importorskip("cuda.bindings.cufile", reason="needs cuda-bindings to compare with")

BIG = 2**40
PACKAGES = ("cupria", "cuda")


def module_of(package, name="cufile"):
    return importlib.import_module(f"{package}.bindings.{name}")


def test_types_are_upstreams():
    check_types(cufile, theirs)


def stand_in_with_a_gpu(folder):
    build("init", folder)
    return build("cufile", folder)


def numbered(names):
    return {name: BIG + number for number, name in enumerate(names.split())}


def every_call(package, stand_in):
    module = module_of(package)
    structs = {name: getattr(module, name)() for name in ("Descr", "IOParams", "IOEvents")}
    structs |= {f"l{level}": getattr(module, f"StatsLevel{level}")() for level in (1, 2, 3)}
    structs["IOVec"], room = module.IOVec(3), ctypes.c_uint(1)
    names = {struct.ptr: name for name, struct in structs.items()} | {ctypes.addressof(room): "room"}
    plain = numbered("fh buf_ptr_base size file_offset buf_ptr_offset")
    vectored = {"fh": BIG, "iov": structs["IOVec"], "file_offset": BIG + 1, "flags": 2}
    later = "fh buf_ptr_base size_p file_offset_p buf_ptr_offset_p bytes_{}_p stream"
    slabs, batch = numbered("size_values count_values") | {"len": 3}, {"batch_idp": BIG}
    calls = {
        "handle_register": ("-w", {"descr": structs["Descr"]}),
        "handle_register address": ("-w", {"descr": structs["Descr"].ptr}),
        "handle_deregister": ("w", {"fh": BIG}),
        "buf_register": ("wwi", numbered("buf_ptr_base length") | {"flags": 1}),
        "buf_deregister": ("w", {"buf_ptr_base": BIG}),
        "driver_get_properties": ("w", {"props": BIG}),
        "driver_set_poll_mode": ("bw", {"poll": True, "poll_threshold_size": BIG}),
        "driver_set_max_direct_io_size": ("w", {"max_direct_io_size": BIG}),
        "driver_set_max_cache_size": ("w", {"max_cache_size": BIG}),
        "driver_set_max_pinned_mem_size": ("w", {"max_pinned_size": BIG}),
        "batch_io_set_up": ("-i", {"nr": 4}),
        "batch_io_submit": ("wiwi", batch | {"nr": 1, "iocbp": structs["IOParams"], "flags": 2}),
        "batch_io_get_status": (
            "wiwww",
            batch
            | {"min_nr": 1, "nr": ctypes.addressof(room), "iocbp": structs["IOEvents"], "timeout": BIG + 1},
        ),
        "batch_io_cancel": ("w", batch),
        "batch_io_destroy": ("w", batch),
        "read": ("wwwww", plain),
        "write": ("wwwww", plain),
        "readv": ("wwwwi", vectored),
        "writev": ("wwwwi", vectored),
        "read_async": ("wwwwwww", numbered(later.format("read"))),
        "write_async": ("wwwwwww", numbered(later.format("written"))),
        "stream_register": ("wi", {"stream": BIG, "flags": 15}),
        "stream_deregister": ("w", {"stream": BIG}),
        "get_parameter_size_t": ("i-", {"param": module.SizeTConfigParameter.PROPERTIES_IO_BATCHSIZE}),
        "get_parameter_bool": ("i-", {"param": 2}),
        "get_parameter_string": ("i-i", {"param": 2, "len": 20}),
        "get_parameter_min_max_value": ("i--", {"param": 2}),
        "set_parameter_size_t": ("iw", {"param": 2, "value": BIG}),
        "set_parameter_bool": ("ib", {"param": 2, "value": True}),
        "set_parameter_string": ("iw", {"param": 2, "desc_str": BIG}),
        "set_parameter_posix_pool_slab_array": ("wwi", slabs),
        "get_parameter_posix_pool_slab_array": ("wwi", slabs),
        "set_stats_level": ("i", {"level": 2}),
        "get_bar_size_in_kb": ("i-", {"gpu_index": 1}),
    }
    calls |= {f"get_stats_l{level}": ("w", {"stats": structs[f"l{level}"]}) for level in (1, 2, 3)}
    bare = "driver_open driver_close get_version get_stats_level stats_start stats_stop stats_reset"
    calls |= dict.fromkeys(bare.split(), ("", {}))
    seen = {
        name: stand_in.trace(getattr(module, name.split()[0]), layout, 5011 | 2 << 32, names, **keywords)
        for name, (layout, keywords) in calls.items()
    }
    return seen | {"get_stats_l3 contents": bytes(structs["l3"]).hex()}


def test_every_function_is_marshalled_as_upstreams(tmp_path):
    path = stand_in_with_a_gpu(tmp_path)
    ours, upstreams = (run(every_call, package, tmp_path, path) for package in PACKAGES)
    assert ours == upstreams
    functions = set(public(theirs, lambda value: "function" in type(value).__name__))
    assert functions - {name.split()[0] for name in ours} == {"use_count", "op_status_error"}
    assert ours["driver_open"]["failed"] == {"error": "cuFileError", "status": 5011, "cuda_error": 2}
    assert ours["readv"]["received"] == [BIG, "IOVec", 3, BIG + 1, 2]


def differences(package, stand_in):
    module = module_of(package)
    seen = [module.use_count(), module.read(1, bytearray(8), 6, 0, 2), module.writev(1, module.IOVec(2), 0)]
    for stand_in.status.value in (-1, -5027):
        seen.append(outcome(module.write, 1, 2, 3, 4, 5)["status"])
    return seen


def test_a_failed_transfer_raises_and_use_count_counts(tmp_path):
    assert run(differences, "cupria", tmp_path, stand_in_with_a_gpu(tmp_path)) == [
        2,
        6,
        3,
        errno.ENOSPC,
        5027,
    ]


def opening_calls(package, _):
    module, room = module_of(package), ctypes.c_int64()
    descriptor = module.Descr()
    descriptor.type, descriptor.handle.fd = module.FileHandleType.OPAQUE_FD, os.open(__file__, os.O_RDONLY)
    return [
        outcome(module.driver_open),
        outcome(module.handle_register, descriptor),
        outcome(module.buf_register, 4096, 4096, 0),
        outcome(module.batch_io_set_up, 1),
        outcome(module.read_async, 1, 4096, room, room, room, room, 0),
        outcome(module.read, 1, 4096, 4, 0, 0),
        outcome(module.write, 1, 4096, 4, 0, 0),
    ]


def test_what_would_open_the_driver_fails_with_no_gpu(tmp_path, monkeypatch):
    if isinstance(outcome(cufile.get_version), dict):
        pytest.skip("needs cuFile")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    error = {"error": "cuFileError", "status": cufile.OpError.CUDA_DRIVER_ERROR}
    no_device, no_bytes = error | {"cuda_error": 100}, error | {"cuda_error": None}
    assert run(opening_calls, "cupria", tmp_path) == [no_device] * 5 + [no_bytes] * 2


def statistics(package, _):
    module = module_of(package)
    stats = module.StatsLevel3()
    module.get_stats_l3(stats)
    basic, histogram = stats.detailed.basic, stats.detailed.read_size_kb_hist
    last = stats.per_gpu_stats[15].reg_bytes
    return [basic.last_batch_write_bytes, basic.readv_ops.ok, int(histogram[0]), stats.num_gpus, last]


@pytest.mark.parametrize(("option", "readv_ops"), [("-DOLD", 0), ("-DNEW", 65)])
def test_statistics_have_one_layout_with_every_cufile(tmp_path, option, readv_ops):
    seen = run(statistics, "cupria", tmp_path, build("cufile", tmp_path, option))
    assert seen == [64, readv_ops, 1001, 1065, 1065 + 16 * 31]


def test_an_error_has_both_statuses_and_pickles():
    error = pickle.loads(pickle.dumps(cufile.cuFileError(cufile.OpError.CUDA_DRIVER_ERROR, 2)))
    assert (error.status, error.cuda_error) == (5011, 2)
    assert (
        str(error) == "CUDA_DRIVER_ERROR (5011): cuda driver error; CUDA status: CUDA_ERROR_OUT_OF_MEMORY (2)"
    )
    assert os.strerror(errno.ENOSPC) in str(cufile.cuFileError(errno.ENOSPC))
    assert cufile.op_status_error(9999) == "unknown error"


@pytest.mark.parametrize(
    ("error", "message", "mistake"),
    [
        (ValueError, "buf_ptr_base.*needs 9", lambda: cufile.read(1, bytearray(8), 8, 0, 1)),
        (ValueError, "buf_ptr_base", lambda: cufile.write(1, bytes(8), 1, 0, -1)),
        (ValueError, "read-only", lambda: cufile.read(1, bytes(8), 8, 0, 0)),
        (OverflowError, "size", lambda: cufile.write(1, 2, -1, 0, 0)),
        (TypeError, "iov.*IOVec", lambda: cufile.readv(1, 2, 0)),
        (TypeError, "descr.*Descr", lambda: cufile.handle_register(cufile.IOVec())),
        (TypeError, "stats.*StatsLevel3", lambda: cufile.get_stats_l3(cufile.StatsLevel1())),
        (ValueError, "iocbp.*needs 3", lambda: cufile.batch_io_submit(1, 3, cufile.IOParams(2), 0)),
        (
            ValueError,
            "iocbp.*needs 3",
            lambda: cufile.batch_io_get_status(1, 1, ctypes.c_uint(3), cufile.IOEvents(2), 0),
        ),
        (ValueError, "len", lambda: cufile.get_parameter_string(0, -1)),
        (ValueError, "count_values", lambda: cufile.get_parameter_posix_pool_slab_array(8, bytearray(8), 2)),
    ],
)
def test_mistakes_are_named(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()


def parameters(package, _=None):
    """Never opens the driver, so it needs no GPU."""
    module = module_of(package)
    depth, level = (
        module.SizeTConfigParameter.EXECUTION_MAX_IO_QUEUE_DEPTH,
        ctypes.create_string_buffer(b"WARN"),
    )
    return {
        "version": outcome(module.get_version),
        "set": [
            outcome(module.set_parameter_size_t, depth, 64),
            outcome(module.set_parameter_bool, module.BoolConfigParameter.PROPERTIES_ALLOW_COMPAT_MODE, True),
            outcome(
                module.set_parameter_string,
                module.StringConfigParameter.LOGGING_LEVEL,
                ctypes.addressof(level),
            ),
        ],
        "depth": outcome(module.get_parameter_size_t, depth),
        "range": outcome(module.get_parameter_min_max_value, depth),
        "compatible": outcome(
            module.get_parameter_bool, module.BoolConfigParameter.PROPERTIES_ALLOW_COMPAT_MODE
        ),
        "level": outcome(module.get_parameter_string, module.StringConfigParameter.LOGGING_LEVEL, 64),
        "unknown": outcome(module.get_parameter_size_t, 999),
    }


def test_the_real_library_keeps_parameters(tmp_path):
    ours, upstreams = (run(parameters, package, tmp_path) for package in PACKAGES)
    if upstreams["version"] == {"error": "DynamicLibNotFoundError"}:
        pytest.skip("needs libcufile")
    assert ours == upstreams
    assert ours["depth"] == "64"


SIZE = 1 << 16
DATA = np.random.default_rng(7).bytes(SIZE)


def real_work(package, _):
    module, driver, seen = module_of(package), module_of(package, "driver"), parameters(package)

    def cu(name, *arguments):
        status, *results = getattr(driver, name)(*arguments)
        assert status == 0, (name, status)
        return results[0] if results else None

    def step(name, work):
        """Notes a read into the cleared target: its result, and whether the data arrived."""
        cu("cuMemsetD8", target, 0, SIZE)
        cu("cuCtxSynchronize")
        result, host = outcome(work), bytearray(SIZE)
        cu("cuMemcpyDtoH", host, target, SIZE)
        seen[name] = [result, host == DATA]

    def vectored():
        parts = module.IOVec(2)
        parts.base_, parts.len = [target, target + SIZE // 2], SIZE // 2
        return module.readv(handle, parts, 0)

    def on_stream():
        stream, values = cu("cuStreamCreate", 0), [ctypes.c_int64(value) for value in (SIZE, 0, 0, 0)]
        module.read_async(handle, target, *map(ctypes.addressof, values), int(stream))
        cu("cuStreamSynchronize", stream)
        return values[-1].value

    def batched():
        request, event, count = module.IOParams(1), module.IOEvents(1), ctypes.c_uint(1)
        request.mode, request.fh, request.opcode = module.BatchMode.BATCH, handle, module.Opcode.READ
        request.u.batch.dev_ptr_base, request.u.batch.size_, request.cookie = target, SIZE, 5
        batch, timeout = module.batch_io_set_up(1), (ctypes.c_long * 2)(10, 0)
        module.batch_io_submit(batch, 1, request.ptr, 0)
        module.batch_io_get_status(batch, 1, ctypes.addressof(count), event.ptr, ctypes.addressof(timeout))
        module.batch_io_destroy(batch)
        return count.value, event.cookie, event.status, event.ret

    cu("cuInit", 0)
    cu("cuCtxSetCurrent", cu("cuDevicePrimaryCtxRetain", cu("cuDeviceGet", 0)))
    source, target = (int(cu("cuMemAlloc", SIZE)) for _ in range(2))
    cu("cuMemcpyHtoD", source, DATA, SIZE)
    cu("cuCtxSynchronize")
    path, descriptor = Path(f"{package}.bin"), module.Descr()
    try:
        descriptor.type = module.FileHandleType.OPAQUE_FD
        descriptor.handle.fd = os.open(path, os.O_CREAT | os.O_RDWR | os.O_DIRECT)
        module.driver_open()
        handle = module.handle_register(descriptor.ptr)
    except (OSError, module.cuFileError) as error:
        return seen | {"refused": str(error).partition(":")[0]}
    seen["register"] = [outcome(module.buf_register, source, SIZE, 0) for _ in range(2)]
    seen["write"] = [outcome(module.write, handle, source, SIZE, 0, 0), path.read_bytes() == DATA]
    step("read", lambda: module.read(handle, target, SIZE, 0, 0))
    step("readv", vectored)
    step("read_async", on_stream)
    step("batch", batched)
    seen["end"] = [
        outcome(module.buf_deregister, source),
        outcome(module.handle_deregister, handle),
        outcome(module.driver_close),
    ]
    return seen


@pytest.mark.gpu
def test_real_work_agrees_with_upstreams(tmp_path):
    ours, upstreams = (run(real_work, package, tmp_path) for package in PACKAGES)
    print(ours)
    for name in ("write", "read", "readv"):
        # Upstream returns the negated status that cupria raises.
        result = upstreams.get(name, [None])[0]
        if isinstance(result, str) and result.startswith("-"):
            upstreams[name][0] = {"error": "cuFileError", "status": -int(result), "cuda_error": None}
    assert ours == upstreams
    if "refused" in ours or isinstance(ours["write"][0], dict):
        pytest.skip(f"needs a file that cuFile can write: {ours.get('refused') or ours['write'][0]}")
    assert ours["write"] == ours["read"] == [str(SIZE), True]
    for name in ("readv", "read_async"):
        assert ours[name][1] == (ours[name][0] == str(SIZE))
