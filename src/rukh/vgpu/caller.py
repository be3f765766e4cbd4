"""What the driver needs of the process that makes an ioctl."""

from typing import Protocol


class Caller(Protocol):
    """Each method raises the `OSError` with which the ioctl is to fail."""

    def read(self, address: int, size: int) -> bytes:
        """Follows a pointer in the ioctl's argument."""

    def write(self, address: int, data: bytes) -> None: ...

    def pin(self, address: int, size: int, writable: bool) -> int:
        """Checks the pages of a userptr allocation, and gives the host's address of them."""

    def render_minor(self, descriptor: int) -> int | None:
        """Which render node one of the process's descriptors is, if any."""
