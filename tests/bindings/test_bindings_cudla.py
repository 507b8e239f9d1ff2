"""cuDLA needs Tegra hardware, so these check its marshalling against a stand-in."""

import gc
import importlib
import pickle

import pytest
from helpers.stand_in_support import build, check_types, outcome, public, run

from cupria.bindings import cudla

theirs = pytest.importorskip("cuda.bindings.cudla", reason="needs cuda-bindings to compare with")

BIG = 2**40


def test_types_are_upstreams():
    check_types(cudla, theirs, ["input_tensor", "output_tensor", "pre_fences", "eof_fences", "dev_ptrs"])


def every_call(package, stand_in):
    module = importlib.import_module(f"{package}.bindings.cudla")
    task = module.Task()
    task.module_handle, task.input_tensor, task.output_tensor = BIG, [1, 20], [2, 3, 400]
    device = {"dev_handle": BIG + 1}
    calls = {
        "get_version": ("-", {}),
        "device_get_count": ("-", {}),
        "create_device": ("w-i", {"device": BIG, "flags": 2}),
        "create_device standalone": ("", {"device": 0, "flags": 1}),
        "mem_register": ("www-i", device | {"ptr": BIG + 2, "size": BIG + 3, "flags": 4}),
        "mem_unregister": ("ww", device | {"dev_ptr": BIG + 2}),
        "module_load_from_memory": ("www-i", device | {"p_module": b"abc", "module_size": 3, "flags": 1}),
        "module_unload": ("wi", {"h_module": BIG, "flags": 5}),
        "submit_task": (
            "wwiwi",
            device | {"ptr_to_tasks": task, "num_tasks": 1, "stream": BIG + 4, "flags": 6},
        ),
        "device_get_attribute": ("wi-", device | {"attrib": module.DevAttributeType.DEVICE_VERSION}),
        "get_last_error": ("w", device),
        "destroy_device": ("w", device),
        "set_task_timeout_in_ms": ("wi", device | {"timeout": 7}),
        "check_status": ("", {"status": 3}),
    }
    for kind in range(7):
        calls[f"module_get_attributes {kind}"] = ("wi-", {"h_module": BIG, "attr_type": kind})
    seen = {
        name: stand_in.trace(getattr(module, name.split()[0]), layout, 8, **keywords)
        for name, (layout, keywords) in calls.items()
    }
    return seen | {"submit_task address": outcome(module.submit_task, 1, task.ptr, 1, 0, 0)}


def test_every_function_is_marshalled_as_upstreams(tmp_path):
    path = build("cudla", tmp_path)
    ours, upstreams = (run(every_call, package, tmp_path, path) for package in ("cupria", "cuda"))
    assert ours == upstreams
    assert {name.split()[0] for name in ours} == set(
        public(theirs, lambda value: "function" in type(value).__name__)
    )
    assert ours["submit_task"]["received"] == [BIG + 1, BIG + 420, 1, BIG + 4, 6]
    assert ours["destroy_device"]["failed"] == {"error": "CudlaError", "status": 8}
    assert len(ours["module_get_attributes 3"]["worked"][1:]) == 3


def test_arrays_stay_alive_with_their_struct():
    task, events, fence = cudla.Task(), cudla.SignalEvents(), cudla.Fence()
    fence.fence = 9
    task.input_tensor, events.dev_ptrs, events.eof_fences = [BIG, 2], [5], [fence]
    del fence
    gc.collect()
    assert (list(task.input_tensor), list(task.output_tensor)) == ([BIG, 2], [])
    assert (list(events.dev_ptrs), events.eof_fences[0].fence) == ([5], 9)


def test_an_error_reads_as_upstreams_and_pickles():
    error = pickle.loads(pickle.dumps(cudla.CudlaError(10)))
    assert (str(error), error.status) == (str(theirs.CudlaError(10)), 10)


@pytest.mark.parametrize(
    ("error", "message", "mistake"),
    [
        (ValueError, "ptr_to_tasks.*needs 2", lambda: cudla.submit_task(1, cudla.Task(), 2, 0, 0)),
        (TypeError, "ptr_to_tasks.*Task", lambda: cudla.submit_task(1, cudla.Fence(), 1, 0, 0)),
        (ValueError, "p_module.*needs 4", lambda: cudla.module_load_from_memory(1, b"abc", 4, 0)),
        (OverflowError, "flags", lambda: cudla.create_device(0, -1)),
        (TypeError, "h_module", lambda: cudla.module_get_attributes("x", 0)),
        (ValueError, "attr_type", lambda: cudla.module_get_attributes(1, -1)),
    ],
)
def test_mistakes_are_named(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()
