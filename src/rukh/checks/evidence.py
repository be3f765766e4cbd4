"""What the checks find, in terms of addresses. Layers above put it into words."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from rukh.checks._native import ffi, lib


class Kind(IntEnum):
    """With what the `other` side is, where there is one."""

    OUT_OF_BOUNDS = lib.RUKH_OUT_OF_BOUNDS
    USE_AFTER_FREE = lib.RUKH_USE_AFTER_FREE
    READ_ONLY = lib.RUKH_READ_ONLY
    PCIE_ATOMIC = lib.RUKH_PCIE_ATOMIC
    UNWRITTEN_BRANCH = lib.RUKH_UNWRITTEN_BRANCH  # the load that brought the value
    UNWRITTEN_ADDRESS = lib.RUKH_UNWRITTEN_ADDRESS  # the same
    UNWRITTEN_OUTPUT = lib.RUKH_UNWRITTEN_OUTPUT  # the same
    RACE = lib.RUKH_RACE  # the earlier access
    RACE_IN_FLIGHT = lib.RUKH_RACE_IN_FLIGHT  # the same
    RACE_BETWEEN_LAUNCHES = lib.RUKH_RACE_BETWEEN_LAUNCHES  # the other launch's access
    RACES_UNCHECKED = lib.RUKH_RACES_UNCHECKED
    MISSING_WAIT = lib.RUKH_MISSING_WAIT  # the load
    BARRIER_MISMATCH = lib.RUKH_BARRIER_MISMATCH  # a wave at another barrier
    DEADLOCK_SPINNING = lib.RUKH_DEADLOCK_SPINNING
    DEADLOCK_AT_BARRIER = lib.RUKH_DEADLOCK_AT_BARRIER
    MISSING_NOP = lib.RUKH_MISSING_NOP  # the instruction that it follows too soon
    MISSING_WORKAROUND = lib.RUKH_MISSING_WORKAROUND  # the same
    NAN = lib.RUKH_NAN  # the store
    INFINITY = lib.RUKH_INFINITY  # the same
    LEAK = -1  # which no native check finds


class Memory(IntEnum):
    GLOBAL = lib.RUKH_IN_GLOBAL
    LDS = lib.RUKH_IN_LDS
    SCRATCH = lib.RUKH_IN_SCRATCH
    REGISTER = lib.RUKH_IN_REGISTER


class Verb(IntEnum):
    READS = lib.RUKH_READS
    WRITES = lib.RUKH_WRITES
    UPDATES = lib.RUKH_UPDATES  # atomically


@dataclass(frozen=True)
class Side:
    pc: int
    group: tuple[int, int, int]
    wave: int
    lane: int
    verb: Verb

    @classmethod
    def of(cls, side: Any) -> Self:
        return cls(side.pc, tuple(side.group), side.wave, side.lane, Verb(side.verb))


@dataclass(frozen=True)
class Evidence:
    """The first finding of its kind between its instructions, and how many there were."""

    kind: Kind
    kernel_object: int  # the address of the kernel's descriptor
    here: Side
    other: Side | None
    memory: Memory  # that was accessed; for an unwritten value, that it came from
    address: int  # global; an offset into LDS or the lane's scratch; or a register's location
    bytes: int
    start: int  # of the allocation that the address is in or just past
    size: int  # of that allocation, or of the LDS or scratch
    count: int
    launch: int = 0  # its number
    other_launch: int = 0  # if `other` is in another; its pc and group are then as C has them
    text: str = ""  # what a hazard is

    @classmethod
    def of(cls, found: Any) -> Self:
        other = Side.of(found.other) if found.other.pc or found.other_launch else None
        place = Memory(found.memory), found.address, found.bytes, found.start, found.size
        more = found.count, found.launch, found.other_launch, ffi.string(found.text).decode()
        return cls(Kind(found.kind), found.kernel, Side.of(found.here), other, *place, *more)
