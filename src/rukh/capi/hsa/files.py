"""Reading and writing files straight from a GPU's memory, which AMD calls AIS.

The calling thread makes the system calls, on the host's mapping of the memory.
"""

import errno
from typing import NamedTuple

from rukh.capi.hsa.session import HsaCall, require
from rukh.hsa import GpuAgent, HsaError, Status
from rukh.hsa.virtual_memory import Access
from rukh.rpc.foreign import Pointer, signed


class _Transfer(NamedTuple):
    """The arguments of a read or a write."""

    file: int  # a union, whose low half is the descriptor
    address: Pointer
    size: int
    offset: int
    copied: int  # where the number of bytes goes, if anywhere
    error: int  # and a negated errno

    def check(self, c: HsaCall, needed: Access) -> None:
        require(self.size and signed(self.file & 0xFFFFFFFF, 32) >= 0)
        if found := c.runtime.memory.find(self.address):
            inside = self.address + self.size <= found.address + found.mapped_bytes
            usable = inside and isinstance(found.pool.owner, GpuAgent) and found.host_address
        else:
            users = c.runtime.virtual_memory.users(self.address, self.size, needed)
            usable = None in (users or ())
        if not usable:
            raise HsaError("the host has no such range of a GPU's", Status.INVALID_ALLOCATION)
        for place, size in (self.copied, 8), (self.error, 4):
            if place:
                c.check_room(place, size)

    def run(self, c: HsaCall, helper: str) -> int:
        """Goes on until all is copied, the file ends or a call fails."""
        function, done, result = c.thread.find(helper), 0, 0
        while done < self.size:
            rest = self.address + done, self.size - done, self.offset + done
            result = signed(c.thread.call(function, self.file, *rest))
            if result <= 0:
                break
            done += result
        if self.copied:
            c.program.put(self.copied, "Q", done)
        if self.error:
            c.program.put(self.error, "i", min(result, 0))
        if result == -errno.EBADF:
            return Status.INVALID_ARGUMENT
        return Status.ERROR if result < 0 else 0


def hsa_amd_ais_file_read(c: HsaCall, transfer: _Transfer) -> int:
    transfer.check(c, Access.WRITE)
    return transfer.run(c, "rukh_hsa_read_file")


def hsa_amd_ais_file_write(c: HsaCall, transfer: _Transfer) -> int:
    transfer.check(c, Access.READ)
    return transfer.run(c, "rukh_hsa_write_file")
