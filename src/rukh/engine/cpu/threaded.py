"""Tier 1: a kernel's instructions as records, each pointing to the handler for its form."""

import struct
import weakref
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Any

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.handlers import Handlers, excess_parameters
from rukh.engine.cpu.specialised import specialisation_of
from rukh.engine.kernel import Kernel
from rukh.engine.pointers import address_of
from rukh.ir.block import Unsupported

STRETCH_LENGTH = 255  # decoded at a time, so that a big kernel starts as soon as a small one

_RECORD_BYTES: int = ffi.sizeof("rukh_record")
_FILLED = struct.Struct(f"<QQQQII{lib.RUKH_PARAMETERS}I")  # the fields before the profile
_PADDING = (0,) * lib.RUKH_PARAMETERS
_GLOBAL_FORMATS = {"SMEM", "FLAT", "GLOBAL", "MUBUF", "MTBUF"}


def pointer(address: int) -> Any:
    return ffi.cast("void *", address)


def replace_plain(record: Any, handler: Any) -> None:
    if record.handler == record.plain:
        record.handler = handler
    record.plain = handler


@dataclass(eq=False)
class Stretch:
    """Consecutive instructions. One more record follows theirs, and leads to the next address."""

    insts: list[DecodedInstruction]
    records: Any


class ThreadedCode:
    """One kernel's records. Its kernel's lock guards it."""

    def __init__(self, kernel: Kernel, handlers: Handlers) -> None:
        self.kernel: Kernel = weakref.proxy(kernel)
        self.branch_targets: set[CodeAddress] = set()
        self.places: dict[CodeAddress, tuple[Stretch, int]] = {}
        self._handlers = handlers
        self._placeholders: dict[CodeAddress, Any] = {}
        self._waiting = defaultdict[CodeAddress, list[Any]](list)  # records that go there
        self._steps: dict[CodeAddress, Any] = {}  # a cancelled dispatch may still be in one
        self._sites = count()
        self._notes: list[Any] = []

    def placeholder(self, key: CodeAddress) -> Any:
        """A record that asks for the code to be decoded, and after that leads to it."""
        if key not in self._placeholders:
            stop = pointer(self._handlers.support["undecoded"])
            fields = {"handler": stop, "pc": key.pc, "mode": key.mode}
            self._placeholders[key] = ffi.new("rukh_record *", fields)
        return self._placeholders[key]

    def record(self, key: CodeAddress) -> Any:
        """The record of the instruction there, or None if that is not executable memory."""
        if key not in self.places:
            insts = self._decode_from(key)
            if not insts:
                return None
            self._add(insts)
        stretch, index = self.places[key]
        return stretch.records + index

    def compile_handler(self, key: CodeAddress) -> None:
        stretch, index = self.places[key]
        inst, record = stretch.insts[index], stretch.records + index
        handler, observer = self._handler_for_reached(inst), self._handlers.observer
        if observer and inst.usage:
            self._notes.append(observer.note(inst, self.kernel.decoded))
            record.note = self._notes[-1]
        replace_plain(record, pointer(handler))

    def single_step(self, key: CodeAddress) -> Any:
        """A record that runs the instruction's own handler, even if a segment has replaced it."""
        if (record := self.record(key)) is None:
            return self.placeholder(key)
        if self._handlers.observer and not record.note:
            self.compile_handler(key)
        plain = self._handler_for_reached(self.kernel.decoded.insts[key])
        handler = self._handlers.support["step"]
        fields = {"handler": pointer(handler), "plain": pointer(plain), "target": record}
        return self._steps.setdefault(key, ffi.new("rukh_record *", fields))

    def _handler_for_reached(self, inst: DecodedInstruction) -> int:
        handlers = self._handlers
        self.kernel.note_reached(inst)
        try:
            if inst.bound is None or (handlers.observer and not inst.usage):
                return handlers.support["illegal"]
            if handlers.policy.specialises_at_once and (found := specialisation_of(inst.bound)):
                return handlers.for_specialisation(found)
            return handlers.for_instruction(inst.bound)
        except Unsupported as error:
            inst.reason = str(error)
            return handlers.support["illegal"]

    def _decode_from(self, first: CodeAddress) -> list[DecodedInstruction]:
        insts: list[DecodedInstruction] = []
        key: CodeAddress | None = first
        while key and key not in self.places and len(insts) < STRETCH_LENGTH:
            if (inst := self.kernel.decoded.at(key)) is None:
                break
            insts.append(inst)
            key = inst.next
        return insts

    def _handler(self, inst: DecodedInstruction) -> int:
        support = self._handlers.support
        if inst.bound is None:
            return support["illegal"]
        policy = self._handlers.policy
        if not policy.starts_threaded:
            return support["hot"]
        is_special = self._handlers.observer or policy.specialises_at_once
        if is_special or excess_parameters(inst.bound) or self.kernel.must_be_noted(inst):
            return support["uncompiled"]
        return self._handlers.ready(inst.bound.form) or support["uncompiled"]

    def _add(self, insts: list[DecodedInstruction]) -> None:
        stretch = Stretch(insts, ffi.new("rukh_record[]", len(insts) + 1))
        memory, origin = ffi.buffer(stretch.records), address_of(stretch.records)
        for index, inst in enumerate(insts):
            handler, offset = self._handler(inst), index * _RECORD_BYTES
            parameters = (*(inst.bound.parameters if inst.bound else ()), *_PADDING)
            is_global = inst.instruction is not None and inst.instruction.format in _GLOBAL_FORMATS
            site = next(self._sites) % lib.RUKH_TLB_ENTRIES if is_global else 0
            fields = (handler, handler, origin + offset, *inst.address, site)
            _FILLED.pack_into(memory, offset, *fields, *parameters[: lib.RUKH_PARAMETERS])
            self.places[inst.address] = stretch, index

        last, link = insts[-1], stretch.records + len(insts)
        link.pc = last.address.pc + (last.instruction.size if last.instruction else 0)
        link.handler = pointer(self._handlers.support["link"])
        if last.next:
            link.mode = last.next.mode
            self._point(link, last.next)
        for index, inst in enumerate(insts):
            if inst.target:
                self.branch_targets.add(inst.target)
                self._point(stretch.records + index, inst.target)

        lib.rukh_fence()  # other threads may follow the links below at once
        for index, inst in enumerate(insts):
            if (placeholder := self._placeholders.get(inst.address)) is not None:
                for record in (placeholder, *self._waiting.pop(inst.address, ())):
                    record.target = stretch.records + index
                lib.rukh_fence()
                placeholder.handler = link.handler

    def _point(self, record: Any, key: CodeAddress) -> None:
        if key in self.places:
            record.target = self.record(key)
        else:
            record.target = self.placeholder(key)
            self._waiting[key].append(record)
