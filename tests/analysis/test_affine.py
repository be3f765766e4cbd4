"""An affine value, where its conditions hold, against the same arithmetic done for each lane."""

import random

import pytest

from rukh.analysis.affine import AffineValues
from rukh.analysis.stages import in_order
from rukh.ir.ops import Op, Type, const, intern, table
from rukh.ir.simplify import build
from rukh.ir.values import I32, I64, U32, U64

LANES = 32
EDGES = (0, 64, 4096, 2**30, 2**31, 2**32)


def sign_extended(word):
    return word - (word >> 31 << 32)


# Each as Rukh's operations, and on Python's integers. `k` is any word, and `n` is below 32.
OPERATIONS = [
    (lambda a, b, k, n: a + b, None),
    (lambda a, b, k, n: a - b, None),
    (lambda a, b, k, n: a + k, None),
    (lambda a, b, k, n: ~a, None),
    (lambda a, b, k, n: a ^ k, None),
    (lambda a, b, k, n: a ^ n, None),
    (lambda a, b, k, n: a ^ n << k % 11, None),
    (lambda a, b, k, n: a * (n - 9), None),
    (lambda a, b, k, n: a << n % 8, None),
    (lambda a, b, k, n: a >> n, None),
    (lambda a, b, k, n: a & (1 << n) - 1, None),
    (lambda a, b, k, n: a & ((1 << n) - 1 << k % 7) % 2**32, None),
    (lambda a, b, k, n: a | k, None),
    (lambda a, b, k, n: a | n % 4 + (n << 12), None),
    (lambda a, b, k, n: a | b, None),
    (lambda a, b, k, n: (a.to(I32) >> n).to(U32), lambda a, b, k, n: sign_extended(a) >> n),
    (lambda a, b, k, n: (a < b).to(U32), lambda a, b, k, n: a < b),
    (
        lambda a, b, k, n: (a.to(I32) < b.to(I32)).to(U32),
        lambda a, b, k, n: sign_extended(a) < sign_extended(b),
    ),
    (lambda a, b, k, n: (a < k).to(U32), lambda a, b, k, n: a < k),
    (lambda a, b, k, n: (a.widen() * 12 + k).high(), lambda a, b, k, n: a * 12 + k >> 32),
    (
        lambda a, b, k, n: (a.to(I32).to(I64).to(U64) * 24 + b.widen()).high(),
        lambda a, b, k, n: sign_extended(a) * 24 + b >> 32,
    ),
    (
        lambda a, b, k, n: (U64.pack(a, b) * 3).high(),
        lambda a, b, k, n: (b << 32 | a) * 3 >> 32,
    ),
]


def word_near_an_edge(chance):
    return (chance.choice(EDGES) + chance.choice([0, 0, 32, chance.randrange(-99, 99)])) % 2**32


def value_of(root, leaves):
    values = {}
    for node in in_order([root], set()):
        leaf = const(node.type, leaves[node]) if node in leaves else node
        is_leaf = node in leaves or not node.args
        values[node] = leaf if is_leaf else build(node.op, node.type, *map(values.get, node.args))
    return values[root].constant


@pytest.mark.parametrize("seed", range(4))
def test_an_affine_value_gives_every_lane_its_value(seed):
    chance, confirmed, refused = random.Random(seed), 0, 0
    for _ in range(150):
        pool, origins = [], {}
        for register in range(2):
            unit, row = chance.choice([0, 1, 1, 4, -4, 3]), chance.choice([16, 16, 17, 1024])
            steps = [(lane % 16 + lane // 16 * row) * unit for lane in range(LANES)]
            origin = intern(Op.SCALAR, Type.I32, (U32(register).node,))
            origins[origin] = word_near_an_edge(chance)
            lanes = [(origins[origin] + step) % 2**32 for step in steps]
            pool.append((U32(table(steps)) + U32(origin), lanes))
        guess = origins.get if chance.random() < 0.3 else lambda _: None
        affine_values = AffineValues(range(LANES), lambda _: True, guess, lambda _: False)
        for _ in range(8):
            (a, xs), (b, ys) = chance.choices(pool, k=2)
            build, compute = chance.choice(OPERATIONS)
            numbers = word_near_an_edge(chance), chance.randrange(32)
            value = build(a, b, *numbers)
            lanes = [
                (compute or build)(*pair, *numbers) % 2**32 for pair in zip(xs, ys, strict=True)
            ]
            if affine := affine_values.of(value.node):
                if all(value_of(each, origins) for each in affine.conditions):
                    assert [value_of(affine.in_lane(n), origins) for n in range(LANES)] == lanes
                    confirmed += 1
                    pool.append((value, lanes))
                else:
                    refused += 1
    assert confirmed > 500 and refused > 20
