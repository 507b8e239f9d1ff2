"""Calls NVML through either package: on a stand-in that answers from cupria's tables, or on a real GPU."""

import ctypes
import inspect
import os
import re

import numpy as np

from cupria.bindings import nvml
from helpers.bindings_walk import TABLES, functions

PARAMETERS = dict(functions("nvml"))
C_NAMES = dict(re.findall(r"^function (\w+)\t(\w+)", (TABLES / "nvml.txt").read_text(), re.MULTILINE))
SIZES = {"char": 1, "u8": 1, "i32": 4, "u32": 4, "u64": 8, "ulong": 8, "address": 8}
TOO_SMALL = 7
KEPT = []


def source():
    """A library in which every function asks `answer`."""
    words = ", ".join(f"long w{number}" for number in range(6))
    body = "{ long words[] = {w0, w1, w2, w3, w4, w5}; return answer(__func__, words); }"
    lines = [f"int {name}({words}) {body}" for name in C_NAMES.values() if name != "nvmlErrorString"]
    head = ["int (*answer)(const char *, long *);", 'char *nvmlErrorString(int status) { return "refused"; }']
    return "\n".join(head + lines)


def memory(address, size):
    return (ctypes.c_ubyte * size).from_address(address)


def size_of(kind):
    return SIZES.get(kind) or len(bytes(getattr(nvml, kind)()))


def pattern(size, seed):
    """Small numbers, so that they serve as counts, and differ by place."""
    return bytes((seed + place // 4) % 3 + 1 if place % 4 == 0 else 0 for place in range(size))


def fields_of(kind):
    columns = re.search(rf"^record {kind}\t(.*)", (TABLES / "nvml.txt").read_text(), re.MULTILINE)[1]
    head, *fields = columns.split("\t")
    return getattr(nvml, head.split("dtype=")[1]), [field.split(" ") for field in fields]


class StandIn:
    """Notes what each call is given, and fills its results. Its lists have `lengths[0]` elements."""

    def __init__(self):
        self.calls, self.status, self.lengths = [], 0, [2]
        self.by_c_name = {C_NAMES[name]: parameters for name, parameters in PARAMETERS.items()}
        self.hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))(
            self.answer
        )
        self.library = ctypes.CDLL(os.environ["STAND_IN"])
        ctypes.c_void_p.in_dll(self.library, "answer").value = ctypes.cast(self.hook, ctypes.c_void_p).value

    def answer(self, c_name, words):
        parameters, given = self.by_c_name[c_name.decode()], {}
        self.calls.append((c_name.decode(), given))
        self.length = self.lengths.pop(0) if len(self.lengths) > 1 else self.lengths[0]
        self.is_short = False
        inputs = {role.split(" ")[-1] for *_, role in parameters if role.startswith("field ")}
        words = {name: words[place] for place, (name, *_) in enumerate(parameters[:6])}
        rooms = {
            name: ctypes.c_uint.from_address(words[name])
            for name, _, role in parameters
            if "counter " in role[:8]
        }
        for name, kind, role in parameters:
            target, (verb, *rest) = kind.removeprefix("*"), role.split(" ")
            if verb == "field":
                request = getattr(nvml, next(kind for other, kind, _ in parameters if other == rest[0])[1:])
                given[name] = plain(getattr(request.from_ptr(words[rest[0]]), rest[1]))
            elif verb in ("", "length_of", "fixed"):
                given[name] = (
                    ctypes.string_at(words[name]) if kind == "str" else words[name] % 256 ** size_of(kind)
                )
            elif verb in ("pointee", "versioned", "indirect"):
                given[name] = bytes(memory(words[name], size_of(target)))
            elif verb.endswith("rows"):
                rows = nvml.FieldValue.from_ptr(words[name], words["values_count"] % 2**32)
                given[name] = [(row.field_id, row.scope_id) for row in rows]
                rows.timestamp, rows.latency_usec, rows.value_type, rows.nvml_return, rows.value.ull_val = (
                    range(5)
                )
        for place, (name, kind, role) in enumerate(parameters):
            target, (verb, *rest) = kind.removeprefix("*"), role.split(" ")
            if verb == "out_array":
                self.fill_array(words[name], target, rooms.get(rest[0]), given.get(rest[0], rest[0]), place)
            elif verb in ("out", "request", "out_sized") and target not in SIZES:
                self.fill_struct(words[name], target, given, inputs, place)
            elif verb == "out":
                memory(words[name], SIZES[target])[:] = pattern(SIZES[target], place)
        for name, room in rooms.items():
            if name != "buffer_size" or c_name.endswith(b"String"):
                room.value = self.length
        return self.status or (TOO_SMALL if self.is_short else 0)

    def fill_array(self, address, kind, room, length, seed):
        if address and kind == "char":
            memory(address, 1)[0] = 0
        if room is not None and (not address or room.value < self.length):
            self.is_short = self.length > 0
            return
        size = (int(length) if room is None else self.length) * size_of(kind)
        if not size:
            return
        memory(address, size)[:] = b"t" * (size - 1) + b"\0" if kind == "char" else pattern(size, seed)

    def fill_struct(self, address, kind, given, inputs, seed):
        dtype, fields = fields_of(kind)
        view = np.frombuffer(memory(address, dtype.itemsize), dtype)
        before = view.copy()
        memory(address, dtype.itemsize)[:] = pattern(dtype.itemsize, seed)
        if "version" in dtype.names and "_v" in kind:
            given[f"version {seed}"] = hex(before["version"][0])
        for name, field_kind, *role in fields:
            if field_kind[0] == "*" or field_kind == "str" or name in inputs:
                view[name] = before[name]
            if field_kind[0] == "*" and role and kind != "NvlinkTelemetrySamples_v1":
                room = ctypes.c_uint(int(before[role[1]][0]))
                self.fill_array(int(before[name][0]), field_kind[1:], room, 0, seed)
                view[role[1]] = room.value if name in inputs else self.length
            elif field_kind[0] == "*" and role:
                view[role[1]] = 0
        if kind == "SystemEventSetWaitRequest_v1":
            view["data_size"], view["num_event"] = before["data_size"], self.length


def plain(value):
    """A result of either package as built-in values, with the fields that upstream shows."""
    from cuda.bindings import nvml as theirs

    name = type(value).__name__
    if hasattr(value, "from_ptr"):
        if hasattr(value, "__len__"):
            return name.startswith("_") or name, [
                plain(value._data[field]) for field in value._data.dtype.names
            ]
        fields = vars(getattr(theirs, name, type(value)))
        fields = sorted(key for key, field in fields.items() if key[0] != "_" and hasattr(field, "__set__"))
        return name.startswith("_") or name, {
            key: plain(getattr(value, key)) for key in fields if key != "ptr"
        }
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [plain(value[field]) for field in value.dtype.names if field != "ul_val"]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, (int, float, str, bytes)) or value is None:
        return value
    return [plain(item) for item in (value if isinstance(value, list) else memoryview(value).tolist())]


def outcome(module, name, arguments):
    try:
        return plain(getattr(module, name)(**arguments))
    except (module.NvmlError, RuntimeError, UnicodeDecodeError) as error:
        return type(error).__name__


def stand_in_arguments(module, name):
    """Integers differ by position, so that a swap shows."""
    special = {"nonce": b"n" * 32, "in_data": b"abc", "hostname": "host", "values": [3, (4, 5)]}
    if name == "device_get_handle_by_uuidv":
        return {"type": 1, "uuid": b"u" * 40}
    found = {}
    for number, (parameter, kind, role) in enumerate(PARAMETERS[name], 3):
        if parameter not in inspect.signature(getattr(nvml, name)).parameters:
            continue
        if role in ("pointee", "versioned") or parameter == "counters":
            cls = getattr(module, kind[1:], None)
            size = size_of(kind[1:]) * (2 if parameter == "counters" else 1)
            data = bytearray(pattern(size, 0))
            KEPT.append(data)
            found[parameter] = (
                cls.from_buffer(data) if cls else ctypes.addressof(ctypes.c_char.from_buffer(data))
            )
        else:
            found[parameter] = special.get(parameter, "text" if kind == "str" else number)
    return found


def is_read_only(name):
    """The only calls that may reach a real GPU. Those about MIG are left out, though they only read."""
    is_query = re.match(r"(device|system)_get_", name) and re.match(r"nvml(Device|System)Get", C_NAMES[name])
    return bool(is_query) and not re.search("mig|instance|cper|attestation", name)


def outline(value):
    """What stays the same of a reading that changes."""
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items()}
    return tuple(map(outline, value)) if isinstance(value, tuple) else type(value)


def compare_queries(theirs):
    """The read-only queries that worked on device 0, and those whose results differ."""
    volatile = "utilization|samples|throughput|energy|power_usage|uptime|time_data|field_values"
    nvml.init_v2()
    device, worked, different = nvml.device_get_handle_by_index_v2(0), [], {}
    known = {
        "device": device,
        "device1": device,
        "device2": device,
        "pid": os.getpid(),
        "values": [1, (3, 0)],
    }
    known |= {"cpu_set_size": 4, "node_set_size": 4, "serial": "0", "uuid": nvml.device_get_uuid(device)}
    known["pci_bus_id"] = nvml.device_get_pci_info_v3(device).bus_id
    for name in filter(is_read_only, PARAMETERS):
        arguments = {key: known.get(key, 0) for key in inspect.signature(getattr(nvml, name)).parameters}
        if name == "device_get_handle_by_uuidv":
            arguments = {"type": 1, "uuid": known["uuid"].encode().ljust(40)[:40]}
        if name in ("device_get_gsp_firmware_version", "device_get_gpu_fabric_info_v4"):
            outcome(nvml, name, arguments)
            continue
        view = outline if re.search(volatile, name) else lambda value: value
        # A temperature or a clock may change between two calls, but not between every two.
        for _ in range(5):
            ours, other = outcome(nvml, name, arguments), outcome(theirs, name, arguments)
            if view(ours) == view(other):
                break
        else:
            different[name] = ours, other
        if not str(ours).endswith("Error"):
            worked.append(name)
    nvml.shutdown()
    return worked, different
