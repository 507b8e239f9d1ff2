"""Kernels in JAX's programs: under `jit`, `scan`, `vmap` and `custom_vjp`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from cupria import _native
from cupria.core import JitKernel, LaunchConfig

if TYPE_CHECKING:
    from cupria.core import _Extents

__all__ = ["call", "in_place"]

_TARGET = "cupria_launch"
for _platform, _handler in _native.xla_handlers():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)


@dataclass(frozen=True, eq=False)
class in_place:
    """Marks an array that the kernel updates. `call` returns its new value among the outputs."""

    array: Any


def _is_array(argument: object) -> bool:
    return isinstance(argument, jax.Array) or (isinstance(argument, np.ndarray) and not argument.dtype.names)


def _varying_over(axes: frozenset[Any], array: Any) -> Any:
    missing = tuple(axes - jax.typeof(array).mat.varying)
    return jax.lax.pcast(array, missing, to="varying") if missing else array


def call(
    kernel: JitKernel,
    *arguments: object,
    grid: "_Extents | None" = None,
    block: "_Extents | None" = None,
    elements: "_Extents | None" = None,
    shmem_size: int | None = None,
    config: LaunchConfig | None = None,
    vmap_method: str = "sequential",
) -> Any:
    """Launches a `jit` kernel as an operation of JAX's, and returns its output, or a tuple of several.

    Each `jax.ShapeDtypeStruct` among the arguments stands for an output. Under `vmap`, the kernel is launched
    once for each item of the batch, unless `vmap_method` is another of `jax.ffi.ffi_call`'s.
    """
    if not isinstance(kernel, JitKernel):
        raise TypeError(f"kernel must come from cupria.jit, got {type(kernel).__name__}")
    inputs: list[Any] = []
    outputs: list[Any] = []
    updated: dict[int, Any] = {}
    described = list(arguments)
    for position, argument in enumerate(arguments):
        if is_input := _is_array(argument):
            inputs.append(jax.numpy.asarray(argument))
        elif isinstance(argument, in_place):
            updated[len(outputs)] = array = jax.numpy.asarray(argument.array)
            outputs.append(jax.typeof(array))
        elif isinstance(argument, jax.ShapeDtypeStruct):
            # Without x64, JAX narrows 64-bit types, and the kernel must be checked against what it will get.
            outputs.append(argument.update(dtype=jax.dtypes.canonicalize_dtype(argument.dtype)))
        else:
            continue
        array = inputs[-1] if is_input else outputs[-1]
        described[position] = _native.Placeholder(array.dtype, array.shape, is_input)
    if not outputs:
        raise TypeError(
            "the call has no output, so JAX would drop it; pass a jax.ShapeDtypeStruct for each array that "
            "the kernel fills, or cupria.jax.in_place(array) for one that it updates"
        )
    # Under shard_map, an output differs between the shards wherever an input does.
    varying = frozenset().union(*(jax.typeof(array).mat.varying for array in [*inputs, *updated.values()]))
    try:
        plan = kernel._plan_for_xla(
            tuple(described), grid=grid, block=block, elements=elements, shmem_size=shmem_size, config=config
        )
    except TypeError as error:
        if ".item()" not in str(error):
            raise
        raise TypeError(
            f"{error}\nA value that JAX traces has no item; take it by a pointer to const."
        ) from None
    aliases = {len(inputs) + index: output for index, output in enumerate(updated)}
    launch = jax.ffi.ffi_call(_TARGET, outputs, input_output_aliases=aliases, vmap_method=vmap_method)
    results = launch(*inputs, *updated.values(), plan=np.uint64(plan))
    results = [_varying_over(varying, result) for result in results]
    return results[0] if len(results) == 1 else tuple(results)
