"""Asks every read-only query of `core.system`. Only properties and the methods listed here are touched."""

import enum
import inspect
import os
from collections.abc import Iterator

from cupria.core.system import typing as kinds


def each(kind):
    return [(str(member),) for member in kind]


PLAIN = """get_max_mhz get_max_customer_boost_mhz get_sensor get_supported_event_types get_nvlink_count
    get_nvlinks get_device_count get_all_values validate get_all_devices get_num_devices get_driver_branch
    get_nvml_version get_user_mode_driver_version get_kernel_mode_driver_version"""
CALLS = {name: [()] for name in PLAIN.split()} | {
    "get_clock": [*each(kinds.ClockType), ("bad",)],
    "get_current_mhz": [(), *each(kinds.ClockId)],
    "get_min_max_clock_of_pstate_mhz": [(0,), (2,)],
    "get_offsets": [(0,), (2,)],
    "get_fan": [(), (1,), (99,), (-1,)],
    "get_nvlink": [(0,), (99,), (-1,)],
    "get_version": each(kinds.InforomObject),
    "get_threshold": each(kinds.TemperatureThresholds),
    # Upstream takes any other target's number for a sensor's index.
    "get_thermal_settings": [("all",), ("none",)],
    "get_memory_affinity": [(), *each(kinds.AffinityScope)],
    "get_cpu_affinity": [(), *each(kinds.AffinityScope)],
    "get_topology_nearest_gpus": each(kinds.GpuTopologyLevel),
    "get_all_devices_with_cpu_affinity": [(0,)],
    "get_field_values": [([],), ([1, 2, 3, (4, 1), 5, 6],), ([7, 1],)],
    "get_process_name": [(os.getpid(),)],
}


class Answers(dict):
    """Results by path, without those of the `skipped` properties."""

    skipped = ()


def record(found, path, query):
    # Upstream lists a `reserved` for BAR1 that only raises.
    if path.endswith((*found.skipped, "bar1_memory_info.reserved")):
        return
    try:
        value = query()
        value = list(value) if isinstance(value, Iterator) else value
    except Exception as error:
        found[path] = f"raises {type(error).__name__}"
        return
    if type(value).__name__ == "Device":
        found[path] = f"device {value.uuid}"
    elif isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
        found[path] = f"{type(value).__name__}.{value.name}"
    elif value is None or isinstance(value, int | float | str):
        found[path] = repr(value)
    else:
        found[path] = type(value).__name__
        for index in range(len(value) if hasattr(value, "__len__") else 0):
            record(found, f"{path}[{index}]", lambda index=index: value[index])
        explore(found, path, value)


def explore(found, path, value):
    for name in dir(value):
        if name in CALLS:
            for given in CALLS[name]:
                record(found, f"{path}.{name}{given}", lambda n=name, g=given: getattr(value, n)(*g))
        elif not name.startswith("_") and inspect.isdatadescriptor(getattr(type(value), name, None)):
            record(found, f"{path}.{name}", lambda name=name: getattr(value, name))


def walk(system, skipped=()):
    found = Answers()
    found.skipped = skipped
    explore(found, "system", system)
    devices = list(system.Device.get_all_devices())
    for index, device in enumerate(devices):
        path, last = f"gpu{index}", devices[-1]
        explore(found, path, device)
        record(found, f"{path} by UUID", lambda d=device: system.Device(uuid=d.uuid))
        record(found, f"{path} by address", lambda d=device: system.Device(pci_bus_id=d.pci_bus_id.encode()))
        record(found, f"{path} ancestor", lambda d=device, e=last: system.get_topology_common_ancestor(d, e))
        for (kind,) in each(kinds.GpuP2PCapsIndex):
            record(found, f"{path} {kind}", lambda d=device, e=last, k=kind: system.get_p2p_status(d, e, k))
    return found


def walk_events(system):
    found = Answers()
    events = system.Device(index=1).register_events(["pstate", "xid_critical_error"])
    machine = system.register_events(["bind", "unbind"])
    for turn in range(3):
        record(found, f"device {turn}", events.wait)
        record(found, f"machine {turn}", lambda: machine.wait(5, 4))
    return found


def differences(ours, theirs):
    paths = sorted(path for path in ours.keys() | theirs.keys() if ours.get(path) != theirs.get(path))
    return {path: f"{path}: {ours.get(path)}, but upstream {theirs.get(path)}" for path in paths}
