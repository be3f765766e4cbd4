"""Branches, calls, exec, the wave's mode, and what a wave asks of the machine around it."""

import operator
from collections.abc import Callable

from rukh.isa import mode
from rukh.isa.catalog import Flow, general
from rukh.isa.instruction import EXEC, FLAT_SCRATCH, M0
from rukh.isa.operands import Operands
from rukh.isa.trace import Branch, Clock, Event, Jump, Unsupported
from rukh.isa.values import I16, I64, U32, U64, Int, Mask, from_words, words


# Memory operations finish in order and at once, and there are no caches or pipelines to manage.
@general("s_nop", "v_nop", "s_clause", "s_delay_alu", "s_setprio", "s_wakeup", "v_pipeflush")
@general("s_waitcnt", "s_waitcnt_depctr", "s_wait_idle", "s_wait_alu", "s_version")
@general("s_waitcnt_vscnt", "s_waitcnt_vmcnt", "s_waitcnt_expcnt", "s_waitcnt_lgkmcnt")
@general("s_inst_prefetch", "s_set_inst_prefetch_distance", "s_icache_inv", "v_clrexcp")
@general("s_incperflevel", "s_decperflevel", "s_ttracedata", "s_ttracedata_imm")
@general("s_dcache_inv", "s_dcache_inv_vol", "s_dcache_wb", "s_dcache_wb_vol", "s_gl1_inv")
@general("buffer_wbinvl1", "buffer_wbinvl1_vol", "buffer_wbinvl1_sc", "buffer_wbl2", "buffer_inv")
@general("buffer_invl2", "buffer_gl0_inv", "buffer_gl1_inv", "ds_nop")
def nothing(i: Operands) -> None:
    pass


@general("s_endpgm", "s_endpgm_saved", "s_endpgm_ordered_ps_done", flow=Flow.STOP)
def end_program(i: Operands) -> None:
    i.trace.exit = Event.END


@general("s_barrier", flow=Flow.PAUSE)
def barrier(i: Operands) -> None:
    i.trace.exit = Event.BARRIER


@general("s_sleep", flow=Flow.PAUSE)
def sleep(i: Operands) -> None:
    i.trace.exit = Event.SLEEP


@general("s_trap", flow=Flow.PAUSE, fixed=("simm16",))
def trap(i: Operands) -> None:
    breakpoint_without_debugger = i.fixed("simm16") & 0xFF == 3
    i.trace.exit = None if breakpoint_without_debugger else Event.TRAP


@general("s_sendmsg", flow=Flow.PAUSE, fixed=("simm16",))
def send_message(i: Operands) -> None:
    message = i.fixed("simm16")
    deallocates_vgprs = message == 3 and i.target.major >= 11
    if message == 1:
        i.trace.write_scalar(U32(M0), i.m0)  # the scheduler reads it, so it is in use
        i.trace.exit = Event.INTERRUPT
    elif not deallocates_vgprs:
        raise Unsupported(f"message {message} is not implemented")


@general("s_memtime", "s_memrealtime")
def read_clock(i: Operands) -> None:
    i.set_uniform("dst", *i.trace.perform(Clock(), results=2))


@general("s_sendmsg_rtn_b32", "s_sendmsg_rtn_b64", fixed=("simm16",))
def ask(i: Operands) -> None:
    get_realtime = 131
    if i.fixed("simm16") != get_realtime:
        raise Unsupported(f"message {i.fixed('simm16')} is not implemented")
    i.set_uniform("dst", *i.trace.perform(Clock(), results=2)[: i.widths["dst"]])


@general("s_branch", flow=Flow.JUMP)
def branch(i: Operands) -> None:
    i.trace.exit = Branch(Mask(1).node)


def _define_branch(suffix: str, condition: Callable[[Operands], Mask]) -> None:
    @general(f"s_cbranch_{suffix}", flow=Flow.BRANCH)
    def branch_if(i: Operands) -> None:
        i.trace.exit = Branch(condition(i).node)


_define_branch("scc0", lambda i: ~i.scc)
_define_branch("scc1", lambda i: i.scc)
_define_branch("vccz", lambda i: i.vcc == 0)
_define_branch("vccnz", lambda i: i.vcc != 0)
_define_branch("execz", lambda i: i.exec == 0)
_define_branch("execnz", lambda i: i.exec != 0)
for _debugger in ("cdbgsys", "cdbguser", "cdbgsys_or_user", "cdbgsys_and_user"):
    _define_branch(_debugger, lambda i: Mask(0))


def _jump(i: Operands, address: U64, new_mode: U32 | None = None) -> None:
    i.trace.exit = Jump(address.node, (U32(i.mode.bits) if new_mode is None else new_mode).node)


@general("s_getpc_b64")
def get_pc(i: Operands) -> None:
    i.set_uniform("dst", i.next_pc)


@general("s_setpc_b64", "s_swappc_b64", flow=Flow.INDIRECT)
def jump_to_register(i: Operands) -> None:
    _jump(i, i.uniform("src0", U64) & -4)
    if i.has("dst"):
        get_pc(i)


@general("s_call_b64", flow=Flow.INDIRECT)
def call(i: Operands) -> None:
    _jump(i, i.next_pc + (from_words(I16, [i.field("simm16")]).to(I64) * 4).bitcast(U64))
    get_pc(i)


def _define_exec_update(update: Callable[[Int, Int], Int], *names: str) -> None:
    """`update` takes the source and exec. `saveexec` returns the old exec, `wrexec` the new."""
    kinds = [f"{kind}_b{bits}" for kind in ("saveexec", "wrexec") for bits in (32, 64)]

    @general(*(f"s_{name}_{kind}" for name in names for kind in kinds))
    def update_exec(i: Operands) -> None:
        kind: type[Int] = U64 if i.name.endswith("64") else U32
        halves = range(kind.type.bits // 32)
        old = from_words(kind, [i.trace.read_scalar(U32(EXEC + half)) for half in halves])
        new = update(i.uniform("src0", kind), old)
        i.set_uniform("dst", old if "saveexec" in i.name else new)
        for half, word in enumerate(words(new)):
            i.trace.write_scalar(U32(EXEC + half), word)
        i.scc = new != 0


_define_exec_update(operator.and_, "and")
_define_exec_update(operator.or_, "or")
_define_exec_update(operator.xor, "xor")
_define_exec_update(lambda a, b: ~(a & b), "nand")
_define_exec_update(lambda a, b: ~(a | b), "nor")
_define_exec_update(lambda a, b: ~(a ^ b), "xnor")
_define_exec_update(lambda a, b: ~a & b, "andn1", "and_not0")
_define_exec_update(lambda a, b: a & ~b, "andn2", "and_not1")
_define_exec_update(lambda a, b: ~a | b, "orn1", "or_not0")
_define_exec_update(lambda a, b: a | ~b, "orn2", "or_not1")


def _set_mode(i: Operands, field: int, value: U32) -> None:
    _jump(i, i.next_pc, (value & field) | (i.mode.bits & ~field))


@general("s_round_mode", flow=Flow.INDIRECT)
def set_rounding(i: Operands) -> None:
    _set_mode(i, mode.ROUNDING, i.field("simm16"))


@general("s_denorm_mode", flow=Flow.INDIRECT)
def set_denormals(i: Operands) -> None:
    _set_mode(i, mode.DENORMALS, i.field("simm16") << mode.DENORMAL_SHIFT)


def _set_m0_field(i: Operands, start: int, width: int, value: U32) -> None:
    field = (1 << width) - 1 << start
    i.trace.write_scalar(U32(M0), (i.m0 & ~field) | ((value << start) & field))


@general("s_set_gpr_idx_idx")
def set_index(i: Operands) -> None:
    _set_m0_field(i, 0, 8, i.uniform("src0", U32))


@general("s_set_gpr_idx_on", "s_set_gpr_idx_mode", flow=Flow.INDIRECT)
def choose_indexed_operands(i: Operands) -> None:
    turns_on = i.has("src0")
    if turns_on:
        set_index(i)
    _set_m0_field(i, 12, 4, i.field("simm16"))
    field = mode.INDEXED | (mode.GPR_INDEXING if turns_on else 0)
    _set_mode(i, field, (i.field("simm16") << mode.INDEXED_SHIFT) | mode.GPR_INDEXING)


@general("s_set_gpr_idx_off", flow=Flow.INDIRECT)
def stop_indexing(i: Operands) -> None:
    _set_mode(i, mode.INDEXED | mode.GPR_INDEXING, U32(0))


_MODE, _TRAPSTS, _MEMORY_BASES, _FLAT_SCRATCH_LO, _FLAT_SCRATCH_HI, _CYCLES = 1, 3, 15, 20, 21, 29


def _hardware_field(i: Operands) -> tuple[int, int, int]:
    """The register, first bit and bit mask that `simm16` names."""
    code = i.fixed("simm16")
    start, width = code >> 6 & 31, (code >> 11) + 1
    return code & 63, start, (1 << width) - 1 << start & 0xFFFFFFFF


@general("s_getreg_b32", fixed=("simm16",), uses_mode=True)
def get_hardware_register(i: Operands) -> None:
    register, start, field = _hardware_field(i)
    target = i.target
    # Which compute unit, SIMD and die: every wave reports the first.
    whereabouts = (23, 24) if target.major >= 10 else (4, 20)
    if register == _MODE:
        value = U32(i.mode.bits & ~mode.INDEXED)
    elif register == _MEMORY_BASES:
        value = U32(target.lds_aperture >> 48 << 16 | target.scratch_aperture >> 48)
    elif register == _CYCLES:
        value = i.trace.perform(Clock(), results=2)[0] & 0xFFFFF
    elif register == _TRAPSTS or register in whereabouts:
        value = U32(0)
    else:
        raise Unsupported(f"hardware register {register} is not implemented")
    i.set_uniform("dst", (value & field) >> start)


@general("s_setreg_b32", "s_setreg_imm32_b32", fixed=("simm16",), flow=Flow.INDIRECT)
def set_hardware_register(i: Operands) -> None:
    register, start, field = _hardware_field(i)
    value = i.uniform("src0" if i.has("src0") else "dst", U32) << start
    if register == _MODE:
        _set_mode(i, field & ~(mode.INDEXED | mode.GPR_INDEXING), value)
    elif register in (_FLAT_SCRATCH_LO, _FLAT_SCRATCH_HI) and i.target.major == 10:
        i.trace.write_scalar(U32(FLAT_SCRATCH + register - _FLAT_SCRATCH_LO), value)
        _jump(i, i.next_pc)
    else:
        raise Unsupported(f"hardware register {register} is not implemented")
