"""The queues that a program knows by their addresses, through HSA's API."""

import threading
from collections.abc import Callable

from rukh.hsa.agent import GpuAgent
from rukh.hsa.queue import Queue
from rukh.hsa.soft_queue import Proxy, SoftQueue
from rukh.hsa.status import HsaError, Status


class QueueTable:
    """Any thread may use it. A `Queue` in it may be a proxy for one."""

    def __init__(self) -> None:
        self.queues: dict[int, Queue] = {}
        self.soft_queues: dict[int, SoftQueue] = {}
        self._lock = threading.RLock()
        self._cooperative: dict[GpuAgent, list[Queue]] = {}  # one queue, once for each user

    def find(self, address: int) -> Queue:
        if queue := self.queues.get(address):
            return queue
        raise HsaError(f"there is no queue at {address:#x}", Status.INVALID_QUEUE)

    def share_cooperative(self, gpu: GpuAgent, create: Callable[[], Queue]) -> Queue:
        """The GPU's one cooperative queue, which its first user creates."""
        with self._lock:
            users = self._cooperative.setdefault(gpu, [])
            users.append(users[0] if users else create())
            return users[0]

    def release(self, address: int) -> Queue | None:
        """Ends one use of a queue. After the last, gives the queue for the caller to destroy."""
        with self._lock:
            queue = self.find(address)
            users = self._cooperative.get(queue.agent, [])
            if queue in users:
                users.pop()
            return None if queue in users else self.queues.pop(address)

    def public_address(self, hardware: int) -> int:
        """The address by which the program knows a GPU's queue, which may be behind proxies."""
        for address, queue in list(self.queues.items()):
            while isinstance(queue, Proxy):
                queue = queue.hardware
            if queue.address == hardware:
                return address
        return hardware
