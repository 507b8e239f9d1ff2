from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

from cupria.core import Device
from cupria.core.typing import DeviceResourcesType, WorkqueueSharingScopeType

@dataclass
class ContextOptions:
    """The resources of a green context."""

    resources: DeviceResourcesType

@dataclass
class SMResourceOptions:
    """The groups of a split: the multiprocessors in each, how many must and how many should be able to
    run one cluster, and whether others may make up the count. Each field is one value for all groups,
    or a value for each.
    """

    count: int | Sequence[int] | None = None
    coscheduled_sm_count: int | Sequence[int] | None = None
    preferred_coscheduled_sm_count: int | Sequence[int] | None = None
    backfill: bool | Sequence[bool] = False

@dataclass
class WorkqueueResourceOptions:
    """With whom a context shares its work queues, and how many of its streams are expected to have work
    at once.
    """

    sharing_scope: WorkqueueSharingScopeType | str | None = None
    concurrency_limit: int | None = None

@final
class DeviceResources:
    """The resources of a whole device, or those that a context or a stream runs on."""
    @property
    def sm(self) -> SMResource:
        """The multiprocessors."""
    @property
    def workqueue(self) -> WorkqueueResource:
        """The work queues. Needs CUDA 13.1."""

@final
class SMResource:
    """Some of a device's multiprocessors."""
    @property
    def handle(self) -> int:
        """The address of the driver's CUdevResource."""
    @property
    def sm_count(self) -> int:
        """How many multiprocessors."""
    @property
    def min_partition_size(self) -> int:
        """The fewest that a group of a split can have."""
    @property
    def coscheduled_alignment(self) -> int:
        """How many are sure to be able to run one cluster together."""
    @property
    def flags(self) -> int:
        """The driver's flags."""
    def split(
        self, options: SMResourceOptions | dict[str, Any], *, dry_run: bool = False
    ) -> tuple[list[SMResource], SMResource]:
        """Returns disjoint groups, and what is left. Those of a `dry_run` only show their sizes."""

@final
class WorkqueueResource:
    """How a context's streams share a device's work queues."""
    @property
    def handle(self) -> int:
        """The address of the driver's CUdevResource."""
    @property
    def sharing_scope(self) -> WorkqueueSharingScopeType:
        """ "device_ctx", or "green_ctx_balanced" for queues that other such contexts keep off."""
    @property
    def concurrency_limit(self) -> int:
        """How many streams are expected to have work at once."""
    @property
    def device(self) -> Device:
        """The device that the queues are on."""
    def configure(self, options: WorkqueueResourceOptions | dict[str, Any]) -> None:
        """Changes the settings that `options` has, for contexts that are made from this object later."""
