"""What every address space has: permissions, and reading."""

import mmap
from abc import ABC, abstractmethod
from enum import IntFlag

from rukh.errors import RukhError


class Permission(IntFlag):
    """The same bits as `enum rukh_permission`."""

    READ = mmap.PROT_READ
    WRITE = mmap.PROT_WRITE
    EXECUTE = mmap.PROT_EXEC


class Unmapped(RukhError):
    def __init__(self, address: int, needed: Permission = Permission.READ) -> None:
        super().__init__(f"GPU address {address:#x} is not mapped for that use")
        self.address = address
        self.needed = needed


class Memory(ABC):
    @abstractmethod
    def read_some(self, address: int, size: int, permission: Permission = Permission.READ) -> bytes:
        """As many of the bytes as come before the first that lacks the permission."""

    def read(self, address: int, size: int) -> bytes:
        data = self.read_some(address, size)
        if len(data) < size:
            raise Unmapped(address + len(data))
        return data
