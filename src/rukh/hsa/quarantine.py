"""The addresses of memory that has just been freed, which stay reserved for a while.

With several GPUs, `hipHostFree` looks its pointer up again after the runtime has freed it. If
another thread has been given that address meanwhile, HIP frees that thread's memory too.
"""

from collections import deque

from rukh.kfd import Client

_MOST_RANGES, _MOST_BYTES = 32, 1 << 28


class Quarantine:
    """Its owner's lock guards it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._ranges: deque[tuple[int, int]] = deque()
        self._bytes = 0

    def add(self, address: int, size: int) -> None:
        """Takes over a reservation, and ends what is mapped there."""
        if size > _MOST_BYTES:
            return self._client.release(address, size)
        self._client.clear(address, size)
        self._ranges.append((address, size))
        self._bytes += size
        while len(self._ranges) > _MOST_RANGES or self._bytes > _MOST_BYTES:
            self._release_oldest()

    def empty(self) -> None:
        while self._ranges:
            self._release_oldest()

    def _release_oldest(self) -> None:
        address, size = self._ranges.popleft()
        self._bytes -= size
        self._client.release(address, size)
