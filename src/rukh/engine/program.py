"""Tier 1: a kernel's instructions as records, each pointing to the handler for its form."""

import struct
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Any

from rukh.engine._native import ffi, lib
from rukh.engine.checks.facts import facts_of
from rukh.engine.handlers import Handlers, excess_parameters
from rukh.engine.listing import Key, Listing, Step
from rukh.engine.notices import Notices
from rukh.engine.shapes import Shape, shape_of
from rukh.isa.trace import Unsupported

STRETCH_LENGTH = 255  # decoded at a time, so that a big kernel starts as soon as a small one

_RECORD_BYTES: int = ffi.sizeof("rukh_record")
_FILLED = struct.Struct(f"<QQQQII{lib.RUKH_PARAMETERS}I")  # the fields before the profile
_WORTH_LOADING, _WORTH_COMPILING = 8, 200  # samples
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

    steps: list[Step]
    records: Any


class Program:
    def __init__(
        self, listing: Listing, handlers: Handlers, threaded: bool, notices: Notices
    ) -> None:
        """Unless it is `threaded`, each record asks to be compiled when a wave reaches it."""
        self.listing = listing
        self.branch_targets: set[Key] = set()
        self.places: dict[Key, tuple[Stretch, int]] = {}
        self.approximate: set[str] = set()  # the names of those that a wave has reached
        self._handlers, self._threaded, self._notices = handlers, threaded, notices
        self._placeholders: dict[Key, Any] = {}
        self._waiting: defaultdict[Key, list[Any]] = defaultdict(list)  # records that go there
        self._sites = count()
        self._facts: list[Any] = []

    def placeholder(self, key: Key) -> Any:
        """A record that asks for the code to be decoded, and after that leads to it."""
        if key not in self._placeholders:
            stop = pointer(self._handlers.support["undecoded"])
            fields = {"handler": stop, "pc": key.pc, "mode": key.mode}
            self._placeholders[key] = ffi.new("rukh_record *", fields)
        return self._placeholders[key]

    def record(self, key: Key) -> Any:
        """The record of the instruction there, or None if that is not executable memory."""
        if key not in self.places:
            steps = self._steps_from(key)
            if not steps:
                return None
            self._add(steps)
        stretch, index = self.places[key]
        return stretch.records + index

    def note_reached(self, step: Step) -> None:
        """Records or says how an instruction that is about to run may be unlike a card's."""
        if step.bound:
            self.approximate.update(step.bound.approximate)
            self._notices.say(step.bound.doubt)

    def compile_handler(self, key: Key) -> None:
        stretch, index = self.places[key]
        step, record = stretch.steps[index], stretch.records + index
        assert step.bound is not None
        self.note_reached(step)
        try:
            handler = self._handlers.for_instruction(step.bound)
        except Unsupported as error:
            step.reason, handler = str(error), self._handlers.support["illegal"]
        if self._handlers.checks and step.usage:
            self._facts.append(facts_of(step, self.listing))
            record.facts = self._facts[-1]
        elif self._handlers.checks:
            handler = self._handlers.support["illegal"]
        replace_plain(record, pointer(handler))

    def use_shapes(self) -> None:
        """Gives instructions the handlers of their shapes, where the profile says that it pays."""
        alike = defaultdict[Shape, list[Any]](list)
        for stretch, index in self.places.values():
            bound, record = stretch.steps[index].bound, stretch.records + index
            if bound and not record.place and (shape := shape_of(bound)):
                alike[shape].append(record)
        for shape, records in alike.items():
            heat = sum(record.heat for record in records)
            handler = self._handlers.ready(shape) if heat >= _WORTH_LOADING else None
            if heat >= _WORTH_COMPILING:
                handler = self._handlers.for_shape(shape)
            if handler and (general := self._handlers.ready(shape.form)):
                for record in records:
                    if record.plain == pointer(general):  # so it has been reached, if that matters
                        replace_plain(record, pointer(handler))

    def _steps_from(self, first: Key) -> list[Step]:
        steps: list[Step] = []
        key: Key | None = first
        while key and key not in self.places and len(steps) < STRETCH_LENGTH:
            if (step := self.listing.step(key)) is None:
                break
            steps.append(step)
            key = step.next
        return steps

    def _handler(self, step: Step) -> int:
        support = self._handlers.support
        if step.bound is None:
            return support["illegal"]
        if not self._threaded:
            return support["hot"]
        if self._handlers.checks:  # its facts are worked out only if a wave reaches it
            return support["uncompiled"]
        if not self.approximate.issuperset(step.bound.approximate):  # so that reaching it is noted
            return support["uncompiled"]
        if excess_parameters(step.bound) or self._notices.is_due(step.bound.doubt):
            return support["uncompiled"]
        return self._handlers.ready(step.bound.form) or support["uncompiled"]

    def _add(self, steps: list[Step]) -> None:
        stretch = Stretch(steps, ffi.new("rukh_record[]", len(steps) + 1))
        memory, origin = ffi.buffer(stretch.records), int(ffi.cast("uintptr_t", stretch.records))
        for index, step in enumerate(steps):
            handler, offset = self._handler(step), index * _RECORD_BYTES
            parameters = (*(step.bound.parameters if step.bound else ()), *_PADDING)
            is_global = step.instruction is not None and step.instruction.format in _GLOBAL_FORMATS
            site = next(self._sites) % lib.RUKH_WINDOWS if is_global else 0
            fields = (handler, handler, origin + offset, *step.key, site)
            _FILLED.pack_into(memory, offset, *fields, *parameters[: lib.RUKH_PARAMETERS])
            self.places[step.key] = stretch, index

        last, link = steps[-1], stretch.records + len(steps)
        link.pc = last.key.pc + (last.instruction.size if last.instruction else 0)
        link.handler = pointer(self._handlers.support["link"])
        if last.next:
            self._point(link, last.next)
        for index, step in enumerate(steps):
            if step.target:
                self.branch_targets.add(step.target)
                self._point(stretch.records + index, step.target)

        lib.rukh_fence()  # other threads may follow the links below at once
        for index, step in enumerate(steps):
            if (placeholder := self._placeholders.get(step.key)) is not None:
                for record in (placeholder, *self._waiting.pop(step.key, ())):
                    record.target = stretch.records + index
                lib.rukh_fence()
                placeholder.handler = link.handler

    def _point(self, record: Any, key: Key) -> None:
        if key in self.places:
            record.target = self.record(key)
        else:
            record.target = self.placeholder(key)
            self._waiting[key].append(record)
