"""The uses of instructions that run, but for which a card may give another result.

The run that meets one says so, once. Each text is a sentence with no capital and no full stop.
docs/coverage.md lists them.
"""

import re

from rukh.isa import catalog, mode
from rukh.isa.hardware_field import EXCEPTION_FLAGS, hardware_field
from rukh.isa.instruction import Instruction, Kind
from rukh.isa.mode import WaveContext

_FLOAT_FLAGS = 0x7F
# Approximate instructions for which nothing says whether MODE's rounding applies.
_OF_UNKNOWN_ROUNDING = ("v_div_fmas_", "v_dot2", "v_dot4_f32_", "v_cvt_scalef32_")
# Those with a 16-bit float result for which nothing says whether MODE.FP16_OVFL applies.
_OF_UNKNOWN_OVERFLOW = ("v_wmma_f16_", "v_swmmac_f16_", "v_cvt_pk_bf16_", "v_cvt_sr_bf16_")
# Those that the manuals' table of indexed operands leaves out, and that are unlike the rest.
_OF_UNKNOWN_INDEXING = ("v_mfma_", "v_smfmac_", "v_swap_", "v_movrel", "v_permlane")
_OF_RDNA4 = re.compile(r"v_wmma_\w+x16_|v_swmmac_\w+x32_|v_\w+mma\w+_iu4")


def _of_reading_a_register(instruction: Instruction, context: WaveContext) -> str:
    register, _, mask = hardware_field(context.target, instruction.fields["simm16"])
    if register in EXCEPTION_FLAGS and mask & _FLOAT_FLAGS:
        return f"a wave reads {register}, in which no float exception is ever recorded"
    return ""


def _is_modelled(name: str, context: WaveContext) -> bool:
    meaning = catalog.find(name, context.target)
    return bool(meaning and meaning.has_exact_numbers(context.target, context.exact))


def _of_a_vector_instruction(instruction: Instruction, context: WaveContext) -> str:
    name, bits = instruction.name, context.mode
    if bits & mode.EXCEPTION_TRAPS and context.target.has_exception_traps_in_mode:
        return "a wave asks for float exceptions to trap, and none ever does"
    if context.target.has_vgpr_banks and _OF_RDNA4.match(name):
        return (
            f"{name} runs as on gfx1200: LLVM assembles it for this target, but a card may lack it"
        )
    is_float = "f16" in name or "f32" in name or "f64" in name
    if bits & (mode.ROUNDING | mode.FP16_OVERFLOW) and _is_modelled(name, context):
        bits &= ~(mode.ROUNDING | mode.FP16_OVERFLOW)
    if bits & mode.ROUNDING and is_float and name.startswith(_OF_UNKNOWN_ROUNDING):
        return f"{name} rounds to nearest, though MODE asks for another direction"
    if bits & mode.FP16_OVERFLOW and name.startswith(_OF_UNKNOWN_OVERFLOW):
        return f"{name} overflows to infinity, though MODE.FP16_OVFL is set"
    # AITER's FP4 GEMM walks through its accumulators with an indexed v_accvgpr_read_b32.
    if bits & mode.GPR_INDEXING and name != "v_accvgpr_read_b32":
        kinds = {operand.kind for operand in instruction.operands.values()}
        if Kind.ACCUMULATOR in kinds or name.startswith(_OF_UNKNOWN_INDEXING):
            return f"{name} has its registers indexed by M0, as other vector instructions do"
    return ""


def doubt_of(instruction: Instruction, context: WaveContext) -> str:
    """What Rukh does here that a card may not, or an empty string."""
    if context.mode & mode.IN_TRAP_HANDLER:  # the runtime's code, which users cannot change
        return ""
    if instruction.name.startswith("v_"):
        return _of_a_vector_instruction(instruction, context)
    if instruction.name == "s_getreg_b32":
        return _of_reading_a_register(instruction, context)
    if instruction.name == "global_load_tr_b64" and context.wave_size == 64:
        return "global_load_tr_b64 takes its rows from the same lanes as in wave32"
    if instruction.format == "SCRATCH" and not context.has_flat_scratch:
        return "a kernel that cannot have set flat_scratch reaches its scratch all the same"
    return ""
