"""Gives a short, hot kernel code that runs a whole workgroup at once: see `lower/whole.py`."""

import math
from collections.abc import Sequence
from typing import Any

from rukh.engine._native import ffi, lib
from rukh.engine.handlers import Handlers, Segment
from rukh.engine.jit import Library
from rukh.engine.listing import Key, Step
from rukh.engine.lower.functions import SYMBOL
from rukh.engine.lower.spreads import Strides
from rukh.engine.lower.whole import Whole, suits
from rukh.engine.program import Program, pointer
from rukh.isa.catalog import Flow

_LONGEST = 200  # instructions, past which starting the waves costs little beside them
_PACKED_ID_BITS = 10
_MOST_ITEMS = 1024  # the shape may have been read while another dispatch wrote it


def _strides(shape: Sequence[int], weights: Sequence[int]) -> Strides:
    """Of the sum of a work-item's ids, each times its weight."""
    bits = (size.bit_length() - 1 for size in shape)
    return tuple(w << bit for w, count in zip(weights, bits, strict=True) for bit in range(count))


def _ids(kernel: Any, shape: Sequence[int]) -> tuple[Strides, ...]:
    if kernel.packs_ids:
        return (_strides(shape, [1 << _PACKED_ID_BITS * axis for axis in range(3)]),)
    axes = range(kernel.id_dimensions)
    return tuple(_strides(shape, [int(other == axis) for other in range(3)]) for axis in axes)


def _loops(steps: Sequence[Step]) -> bool:
    return any(step.target and step.target.pc <= step.key.pc for step in steps)


class Wholes:
    """For one thread at a time."""

    def __init__(self, kernel: Any, first: Key, program: Program, handlers: Handlers) -> None:
        """`kernel` is a `rukh_kernel`."""
        self._kernel, self._first, self._program, self._handlers = kernel, first, program, handlers
        self._is_decided = False
        self._kept: tuple[Any, Library] | None = None

    def consider(self, compiled: Segment) -> None:
        """Waits until all that lanes do has been compiled, which shows that waves go that way."""
        self._is_decided |= any(version.few for version in compiled.versions)  # masks would waste
        if self._is_decided or self._handlers.checks:
            return
        stretch, start = self._program.places[self._first]
        steps, records = stretch.steps[start:], stretch.records + start
        last = steps[-1].bound
        if len(steps) > _LONGEST or not last or last.flow is not Flow.STOP or _loops(steps):
            self._is_decided = True
            return
        usages = [step.usage for step in steps]
        if all(each and (records[n].place or not each.uses_exec) for n, each in enumerate(usages)):
            self._is_decided = True
            self._compile(steps, records)

    def _compile(self, steps: list[Step], records: Any) -> None:
        kernel, shape = self._kernel, list(self._kernel.latest_shape)
        items, seeds = math.prod(shape), kernel.seeds[0 : kernel.seed_count]
        own = tuple(seed.slot for seed in seeds if seed.source >= lib.RUKH_FROM_WAVE_INDEX)
        numbers: dict[Key | None, int] = {step.key: n for n, step in enumerate(steps)}
        instructions = tuple(step.bound for step in steps if step.bound)
        targets = tuple(numbers.get(step.target) for step in steps)
        whole = Whole(instructions, targets, items, _ids(kernel, shape), own)
        if kernel.wave_size < items <= _MOST_ITEMS and items.bit_count() == 1 and suits(whole):
            library = self._handlers.for_whole(whole)
            entry = {"handler": pointer(library[SYMBOL]), "target": records}
            self._kept = ffi.new("rukh_whole *", {"entry": entry, "shape": shape}), library
            lib.rukh_fence()
            kernel.whole = self._kept[0]
