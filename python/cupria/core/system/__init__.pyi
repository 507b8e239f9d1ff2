# ruff: noqa: F403, F405

from collections.abc import Iterable, Iterator
from typing import ClassVar, type_check_only

from typing_extensions import Self, disjoint_base

from cupria import core
from cupria.core.system import typing as _t
from cupria.core.system.exceptions import *

__all__ = [
    "CUDA_BINDINGS_NVML_IS_COMPATIBLE",
    "AlreadyInitializedError",
    "ArgumentVersionMismatchError",
    "CorruptedInforomError",
    "DeprecatedError",
    "Device",
    "DriverNotLoadedError",
    "FreqNotSupportedError",
    "FunctionNotFoundError",
    "GpuIsLostError",
    "GpuNotFoundError",
    "InUseError",
    "InsufficientPowerError",
    "InsufficientResourcesError",
    "InsufficientSizeError",
    "InvalidArgumentError",
    "InvalidStateError",
    "IrqIssueError",
    "LibRmVersionMismatchError",
    "LibraryNotFoundError",
    "MemoryError",
    "NoDataError",
    "NoPermissionError",
    "NotFoundError",
    "NotReadyError",
    "NotSupportedError",
    "NvlinkInfo",
    "NvmlError",
    "NvmlMemoryError",
    "NvmlTimeoutError",
    "OperatingSystemError",
    "ResetRequiredError",
    "ResetTypeNotSupportedError",
    "TimeoutError",
    "UninitializedError",
    "UnknownError",
    "VgpuEccNotSupportedError",
    "get_driver_branch",
    "get_kernel_mode_driver_version",
    "get_num_devices",
    "get_nvml_version",
    "get_p2p_status",
    "get_process_name",
    "get_topology_common_ancestor",
    "get_user_mode_driver_version",
    "register_events",
]

CUDA_BINDINGS_NVML_IS_COMPATIBLE: bool

def get_num_devices() -> int:
    """How many GPUs the machine has: 0 if it has no driver."""

def get_user_mode_driver_version() -> tuple[int, ...]:
    """The newest CUDA that the driver supports, such as `(13, 0)`."""

def get_kernel_mode_driver_version() -> tuple[int, ...]:
    """The kernel module's version, such as `(580, 65, 6)`."""

def get_nvml_version() -> tuple[int, ...]:
    """NVML's own version."""

def get_driver_branch() -> str:
    """The branch that the driver was built from."""

def get_process_name(pid: int) -> str:
    """The name of a process."""

def get_topology_common_ancestor(device1: Device, device2: Device) -> _t.GpuTopologyLevel:
    """How far apart two GPUs are."""

def get_p2p_status(device1: Device, device2: Device, index: _t.GpuP2PCapsIndex | str) -> _t.GpuP2PStatus:
    """Whether a kind of access between two GPUs works."""

def register_events(events: str | Iterable[str]) -> RegisteredSystemEvents:
    """Starts to record GPUs leaving or joining the driver."""

@disjoint_base
class Device:
    """A GPU as NVML sees it, found by exactly one of `index`, `uuid` and `pci_bus_id`."""
    def __new__(
        cls,
        *,
        index: int | None = None,
        uuid: bytes | str | None = None,
        pci_bus_id: bytes | str | None = None,
    ) -> Self: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    @property
    def index(self) -> int:
        """The position in NVML's order."""
    @property
    def uuid(self) -> str:
        """The UUID as NVML writes it, usually after `GPU-` or `MIG-`."""
    @property
    def uuid_without_prefix(self) -> str:
        """The UUID as CUDA writes it."""
    @property
    def pci_bus_id(self) -> str:
        """The PCI address, as `domain:bus:device.function`."""
    @property
    def numa_node_id(self) -> int:
        """The NUMA node, where the GPU is one itself."""
    @property
    def name(self) -> str:
        """The product name."""
    @property
    def brand(self) -> str:
        """The product line, such as "GeForce", or "Unknown"."""
    @property
    def serial(self) -> str:
        """The board's serial number."""
    @property
    def module_id(self) -> int:
        """The module's place on its baseboard."""
    @property
    def minor_number(self) -> int:
        """The N of `/dev/nvidiaN`."""
    @property
    def is_c2c_enabled(self) -> bool:
        """Whether the chip-to-chip link to the CPU is on."""
    @property
    def is_persistence_mode_enabled(self) -> bool:
        """Whether the driver stays loaded when no program uses it."""
    @is_persistence_mode_enabled.setter
    def is_persistence_mode_enabled(self, value: bool) -> None: ...
    @property
    def cuda_compute_capability(self) -> tuple[int, int]:
        """The compute capability, as major and minor."""
    @property
    def addressing_mode(self) -> _t.AddressingMode | None:
        """How the device reaches the memory of `malloc`, if it does."""
    @property
    def mig(self) -> MigInfo:
        """How the GPU is split."""
    @property
    def is_auto_boosted_clocks_enabled(self) -> tuple[bool, bool]:
        """Whether clocks rise by themselves: now, and by default."""
    @property
    def current_clock_event_reasons(self) -> list[_t.ClocksEventReasons]:
        """What holds the clocks down now."""
    @property
    def supported_clock_event_reasons(self) -> list[_t.ClocksEventReasons]:
        """What can hold the clocks down."""
    @property
    def cooler(self) -> CoolerInfo:
        """How the device is cooled."""
    @property
    def attributes(self) -> DeviceAttributes:
        """The engines and memory of a MIG device."""
    @property
    def is_display_connected(self) -> bool:
        """Whether a monitor is plugged in."""
    @property
    def is_display_active(self) -> bool:
        """Whether a display is set up, with or without a monitor."""
    @property
    def num_fans(self) -> int:
        """How many fans the device has."""
    @property
    def inforom(self) -> InforomInfo:
        """The board's records."""
    @property
    def bar1_memory_info(self) -> BAR1MemoryInfo:
        """BAR1's size and use."""
    @property
    def memory_info(self) -> MemoryInfo:
        """The memory's size and use."""
    @property
    def pci_info(self) -> PciInfo:
        """The place on the PCI bus, and the link."""
    @property
    def performance_state(self) -> int | None:
        """From 0, the fastest, to 15; `None` if unknown."""
    @property
    def supported_pstates(self) -> list[int]:
        """The performance states that the device has."""
    @property
    def compute_running_processes(self) -> list[ProcessInfo]:
        """The processes with a compute context on the device."""
    @property
    def repair_status(self) -> RepairStatus:
        """The repairs that wait for a reset."""
    @property
    def temperature(self) -> Temperature:
        """The device's temperatures."""
    @property
    def utilization(self) -> Utilization:
        """How busy the device is."""
    @classmethod
    def get_device_count(cls) -> int:
        """How many GPUs the machine has."""
    @classmethod
    def get_all_devices(cls) -> Iterator[Device]:
        """Every GPU."""
    @classmethod
    def get_all_devices_with_cpu_affinity(cls, cpu_index: int) -> Iterator[Device]:
        """The GPUs that are near a CPU."""
    @property
    def arch(self) -> _t.DeviceArch:
        """The architecture."""
    @property
    def dynamic_pstates_info(self) -> GpuDynamicPstatesInfo:
        """The load of each domain that decides the performance state."""
    def to_cuda_device(self) -> core.Device:
        """The `cupria.core.Device` with the same UUID."""
    def get_memory_affinity(self, scope: _t.AffinityScope | str = "node") -> list[int]:
        """The NUMA nodes whose memory is nearest."""
    def get_cpu_affinity(self, scope: _t.AffinityScope | str = "node") -> list[int]:
        """The CPUs that are nearest."""
    def set_cpu_affinity(self) -> None:
        """Binds the calling thread to the nearest CPUs."""
    def clear_cpu_affinity(self) -> None:
        """Lets the calling thread run on any CPU."""
    def get_clock(self, clock_type: _t.ClockType | str) -> ClockInfo:
        """One of the clocks."""
    def register_events(self, events: str | Iterable[str]) -> DeviceEvents:
        """Starts to record events of one type, or of a list of types."""
    def get_supported_event_types(self) -> list[_t.EventType]:
        """The types of event that the device reports."""
    def get_fan(self, fan: int = 0) -> FanInfo:
        """One of the fans."""
    def get_field_values(self, field_ids: Iterable[int | tuple[int, int]]) -> FieldValues:
        """Reads fields, each a `FieldId` or a pair of one and a scope."""
    def clear_field_values(self, field_ids: Iterable[int | tuple[int, int]]) -> None:
        """Resets counters, given as for `get_field_values`."""
    def get_nvlink(self, link: int) -> NvlinkInfo:
        """One of the NVLinks."""
    def get_nvlink_count(self) -> int:
        """How many NVLinks the device has."""
    def get_nvlinks(self) -> Iterator[NvlinkInfo]:
        """Every NVLink."""
    def get_topology_nearest_gpus(self, level: _t.GpuTopologyLevel | str) -> Iterator[Device]:
        """The GPUs that are no further away than `level`."""

@type_check_only
class ClockOffsets:
    @property
    def clock_offset_mhz(self) -> int: ...
    @property
    def min_offset_mhz(self) -> int: ...
    @property
    def max_offset_mhz(self) -> int: ...

@type_check_only
class ClockInfo:
    def get_current_mhz(self, clock_id: _t.ClockId | str = "current") -> int: ...
    def get_max_mhz(self) -> int: ...
    def get_max_customer_boost_mhz(self) -> int: ...
    def get_min_max_clock_of_pstate_mhz(self, pstate: int) -> tuple[int, int]: ...
    def get_offsets(self, pstate: int) -> ClockOffsets: ...

@type_check_only
class CoolerInfo:
    @property
    def signal_type(self) -> _t.CoolerControl | None: ...
    @property
    def target(self) -> list[_t.CoolerTarget]: ...

@type_check_only
class DeviceAttributes:
    @property
    def multiprocessor_count(self) -> int: ...
    @property
    def shared_copy_engine_count(self) -> int: ...
    @property
    def shared_decoder_count(self) -> int: ...
    @property
    def shared_encoder_count(self) -> int: ...
    @property
    def shared_jpeg_count(self) -> int: ...
    @property
    def shared_ofa_count(self) -> int: ...
    @property
    def gpu_instance_slice_count(self) -> int: ...
    @property
    def compute_instance_slice_count(self) -> int: ...
    @property
    def memory_size_mb(self) -> int: ...

@type_check_only
class FanInfo:
    @property
    def speed(self) -> int: ...
    @speed.setter
    def speed(self, value: int) -> None: ...
    @property
    def speed_rpm(self) -> int: ...
    @property
    def target_speed(self) -> int: ...
    @property
    def min_max_speed(self) -> tuple[int, int]: ...
    @property
    def control_policy(self) -> _t.FanControlPolicy: ...
    def set_default_speed(self) -> None: ...

@type_check_only
class FieldValue:
    @property
    def scope_id(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def latency_usec(self) -> int: ...
    @property
    def value(self) -> int | float: ...
    @property
    def field_id(self) -> _t.FieldId: ...

@type_check_only
class FieldValues:
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> FieldValue: ...
    def validate(self) -> None: ...
    def get_all_values(self) -> list[int | float]: ...

@type_check_only
class InforomInfo:
    @property
    def image_version(self) -> str: ...
    @property
    def configuration_checksum(self) -> int: ...
    @property
    def bbx_flush_time(self) -> tuple[int, int]: ...
    @property
    def board_part_number(self) -> str: ...
    def get_version(self, inforom: _t.InforomObject | str) -> str: ...
    def validate(self) -> None: ...

@type_check_only
class MemoryInfo:
    @property
    def free(self) -> int: ...
    @property
    def total(self) -> int: ...
    @property
    def used(self) -> int: ...
    @property
    def reserved(self) -> int: ...

@type_check_only
class BAR1MemoryInfo:
    @property
    def free(self) -> int: ...
    @property
    def total(self) -> int: ...
    @property
    def used(self) -> int: ...

@type_check_only
class MigInfo:
    @property
    def is_mig_device(self) -> bool: ...
    @property
    def mode(self) -> bool: ...
    @mode.setter
    def mode(self, value: bool) -> None: ...
    @property
    def pending_mode(self) -> bool: ...
    @property
    def device_count(self) -> int: ...
    @property
    def parent(self) -> Device: ...
    def get_device_by_index(self, index: int) -> Device: ...
    def get_all_devices(self) -> Iterator[Device]: ...

@disjoint_base
class NvlinkInfo:
    """One of a device's NVLinks."""

    max_links: ClassVar[int]
    def __new__(cls, device: Device, link: int) -> Self: ...
    @property
    def version(self) -> tuple[int, int]:
        """The version, as major and minor."""
    @property
    def state(self) -> bool:
        """Whether the link is active."""

@type_check_only
class PciInfo:
    @property
    def bus(self) -> int: ...
    @property
    def bus_id(self) -> str: ...
    @property
    def device(self) -> int: ...
    @property
    def domain(self) -> int: ...
    @property
    def vendor_id(self) -> int: ...
    @property
    def device_id(self) -> int: ...
    @property
    def subsystem_id(self) -> int: ...
    @property
    def base_class(self) -> int: ...
    @property
    def sub_class(self) -> int: ...
    @property
    def link_generation(self) -> int: ...
    @property
    def max_link_generation(self) -> int: ...
    @property
    def max_link_width(self) -> int: ...
    @property
    def current_link_generation(self) -> int: ...
    @property
    def current_link_width(self) -> int: ...
    @property
    def rx_throughput(self) -> int: ...
    @property
    def tx_throughput(self) -> int: ...
    @property
    def replay_counter(self) -> int: ...

@type_check_only
class GpuDynamicPstatesUtilization:
    @property
    def is_present(self) -> bool: ...
    @property
    def percentage(self) -> int: ...
    @property
    def inc_threshold(self) -> int: ...
    @property
    def dec_threshold(self) -> int: ...

@type_check_only
class GpuDynamicPstatesInfo:
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> GpuDynamicPstatesUtilization: ...

@type_check_only
class ProcessInfo:
    @property
    def pid(self) -> int: ...
    @property
    def used_gpu_memory(self) -> int: ...
    @property
    def gpu_instance_id(self) -> int: ...
    @property
    def compute_instance_id(self) -> int: ...

@type_check_only
class RepairStatus:
    @property
    def channel_repair_pending(self) -> bool: ...
    @property
    def tpc_repair_pending(self) -> bool: ...

@type_check_only
class ThermalSensor:
    @property
    def controller(self) -> _t.ThermalController: ...
    @property
    def default_min_temp(self) -> int: ...
    @property
    def default_max_temp(self) -> int: ...
    @property
    def current_temp(self) -> int: ...
    @property
    def target(self) -> _t.ThermalTarget: ...

@type_check_only
class ThermalSettings:
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> ThermalSensor: ...

@type_check_only
class Temperature:
    @property
    def margin(self) -> int: ...
    def get_sensor(self) -> int: ...
    def get_threshold(self, threshold_type: _t.TemperatureThresholds | str) -> int: ...
    def get_thermal_settings(self, sensor_index: _t.ThermalTarget | str) -> ThermalSettings: ...

@type_check_only
class Utilization:
    @property
    def gpu(self) -> int: ...
    @property
    def memory(self) -> int: ...

@type_check_only
class EventData:
    @property
    def device(self) -> Device: ...
    @property
    def event_type(self) -> _t.EventType: ...
    @property
    def event_data(self) -> int: ...
    @property
    def gpu_instance_id(self) -> int: ...
    @property
    def compute_instance_id(self) -> int: ...

@type_check_only
class SystemEvent:
    @property
    def event_type(self) -> _t.SystemEventType: ...
    @property
    def gpu_id(self) -> int: ...
    @property
    def device(self) -> Device: ...

@type_check_only
class SystemEvents:
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> SystemEvent: ...

@type_check_only
class DeviceEvents:
    def wait(self, timeout_ms: int = 0) -> EventData: ...
    def close(self) -> None: ...

@type_check_only
class RegisteredSystemEvents:
    def wait(self, timeout_ms: int = 0, buffer_size: int = 1) -> SystemEvents: ...
    def close(self) -> None: ...
