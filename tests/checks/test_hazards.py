"""The `hazard` check, against LLVM's hazard recogniser and the figures of AMD's manuals."""

import random
from itertools import product
from pathlib import Path

import pytest

from rukh.settings import Check
from tests.checks.pairs import FIRSTS, GCN, expected, instructions
from tests.checks.recogniser import is_padding, padded, wait_states
from tests.support.static import flawed_pairs, flaws_by_function, flaws_of_each
from tests.support.toolchain import compile_hip, compile_opencl

BENCH = Path(__file__).parents[2] / "bench"
LOOK_BACK = 19  # wait states, beyond which LLVM sees nothing
RDNA = [
    *(("gfx1010", 32), ("gfx1030", 32), ("gfx1100", 32), ("gfx1100", 64)),
    *(("gfx1151", 32), ("gfx1151", 64), ("gfx1201", 32), ("gfx1201", 64)),
]


def slow_but(quick, cases):
    return [
        pytest.param(*case, marks=() if case[0] in quick else pytest.mark.conformance)
        for case in cases
    ]


def hazards(bodies, target, **how):
    return flaws_of_each(["\n".join(lines) for lines in bodies], target, Check.HAZARD, **how)


@pytest.mark.parametrize("target", slow_but(("gfx908", "gfx950"), zip(GCN)))
def test_wait_states_of_every_pair(target):
    firsts, seconds = instructions(target)
    pairs = list(product(firsts, seconds))
    fixed = padded([(firsts[first], seconds[second]) for first, second in pairs], target)
    bare = hazards([(lines[0], lines[-1]) for lines in fixed], target)
    by_llvm = dict(zip(pairs, map(wait_states, fixed), strict=True))
    needs = [expected(*pair, by_llvm, target) for pair in pairs]
    wrong = {
        pair: (ours, theirs)
        for pair, flaws, theirs in zip(pairs, bare, needs, strict=True)
        if (ours := max((flaw.reach for flaw in flaws), default=0)) != theirs
    }
    assert not wrong

    at_risk = [(it, min(n, LOOK_BACK)) for it, n in zip(fixed, needs, strict=True) if n]
    for short in 0, 1:
        bodies = [(it[0], *["s_nop 0"] * (needed - short), it[-1]) for it, needed in at_risk]
        assert {bool(flaws) for flaws in hazards(bodies, target)} == {bool(short)}


def rdna_sequences(target, wave_size):
    """By name. All that a target can run, whether or not they are hazards there."""
    bits, mask, exec = (32, "s0", "$exec_lo") if wave_size == 32 else (64, "s[0:1]", "$exec")
    vcc = "$vcc_lo" if wave_size == 32 else "$vcc"
    filler, scalar_filler = "v50 = V_MOV_B32_e32 0", "s50 = S_MOV_B32 0"
    load = "v40 = BUFFER_LOAD_DWORD_OFFSET s[0:3], s44, 0, 0, 0"
    scalar_load = "s40 = S_LOAD_DWORD_IMM s[0:1], 0, 0"
    compare_into_exec = "V_CMPX_EQ_U32_nosdst_e32 0, v40, implicit-def $exec"
    permute = "v41 = V_PERMLANE16_B32_e64 0, v41, 0, s40, 0, s41, v41, 0"
    root, use = "v0 = V_SQRT_F32_e32 v40", "v41 = V_ADD_F32_e32 v0, v1"
    other_root = "v51 = V_SQRT_F32_e32 v40"
    write_v0, write_v1 = "v0 = V_MOV_B32_e32 0", "v1 = V_MOV_B32_e32 0"
    set_exec = f"{exec} = S_MOV_B{bits} -1"
    select = f"v41 = V_CNDMASK_B32_e64 0, 0, 0, 1, {mask}"
    select_by_vcc = f"v41 = V_CNDMASK_B32_e64 0, 0, 0, 1, {vcc}"
    scalar_write, vector_write = "s0 = S_MOV_B32 0", "s0 = V_READFIRSTLANE_B32 v40"
    scalar_read, vector_read = "s41 = S_MOV_B32 s0", "v42 = V_MOV_B32_e32 s0"
    found = {
        "load, scalar write": (load, scalar_write),
        "load, vector work, scalar write": (load, filler, scalar_write),
        "scalar load, vector write": (scalar_load, vector_write),
        "scalar load, scalar work, vector write": (scalar_load, scalar_filler, vector_write),
        "read of exec, v_cmpx": ("s40 = S_MOV_B32 $exec_lo", compare_into_exec),
        "v_cmpx, permlane": (compare_into_exec, permute),
        "v_cmpx, vector work, permlane": (compare_into_exec, filler, permute),
        "two roots between": (root, other_root, other_root, use),
        "one root between": (root, other_root, use),
        "a load between": (root, load, use),
        "vcc": (select_by_vcc, f"{vcc} = V_CMP_EQ_U32_e64 0, v40", select_by_vcc),
        "unread": (scalar_write, vector_read),
    }
    for n in 0, 5, 6:
        found[f"root, {n} between"] = (root, *[filler] * n, use)
    for n, m in (0, 0), (2, 0), (3, 0), (0, 4), (0, 5):
        found[f"forwarding {n} {m}"] = (
            *(write_v0, *[filler] * n, set_exec, write_v1),
            *(*[filler] * m, use),
        )
    found["one wide source"] = (write_v0, set_exec, write_v1, "v41 = V_CVT_F32_F64_e32 v[0:1]")
    for first, write in product((select, vector_read), (scalar_write, vector_write)):
        found[f"{first}; {write}; vector read"] = (first, write, vector_read)
    for first in select, vector_read:
        found[f"{first}; scalar write and read"] = (first, scalar_write, scalar_read)
    if target.startswith("gfx10"):
        atomic = "GLOBAL_ATOMIC_FMAX v[40:41], v42, 0, 0"
        set_mode = "S_DENORM_MODE 0, implicit-def $mode, implicit $mode"
        found["atomic, mode"] = (atomic, set_mode)
        found["atomic, vector work, mode"] = (atomic, filler, set_mode)
    elif target.startswith("gfx12") and wave_size == 32:
        for carry, trap in product((0, 10), (7, 9)):
            found[f"carry in s{carry}, read of ttmp{trap}"] = (
                f"v40, s{carry} = V_ADD_CO_U32_e64 s{carry}, v3, 0",
                f"s5 = S_MOV_B32 $ttmp{trap}",
                f"v41, $sgpr_null = V_ADDC_U32_e64 0, v4, s{carry}, 0",
            )
    elif target.startswith("gfx11") and wave_size == 32:
        wmma = "early-clobber {0} = V_WMMA_F32_16X16X16_F16_twoaddr_w32 "
        wmma += "8, {1}, 8, v[48:55], 8, {0}, 0, 0"
        first, second = wmma.format("v[0:7]", "v[40:47]"), wmma.format("v[56:63]", "v[0:7]")
        found["products"] = (first, second)
        found["products apart"] = (first, "v70 = V_MOV_B32_e32 0", second)
        found["sums"] = (first, first)
    return found


@pytest.mark.parametrize(("target", "wave_size"), RDNA)
def test_rdna_is_flawed_just_where_llvm_adds_something(target, wave_size):
    sequences = rdna_sequences(target, wave_size)
    fixed = padded(list(sequences.values()), target, wave_size)
    assert not any(hazards(fixed, target, wave_size=wave_size))
    bare = [[line for line in lines if not is_padding(line)] for lines in fixed]
    flaws = hazards(bare, target, wave_size=wave_size)
    ours = {name for name, found in zip(sequences, flaws, strict=True) if found}
    theirs = {
        name
        for (name, sequence), lines in zip(sequences.items(), fixed, strict=True)
        if len(lines) > len(sequence)
    }
    assert ours == theirs


@pytest.mark.parametrize(
    ("target", "wave_size"), slow_but(("gfx942", "gfx1201"), [*product(GCN, [64]), *RDNA])
)
def test_random_sequences_are_clean_once_llvm_has_padded_them(target, wave_size):
    """Of several MFMAs LLVM heeds only the nearest, and it skips some rules for loads into LDS
    and for wide stores with an offset in a register."""
    if target in GCN:
        pool = [each for table in instructions(target) for each in table.values()]
    else:
        pool = sorted({each for it in rdna_sequences(target, wave_size).values() for each in it})
    left_out = "S_RFE", "_LDS_", FIRSTS["wide_store_at"][1]
    pool = [each for each in pool if not any(text in each for text in left_out)]
    chance = random.Random(0)
    sequences = (chance.choices(pool, k=8) for _ in range(500))
    fixed = padded([it for it in sequences if str(it).count("MFMA") < 3], target, wave_size)
    found = zip(fixed, hazards(fixed, target, wave_size=wave_size), strict=True)
    assert not [(lines, flaws) for lines, flaws in found if flaws]


@pytest.mark.parametrize(
    ("target", "wave_size"),
    slow_but(("gfx950", "gfx1100"), [*product(GCN[2:], [64]), *RDNA, ("gfx1250", 32)]),
)
def test_compiler_output_is_clean(target, wave_size):
    source = (BENCH / "kernels.cl").read_text() + Path(__file__).with_name("mutants.cl").read_text()
    code_object = compile_opencl(source, target, "-O3", "-w", wave_size=wave_size)
    for check in Check.WAIT, Check.HAZARD:
        xnack = target.startswith(("gfx9", "gfx125"))
        found = flaws_by_function(code_object, target, check, wave_size, xnack)
        assert len(found) > 20
        assert not {name: flaws for name, flaws in found.items() if flaws}


INLINE_MFMA = r"""
typedef float Sums __attribute__((ext_vector_type(4)));
typedef _Float16 Factors __attribute__((ext_vector_type(8)));
extern "C" __global__ void product(float *out, Factors *in) {
  unsigned lane = __builtin_amdgcn_workitem_id_x();
  Sums sums;
  asm volatile("v_mfma_f32_16x16x32_f16 %0, %1, %2, 0\n" PADDING
               : "=&v"(sums) : "v"(in[lane]), "v"(in[lane + 64]));
  out[lane] = sums[0] + sums[3];
}
"""


@pytest.mark.parametrize(("padding", "reaches"), [("", [8]), ("s_nop 3", [8]), ("s_nop 7", [])])
def test_an_mfma_in_inline_assembly(padding, reaches):
    code_object = compile_hip(INLINE_MFMA, "gfx950", f'-DPADDING="{padding}"')
    flaws = flaws_by_function(code_object, "gfx950", Check.HAZARD)["product"]
    assert sorted({flaw.reach for flaw in flaws}) == reaches


def test_a_flaw_names_both_instructions_the_register_and_what_it_lacks():
    body = ["v_readfirstlane_b32 s6, v0", "s_nop 1", "global_load_dword v1, v0, s[6:7]"]
    [[flaw]] = hazards([body], "gfx90a")
    assert (flaw.pc - flaw.cause, flaw.location, flaw.reach) == (8, 6, 5)
    assert flaw.summary.format(register="s6") == (
        "a memory instruction reads s6 after a vector instruction writes it; "
        "it needs 5 wait states, and has 2"
    )


WRITE, DPP = "v_mov_b32 v0, 0", "v_mov_b32 v1, v0 row_shr:1"
WRITE_EXEC = "v_cmpx_eq_u32 vcc, 0, v2"  # which DPP must follow by 5 wait states


@pytest.mark.parametrize(
    ("body", "is_flawed"),
    [
        (f"{WRITE}; s_cbranch_scc0 .L; s_nop 7; .L: {DPP}", True),
        (f"{WRITE}; s_cbranch_scc0 .L; s_nop 7; .L: s_nop 0; {DPP}", False),
        (f".L: {DPP}; s_nop 7; {WRITE}; s_cbranch_scc0 .L", True),
        # LLVM counts both branches that end a block, as in Triton's attention on gfx942.
        (f"{WRITE}; s_cbranch_scc0 .L; s_branch .M; .L: {DPP}; .M:", False),
        (f"{WRITE}; s_cbranch_scc0 .L; .N: s_branch .M; .L: {DPP}; .M: s_branch .N", True),
        (f"{WRITE_EXEC}; s_cbranch_scc0 .L; s_branch .M; .L: s_nop 1; {DPP}; .M:", True),
        (f"{WRITE_EXEC}; s_cbranch_scc0 .L; s_branch .M; .L: s_endpgm; .M: s_nop 1; {DPP}", True),
        (f"{WRITE}; s_endpgm; {DPP}", False),
        (f"{WRITE}; s_swappc_b64 s[30:31], s[4:5]; {DPP}", False),
    ],
)
def test_every_path_counts(body, is_flawed):
    assert bool(flawed_pairs(body, "gfx90a", Check.HAZARD)) == is_flawed


SUM, OTHER_SUM = (f"v_mfma_f32_16x16x32_fp8_fp8 v[{r}], a[0:1], a[2:3], 0" for r in ("0:3", "4:7"))
PACKED, READ = "v_pk_mul_f32 v[10:11], v[12:13], v[12:13]", "v_mov_b32 v9, v3"
SCALED = "v_mfma_scale_f32_16x16x128_f8f6f4 v[0:3], v[8:15], v[16:23], v[0:3], v4, v5"


@pytest.mark.parametrize(
    ("body", "is_flawed"),
    [
        ("v_readlane_b32 s4, v0, 0; s_nop 0; v_mov_b32 v1, s4", True),
        ("v_readlane_b32 s4, v0, 0; s_mov_b32 s4, 0; v_mov_b32 v1, s4", False),
        # The sum has 4 passes and needs 8 wait states. Another MFMA issues only after those 4.
        (f"{SUM}; {OTHER_SUM}; s_nop 2; {READ}", True),
        (f"{SUM}; {OTHER_SUM}; s_nop 3; {READ}", False),
        (f"{SUM}; {OTHER_SUM}; {OTHER_SUM}; {READ}", False),
        (f"{SUM}; {PACKED}; {READ}", True),
        (f"{SUM}; {PACKED}; {PACKED}; {READ}", False),  # as in AITER's FP8 products
        (f"{SUM}; {'v_mov_b32 v9, 0; ' * 4} {READ}", True),
        (f"{SUM}; {'v_exp_f32 v9, 0; ' * 4} {READ}", False),
        (f"v_mov_b32 v0, 0; {SCALED}", True),
        (f"v_mov_b32 v0, 0; s_nop 0; {SCALED}", False),
        (f"v_mov_b32 v4, 0; s_nop 0; {SCALED}", True),
    ],
)
def test_what_counts_between_two_instructions(body, is_flawed):
    assert bool(flawed_pairs(body, "gfx950", Check.HAZARD)) == is_flawed


def test_the_rule_that_needs_most_is_the_one_reported():
    convert = "v_cvt_pk_fp8_f32 v4, v8, v9 op_sel:[0,0,1]"
    [[flaw]] = hazards([[convert, "v_mfma_f32_16x16x4_f32 v[0:3], v4, v5, 0"]], "gfx942")
    assert flaw.reach == 2


@pytest.mark.parametrize("xnack", [False, True])
def test_a_run_of_loads_matters_only_with_xnack(xnack):
    loads = ("s4 = S_LOAD_DWORD_IMM s[0:1], 0, 0", "s0 = S_LOAD_DWORD_IMM s[2:3], 0, 0")
    [lines] = padded([loads], "gfx90a", xnack=xnack)
    fixed, bare = hazards([lines, (lines[0], lines[-1])], "gfx90a", xnack=xnack)
    assert not fixed
    assert len(bare) == wait_states(lines) == xnack


@pytest.mark.parametrize(("between", "count"), [("", 1), ("s_nop 0", 0)])
def test_a_run_of_loads_includes_a_store_before_it(between, count):
    store = "global_store_dword v[4:5], v0, off"
    first, *others = (f"global_load_dword v{n}, v[6:7], off" for n in range(3))
    [flaws] = hazards([(store, first, between, *others)], "gfx906", xnack=True)
    assert len(flaws) == count


@pytest.mark.parametrize(("wait", "count"), [("", 1), ("s_waitcnt_vscnt null, 0", 0)])
def test_rdna1_needs_a_wait_where_a_branch_parts_the_memories(wait, count):
    body = f"ds_read_b32 v1, v0; s_branch .L; .L: {wait}; global_load_dword v2, v[4:5], off"
    assert len(flawed_pairs(body, "gfx1010", Check.HAZARD)) == count
    assert not flawed_pairs(body, "gfx1030", Check.HAZARD)
