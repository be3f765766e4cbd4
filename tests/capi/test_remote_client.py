"""A runtime in the service outlives the program whose mappings it changes."""

import ctypes
import os

from rukh.engine.cpu.remote import RemoteMemory
from rukh.hsa import Runtime
from rukh.rpc.foreign import ClientProcess
from rukh.rpc.remote_client import RemoteClient
from rukh.settings import Settings
from rukh.vgpu import Machine


class Worker:
    """Changes this process's own mappings, until its program is said to have ended."""

    has_ended = False

    def _call(self, name, *words):
        if self.has_ended:
            raise BrokenPipeError
        function = ctypes.CFUNCTYPE(ctypes.c_long, *[ctypes.c_long] * len(words))
        return function((name, ctypes.CDLL(None)))(*words)

    def mmap(self, address, size, access, flags, file, offset):
        return self._call("mmap", address, size, access, flags, file or -1, offset)

    def munmap(self, address, size):
        self._call("munmap", address, size)


def test_queues_are_destroyed_after_their_program_has_ended():
    with Machine("gfx942", Settings.from_environment()) as machine:
        program, worker = ClientProcess(os.getpid(), RemoteMemory(os.getpid())), Worker()
        client = RemoteClient(machine.open_process(), machine.topology, program, worker)
        with Runtime(client, {}) as runtime:
            for _ in range(2):
                runtime.create_queue(runtime.gpus[0], 64)
            worker.has_ended = True
        assert not runtime.resources.queues()
