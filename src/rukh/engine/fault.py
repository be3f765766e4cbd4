"""How a dispatch ended."""

from dataclasses import dataclass, field
from enum import IntEnum

from rukh.engine._native import lib
from rukh.memory.space import Permission


class Outcome(IntEnum):
    COMPLETED = lib.RUKH_COMPLETED
    CANCELLED = lib.RUKH_CANCELLED
    MEMORY_FAULT = lib.RUKH_MEMORY_FAULT
    LDS_FAULT = lib.RUKH_LDS_FAULT
    SCRATCH_FAULT = lib.RUKH_SCRATCH_FAULT
    ILLEGAL_INSTRUCTION = lib.RUKH_ILLEGAL_INSTRUCTION
    TRAP = lib.RUKH_TRAP
    DEADLOCK = lib.RUKH_DEADLOCK
    ENGINE_ERROR = lib.RUKH_ENGINE_ERROR


@dataclass(frozen=True)
class Registers:
    """A wave's, as little-endian words. Those of the lanes go register by register."""

    wave_size: int
    mode: int
    scalars: bytes  # numbered as in `rukh.ir.locations`
    vectors: bytes
    accumulators: bytes
    is_exact: bool  # compiled code stores a register late, or never if nothing will read it


@dataclass(frozen=True)
class Fault:
    outcome: Outcome
    pc: int
    address: int  # global; or an offset into LDS, or into the lane's scratch
    bytes: int
    permission: Permission  # what the access needed
    group: tuple[int, int, int]
    wave: int
    lane: int
    code: int  # a trap's number
    instruction: str  # as assembly, if it decodes
    reason: str  # why it is illegal, or what went wrong in the engine
    exceptions: int = 0  # what a trap's handler reported, as the driver's mask
    registers: Registers | None = field(default=None, repr=False, compare=False)
