"""The shadows of the `nan` check: which instruction made a value a NaN or an infinity.

A shadow is the low word of that instruction's address, plus one; or zero. Arithmetic is judged as a
whole instruction, by the types in its mnemonic. Any other instruction passes shadows on.
"""

import re
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

from rukh.analysis.stages import effect_of, in_order
from rukh.checks._native import lib
from rukh.checks.shadow_registers import REGISTERS, Shadows
from rukh.ir.block import IrBlock, Multiply, VectorWrite
from rukh.ir.ops import FALSE, PERMUTES, Node, Op, Type, const, intern
from rukh.ir.simplify import build, invert, low, plus
from rukh.isa.operands import Form

I32, BIT = Type.I32, Type.BIT
_NONE = const(I32, 0)
_TYPE = re.compile(r"_(b?f16|f32|f64|[fb][pf][468]|[iub]\d+|ubyte\d)")
_QUIET_NANS = 0x7FC00000, 0x7FF80000  # of a float, and of a double's upper word


class _Field(NamedTuple):
    """Where in a word a float is, or the upper word of a double."""

    shift: int
    magnitude: int  # its bits but for the sign
    infinity: int


_FLOAT = _Field(0, 0x7FFFFFFF, 0x7F800000)
_FIELDS = {
    "f64": [_Field(0, 0x7FFFFFFF, 0x7FF00000)],
    "f32": [_FLOAT],
    "f16": [_Field(0, 0x7FFF, 0x7C00), _Field(16, 0x7FFF, 0x7C00)],
    "bf16": [_Field(0, 0x7FFF, 0x7F80), _Field(16, 0x7FFF, 0x7F80)],
}


def _any(bits: Iterable[Node]) -> Node:
    return reduce(lambda a, b: build(Op.OR, BIT, a, b), bits, FALSE)


def _latest(shadows: Iterable[Node]) -> Node:
    known = (shadow for shadow in shadows if shadow is not _NONE)
    return reduce(lambda a, b: b if a is _NONE else build(Op.UMAX, I32, a, b), known, _NONE)


def _either(shadow: Node, otherwise: Node) -> Node:
    return build(Op.SELECT, I32, build(Op.EQ, BIT, shadow, _NONE), otherwise, shadow)


def _only_if(bit: Node, shadow: Node) -> Node:
    return build(Op.SELECT, I32, bit, shadow, _NONE)


def _exceeds(words: Iterable[tuple[Node, _Field]], margin: int) -> Node:
    """Whether any is a NaN; or with a margin of 1, an infinity too."""

    def test(word: Node, field: _Field) -> Node:
        shifted = build(Op.LSHR, I32, word, const(I32, field.shift))
        size = build(Op.AND, I32, shifted, const(I32, field.magnitude))
        return build(Op.ULT, BIT, const(I32, field.infinity - margin), size)

    return _any(test(*each) for each in words)


def _position(register: Node) -> tuple[int, int]:
    """The number of the parameter that names its operand, and which word of that it is."""
    nodes = list(in_order([register.args[0]], set()))
    parameter = min((node.number for node in nodes if node.op is Op.PARAMETER), default=0)
    return parameter, register.args[0].args[1].constant or 0 if len(nodes) == 3 else 0


class NanMakers(Shadows):
    number = lib.RUKH_NAN_MAKERS

    def __init__(self, ir: IrBlock, form: Form) -> None:
        super().__init__(ir)
        self._names = [part.name for part in form.parts]
        # Taken now, since `init` adds a product of its own shadows.
        self._products = [effect for effect in ir.effects if isinstance(effect, Multiply)]
        self._here = plus(low(intern(Op.PC, Type.I64, (), 0)), 1)

    def derive(self, node: Node, shadows: list[Node]) -> Node:
        """A library picks a constant NaN or infinity for a result that is out of range."""
        op = node.op
        if op in REGISTERS:
            shadow = self.of_register(node)
            if op is not Op.SOURCE:
                return shadow
            is_nan = _any(build(Op.EQ, BIT, node.args[1], const(I32, it)) for it in _QUIET_NANS)
            return build(Op.SELECT, I32, is_nan, self._here, shadow)
        if op is Op.RESULT:
            effect, word = effect_of(node)
            return self.results[effect][word] if effect in self.results else _NONE
        if node.type is BIT or all(shadow is _NONE for shadow in shadows):
            return _NONE
        if op is Op.SELECT:
            chosen = build(Op.SELECT, I32, node.args[0], *shadows[1:])
            if node.type is not I32:
                return chosen
            return _either(chosen, _only_if(_exceeds([(node, _FLOAT)], 1), _latest(shadows[1:])))
        if op is Op.ROW_SHUFFLE:
            return intern(op, I32, (shadows[0],), node.attr)
        if op in PERMUTES or op is Op.READ_LANE:
            return shadows[0] if shadows[0] is _NONE else build(op, I32, shadows[0], *node.args[1:])
        return _latest(shadows)

    def vector_writes(self) -> dict[Node, VectorWrite]:
        writes, own = super().vector_writes(), list(self.ir.vector_writes.items())
        parts = [[write] for write in own] if len(self._names) == len(own) > 1 else [own]
        for name, written in zip(self._names, parts, strict=False):
            types = _TYPE.findall(name)
            if name.startswith("v_") and set(types) & set(_FIELDS) and "_interp_" not in name:
                values = [write.active for _, write in written]
                for (at, _), shadow in zip(written, self._judged(name, values), strict=True):
                    writes[self.vector(at)] = VectorWrite(shadow, writes[self.vector(at)].inactive)
        return writes

    def _judged(self, name: str, results: list[Node]) -> Iterator[Node]:
        """The shadows of the words that an arithmetic instruction writes."""
        types = _TYPE.findall(name)
        fields = _FIELDS.get(types[0], [])
        if "_pk" not in name and not self.ir.usage.multiplies:
            fields = fields[1:] if "mixhi" in name else fields[:1]
        inherited, had_nan, had_either = self._operands(name, results, types[-1])
        for number, result in enumerate(results):
            if not fields or (types[0] == "f64" and number % 2 == 0):
                yield _NONE
                continue
            own = [(result, field) for field in fields]
            makes_nan = build(Op.AND, BIT, _exceeds(own, 0), invert(had_nan))
            # v_div_scale gives a NaN for any zero, which v_div_fixup then puts right.
            makes = FALSE if "_div_scale_" in name else _any([makes_nan, invert(had_either)])
            yield _only_if(_exceeds(own, 1), _either(inherited, _only_if(makes, self._here)))

    def _operands(self, name: str, results: list[Node], type: str) -> tuple[Node, Node, Node]:
        """The shadow that they pass on, whether any is a NaN, and whether any is not finite."""
        elements = [node for effect in self._products for node in effect.inputs]
        nodes = in_order([*results, *elements], set())
        registers = [node for node in nodes if node.op in (Op.SOURCE, Op.VECTOR)]
        if "_div_fixup_" in name:  # its first operand is a quotient that may be anything
            first = min(_position(each)[0] for each in registers if each.op is Op.SOURCE)
            registers = [each for each in registers if _position(each)[0] != first]
        inherited = _latest(map(self.of_register, registers))
        if self._products:
            return self._of_the_wave(inherited, [node for node in elements if node.type.is_float])
        if type == "f64":
            registers = [each for each in registers if _position(each)[1] % 2]
        fields = _FIELDS.get(type, []) + [_FLOAT] * ("_mix" in name or "_dot" in name)
        words = [(register, field) for register in registers for field in fields]
        return inherited, _exceeds(words, 0), _exceeds(words, 1)

    def _of_the_wave(self, inherited: Node, elements: list[Node]) -> tuple[Node, Node, Node]:
        """Any lane's elements may reach a lane of a matrix product."""
        bits = self.ir.bits_type.type

        def in_any_lane(bit: Node) -> Node:
            return invert(build(Op.EQ, BIT, build(Op.BALLOT, bits, bit), const(bits, 0)))

        def is_nan(value: Node) -> Node:
            return invert(build(Op.FEQ, BIT, value, value))

        marked = build(Op.BALLOT, bits, invert(build(Op.EQ, BIT, inherited, _NONE)))
        first = build(Op.CTTZ, bits, build(Op.OR, bits, marked, const(bits, 1 << bits.bits - 1)))
        shadow = build(Op.READ_LANE, I32, inherited, first if bits is I32 else low(first))
        differences = (build(Op.FSUB, each.type, each, each) for each in elements)
        had_nan, had_either = (_any(map(is_nan, each)) for each in (elements, differences))
        return _either(inherited, shadow), in_any_lane(had_nan), in_any_lane(had_either)
