"""Lowers the operations of Rukh's IR that stay within a lane. Both engines build on it."""

from collections.abc import Iterable, Sequence

from rukh.analysis.stages import in_order
from rukh.ir.ops import BINARY, COMPARISON, CONVERSION, NEGATIVE_NAN, Node, Op, Type
from rukh.ir.simplify import signed
from rukh.llvm.emitter import NEVER, Emitter, Value, constant, lanes_and_element, vector

TYPES = {type: f"i{type.bits}" for type in Type}
TYPES |= {Type.F16: "half", Type.F32: "float", Type.F64: "double"}


def literal(type: Type, bits: int) -> Value:
    integer = constant(f"i{type.bits}", signed(bits, type))
    return Value(TYPES[type], f"bitcast ({integer} to {TYPES[type]})") if type.is_float else integer


class NodeEmitter(Emitter):
    makes_negative_nans = False  # whether the processor's invalid operations do, as a card's do

    def operation(self, node: Node, values: Sequence[Value]) -> Value:
        """The node's value, from those of its arguments: all scalars, or all vectors."""
        op, first = node.op, values[0]
        if node.attr is NEGATIVE_NAN and not self.makes_negative_nans:
            return self._divided(*values)
        if op in BINARY:
            return self.binary(op.llvm, *values)
        if op in COMPARISON:
            return self.compare(op.llvm, *values)
        if op in CONVERSION:
            converted = self.convert(op.llvm, first, TYPES[node.type])
            return self.freeze(converted) if op in (Op.FPTOSI, Op.FPTOUI) else converted
        if op is Op.SELECT:
            return self.select(*values)
        if op in (Op.LOW, Op.HIGH):
            return self.trunc(self.lshr(first, 32) if op is Op.HIGH else first, "i32")
        if op is Op.PACK:
            return self.join(*values)
        if op in (Op.CTLZ, Op.CTTZ):
            return self.intrinsic(op.llvm, first, NEVER)
        if op is Op.DOT_BYTES:
            assert isinstance(node.attr, tuple)
            return self._dot_bytes(values, node.attr)
        return self.intrinsic(op.llvm, *values)

    def _divided(self, numerator: Value, denominator: Value) -> Value:
        quotient = self.binary("fdiv", numerator, denominator)
        has_numbers = self.compare("ord", numerator, denominator)
        is_invalid = self.and_(self.compare("uno", quotient, quotient), has_numbers)
        lanes, element = lanes_and_element(quotient.type)
        nan = Value(element, "0xFFF8000000000000")  # LLVM writes a float as it does a double
        return self.select(is_invalid, self.splat(nan, lanes) if lanes else nan, quotient)

    def _dot_bytes(self, words: Sequence[Value], are_signed: Sequence[bool]) -> Value:
        """Even bytes and odd ones each become halves, which is the form that LLVM knows as a
        host's multiplication and addition of pairs."""
        lanes = lanes_and_element(words[0].type)[0]
        count, factors = 2 * max(lanes, 1), []
        for word, is_signed in zip(words, are_signed, strict=True):
            halves = self.bitcast(word, vector(count, "i16"))
            extend = self.ashr if is_signed else self.lshr
            both = extend(self.shl(halves, 8), 8), extend(halves, 8)
            factors.append([self.sext(self.freeze(each), "i32") for each in both])
        sums = []
        for products in map(self.mul, *factors):
            sums.append(self.add(*(self.shuffle(products, range(n, count, 2)) for n in (0, 1))))
        return self.bitcast(self.add(*sums), words[0].type)

    def evaluate(self, nodes: Iterable[Node], values: dict[Node, Value]) -> dict[Node, Value]:
        """Adds to `values` those of the nodes, each of which follows its arguments."""
        for node in nodes:
            if node.constant is not None:
                values[node] = literal(node.type, node.constant)
            elif node not in values:
                values[node] = self.operation(node, [values[arg] for arg in node.args])
        return values

    def apply(self, update: Node, arguments: Sequence[Value]) -> Value:
        """The value of an expression in ARGUMENT nodes."""
        nodes = list(in_order([update], set()))
        given = {node: arguments[node.number] for node in nodes if node.op is Op.ARGUMENT}
        return self.evaluate(nodes, given)[update]

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        """One step of a matrix product: integers wrap, and floats are rounded once."""
        if lanes_and_element(total.type)[1] == "i32":
            return self.add(total, self.mul(a, b))
        return self.intrinsic("fma", a, b, total)
