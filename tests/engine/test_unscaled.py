"""Divisions and square roots that are compiled without their steps, against NumPy."""

import numpy as np
import pytest

from tests.support.toolchain import assemble_kernel, compile_opencl

COUNT = 1 << 16
SOURCE = """
#define LDEXP __builtin_amdgcn_ldexpf
#define MANT __builtin_amdgcn_frexp_mantf
#define EXP __builtin_amdgcn_frexp_expf
kernel void test(global float *out, global const float *x, global const float *y) {{
  uint i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
  float a = x[i], b = y[i], same = y[__builtin_amdgcn_workgroup_id_x() * 64];
  out[i] = {};
}}"""


def quotient(a, b):
    (above, high), (below, low) = np.frexp(np.float32(a)), np.frexp(np.float32(b))
    return np.ldexp(above * (1 / below), high - low)


def scaled(x, factor, shift, power=1):
    significand, exponent = np.frexp(x)
    significand = significand if power == 1 else 1 / significand
    return np.ldexp(significand * np.float32(factor), power * exponent + shift)


FORMULAS = {
    "a / b": quotient,
    "-a / __builtin_fabsf(b)": lambda a, b: quotient(-a, abs(b)),
    "a / same": lambda a, b: quotient(a, b[::64].repeat(64)),
    "a / 7": lambda a, b: quotient(a, 7),
    "a / 3e38f": lambda a, b: quotient(a, 3e38),
    "1 / b": lambda a, b: quotient(1, b),
    "3 / b": lambda a, b: quotient(3, b),
    "__builtin_sqrtf(a)": lambda a, b: np.sqrt(a),
    # Like a division, but no compiler's.
    "LDEXP(MANT(a) * 1.2e-38f, EXP(a))": lambda a, b: scaled(a, 1.2e-38, 0),
    "LDEXP(MANT(a) * 1e-43f, EXP(a) + 100)": lambda a, b: scaled(a, 1e-43, 100),
    "LDEXP(__builtin_amdgcn_rcpf(MANT(a)) * 3e38f, -EXP(a))": lambda a, b: scaled(a, 3e38, 0, -1),
}


def operands():
    """In runs of like size, so that whole chunks lie near each end of the range, or across it."""
    chance = np.random.default_rng(0)
    sizes = [0, 1, 2, 3, 4, 63, 64, 125, 126, 127, 128, 129, 190, 191, 251, 252, 253, 254]
    exponents = chance.choice(sizes, (2, COUNT // 16)).repeat(16, axis=1)
    fractions = chance.integers(0, 1 << 23, (2, COUNT))
    fractions[:, ::2] = chance.choice([0, 1, 2**23 - 2, 2**23 - 1], (2, COUNT // 2))
    bits = chance.integers(0, 2, (2, COUNT)) << 31 | exponents << 23 | fractions
    numbers = bits.astype(np.uint32).view(np.float32)
    rare = chance.random((2, COUNT)) < 0.02
    numbers[rare] = chance.choice([0.0, -0.0, np.inf, -np.inf, np.nan], rare.sum())
    return numbers


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_the_bits_are_those_of_the_steps(open_gpu, target, formula):
    gpu, (a, b) = open_gpu(target, "2"), operands()
    arrays = gpu.zeros(COUNT, np.float32), gpu.to_device(a), gpu.to_device(b)
    gpu.load(compile_opencl(SOURCE.format(formula), target))["test"].launch(COUNT // 64, 64, arrays)
    with np.errstate(all="ignore"):
        expected, got = FORMULAS[formula](a, b), arrays[0].numpy()
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def test_an_exponent_that_is_known_counts_once(open_gpu):
    body = """
        s_load_dwordx2 s[8:9], s[0:1], 0
        v_mov_b32 v1, 3.0
        v_mov_b32 v2, 2.5
        v_cmp_gt_u32 vcc, 7, v0
        v_cndmask_b32 v1, v1, v2, vcc
        v_frexp_mant_f32 v3, v1
        v_frexp_exp_i32_f32 v4, v1
        v_mul_f32 v3, 3.0, v3
        v_ldexp_f32 v5, v3, v4
        v_lshlrev_b32 v0, 2, v0
        s_waitcnt lgkmcnt(0)
        global_store_dword v0, v5, s[8:9]"""
    gpu = open_gpu("gfx90a", "2")
    out = gpu.zeros(64, np.float32)
    gpu.load(assemble_kernel(body, "gfx90a"))["test"].launch(1, 64, (out,))
    assert out.numpy().tolist() == [7.5] * 7 + [9] * 57


def hardest_radicands():
    """Those whose roots are within 2^-44 of a place from half way between two doubles: an odd
    number of 54 bits whose square is nearly a multiple of 2^54, by Hensel's lifting."""
    for excess in range(-4095, 4096, 8):
        odd = 1
        for bit in range(3, 54):
            odd += ((odd * odd - excess) >> bit & 1) << bit - 1
        for twice in odd % 2**53 + 2**53, -odd % 2**53 + 2**53:
            if float(radicand := (twice * twice - excess) // 4) == radicand:
                yield float(radicand)


def test_a_doubles_root_is_correctly_rounded_with_or_without_its_steps(gpu, compiled):
    source = SOURCE.format("__builtin_sqrt(a)").replace("float", "double")
    hard = np.array([*hardest_radicands()])
    special = [0.0, -0.0, 5e-324, 2.0**-767, 1e-300, np.finfo(float).max, np.inf, -1, np.nan]
    x = np.resize([*special, *hard, *hard * 4.0**-436, *hard * 4.0**-470, *hard * 4.0**458], 8192)
    arrays = gpu.zeros(len(x), np.float64), gpu.to_device(x), gpu.to_device(x)
    gpu.load(compile_opencl(source, gpu.target))["test"].launch(len(x) // 64, 64, arrays)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(arrays[0].numpy(), np.sqrt(x))
    assert len(hard) > 1000
    roots = [text for text in compiled.text.split("define ") if "@llvm.sqrt" in text]
    assert bool(roots) == bool(compiled.blocks)
    for text in roots:  # the steps come after a branch that is rarely taken
        assert "!prof !1" in text.partition("@llvm.sqrt")[2].partition(" fdiv ")[0]


@pytest.mark.parametrize(("formula", "divisions"), [("a / b", 2), ("__builtin_sqrtf(a)", 0)])
def test_the_scaling_is_left_out(open_gpu, compiled, target, formula, divisions):
    """A division has its steps as well, for the ends of the range."""
    gpu = open_gpu(target, "2")
    arrays = [gpu.zeros(64, np.float32) for _ in range(3)]
    gpu.load(compile_opencl(SOURCE.format(formula), target))["test"].launch(1, 64, arrays)
    gpu.synchronize()
    text = compiled.text
    assert (text.count(" fdiv "), "fmul" in text) == (divisions, bool(divisions))
