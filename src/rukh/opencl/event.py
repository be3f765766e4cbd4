"""Events: the state of a command, or of something that the program does itself."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rukh.opencl import cl
from rukh.opencl.errors import require
from rukh.opencl.platform import Context
from rukh.opencl.shared import Shared

if TYPE_CHECKING:
    from rukh.opencl.queue import CommandQueue


class Event(Shared):
    """Its status only falls: to zero when it is complete, or below that to an error's code."""

    def __init__(self, context: Context, queue: "CommandQueue | None", kind: int) -> None:
        super().__init__(queue or context)
        self.context, self.queue, self.kind = context, queue, kind
        self.status = cl.QUEUED if queue else cl.SUBMITTED
        self.times: list[int] = []  # when it was queued, submitted, started and ended
        self._platform = context.platform
        self._callbacks: list[tuple[int, Callable[[int], object]]] = []
        self._announced = False

    @property
    def ended(self) -> bool:
        return self.status <= cl.COMPLETE

    def refresh(self) -> int:
        """Its status, which otherwise may lag behind the GPU."""
        if self.queue and not self.ended:
            self.queue.settle()
        return self.status

    def when(self, status: int, callback: Callable[[int], object]) -> None:
        """Calls back with that status, or with an error, once the event has come so far."""
        self.refresh()
        with self._platform.lock:
            if self.status > status:
                self._callbacks.append((status, callback))
                if self.queue:
                    self.queue.attend(self)
                return
        callback(self.status if self.status < 0 else status)

    def advance(self, status: int) -> None:
        """Those who wait for its end are woken after its callbacks have run."""
        with self._platform.lock:
            require(not self.ended, cl.INVALID_OPERATION)
            self.status, due = status, []
            if self._callbacks:
                due = [entry for entry in self._callbacks if entry[0] >= status]
                self._callbacks = [entry for entry in self._callbacks if entry[0] < status]
                due.sort(key=lambda entry: -entry[0])
        if due:
            self.hold()  # a callback may release it
            for awaited, callback in due:
                callback(status if status < 0 else awaited)
            self.drop()
        if status <= cl.COMPLETE:
            with self._platform.lock:
                self._announced = True
                self._platform.settled.notify_all()

    def wait(self) -> int:
        """Gives the status that it ends with."""
        platform = self._platform
        if self.queue and not self.ended:
            self.queue.await_launch(self)
            self.queue.attend(self)
        with platform.lock:
            while not self._announced:
                require(not platform.closed, cl.OUT_OF_RESOURCES)
                platform.settled.wait()
        return self.status


def wait_for(events: Sequence[Event]) -> None:
    require(events)
    require(len({event.context for event in events}) == 1, cl.INVALID_CONTEXT)
    statuses = [event.wait() for event in events]
    require(not any(statuses), cl.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
