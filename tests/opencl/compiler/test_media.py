"""`cl_amd_media_ops` and `cl_amd_media_ops2`, against the formulas of their specifications."""

import numpy as np

from tests.opencl.compiler.support import assert_same, cases, evaluate, run, samples


def fields(word, bits=8, count=4):
    return [word >> bits * n & 2**bits - 1 for n in range(count)]


def joined(parts, bits):
    return sum(part % 2**bits << bits * n for n, part in enumerate(parts))


def sad(a, b, bits=8, is_masked=False):
    pairs = zip(fields(a, bits, 32 // bits), fields(b, bits, 32 // bits), strict=True)
    return sum(abs(x - y) for x, y in pairs if y or not is_masked)


def bit_field(word, offset, width, is_signed):
    offset, width = offset & 31, width & 31
    if not width or offset + width >= 32:
        return word >> offset if width else 0
    field = word >> offset & 2**width - 1
    return field - 2**width * (is_signed and field >> width - 1)


def check(gpu, width, kind, rules, **inputs):
    found = evaluate(gpu, width, dict.fromkeys(rules, kind), **inputs)
    for text, rule in rules.items():
        expected = list(map(rule, *(array.tolist() for array in inputs.values())))
        if kind != "float":
            expected = np.array([x % 2**64 for x in expected], np.uint64).astype(found[text].dtype)
        assert_same(found[text], expected, text)


@cases(["uint"], ("gfx90a", "uint", 1), ("gfx1100", "uint", 3))
def test_words(open_gpu, target, kind, width):
    def lerp(*words):
        parts = zip(*map(fields, words), strict=True)
        return joined((x + y + (z & 1) >> 1 for x, y, z in parts), 8)

    rules = {
        "amd_bitalign(a, b, c)": lambda a, b, c: (a << 32 | b) >> (c & 31),
        "amd_bytealign(a, b, c)": lambda a, b, c: (a << 32 | b) >> 8 * (c & 3),
        "amd_lerp(a, b, c)": lerp,
        "amd_sad(a, b, c)": lambda a, b, c: sad(a, b) + c,
        "amd_sadhi(a, b, c)": lambda a, b, c: (sad(a, b) << 16) + c,
        "amd_sadw(a, b, c)": lambda a, b, c: sad(a, b, 16) + c,
        "amd_sadd(a, b, c)": lambda a, b, c: sad(a, b, 32) + c,
        "amd_msad(a, b, c)": lambda a, b, c: sad(a, b, is_masked=True) + c,
        "amd_bfm(a, b)": lambda a, b, c: 2 ** (a & 31) - 1 << (b & 31),
        "amd_bfe(a, b, c)": lambda a, b, c: bit_field(a, b, c, False),
    }
    gpu, (a, b, c) = open_gpu(target), (samples(kind, seed) for seed in range(3))
    check(gpu, width, kind, rules, a=a, b=b, c=c)
    signed = {"amd_bfe(a, b, c)": lambda a, b, c: bit_field(a, b, c, True)}
    check(gpu, width, "int", signed, a=samples("int", 0), b=b, c=c)
    unpacking = {f"amd_unpack{n}(a)": lambda a, n=n: fields(a)[n] for n in range(4)}
    check(gpu, width, "float", unpacking, a=a)


@cases(["ulong"], ("gfx90a", "ulong", 2))
def test_four_windows(open_gpu, target, kind, width):
    def windows(is_masked):
        return lambda a, b, c: joined(
            (sad(a >> 8 * n, b, 8, is_masked) + fields(c, 16)[n] for n in range(4)), 16
        )

    rules = {"amd_qsad(a, b, c)": windows(False), "amd_mqsad(a, b, c)": windows(True)}
    inputs = {"a": samples(kind, 0), "b": samples("uint", 1), "c": samples(kind, 2)}
    check(open_gpu(target), width, kind, rules, **inputs)


@cases(["int", "uint", "float"], ("gfx90a", "float", 4), ("gfx1100", "int", 1))
def test_choices_of_three(open_gpu, target, kind, width):
    names = "amd_min3(a, b, c)", "amd_median3(a, b, c)", "amd_max3(a, b, c)"
    rules = {name: lambda *values, n=n: sorted(values)[n] for n, name in enumerate(names)}
    a, b, c = (samples(kind, seed) for seed in range(3))
    a, b, c = (np.where(np.isnan(x) | (x == 0), x.dtype.type(1), x) for x in (a, b, c))
    check(open_gpu(target), width, kind, rules, a=a, b=b, c=c)


def test_those_that_reduce_a_vector(open_gpu):
    source = """
        #pragma OPENCL EXTENSION cl_amd_media_ops : enable
        #pragma OPENCL EXTENSION cl_amd_media_ops2 : enable
        kernel void k(global uint *out, global float4 *floats, global uint4 *words) {
          out[0] = amd_pack(*floats);
          out[1] = amd_sad4(words[0], words[1], 1000);
          out[2] = amd_bitalign(0x11223344u, 0x55667788u, 8u);
        }
    """
    words = samples("uint", 0)[:8]
    floats = np.array([1, 2, 254, 300], np.float32)
    out, *_ = run(open_gpu("gfx90a"), source, np.zeros(3, np.uint32), floats, words)
    total = 1000 + sum(map(sad, words[:4].tolist(), words[4:].tolist()))
    assert out.tolist() == [0xFFFE0201, total, 0x44556677]
