"""Answers what running waves ask of the host, and records their faults."""

import threading
import traceback
from ctypes import sizeof
from typing import Any

from rukh.engine.cuda.abi import CONTROL_BYTES, WARP, Kind, Mailbox, Request, Slot, State
from rukh.engine.cuda.driver import Card
from rukh.engine.cuda.kernel import CudaKernel
from rukh.engine.fault import Outcome
from rukh.ir.block import Space
from rukh.ir.locations import members
from rukh.ir.ops import Type
from rukh.ir.simplify import signed
from rukh.memory.space import Permission, Unmapped

_OUTSIDE = {Space.LDS: Outcome.LDS_FAULT, Space.SCRATCH: Outcome.SCRATCH_FAULT}


class LaunchSlot:
    """What one dispatch at a time needs on the card."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self.stream = card.new_stream()
        self.control = card.allocate(CONTROL_BYTES)
        self.mailbox_address = card.new_page(sizeof(Mailbox))
        self._mailbox = Mailbox.from_address(self.mailbox_address)
        self._mailbox.state = State.IDLE
        self._lock = threading.RLock()
        self._running: tuple[CudaKernel, Any] | None = None
        self.is_stopped = False

    def begin(self, kernel: CudaKernel, dispatch: Any) -> None:
        self._running = kernel, dispatch

    def end(self) -> None:
        with self._lock:
            self._running = None
            if self.is_stopped:
                self.is_stopped = False
                self._card.write(self.control, bytes(CONTROL_BYTES))

    def cancel(self) -> None:
        with self._lock:
            if self._running and not self.is_stopped:
                self.is_stopped, self._running[1].outcome = True, Outcome.CANCELLED
                self._card.write(self.control, b"\1")

    def answer(self) -> bool:
        """True if a wave had asked."""
        with self._lock:
            if not self._running or self._mailbox.state != State.ASKED:
                return False
            kernel, dispatch = self._running
            try:
                if not self.is_stopped:
                    self._serve(kernel, dispatch)
            except Exception:  # the wave must have an answer, or it would wait for ever
                kernel.failure = traceback.format_exc()
                self._fail(Outcome.ENGINE_ERROR)
            self._mailbox.state = State.REFUSED if self.is_stopped else State.ANSWERED
            return True

    def _serve(self, kernel: CudaKernel, dispatch: Any) -> None:
        kind, first = Kind.unpack(self._mailbox.kind), self._mailbox.slots[0]
        if kind.request is Request.INTERRUPT:
            if dispatch.interrupt:
                dispatch.interrupt(dispatch, first.address)
        elif kind.request > Request.INTERRUPT:
            active = int.from_bytes(first.data[:8], "little")
            self._stop_at(kernel, kind.request, first.address, next(members(active), 0))
        else:
            self._serve_accesses(kernel, kind)

    def _serve_accesses(self, kernel: CudaKernel, kind: Kind) -> None:
        for thread, slot in enumerate(self._mailbox.slots):
            if slot.length and not self._access(kernel, kind, slot):
                needed = Permission.READ if kind.request is Request.LOAD else Permission.WRITE
                where = {"address": slot.address, "bytes": kind.size, "permission": needed}
                outcome = _OUTSIDE.get(kind.space, Outcome.MEMORY_FAULT)
                self._fail(outcome, lane=WARP * kind.half + thread, **where)
                return

    @staticmethod
    def _access(kernel: CudaKernel, kind: Kind, slot: Slot) -> bool:
        if kind.space is not Space.GLOBAL:
            return False
        data, space = bytes(slot.data), kernel.space
        try:
            if kind.request is Request.LOAD:
                slot.data[: slot.length] = space.read(slot.address, slot.length)
            elif kind.request is Request.STORE:
                space.write(slot.address, data[: slot.length])
            else:
                old = space.exchange(slot.address, slot.length, *memoryview(data).cast("Q"))
                slot.data[:8] = old.to_bytes(8, "little")
        except Unmapped:
            return False
        return True

    def _stop_at(self, kernel: CudaKernel, request: Request, address: int, lane: int) -> None:
        if request is Request.TRAP:
            self._fail(Outcome.TRAP, lane=lane)
        elif request is Request.JUMP and not kernel.space.read_some(address, 4, Permission.EXECUTE):
            fetch = {"address": address, "bytes": 4, "permission": Permission.EXECUTE}
            self._fail(Outcome.MEMORY_FAULT, pc=address, lane=lane, **fetch)
        else:
            if request is Request.JUMP:
                kernel.failure = (
                    f"the cuda engine did not foresee a jump to {address:#x}; use the cpu engine"
                )
            self._fail(Outcome.ILLEGAL_INSTRUCTION, lane=lane)

    def _fail(self, outcome: Outcome, **fields: int) -> None:
        assert self._running is not None
        (kernel, dispatch), mailbox = self._running, self._mailbox
        pc = kernel.entry + signed(mailbox.site, Type.I32)
        place = {"pc": pc, "group": mailbox.group[:3], "wave": mailbox.wave}
        self.is_stopped, dispatch.outcome, dispatch.fault = True, outcome, place | fields
