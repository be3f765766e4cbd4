"""The operations that stay within a lane, on one value or on a chunk of lanes."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from rukh.analysis.stages import in_order
from rukh.engine.cpu.lower.code import CHUNK, WORDS, Code
from rukh.ir.ops import Node, Op, Type
from rukh.ir.simplify import build, low, signed

C = TypeVar("C", bound=Code)

_FLOATS = {Type.F16: "half", Type.F32: "float", Type.F64: "double"}
_BINARY = {Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.LSHR, Op.ASHR}
_BINARY |= {Op.FADD, Op.FSUB, Op.FMUL, Op.FDIV}
_CASTS = {Op.ZEXT, Op.SEXT, Op.TRUNC, Op.BITCAST, Op.FPEXT, Op.FPTRUNC}
_CASTS |= {Op.SITOFP, Op.UITOFP, Op.FPTOSI, Op.FPTOUI}
_COMPARISONS = {
    Op.EQ: "icmp eq",
    Op.ULT: "icmp ult",
    Op.SLT: "icmp slt",
    Op.FEQ: "fcmp oeq",
    Op.FLT: "fcmp olt",
    Op.FLE: "fcmp ole",
}
_INTRINSICS = {Op.UMIN, Op.UMAX, Op.SMIN, Op.SMAX, Op.CTPOP, Op.CTLZ, Op.CTTZ, Op.BITREVERSE}
_INTRINSICS |= {Op.FMA, Op.SQRT, Op.FLOOR, Op.CEIL, Op.FTRUNC, Op.ROUNDEVEN}
# A chunk of 64-bit values has its lanes in this order, which is its own inverse. Their halves can
# then be joined and parted without leaving 128 bits of a vector, which is many times quicker.
_WIDE_ORDER = [lane & ~6 | lane >> 1 & 2 | lane << 1 & 4 for lane in range(CHUNK)]
_LONGS, _HALVES = f"<{CHUNK} x i64>", f"<{2 * CHUNK} x i32>"


def element_type(type: Type) -> str:
    return _FLOATS.get(type) or f"i{type.bits}"


def llvm_type(type: Type, varying: bool) -> str:
    if not varying:
        return element_type(type)
    return WORDS if type is Type.BIT else f"<{CHUNK} x {element_type(type)}>"


def literal(type: Type, bits: int) -> str:
    if type.is_float:
        return f"bitcast (i{type.bits} {signed(bits, type)} to {_FLOATS[type]})"
    return str(bits if type is Type.BIT else signed(bits, type))


def broadcast(code: Code, type: Type, value: str) -> str:
    if type is not Type.BIT:
        return code.splat(element_type(type), value)
    word = {"0": "0", "1": "-1"}.get(value) or code.op(f"sext i1 {value} to i32")
    return code.splat("i32", word)


def operation(code: Code, node: Node, values: list[str]) -> str:
    """`values` are those of the node's arguments, each a chunk if that argument is varying."""
    op, varying = node.op, node.varying and code.is_wide
    kind = llvm_type(node.type, varying)
    values = [
        broadcast(code, arg.type, value) if varying and not arg.varying else value
        for arg, value in zip(node.args, values, strict=True)
    ]
    if varying and (result := _between_widths(code, node, values)):
        return result
    typed = [
        f"{llvm_type(arg.type, varying)} {value}"
        for arg, value in zip(node.args, values, strict=True)
    ]
    if varying and node.args[0].type is Type.BIT and op not in _BINARY:
        typed[0] = f"<{CHUNK} x i1> {code.signs(values[0])}"

    if op in _BINARY:
        return code.op(f"{op.name.lower()} {typed[0]}, {values[1]}")
    if op in _COMPARISONS:
        result = code.op(f"{_COMPARISONS[op]} {typed[0]}, {values[1]}")
        return code.mask(result) if varying else result
    if op in _CASTS:
        return _cast(code, op, typed[0], kind)
    if op is Op.SELECT:
        return code.op(f"select {', '.join(typed)}")
    if op in (Op.LOW, Op.HIGH):
        whole = code.op(f"lshr {typed[0]}, 32") if op is Op.HIGH else values[0]
        return code.op(f"trunc i64 {whole} to i32")
    if op is Op.PACK:
        return pack(code, *values)
    if op is Op.ROW_SHUFFLE:
        assert isinstance(node.attr, tuple)
        return code.shuffle(kind, values[0], "poison", list(node.attr))
    if op in (Op.CTLZ, Op.CTTZ):
        typed.append("i1 false")
    name = "trunc" if op is Op.FTRUNC else op.name.lower()
    return code.op(f"call {kind} @llvm.{name}({', '.join(typed)})")


def evaluate(code: Code, nodes: Iterable[Node], values: dict[Node, str]) -> dict[Node, str]:
    """Adds to `values` those of the nodes, each of which follows its arguments."""
    for node in nodes:
        if node.constant is not None:
            values[node] = literal(node.type, node.constant)
        elif node not in values:
            values[node] = operation(code, node, [values[arg] for arg in node.args])
    return values


def applied(
    code: C,
    update: Node,
    arguments: Sequence[str],
    lower: Callable[[C, Node, list[str]], str] = operation,
) -> str:
    """The value of an expression in ARGUMENT nodes."""
    values: dict[Node, str] = {}
    for node in in_order([update], set()):
        if node.constant is not None:
            values[node] = literal(node.type, node.constant)
        elif node.op is Op.ARGUMENT:
            assert isinstance(node.attr, int)
            values[node] = arguments[node.attr]
        else:
            values[node] = lower(code, node, [values[arg] for arg in node.args])
    return values[update]


def narrow_factors(node: Node) -> tuple[Node, Node] | None:
    """The words whose product's upper half it is, if it is one that varies."""
    if node.op is not Op.HIGH or not node.varying or node.args[0].op is not Op.MUL:
        return None
    a, b = node.args[0].args
    if a.op not in (Op.ZEXT, Op.SEXT) or a.args[0].type is not Type.I32:
        return None
    return (a.args[0], low(b)) if build(a.op, Type.I64, low(b)) is b else None


def high_product(code: Code, node: Node, a: str, b: str) -> str:
    """Even lanes and odd ones are widened where they are, which takes no moves across a vector."""
    pairs, shift = f"<{CHUNK // 2} x i64>", "ashr" if node.args[0].args[0].op is Op.SEXT else "lshr"

    def widened(words: str, odd: bool) -> str:
        both = code.op(f"bitcast {WORDS} {words} to {pairs}")
        upper = both if odd else code.op(f"shl {pairs} {both}, splat (i64 32)")
        return code.op(f"{shift} {pairs} {upper}, splat (i64 32)")

    products = (f"mul {pairs} {widened(a, odd)}, {widened(b, odd)}" for odd in (False, True))
    even, odd = (code.op(f"bitcast {pairs} {code.op(each)} to {WORDS}") for each in products)
    return code.shuffle(WORDS, even, odd, [(lane | 1) + lane % 2 * CHUNK for lane in range(CHUNK)])


def pack(code: Code, low: str, high: str) -> str:
    low, high = (code.op(f"zext i32 {half} to i64") for half in (low, high))
    return code.op(f"or disjoint i64 {low}, {code.op(f'shl i64 {high}, 32')}")


def reordered(code: Code, type: Type, chunk: str) -> str:
    """To or from the order that lanes have in memory."""
    return _in_wide_order(code, type, chunk) if type.bits == 64 else chunk


def _in_wide_order(code: Code, type: Type, chunk: str) -> str:
    return code.shuffle(llvm_type(type, True), chunk, "poison", _WIDE_ORDER)


def _cast(code: Code, op: Op, typed: str, kind: str) -> str:
    result = code.op(f"{op.name.lower()} {typed} to {kind}")
    return code.op(f"freeze {kind} {result}") if op in (Op.FPTOSI, Op.FPTOUI) else result


def _joined(code: Code, low: str, high: str) -> str:
    order = [lane + half * CHUNK for lane in _WIDE_ORDER for half in (0, 1)]
    return code.op(f"bitcast {_HALVES} {code.shuffle(WORDS, low, high, order)} to {_LONGS}")


def _half(code: Code, longs: str, upper: bool) -> str:
    halves = code.op(f"bitcast {_LONGS} {longs} to {_HALVES}")
    return code.shuffle(_HALVES, halves, "poison", [2 * lane + upper for lane in _WIDE_ORDER])


def _between_widths(code: Code, node: Node, values: list[str]) -> str | None:
    """For an operation on chunks of which some have 64-bit lanes, and some do not."""
    op, source = node.op, node.args[0].type
    if (source.bits == 64) == (node.type.bits == 64):
        return None
    given, kind = llvm_type(source, True), llvm_type(node.type, True)
    if op is Op.PACK:
        return _joined(code, *values)
    if op in (Op.LOW, Op.HIGH):
        return _half(code, values[0], op is Op.HIGH)
    if op in _COMPARISONS:
        signs = code.op(f"{_COMPARISONS[op]} {given} {values[0]}, {values[1]}")
        return _half(code, code.op(f"sext <{CHUNK} x i1> {signs} to {_LONGS}"), upper=True)
    if source is Type.BIT:
        mask = _joined(code, values[0], values[0])
        signs = f"<{CHUNK} x i1> {code.op(f'icmp slt {_LONGS} {mask}, zeroinitializer')}"
        if op is Op.SELECT:
            return code.op(f"select {signs}, {kind} {values[1]}, {kind} {values[2]}")
        return _cast(code, op, signs, kind)
    if source.bits == 64:
        return _in_wide_order(code, node.type, _cast(code, op, f"{given} {values[0]}", kind))
    return _cast(code, op, f"{given} {_in_wide_order(code, source, values[0])}", kind)
