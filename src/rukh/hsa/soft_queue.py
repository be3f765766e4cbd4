"""Queues whose packets no GPU reads: a program's own, and those that stand before a GPU's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, cast

from rukh.hsa.agent import Pool
from rukh.hsa.handlers import Handlers
from rukh.hsa.queue import INVALID_PACKET, ErrorCallback, Queue, QueueResources
from rukh.hsa.signal import Condition
from rukh.hsa.status import HsaError, Status, require
from rukh.kfd import abi, aql
from rukh.kfd.aql import PACKET_BYTES

_IDLE = (1 << 63) - 1  # the value of a proxy's doorbell when nothing has rung it


class SoftQueue:
    """A ring of invalid packets, and the `amd_queue_t` that describes it."""

    def __init__(self, shared: QueueResources, pool: Pool, fields: aql.amd_queue_t) -> None:
        """`fields` needs all but the ring's address."""
        self.size: int = fields.hsa_queue.size
        require(pool.host_accessible, "the host cannot reach the pool", Status.INVALID_REGION)
        # The description follows the ring, on a page of its own.
        ring_bytes = max(self.size * PACKET_BYTES, abi.PAGE_BYTES)
        self._memory = shared.memory
        self._allocation = shared.memory.allocate(pool, ring_bytes + abi.PAGE_BYTES)
        self.ring = fields.hsa_queue.base_address = self._allocation.address
        self.address = self.ring + ring_bytes
        page = INVALID_PACKET * 64
        for start in range(self.ring, self.address, len(page)):
            shared.client.write(start, page)
        shared.client.write(self.address, bytes(fields))

    def destroy(self) -> None:
        self._memory.free(self._allocation)


class Proxy(ABC):
    """Stands in for a GPU's queue, with a ring and a doorbell of its own.

    It owns `hardware`, to which nothing else may submit, and which has its other attributes. The
    doorbell is a plain signal, so a GPU can ring it too.
    """

    def __init__(
        self,
        shared: QueueResources,
        handlers: Handlers,
        create: Callable[[ErrorCallback | None], Queue],
        on_error: ErrorCallback | None,
    ) -> None:
        def report(_: Queue, error: HsaError) -> None:
            assert on_error
            on_error(cast(Queue, self), error)

        with ExitStack() as resources:
            afterwards = resources.enter_context(ExitStack())  # once the GPU cannot ring the bell
            self.hardware = create(report if on_error else None)
            resources.callback(self.hardware.destroy)
            self.bell = shared.signals.create(_IDLE)
            afterwards.callback(shared.signals.destroy, self.bell)
            fields = aql.amd_queue_t()
            shared.client.read_into(self.hardware.address, memoryview(fields))
            fields.hsa_queue.doorbell_signal = self.bell.handle
            front = SoftQueue(shared, self.hardware.agent.host.kernarg_pool, fields)
            afterwards.callback(front.destroy)
            self.address, self.ring = front.address, front.ring
            handlers.watch(self.bell, Condition.NE, _IDLE, self._answer)
            self._resources = resources.pop_all()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "hardware"), name)

    def _answer(self, _: int) -> bool:
        self.bell.store(_IDLE)
        self.resume()
        return True

    @abstractmethod
    def resume(self) -> None:
        """Passes packets on. It is called on the handlers' thread, even just after `destroy`."""

    def destroy(self) -> None:
        self._resources.close()
