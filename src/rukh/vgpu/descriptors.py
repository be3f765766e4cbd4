"""The descriptors of a client whose ioctls go straight to the driver, and so need no files."""

import errno
import itertools
from collections.abc import Collection

from rukh.kfd.local import failure

KFD_DESCRIPTOR = 1 << 30  # above any real one, so that using it as one fails


class RenderNodes(dict[int, int]):
    """Each open one's minor, by descriptor."""

    def __init__(self, minors: Collection[int]) -> None:
        super().__init__()
        self._minors = minors
        self._descriptors = itertools.count(KFD_DESCRIPTOR + 1)

    def open(self, minor: int) -> int:
        if minor not in self._minors:
            raise failure(errno.ENOENT)
        descriptor = next(self._descriptors)
        self[descriptor] = minor
        return descriptor
