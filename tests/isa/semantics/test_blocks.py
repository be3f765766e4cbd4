"""The conversions of 32 six-bit floats at once, whose operands are too wide for the harness."""

import random
from functools import partial

import numpy as np
import pytest

from tests.isa.semantics.harness import Setting
from tests.isa.semantics.numbers import F32, named
from tests.isa.semantics.scaled_references import PREFIX, narrow, widen
from tests.support.toolchain import assemble_kernel

LANES, WORDS = 64, 36  # a lane's record is the block, a random number and the scale
THE = Setting("gfx950")
long = partial(pytest.param, marks=pytest.mark.conformance)


def run(gpu, text, blocks, seeds, scales):
    """The block is in v4 to v35, the seed in v36 and the scale in v37. The result is from v40."""
    moves = [(f"v[{4 + n}:{7 + n}]", f"v[{40 + n}:{43 + n}]", 4 * n) for n in range(0, WORDS, 4)]
    lines = [
        "s_load_dwordx2 s[4:5], s[0:1], 0",
        f"v_mul_u32_u24 v1, {4 * WORDS}, v0",
        "s_waitcnt lgkmcnt(0)",
        *(f"global_load_dwordx4 {to}, v1, s[4:5] offset:{at}" for to, _, at in moves),
        "s_waitcnt vmcnt(0)",
        text,
        *(f"global_store_dwordx4 v1, {result}, s[4:5] offset:{at}" for _, result, at in moves),
    ]
    records = zip(blocks, seeds, scales, strict=True)
    numbers = [block | seed << 1024 | scale << 1056 for block, seed, scale in records]
    data = b"".join(number.to_bytes(4 * WORDS, "little") for number in numbers)
    array = gpu.to_device(np.frombuffer(data, np.uint8))
    kernel = gpu.load(assemble_kernel("\n".join(lines), THE.target, vgprs=80))["test"]
    kernel.launch(groups=(1,), group_size=(LANES,), args=(array,))
    gpu.synchronize()
    return [int.from_bytes(record, "little") for record in array.numpy().reshape(LANES, -1)]


@pytest.mark.parametrize("target", [THE.target])
@pytest.mark.parametrize("tier", ["1", long("2")])
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("fp6", "f32"),
        *(long("fp6", kind) for kind in ("f16", "bf16")),
        *(long("bf6", kind) for kind in ("f32", "f16", "bf16")),
    ],
)
def test_blocks(gpu, target, name, kind):
    rng, values, codes = random.Random(0), named(f"32x{kind}"), named("32xu6")
    seeds = [rng.getrandbits(32) for _ in range(LANES)]
    scales = F32.edges + [F32.encode(rng.uniform(-9, 9)) for _ in range(LANES - len(F32.edges))]
    wide = values.bits // 32

    def results(instruction, blocks):
        found = run(gpu, f"{PREFIX}_{instruction}", blocks, seeds, scales)
        return zip(found, blocks, seeds, map(F32.decode, scales), strict=True)

    blocks = [rng.getrandbits(codes.bits) for _ in range(LANES)]
    text = f"pk32_{kind}_{name} v[40:{39 + wide}], v[4:9], v37"
    for got, block, _, scale in results(text, blocks):
        assert values.accepts(got, [widen(code, scale, name, THE) for code in codes.decode(block)])

    blocks = [values.random(rng) for _ in range(LANES)]
    text = f"sr_pk32_{name}_{kind} v[40:45], v[4:{3 + wide}], v36, v37"
    for got, block, seed, scale in results(text, blocks):
        assert codes.split(got) == narrow(values.decode(block), scale, name, THE, seed)

    text, order = f"pk32_{name}_{kind} v[40:45], v[4:19], v37", range(32)
    if kind == "f32":
        text = f"2xpk16_{name}_f32 v[40:45], v[4:19], v[20:35], v37"
        order = [n // 2 + 16 * (n % 2) for n in range(32)]
    for got, block, _, scale in results(text, blocks):
        assert codes.split(got) == narrow(
            [values.decode(block)[n] for n in order], scale, name, THE
        )
