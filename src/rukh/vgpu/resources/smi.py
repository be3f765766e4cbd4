"""The system management events of a machine's GPUs, which listeners read as lines of text.

A listener's descriptor is one end of a pair of sockets. It writes a mask of 64 bits to choose its
events, and that is read only when there is one to send.
"""

import socket
import sys
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from rukh.kfd import abi

_MASK_BYTES = 8


@dataclass(eq=False)
class _Listener:
    connection: socket.socket
    gpu_id: int
    pid: int | None  # whose own events it gets; None for every process's
    mask: int = 0

    def catch_up(self) -> bool:
        """Reads the masks that it has written. Gives whether it is still open."""
        try:
            while written := self.connection.recv(_MASK_BYTES):
                self.mask = int.from_bytes(written, sys.byteorder)
        except BlockingIOError:
            return True
        except ConnectionError:  # it left events unread
            pass
        self.connection.close()
        return False


class SmiEvents:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: list[_Listener] = []
        self._resets = Counter[int]()  # by gpu_id

    def listen(self, gpu_id: int, pid: int | None) -> int:
        """A new listener's descriptor. With no `pid` it hears of every process."""
        ours, theirs = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        with self._lock:
            self._catch_up()
            self._listeners.append(_Listener(ours, gpu_id, pid))
        return theirs.detach()

    def publish(self, gpu_id: int, event: int, text: str, pid: int | None = None) -> None:
        """Sends a `KFD_SMI_EVENT_*`, with text as in its `KFD_EVENT_FMT_*`. One with a `pid` is
        private to that process. A listener that has no room loses it."""
        with self._lock:
            self._catch_up()
            for listener in self._listeners:
                may_hear = pid is None or listener.pid in (None, pid)
                if listener.gpu_id == gpu_id and may_hear and listener.mask >> event - 1 & 1:
                    with suppress(BlockingIOError, ConnectionError):
                        line = f"{event:x} {text}\n".encode()
                        listener.connection.send(line, socket.MSG_NOSIGNAL)

    def publish_reset(self, gpu_id: int) -> None:
        self._resets[gpu_id] += 1
        for event in abi.KFD_SMI_EVENT_GPU_PRE_RESET, abi.KFD_SMI_EVENT_GPU_POST_RESET:
            self.publish(gpu_id, event, f"{self._resets[gpu_id]:x} user trigger")

    def close(self) -> None:
        with self._lock:
            while self._listeners:
                self._listeners.pop().connection.close()

    def _catch_up(self) -> None:
        self._listeners = [listener for listener in self._listeners if listener.catch_up()]
