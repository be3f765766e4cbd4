"""The one object through which a runtime reaches the driver and its process's memory."""

import mmap
from ctypes import Array, Structure
from typing import Any, Protocol

from rukh.kfd.core.writer import DumpedRange

READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


class Client(Protocol):
    """A process that has the driver open: this one, or another that is acted for.

    Addresses and descriptors are that process's. Failures are the `OSError` that the system call
    would give. Any thread may call any method.
    """

    pid: int
    kfd: int  # the descriptor of /dev/kfd, on which doorbell pages are mapped

    def close(self) -> None:
        """Closes the driver and the render nodes, which frees all that the driver held."""

    def mappings(self) -> list[DumpedRange]:
        """What it has mapped from render nodes, for a core dump."""

    def read_topology(self, path: str) -> str:
        """One file of the sysfs topology, such as `nodes/1/properties`."""

    def open_render_node(self, minor: int) -> int:
        """Opens /dev/dri/renderD<minor>, on which a GPU's memory is mapped, until `close`."""

    def ioctl(self, request: int, argument: Structure, **arrays: Array[Any]) -> None:
        """Calls the driver, which updates `argument`.

        Each keyword names a pointer field of `argument`, and gives the array for it to point to,
        which the driver may update too.
        """

    def render_ioctl(self, descriptor: int, request: int, argument: Structure) -> None:
        """Likewise on a render node, for the requests in `drm`."""

    def close_dma_buf(self, descriptor: int) -> None: ...

    def reserve(self, size: int, alignment: int = 4096, hint: int = 0) -> int:
        """Sets aside a range of inaccessible addresses, for `map` or for a GPU alone.

        It starts at `hint` if that is aligned and free.
        """

    def map(
        self,
        address: int,
        size: int,
        descriptor: int,
        offset: int,
        skip: int = 0,
        access: int = READ_WRITE,
    ) -> None:
        """Maps what the driver has at an offset, from `skip` bytes in, over reserved addresses."""

    def clear(self, address: int, size: int) -> None:
        """Ends a mapping, and leaves its addresses reserved."""

    def map_anonymous(self, address: int, size: int) -> None:
        """Puts private zeroed pages at reserved addresses."""

    def release(self, address: int, size: int) -> None:
        """Gives up reserved addresses, with whatever is mapped at them."""

    def read(self, address: int, size: int) -> bytes: ...

    def read_into(self, address: int, buffer: memoryview) -> None:
        """Fills a contiguous buffer."""

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        """Copies in a contiguous buffer."""

    def copy(self, target: int, source: int, size: int) -> None:
        """Between two places in the process."""

    # Atomic operations on aligned words. Loads acquire, stores release and the others do both.
    # Results are unsigned; operands may be negative, and wrap. Updates return the earlier value.

    def load32(self, address: int) -> int: ...

    def load64(self, address: int) -> int: ...

    def store32(self, address: int, value: int) -> None: ...

    def store64(self, address: int, value: int) -> None: ...

    def add64(self, address: int, value: int) -> int: ...

    def compare_exchange64(self, address: int, expected: int, value: int) -> int: ...

    def spin_while(self, address: int, value: int, nanoseconds: int) -> int:
        """Busy-waits, for at most that long, while a 64-bit word has `value`; gives its last."""
