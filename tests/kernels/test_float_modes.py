"""The denormal modes, from the kernel descriptor and as a wave changes them."""

import numpy as np
import pytest

from tests.support.machine import check
from tests.support.toolchain import FLUSH_BOTH, FLUSH_INPUT, FLUSH_NONE, FLUSH_OUTPUT


def flushed(x):
    return np.where(abs(x) < np.finfo(x.dtype).tiny, np.copysign(x.dtype.type(0), x), x)


def operands(machine, dtype):
    """Subnormal inputs with normal products, normal inputs with subnormal products, and so on."""
    tiny = float(np.finfo(dtype).tiny)
    pairs = [(tiny / 4, 64), (tiny, 0.25), (tiny / 2, 0.5), (tiny, 2), (-tiny / 4, 64)]
    pairs += [
        (tiny * 2, -0.125),
        (3, 5),
        (1024, tiny / 8),
        (tiny * 1.5, -tiny),
        (tiny / 2, tiny / 2),
    ]
    return np.resize(np.array(pairs, dtype), (machine.wave_size, 2)).T.copy()


def expected(operation, a, b, mode):
    if mode in (FLUSH_BOTH, FLUSH_INPUT):
        a, b = flushed(a), flushed(b)
    result = operation(a, b)
    return flushed(result) if mode in (FLUSH_BOTH, FLUSH_OUTPUT) else result


def words(x):
    return x.view(np.uint16 if x.itemsize == 2 else np.uint32).reshape(len(x), -1)


def arithmetic(machine, mode32, mode16_64):
    """Cases for each width, and their inputs."""
    single, half, double = (operands(machine, t) for t in (np.float32, np.float16, np.float64))
    inputs = [word for x in (*single, *double, *half) for word in words(x).T]
    inputs = [inputs[0], *inputs[2:6], inputs[1], *inputs[6:]]  # pairs start at even registers
    cases = {}
    for name, operation in (("mul", np.multiply), ("add", np.add)):
        cases[f"v_{name}_f32 v20, v1, v6"] = words(expected(operation, *single, mode32))
        cases[f"v_{name}_f64 v[20:21], v[2:3], v[4:5]"] = words(
            expected(operation, *double, mode16_64)
        )
        halves = words(expected(operation, *half, mode16_64))
        cases[f"v_pk_{name}_f16 v20, v7, v8\nv_and_b32 v20, 0xffff, v20"] = halves
    return cases, inputs


@pytest.mark.parametrize(
    ("mode32", "mode16_64"),
    [
        (FLUSH_NONE, FLUSH_NONE),
        (FLUSH_BOTH, FLUSH_NONE),
        (FLUSH_NONE, FLUSH_BOTH),
        (FLUSH_INPUT, FLUSH_OUTPUT),
        (FLUSH_OUTPUT, FLUSH_INPUT),
    ],
)
def test_modes_of_the_descriptor(machine, mode32, mode16_64):
    cases, inputs = arithmetic(machine, mode32, mode16_64)
    check(machine, cases, inputs, words=2, denormals32=mode32, denormals16_64=mode16_64)


def test_a_wave_changes_its_modes(machine):
    cases = {}
    for mode32, mode16_64 in ((FLUSH_BOTH, FLUSH_NONE), (FLUSH_NONE, FLUSH_BOTH)):
        field = mode32 | mode16_64 << 2
        change = f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 4), {field}\ns_nop 2"
        if machine.rdna and mode32 == FLUSH_NONE:
            change = f"s_denorm_mode {field}"
        changed, inputs = arithmetic(machine, mode32, mode16_64)
        cases |= {f"{change}\n{case}": wanted for case, wanted in changed.items()}
        cases[f"{change}\ns_getreg_b32 s16, hwreg(HW_REG_MODE, 4, 4)\nv_mov_b32 v20, s16"] = field
    check(machine, cases, inputs, words=2)


def test_code_built_to_flush_still_divides_exactly(machine):
    """The compiler turns subnormals on for the middle of each division, and off again."""
    source = """
    KERNEL test(float *a, float *b) {
      float x = a[ID], y = b[ID];
      a[ID] = x / y;
      b[ID] = x * y;
    }"""
    chance = np.random.default_rng(0)
    a, b = np.ldexp(chance.uniform(1, 2, (2, 512)), chance.integers(-126, -40, (2, 512)))
    a, b = a.astype(np.float32), b.astype(np.float32)
    kernel = machine.load(machine.build(source, "-fgpu-flush-denormals-to-zero"))
    quotient, product = machine.run(kernel, 2, 256, a, b)
    np.testing.assert_array_equal(quotient, flushed(a / b))
    np.testing.assert_array_equal(product, flushed(a * b))
    assert (product != a * b).any()
