"""Running kernels on the runtime alone, as a C program would."""

import queue
import struct

from rukh.codeobj.code_object import CodeObject
from rukh.hsa import Condition
from rukh.kfd import aql
from tests.support.records import failures

PATIENCE = 60  # seconds, after which a test fails instead of hanging


class Dispatcher:
    def __init__(self, runtime, code_object, size=64):
        self.runtime, self.agent = runtime, runtime.gpus[0]
        self.executable = runtime.load(self.agent, CodeObject(code_object))
        self.errors = queue.SimpleQueue()
        self.queue = runtime.create_queue(self.agent, size, lambda _, error: self.errors.put(error))

    def buffer(self, size=4096):
        return self.runtime.memory.allocate(self.agent.host.kernarg_pool, size).address

    def words(self, address, count):
        return list(struct.unpack(f"<{count}I", self.runtime.client.read(address, 4 * count)))

    def packet(self, name, *pointers, done=None, groups=1, group_size=64, **fields):
        kernel, arguments = self.executable.kernel(name), self.buffer()
        self.runtime.client.write(arguments, struct.pack(f"<{len(pointers)}Q", *pointers))
        defaults = {
            "header": aql.HSA_PACKET_TYPE_KERNEL_DISPATCH | 1 << 8 | 2 << 9 | 2 << 11,
            "setup": 1,
            "workgroup_size_x": group_size,
            "grid_size_x": groups * group_size,
            **dict.fromkeys(("workgroup_size_y", "workgroup_size_z"), 1),
            **dict.fromkeys(("grid_size_y", "grid_size_z"), 1),
            "private_segment_size": kernel.descriptor.private_segment_fixed_size,
            "kernel_object": kernel.address,
            "kernarg_address": arguments,
            "completion_signal": done.handle if done else 0,
        }
        return bytes(aql.hsa_kernel_dispatch_packet_t(**defaults | fields))

    def run(self, name, *pointers, **options):
        done = self.runtime.signals.create(1)
        self.queue.submit(self.packet(name, *pointers, done=done, **options))
        assert done.wait(Condition.EQ, 0, PATIENCE, give_up=lambda: self.queue.stopped), failures(
            self.runtime.client
        )

    def drain(self):
        """Returns once the queue has gone on past all that was submitted."""
        done = self.runtime.signals.create(1)
        barrier = aql.hsa_barrier_and_packet_t(
            header=aql.HSA_PACKET_TYPE_BARRIER_AND | 1 << 8, completion_signal=done.handle
        )
        self.queue.submit(bytes(barrier))
        assert done.wait(Condition.EQ, 0, PATIENCE)

    def error_from(self, name, *pointers, **options):
        self.queue.submit(self.packet(name, *pointers, **options))
        return self.errors.get(timeout=PATIENCE)
