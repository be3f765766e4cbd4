"""Sequences that must round correctly, and instructions that must be within one unit."""

import numpy as np
import pytest

from tests.support.toolchain import compile_opencl

COUNT = 1 << 18
NAMES = {np.float16: "half", np.float32: "float", np.float64: "double"}
long = pytest.mark.conformance


def apply(gpu, target, expression, a, b, *options):
    source = f"""
        #pragma OPENCL EXTENSION cl_khr_fp16 : enable
        typedef {NAMES[a.dtype.type]} T;
        kernel void test(global T *out, global const T *as, global const T *bs) {{
          uint i = __builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();
          T a = as[i], b = bs[i];
          out[i] = {expression};
        }}
    """
    code = compile_opencl(source, target, "-cl-fp32-correctly-rounded-divide-sqrt", *options)
    arrays = [gpu.to_device(array) for array in (np.zeros_like(a), a, b)]
    gpu.load(code)["test"].launch(groups=(len(a) // 256,), group_size=(256,), args=arrays)
    gpu.synchronize()
    return arrays[0].numpy()


def operands(dtype):
    """Any bits, edges, subnormals, and quotients that land on or near ties between subnormals."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    unsigned = np.dtype(f"u{info.bits // 8}")
    a, b = rng.integers(0, 2**info.bits, (2, COUNT), unsigned)
    part = COUNT // 8
    a[:part] >>= rng.integers(0, info.bits, part, unsigned)
    b[part // 2 : 2 * part] >>= rng.integers(0, info.bits, part + part // 2, unsigned)
    b[2 * part : 3 * part] |= unsigned.type(2**info.nmant - 1)
    a, b = a.view(dtype), b.view(dtype)

    tiny = np.longdouble(info.smallest_subnormal)
    ties = (rng.integers(0, 2**info.nmant, part) >> rng.integers(0, info.nmant, part)) + 0.5
    b[3 * part : 4 * part] = np.exp2(rng.uniform(0, info.maxexp - 1, part))
    a[3 * part : 4 * part] = -ties * (b[3 * part : 4 * part] * tiny)
    # The same among the largest subnormals, with significands just above 1 or just below 2.
    tails = rng.integers(-40, 40, (2, part)) * np.longdouble(info.eps) / 2
    a[4 * part : 5 * part] = np.ldexp(1 + tails[0], rng.integers(-4, 1, part)) * info.tiny * 2**10
    b[4 * part : 5 * part] = (1 + tails[1]) * 2**10

    edges = [0, info.smallest_subnormal, info.smallest_normal, 1, 2, 3, info.max, np.inf, np.nan]
    edges = np.array([*edges, *np.negative(edges)], dtype)
    a[-(len(edges) ** 2) :], b[-(len(edges) ** 2) :] = (
        m.ravel() for m in np.meshgrid(edges, edges)
    )
    return a, b


def flushed(x):
    return np.where(abs(x) < np.finfo(x.dtype).smallest_normal, np.copysign(0, x), x)


def assert_same(got, wanted, *inputs):
    same = np.where(
        np.isnan(wanted), np.isnan(got), (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    )
    shown = [[float(x[i]).hex() for x in (*inputs, got, wanted)] for i in np.flatnonzero(~same)[:5]]
    assert not shown, f"{np.count_nonzero(~same)} differ; operands, result, expected: {shown}"


@pytest.fixture(
    params=[
        "gfx90a",
        "gfx1100",
        *(pytest.param(t, marks=long) for t in ("gfx942", "gfx1030", "gfx1201")),
    ]
)
def target(request):
    return request.param


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", NAMES, ids=NAMES.get)
def test_division_and_root_round_correctly(gpu, target, dtype):
    a, b = operands(dtype)
    assert_same(apply(gpu, target, "a / b", a, b), a / b, a, b)
    assert_same(apply(gpu, target, "__builtin_elementwise_sqrt(a)", a, b), np.sqrt(a), a)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_division_and_root_with_subnormals_flushed(gpu, target):
    a, b = operands(np.float32)
    for expression, wanted in (
        ("a / b", flushed(flushed(a) / flushed(b))),
        ("__builtin_elementwise_sqrt(a)", np.sqrt(flushed(a))),
    ):
        assert_same(apply(gpu, target, expression, a, b, "-cl-denorms-are-zero"), wanted, a, b)


def sine_of_turns(x):
    halves = np.rint(2 * x)
    return (-1) ** halves * np.sin(2 * np.pi * (x - halves / 2))


@pytest.mark.parametrize("target", ["gfx90a"])
@pytest.mark.parametrize("tier", ["1"])
@pytest.mark.parametrize("stride", [257, pytest.param(3, marks=long)])
@pytest.mark.parametrize(
    ("builtin", "function", "ranges"),
    [
        ("exp2f", np.exp2, [(2**-6, 127.99), (-(2**-6), -126)]),
        ("logf", np.log2, [(2**-4, 2**4), (2**-126, 2**-124), (2**126, 2**127.99)]),
        ("rsqf", lambda x: x**-0.5, [(0.25, 4), (2**-126, 2**-124), (2**125, 2**127.99)]),
        ("sinf", sine_of_turns, [(2**-8, 4), (-0.25, -1)]),
        ("cosf", lambda x: sine_of_turns(x + 0.25), [(2**-8, 4), (-0.25, -1)]),
    ],
    ids=["exp", "log", "rsq", "sin", "cos"],
)
def test_within_one_unit_in_the_last_place(gpu, target, stride, builtin, function, ranges):
    for ends in ranges:
        x = np.arange(*np.float32(ends).view(np.uint32), stride, np.uint32).view(np.float32)
        for piece in np.array_split(x, -(-len(x) // (1 << 22))):
            piece = np.resize(piece, len(piece) + -len(piece) % 256)
            got = apply(gpu, target, f"__builtin_amdgcn_{builtin}(a)", piece, piece)
            true = function(piece.astype(np.float64))
            unit = np.ldexp(1.0, np.frexp(true)[1] - 24) * (true != 0)
            assert piece[~(abs(got - true) <= unit)].tolist()[:5] == []
