"""The wave's hardware registers, MODE above all, and the instructions that change it.

Code is translated once for each value of MODE, so an instruction that sets it is a jump.
"""

from rukh.isa import mode
from rukh.isa.catalog import Flow, general
from rukh.isa.decode.table import symbols
from rukh.isa.instruction import EXEC, FLAT_SCRATCH, M0
from rukh.isa.operands import Operands
from rukh.isa.semantics.control import jump, relative_target
from rukh.isa.semantics.traps import in_handler, set_status
from rukh.isa.trace import Clock, Unsupported
from rukh.isa.values import U32, U64, select, words

# Every wave reports the first die, compute unit and SIMD.
_WHEREABOUTS = ("HW_ID", "HW_ID1", "HW_ID2", "XCC_ID")
# Float exceptions are not recorded, and cannot be made to trap.
_EXCEPTIONS = ("TRAPSTS", "EXCP_FLAG_USER", "EXCP_FLAG_PRIV", "TRAP_CTRL")
_FLAT_SCRATCH = ("FLAT_SCR_LO", "FLAT_SCR_HI")


def _set_mode(i: Operands, field: int, value: U32) -> None:
    jump(i, i.next_pc, (value & field) | (i.mode.bits & ~field))


@general("s_round_mode", flow=Flow.INDIRECT)
def set_rounding(i: Operands) -> None:
    _set_mode(i, mode.ROUNDING, i.field("simm16"))


@general("s_denorm_mode", flow=Flow.INDIRECT)
def set_denormals(i: Operands) -> None:
    _set_mode(i, mode.DENORMALS, i.field("simm16") << mode.DENORMAL_SHIFT)


def _set_m0_field(i: Operands, start: int, width: int, value: U32) -> None:
    field = (1 << width) - 1 << start
    i.trace.write_scalar(U32(M0), (i.m0 & ~field) | ((value << start) & field))


def _indexes(i: Operands) -> bool:
    return bool(i.mode.bits & mode.GPR_INDEXING)


@general("s_set_gpr_idx_idx")
def set_index(i: Operands) -> None:
    _set_m0_field(i, 0, 8, i.uniform("src0", U32))


@general("s_set_gpr_idx_on", "s_set_gpr_idx_mode", flow=Flow.INDIRECT)
def choose_indexed_operands(i: Operands) -> None:
    turns_on = i.has("src0")
    if turns_on:
        if not _indexes(i) and i.mode.bits & mode.INDEXED:
            raise Unsupported("indexing registers between a fork and its join is not implemented")
        set_index(i)
    _set_m0_field(i, 12, 4, i.field("simm16"))
    field = mode.INDEXED | mode.GPR_INDEXING if turns_on or _indexes(i) else 0
    _set_mode(i, field, (i.field("simm16") << mode.INDEXED_SHIFT) | mode.GPR_INDEXING)


@general("s_set_gpr_idx_off", flow=Flow.INDIRECT)
def stop_indexing(i: Operands) -> None:
    _set_mode(i, mode.INDEXED | mode.GPR_INDEXING if _indexes(i) else 0, U32(0))


def _fork_depth(i: Operands) -> int:
    """The branch stack is in the first SGPRs: four for each fork, an exec and then an address."""
    if _indexes(i):
        raise Unsupported(f"{i.name} is not implemented while registers are indexed")
    return i.mode.bits >> mode.FORK_DEPTH_SHIFT


def _go(i: Operands, address: U64, lanes: U64, depth: U32) -> None:
    i.trace.write_bits(U32(EXEC), lanes)
    jump(i, address, depth << mode.FORK_DEPTH_SHIFT | (i.mode.bits & ~mode.INDEXED))


@general("s_cbranch_i_fork", "s_cbranch_g_fork", flow=Flow.INDIRECT)
def fork(i: Operands) -> None:
    """The side with fewer lanes goes first, and the other waits on the stack."""
    depth, everyone = _fork_depth(i), i.exec.to(U64)
    target = i.uniform("src1", U64) if i.has("src1") else relative_target(i)
    passing = everyone & i.uniform("src0" if i.has("src0") else "dst", U64)
    failing = everyone & ~passing
    splits = (passing != 0) & (failing != 0)
    branches = select(splits, passing.count_ones() <= failing.count_ones(), failing == 0)
    later = words(select(branches, failing, passing)) + words(select(branches, i.next_pc, target))
    for slot, word in enumerate(later, 4 * depth):
        i.trace.write_scalar(U32(slot), select(splits, word, i.trace.read_scalar(U32(slot))))
    lanes = select(branches, passing, failing)
    _go(i, select(branches, target, i.next_pc), lanes, splits.to(U32) + depth)


@general("s_cbranch_join", flow=Flow.INDIRECT)
def join(i: Operands) -> None:
    depth = _fork_depth(i)
    top = [i.trace.read_scalar(U32((depth - 1) % 8 * 4 + word)) for word in range(4)]
    done = i.uniform("src0", U32) == depth
    address = select(done, i.next_pc, U64.pack(*top[2:]))
    _go(i, address, select(done, i.exec.to(U64), U64.pack(*top[:2])), done.to(U32) + (depth - 1))


def _hardware_field(i: Operands) -> tuple[str, int, int]:
    """The register, first bit and bit mask that `simm16` names."""
    code = i.fixed("simm16")
    start, width = code >> 6 & 31, (code >> 11) + 1
    name = symbols(i.target, "hwreg").get(code & 63, str(code & 63))
    name = name.removeprefix("HW_REG_").removeprefix("WAVE_")
    return name, start, (1 << width) - 1 << start & 0xFFFFFFFF


def _private_mode_bits(i: Operands) -> int:
    """The bits of our MODE that the hardware's does not have."""
    if i.target.major >= 12:
        return mode.IN_TRAP_HANDLER | mode.DX10_CLAMP | mode.IEEE
    return mode.IN_TRAP_HANDLER | (mode.INDEXED if _indexes(i) else 0)


@general("s_getreg_b32", fixed=("simm16",), uses_mode=True)
def get_hardware_register(i: Operands) -> None:
    register, start, field = _hardware_field(i)
    target = i.target
    if register == "MODE":
        value = U32(i.mode.bits & ~_private_mode_bits(i))
    elif register == "SH_MEM_BASES":
        value = U32(target.lds_aperture >> 48 << 16 | target.scratch_aperture >> 48)
    elif register.startswith("SHADER_CYCLES"):
        low, high = i.trace.perform(Clock(), results=2)
        value = {"SHADER_CYCLES_LO": low, "SHADER_CYCLES_HI": high}.get(register, low & 0xFFFFF)
    elif register in _FLAT_SCRATCH and target.major == 10:
        value = i.trace.read_scalar(U32(FLAT_SCRATCH + _FLAT_SCRATCH.index(register)))
    elif register in _EXCEPTIONS + _WHEREABOUTS:
        value = U32(0)
    else:
        raise Unsupported(f"reading hardware register {register} is not implemented")
    i.set_uniform("dst", (value & field) >> start)


@general("s_setreg_b32", "s_setreg_imm32_b32", fixed=("simm16",), flow=Flow.INDIRECT)
def set_hardware_register(i: Operands) -> None:
    register, start, field = _hardware_field(i)
    value = (i.uniform("src0" if i.has("src0") else "dst", U32) << start) & field
    jump(i, i.next_pc)
    if register == "MODE":
        field &= ~_private_mode_bits(i)
        i.refuse_if((value ^ i.mode.bits) & (field & (mode.INDEXED | mode.GPR_INDEXING)) != 0)
        _set_mode(i, field, value)
    elif register in _FLAT_SCRATCH and i.target.major == 10:
        slot = U32(FLAT_SCRATCH + _FLAT_SCRATCH.index(register))
        i.trace.write_scalar(slot, value | (i.trace.read_scalar(slot) & ~field))
    elif register in ("STATUS", "STATE_PRIV") and in_handler(i):
        set_status(i, field, value)
    elif register in _EXCEPTIONS or (register == "IB_STS" and in_handler(i)):
        i.refuse_if(value != 0)
    elif register != "SCHED_MODE":  # which only says who looks after hazards
        raise Unsupported(f"writing hardware register {register} is not implemented")
