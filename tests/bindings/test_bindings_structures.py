"""The struct classes of the snake_case libraries, with NVML's as the examples."""

import gc
import subprocess
import sys

import numpy as np
import pytest

from cupria.bindings import nvml

theirs = pytest.importorskip("cuda.bindings.nvml", reason="needs cuda-bindings to compare with")

CLASSES = [name for name, value in vars(theirs).items() if hasattr(value, "from_ptr") and name[0] != "_"]
DTYPES = [name for name, value in vars(theirs).items() if isinstance(value, np.dtype) and name[0] != "_"]


def outline(dtype):
    """All of a dtype but `ul_val`, which upstream has too narrow."""
    if dtype.names is None:
        return (outline(dtype.base), dtype.shape) if dtype.shape else dtype.str
    fields = [(name, *dtype.fields[name]) for name in dtype.names if name != "ul_val"]
    return dtype.itemsize, [(name, outline(inner), offset) for name, inner, offset in fields]


def test_dtypes_are_upstreams():
    assert len(DTYPES) > 100
    for name in DTYPES:
        assert outline(getattr(nvml, name)) == outline(getattr(theirs, name)), name


def shown(value):
    if hasattr(value, "from_ptr"):
        return "struct", len(value) if hasattr(value, "__len__") else None, value.ptr != 0
    if isinstance(value, np.ndarray):
        return type(value), value.shape, value.tobytes()
    return type(value), value


@pytest.mark.parametrize("name", CLASSES)
def test_fields_read_as_upstreams_do(name):
    ours, upstreams = getattr(nvml, name), getattr(theirs, name)
    assert hasattr(ours, "__len__") == hasattr(upstreams, "__len__")
    size = upstreams()._data.itemsize if hasattr(upstreams, "__len__") else len(bytes(upstreams()))
    assert len(bytes(ours())) == size
    fields = [key for key, value in vars(upstreams).items() if key[0] != "_" and hasattr(value, "__set__")]
    # Every count is then 2, and every pointer one that is never followed.
    memory = bytearray((b"\2\0\0\0" * size)[:size])
    one, other = ours.from_buffer(memory), upstreams.from_buffer(memory)
    for field in set(fields) - {"cliques", "name_space"}:
        if isinstance(getattr(ours(), field), list):
            assert getattr(upstreams(), field) == []
        else:
            assert shown(getattr(one, field)) == shown(getattr(other, field)), field


def test_numbers_need_no_numpy():
    program = """if True:
        import sys
        from cupria.bindings import nvml
        memory, processes = nvml.Memory_v2(), nvml.ProcessInfo(3)
        memory.total, processes[-1].pid = 5, 7
        assert (memory.total, [each.pid for each in processes]) == (5, [0, 0, 7])
        assert "numpy" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_array_is_shared_with_numpy():
    data = np.zeros(4, nvml.process_info_dtype)
    processes = nvml.ProcessInfo.from_data(data)
    processes.pid = [1, 2, 3, 4]
    processes[1:3].used_gpu_memory = 9
    processes[::2][1].gpu_instance_id = 6
    processes[3] = processes[0]
    assert data.tolist() == [(1, 0, 0, 0), (2, 9, 0, 0), (3, 9, 6, 0), (1, 0, 0, 0)]
    assert processes.ptr == data.ctypes.data == int(processes[0])
    assert processes[0] == processes[3] != processes[1]
    assert np.asarray(processes)["pid"].tolist() == processes["pid"].tolist() == [1, 2, 3, 1]


def test_from_ptr_copies_unless_there_is_an_owner():
    memory = nvml.Memory()
    copy, view = nvml.Memory.from_ptr(memory.ptr), nvml.Memory.from_ptr(memory.ptr, True, memory)
    memory["free"] = 8
    assert (copy.free, view.free) == (0, 8)
    assert view == memory != copy
    with pytest.raises(ValueError, match="read-only"):
        view.free = 1


def test_views_keep_their_memory():
    holder = nvml.ProcessDetailList_v1()
    holder.proc_array = nvml.ProcessDetail_v1(2)
    view = holder.proc_array
    view.pid = [5, 6]
    holder.num_proc_array_entries = 1000
    assert len(holder.proc_array) == 2
    holder.proc_array = nvml.ProcessDetail_v1(1)
    del holder
    gc.collect()
    assert [nvml.ProcessDetail_v1(2).pid.sum() for _ in range(9)] == [0] * 9
    assert view.pid.tolist() == [5, 6]


def test_assigning_an_array_sets_its_count():
    modes = nvml.NvlinkSupportedBwModes_v1()
    modes.bw_modes = np.array([3, 1])
    assert (modes.bw_modes.tolist(), modes.total_bw_modes) == ([3, 1], 2)


@pytest.mark.parametrize(
    ("error", "message", "mistake"),
    [
        (OverflowError, "Memory.free", lambda: setattr(nvml.Memory(), "free", -1)),
        (OverflowError, "ProcessInfo.pid", lambda: setattr(nvml.ProcessInfo(), "pid", -1.5)),
        (ValueError, "at most 31 fit", lambda: setattr(nvml.PciInfo(), "bus_id", "x" * 32)),
        (ValueError, "expected 16 elements", lambda: setattr(nvml.PlatformInfo_v2(), "ib_guid", b"x")),
        (ValueError, "size", lambda: nvml.ProcessInfo(-1)),
        (TypeError, "no arguments", lambda: nvml.Memory(2)),
        (ValueError, "null", lambda: nvml.Memory.from_ptr(0)),
        (ValueError, "has 24", lambda: nvml.Memory.from_buffer(bytes(48))),
        (ValueError, "dtype", lambda: nvml.Memory.from_data(np.zeros(1))),
        (TypeError, "NumPy", lambda: nvml.Memory.from_data([1])),
        (IndexError, "2 elements", lambda: nvml.ProcessInfo(2)[-3]),
        (TypeError, "ptr", lambda: int(nvml.ProcessInfo(2))),
    ],
)
def test_mistakes_are_named(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()
