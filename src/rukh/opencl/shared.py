"""The lifetime of OpenCL's objects."""

import threading
from collections.abc import Callable
from typing import Self

from rukh import forks

_counts = threading.Lock()
forks.free_in_child(_counts)


class Shared:
    """Lives while anything holds it: its maker at first, and it holds its `parents` in turn."""

    def __init__(self, *parents: "Shared") -> None:
        self._holders = 1
        self._parents = [parent.hold() for parent in parents]
        self.destructors: list[Callable[[], object]] = []  # run from the last to the first

    def hold(self) -> Self:
        with _counts:
            self._holders += 1
        return self

    def drop(self) -> None:
        with _counts:
            self._holders -= 1
            if self._holders:
                return
        self._free()
        while self.destructors:
            self.destructors.pop()()
        while self._parents:
            self._parents.pop().drop()

    def _free(self) -> None:
        """Gives back what it has of the GPU's."""
