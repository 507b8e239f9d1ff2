"""The named tuples that calls return."""

from typing import Literal, NamedTuple


class ComputeCapability(NamedTuple):
    """The version of a device's instruction set."""

    major: int
    minor: int


class ParamInfo(NamedTuple):
    """The place of one parameter among a kernel's, in bytes."""

    offset: int
    size: int


class KernelParameter(NamedTuple):
    """One parameter of a kernel: its place in bytes, and as much of its type as the code tells."""

    offset: int
    size: int
    kind: Literal["integer", "float", "bytes", "unknown"]


class KernelSignature(NamedTuple):
    """A kernel in object code. `name` is its name expression if it has one, or else its symbol."""

    name: str
    symbol: str
    parameters: tuple[KernelParameter, ...]


class MaxPotentialBlockSizeOccupancyResult(NamedTuple):
    """The smallest grid and the largest block that fill a device."""

    min_grid_size: int
    max_block_size: int


class PoolUsage(NamedTuple):
    """What a pool has taken, in bytes. For another process's pool, the last three are not known."""

    kind: str
    device_id: int
    is_handle_owned: bool
    max_size: int | None
    address_space: int | None
    reserved: int | None
    used: int | None


class Timing(NamedTuple):
    """Times on the device. The spread is the distance between the quartiles; the samples are in run order."""

    median_ms: float
    spread_ms: float
    samples_ms: tuple[float, ...]

    def __repr__(self) -> str:
        return f"<Timing {self.median_ms:.4g} ms, spread {self.spread_ms:.2g}, {len(self.samples_ms)} runs>"
