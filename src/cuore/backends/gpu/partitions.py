"""A GPU's green contexts."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any, cast

from cuda.bindings import driver

from cuore import _native
from cuore.backends.gpu.calls import beside_captures, check, entered
from cuore.backends.partitions import Group, Multiprocessors, Workqueues

_DEFAULT_STREAM = _NON_BLOCKING = _BACKFILL = 1


class GpuWorkqueues:
    def __init__(self, resource: Any) -> None:
        self.resource = resource

    @property
    def handle(self) -> int:
        return int(self.resource.getPtr())

    @property
    def is_balanced(self) -> bool:
        return bool(int(self.resource.wqConfig.sharingScope))

    @is_balanced.setter
    def is_balanced(self, value: bool) -> None:
        self.resource.wqConfig.sharingScope = driver.CUdevWorkqueueConfigScope(int(value))

    @property
    def concurrency_limit(self) -> int:
        return int(self.resource.wqConfig.wqConcurrencyLimit)

    @concurrency_limit.setter
    def concurrency_limit(self, value: int) -> None:
        self.resource.wqConfig.wqConcurrencyLimit = value


class _Resources:
    """What a device or a green context has."""

    def __init__(self, context: _native.Context, read: Any, owner: Any) -> None:
        self._context, self._read, self._owner = context, read, owner

    def multiprocessors(self) -> Multiprocessors:
        _require(12040, "cuGreenCtxCreate", "green contexts")
        kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
        return self._describe(self._call("reading the SMs", self._read, self._owner, kind))

    def workqueues(self) -> GpuWorkqueues:
        _require(13010, "CUdevWorkqueueConfigScope", "workqueue resources")
        kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG
        return GpuWorkqueues(self._call("reading the work queues", self._read, self._owner, kind))

    def _describe(self, resource: Any) -> Multiprocessors:
        """CUDA 12 gives only the count, and the rest then follows from the architecture."""
        major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        unit = (
            8
            if self._call("reading the arch", driver.cuDeviceGetAttribute, major, self._context.ordinal) >= 9
            else 2
        )
        sm = resource.sm
        least, alignment = (
            getattr(sm, name, 0) or unit for name in ("minSmPartitionSize", "smCoscheduledAlignment")
        )
        count = sm.smCount if int(resource.type) else 0
        return Multiprocessors(resource, resource.getPtr(), count, least, alignment, getattr(sm, "flags", 0))

    def _call(self, action: str, function: Any, *arguments: object) -> Any:
        with entered(self._context):
            return check(function(*arguments), action)


class GpuPartition(_Resources):
    def __init__(self, context: _native.Context, green: Any) -> None:
        super().__init__(context, driver.cuGreenCtxGetDevResource, green)
        self.handle = int(self._call("creating a green context", driver.cuCtxFromGreenCtx, green))
        weakref.finalize(self, _destroy_context, context, green, self.handle).atexit = False

    def create_stream(self, stream: _native.Stream, priority: int) -> None:
        made = self._call(
            "creating a stream", driver.cuGreenCtxStreamCreate, self._owner, _NON_BLOCKING, priority
        )
        owner = ctypes.c_void_p(int(made))
        weakref.finalize(owner, _destroy_stream, self, made).atexit = False
        self._context.borrow_stream(stream, int(made), owner)


class GpuPartitions(_Resources):
    def __init__(self, context: _native.Context) -> None:
        super().__init__(context, driver.cuDeviceGetDevResource, context.ordinal)

    def split(
        self, whole: Multiprocessors, groups: Sequence[Group]
    ) -> tuple[list[Multiprocessors], Multiprocessors]:
        count, action = groups[0].sm_count, "splitting the SMs"
        is_by_count = all(group[:3] == (count, 0, 0) for group in groups)
        if is_by_count and not _has(13010, "cuDevSmResourceSplit"):
            split = driver.cuDevSmResourceSplitByCount
            parts, made, rest = self._call(action, split, len(groups), whole.members, 0, count)
            parts = parts[:made]
        else:
            _require(13010, "cuDevSmResourceSplit", "groups that differ, or that are coscheduled,")
            wanted = [driver.CU_DEV_SM_RESOURCE_GROUP_PARAMS() for _ in groups]
            for each, group in zip(wanted, groups, strict=True):
                each.smCount, each.coscheduledSmCount, each.preferredCoscheduledSmCount = group[:3]
                each.flags = _BACKFILL * group.backfill
            parts, rest = self._call(
                action, driver.cuDevSmResourceSplit, len(groups), whole.members, 0, wanted
            )
        return [self._describe(part) for part in parts], self._describe(rest)

    def create(self, parts: Sequence[Multiprocessors], queues: Sequence[Workqueues]) -> GpuPartition:
        resources = [part.members for part in parts] + [cast(GpuWorkqueues, each).resource for each in queues]
        action = "creating a green context"
        descriptor = self._call(action, driver.cuDevResourceGenerateDesc, resources, len(resources))
        green = self._call(action, driver.cuGreenCtxCreate, descriptor, self._owner, _DEFAULT_STREAM)
        return GpuPartition(self._context, green)


def _has(version: int, binding: str) -> bool:
    return hasattr(driver, binding) and check(driver.cuDriverGetVersion(), "reading the version") >= version


def _require(version: int, binding: str, what: str) -> None:
    if not _has(version, binding):
        release = f"{version // 1000}.{version % 1000 // 10}"
        raise RuntimeError(f"{what} need a driver and cuda.bindings of CUDA {release} or later")


def _destroy_stream(partition: GpuPartition, stream: Any) -> None:
    if partition._context.is_open:
        driver.cuStreamDestroy(stream)


def _destroy_context(context: _native.Context, green: Any, handle: int) -> None:
    """The work of its closed streams must end first. A fault in that is sticky, so a later wait raises it."""
    if context.is_open:
        with beside_captures():
            driver.cuCtxPushCurrent(handle)
            driver.cuCtxSynchronize()
            driver.cuCtxPopCurrent()
            driver.cuGreenCtxDestroy(green)
