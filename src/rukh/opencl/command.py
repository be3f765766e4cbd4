"""What a queue is asked to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rukh.opencl.shared import Shared


def nothing() -> None:
    """The work of a command that only keeps an order."""


class Dispatch(NamedTuple):
    packet_head: bytes
    arguments: bytearray
    address: int | None  # for arguments that are too large for a stream's slot
    queue_pointer_offset: int | None


@dataclass(eq=False, slots=True)
class Command:
    """`work` is the host's. With a `dispatch`, it comes after the kernel, even one that fails."""

    kind: int
    work: Callable[[], object] = nothing
    uses: Sequence[Shared] = ()
    dispatch: Dispatch | None = None
    cleanups: list[Callable[[], object]] = field(default_factory=list)

    def clean_up(self) -> None:
        """However it has ended, and even if it was never enqueued."""
        while self.cleanups:
            self.cleanups.pop()()
