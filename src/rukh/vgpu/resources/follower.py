"""How a tool follows a process's queues, to learn which of their work comes before which."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from rukh.vgpu.resources.process_device import ProcessDevice


class Rows(NamedTuple):
    """The bytes that one side of a copy or a fill covers: `depth` slices of `height` rows each."""

    start: int
    width: int
    height: int = 1
    depth: int = 1
    row_pitch: int = 0
    slice_pitch: int = 0

    @property
    def size(self) -> int:
        return self.width * self.height * self.depth

    @property
    def end(self) -> int:
        last_row = (self.height - 1) * self.row_pitch + (self.depth - 1) * self.slice_pitch
        return self.start + last_row + self.width

    def starts(self) -> Iterator[int]:
        for z in range(self.depth):
            for y in range(self.height):
                yield self.start + y * self.row_pitch + z * self.slice_pitch


class FollowedQueue(Protocol):
    device: ProcessDevice
    address: int  # of its `amd_queue_t`, or 0

    def submitted(self) -> int:
        """The position past the last packet or command that its doorbell has announced."""


class Follower(Protocol):
    """The firmware's threads call it while the queue waits. It may not take the process's lock."""

    def opens(self, queue: FollowedQueue) -> None: ...

    def closes(self, queue: FollowedQueue) -> None:
        """Nothing runs on it any more."""

    def begins(self, queue: FollowedQueue, position: int, is_in_order: bool) -> None:
        """A packet or a command. `is_in_order` is whether a card lets earlier ones end first."""

    def launches(
        self, queue: FollowedQueue, dispatch: Any, kernel_object: int, descriptor: bytes = b""
    ) -> int:
        """Gives the `label` of a `rukh_dispatch`, which must last until `launched` or `closes`.
        PM4 has no kernel object: it gives the code's address, and its registers as a descriptor."""

    def launched(self, queue: FollowedQueue) -> None:
        """The dispatch has ended, if there was one."""

    def transfers(self, queue: FollowedQueue, source: Rows | None, target: Rows) -> None:
        """It is about to make a copy, or with no source a fill."""

    def awaited(self, queue: FollowedQueue, address: int) -> None:
        """It has waited for a word, such as a signal's value."""

    def signals(self, queue: FollowedQueue, address: int) -> None:
        """It is about to write such a word."""

    def loses_track(self, queue: FollowedQueue) -> None:
        """What orders the queue at this point is not told."""
