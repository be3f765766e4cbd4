"""Hardware failures on request, delivered as Linux's driver delivers real ones."""

from __future__ import annotations

import errno
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING
from weakref import WeakSet

from rukh.errors import RukhError
from rukh.kfd.local import failure, require
from rukh.vgpu.resources.tracer import Activity, Tracer

if TYPE_CHECKING:
    from rukh.vgpu.resources.process_device import ProcessDevice

_TEXT = re.compile(r"\s*(\w+)\s*:\s*(\w+)\s*=\s*([0-9]{1,18})\s*")


class Failure(StrEnum):
    RESET = "reset"
    ECC = "ecc"
    OUT_OF_MEMORY = "oom"


class Trigger(StrEnum):
    DISPATCH = "dispatch"
    ALLOCATION = "allocation"  # of VRAM


@dataclass(frozen=True)
class Injection:
    failure: Failure
    trigger: Trigger
    count: int  # 1 is the next

    @classmethod
    def of(cls, kind: object, trigger: str, count: object) -> Injection:
        kind, trigger = str(kind).lower(), trigger.lower()
        if kind not in set(Failure):
            raise RukhError(f"cannot inject {kind!r}; give one of {', '.join(Failure)}")
        if trigger not in set(Trigger):
            raise RukhError(f"cannot count {trigger!r}; give one of {', '.join(Trigger)}")
        if not isinstance(count, int) or count < 1:
            raise RukhError(f"the {trigger} to fail at is a number from 1 up, not {count!r}")
        return cls(Failure(kind), Trigger(trigger), count)

    @classmethod
    def parse(cls, text: str) -> Injection:
        if not (match := _TEXT.fullmatch(text)):
            raise RukhError(
                f"cannot inject {text!r}; write it like reset:dispatch=3 or oom:allocation=1"
            )
        return cls.of(match[1], match[2], int(match[3]))

    def __str__(self) -> str:
        return f"{self.failure}:{self.trigger}={self.count}"


@dataclass(frozen=True)
class Injected(Activity):
    injection: Injection


class Injector:
    """Counts a machine's dispatches and allocations, and makes those fail that are due."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._lock = threading.Lock()
        self._devices: WeakSet[ProcessDevice] = WeakSet()
        self.counts = Counter[Trigger]()  # dispatches are counted only while one is awaited
        self._pending: list[tuple[int, Injection]] = []  # each with the count at which it is due
        self._is_full = False
        self._refused: tuple[int, int] | None = None  # the latest allocation's pid and size

    def attach(self, device: ProcessDevice) -> None:
        with self._lock:
            self._devices.add(device)

    def inject(self, injection: Injection) -> None:
        """Schedules a failure. Its count runs from now, over all processes and GPUs."""
        with self._lock:
            self._pending.append((self.counts[injection.trigger] + injection.count, injection))
            self._arm()

    def pending(self) -> list[Injection]:
        return [injection for _, injection in self._pending]

    def before_dispatch(self, device: ProcessDevice) -> None:
        if self.tracer.hooks.before_dispatch:
            with self._lock:
                self._count(Trigger.DISPATCH, device)

    def before_allocation(self, device: ProcessDevice, size: int) -> None:
        """Raises ENOMEM when due, and again if a runtime frees its caches and retries."""
        with self._lock:
            is_retry, self._refused = self._refused == (device.pid, size), None
            require(not is_retry, errno.ENOMEM)
            self._count(Trigger.ALLOCATION, device)
            if self._is_full:
                self._is_full, self._refused = False, (device.pid, size)
                raise failure(errno.ENOMEM)

    def _arm(self) -> None:
        triggers = {injection.trigger for injection in self.pending()}
        self.tracer.hooks.before_dispatch = Trigger.DISPATCH in triggers

    def _count(self, trigger: Trigger, device: ProcessDevice) -> None:
        self.counts[trigger] += 1
        for due, injection in list(self._pending):
            if injection.trigger is trigger and due == self.counts[trigger]:
                self._pending.remove((due, injection))
                self._arm()
                now = time.monotonic_ns()
                self.tracer.tell(Injected(device.pid, device.gpu.node_id, now, now, injection))
                if injection.failure is Failure.OUT_OF_MEMORY:
                    self._is_full = True
                else:
                    device.smi.publish_reset(device.gpu.gpu_id)
                    for victim in [each for each in self._devices if each.gpu is device.gpu]:
                        victim.reset(loses_memory=True, is_ecc=injection.failure is Failure.ECC)
