"""Simplifying an expression never changes its value."""

import random

import pytest

from rukh.ir.ops import Op, Type, const, intern
from rukh.ir.simplify import build

BIT, I32, I64 = Type.BIT, Type.I32, Type.I64
EDGES = (0, 1, 2, 31, 32, 33, 63, 2**31, 2**32 - 1, 2**32, 2**63, 2**64 - 1)


def as_signed(value, type):
    return value - 2**type.bits if value >= 2 ** (type.bits - 1) else value


def evaluate(node, registers):
    if node.op is Op.CONST:
        return node.attr
    if node.op in (Op.VECTOR, Op.SCALAR):
        return registers[node.op, node.args[0].attr]
    values = [evaluate(arg, registers) for arg in node.args]
    a, b, c = [*values, 0, 0][:3]
    sa, sb = (as_signed(value, node.args[0].type) for value in (a, b))
    meanings = {
        Op.ADD: lambda: a + b,
        Op.SUB: lambda: a - b,
        Op.MUL: lambda: a * b,
        Op.AND: lambda: a & b,
        Op.OR: lambda: a | b,
        Op.XOR: lambda: a ^ b,
        Op.SHL: lambda: a << b,
        Op.LSHR: lambda: a >> b,
        Op.ASHR: lambda: sa >> b,
        Op.EQ: lambda: a == b,
        Op.ULT: lambda: a < b,
        Op.SLT: lambda: sa < sb,
        Op.ZEXT: lambda: a,
        Op.SEXT: lambda: sa,
        Op.TRUNC: lambda: a,
        Op.LOW: lambda: a,
        Op.HIGH: lambda: a // 2**32,
        Op.PACK: lambda: a + b * 2**32,
        Op.SELECT: lambda: b if a else c,
    }
    return meanings[node.op]() % 2**node.type.bits


def expression(rng, type, depth):
    """The same expression twice: as written, and simplified."""

    def combine(op, *parts):
        written, simplified = zip(*parts, strict=True)
        return intern(op, type, written), build(op, type, *simplified)

    def part(type):
        return expression(rng, type, depth - 1)

    if depth <= 0 and type is I32 and rng.random() < 0.7:
        register = intern(rng.choice((Op.VECTOR, Op.SCALAR)), I32, (const(I32, rng.randrange(2)),))
        return register, register
    if depth < 0 or rng.random() < 0.1:
        return (const(type, rng.choice(EDGES)),) * 2
    kind = rng.randrange(5)
    if kind == 0:
        return combine(Op.SELECT, part(BIT), part(type), part(type))
    if kind == 1 or (type is BIT and kind == 2):
        ops = (Op.AND, Op.OR, Op.XOR) + (() if type is BIT else (Op.ADD, Op.SUB, Op.MUL))
        return combine(rng.choice(ops), part(type), part(type))
    if type is BIT:
        compared = rng.choice((I32, I64))
        return combine(rng.choice((Op.EQ, Op.ULT, Op.SLT)), part(compared), part(compared))
    if kind == 2:
        count = const(type, rng.randrange(type.bits))
        return combine(rng.choice((Op.SHL, Op.LSHR, Op.ASHR)), part(type), (count, count))
    if kind == 3:
        return combine(rng.choice((Op.ZEXT, Op.SEXT)), part(I32 if type is I64 else BIT))
    if type is I64:
        return combine(Op.PACK, part(I32), part(I32))
    return combine(rng.choice((Op.LOW, Op.HIGH, Op.TRUNC)), part(I64))


@pytest.mark.parametrize("type", [BIT, I32, I64], ids=lambda type: type.name)
def test_random_expressions_keep_their_values(type):
    rng = random.Random(type.bits)
    changed = 0
    for _ in range(1500):
        written, simplified = expression(rng, type, rng.randrange(1, 5))
        changed += simplified is not written
        for _ in range(3):
            registers = {
                (op, n): rng.choice((*EDGES, rng.getrandbits(32))) % 2**32
                for op in (Op.VECTOR, Op.SCALAR)
                for n in range(2)
            }
            assert evaluate(simplified, registers) == evaluate(written, registers), written
    assert changed > 500
