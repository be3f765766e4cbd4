"""Instructions for GCN and CDNA, in the form that `recogniser.py` takes, to be tried in pairs.

Whatever can matter in a first instruction is in v0, a0, s0, vcc, exec or m0, and each second one
uses one of those in one way. Registers from 40 up are never shared.
"""

import re

GCN = ("gfx600", "gfx700", "gfx803", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950")

# By name: the first target that has it, and the instruction.
FIRSTS = {
    "move": ("gfx600", "v0 = V_MOV_B32_e32 0"),
    "transcendental": ("gfx600", "v0 = V_RCP_F32_e32 v40"),
    "read_lane": ("gfx600", "s0 = V_READFIRSTLANE_B32 v40"),
    "compare": ("gfx600", "V_CMP_EQ_U32_e32 0, v40, implicit-def $vcc"),
    "compare_into_exec": ("gfx600", "s[40:41] = V_CMPX_EQ_U32_e64 0, v40, implicit-def $exec"),
    "scalar_move": ("gfx600", "s0 = S_MOV_B32 0"),
    "set_m0": ("gfx600", "$m0 = S_MOV_B32 0"),
    "set_mode": ("gfx600", "S_SETREG_B32 s40, 1, implicit-def $mode, implicit $mode"),
    "set_trapsts": ("gfx600", "S_SETREG_B32 s40, 3, implicit-def $mode, implicit $mode"),
    "wide_store": ("gfx600", "BUFFER_STORE_DWORDX4_OFFSET v[0:3], s[40:43], 0, 0, 0, 0"),
    "wide_store_at": ("gfx600", "BUFFER_STORE_DWORDX4_OFFSET v[0:3], s[40:43], s44, 0, 0, 0"),
    "narrow_store": ("gfx600", "BUFFER_STORE_DWORDX2_OFFSET v[0:1], s[40:43], 0, 0, 0, 0"),
    "flat_store": ("gfx700", "FLAT_STORE_DWORDX3 v[40:41], v[0:2], 0, 0, implicit $flat_scr"),
    "sdwa_high": ("gfx803", "v0 = V_MOV_B32_sdwa 0, v40, 0, 5, 0, 6"),
    "sdwa_whole": ("gfx803", "v0 = V_MOV_B32_sdwa 0, v40, 0, 6, 0, 5"),
    "op_sel_high": ("gfx906", "v0 = V_ADD_I16_e64 8, v40, 0, v41, 0, 0"),
    "packed": ("gfx906", "v0 = V_PK_ADD_U16 8, v40, 8, v41, 0, 0, 0, 0, 0"),
    "dot": ("gfx906", "v0 = V_DOT4_I32_I8 8, v40, 8, v41, 8, v42, 0, 0, 0"),
    "read_agpr": ("gfx908", "v0 = V_ACCVGPR_READ_B32_e64 a40"),
    "write_agpr": ("gfx908", "a0 = V_ACCVGPR_WRITE_B32_e64 v40"),
}
SECONDS = {
    "read": ("gfx600", "v50 = V_MOV_B32_e32 v0"),
    "overwrite": ("gfx600", "v0 = V_MOV_B32_e32 1"),
    "transcendental": ("gfx600", "v50 = V_SQRT_F32_e32 v0"),
    "constant": ("gfx600", "v50 = V_MOV_B32_e32 s0"),
    "vcc_as_constant": ("gfx600", "v50 = V_MOV_B32_e32 $vcc_lo"),
    "exec_as_constant": ("gfx600", "v50 = V_MOV_B32_e32 $exec_lo"),
    "mask": ("gfx600", "v50 = V_CNDMASK_B32_e32 0, v51, implicit $vcc"),
    "carry": ("gfx600", "v50 = V_ADDC_U32_e32 0, v51, implicit-def $vcc, implicit $vcc"),
    "div_fmas": ("gfx600", "v50 = V_DIV_FMAS_F32_e64 0, v51, 0, v52, 0, v53, 0, 0, implicit $vcc"),
    "fma_f64": ("gfx600", "v[50:51] = V_FMA_F64_e64 0, v[52:53], 0, v[52:53], 0, v[52:53], 0, 0"),
    "select_lane": ("gfx600", "s50 = V_READLANE_B32 v50, s0"),
    "write_lane": ("gfx600", "v50 = V_WRITELANE_B32 0, s0, v50"),
    "read_lane": ("gfx600", "s50 = V_READFIRSTLANE_B32 v0"),
    "get_mode": ("gfx600", "s50 = S_GETREG_B32 1, implicit $mode"),
    "set_mode": ("gfx600", "S_SETREG_B32 s50, 1, implicit-def $mode, implicit $mode"),
    "return_from_trap": ("gfx600", "S_RFE_B64 s[50:51]"),
    "message": ("gfx600", "S_SENDMSG 1, implicit $exec, implicit $m0"),
    "relative_move": ("gfx600", "s50 = S_MOVRELS_B32 s51, implicit $m0"),
    "scalar_load": ("gfx600", "s50 = S_LOAD_DWORD_IMM s[0:1], 0, 0"),
    "scalar_buffer_load": ("gfx600", "s50 = S_BUFFER_LOAD_DWORD_IMM s[0:3], 0, 0"),
    "descriptor": ("gfx600", "v50 = BUFFER_LOAD_DWORD_OFFSET s[0:3], 0, 0, 0, 0"),
    "store": ("gfx600", "BUFFER_STORE_DWORD_OFFSET v0, s[52:55], 0, 0, 0, 0"),
    "load": ("gfx600", "v0 = BUFFER_LOAD_DWORD_OFFSET s[52:55], 0, 0, 0, 0"),
    "buffer_to_lds": ("gfx600", "BUFFER_LOAD_DWORD_LDS_OFFSET s[52:55], 0, 0, 0, 0, implicit $m0"),
    "global_to_lds": ("gfx906", "GLOBAL_LOAD_LDS_DWORD v[50:51], 0, 0, implicit $m0"),
    "lds_store": ("gfx906", "DS_WRITE_B32_gfx9 v50, v0, 0, 0"),
    "add_tid": ("gfx906", "v50 = DS_READ_ADDTID_B32 0, 0, implicit $m0"),
    "dpp": ("gfx803", "v50 = V_AND_B32_dpp v50, v0, v51, 1, 15, 15, 0"),
    "dpp_src1": ("gfx803", "v50 = V_AND_B32_dpp v50, v51, v0, 1, 15, 15, 0"),
    "dpp_old": ("gfx803", "v0 = V_AND_B32_dpp v0, v50, v51, 1, 15, 15, 0"),
    "dot_addend": ("gfx906", "v50 = V_DOT4_I32_I8 8, v51, 8, v52, 8, v0, 0, 0, 0"),
    "dot_factor": ("gfx906", "v50 = V_DOT4_I32_I8 8, v0, 8, v52, 8, v53, 0, 0, 0"),
    "read_agpr": ("gfx908", "v50 = V_ACCVGPR_READ_B32_e64 a0"),
    "write_agpr": ("gfx908", "a0 = V_ACCVGPR_WRITE_B32_e64 v50"),
    "copy_to_agpr": ("gfx908", "a50 = V_ACCVGPR_WRITE_B32_e64 v0"),
    "swap": ("gfx950", "v0, v50 = V_PERMLANE32_SWAP_B32_e32 v0, v50"),
}
# By LLVM's name: the first target, and the registers of the result and of each factor.
PRODUCTS = {
    "F32_4X4X1F32": ("gfx908", 4, 1),
    "F32_16X16X4F32": ("gfx908", 4, 1),
    "F32_32X32X2F32": ("gfx908", 16, 1),
    "F32_4X4X4F16": ("gfx908", 4, 2),
    "F32_16X16X4F16": ("gfx908", 16, 2),
    "F32_16X16X16F16": ("gfx908", 4, 2),
    "F32_32X32X4F16": ("gfx908", 32, 2),
    "F32_32X32X8F16": ("gfx908", 16, 2),
    "F64_4X4X4F64": ("gfx90a", 2, 2),
    "F64_16X16X4F64": ("gfx90a", 8, 2),
    "I32_16X16X32I8": ("gfx942", 4, 2),
    "F32_32X32X16_FP8_FP8": ("gfx942", 16, 2),
    "F32_16X16X32_F16": ("gfx950", 4, 4),
    "F32_32X32X16_BF16": ("gfx950", 16, 4),
}
SECOND_PRODUCTS = ("F32_16X16X4F32", "F32_16X16X16F16", "F32_32X32X8F16", "F64_4X4X4F64")

# Where docs/hazards.md departs from LLVM. DPP treats its other operands as any instruction does,
# and the pairs whose names match these patterns need nothing.
_LIKE = {"dpp_src1": "read", "dpp_old": "overwrite"}
_SAFE = [
    ("compare", "mask|carry"),
    ("compare_into_exec", "descriptor|store|load|buffer_to_lds|global_to_lds"),
    ("set_m0", "buffer_to_lds"),
    ("packed", "read|overwrite|transcendental|dot_.*"),
    ("write_agpr", "write_agpr"),
]


def span(file, first, count):
    return f"{file}[{first}:{first + count - 1}]"


def mfma(name, target, result, factor, addend):
    """With the first register of each. CDNA1 keeps sums in AGPRs."""
    _, sums, factors = PRODUCTS[name]
    file, form = ("a", "") if target == "gfx908" else ("v", "_vgprcd")
    sources = span("v", factor, factors), span("v", 60, factors), span(file, addend, sums)
    operands = ", ".join(sources)
    return f"early-clobber {span(file, result, sums)} = V_MFMA_{name}{form}_e64 {operands}, 0, 0, 0"


def instructions(target):
    """The firsts and the seconds that the target has, by name."""

    def available(table):
        return {name: it[1] for name, it in table.items() if GCN.index(it[0]) <= GCN.index(target)}

    firsts, seconds = available(FIRSTS), available(SECONDS)
    for name in available(PRODUCTS):
        firsts[f"result_of_{name}"] = mfma(name, target, 0, 56, 64)
        firsts[f"addend_of_{name}"] = mfma(name, target, 64, 56, 0)
        if name in SECOND_PRODUCTS:
            seconds[f"addend_of_{name}"] = mfma(name, target, 128, 56, 0)
            seconds[f"factor_of_{name}"] = mfma(name, target, 128, 0, 160)
    return firsts, seconds


def expected(first, second, by_llvm, target):
    """The wait states that a pair needs, given those that LLVM puts in each."""
    if second in _LIKE and first != "compare_into_exec":
        second = _LIKE[second]
    if first == "wide_store_at":  # LLVM 22 waits for none, and later versions for one fewer
        return max(by_llvm["wide_store", second] - 1, 0)
    safe = _SAFE if target == "gfx908" else [*_SAFE, ("packed", "copy_to_agpr")]
    is_safe = any(re.fullmatch(one, first) and re.fullmatch(two, second) for one, two in safe)
    return 0 if is_safe else by_llvm[first, second]
