"""`cupria.core.system`. Whatever changes a device runs only in a child that has loaded the stand-in."""

import ctypes.util
import os
import pickle
import re
import textwrap

import pytest
from helpers.stand_in_support import build_nvml
from helpers.support import output_of
from helpers.system_walk import differences, walk

from cupria.bindings import nvml
from cupria.core import system

# The stand-in must be the only NVML in the process, and the one that answers, before anything else runs.
PRELUDE = """
import ctypes, os, pytest
from cupria.core import system
library = ctypes.CDLL("libnvidia-ml.so.1")
log = (ctypes.c_char * 4096).in_dll(library, "stand_in_log")
users, sets = (ctypes.c_int.in_dll(library, f"stand_in_{name}") for name in ("users", "sets"))
first, second = system.Device.get_all_devices()
loaded = {line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps") if "libnvidia-ml" in line}
if loaded != {os.environ["STAND_IN"]} or (first.name, users.value) != ("Stand-in 0", 1):
    raise SystemExit("the stand-in is not what is loaded")
"""


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    library = build_nvml(tmp_path_factory.mktemp("nvml").resolve())
    environment = {"LD_LIBRARY_PATH": str(library.parent), "STAND_IN": str(library)}

    def run(source, prelude=PRELUDE, **variables):
        return output_of(prelude + textwrap.dedent(source), **environment, **variables)

    return run


def test_queries_and_events_match_upstream_on_the_stand_in(stand_in, upstream):
    report = stand_in("""
        from cuda.core import system as theirs
        from helpers.system_walk import differences, walk, walk_events
        ours = walk(system) | walk_events(system)
        assert len(ours) > 800
        for path, line in differences(ours, walk(theirs) | walk_events(theirs)).items():
            # Upstream cuts an unsigned long to 32 bits, and cannot name an event's device.
            if ours.get(path) != str(2**64 - 2) and not (path.endswith(".device") and "GPU-00000001" in line):
                print(line)
    """)
    assert not report, report


def test_a_process_is_named_though_one_gpu_is_barred(stand_in):
    source = """
        os.environ["STAND_IN_FIRST_IS_BARRED"] = "1"
        with pytest.raises(system.NoPermissionError):
            system.Device(index=0)
        print(system.get_process_name(70))
    """
    assert stand_in(source) == "worker"


def test_setters_reach_the_stand_in(stand_in):
    calls = stand_in("""
        first.is_persistence_mode_enabled = False
        first.get_fan(1).speed = 70
        first.get_fan(1).set_default_speed()
        first.mig.mode = True
        first.set_cpu_affinity()
        first.clear_cpu_affinity()
        first.clear_field_values([3, (4, 2)])
        with pytest.raises(system.NoPermissionError, match="nvmlDeviceSetPersistenceMode"):
            second.is_persistence_mode_enabled = True
        with pytest.warns(RuntimeWarning, match="IN_USE.*pending"):
            second.mig.mode = False
        print(log.value.decode())
    """)
    assert calls == "persistence 0;fan 1 at 70;fan 1 default;mig 1;bind;unbind;clear 3.0;clear 4.2;mig 0;"


def test_an_event_set_holds_the_initialised_library(stand_in):
    stand_in("""
        events, machine = first.register_events("clock"), system.register_events("bind")
        assert (users.value, sets.value) == (3, 2)
        if not (child := os.fork()):
            with pytest.raises(RuntimeError, match="fork"):
                events.wait()
            del events
            os._exit(sets.value)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
        assert events.wait().device == first
        with pytest.raises(system.NotSupportedError):
            first.register_events("fatal_poison_error")
        del machine
        events.close()
        events.close()
        assert (users.value, sets.value) == (1, 0)
        with pytest.raises(RuntimeError, match="closed"):
            events.wait()
    """)


def test_bad_input_is_refused(stand_in):
    stand_in("""
        for call, message in [
            (system.Device, "exactly one"),
            (lambda: system.Device(index=0, uuid="x"), "exactly one"),
            (lambda: system.Device(uuid="a\\0b"), "NUL"),
            (lambda: first.get_clock("gfx"), "graphics, sm"),
            (lambda: first.get_clock("sm").get_offsets(16), "0 to 15"),
            (lambda: first.register_events(["clock", "boom"]), "boom"),
            (lambda: system.register_events("bind").wait(0, 0), "at least one"),
        ]:
            with pytest.raises(ValueError, match=message):
                call()
    """)


def test_thermal_settings_are_those_of_the_target(stand_in):
    source = """
        for target in ("all", "gpu", "memory", "board"):
            print(*(each.target.value for each in first.temperature.get_thermal_settings(target)), end=";")
    """
    assert stand_in(source) == "gpu memory;gpu;memory;;"


def test_odd_arguments_have_upstreams_outcome(stand_in, upstream):
    stand_in("""
        from cuda.core import system as theirs

        def outcome(call, module, value):
            try:
                return type(call(module, module.Device(index=1), value)).__name__
            except Exception as error:
                return type(error).__name__

        for number, call in enumerate([
            lambda module, gpu, value: module.Device(index=value),
            lambda module, gpu, value: module.NvlinkInfo(gpu, value),
            lambda module, gpu, value: module.get_process_name(value),
            lambda module, gpu, value: module.register_events(value),
            lambda module, gpu, value: gpu.get_fan(value),
            lambda module, gpu, value: gpu.get_clock(value),
            lambda module, gpu, value: gpu.get_clock("sm").get_offsets(value),
            lambda module, gpu, value: gpu.get_field_values([(1, value)]),
            lambda module, gpu, value: gpu.mig.get_device_by_index(value),
        ]):
            for value in (1, 1.5, -1, 99, 2**40, None, "x", [1, 2], (1, 2, 3)):
                assert outcome(call, system, value) == outcome(call, theirs, value), (number, value)
        for call in (first.get_field_values, first.register_events):
            with pytest.raises(ValueError, match="(field_ids|events): expected at most"):
                call(range(2**40))
    """)


@pytest.mark.gpu
def test_the_gpus_own_sensor_has_its_temperature(device):
    temperature = device.to_system_device().temperature
    (sensor,) = temperature.get_thermal_settings(system.typing.ThermalTarget.GPU)
    assert sensor.target == "gpu"
    assert abs(sensor.current_temp - temperature.get_sensor()) <= 10


def test_devices_convert_by_uuid(stand_in):
    source = """
        from cupria.core import Device
        os.environ["STAND_IN_UUID"] = Device(0).uuid
        assert Device(0).to_system_device() == first and first.to_cuda_device() is Device(0)
        with pytest.raises(RuntimeError, match="no CUDA device"):
            second.to_cuda_device()
    """
    stand_in(source, CUPRIA_DEVICE="cpu")


def test_no_driver_means_no_devices(stand_in):
    source = "import cupria.core; print(cupria.core.system.get_num_devices())"
    assert stand_in(source, prelude="", STAND_IN_NO_DRIVER="1") == "0"
    if not ctypes.util.find_library("nvidia-ml") and not os.path.exists("/dev/nvidiactl"):
        assert output_of(source) == "0"


def test_enums_and_exceptions_cover_upstream(upstream):
    from cuda.bindings import nvml as theirs

    def members(kind):
        # The header has more members than upstream knows, so a count may be higher.
        return {(key, it.name, it.value) for key, it in kind.__members__.items() if it.name != "COUNT"}

    for name in set(nvml.__all__) & set(dir(theirs)):
        ours, other = getattr(nvml, name), getattr(theirs, name)
        if hasattr(ours, "__members__"):
            assert members(ours) >= members(other), name
        elif name.endswith("Error"):
            assert ours.__name__ == other.__name__
    for name in upstream.system.typing.__all__:
        assert members(getattr(system.typing, name)) >= members(getattr(upstream.system.typing, name))
    for status in list(nvml.Return)[1:]:
        error = pickle.loads(pickle.dumps(nvml.NvmlError(status)))
        assert type(error).__name__.upper().endswith(status.name[6:].replace("_", "") + "ERROR")
        assert error.status == status


# What may change between two readings. Even so, both must fail alike or not at all.
CHANGING = re.compile(
    r"get_sensor|margin|current_|\.free|\.used|utilization|percentage|throughput|timestamp|latency|\.speed"
    r"|_speed$|performance_state|replay_counter|bbx_flush_time|running_processes\["
)


@pytest.mark.gpu
def test_every_query_matches_upstream_on_a_gpu(device, upstream):
    # No MIG call runs on hardware, not even one that only reads.
    mig = (".mig", ".gpu_instance_id", ".compute_instance_id")
    ours, theirs = walk(system, mig), walk(upstream.system, mig)

    def is_expected(path):
        failed = any(found.get(path, "").startswith("raises") for found in (ours, theirs))
        # Upstream's masks end at the number of CPUs that this process sees.
        is_cut_off = "cpu_affinity(" in path and path not in theirs
        return not failed and (is_cut_off or CHANGING.search(path))

    report = [line for path, line in differences(ours, theirs).items() if not is_expected(path)]
    assert not report, "\n".join(report)
    assert device.to_system_device().to_cuda_device() is device
