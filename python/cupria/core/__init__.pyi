from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import (
    Any,
    ClassVar,
    Literal,
    Protocol,
    SupportsIndex,
    SupportsInt,
    TypeAlias,
    TypeVar,
    final,
    overload,
    type_check_only,
)

from _typeshed import ReadableBuffer
from typing_extensions import CapsuleType, Never, Self, disjoint_base

from cupria.bindings import driver, nvrtc
from cupria.core._attributes import DeviceProperties, KernelAttributes
from cupria.core._descriptors import GraphicsResource, TensorMapDescriptor, TensorMapDescriptorOptions
from cupria.core._ipc import IPCBufferDescriptor, IPCEventDescriptor
from cupria.core._linker import Linker, LinkerOptions
from cupria.core._managed import Host, ManagedBuffer
from cupria.core._pools import (
    DeviceMemoryResource,
    DeviceMemoryResourceOptions,
    ManagedMemoryResource,
    ManagedMemoryResourceOptions,
    PinnedMemoryResource,
    PinnedMemoryResourceOptions,
)
from cupria.core._program import Program, ProgramOptions
from cupria.core._records import (
    ComputeCapability,
    KernelSignature,
    MaxPotentialBlockSizeOccupancyResult,
    ParamInfo,
)
from cupria.core._resources import (
    ContextOptions,
    DeviceResources,
    SMResource,
    SMResourceOptions,
    WorkqueueResource,
    WorkqueueResourceOptions,
)
from cupria.core._virtual import VirtualMemoryBuffer, VirtualMemoryResource, VirtualMemoryResourceOptions
from cupria.core.graph import GraphBuilder
from cupria.core.system import Device as _SystemDevice
from cupria.core.texture import (
    MipmappedArray,
    MipmappedArrayOptions,
    OpaqueArray,
    OpaqueArrayOptions,
    ResourceDescriptor,
    SurfaceObject,
    TextureObject,
    TextureObjectOptions,
)
from cupria.core.utils import ProgramCacheResource
from cupria.core.utils._batch import CopyOptions

__all__ = [
    "LEGACY_DEFAULT_STREAM",
    "PER_THREAD_DEFAULT_STREAM",
    "Buffer",
    "CUDAError",
    "CUDAOutOfMemoryError",
    "CUDAWarning",
    "Context",
    "ContextOptions",
    "Device",
    "DeviceMemoryResource",
    "DeviceMemoryResourceOptions",
    "DeviceResources",
    "Event",
    "EventOptions",
    "GraphMemoryResource",
    "GraphicsResource",
    "Host",
    "JitKernel",
    "Kernel",
    "LaunchConfig",
    "LegacyManagedMemoryResource",
    "LegacyPinnedMemoryResource",
    "Linker",
    "LinkerOptions",
    "ManagedBuffer",
    "ManagedMemoryResource",
    "ManagedMemoryResourceOptions",
    "MemoryResource",
    "NVRTCError",
    "ObjectCode",
    "PinnedMemoryResource",
    "PinnedMemoryResourceOptions",
    "PreparedLaunch",
    "Program",
    "ProgramOptions",
    "SMResource",
    "SMResourceOptions",
    "Stream",
    "StreamOptions",
    "TensorMapDescriptor",
    "TensorMapDescriptorOptions",
    "VirtualMemoryBuffer",
    "VirtualMemoryResource",
    "VirtualMemoryResourceOptions",
    "WorkqueueResource",
    "WorkqueueResourceOptions",
    "host_launch",
    "jit",
    "launch",
    "pack_host_copy_args",
]
__version__: str

@type_check_only
class _HasStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

_Array = TypeVar("_Array")
_Address: TypeAlias = SupportsInt
_Code: TypeAlias = ReadableBuffer | str | PathLike[str]
_Extents: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Policy: TypeAlias = Literal["DEFAULT", "SPREAD", "LOAD_BALANCING"]

class CUDAError(Exception):
    """A CUDA call failed. `code` is its status."""

    code: driver.CUresult | nvrtc.nvrtcResult | int | None

class CUDAOutOfMemoryError(CUDAError, MemoryError):
    """A CUDA call failed for lack of memory."""

class NVRTCError(CUDAError):
    """NVRTC failed. The message holds the compiler's log."""

class CUDAWarning(RuntimeWarning):
    """A failure that had no caller to raise to."""

@disjoint_base
class Device:
    """A GPU: the current one, or the one with this ordinal. Naming it creates no context.

    Each thread has one object for each device.
    """
    def __new__(cls, device_id: Device | SupportsIndex | None = None) -> Self: ...
    @classmethod
    def get_all_devices(cls) -> tuple[Device, ...]:
        """Every visible device."""
    @property
    def device_id(self) -> int:
        """The device's ordinal."""
    @property
    def pci_bus_id(self) -> str:
        """The PCI address, as "domain:bus:device.function"."""
    @property
    def uuid(self) -> str:
        """The unique identifier, which is the same in every process."""
    def to_system_device(self) -> _SystemDevice:
        """The same GPU as NVML sees it."""
    @property
    def name(self) -> str:
        """The product name."""
    @property
    def properties(self) -> DeviceProperties:
        """The device's limits and features."""
    @property
    def compute_capability(self) -> ComputeCapability:
        """The version of the instruction set, as a named tuple (major, minor)."""
    @property
    def arch(self) -> str:
        """The compute capability as compilers spell it after "sm_", such as "90"."""
    @property
    def context(self) -> Context:
        """The context that this object creates streams and events in."""
    @property
    def default_stream(self) -> Stream:
        """The legacy default stream or, if CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM is set, the
        per-thread one.
        """
    memory_resource: MemoryResource
    def can_access_peer(self, peer: Device | int) -> bool:
        """Whether this device can be given access to the memory of `peer`."""
    def set_current(self, ctx: Context | None = None) -> Context | None:
        """Makes the device's primary context current on this thread or, given `ctx`, that context.
        With `ctx`, returns the context that was current before.
        """
    def create_stream(
        self, obj: _HasStream | None = None, options: StreamOptions | dict[str, Any] | None = None
    ) -> Stream:
        """Creates a stream, or wraps `obj`, which has `__cuda_stream__` and is then kept alive."""
    def create_event(self, options: EventOptions | dict[str, Any] | None = None) -> Event:
        """Creates an event that has not been recorded yet."""
    def create_opaque_array(self, options: OpaqueArrayOptions | dict[str, Any]) -> OpaqueArray:
        """Allocates an array for textures and surfaces."""
    def create_mipmapped_array(self, options: MipmappedArrayOptions | dict[str, Any]) -> MipmappedArray:
        """Allocates a mipmap."""
    def create_texture_object(
        self, *, resource: ResourceDescriptor, options: TextureObjectOptions | dict[str, Any] | None = None
    ) -> TextureObject:
        """Makes a texture that samples the memory of a `ResourceDescriptor`."""
    def create_surface_object(self, *, resource: ResourceDescriptor) -> SurfaceObject:
        """Makes a surface of an array that was made with `is_surface_load_store=True`."""
    def allocate(self, size: SupportsIndex, *, stream: _HasStream) -> Buffer:
        """Allocates `size` bytes from `memory_resource`, for work that comes later on `stream`."""
    def sync(self) -> None:
        """Waits for all work in the device's context."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    def create_graph_builder(self) -> GraphBuilder:
        """A builder that will capture a new stream."""
    @property
    def resources(self) -> DeviceResources:
        """All of the device's multiprocessors and work queues."""
    def create_context(self, options: ContextOptions | dict[str, Any] | None = None) -> Context:
        """Creates a green context, whose work runs on the resources in `options`. It is not made current."""
    def __int__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@disjoint_base
class Context:
    """An address space on a device. Get one from a Device, a Stream or an Event."""
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    @property
    def handle(self) -> driver.CUcontext | None:
        """The driver's CUcontext, or None once closed."""
    @property
    def resources(self) -> DeviceResources:
        """The resources that the context's work runs on."""
    @property
    def is_green(self) -> bool:
        """Whether the context was made from a share of its device."""
    def create_stream(self, options: StreamOptions | dict[str, Any] | None = None) -> Stream:
        """Creates a stream in this context."""
    @property
    def device_id(self) -> int:
        """The ordinal of the context's device."""
    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
    def close(self) -> None:
        """Drops this object's reference to the context, which must not be current."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@dataclass
class StreamOptions:
    """How a stream is scheduled. A nonblocking one does not wait for the legacy default stream, and lower
    priorities run first.
    """

    nonblocking: bool = True
    priority: int | None = None

@disjoint_base
class Stream:
    """A queue of work that the device runs in order. Get one from `Device.create_stream`.

    Inside `with stream:`, it is the stream of `jit` kernels and of `cupria.Array`.
    """
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    @staticmethod
    def from_handle(handle: _Address) -> Stream:
        """Wraps another library's stream by its handle. That stream must be alive whenever it is given
        work.
        """
    def __enter__(self) -> Self: ...
    def __exit__(self, /, *details: object) -> None: ...
    def batch(self) -> Batch:
        """A `with` block whose launches on this stream are sent as graphs, with the same results and in
        less time.
        """
    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
    @property
    def handle(self) -> driver.CUstream:
        """The driver's CUstream."""
    @property
    def is_nonblocking(self) -> bool:
        """Whether the stream runs independently of the legacy default stream."""
    @property
    def priority(self) -> int:
        """The stream's priority. Lower numbers run first."""
    @property
    def device(self) -> Device:
        """The stream's device; for a default stream, the current one."""
    @property
    def context(self) -> Context:
        """The stream's context; for a default stream, the current one."""
    def close(self) -> None:
        """Drops this object's reference to the stream. Work already on it still runs.
        The two default streams are shared by the whole process, and stay open.
        """
    def sync(self) -> None:
        """Waits for all work on the stream, and raises a kernel's failure."""
    def __await__(self) -> Generator[Any]: ...
    def record(
        self, event: Event | None = None, options: EventOptions | dict[str, Any] | None = None
    ) -> Event:
        """Sets `event`, or a new event with these `options`, to the stream's present end, and returns it."""
    def create_graph_builder(self) -> GraphBuilder:
        """A builder that will capture this stream."""
    @property
    def resources(self) -> DeviceResources:
        """The resources that the stream's work runs on."""
    def wait(self, event_or_stream: Event | _HasStream) -> None:
        """Holds back later work on this stream until an event, or the work now on another stream, is
        done.
        """
    def __cuda_stream__(self) -> tuple[int, int]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

LEGACY_DEFAULT_STREAM: Stream
PER_THREAD_DEFAULT_STREAM: Stream

@dataclass
class EventOptions:
    """How an event behaves: whether it keeps a timestamp, whether `sync` sleeps instead of spinning, and
    whether other processes may open it.
    """

    timing_enabled: bool | None = False
    blocking_sync: bool | None = False
    ipc_enabled: bool | None = False

@disjoint_base
class Event:
    """A point in a stream. Get one from `Stream.record` or `Device.create_event`.

    With timing enabled, `end - start` is the time between two events in milliseconds.
    """
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
    @property
    def is_timing_enabled(self) -> bool:
        """Whether the event keeps a timestamp."""
    @property
    def is_blocking_sync(self) -> bool:
        """Whether `sync` sleeps instead of spinning."""
    @property
    def is_ipc_enabled(self) -> bool:
        """Whether other processes may open the event."""
    @property
    def is_done(self) -> bool:
        """Whether the work before the latest record has finished."""
    @property
    def handle(self) -> driver.CUevent:
        """The driver's CUevent."""
    @property
    def device(self) -> Device:
        """The event's device, or None for one that was imported."""
    @property
    def context(self) -> Context:
        """The event's context, or None for one that was imported."""
    def close(self) -> None:
        """Drops this object's reference to the event."""
    def sync(self) -> None:
        """Waits for the work before the latest record."""
    def __await__(self) -> Generator[Any]: ...
    @property
    def ipc_descriptor(self) -> IPCEventDescriptor:
        """What another process needs to import this IPC-enabled event. Keep the event open while others
        use it.
        """
    @classmethod
    def from_ipc_descriptor(cls, ipc_descriptor: IPCEventDescriptor) -> Event:
        """Opens another process's event, in the current context."""
    def __sub__(self, other: Event, /) -> float: ...
    def __rsub__(self, other: Event, /) -> float: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@disjoint_base
class Buffer:
    """A range of bytes on a device or the host. Get one from `Device.allocate` or a memory resource.

    It may be closed or dropped while kernels still use it: the free waits for every stream it was used
    on.
    """
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    @staticmethod
    def from_handle(
        ptr: _Address,
        size: SupportsIndex,
        mr: MemoryResource | None = None,
        owner: object = None,
        *,
        stream: _HasStream | None = None,
    ) -> Buffer:
        """Wraps `size` bytes at `ptr`. With `mr`, closing the buffer calls `mr.deallocate` on `stream`.
        With `owner`, that object is kept alive. With neither, the caller keeps the memory valid.
        """
    @property
    def handle(self) -> int:
        """The address of the first byte."""
    @property
    def size(self) -> int:
        """The size in bytes."""
    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
    @property
    def memory_resource(self) -> MemoryResource | None:
        """The resource that will free the buffer, if any."""
    @property
    def owner(self) -> object:
        """The owner given to `from_handle`, if any."""
    @property
    def device_id(self) -> int:
        """The ordinal of the device that the memory is on, or -1."""
    @property
    def is_device_accessible(self) -> bool:
        """Whether kernels can use the memory."""
    @property
    def is_host_accessible(self) -> bool:
        """Whether host code can use the memory."""
    @property
    def is_managed(self) -> bool:
        """Whether the driver moves the memory between the host and the devices."""
    @property
    def is_mapped(self) -> bool:
        """Whether the buffer was imported from another process."""
    @property
    def ipc_descriptor(self) -> IPCBufferDescriptor:
        """What another process needs, with the buffer's IPC-enabled resource, to import it. Keep the
        buffer open until the importers have closed theirs.
        """
    @classmethod
    def from_ipc_descriptor(
        cls, mr: MemoryResource, ipc_descriptor: IPCBufferDescriptor, *, stream: _HasStream
    ) -> Buffer:
        """Imports another process's buffer through `mr`, this process's mapping of its resource. Closing
        the result unmaps it after the work on `stream`.
        """
    def __getitem__(self, key: slice, /) -> Buffer: ...
    def close(self, stream: _HasStream | None = None) -> None:
        """Drops this object's reference to the memory, which is freed on `stream` if one is given. Memory
        that is not from a pool is freed before this returns, which waits for the device.
        """
    def set_deallocation_stream(self, stream: _HasStream) -> None:
        """Chooses the stream that the buffer will be freed on."""
    @overload
    def copy_to(
        self, dst: Buffer | None = None, *, stream: _HasStream, options: CopyOptions | None = None
    ) -> Buffer:
        """Enqueues a copy to `dst`, or to a new buffer from the same resource, and returns it. A copy to
        an array has finished when this returns.
        """
    @overload
    def copy_to(self, dst: _Array, *, stream: _HasStream) -> _Array:
        """Enqueues a copy to `dst`, or to a new buffer from the same resource, and returns it. A copy to
        an array has finished when this returns.
        """
    def copy_from(self, src: object, *, stream: _HasStream, options: CopyOptions | None = None) -> None:
        """Enqueues a copy from `src`, which must be of the same size. A copy from an array has finished
        when this returns.
        """
    def fill(self, value: int | ReadableBuffer, *, stream: _HasStream) -> None:
        """Enqueues the filling of the buffer with a byte, or with a bytes-like value of 1, 2 or 4 bytes."""
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> Literal[False]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@disjoint_base
class MemoryResource:
    """A source of buffers. A subclass implements `allocate`, `deallocate` and the properties.

    Its `allocate` returns `Buffer.from_handle(ptr, size, mr=self)`, which calls `deallocate` when it
    is closed.
    """
    def allocate(self, size: int, *, stream: Stream) -> Buffer:
        """Allocates `size` bytes, for work that comes later on `stream`."""
    def deallocate(self, ptr: int, size: int, *, stream: Stream) -> None:
        """Frees an allocation that no Buffer owns, once the work now on `stream` is done."""
    @property
    def is_device_accessible(self) -> bool:
        """Whether kernels can use the resource's buffers."""
    @property
    def is_host_accessible(self) -> bool:
        """Whether host code can use the resource's buffers."""
    @property
    def is_managed(self) -> bool:
        """Whether the driver moves the resource's buffers between the host and the devices."""
    @property
    def device_id(self) -> int:
        """The ordinal of the device that the buffers are on, or -1."""

@final
class LegacyManagedMemoryResource(MemoryResource):
    """Managed memory with no pool. It is slow to allocate and to free, but takes advice, and works on
    CUDA 12.
    """
    def __new__(cls, device_id: Device | int | None = None) -> Self: ...

class LegacyPinnedMemoryResource(MemoryResource):
    """Page-locked host memory, which both the host and kernels can use. It is slow to allocate and to
    free.
    """
    def allocate(self, size: int, *, stream: Stream | None = None) -> Buffer:
        """Allocates `size` bytes. A `stream`, if given, is waited for before they are freed."""
    def deallocate(self, ptr: int, size: int, *, stream: Stream | None = None) -> None:
        """Frees an allocation that no Buffer owns, after waiting for `stream` if one is given."""

@disjoint_base
class ObjectCode:
    """Compiled code, from `Program.compile` or one of the `from_` methods. It is loaded on first use."""
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    @staticmethod
    def from_cubin(
        module: _Code, *, name: str = "", symbol_mapping: dict[Any, Any] | None = None
    ) -> ObjectCode:
        """A cubin, as bytes or a path."""
    @staticmethod
    def from_ptx(
        module: _Code, *, name: str = "", symbol_mapping: dict[Any, Any] | None = None
    ) -> ObjectCode:
        """PTX, as bytes or a path."""
    @staticmethod
    def from_ltoir(
        module: _Code, *, name: str = "", symbol_mapping: dict[Any, Any] | None = None
    ) -> ObjectCode:
        """LTO-IR, as bytes or a path."""
    @staticmethod
    def from_fatbin(
        module: _Code, *, name: str = "", symbol_mapping: dict[Any, Any] | None = None
    ) -> ObjectCode:
        """A fatbin, as bytes or a path."""
    @staticmethod
    def from_object(
        module: _Code, *, name: str = "", symbol_mapping: dict[Any, Any] | None = None
    ) -> ObjectCode:
        """A host object file with device code, as bytes or a path."""
    @staticmethod
    def from_library(
        module: _Code, *, name: str = "", symbol_mapping: dict[Any, Any] | None = None
    ) -> ObjectCode:
        """An archive of such object files, as bytes or a path."""
    @property
    def code(self) -> bytes | str:
        """The code as bytes, or the path that it was made from."""
    @property
    def name(self) -> str:
        """The name for messages."""
    @property
    def code_type(self) -> str:
        """The format, such as "cubin"."""
    @property
    def symbol_mapping(self) -> dict[Any, Any]:
        """A copy of the mapping from name expressions to mangled names."""
    @property
    def handle(self) -> driver.CUlibrary:
        """The driver's CUlibrary. Asking for it loads the code, which cupria then never unloads."""
    def get_kernel(self, name: str | bytes) -> Kernel:
        """The kernel with this name: one of the name expressions, or a symbol in the code."""
    def get_variable(self, name: str | bytes, device: Device | int | None = None) -> Buffer:
        """A `__device__` or `__constant__` variable's memory on `device`, by default the current one.

        The name is a symbol, or one of the name expressions, such as "&ns::table". The buffer keeps
        the code loaded.
        """
    def list_kernels(self) -> list[KernelSignature]:
        """A named tuple (name, symbol, parameters) for each kernel, sorted by name. This needs no driver."""
    def get_module(self) -> driver.CUmodule:
        """The code as a CUmodule of the current context, for driver calls that take no library."""

@type_check_only
class KernelOccupancy:
    def max_active_blocks_per_multiprocessor(
        self, block_size: int, dynamic_shared_memory_size: int
    ) -> int: ...
    def max_potential_block_size(
        self, dynamic_shared_memory_needed: int | driver.CUoccupancyB2DSize, block_size_limit: int
    ) -> MaxPotentialBlockSizeOccupancyResult: ...
    def available_dynamic_shared_memory_per_block(
        self, num_blocks_per_multiprocessor: int, block_size: int
    ) -> int: ...
    def max_potential_cluster_size(self, config: LaunchConfig, *, stream: _HasStream) -> int: ...
    def max_active_clusters(self, config: LaunchConfig, *, stream: _HasStream) -> int: ...

@disjoint_base
class Kernel:
    """A function that `launch` can run. Get one from `ObjectCode.get_kernel`."""
    def __new__(cls, *args: Never, **kwargs: Never) -> Self: ...
    @staticmethod
    def from_handle(handle: SupportsInt, mod: ObjectCode | None = None) -> Kernel:
        """Wraps a CUkernel. `mod`, the code that holds it, is kept loaded; without it the caller sees to
        that.
        """
    @property
    def attributes(self) -> KernelAttributes:
        """The kernel's needs and limits."""
    @property
    def num_arguments(self) -> int:
        """The number of parameters."""
    @property
    def arguments_info(self) -> list[ParamInfo]:
        """A named tuple (offset, size) for each parameter."""
    @property
    def occupancy(self) -> KernelOccupancy:
        """How much of the current device a launch would fill."""
    @property
    def handle(self) -> driver.CUkernel:
        """The driver's CUkernel. Once it is asked for, cupria never unloads the kernel's code, and nor
        may you: a later load of the same code may take it over.
        """
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@disjoint_base
class LaunchConfig:
    """The shape of a launch. `grid`, `cluster` and `block` are each an int or up to three of them.

    With a `cluster`, `grid` counts clusters. `shmem_size` is each block's dynamic shared memory in
    bytes, up to the device's limit. Lower priorities run first, and 0 means the stream's.
    """
    def __init__(
        self,
        grid: _Extents | None = None,
        cluster: _Extents | None = None,
        block: _Extents | None = None,
        shmem_size: int | None = None,
        is_cooperative: bool = False,
        programmatic_stream_serialization: bool = False,
        cluster_scheduling_policy_preference: _Policy | None = None,
        priority: int | None = None,
    ) -> None: ...
    @property
    def grid(self) -> tuple[int, int, int]:
        """The number of blocks or, with a cluster, of clusters."""
    @grid.setter
    def grid(self, value: _Extents) -> None: ...
    @property
    def cluster(self) -> tuple[int, int, int] | None:
        """The blocks in a cluster, or None."""
    @cluster.setter
    def cluster(self, value: _Extents | None) -> None: ...
    @property
    def block(self) -> tuple[int, int, int]:
        """The threads in a block."""
    @block.setter
    def block(self, value: _Extents) -> None: ...
    shmem_size: int
    is_cooperative: bool
    programmatic_stream_serialization: bool
    cluster_scheduling_policy_preference: _Policy | None
    priority: int
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class PreparedLaunch:
    """Does all of a `launch` but the enqueueing, for a loop that repeats one.

    It keeps its arguments alive, and their numbers are fixed now. Each launch is ordered with its
    arrays' streams.
    """
    def __new__(
        cls, stream: _HasStream, config: LaunchConfig, kernel: Kernel, *kernel_args: object
    ) -> Self: ...
    def launch(self) -> None:
        """Enqueues the kernel."""
    def close(self) -> None:
        """Lets go of the arguments, once the launches so far have finished."""

def launch(stream: _HasStream, config: LaunchConfig, kernel: Kernel, *kernel_args: object) -> None:
    """Enqueues a kernel, after checking the arguments against its signature.

    Numbers are converted to each parameter's type. Buffers, views and contiguous arrays of any library
    give their address, None a null pointer, and records, ctypes structures and bytes their contents.
    """

def host_launch(
    stream: _HasStream, fn: Callable[..., object], *, user_data: int | ReadableBuffer | None = None
) -> None:
    """Runs `fn` on one of the driver's threads, after the work now on `stream` and before any that
    follows.

    `fn` takes no arguments, or is a `ctypes.CFUNCTYPE(None, ctypes.c_void_p)` that is passed
    `user_data`: an address, or bytes to be copied. It must not call CUDA. What it raises goes to
    `sys.unraisablehook`.
    """

@type_check_only
class Batch:
    def __enter__(self) -> None: ...
    def __exit__(self, /, *details: object) -> None: ...

@final
class JitKernel:
    """A kernel or a template from `jit`, which is compiled when it is first used.

    Call it with the kernel's arguments, and with `grid=` and `block=`, `elements=` or `config=`. A
    call also takes `shmem_size=` and `stream=`. A template takes its types from the arrays, and other
    arguments by subscript: `kernel[numpy.float16, 128]`.
    """

    __iter__: ClassVar[None]
    @property
    def kernel(self) -> Kernel:
        """The kernel for the current device, for `launch` and for its attributes. Asking for it compiles
        it.
        """
    @property
    def object_code(self) -> ObjectCode:
        """The compiled source for the current device, with its variables and any other kernels. Asking
        for it compiles it.
        """
    @property
    def ptx(self) -> str | None:
        """The PTX for the current device, or None for machine code that came with none. Asking for it
        compiles it.
        """
    def __call__(
        self,
        *kernel_args: object,
        grid: _Extents | None = None,
        block: _Extents | None = None,
        elements: _Extents | None = None,
        shmem_size: SupportsIndex | None = None,
        stream: _HasStream | None = None,
        config: LaunchConfig | None = None,
    ) -> None: ...
    def __getitem__(self, arguments: object, /) -> JitKernel: ...
    @property
    def _key(self) -> str: ...
    @staticmethod
    def _trace_as(name: str, function: Callable[..., object]) -> None: ...
    def _templates_in_source(self) -> list[str]: ...
    def _writes(
        self,
        device: int | None,
        arguments: tuple[object, ...],
        is_recorded: bool,
        block: object,
        shmem_size: object,
    ) -> list[bool]: ...
    def _plan_for_xla(
        self,
        arguments: tuple[object, ...],
        *,
        grid: _Extents | None = None,
        block: _Extents | None = None,
        elements: _Extents | None = None,
        shmem_size: SupportsIndex | None = None,
        config: LaunchConfig | None = None,
    ) -> int: ...
    def __copy__(self) -> Self: ...
    def __deepcopy__(self, memo: object) -> Self: ...

def jit(
    source: str | PathLike[str],
    name: str | None = None,
    *,
    options: ProgramOptions | dict[str, Any] | None = None,
    cache: ProgramCacheResource | bool = True,
) -> JitKernel:
    """A callable kernel from CUDA C++, which is compiled at its first use on each kind of device.

    `source` is text, or the path of a file. `name` is the C++ name of a kernel or a template, such as
    "fill" or "fill<float>", which a source with only one does not need. `cache` is True for the
    default folder, False, or a cache.
    """

@type_check_only
class GraphMemoryResourceAttributes:
    reserved_mem_high: int
    used_mem_high: int
    @property
    def reserved_mem_current(self) -> int: ...
    @property
    def used_mem_current(self) -> int: ...

@final
class GraphMemoryResource(MemoryResource):
    """Allocates during a capture: each launch of the graph gets the memory anew. Each device has one.

    A buffer that is closed during the capture is freed by the graph.
    """
    def __new__(cls, device_id: Device | int) -> Self: ...
    @property
    def attributes(self) -> GraphMemoryResourceAttributes:
        """What all of the device's graphs use and have reserved."""
    def close(self) -> None:
        """Does nothing: the memory is the device's."""
    def trim(self) -> None:
        """Returns to the system the memory that no running or scheduled graph needs."""

HOST_COPY_FN: Callable[[int], None]

def pack_host_copy_args(
    dst: int | Buffer | ReadableBuffer, src: int | Buffer | ReadableBuffer, nbytes: int
) -> bytes:
    """The `user_data` with which HOST_COPY_FN copies `nbytes` bytes. Keep both sides alive until it has."""
