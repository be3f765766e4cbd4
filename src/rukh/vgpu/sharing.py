"""Memory that passes between processes, by IPC handle or as a dma-buf."""

import errno
import os
import secrets
import select
import threading
from dataclasses import dataclass

from rukh.kfd.local import failure
from rukh.vgpu.arena import Arena, Block

_HANDLE_BYTES = 16


@dataclass(frozen=True)
class Shared:
    block: Block
    gpu_id: int
    flags: int  # of its allocation
    user_flags: int = 0  # which the exporter gives to importers


class Sharing:
    """One machine's exported memory. Each import takes a reference to the block."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._lock = threading.Lock()
        self._by_handle: dict[bytes, Shared] = {}
        # A dma-buf is the writing end of a pipe, so the other end says when all have closed it.
        self._by_inode: dict[int, tuple[int, Shared]] = {}

    def export_handle(self, shared: Shared) -> bytes:
        """The handle lasts as long as any process has the memory."""
        with self._lock:
            known = self._by_handle.items()
            self._by_handle = {key: kept for key, kept in known if kept.block.references}
            same = (key for key, kept in known if kept.block is shared.block)
            handle = next(same, None) or secrets.token_bytes(_HANDLE_BYTES)
            self._by_handle[handle] = shared
            return handle

    def import_handle(self, handle: bytes) -> Shared:
        shared = self._by_handle.get(handle)
        if shared is None or not self._arena.retain(shared.block):
            raise failure(errno.EINVAL)
        return shared

    def export_dma_buf(self, shared: Shared) -> int:
        """A new descriptor, which keeps the memory until it and all its copies are closed."""
        self.collect()
        ours, theirs = os.pipe()
        self._arena.retain(shared.block)
        with self._lock:
            self._by_inode[os.fstat(ours).st_ino] = ours, shared
        return theirs

    def find_dma_buf(self, status: os.stat_result) -> Shared:
        with self._lock:
            ours, shared = self._by_inode.get(status.st_ino, (-1, None))
            if shared is None or not os.path.samestat(status, os.fstat(ours)):
                raise failure(errno.EINVAL)
            return shared

    def import_dma_buf(self, status: os.stat_result) -> Shared:
        shared = self.find_dma_buf(status)
        if not self._arena.retain(shared.block):
            raise failure(errno.EINVAL)
        return shared

    def collect(self) -> None:
        """Lets go of the dma-bufs that nobody has open."""
        with self._lock:
            pipes = select.poll()
            for ours, _ in self._by_inode.values():
                pipes.register(ours, select.POLLHUP)
            for ours, _ in pipes.poll(0):
                self._drop(os.fstat(ours).st_ino)

    def close(self) -> None:
        with self._lock:
            for inode in list(self._by_inode):
                self._drop(inode)

    def _drop(self, inode: int) -> None:
        ours, shared = self._by_inode.pop(inode)
        os.close(ours)
        self._arena.free(shared.block)
