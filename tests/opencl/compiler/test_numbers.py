"""The built-in functions of numbers, against Python's integers and fractions, and NumPy."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.special

from tests.opencl.compiler.support import (
    COUNT,
    FLOATS,
    INTEGERS,
    NAMES,
    TYPES,
    assert_same,
    cases,
    evaluate,
    run,
    samples,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
MODES = "", "_rte", "_rtz", "_rtp", "_rtn"


def wrapped(values, kind):
    return np.array([value % 2**64 for value in values], np.uint64).astype(TYPES[kind])


def saturated(value, kind):
    limits = np.iinfo(TYPES[kind])
    return min(max(value, limits.min), limits.max)


@cases(INTEGERS, ("gfx90a", "char", 3), ("gfx1100", "long", 1), ("gfx600", "uint", 2))
def test_integer_functions(open_gpu, target, kind, width):
    bits, unsigned = 8 * TYPES[kind].itemsize, "u" + kind.removeprefix("u")
    mask = 2**bits - 1

    def chosen(c):
        return c >> bits - 1 & 1 if width > 1 else c

    rules = {
        "abs(a)": lambda a, b, c: abs(a),
        "abs_diff(a, b)": lambda a, b, c: abs(a - b),
        "add_sat(a, b)": lambda a, b, c: saturated(a + b, kind),
        "sub_sat(a, b)": lambda a, b, c: saturated(a - b, kind),
        "mad_sat(a, b, c)": lambda a, b, c: saturated(a * b + c, kind),
        "hadd(a, b)": lambda a, b, c: (a + b) >> 1,
        "rhadd(a, b)": lambda a, b, c: (a + b + 1) >> 1,
        "clamp(a, min(b, c), max(b, c))": lambda a, b, c: sorted((a, b, c))[1],
        "clz(a)": lambda a, b, c: bits - (a & mask).bit_length(),
        "popcount(a)": lambda a, b, c: (a & mask).bit_count(),
        "mad_hi(a, b, c)": lambda a, b, c: (a * b >> bits) + c,
        "rotate(a, b)": lambda a, b, c: a << b % bits | (a & mask) >> bits - b % bits,
        "bitselect(a, b, c)": lambda a, b, c: a & ~c | b & c,
        "select(a, b, c)": lambda a, b, c: b if chosen(c) else a,
    }
    results = {text: unsigned if text.startswith("abs") else kind for text in rules}
    if bits < 64:
        text = f"upsample(a, as_{unsigned}#(b))"
        rules[text], results[text] = (
            lambda a, b, c: a << bits | b & mask,
            INTEGERS[INTEGERS.index(kind) + 2],
        )
    if bits == 32:
        text = "mad24(a >> 8, b >> 8, c)"
        rules[text], results[text] = lambda a, b, c: (a >> 8) * (b >> 8) + c, kind
    a, b, c = (samples(kind, seed) for seed in range(3))
    for text, found in evaluate(open_gpu(target), width, results, a=a, b=b, c=c).items():
        expected = map(rules[text], a.tolist(), b.tolist(), c.tolist())
        assert_same(found, wrapped(expected, results[text]), text)


def to_float(value, dtype, mode):
    """Finds the two numbers of the type on either side, and chooses exactly."""
    if value == 0 or not math.isfinite(value):
        return value
    beyond = Fraction(2) ** np.finfo(dtype).maxexp

    def exact(x):
        return Fraction(float(x)) if np.isfinite(x) else beyond * int(np.sign(x))

    near = dtype.type(float(value))
    if np.isfinite(near) and exact(near) == value:
        return near
    above = near == np.inf or (near != -np.inf and exact(near) > value)
    low, high = sorted((near, np.nextafter(near, dtype.type(-np.inf if above else np.inf))))
    if mode in ("", "_rte"):
        excess = 2 * Fraction(value) - exact(low) - exact(high)
        up = excess > 0 or (excess == 0 and low.view(f"u{dtype.itemsize}") & 1)
    else:
        up = mode == "_rtp" or (mode == "_rtz" and value < 0)
    return high if up else low


def to_whole(value, mode):
    if not math.isfinite(value):
        return 0 if math.isnan(value) else value
    return {"_rte": round, "_rtp": math.ceil, "_rtn": math.floor}.get(mode, math.trunc)(value)


@cases(TYPES, ("gfx90a", "double", 1), ("gfx1100", "long", 2))
def test_conversions(open_gpu, target, kind, width):
    a, results, expected = samples(kind, 0), {}, {}
    for name, dtype in TYPES.items():
        for mode in MODES if "f" in (dtype.kind, a.dtype.kind) else ("",):
            text = f"convert_{name}#{'' if dtype.kind == 'f' else '_sat'}{mode}(a)"
            results[text] = name
            expected[text] = [
                to_float(x, dtype, mode)
                if dtype.kind == "f"
                else saturated(to_whole(x, mode), name)
                for x in a.tolist()
            ]
    for text, found in evaluate(open_gpu(target), width, results, a=a).items():
        assert_same(found, expected[text], text)


@cases(FLOATS[1:], ("gfx1100", "float", 3))
def test_halves_in_memory(open_gpu, target, kind, width):
    n, a = "" if width == 1 else width, samples(kind, 1)
    stride, items = 4 if width == 3 else width, COUNT // 16
    store = f"vstorea_half{n}" if n else "vstore_half"
    stores = "".join(f"{store}{mode}(x, i + {j * items}, out);" for j, mode in enumerate(MODES))
    source = f"""
    kernel void k(global {kind}{n} *a, global half *out, global half *h, global float{n} *f) {{
        size_t i = get_global_id(0);
        {kind}{n} x = a[i];
        {stores}
        f[i] = vload_half{n}(i, h);
    }}"""
    halves, out = samples("half", 2), np.full((len(MODES), items, stride), 7, np.float16)
    floats = np.zeros((items, stride), np.float32)
    _, out, _, floats = run(open_gpu(target), source, a, out, halves, floats, group_size=items)
    given = a[: items * stride].reshape(items, stride)[:, :width].ravel().tolist()
    for mode, found in zip(MODES, out, strict=True):
        assert_same(found[:, :width].ravel(), [to_float(x, out.dtype, mode) for x in given], mode)
    assert (out[..., width:] == 7).all()
    assert_same(floats[:, :width].ravel(), halves[: items * width], "vload_half")


@cases(FLOATS, ("gfx90a", "half", 4), ("gfx1100", "float", 1))
def test_exact_functions_of_floats(open_gpu, target, kind, width):
    a, b = samples(kind, 0), samples(kind, 1)
    b[::7] = a[::7]
    tests = {
        "isequal(a, b)": a == b,
        "isnotequal(a, b)": a != b,
        "isgreater(a, b)": a > b,
        "isgreaterequal(a, b)": a >= b,
        "isless(a, b)": a < b,
        "islessequal(a, b)": a <= b,
        "islessgreater(a, b)": (a < b) | (a > b),
        "isordered(a, b)": ~np.isnan(a) & ~np.isnan(b),
        "isunordered(a, b)": np.isnan(a) | np.isnan(b),
        "isfinite(a)": np.isfinite(a),
        "isinf(a)": np.isinf(a),
        "isnan(a)": np.isnan(a),
        "isnormal(a)": np.isfinite(a) & (abs(a) >= np.finfo(a.dtype).tiny),
        "signbit(a)": np.signbit(a),
    }
    values = {
        "sign(a)": np.where(np.isnan(a), 0, np.copysign(a != 0, a)),
        "step(a, b)": ~(b < a),
        f"fmin(a, ({kind})3)": np.fmin(a, 3),
        f"clamp(a, ({kind})-1, ({kind})2)": np.fmin(np.fmax(a, -1), 2),
        "ldexp(a, -3)": np.ldexp(a, -3),
        "fmod(a, b)": np.fmod(a, b),
        "nextafter(a, b)": np.where(a == b, b, np.nextafter(a, b)),
        "(modf(a, &c), c)": np.trunc(a),
        "fract(a, &c)": np.where(
            np.isinf(a) | (a == 0),
            np.copysign(0, a),
            np.minimum(a - np.floor(a), np.nextafter(a.dtype.type(1), 0)),
        ),
    }
    truth = NAMES[np.dtype(f"i{a.itemsize if width > 1 else 4}")]
    results = dict.fromkeys(tests, truth) | dict.fromkeys(values, kind)
    expected = {text: holds * (-1 if width > 1 else 1) for text, holds in tests.items()} | values
    for text, found in evaluate(open_gpu(target), width, results, a=a, b=b, c=a).items():
        assert_same(found, expected[text], text)


@cases(FLOATS, ("gfx1100", "float", 4))
def test_inexact_functions_of_floats(open_gpu, target, kind, width):
    a, b = np.random.default_rng(0).uniform(0.25, 1.25, (2, COUNT)).astype(TYPES[kind])
    n = np.arange(COUNT, dtype=np.int32) % 5 - 2
    x, y = a.astype(float), b.astype(float)
    t = np.minimum(x / (2 * y), 1)
    expected = {
        "exp(a)": np.exp(x),
        "atan2(a, b)": np.arctan2(x, y),
        "pown(a, n)": x**n,
        "erf(a)": scipy.special.erf(x),
        "(sincos(a, &c), c)": np.cos(x),
        "degrees(a)": np.degrees(x),
        "radians(a)": np.radians(x),
        f"mix(a, b, ({kind})0.25f)": 0.75 * x + 0.25 * y,
        "smoothstep(b - b, b + b, a)": t * t * (3 - 2 * t),
    }
    if kind == "float":
        expected |= {
            "native_tan(a)": np.tan(x),
            "native_powr(a, b)": x**y,
            "half_log(a)": np.log(x),
        }
    results = dict.fromkeys(expected, kind)
    for text, found in evaluate(open_gpu(target), width, results, a=a, b=b, c=a, n=n).items():
        np.testing.assert_allclose(found, expected[text], 16 * np.finfo(a.dtype).eps, err_msg=text)


@cases(FLOATS, ("gfx90a", "float", 3))
def test_geometry(open_gpu, target, kind, width):
    width, limits = min(width, 4), np.finfo(TYPES[kind])
    a, b = np.random.default_rng(0).uniform(1, 2, (2, COUNT // width, width)).astype(limits.dtype)
    c = a.copy()
    c[0] *= limits.max / 8
    c[1] *= limits.tiny
    c[2], c[3, 0], c[4, 0] = 0, -np.inf, np.nan
    x, y, z = (array.astype(np.longdouble) for array in (a, b, c))
    lengths = np.sqrt((z * z).sum(1, keepdims=True))
    units = z / lengths
    units[2], units[3, 0] = 0, -1
    expected = {
        f"({kind}#)dot(a, b)": (x * y).sum(1, keepdims=True),
        f"({kind}#)distance(a, -b)": np.sqrt(((x + y) ** 2).sum(1, keepdims=True)),
        f"({kind}#)length(c)": lengths,
        "normalize(c)": units,
    }
    if width > 2:
        crossed = np.cross(x[:, :3], y[:, :3])
        expected[f"cross(a, b) + ({kind})8"] = np.pad(crossed, ((0, 0), (0, width - 3))) + 8
    inputs = {"a": a.ravel(), "b": b.ravel(), "c": c.ravel()}
    results = evaluate(open_gpu(target), width, dict.fromkeys(expected, kind), **inputs)
    for text, found in results.items():
        wanted = np.broadcast_to(expected[text], a.shape).ravel()
        np.testing.assert_allclose(found, wanted, 4 * limits.eps, err_msg=text)


def test_shuffles_and_whole_vector_tests(open_gpu):
    a, b, mask = samples("short", 0), samples("short", 1), samples("ushort", 2)
    texts = "shuffle(a.lo, m)", "shuffle2(a, b, m)", "(short4)any(a)", "(short4)all(a)"
    found = evaluate(open_gpu("gfx90a"), 4, dict.fromkeys(texts, "short"), a=a, b=b, m=mask)
    a, b, mask = (array.reshape(-1, 4) for array in (a, b, mask))
    expected = (
        np.take_along_axis(a, mask % 2, 1),
        np.take_along_axis(np.hstack([a, b]), mask % 8, 1),
        (a < 0).any(1).repeat(4),
        (a < 0).all(1).repeat(4),
    )
    for text, wanted in zip(texts, expected, strict=True):
        assert_same(found[text], wanted.ravel(), text)
