from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

from typing_extensions import disjoint_base

from cupria.core import Device
from cupria.core.typing import DeviceResourcesType, WorkqueueSharingScopeType

@disjoint_base
@dataclass
class ContextOptions:
    resources: DeviceResourcesType

@disjoint_base
@dataclass
class SMResourceOptions:
    count: int | Sequence[int] | None = None
    coscheduled_sm_count: int | Sequence[int] | None = None
    preferred_coscheduled_sm_count: int | Sequence[int] | None = None
    backfill: bool | Sequence[bool] = False

@disjoint_base
@dataclass
class WorkqueueResourceOptions:
    sharing_scope: WorkqueueSharingScopeType | str | None = None
    concurrency_limit: int | None = None

@final
class DeviceResources:
    @property
    def sm(self) -> SMResource: ...
    @property
    def workqueue(self) -> WorkqueueResource: ...

@final
class SMResource:
    @property
    def handle(self) -> int: ...
    @property
    def sm_count(self) -> int: ...
    @property
    def min_partition_size(self) -> int: ...
    @property
    def coscheduled_alignment(self) -> int: ...
    @property
    def flags(self) -> int: ...
    def split(
        self, options: SMResourceOptions | dict[str, Any], *, dry_run: bool = False
    ) -> tuple[list[SMResource], SMResource]: ...

@final
class WorkqueueResource:
    @property
    def handle(self) -> int: ...
    @property
    def sharing_scope(self) -> WorkqueueSharingScopeType: ...
    @property
    def concurrency_limit(self) -> int: ...
    @property
    def device(self) -> Device: ...
    def configure(self, options: WorkqueueResourceOptions | dict[str, Any]) -> None: ...
