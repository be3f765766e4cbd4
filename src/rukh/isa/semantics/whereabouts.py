"""The hardware registers that say which die, compute unit, SIMD and slot a wave is in.

Their fields are those of SQ_WAVE_HW_ID* in Linux's `gc_*_sh_mask.h`. A unit's waves go round its
four SIMDs, and a process's queues round the four pipes of the first compute micro-engine.
"""

from rukh.ir.block import Placement
from rukh.ir.placement import ARRAY, DIE, ENGINE, NUMBER
from rukh.ir.values import U32
from rukh.isa.operands import Operands
from rukh.isa.semantics.traps import doorbell

_MICRO_ENGINE = 1
_VMID = 8  # the first that Linux gives to compute processes


def whereabouts(i: Operands, register: str) -> U32:
    """HW_ID, HW_ID1, HW_ID2 or XCC_ID."""
    unit, within = i.ir.perform(Placement(), results=2)
    number, array, engine = (unit.field(*field) for field in (NUMBER, ARRAY, ENGINE))
    simd, slot, group = within.field(0, 2), within.field(2, 6), within.field(8, 8)
    pipe, queue = doorbell().field(0, 2), doorbell().field(2, 3)
    if register == "XCC_ID":
        return unit.field(*DIE)
    if register == "HW_ID1":
        return slot & 31 | simd << 8 | number << 10 | array << 16 | engine << 18
    if register == "HW_ID2":
        return queue | pipe << 4 | (group & 31) << 16 | _MICRO_ENGINE << 8 | _VMID << 24
    place = slot & 15 | simd << 4 | pipe << 6 | number << 8 | array << 12 | engine << 13
    return place | (group & 15) << 16 | queue << 24 | _VMID << 20 | _MICRO_ENGINE << 30
