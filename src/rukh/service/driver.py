"""Answers the preloaded library's calls on /dev/kfd and the render nodes."""

import errno
import os
import select
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from rukh.checks.state import CheckerState
from rukh.engine import Outcome
from rukh.engine.cpu.remote import RemoteMemory
from rukh.kfd.local import failure
from rukh.kfd.procfs import has_one_thread_left, lasting_thread
from rukh.service._native import lib
from rukh.service.checks import CheckService
from rukh.service.maps import open_maps
from rukh.service.rocm_support import unknown_cards
from rukh.service.server import Call
from rukh.vgpu import Machine, NotModelled, Process, QueueFailure, describe_failure

_LOOK_MILLISECONDS = 500  # between looks at whether a client has any thread of its own left


@dataclass(frozen=True)
class _Client:
    """A process that has opened the driver."""

    process: Process
    memory: RemoteMemory
    probe: int  # an address that can be read for as long as it lives
    at_exit: list[Callable[[], None]] = field(default_factory=list)


class DriverService:
    def __init__(
        self,
        machine: Machine,
        render_nodes: Mapping[Path, int],
        say: Callable[[str], None],
        checks: CheckService | None,
    ) -> None:
        self.checks = checks
        self._machine = machine
        self._render_nodes = render_nodes
        self._say = say
        self.say_once = cache(say)
        machine.report_limits(lambda limit: self.say_once(f"out of memory: {limit.strerror}"))
        self._lock = threading.Lock()
        self._clients: dict[int, _Client] = {}  # by pid
        self.handlers = {
            lib.RUKH_CALL_ATTACH: self._attach,
            lib.RUKH_CALL_IOCTL: self._ioctl,
            lib.RUKH_CALL_RENDER_IOCTL: self._render_ioctl,
            lib.RUKH_CALL_MMAP: self._mmap,
            lib.RUKH_CALL_MAPS: self._maps,
            lib.RUKH_CALL_LOCATE: self._locate,
            **(checks.handlers if checks else {}),
        }

    def _attach(self, call: Call) -> None:
        memory = RemoteMemory(lasting_thread(call.pid), call.connection.fileno())
        probe = call.arguments[0]
        try:
            memory.read(probe, 1)
        except OSError as error:
            self._say(
                f"cannot reach the memory of process {call.pid}: process_vm_readv failed "
                f"({error.strerror}). A seccomp profile, kernel.yama.ptrace_scope above 1, or a "
                "program that is not dumpable forbids it."
            )
            raise
        for message in unknown_cards(memory.proc_folder, self._machine.gpus):
            self.say_once(message)
        client = _Client(self._open(call.pid, memory, probe), memory, probe)
        with self._lock:
            self._clients[call.pid] = client
        call.takeover = partial(self._outlive, call, client)

    def _open(self, pid: int, memory: RemoteMemory, probe: int) -> Process:
        process = self._machine.open_process(partial(self._report, memory, probe))
        if self.checks:
            self.checks.attach(pid, CheckerState(process), memory)
        return process

    def reopen(self, call: Call) -> Process:
        """Opens the driver anew for a runtime here, which acts for the caller and must close it."""
        client = self._client(call)
        return self._open(call.pid, client.memory, client.probe)

    def memory_of(self, call: Call) -> RemoteMemory:
        return self._client(call).memory

    def at_exit(self, call: Call, action: Callable[[], None]) -> None:
        with self._lock:
            self._client(call).at_exit.append(action)

    def _outlive(self, call: Call, client: _Client) -> None:
        """The connection now carries atomics, and closes when the process exits or execs."""
        hang_up = select.poll()
        hang_up.register(call.connection, select.POLLRDHUP)
        while not hang_up.poll(_LOOK_MILLISECONDS):
            if has_one_thread_left(call.pid):  # the library's own, which must not keep it alive
                with suppress(ConnectionError):
                    call.connection.send(bytes(lib.RUKH_ALONE_BYTES), socket.MSG_NOSIGNAL)
        with self._lock:
            if self._clients.get(call.pid) is client:  # after an exec there may be a new one
                del self._clients[call.pid]
        for action in client.at_exit:
            action()
        client.process.close()

    def _report(self, memory: RemoteMemory, probe: int, found: QueueFailure) -> None:
        try:
            memory.read(probe, 1)
        except ProcessLookupError:  # its pinned pages went first, which is nobody's fault
            if not (found.fault and found.fault.outcome is Outcome.TRAP):
                return
        except OSError:
            pass
        self._say(describe_failure(found))

    def _client(self, call: Call) -> _Client:
        if client := self._clients.get(call.pid):
            return client
        raise failure(errno.EBADF)

    def _ioctl(self, call: Call) -> None:
        client = self._client(call)
        caller = _RemoteCaller(call, client.memory, self._render_nodes)
        try:
            client.process.ioctl(call.arguments[0], call.data, caller)
        except NotModelled as error:
            self._say(str(error.strerror))
            raise

    def _render_ioctl(self, call: Call) -> None:
        client, (request, descriptor, _) = self._client(call), call.arguments
        caller = _RemoteCaller(call, client.memory, self._render_nodes)
        client.process.render_ioctl(descriptor, request, call.data, caller)

    def _mmap(self, call: Call) -> None:
        offset, size, on_render_node = call.arguments
        memory, call.value = self._client(call).process.locate(offset, size, bool(on_render_node))
        call.descriptor = os.dup(memory)

    def _maps(self, call: Call) -> None:
        client = self._client(call)
        call.descriptor = open_maps(client.memory.proc_folder / "maps", client.process)

    def _locate(self, call: Call) -> None:
        memory, call.value, room = self._client(call).process.locate_address(call.arguments[0])
        call.data[:] = room.to_bytes(len(call.data), sys.byteorder)
        call.descriptor = os.dup(memory)


class _RemoteCaller:
    """A `rukh.vgpu.caller.Caller` for one ioctl."""

    def __init__(self, call: Call, remote: RemoteMemory, render_nodes: Mapping[Path, int]) -> None:
        self._call, self._render_nodes = call, render_nodes
        self.pid, self.remote = call.pid, remote

    def read(self, address: int, size: int) -> bytes:
        return self.remote.read(address, size)

    def write(self, address: int, data: bytes) -> None:
        self.remote.write(address, data)

    def render_minor(self, descriptor: int) -> int | None:
        with suppress(FileNotFoundError):
            return self._render_nodes.get((self.remote.proc_folder / f"fd/{descriptor}").readlink())
        return None

    def give(self, descriptor: int, field: int) -> int:
        self._call.descriptor, self._call.value = descriptor, field
        return 0
