"""The operations that stay within a lane, on one value or on a chunk of lanes."""

from collections.abc import Iterable

from rukh.engine.lower.code import CHUNK, WORDS, Code
from rukh.isa.ir import Node, Op, Type
from rukh.isa.simplify import build, low, signed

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
OPERATIONS = {*_BINARY, *_CASTS, *_COMPARISONS, *_INTRINSICS, Op.SELECT, Op.LOW, Op.HIGH, Op.PACK}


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
        result = code.op(f"{op.name.lower()} {typed[0]} to {kind}")
        return code.op(f"freeze {kind} {result}") if op in (Op.FPTOSI, Op.FPTOUI) else result
    if op is Op.SELECT:
        return code.op(f"select {', '.join(typed)}")
    if op in (Op.LOW, Op.HIGH):
        return _half(code, op, varying, typed[0])
    if op is Op.PACK:
        return pack(code, varying, *values)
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


def _half(code: Code, op: Op, varying: bool, wide: str) -> str:
    kind = llvm_type(Type.I64, varying)
    if op is Op.HIGH:
        shifted = code.op(f"lshr {wide}, {'splat (i64 32)' if varying else 32}")
        wide = f"{kind} {shifted}"
    return code.op(f"trunc {wide} to {llvm_type(Type.I32, varying)}")


def pack(code: Code, varying: bool, low: str, high: str) -> str:
    if varying:
        order = [lane + half * CHUNK for lane in range(CHUNK) for half in (0, 1)]
        mixed = code.shuffle(WORDS, low, high, order)
        return code.op(f"bitcast <{2 * CHUNK} x i32> {mixed} to <{CHUNK} x i64>")
    low, high = (code.op(f"zext i32 {half} to i64") for half in (low, high))
    return code.op(f"or disjoint i64 {low}, {code.op(f'shl i64 {high}, 32')}")
