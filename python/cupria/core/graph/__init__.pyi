from collections.abc import Callable, Iterable, MutableSet, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeAlias, final, type_check_only

from _typeshed import ReadableBuffer
from typing_extensions import Self, disjoint_base

from cupria.bindings import driver
from cupria.core import Buffer, Device, Event, Kernel, LaunchConfig, Stream, _HasStream
from cupria.core.typing import GraphConditionalType, GraphMemoryType

__all__ = [
    "AllocNode",
    "ChildGraphNode",
    "ConditionalNode",
    "EmptyNode",
    "EventRecordNode",
    "EventWaitNode",
    "ExecutableChildGraphNode",
    "ExecutableEventRecordNode",
    "ExecutableEventWaitNode",
    "ExecutableGraphNode",
    "ExecutableHostCallbackNode",
    "ExecutableKernelNode",
    "ExecutableMemcpyNode",
    "ExecutableMemsetNode",
    "FreeNode",
    "Graph",
    "GraphBuilder",
    "GraphCompleteOptions",
    "GraphCondition",
    "GraphDebugPrintOptions",
    "GraphDefinition",
    "GraphNode",
    "HostCallbackNode",
    "IfElseNode",
    "IfNode",
    "KernelNode",
    "MemcpyNode",
    "MemsetNode",
    "SwitchNode",
    "WhileNode",
]

_Fill: TypeAlias = int | ReadableBuffer

@dataclass
class GraphCompleteOptions:
    """How a graph is made ready to run: whether a launch first frees what the one before it allocated, a
    stream to upload it on, whether kernels may launch it, and whether its kernels keep their own
    priorities.
    """

    auto_free_on_launch: bool = False
    upload_stream: Stream | None = None
    device_launch: bool = False
    use_node_priority: bool = False

@dataclass
class GraphDebugPrintOptions:
    """The details that a DOT file shows. `verbose` is all of them."""

    verbose: bool = False
    runtime_types: bool = False
    kernel_node_params: bool = False
    memcpy_node_params: bool = False
    memset_node_params: bool = False
    host_node_params: bool = False
    event_node_params: bool = False
    ext_semas_signal_node_params: bool = False
    ext_semas_wait_node_params: bool = False
    kernel_node_attributes: bool = False
    handles: bool = False
    mem_alloc_node_params: bool = False
    mem_free_node_params: bool = False
    batch_mem_op_node_params: bool = False
    extra_topo_info: bool = False
    conditional_node_params: bool = False

@final
class GraphCondition:
    """A value that a kernel sets with `cudaGraphSetConditional`. Pass it to one as an argument."""
    @property
    def handle(self) -> int:
        """The driver's CUgraphConditionalHandle, as an int."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@disjoint_base
class GraphBuilder:
    """Captures into a graph the work that it is given in place of a stream.

    A `with` block begins and ends the capture, and abandons it if the block raises. Inside it, `jit`
    kernels and `cupria.Array` use the builder unless they are given a stream.
    """
    @property
    def is_closed(self) -> bool:
        """Whether the builder has been closed or joined."""
    @property
    def stream(self) -> Stream:
        """The stream that is captured."""
    @property
    def is_join_required(self) -> bool:
        """Whether the builder came from `split`, and so ends by being joined."""
    @property
    def graph_definition(self) -> GraphDefinition:
        """The captured graph, once the capture has ended. A branch's can also be filled in by hand."""
    @property
    def is_building(self) -> bool:
        """Whether the capture has begun, and has not been ended."""
    @staticmethod
    def join(*graph_builders: GraphBuilder) -> GraphBuilder:
        """Returns one of the builders, whose next work follows that of all. The others are closed."""
    def close(self) -> None:
        """Ends an open capture, and drops the graph."""
    def begin_building(self, mode: str | None = "relaxed") -> Self:
        """Starts the capture. `mode` says which threads are forbidden the calls that could not be
        replayed: "global", "thread_local" or, for none, "relaxed".
        """
    def end_building(self) -> Self:
        """Ends the capture. If it was invalidated, as by a sync, this raises, and there is no graph."""
    def complete(self, options: GraphCompleteOptions | dict[str, Any] | None = None) -> Graph:
        """Makes a Graph, which can be launched."""
    def debug_dot_print(
        self, path: str | PathLike[str], options: GraphDebugPrintOptions | dict[str, bool] | None = None
    ) -> None:
        """Writes the graph in Graphviz's DOT language."""
    def split(self, count: int) -> tuple[GraphBuilder, ...]:
        """This builder and `count - 1` others, whose work follows its work so far. Join them before the
        end.
        """
    def create_condition(self, default_value: int | None = None) -> GraphCondition:
        """A condition for this graph's conditionals. With a `default_value`, each launch starts from
        that.
        """
    def if_then(self, condition: GraphCondition) -> GraphBuilder:
        """Adds a conditional, and returns the builder of what runs if the condition is not 0."""
    def if_else(self, condition: GraphCondition) -> tuple[GraphBuilder, GraphBuilder]:
        """Adds a conditional, and returns the builders of what runs if the condition is not 0, and if it
        is.
        """
    def switch(self, condition: GraphCondition, count: int) -> tuple[GraphBuilder, ...]:
        """Adds a conditional, and returns the builders of `count` branches, of which the condition is the
        index.
        """
    def while_loop(self, condition: GraphCondition) -> GraphBuilder:
        """Adds a loop, and returns the builder of what runs until the condition is 0."""
    def embed(self, child: GraphBuilder) -> None:
        """Adds a clone of the graph that `child` has finished building."""
    def callback(self, fn: Callable[..., object], *, user_data: int | ReadableBuffer | None = None) -> None:
        """Adds a function for the host, of any kind that `host_launch` takes."""
    def __cuda_stream__(self) -> tuple[int, int]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, exc_type: object, *_details: object) -> None: ...

@disjoint_base
class Graph:
    """A graph that is ready to run. It may be closed or dropped while it runs."""
    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
    @property
    def id(self) -> int:
        """The number by which the driver's tools know the graph. Needs CUDA 13.1."""
    @property
    def handle(self) -> driver.CUgraphExec:
        """The driver's CUgraphExec. Keep the graph open until what you launch through it has finished."""
    def close(self) -> None:
        """Drops this object's reference to the graph."""
    def launch(self, stream: _HasStream) -> None:
        """Enqueues the graph's work."""
    def upload(self, stream: _HasStream) -> None:
        """Does on `stream` the set-up that the first launch would do."""
    def update(self, source: GraphBuilder | GraphDefinition) -> None:
        """Takes the parameters of a builder or a definition of the same shape, for later launches."""
    def __getitem__(self, node: GraphNode, /) -> Any: ...

@type_check_only
@disjoint_base
class _Place:
    """A place in a graph where work can be added: after a node, or at the start."""
    def launch(self, config: LaunchConfig, kernel: Kernel, *args: object) -> KernelNode:
        """Adds a kernel. Its arguments are checked as `launch` checks them, and are kept alive."""
    def join(self, *nodes: GraphNode) -> EmptyNode:
        """Adds an empty node that also waits for `nodes`."""
    def allocate(
        self,
        size: int,
        *,
        device: Device | int | None = None,
        memory_type: str = "device",
        peer_access: Sequence[Device | int] | None = None,
    ) -> AllocNode:
        """Adds an allocation, whose `dptr` later nodes may use."""
    def deallocate(self, dptr: int) -> FreeNode:
        """Adds the freeing of an allocation node's memory."""
    def memset(
        self,
        dst: Buffer | int,
        value: _Fill,
        width: int,
        height: int = 1,
        pitch: int = 0,
        *,
        dst_owner: object = None,
    ) -> MemsetNode:
        """Adds the setting of `height` rows, `pitch` bytes apart, of `width` elements. `value` is a byte,
        or 1, 2 or 4 bytes. `dst` is a Buffer, or an address that `dst_owner` keeps valid.
        """
    def memcpy(
        self,
        dst: Buffer | int,
        src: Buffer | int,
        size: int,
        *,
        dst_owner: object = None,
        src_owner: object = None,
    ) -> MemcpyNode:
        """Adds a copy of `size` bytes. Each side is a Buffer, or an address that its owner keeps valid."""
    def embed(self, child: GraphDefinition) -> ChildGraphNode:
        """Adds a clone of another graph."""
    def record(self, event: Event) -> EventRecordNode:
        """Adds the recording of an event."""
    def wait(self, event: Event) -> EventWaitNode:
        """Adds a wait for an event."""
    def callback(
        self, fn: Callable[..., object], *, user_data: int | ReadableBuffer | None = None
    ) -> HostCallbackNode:
        """Adds a function for the host, of any kind that `host_launch` takes."""
    def if_then(self, condition: GraphCondition) -> IfNode:
        """Adds a node whose `then` graph runs if the condition is not 0."""
    def if_else(self, condition: GraphCondition) -> IfElseNode:
        """Adds a node that runs its `then` graph if the condition is not 0, and otherwise its `else_`."""
    def while_loop(self, condition: GraphCondition) -> WhileNode:
        """Adds a node whose `body` runs until the condition is 0."""
    def switch(self, condition: GraphCondition, count: int) -> SwitchNode:
        """Adds a node with `count` branches, of which the condition is the index."""

class GraphDefinition(_Place):
    """A graph that is built node by node. A node that is added to it, not to another node, waits for
    nothing.
    """
    @property
    def is_valid(self) -> bool:
        """Whether the graph still exists. One inside a node ends with that node."""
    @property
    def id(self) -> int:
        """The number by which the driver's tools know the graph. Needs CUDA 13.1."""
    @property
    def handle(self) -> driver.CUgraph:
        """The driver's CUgraph, or a null one if it is no longer valid. Reading it slows the graph's
        launches, since the driver must then keep the graph's resources for any clone.
        """
    def empty(self) -> EmptyNode:
        """Adds a node that does nothing."""
    def create_condition(self, default_value: int | None = None) -> GraphCondition:
        """A condition for this graph's conditional nodes. With a `default_value`, each launch starts from
        that.
        """
    def instantiate(self, options: GraphCompleteOptions | dict[str, Any] | None = None) -> Graph:
        """Makes a Graph, which can be launched, and does not follow later edits."""
    def debug_dot_print(
        self, path: str | PathLike[str], options: GraphDebugPrintOptions | dict[str, bool] | None = None
    ) -> None:
        """Writes the graph in Graphviz's DOT language."""
    def nodes(self) -> set[GraphNode]:
        """The set of all nodes."""
    def edges(self) -> set[tuple[GraphNode, GraphNode]]:
        """The set of all pairs of a node and one that waits for it."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@disjoint_base
class GraphNode(_Place):
    """One piece of a graph's work. A node that is added to it waits for it."""
    @property
    def type(self) -> driver.CUgraphNodeType | None:
        """The driver's CUgraphNodeType, or None once the node is destroyed."""
    @property
    def local_id(self) -> int:
        """The node's number within its graph. Needs CUDA 13.1."""
    @property
    def tools_id(self) -> int:
        """The number by which profilers know the node. Needs CUDA 13.1."""
    @property
    def graph(self) -> GraphDefinition:
        """The graph that the node is in."""
    @property
    def handle(self) -> driver.CUgraphNode | None:
        """The driver's CUgraphNode, or None once it is destroyed."""
    @property
    def is_valid(self) -> bool:
        """Whether the node still exists."""
    @property
    def pred(self) -> MutableSet[GraphNode]:
        """The nodes that this one waits for, as a set whose changes edit the graph."""
    @pred.setter
    def pred(self, value: Iterable[GraphNode]) -> None: ...
    @property
    def succ(self) -> MutableSet[GraphNode]:
        """The nodes that wait for this one, as a set whose changes edit the graph."""
    @succ.setter
    def succ(self, value: Iterable[GraphNode]) -> None: ...
    def destroy(self) -> None:
        """Removes the node, its edges and any graphs inside it. It may be repeated."""
    def _adjacent(self, side: str) -> list[GraphNode]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

class EmptyNode(GraphNode):
    """A node that only joins its dependencies."""

class KernelNode(GraphNode):
    """A node that runs a kernel."""
    @property
    def grid(self) -> tuple[int, int, int]:
        """The number of blocks along each axis."""
    @property
    def block(self) -> tuple[int, int, int]:
        """The threads of a block along each axis."""
    @property
    def shmem_size(self) -> int:
        """Dynamic shared memory for each block, in bytes."""
    @property
    def kernel(self) -> Kernel:
        """The kernel."""
    @property
    def config(self) -> LaunchConfig:
        """A copy of the configuration."""
    def update(
        self,
        *,
        config: LaunchConfig | None = None,
        kernel: Kernel | None = None,
        args: Iterable[object] | None = None,
    ) -> None:
        """Replaces what is given. Another `kernel` needs its `args`."""

class AllocNode(GraphNode):
    """A node that allocates memory."""
    @property
    def dptr(self) -> int:
        """The memory's address."""
    @property
    def bytesize(self) -> int:
        """Its size in bytes."""
    @property
    def device_id(self) -> int:
        """The ordinal of its device; 0 for the host's memory."""
    @property
    def memory_type(self) -> GraphMemoryType:
        """ "device", "host" or "managed"."""
    @property
    def peer_access(self) -> tuple[int, ...]:
        """The ordinals of the other devices that may use it."""

class FreeNode(GraphNode):
    """A node that frees memory."""
    @property
    def dptr(self) -> int:
        """The address that is freed."""

class MemsetNode(GraphNode):
    """A node that sets rows of elements."""
    @property
    def dptr(self) -> int:
        """The address of the first element."""
    @property
    def value(self) -> int:
        """Each element, as an unsigned number."""
    @property
    def element_size(self) -> int:
        """The bytes in an element."""
    @property
    def width(self) -> int:
        """The elements in a row."""
    @property
    def height(self) -> int:
        """The number of rows."""
    @property
    def pitch(self) -> int:
        """The bytes from one row to the next."""
    def update(
        self,
        *,
        dst: Buffer | int | None = None,
        value: _Fill | None = None,
        width: int | None = None,
        height: int | None = None,
        pitch: int | None = None,
        dst_owner: object = None,
    ) -> None:
        """Replaces what is given."""

class MemcpyNode(GraphNode):
    """A node that copies bytes."""
    @property
    def dst(self) -> int:
        """The address that is written."""
    @property
    def src(self) -> int:
        """The address that is read."""
    @property
    def size(self) -> int:
        """The number of bytes."""
    def update(
        self,
        *,
        dst: Buffer | int | None = None,
        src: Buffer | int | None = None,
        size: int | None = None,
        dst_owner: object = None,
        src_owner: object = None,
    ) -> None:
        """Replaces what is given."""

class ChildGraphNode(GraphNode):
    """A node that runs another graph."""
    @property
    def child_graph(self) -> GraphDefinition:
        """The clone that the node runs."""
    def update(self, child: GraphDefinition) -> None:
        """Replaces the graph with a clone of `child`."""

class EventRecordNode(GraphNode):
    """A node that records an event."""
    @property
    def event(self) -> Event:
        """The event."""
    def update(self, event: Event) -> None:
        """Replaces the event."""

class EventWaitNode(GraphNode):
    """A node that waits for an event."""
    @property
    def event(self) -> Event:
        """The event."""
    def update(self, event: Event) -> None:
        """Replaces the event."""

class HostCallbackNode(GraphNode):
    """A node that runs a function on the host."""
    @property
    def callback(self) -> Callable[[], object] | None:  # type: ignore[override]
        """The Python callable, or None for a ctypes function."""
    def update(self, fn: Callable[..., object], *, user_data: int | ReadableBuffer | None = None) -> None:
        """Replaces the function."""

class ConditionalNode(GraphNode):
    """A node that runs its branches as a condition says. One that another library added has none to show."""
    @property
    def condition(self) -> GraphCondition | None:
        """The condition."""
    @property
    def cond_type(self) -> GraphConditionalType | None:
        """ "if", "while" or "switch"."""
    @property
    def branches(self) -> tuple[GraphDefinition, ...]:
        """The graph of each branch."""

class IfNode(ConditionalNode):
    """A conditional with one branch."""
    @property
    def then(self) -> GraphDefinition:
        """The graph that runs if the condition is not 0."""

class IfElseNode(ConditionalNode):
    """A conditional with two branches."""
    @property
    def then(self) -> GraphDefinition:
        """The graph that runs if the condition is not 0."""
    @property
    def else_(self) -> GraphDefinition:
        """The graph that runs if it is 0."""

class WhileNode(ConditionalNode):
    """A loop."""
    @property
    def body(self) -> GraphDefinition:
        """The graph that is repeated."""

class SwitchNode(ConditionalNode):
    """A conditional whose condition is the index of a branch."""

@disjoint_base
class ExecutableGraphNode:
    """A node as one executable graph has it. Get one with `graph[node]`."""

@type_check_only
class _Switchable(ExecutableGraphNode):
    """A node that launches can skip."""
    @property
    def is_enabled(self) -> bool:
        """Whether launches run the node."""
    def enable(self) -> None:
        """Makes later launches run the node."""
    def disable(self) -> None:
        """Makes later launches skip the node."""

@final
class ExecutableKernelNode(_Switchable):
    """A node as one executable graph has it. `update` replaces all of its work for later launches."""
    def update(self, *, config: LaunchConfig, kernel: Kernel, args: Iterable[object]) -> None:
        """Replaces the kernel, its configuration and its arguments, for later launches."""

@final
class ExecutableMemsetNode(_Switchable):
    """A node as one executable graph has it. `update` replaces all of its work for later launches."""
    def update(self, *, dst: Buffer | int, value: _Fill, width: int, height: int = 1, pitch: int = 0) -> None:
        """Replaces the fill, for later launches."""

@final
class ExecutableMemcpyNode(_Switchable):
    """A node as one executable graph has it. `update` replaces all of its work for later launches."""
    def update(self, *, dst: Buffer | int, src: Buffer | int, size: int) -> None:
        """Replaces the copy, for later launches."""

@final
class ExecutableChildGraphNode(ExecutableGraphNode):
    """A node as one executable graph has it. `update` replaces all of its work for later launches."""
    def update(self, child: GraphDefinition) -> None:
        """Replaces the child's parameters with those of a graph of the same shape, for later launches."""

@final
class ExecutableEventRecordNode(ExecutableGraphNode):
    """A node as one executable graph has it. `update` replaces all of its work for later launches."""
    def update(self, event: Event) -> None:
        """Replaces the event that is recorded, for later launches."""

@final
class ExecutableEventWaitNode(ExecutableGraphNode):
    """A node as one executable graph has it. `update` replaces all of its work for later launches."""
    def update(self, event: Event) -> None:
        """Replaces the event that is waited for, for later launches."""

@final
class ExecutableHostCallbackNode(ExecutableGraphNode):
    """A node as one executable graph has it. `update` replaces all of its work for later launches."""
    def update(self, fn: Callable[..., object], *, user_data: int | ReadableBuffer | None = None) -> None:
        """Replaces the function, for later launches."""
