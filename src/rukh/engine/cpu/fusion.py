"""Finds whether a kernel's workgroups can each run as one wave: see `lower/fused.py`."""

import math
from collections.abc import Sequence
from typing import Any

from rukh.analysis.affine import Strides
from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower.fused import FusedGroup, suits
from rukh.isa.catalog import Flow

_LONGEST = 200  # instructions, past which starting the waves costs little beside them
_PACKED_ID_BITS = 10
_MOST_ITEMS = 1024  # the shape may have been read while another dispatch wrote it


def _strides(shape: Sequence[int], weights: Sequence[int]) -> Strides:
    """Of the sum of a work-item's ids, each times its weight."""
    bits = (size.bit_length() - 1 for size in shape)
    return tuple(w << bit for w, count in zip(weights, bits, strict=True) for bit in range(count))


def _ids(startup: Any, shape: Sequence[int]) -> tuple[Strides, ...]:
    if startup.packs_ids:
        return (_strides(shape, [1 << _PACKED_ID_BITS * axis for axis in range(3)]),)
    axes = range(startup.id_dimensions)
    return tuple(_strides(shape, [int(other == axis) for other in range(3)]) for axis in axes)


def is_short_and_straight(insts: Sequence[DecodedInstruction]) -> bool:
    """Whether the instructions are few, have no loop, and end the wave."""
    last = insts[-1].bound
    if len(insts) > _LONGEST or not last or last.flow is not Flow.STOP:
        return False
    return not any(inst.target and inst.target.pc <= inst.address.pc for inst in insts)


def fused_group(
    insts: Sequence[DecodedInstruction], startup: Any, shape: Sequence[int]
) -> FusedGroup | None:
    """None if the kernel or the workgroup's shape does not suit. `startup` is a `rukh_startup`."""
    items, initialisers = math.prod(shape), startup.initialisers[0 : startup.initialiser_count]
    if not startup.wave_size < items <= _MOST_ITEMS or items.bit_count() != 1:
        return None
    own = tuple(each.slot for each in initialisers if each.source >= lib.RUKH_FROM_WAVE_INDEX)
    numbers: dict[CodeAddress | None, int] = {inst.address: n for n, inst in enumerate(insts)}
    instructions = tuple(inst.bound for inst in insts if inst.bound)
    targets = tuple(numbers.get(inst.target) for inst in insts)
    group = FusedGroup(instructions, targets, items, _ids(startup, shape), own)
    return group if suits(group) else None
