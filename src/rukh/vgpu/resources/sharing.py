"""Memory that passes between processes, by IPC handle or as a dma-buf."""

import errno
import fcntl
import os
import secrets
import threading
from contextlib import ExitStack
from dataclasses import dataclass

from rukh.kfd.local import failure, require
from rukh.memory.memfd import create_memfd, seal
from rukh.vgpu.resources.arena import Arena, Block

_HANDLE_BYTES = 16


@dataclass(frozen=True)
class Shared:
    block: Block
    gpu_id: int
    flags: int  # of its allocation
    user_flags: int = 0  # which the exporter gives to importers
    gem_flags: int = 0  # its AMDGPU_GEM_CREATE_*, if a render node made it


class Sharing:
    """One machine's exported memory. Each import takes a reference to the block."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._lock = threading.Lock()
        self._by_handle: dict[bytes, Shared] = {}
        self._by_inode: dict[int, tuple[int, Shared]] = {}

    def export_handle(self, shared: Shared) -> bytes:
        """An IPC handle, which lasts as long as any process has the memory."""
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
        ours, theirs = _open_dma_buf(shared.block.size)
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
        require(self._arena.retain(shared.block))
        return shared

    def collect(self) -> None:
        """Lets go of the dma-bufs that nobody has open."""
        with self._lock:
            for inode, (ours, _) in list(self._by_inode.items()):
                if _try_lock(ours):
                    self._drop(inode)

    def close(self) -> None:
        with self._lock:
            for inode in list(self._by_inode):
                self._drop(inode)

    def _drop(self, inode: int) -> None:
        ours, shared = self._by_inode.pop(inode)
        os.close(ours)
        self._arena.free(shared.block)


def _open_dma_buf(size: int) -> tuple[int, int]:
    """Two descriptors of an empty file of that size, which libdrm finds by seeking to its end.

    The second is the dma-buf. It cannot be read, written or mapped, and it holds the file's lock,
    so the first can take the lock only when all its copies are closed.
    """
    with ExitStack() as undo:
        ours = create_memfd("dmabuf", may_be_sealed=True)
        undo.callback(os.close, ours)
        os.ftruncate(ours, size)
        seal(ours)
        theirs = os.open(f"/proc/thread-self/fd/{ours}", os.O_WRONLY)
        undo.callback(os.close, theirs)
        fcntl.flock(theirs, fcntl.LOCK_EX)
        undo.pop_all()
    return ours, theirs


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
