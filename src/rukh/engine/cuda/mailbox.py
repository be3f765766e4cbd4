"""Answers what a running wave asks of the host, and records its faults."""

import traceback
from typing import Any

from rukh.engine.cuda._native import ffi, lib
from rukh.engine.cuda.abi import WARP, Kind, Request
from rukh.engine.cuda.kernel import CudaKernel
from rukh.engine.fault import Outcome
from rukh.ir.block import Space
from rukh.ir.locations import members
from rukh.memory.space import Permission, Unmapped

_OUTSIDE = {Space.LDS: Outcome.LDS_FAULT, Space.SCRATCH: Outcome.SCRATCH_FAULT}


class Question:
    """What is in the mailbox of a `rukh_stream`."""

    def __init__(self, kernel: CudaKernel, stream: Any) -> None:
        self._kernel, self._stream = kernel, stream
        self._mailbox, self._dispatch = stream.mailbox, stream.awaited

    def answer(self) -> None:
        try:
            outcome = self._serve(Kind.unpack(self._mailbox.kind))
        except Exception:  # the wave must have an answer, or it would wait for ever
            self._kernel.failure = traceback.format_exc()
            outcome = self._fail(Outcome.ENGINE_ERROR)
        lib.rukh_cuda_answer(self._kernel.space.engine.native.pointer, self._stream, outcome)

    def _serve(self, kind: Kind) -> Outcome:
        first, dispatch = self._mailbox.slots[0], self._dispatch
        if kind.request < Request.INTERRUPT:
            return self._serve_accesses(kind)
        if kind.request > Request.INTERRUPT:
            active = int.from_bytes(ffi.buffer(first.data, 8), "little")
            return self._stop_at(kind.request, first.address, next(members(active), 0))
        if dispatch.interrupt:
            dispatch.interrupt(dispatch, first.address)
        return Outcome.COMPLETED

    def _serve_accesses(self, kind: Kind) -> Outcome:
        for thread, slot in enumerate(self._mailbox.slots):
            if slot.length and not self._access(kind, slot):
                needed = Permission.READ if kind.request is Request.LOAD else Permission.WRITE
                where = {"address": slot.address, "bytes": kind.size, "permission": needed}
                outcome = _OUTSIDE.get(kind.space, Outcome.MEMORY_FAULT)
                return self._fail(outcome, lane=WARP * kind.half + thread, **where)
        return Outcome.COMPLETED

    def _access(self, kind: Kind, slot: Any) -> bool:
        if kind.space is not Space.GLOBAL:
            return False
        data, space = ffi.buffer(slot.data), self._kernel.space
        try:
            if kind.request is Request.LOAD:
                data[: slot.length] = space.read(slot.address, slot.length)
            elif kind.request is Request.STORE:
                space.write(slot.address, data[: slot.length])
            elif kind.request is Request.LOCATE:
                data[:8] = space.locate(slot.address, slot.length).to_bytes(8, "little")
            else:
                old = space.exchange(slot.address, slot.length, *memoryview(data[:]).cast("Q"))
                data[:8] = old.to_bytes(8, "little")
        except Unmapped:
            return False
        return True

    def _stop_at(self, request: Request, address: int, lane: int) -> Outcome:
        kernel = self._kernel
        if request is Request.TRAP:
            return self._fail(Outcome.TRAP, lane=lane)
        if request is Request.JUMP and not kernel.space.read_some(address, 4, Permission.EXECUTE):
            fetch = {"address": address, "bytes": 4, "permission": Permission.EXECUTE}
            return self._fail(Outcome.MEMORY_FAULT, pc=address, lane=lane, **fetch)
        if request is Request.JUMP:
            kernel.failure = (
                f"the cuda engine did not foresee a jump to {address:#x}; use the cpu engine"
            )
        return self._fail(Outcome.ILLEGAL_INSTRUCTION, lane=lane)

    def _fail(self, outcome: Outcome, **fields: int) -> Outcome:
        mailbox = self._mailbox
        pc = self._kernel.entry + mailbox.site
        self._dispatch.fault = {
            "pc": pc,
            "group": list(mailbox.group),
            "wave": mailbox.wave,
        } | fields
        return outcome
