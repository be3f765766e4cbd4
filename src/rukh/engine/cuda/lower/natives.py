"""Finds expressions for which the card has an instruction or two of its own."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from rukh.analysis.stages import in_order
from rukh.ir.block import IrBlock
from rukh.ir.ops import SHORTCUT, Node, Op, Type
from rukh.ir.values import F32, F64, I32, U32
from rukh.isa.semantics.convert import truncated
from rukh.isa.semantics.extremes import greater_number, lesser_number
from rukh.isa.semantics.transcendental import reciprocal_root

# The card's estimate and a step of Newton's method round every reciprocal correctly.
_RECIPROCAL = """{ .reg .f32 y, e; .reg .pred p; rcp.approx.ftz.f32 y, $1; neg.f32 e, $1;
fma.rn.ftz.f32 e, e, y, 0f3F800000; setp.num.f32 p, e, e; @p fma.rn.ftz.f32 y, y, e, y;
mov.f32 $0, y; }"""
# Here they leave about half a unit of error. An exact division and root take five times as long.
_RECIPROCAL_ROOT = """{ .reg .f32 y, h, e, t; .reg .pred p; rsqrt.approx.ftz.f32 y, $1;
mul.rn.f32 h, $1, y; neg.f32 h, h; fma.rn.f32 t, $1, y, h; neg.f32 t, t;
fma.rn.f32 e, h, y, 0f3F800000; fma.rn.f32 e, t, y, e; mul.rn.f32 h, y, 0f3F000000;
setp.num.f32 p, e, e; @p fma.rn.f32 y, h, e, y; mov.f32 $0, y; }"""
_BIT_FINDERS = {
    Op.CTLZ: "bfind.shiftamt.u32 $0, $1;",
    Op.CTTZ: "{ .reg .b32 t; brev.b32 t, $1; bfind.shiftamt.u32 $0, t; }",
}


class Native(NamedTuple):
    ptx: str
    operands: tuple[Node, ...]
    is_estimate: bool = False  # whether its last bit may differ from the expression's


Found = dict[Node, Native]


def unflushed(node: Node) -> Node | None:
    """If the node is a float with its subnormals flushed, that float."""
    is_choice = node.op is Op.SELECT and node.type is Type.F32
    return node.args[2] if is_choice and F32(node.args[2]).flushed().node is node else None


def _of_flushed(node: Node) -> Found:
    """Reciprocals and roots."""
    if (x := unflushed(node)) is None:
        return {}
    flushed = F32(node)
    return {
        (1 / flushed).flushed().node: Native(_RECIPROCAL, (x,)),
        flushed.sqrt().node: Native("sqrt.rn.ftz.f32 $0, $1;", (x,)),
        reciprocal_root(flushed).flushed().node: Native(_RECIPROCAL_ROOT, (x,), is_estimate=True),
    }


def _of_comparison(node: Node) -> Found:
    """The lesser and the greater of two numbers."""
    if node.op is not Op.AND or node.type is not Type.BIT:
        return {}
    if not all(arg.op is Op.FEQ and arg.args[0] is arg.args[1] for arg in node.args):
        return {}
    a, b = operands = tuple(arg.args[0] for arg in node.args)
    if a.type is not b.type:
        return {}
    pair, bits = [(F32 if a.type is Type.F32 else F64)(x) for x in operands], a.type.bits
    return {
        extreme(*ordered).node: Native(f"{name}.f{bits} $0, $1, $2;", operands)
        for name, extreme in (("min", lesser_number), ("max", greater_number))
        for ordered in (pair, pair[::-1])
    }


def _of_conversion(node: Node) -> Found:
    if node.op not in (Op.FPTOSI, Op.FPTOUI) or node.args[0].type is not Type.F32:
        return {}
    kind, name = (I32, "s32") if node.op is Op.FPTOSI else (U32, "u32")
    return {
        truncated(F32(node.args[0]), kind).node: Native(f"cvt.rzi.{name}.f32 $0, $1;", node.args)
    }


def _of_bit_search(node: Node) -> Found:
    if node.op is not Op.SELECT or node.type is not Type.I32 or node.args[2].op not in _BIT_FINDERS:
        return {}
    test, for_zero, count = node.args
    is_it = for_zero.constant == Type.I32.ones and test is (U32(count.args[0]) == 0).node
    return {node: Native(_BIT_FINDERS[count.op], count.args)} if is_it else {}


def _of_dot(node: Node) -> Found:
    for dot, total in (node.args, node.args[::-1]) if node.op is Op.ADD else ():
        if dot.op is Op.DOT_BYTES and isinstance(dot.attr, tuple):
            types = ".".join("s32" if is_signed else "u32" for is_signed in dot.attr)
            return {node: Native(f"dp4a.{types} $0, $1, $2, $3;", (*dot.args, total))}
    return {}


def _of_half_fma(node: Node) -> Found:
    """One that is rounded once, which in wider types needs care."""
    if node.attr is not SHORTCUT or node.type is not Type.F16 or node.args[1].op is not Op.FPTRUNC:
        return {}
    (wide,) = node.args[1].args
    if wide.op is not Op.FMA or any(arg.op is not Op.FPEXT for arg in wide.args):
        return {}
    return {node: Native("fma.rn.f16 $0, $1, $2, $3;", tuple(arg.args[0] for arg in wide.args))}


# Each takes a part of the expressions that it knows.
_FINDERS: tuple[Callable[[Node], Found], ...] = (
    _of_flushed,
    _of_comparison,
    _of_conversion,
    _of_bit_search,
    _of_dot,
    _of_half_fma,
)


@lru_cache(maxsize=1 << 14)
def natives_in(ir: IrBlock) -> Found:
    roots = [*ir.scalar_writes.values(), *(write.active for write in ir.vector_writes.values())]
    nodes, found = {node for node in in_order(roots, set()) if node.varying}, Found()
    for node in nodes:
        for finder in _FINDERS:
            found |= {whole: native for whole, native in finder(node).items() if whole in nodes}
    return found


def has_estimates(ir: IrBlock) -> bool:
    return any(native.is_estimate for native in natives_in(ir).values())
