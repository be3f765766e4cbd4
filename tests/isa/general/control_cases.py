"""Branches, exec, the wave's mode, and the instructions that change nothing."""

import numpy as np

from tests.isa.general.harness import case, span

MODE = "hwreg(1, 0, 8)"  # the rounding and the subnormals, which start as 0xF0
# s20 becomes 1 unless the instruction before this goes to label 1.
SKIPPED = "s_mov_b32 s20, 1\n1:"
FORGET = "s_mov_b64 s[22:23], 0\ns_mov_b64 s[24:25], 0"

WITHOUT_EFFECT = {
    "s_waitcnt_(vs|vm|exp|lgkm)cnt": "null, 0",
    "s_(nop|clause|delay_alu|setprio|version|sleep|(in|de)cperflevel|ttracedata_imm)": "1",
    "s_wait(cnt|cnt_depctr|_alu|_event|_[a-z_]+cnt)": "0",
    "s_(inst_prefetch|set_inst_prefetch_distance)": "1",
    "s_(wakeup|wait_idle|icache_inv|ttracedata|gl1_inv|barrier|dcache_(inv|wb)(_vol)?)": "",
    "(buffer|global)_(wb|inv|gl).*|v_(nop|pipeflush|clrexcp)|ds_nop": "",
    "s_dcache_discard(_x2)?": "s[16:17], 0",
    "s_atc_probe": "1, s[16:17], 0",
    "s_atc_probe_buffer": "1, s[16:19], 0",
    "s_prefetch_(inst|data)": "s[16:17], 0, s20, 1",
    "s_prefetch_(inst|data)_pc_rel": "0, s20, 1",
    "s_buffer_prefetch_data": "s[16:19], 0, s20, 1",
    "s_sethalt": "0",
    "s_sleep_var": "s20",
    "s_trap": "3",  # a breakpoint, and there is no debugger
}


def define_without_effect(pattern, operands):
    @case(pattern)
    def changes_nothing(wave, name, *_):
        yield f"{name} {operands}\n{SKIPPED}"
        wave.s[20] = 1


for _pattern, _operands in WITHOUT_EFFECT.items():
    define_without_effect(_pattern, _operands)


@case("s_sendmsg")
def interrupt(wave, name):
    wave["m0"] = 0
    yield f"{name} sendmsg(MSG_INTERRUPT)\n{SKIPPED}"
    wave.s[20] = 1


@case("s_barrier_(signal|signal_isfirst|wait)")
def split_barrier_of_one_wave(wave, name, verb):
    wave["scc"] = 0
    yield f"s_barrier_{verb.replace('wait', 'signal')} -1\ns_barrier_wait -1"
    wave["scc"] = "isfirst" in verb


@case("s_endpgm.*")
def end(wave, name):
    """The state is never written back."""
    yield f"s_mov_b32 s20, 1\n{name}"


@case("s_mem(real)?time", "s_sendmsg_rtn_b(32|64)")
def clock(wave, name, bits):
    """It advances."""
    message = ", sendmsg(MSG_RTN_GET_REALTIME)" * ("sendmsg" in name)
    first, second = (f"{name} {span('s', n, 1 if bits == '32' else 2)}{message}" for n in (22, 24))
    yield f"""
        {first}
        s_mov_b32 s20, 100000
        1: {second}
        s_waitcnt lgkmcnt(0)
        s_sub_u32 s20, s20, 1
        s_cbranch_scc1 2f
        s_cmp_eq_u32 s22, s24
        s_cbranch_scc1 1b
        s_sub_u32 s20, s24, s22
        s_cmp_gt_i32 s20, 0
        s_mov_b32 s20, 0
        2: {FORGET}"""
    wave.s[22:26], wave.s[20], wave["scc"] = 0, 0, 1


@case("s_branch")
def branch(wave, name):
    yield f"{name} 1f\n{SKIPPED}"


@case(r"s_cbranch_(scc|vcc|exec)(0|1|z|nz)")
def branch_both_ways(wave, name, register, test):
    clear = "s_cmp_eq_u32 0, 1"
    if register != "scc":
        clear = f"s_mov_b{wave.size} {wave.setting.mask(register)}, 0"
    wave[register] = 1 if register == "scc" else 1 << wave.size - 1
    yield f"{name} 2f\ns_mov_b32 s21, 1\n2: {clear}\n{name} 1f\n{SKIPPED}"
    wave[register] = 0
    wave.s[21 if test in ("0", "z") else 20] = 1


@case("s_cbranch_cdbg.*")
def branch_for_a_debugger(wave, name):
    yield f"{name} 1f\n{SKIPPED}"
    wave.s[20] = 1


def address_of_label(pair):
    low, high = f"s{pair}", f"s{pair + 1}"
    get = f"s_getpc_b64 s[{pair}:{pair + 1}]"
    return f"{get}\n3: s_add_u32 {low}, {low}, 1f - 3b\ns_addc_u32 {high}, {high}, 0"


@case("s_getpc_b64", "s_setpc_b64")
def jump(wave, name):
    yield f"{address_of_label(22)}\ns_setpc_b64 s[22:23]\n{SKIPPED} {FORGET}"
    wave.s[22:26], wave["scc"] = 0, 0


@case("s_swappc_b64", "s_call_b64")
def call_and_return(wave, name):
    yield f"""
        {address_of_label(22)}
        {name} s[24:25], {"1f" if "call" in name else "s[22:23]"}
        s_mov_b32 s21, s20
        s_branch 2f
        1: s_mov_b32 s20, 7
        s_setpc_b64 s[24:25]
        2: {FORGET}"""
    wave.s[20:22], wave.s[22:26], wave["scc"] = 7, 0, 0


LOGIC = {
    "and": lambda s, e: s & e,
    "or": lambda s, e: s | e,
    "xor": lambda s, e: s ^ e,
    "nand": lambda s, e: ~(s & e),
    "nor": lambda s, e: ~(s | e),
    "xnor": lambda s, e: ~(s ^ e),
    **dict.fromkeys(("andn1", "and_not0"), lambda s, e: ~s & e),
    **dict.fromkeys(("andn2", "and_not1"), lambda s, e: s & ~e),
    **dict.fromkeys(("orn1", "or_not0"), lambda s, e: ~s | e),
    **dict.fromkeys(("orn2", "or_not1"), lambda s, e: s | ~e),
}


@case(r"s_(\w+)_(save|wr)exec_b(\d+)")
def update_exec(wave, name, logic, kind, bits):
    words, ones = int(bits) // 32, 2 ** int(bits) - 1
    beyond = "s_mov_b32 exec_hi, 0\n" * (wave.size == 32)  # which a narrow wave does not use
    yield f"{beyond}{name} {span('s', 22, words)}, {span('s', 20, words)}"
    old = wave["exec"] & ones
    new = LOGIC[logic](wave.scalar(20, words), old) & ones
    wave.set_scalar(22, old if kind == "save" else new, words)
    wave["exec"], wave["scc"] = (wave["exec"] & ~ones | new) & wave.everyone, new != 0


@case("s_(getreg|setreg|setreg_imm32)_b32", "s_(round|denorm)_mode")
def set_and_get_mode(wave, name, verb):
    text, mode = {
        "getreg": ("", 0xF0),
        "setreg": ("s_mov_b32 s21, 0xF5\ns_setreg_b32 hwreg(1, 2, 4), s21", 0xD4),
        "setreg_imm32": ("s_setreg_imm32_b32 hwreg(1, 1, 2), 3", 0xF6),
        "round": ("s_round_mode 9", 0xF9),
        "denorm": ("s_denorm_mode 6", 0x60),
    }[verb]
    yield f"{text}\ns_getreg_b32 s21, {MODE}\ns_setreg_imm32_b32 {MODE}, 0xF0"
    wave.s[21] = mode


@case("s_set_gpr_idx_.*")
def index_registers(wave, name):
    wave["m0"], wave.s[20:22] = 0, (2, 3)
    yield """
        s_set_gpr_idx_on s20, gpr_idx(SRC0)
        v_mov_b32 v16, v8
        s_set_gpr_idx_mode gpr_idx(DST)
        s_set_gpr_idx_idx s21
        v_mov_b32 v17, v8
        s_set_gpr_idx_off
        v_mov_b32 v18, v8"""
    for destination, source in (16, 10), (20, 8), (18, 8):
        wave.write(destination, wave.v[source])
    wave["m0"] = 0x8003


@case("s_setvskip")
def skip_vector_instructions(wave, name, skips=True):
    """Scalar instructions still run, and MODE shows the bit."""
    wave.describe()
    wave.s[20:22], wave.v[8] = (1 << 5 if skips else ~(1 << 5) % 2**32, 32 + 5), 4 * wave.lanes
    yield f"""
        {name} s20, s21
        v_mov_b32 v20, 1
        v_writelane_b32 v21, s20, 0
        ds_write_b32 v8, v12
        buffer_store_dword v12, v8, s[16:19], 0 offen
        s_getreg_b32 s22, hwreg(HW_REG_MODE, 20, 12)
        {name} 0, 0
        v_mov_b32 v22, 2"""
    wave.s[22] = skips << 8
    wave.write(22, 2)
    if not skips:
        wave.write(20, 1)
        wave.v[21, 0] = wave.s[20]
        for memory in wave.lds, wave.memory:
            memory.view(np.uint32)[wave.active_lanes] = wave.v[12, wave.active]


@case("s_cbranch_(?:(i|g)_fork|join)")
def fork_and_join(wave, name, kind, passing=None):
    """Each side notes the exec that it ran under, and the smaller must run first."""
    passing = wave.scalar(20) if passing is None else passing
    wave.set_scalar(20, passing)
    wave.s[26:31] = 0
    fork = "s_cbranch_i_fork s[20:21], 1f"
    if kind == "g":
        fork = f"{address_of_label(22)}\ns_cbranch_g_fork s[20:21], s[22:23]"
    yield f"""
        s_getreg_b32 s24, hwreg(1, 29, 3)
        {fork}
        s_mov_b64 s[26:27], exec
        s_mov_b32 s30, 0
        s_branch 2f
        1: s_mov_b64 s[28:29], exec
        s_mov_b32 s30, 1
        2: s_cbranch_join s24
        s_mov_b64 s[0:1], 0
        s_and_b64 s[2:3], s[2:3], 0
        {FORGET}"""
    sides = [wave["exec"] & ~passing, wave["exec"] & passing]
    wave.set_scalar(26, sides[0] | sides[1] << 64, words=4)
    last = int(sides[0].bit_count() < sides[1].bit_count()) if all(sides) else int(not sides[0])
    wave["exec"], wave["scc"], wave.s[30], wave.s[22:26], wave.s[:4] = sides[last], 0, last, 0, 0
