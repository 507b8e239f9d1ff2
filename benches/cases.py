"""The calls that are timed. To add one, add a row.

The names that statements use are set up in baseline.c and contenders.py.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Call:
    """One operation, as each contender's users would write it."""

    name: str
    c: str | None
    """None where C has nothing to do, which counts as 0 ns."""
    core: str
    """For cupria, and for upstream too unless `upstream` is given."""
    cupy: str | None = None
    upstream: str | None = None


ARGS = "a, x, y, n"
C_ARGS = "&a, &x, &y, &n"
C_LAUNCH_4 = f"LAUNCH(args4, (void *[]){{{C_ARGS}}})"
ONE_WARP = "1, 1, 1, 32, 1, 1, 0"
VIEW_AND_READ = "view = StridedMemoryView.from_any_interface({}, -1); view.ptr; view.shape"

CALLS = [
    Call("Device()", "CUdevice d; CHECK(cuCtxGetDevice(&d))", "Device()", cupy="Device()"),
    Call("Device(0)", "CUdevice d; CHECK(cuDeviceGet(&d, 0))", "Device(0)", cupy="Device(0)"),
    Call(
        "compute_capability",
        "int major, minor;"
        "CHECK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));"
        "CHECK(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))",
        "device.compute_capability",
        cupy="device.compute_capability",
    ),
    Call("set_current", "CHECK(cuCtxSetCurrent(context))", "device.set_current()", cupy="device.use()"),
    Call(
        "create and close a stream",
        "CUstream s; CHECK(cuStreamCreate(&s, CU_STREAM_NON_BLOCKING)); CHECK(cuStreamDestroy(s))",
        "device.create_stream().close()",
        cupy="Stream(non_blocking=True)",
    ),
    Call(
        "create and close an event",
        "CUevent e; CHECK(cuEventCreate(&e, CU_EVENT_DISABLE_TIMING)); CHECK(cuEventDestroy(e))",
        "device.create_event().close()",
        cupy="Event(disable_timing=True)",
    ),
    Call(
        "record an event",
        "CHECK(cuEventRecord(event, stream))",
        "stream.record(event)",
        cupy="event.record(stream)",
    ),
    Call(
        "record a new event",
        "CUevent e; CHECK(cuEventCreate(&e, CU_EVENT_DISABLE_TIMING)); CHECK(cuEventRecord(e, stream));"
        "CHECK(cuEventDestroy(e))",
        "stream.record()",
        cupy="stream.record()",
    ),
    Call(
        "sync an idle stream",
        "CHECK(cuStreamSynchronize(stream))",
        "stream.sync()",
        cupy="stream.synchronize()",
    ),
    Call("LaunchConfig(...)", None, "LaunchConfig(grid=4, block=256)"),
    Call(
        "launch, 0 arguments",
        "LAUNCH(args0, NULL)",
        "launch(stream, config, args0)",
        cupy="args0((1,), (32,), ())",
    ),
    Call(
        "launch, 4 arguments",
        C_LAUNCH_4,
        f"launch(stream, config, args4, {ARGS})",
        cupy=f"args4((1,), (32,), ({ARGS}))",
    ),
    Call(
        "prepared launch, 4 arguments",
        C_LAUNCH_4,
        "prepared.launch()",
        cupy=f"args4((1,), (32,), ({ARGS}))",
        upstream=f"launch(stream, config, args4, {ARGS})",
    ),
    Call(
        "launch, 16 arguments",
        f"LAUNCH(args16, (void *[]){{{C_ARGS}, {C_ARGS}, {C_ARGS}, {C_ARGS}}})",
        f"launch(stream, config, args16, {ARGS}, {ARGS}, {ARGS}, {ARGS})",
        cupy=f"args16((1,), (32,), ({ARGS}, {ARGS}, {ARGS}, {ARGS}))",
    ),
    Call(
        "launch, PyTorch tensors",
        C_LAUNCH_4,
        "launch(torch_stream, config, args4, a, torch_x, torch_y, n)",
        upstream="launch(torch_stream, config, args4, a, torch_x.data_ptr(), torch_y.data_ptr(), n)",
    ),
    Call(
        "launch, PyTorch tensors of another stream",
        "CHECK(cuEventRecord(event, other_stream)); CHECK(cuStreamWaitEvent(stream, event, 0));"
        f"{C_LAUNCH_4};"
        "CHECK(cuEventRecord(event, stream)); CHECK(cuStreamWaitEvent(other_stream, event, 0))",
        "launch(stream, config, args4, a, torch_x, torch_y, n)",
        upstream="stream.wait(torch_stream.record(event));"
        "launch(stream, config, args4, a, torch_x.data_ptr(), torch_y.data_ptr(), n);"
        "torch_stream.wait(stream.record(event))",
    ),
    Call(
        "launch, CuPy arrays",
        C_LAUNCH_4,
        "launch(cupy_stream, config, args4, a, cupy_x, cupy_y, n)",
        cupy=f"args4((1,), (32,), ({ARGS}))",
        upstream="launch(cupy_stream, config, args4, a, cupy_x.data.ptr, cupy_y.data.ptr, n)",
    ),
    Call(
        "allocate and free 1 KiB",
        "CUdeviceptr p; CHECK(cuMemAllocAsync(&p, 1024, stream)); CHECK(cuMemFreeAsync(p, stream))",
        "device.allocate(1024, stream=stream).close()",
        cupy="alloc(1024)",
    ),
    Call(
        "allocate and free 4 MiB",
        "CUdeviceptr p; CHECK(cuMemAllocAsync(&p, 4194304, stream)); CHECK(cuMemFreeAsync(p, stream))",
        "device.allocate(4194304, stream=stream).close()",
        cupy="alloc(4194304)",
    ),
    Call(
        "copy 1 KiB on the device",
        "CHECK(cuMemcpyDtoDAsync(y, x, 1024, stream))",
        "y.copy_from(x, stream=stream)",
        cupy="y.data.copy_from_device_async(x.data, 1024, stream)",
    ),
    Call("view of a NumPy array", None, "StridedMemoryView.from_dlpack(numpy_x, -1)"),
    Call("view of a NumPy array, and its ptr and shape", None, VIEW_AND_READ.format("numpy_x")),
    Call("view of a PyTorch tensor", None, "StridedMemoryView.from_dlpack(torch_x, -1)"),
    Call("view of a PyTorch tensor, and its ptr and shape", None, VIEW_AND_READ.format("torch_x")),
    Call(
        "view of a PyTorch tensor, for its stream",
        None,
        "StridedMemoryView.from_any_interface(torch_x, torch_handle)",
    ),
    Call("launch a graph", "CHECK(cuGraphLaunch(graph, stream))", "graph.launch(stream)"),
    Call("ProgramOptions(...)", None, "ProgramOptions(std='c++17', arch=arch)"),
    Call(
        "get_kernel",
        'CUkernel k; CHECK(cuLibraryGetKernel(&k, library, "args4"))',
        "module.get_kernel('args4')",
        cupy="module.get_function('args4')",
    ),
    Call("`cuCtxGetDevice`", "CUdevice d; CHECK(cuCtxGetDevice(&d))", "cuCtxGetDevice()"),
    Call(
        "`cuDeviceGetAttribute`",
        "int size; CHECK(cuDeviceGetAttribute(&size, CU_DEVICE_ATTRIBUTE_WARP_SIZE, device))",
        "cuDeviceGetAttribute(WARP_SIZE, raw_device)",
    ),
    Call("`cuEventRecord`", "CHECK(cuEventRecord(event, stream))", "cuEventRecord(raw_event, raw_stream)"),
    Call(
        "`cuMemcpyAsync`",
        "CHECK(cuMemcpyAsync(y, x, 1024, stream))",
        "cuMemcpyAsync(raw_y, raw_x, 1024, raw_stream)",
    ),
    Call("`cuLaunchKernel`", C_LAUNCH_4, f"cuLaunchKernel(function, {ONE_WARP}, raw_stream, parameters, 0)"),
]


def with_graphs(call: Call) -> Call | None:
    """A launch as C makes it through a graph of one node. The bindings stay call for call."""
    if call.c and "LAUNCH(" in call.c and not call.name.startswith("`"):
        return replace(call, c=call.c.replace("LAUNCH(", "REPLAY("))
    return None
