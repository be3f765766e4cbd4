"""A private Unix socket, with a thread for each connection. `native/api.h` has the protocol."""

import errno
import os
import select
import socket
import struct
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rukh.limits import limit_behind
from rukh.rpc._native import ffi, lib

_SOCKET_NAME = "socket"
_CALL = struct.Struct("4Q")
_REPLY = struct.Struct("2Q")
_CREDENTIALS = struct.Struct("iII")
assert (_CALL.size, _REPLY.size) == (
    ffi.sizeof("rukh_call_header"),
    ffi.sizeof("rukh_reply_header"),
)


@dataclass(slots=True)
class Call:
    """One request, which its handler turns into the reply. An `OSError` is the reply's errno."""

    pid: int
    connection: socket.socket
    arguments: list[int]
    data: memoryview  # goes back as the handler leaves it
    converse: Callable[[socket.socket, int], int | None]
    value: int = 0
    descriptor: int | None = None  # goes with the reply, and is then closed
    takeover: Callable[[], None] | None = None  # runs after the reply, for the connection's life

    def ask(self, value: int, data: bytes, descriptor: int | None) -> int:
        """Replies early, and serves the client's calls until it resumes this with an answer."""
        given = None if descriptor is None else os.dup(descriptor)
        _reply(replace(self, value=value, data=memoryview(data), descriptor=given), 0)
        answer = self.converse(self.connection, self.pid)
        if answer is None:
            raise BrokenPipeError
        return answer


class Server:
    def __init__(
        self,
        folder: Path,
        handlers: Mapping[int, Callable[[Call], None]],
        say: Callable[[str], None],
    ) -> None:
        """`say` hears of each `ulimit` that keeps a client from being served."""
        self._handlers, self._say = handlers, say
        self._lock = threading.Lock()
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ExitStack() as opened:  # a socket's address may be too short for the folder's name
            place = os.open(folder, os.O_PATH)
            opened.callback(os.close, place)
            self._listener.bind(f"/proc/self/fd/{place}/{_SOCKET_NAME}")
        self._listener.listen(socket.SOMAXCONN)
        self._spare = self._listener.dup()  # given up to turn a client away
        self._closing = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, name="rukh-accept", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        """Hangs up on every client, and waits for the calls in progress."""
        self._closing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self._spare.close()
        with self._lock:
            threads = list(self._connections.values())
            for connection in self._connections:
                connection.shutdown(socket.SHUT_RDWR)
        for thread in threads:
            thread.join()

    def _accept(self) -> None:
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        while waiting.poll() and not self._closing.is_set():
            try:
                self._admit(self._listener.accept()[0])
            except (OSError, RuntimeError, MemoryError) as error:
                if self._closing.is_set():
                    return
                self._say(f"cannot serve the program: {limit_behind(error) or error}")
                if isinstance(error, OSError):
                    self._turn_away()

    def _admit(self, connection: socket.socket) -> None:
        thread = threading.Thread(
            target=self._serve, args=(connection,), name="rukh-client", daemon=True
        )
        with self._lock:
            try:
                thread.start()
            except BaseException:
                connection.close()
                raise
            self._connections[connection] = thread

    def _turn_away(self) -> None:
        """Hangs up on a client that there is no descriptor for, or it would wait for ever."""
        self._spare.close()
        try:
            self._listener.accept()[0].close()
            self._spare = self._listener.dup()
        except OSError:  # another thread has taken the descriptor
            self._closing.wait(0.1)

    def _serve(self, connection: socket.socket) -> None:
        try:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            pid, user, _ = _CREDENTIALS.unpack(peer)
            if user == os.geteuid():  # the folder keeps out all others but root
                self._converse(connection, pid)
        finally:
            with self._lock:
                del self._connections[connection]
            connection.close()

    def _converse(self, connection: socket.socket, pid: int) -> int | None:
        buffer = memoryview(bytearray(_CALL.size + lib.RUKH_MAX_DATA))
        with suppress(ConnectionError):
            while (size := connection.recv_into(buffer)) >= _CALL.size:
                kind, *arguments = _CALL.unpack_from(buffer)
                if kind == lib.RUKH_CALL_RESUME:
                    return int(arguments[0])
                call = Call(pid, connection, arguments, buffer[_CALL.size : size], self._converse)
                error = self._handle(kind, call)
                try:
                    _reply(call, error)
                finally:
                    if call.takeover:
                        call.takeover()
        return None

    def _handle(self, kind: int, call: Call) -> int:
        if kind not in self._handlers:
            return errno.ENOSYS
        try:
            self._handlers[kind](call)
        except Exception as error:
            if isinstance(error, OSError) and error.errno == errno.ENOMEM:  # the driver's refusal
                return errno.ENOMEM
            if cause := limit_behind(error):
                self._say(f"cannot serve the program: {cause}")
                return errno.ENOMEM
            if isinstance(error, OSError):
                return error.errno or errno.EIO
            if isinstance(error, MemoryError):
                return errno.ENOMEM
            traceback.print_exc()  # a bug of ours, but the client waits
            return errno.EIO
        return 0


def _reply(call: Call, error: int) -> None:
    parts = _REPLY.pack(error, call.value), call.data
    if call.descriptor is None:
        call.connection.sendmsg(parts, (), socket.MSG_NOSIGNAL)
        return
    try:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", call.descriptor)
        call.connection.sendmsg(parts, [rights], socket.MSG_NOSIGNAL)
    finally:
        os.close(call.descriptor)
