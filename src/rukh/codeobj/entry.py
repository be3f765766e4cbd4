"""One target's code object within a bundle or an archive, and the choice among several."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rukh.codeobj.target_id import TargetId

MAX_EXPANDED_BYTES = 2 << 30
MAX_EXPANSION = 1000  # of a whole file, once its contents come to more than MAX_EXPANDED_BYTES
EXPANSION_LIMIT = (
    f"the limit is {MAX_EXPANDED_BYTES >> 30} GiB, or {MAX_EXPANSION:,} times a file's size if "
    "that is more"
)


def most_expanded_bytes(file_bytes: int) -> int:
    """What all the compressed code in a file may expand to."""
    return max(MAX_EXPANDED_BYTES, MAX_EXPANSION * file_bytes)


@dataclass(frozen=True)
class Entry:
    """A code object that has not been read yet. `read` copies or expands its `size` bytes."""

    target: TargetId
    size: int
    read: Callable[[], bytes]
    in_archive: bool = False

    @classmethod
    def of(cls, target: TargetId, data: memoryview) -> "Entry":
        return cls(target, len(data), data.tobytes)


def best_for(gpu: TargetId, entries: Iterable[Entry]) -> Entry | None:
    """The entry that the GPU would load. Of two that suit it as well, the first."""
    usable = [entry for entry in entries if entry.target.runs_on(gpu)]
    return max(usable, key=lambda entry: entry.target.specificity, default=None)
