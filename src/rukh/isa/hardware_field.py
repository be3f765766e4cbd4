"""The field of a hardware register that `s_getreg_b32` or `s_setreg_b32` names."""

from typing import NamedTuple

from rukh.isa.decode.table import symbols
from rukh.targets import Target

# These say which die, compute unit, SIMD and slot a wave is in.
WHEREABOUTS = ("HW_ID", "HW_ID1", "HW_ID2", "XCC_ID")
# These record float exceptions.
EXCEPTION_FLAGS = ("TRAPSTS", "EXCP_FLAG_USER", "EXCP_FLAG_PRIV")


class HardwareField(NamedTuple):
    register: str  # its name with no prefix, or its number if it has none
    start: int
    mask: int  # of its bits in the register


def hardware_field(target: Target, simm16: int) -> HardwareField:
    number, start, width = simm16 & 63, simm16 >> 6 & 31, (simm16 >> 11) + 1
    name = symbols(target, "hwreg").get(number, str(number))
    name = name.removeprefix("HW_REG_").removeprefix("WAVE_")
    return HardwareField(name, start, (1 << width) - 1 << start & 0xFFFFFFFF)
