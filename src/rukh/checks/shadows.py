"""Makes an IR block carry, beside each value, which of its bits come from something unwritten.

Logic and moves are followed bit by bit, since compilers freely keep junk in the unused part of a
register or a lane mask. Arithmetic spoils the bits that it could carry into, or all of them.
"""

from functools import reduce

from rukh.analysis.stages import effect_of, in_order
from rukh.checks._native import lib
from rukh.ir.block import (
    Access,
    Action,
    Alarm,
    Branch,
    Effect,
    IrBlock,
    Jump,
    Multiply,
    ShadowAccess,
    VectorWrite,
)
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.matrix import Matrix, Product
from rukh.ir.ops import MOVES, STEERED, Node, Op, Type, const, intern
from rukh.ir.simplify import build, invert, plus

I32, I64, F32, BIT = Type.I32, Type.I64, Type.F32, Type.BIT
_INTEGERS = {1: BIT, 16: Type.I16, 32: I32, 64: I64}


def _either(*shadows: Node) -> Node:
    return reduce(lambda a, b: build(Op.OR, a.type, a, b), shadows)


def _both(a: Node, b: Node) -> Node:
    return build(Op.AND, a.type, a, b)


def _any(shadow: Node) -> Node:
    if shadow.type is BIT:
        return shadow
    return invert(build(Op.EQ, BIT, shadow, const(shadow.type, 0)))


def _all_if_any(type: Type, *shadows: Node) -> Node:
    return build(Op.SEXT, type, _either(*map(_any, shadows)))


def depends_on_old_value(access: Access) -> bool:
    assert access.update is not None
    nodes = in_order([access.update], set())
    return any(node.op is Op.ARGUMENT and node.attr == 0 for node in nodes)


class _Shadows:
    def __init__(self, ir: IrBlock) -> None:
        self._ir = ir
        self._of: dict[Node, Node] = {}
        self._seen: set[Node] = set()
        self._loaded: dict[Effect, list[Node]] = {}

    def scalar(self, location: Node) -> Node:
        return plus(location, lib.RUKH_SHADOW_DISTANCE // 4)

    def vector(self, location: Node) -> Node:
        return plus(location, lib.RUKH_SHADOW_DISTANCE // (4 * self._ir.wave_size))

    def of(self, root: Node) -> Node:
        for node in in_order([root], self._seen):
            self._of[node] = self._derive(node, [self._of[arg] for arg in node.args])
        return self._of[root]

    def _derive(self, node: Node, shadows: list[Node]) -> Node:
        op, args, type = node.op, node.args, _INTEGERS[node.type.bits]
        if op in (Op.SCALAR, Op.VECTOR, Op.SOURCE):
            scalar = intern(Op.SCALAR, I32, (self.scalar(args[0]),))
            vector = intern(Op.VECTOR, I32, (self.vector(args[0]),))
            is_scalar = build(Op.ULT, BIT, args[0], const(I32, FIRST_VECTOR))
            choices = {Op.SCALAR: scalar, Op.VECTOR: vector}
            return choices.get(op) or build(Op.SELECT, I32, is_scalar, scalar, vector)
        if op is Op.RESULT:
            effect, number = effect_of(node)
            if isinstance(effect, Multiply):
                return _all_if_any(type, self._loaded[effect][number])
            return self._loaded[effect][number] if effect in self._loaded else const(type, 0)
        if all(shadow.constant == 0 for shadow in shadows):
            return const(type, 0)
        if op is Op.BITCAST:
            return shadows[0]
        if op is Op.ROW_SHUFFLE:
            return intern(op, type, (shadows[0],), node.attr)
        if op in MOVES:
            return build(op, type, *shadows)
        if op in STEERED:
            return _either(build(op, type, shadows[0], *args[1:]), _all_if_any(type, shadows[1]))
        if op in (Op.AND, Op.OR):  # a known bit can decide the result by itself
            a, b = args if op is Op.AND else map(invert, args)
            return _either(_both(*shadows), _both(a, shadows[1]), _both(shadows[0], b))
        if op is Op.XOR:
            return _either(*shadows)
        if op in (Op.ADD, Op.SUB, Op.MUL):
            spoilt = _either(*shadows)
            return _either(spoilt, build(Op.SUB, type, const(type, 0), spoilt))
        if op is Op.EQ:  # a known difference settles it
            spoilt = _either(*shadows)
            known_differences = _both(build(Op.XOR, args[0].type, *args), invert(spoilt))
            return _both(_any(spoilt), invert(_any(known_differences)))
        if op is Op.SELECT:
            differ = build(Op.XOR, type, *(build(Op.BITCAST, type, arg) for arg in args[1:]))
            chosen = build(Op.SELECT, type, args[0], shadows[1], shadows[2])
            return build(Op.SELECT, type, shadows[0], _either(differ, *shadows[1:]), chosen)
        return _all_if_any(type, *shadows)

    def alarm(self, kind: int, values: list[Node], mask: Node | None = None) -> None:
        """Reports if any of the values is unwritten, in a lane of the mask."""
        unwritten = _either(*(_any(self.of(value)) for value in values))
        if mask is not None:
            unwritten = _both(unwritten, mask)
        if unwritten.constant != 0:
            bits = build(Op.BALLOT, self._ir.bits_type.type, unwritten)
            self._ir.perform(
                Alarm(kind, build(Op.ZEXT if unwritten.varying else Op.SEXT, I64, bits))
            )

    def multiply(self, effect: Multiply) -> None:
        """With NaN for what is unwritten, just the rows and columns that use it are spoilt."""

        def spoilt(matrix: Matrix) -> Matrix:
            nans = (_all_if_any(I32, self.of(value)) for value in matrix.values)
            return Matrix(matrix.layout, "f32", tuple(build(Op.BITCAST, F32, n) for n in nans))

        product = effect.product
        shadow = Product(spoilt(product.a), spoilt(product.b), spoilt(product.c), product.positions)
        self._loaded[effect] = [build(Op.BITCAST, I32, n) for n in self._ir.multiply(shadow)]
        self._ir.perform(effect)

    def surround(self, access: Access) -> None:
        """Performs the access, with its shadow's."""
        ir, place, size = self._ir, access.place, access.size
        self.alarm(lib.RUKH_UNWRITTEN_ADDRESS, [place.base, place.offset], place.mask)
        stored = [self.of(word) for word in access.data]
        if access.action is not Action.STORE:
            loaded = ir.perform(ShadowAccess(Action.LOAD, place, size), access.words)
            self._loaded[access] = [word.node for word in loaded]
        if access.action is Action.ATOMIC:
            old = self._loaded[access]
            stored = [_all_if_any(I32, *stored, *old * depends_on_old_value(access))] * len(old)
        if stored:
            ir.perform(ShadowAccess(Action.STORE, place, size, tuple(stored)))
        ir.perform(access)


def add_shadows(ir: IrBlock) -> None:
    """To the IR block of one instruction. Its reaching exec is for the native check to notice."""
    shadows, effects = _Shadows(ir), ir.effects
    ir.effects, ir.instructions = [], 0
    for effect in effects:
        if isinstance(effect, Access):
            shadows.surround(effect)
        elif isinstance(effect, Multiply):
            shadows.multiply(effect)
        else:
            ir.perform(effect)
    if isinstance(ir.exit, Branch):
        shadows.alarm(lib.RUKH_UNWRITTEN_BRANCH, [ir.exit.condition])
    elif isinstance(ir.exit, Jump):
        shadows.alarm(lib.RUKH_UNWRITTEN_BRANCH, [ir.exit.address])
    ir.instructions = 1
    ir.scalar_writes |= {
        shadows.scalar(at): shadows.of(value) for at, value in ir.scalar_writes.items()
    }
    ir.vector_writes |= {
        shadows.vector(at): VectorWrite(shadows.of(write.active), shadows.of(write.inactive))
        for at, write in ir.vector_writes.items()
    }
