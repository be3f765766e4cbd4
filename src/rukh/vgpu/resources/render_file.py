"""What a process has on one GPU's render node: its buffers and its sync objects, by handle."""

import errno
import heapq
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from rukh.kfd.local import require
from rukh.vgpu.resources.arena import Block
from rukh.vgpu.resources.process_device import Allocation
from rukh.vgpu.resources.sharing import Shared

_Item = TypeVar("_Item")


class Handles(Generic[_Item]):
    """Objects by number. The lowest free one is next, since libdrm has an array of them."""

    def __init__(self) -> None:
        self.items: dict[int, _Item] = {}
        self._freed: list[int] = []  # a heap

    def add(self, item: _Item) -> int:
        handle = heapq.heappop(self._freed) if self._freed else len(self.items) + 1
        self.items[handle] = item
        return handle

    def find(self, handle: int, missing: int = errno.ENOENT) -> _Item:
        require(handle in self.items, missing)
        return self.items[handle]

    def remove(self, handle: int) -> None:
        require(handle in self.items)
        del self.items[handle]
        heapq.heappush(self._freed, handle)


@dataclass(eq=False)
class GemBuffer:
    """Memory that has a handle on a render node."""

    shared: Shared
    mappings: dict[int, Allocation] = field(default_factory=dict)  # by address


@dataclass(eq=False)
class SyncObject:
    """A timeline of fences. Each is signalled as it is added, since no work is left pending."""

    point: int | None = None  # the latest; 0 for a fence with no point, and None for no fence

    def has_reached(self, point: int) -> bool:
        return self.point is not None and self.point >= point


_Point = tuple[SyncObject, int]


class RenderFile:
    """Its process's lock guards it, except that `wait` runs without."""

    def __init__(self) -> None:
        self.buffers, self.sync_objects = Handles[GemBuffer](), Handles[SyncObject]()
        self.handle_of: dict[Block, int] = {}  # each buffer's
        self._changed = threading.Condition()
        self._unreached: dict[int, set[_Point]] = {}  # what each waiting thread still lacks
        self._is_closed = False

    def signal(self, sync_object: SyncObject, point: int) -> None:
        """Adds a point to a timeline. Point 0 replaces the timeline with one fence."""
        with self._changed:
            sync_object.point = max(point, sync_object.point or 0) if point else 0
            for unreached in self._unreached.values():
                unreached -= _reached(unreached)
            self._changed.notify_all()

    def wait(self, awaited: Sequence[_Point], for_all: bool, deadline: int) -> int:
        """Waits for points until a time of the monotonic clock, in nanoseconds. Gives the index of
        the first that has been reached. As in Linux, one that is reset meanwhile still counts."""
        thread, points = threading.get_ident(), set(awaited)
        with self._changed:
            unreached = self._unreached[thread] = points - _reached(points)
            try:
                while unreached and (for_all or unreached == points):
                    seconds = (deadline - time.monotonic_ns()) / 1e9
                    require(seconds > 0, errno.ETIME)
                    require(not self._is_closed, errno.EBADF)
                    self._changed.wait(min(seconds, threading.TIMEOUT_MAX))
            finally:
                del self._unreached[thread]
        return next(index for index, point in enumerate(awaited) if point not in unreached)

    def close(self) -> None:
        """Ends the waits. The process frees the buffers' blocks."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


def _reached(points: set[_Point]) -> set[_Point]:
    return {(sync_object, point) for sync_object, point in points if sync_object.has_reached(point)}
