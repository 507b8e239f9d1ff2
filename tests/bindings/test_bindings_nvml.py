"""NVML's functions. All that changes a GPU runs against a stand-in library alone."""

import shutil
import subprocess
import textwrap

import pytest
from helpers import nvml_walk
from helpers.support import output_of

theirs = pytest.importorskip("cuda.bindings.nvml", reason="needs cuda-bindings to compare with")

PRELUDE = """
import pytest
from cuda.bindings import nvml as theirs
from helpers.nvml_walk import *
library = StandIn()
for module in nvml, theirs:
    assert module.error_string(1) == "refused", "this is not the stand-in"
    module.init_v2()
assert [name for name, _ in library.calls] == ["nvmlInit_v2"] * 2, "this is not the stand-in"

def given():
    return library.calls[-1][1]
"""
# docs/reference/bindings.md says how.
DIFFERENT = {
    "device_get_gpu_fabric_info_v4",
    "device_get_gpu_instances",
    "device_get_gsp_firmware_version",
    "device_get_vgpu_type_supported_placements",
    "device_set_hostname_v1",
    "device_set_nvlink_device_low_power_threshold",
    "gpu_instance_get_compute_instances",
    "vgpu_type_get_name",
}


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("nvml").resolve() / "libnvidia-ml.so.1"
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-xc", "-", "-o", library]
    subprocess.run(command, input=nvml_walk.source(), text=True, check=True)
    environment = {"LD_LIBRARY_PATH": str(library.parent), "STAND_IN": str(library)}
    return lambda source: output_of(PRELUDE + textwrap.dedent(source), **environment)


@pytest.mark.parametrize(("length", "status"), [(2, 0), (0, 0), (2, 3)])
def test_every_call_is_upstreams(stand_in, length, status):
    report = stand_in(f"""
        library.lengths, library.status = [{length}], {status}
        assert len(PARAMETERS) > 370
        for name in PARAMETERS.keys() - {DIFFERENT}:
            seen = []
            for module in nvml, theirs:
                library.calls.clear()
                result = outcome(module, name, stand_in_arguments(module, name))
                seen.append((result, library.calls[:1], library.calls[-1:]))
            if seen[0] != seen[1]:
                print(name, *(str(each)[:300] for each in seen), sep="\\n  ")
    """)
    assert not report, report


def test_the_calls_that_differ_from_upstreams(stand_in):
    stand_in("""
        info = nvml.device_get_gpu_fabric_info_v4(1)
        assert [clique.id for clique in info.cliques] == [2, 1, 3][: info.num_cliques] != []
        assert nvml.device_get_gsp_firmware_version(1) == "t" * 63
        assert nvml.vgpu_type_get_name(1) == "t"
        assert len(nvml.device_get_vgpu_type_supported_placements(1, 2, 3).placement_ids) == 2
        assert given()["mode"] == 3
        nvml.device_set_hostname_v1(1, "host")
        assert given()["hostname"] == "host"
        nvml.device_set_nvlink_device_low_power_threshold(1, 50)
        assert given()["threshold"] == 50
        for call in nvml.device_get_gpu_instances, nvml.gpu_instance_get_compute_instances:
            assert list(call(1, 9)) == [3 + (1 << 32), 2 + (3 << 32)] and given()["profile_id"] == 9
    """)


def test_a_list_may_change_between_calls(stand_in):
    stand_in("""
        for length_of in [
            lambda: len(nvml.device_get_compute_running_processes_v3(1)),
            lambda: len(nvml.device_get_retired_pages_v2(1, 0)[1]),
            lambda: len(nvml.device_get_running_process_detail_list(1, 0).proc_array),
            lambda: len(nvml.event_set_get_context_data_v1(1, 0)),
        ]:
            for lengths in [2, 5], [5, 2], [3, 0]:
                library.lengths = lengths[:]
                assert length_of() == lengths[-1]
            library.lengths = list(range(1, 99))
            with pytest.raises(nvml.InsufficientSizeError):
                length_of()
            library.lengths, library.status = [0], TOO_SMALL
            assert length_of() == 0
            library.status = 0
    """)


def test_field_values_are_filled_in_place(stand_in):
    stand_in("""
        values = nvml.FieldValue(2)
        values.field_id = [7, 8]
        assert nvml.device_get_field_values(1, values) is values
        assert given()["values"] == [(7, 0), (8, 0)] and values[1].value.ull_val == 4
        library.calls.clear()
        assert len(nvml.device_get_field_values(1, [])) == 0 and not library.calls
    """)


def test_bad_input_never_reaches_the_library(stand_in):
    stand_in("""
        library.calls.clear()
        for error, message, call in [
            (TypeError, "device", lambda: nvml.device_get_name("0")),
            (OverflowError, "fan", lambda: nvml.device_get_fan_speed_rpm(1, -1)),
            (OverflowError, "power_scope", lambda: nvml.device_set_power_management_limit_v2(1, 256, 1)),
            (TypeError, "missing the argument 'pstate'", lambda: nvml.device_get_clock_offsets(1, 0)),
            (ValueError, "at most 63", lambda: nvml.device_set_hostname_v1(1, "h" * 64)),
            (ValueError, "16 bytes, not 3", lambda: nvml.device_get_handle_by_uuidv(2, b"abc")),
            (ValueError, "neither", lambda: nvml.device_get_handle_by_uuidv(0, b"abc")),
            (ValueError, "32 elements", lambda: nvml.device_get_conf_compute_gpu_attestation_report(1, b"x")),
            (ValueError, "at most 496", lambda: nvml.device_read_write_prm_v1(1, bytes(497))),
            (ValueError, "pair", lambda: nvml.device_get_field_values(1, [(1, 2, 3)])),
            (TypeError, "element 1", lambda: nvml.device_get_field_values(1, [1, "2"])),
            (ValueError, "contiguous", lambda: nvml.device_get_field_values(1, nvml.FieldValue(4)[::2])),
            (TypeError, "ClockOffset_v1", lambda: nvml.device_set_clock_offsets(1, nvml.Memory())),
            (ValueError, "cpu_set", lambda: nvml.device_get_cpu_affinity(1, 2**31)),
            (ValueError, "buffer_size", lambda: nvml.system_event_set_wait(1, 0, 2**31)),
        ]:
            with pytest.raises(error, match=message):
                call()
        assert not library.calls
    """)


def test_statuses_are_checked_as_upstream_does(stand_in):
    stand_in("""
        for check in "check_status", "check_status_size":
            for arguments in {"status": 0}, {"status": 3}, {"status": TOO_SMALL}:
                assert outcome(nvml, check, arguments) == outcome(theirs, check, arguments)
    """)


def test_only_queries_are_sent_to_a_gpu(stand_in):
    stand_in("""
        library.calls.clear()
        worked, different = compare_queries(theirs)
        assert len(worked) > 150 and not different, different
        others = {name for name, _ in library.calls if not re.match("nvml(Device|System)Get", name)}
        assert others == {"nvmlInit_v2", "nvmlShutdown"}
        assert not [name for name, _ in library.calls if "Mig" in name or "Instance" in name]
    """)


@pytest.mark.gpu
def test_read_only_queries_match_upstream_on_a_gpu():
    source = """
        from cuda.bindings import nvml as theirs
        from helpers.nvml_walk import compare_queries
        worked, different = compare_queries(theirs)
        assert len(worked) > 60, worked
        for name, results in different.items():
            print(name, *(str(each)[:500] for each in results), sep="\\n  ")
    """
    report = output_of(textwrap.dedent(source))
    assert not report, report
