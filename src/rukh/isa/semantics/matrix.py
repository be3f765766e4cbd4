"""Matrix multiplication: CDNA's MFMA and SMFMAC, and RDNA's WMMA and SWMMAC.

A mnemonic says the types and the shape. All these instructions ignore exec.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

from rukh.ir.block import Unsupported
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.matrix import Fold, FragmentLayout, Matrix, Product, Shortcut, Whole, fold_of
from rukh.ir.ops import Node, Type
from rukh.ir.values import (
    BF16,
    F16,
    F32,
    F64,
    I32,
    U16,
    U32,
    U64,
    V,
    Value,
    from_words,
    join,
    lane_id,
    select,
)
from rukh.isa.catalog import general, has_model
from rukh.isa.dpp import pull
from rukh.isa.half_sums import shortcut_for
from rukh.isa.matrix_layouts import mfma_factor, mfma_result, wmma_factor, wmma_result
from rukh.isa.minifloat import minifloat, unpack_codes
from rukh.isa.mode import Exact
from rukh.isa.operands import Operands
from rukh.isa.semantics.convert import to_bf16
from rukh.isa.semantics.integer import add
from rukh.isa.sums import Unit, unit_of
from rukh.targets import Target

_TYPES: dict[str, type[Value]] = {"f64": F64, "f32": F32, "f16": F16, "bf16": BF16, "i32": I32}
_F8F6F4 = ("fp8", "bf8", "fp6", "bf6", "fp4")  # as `cbsz` and `blgp` number them
_XF32_BITS = 0xFFFFE000
_SCALE_BLOCK = 32

# For each `blgp`, the group of 16 lanes from which each group takes B.
_LANE_GROUPS = ("0123", "0101", "2323", "1230", "0000", "1111", "2222", "3333")


class Signature(NamedTuple):
    result: str
    rows: int  # and columns
    depth: int  # B's length along k
    a: str
    b: str
    sparse: bool

    @property
    def kept_depth(self) -> int:
        """How many of each row of A its registers hold."""
        return self.depth // 2 if self.sparse else self.depth


def _bits(element: str) -> int:
    return int(element.lstrip("bfipux"))


def _matrix(layout: FragmentLayout, element: str, values: Sequence[Value]) -> Matrix:
    return Matrix(layout, element, tuple(value.node for value in values))


def _read(i: Operands, role: str) -> list[U32]:
    return i.lane_words(role, inactive_too=True)


def _addend_role(i: Operands, s: Signature) -> str:
    """Reading it as `dst` shows a back end that the product can be added in place."""
    return "dst" if s.sparse or i.fixed("src2_is_dst") else "src2"


def _widened(code: U32, element: str, target: Target, flush: bool) -> Value:
    width = _bits(element)
    if element[0] in "iu":
        return code.to(I32).field(0, width) if element[0] == "i" else code.to(I32)
    if width <= 8:
        return minifloat(element, target).decode(code)
    if element == "xf32":
        return F32.from_bits(code & _XF32_BITS)
    value: Any = from_words(_TYPES[element], [code])
    return (value.flushed() if flush else value).to(F32)  # type: ignore[no-any-return]


def _unpack(
    registers: Sequence[U32], element: str, target: Target, flush: bool = False
) -> list[Any]:
    """A lane's elements, as F32, F64 or I32."""
    width = _bits(element)
    if width == 64:
        return [from_words(F64, list(registers[n : n + 2])) for n in range(0, len(registers), 2)]
    codes = (code & (1 << width) - 1 for code in unpack_codes(registers, width))
    return [_widened(code, element, target, flush) for code in codes]


def _elements(i: Operands, role: str, element: str, flush: bool = False) -> list[Any]:
    return _unpack(_read(i, role), element, i.target, flush)


def _positions(i: Operands, count: int, key: int) -> tuple[Node, ...]:
    """Where a sparse A's elements belong. The register may have room for several sets."""
    start = 2 * count * key % 32
    return tuple(_read(i, "src2")[0].field(start + 2 * n, 2).node for n in range(count))


def _multiply(i: Operands, operation: Product, kind: type[V]) -> list[V]:
    return [kind(node) for node in i.ir.multiply(operation)]


_fold_of_unit = cache(Unit.fold)


def _exact_fold(i: Operands, s: Signature) -> Fold | None:
    if Exact.MATRICES not in i.exact:
        return None
    in_pairs = s.a == "bf16" and not i.name.endswith("_1k")
    unit = unit_of(i.target, s.a, s.b, s.result, i.mode.saturates, in_pairs)
    return _fold_of_unit(unit, s.kept_depth)


def _shortcut(i: Operands, s: Signature) -> Shortcut | None:
    if Exact.MATRICES in i.exact and (s.a, s.result) == ("f16", "f32") and not s.sparse:
        return shortcut_for(i.target.float_sums, s.depth)
    return None


# CDNA.


def _from_lanes(registers: list[U32], lanes: U32) -> list[U32]:
    return [pull(register, lanes, 64) for register in registers]


def _broadcast_factors(i: Operands, s: Signature, blocks: int) -> tuple[list[U32], list[U32]]:
    """`cbsz` and `abid` give one block's A to its neighbours, and `blgp` moves B between lanes."""
    a, b, lane = _read(i, "src0"), _read(i, "src1"), lane_id()
    sharing, chosen = 1 << i.fixed("cbsz"), i.fixed("abid")
    if sharing > blocks or chosen >= sharing:
        raise Unsupported(f"cbsz and abid name a block that {i.name} does not have")
    if sharing > 1:
        a = _from_lanes(a, lane & ~((sharing - 1) * s.rows) | chosen * s.rows)
    if blocks == 1 and s.a != "f32" and i.target.mfma_negates_by_blgp:
        i.reject("blgp")
    if i.fixed("blgp"):
        groups = U32(int(_LANE_GROUPS[i.fixed("blgp")][::-1], 16))
        b = _from_lanes(b, groups.field(lane >> 4 << 2, 4) << 4 | lane & 15)
    return a, b


def _accumulate(
    i: Operands, s: Signature, a: Matrix, b: Matrix, c: list[Any], flush: bool = False, **rest: Any
) -> None:
    layout = mfma_result(s.rows, a.layout.size("b"), s.result == "f64")
    operation = Product(a, b, _matrix(layout, s.result, c), **rest)
    results = [value.to(_TYPES[s.result]) for value in _multiply(i, operation, type(c[0]))]
    i.set_lanes("dst", *(x.flushed() if flush else x for x in results), inactive_too=True)


def _mfma_factors(s: Signature, blocks: int, a: list[Any], b: list[Any]) -> tuple[Matrix, Matrix]:
    return (
        _matrix(mfma_factor("i", s.rows, s.kept_depth, blocks, _bits(s.a)), s.a, a),
        _matrix(mfma_factor("j", s.rows, s.depth, blocks, _bits(s.b)), s.b, b),
    )


def mfma(s: Signature, i: Operands) -> None:
    blocks = i.widths["dst"] * 64 // s.rows**2
    flush_all = i.target.flushes_16_bit_factors and _bits(s.a) == 16
    flush = flush_all or (s.a == "f32" and i.mode.flushes_inputs(Type.F32))
    a, b = _broadcast_factors(i, s, blocks)
    a, b = _unpack(a, s.a, i.target, flush), _unpack(b, s.b, i.target, flush)
    c = _elements(i, _addend_role(i, s), s.result, flush_all)
    factors = _mfma_factors(s, blocks, a, b)
    _accumulate(i, s, *factors, c, flush_all, fold=_exact_fold(i, s), shortcut=_shortcut(i, s))


def mfma_f64(s: Signature, i: Operands) -> None:
    """From CDNA3 the bits of `blgp` negate A, B and C."""
    i.reject("cbsz", "abid")
    if not i.target.mfma_negates_by_blgp:
        i.reject("blgp")
    a, b, c = (
        [-x if i.fixed("blgp") >> n & 1 else x for x in _elements(i, f"src{n}", s.a)]
        for n in range(3)
    )
    _accumulate(i, s, *_mfma_factors(s, i.widths["dst"] * 32 // s.rows**2, a, b), c)


def _scaled(i: Operands, factor: Matrix, rows: int, number: int) -> Matrix:
    """Each 32 along k share a power of two, which the lanes hold in that order.

    The values become F64, since one factor's scale may undo what the other's would overflow.
    """
    byte = (i.fixed("op_sel") >> number & 1) | (i.fixed("op_sel_hi") >> number & 1) << 1
    own = _read(i, f"src{3 + number}")[0].field(8 * byte, 8)
    exponents = [own] * len(factor.values)
    if _bits(factor.element) == 8:  # a lane's two runs are each half a block
        lane, run = lane_id(), _SCALE_BLOCK // 2
        first = lane >> 1 & -rows | lane & (rows - 1)
        exponents = [pull(own, first + 32 * (n // run), 64) for n in range(len(exponents))]
    values = []
    for node, exponent in zip(factor.values, exponents, strict=True):
        scale = U64.pack(U32(0), (exponent + (1023 - 127)) << 20).bitcast(F64)
        values.append(F32(node).to(F64) * select(exponent == 0xFF, math.nan, scale))
    return _matrix(factor.layout, "f64", values)


def mfma_f8f6f4(s: Signature, i: Operands) -> None:
    s = s._replace(a=_F8F6F4[i.fixed("cbsz")], b=_F8F6F4[i.fixed("blgp")])
    values = _elements(i, "src0", s.a), _elements(i, "src1", s.b)
    a, b = _mfma_factors(s, 1, *values)
    c = _elements(i, _addend_role(i, s), s.result)
    if i.has("src3"):
        a, b, c = _scaled(i, a, s.rows, 0), _scaled(i, b, s.rows, 1), [x.to(F64) for x in c]
    else:
        i.reject("abid")  # which asks for scales that an earlier instruction loaded
    _accumulate(i, s, a, b, c)


def smfmac(s: Signature, i: Operands) -> None:
    i.reject("blgp")
    a, b = _elements(i, "src0", s.a), _elements(i, "src1", s.b)
    c = _elements(i, _addend_role(i, s), s.result)
    positions = _positions(i, len(a), key=0 if i.fixed("cbsz") & 3 else i.fixed("abid"))
    _accumulate(i, s, *_mfma_factors(s, 1, a, b), c, positions=positions)


# RDNA.


def _narrowed(value: F32, element: str) -> F16 | BF16:
    return value.to(F16) if element == "f16" else to_bf16(value)


@cache
def _plain_fold(count: int, result: str) -> Fold:
    """Adds so many products at a time to the total, which it then saturates or narrows."""

    def step(a: Sequence[Whole], b: Sequence[Whole], total: Any) -> Any:
        part = total.of(0)
        for (x,), (y,) in zip(a, b, strict=True):
            part = x * y + part if result == "i32" else x.fma(y, part)
        if result == "i32":
            return add(total, part, clamp=True)
        return _narrowed(total + part, result).to(F32)

    return fold_of(count, I32 if result == "i32" else F32, lambda x, _: Whole(x), step)


def _fold(i: Operands, s: Signature) -> Fold | None:
    """Hardware rounds to 16 bits, or saturates, after every few products. How few is fitted to
    the values that ROCm's rocjitsu measured."""
    if exact := _exact_fold(i, s):
        return exact
    if _bits(s.result) == 16:
        return _plain_fold(2 if i.target.wmma == "replicated" else 4, s.result)
    if s.result == "i32" and i.fixed("clamp"):
        return _plain_fold((16 if i.target.wmma == "replicated" else 64) // _bits(s.a), s.result)
    return None


def _wmma_addend(i: Operands, s: Signature, flush: bool) -> list[Any]:
    role = _addend_role(i, s)
    registers = _read(i, role)
    if _bits(s.result) == 32:
        return _unpack(registers, s.result, i.target, flush)
    is_constant = i.location(role) < FIRST_VECTOR  # which then stands in every half
    both = join(registers[0].to(U16), registers[0].to(U16))
    c = _unpack([select(is_constant, both, word) for word in registers], s.result, i.target, flush)
    return c[i.fixed("op_sel") >> 2 & 1 :: 2] if i.target.wmma == "replicated" else c


def _wmma_words(i: Operands, s: Signature, results: list[Any]) -> list[U32]:
    if _bits(s.result) == 32:
        return [value.bitcast(U32) for value in results]
    halves: list[Value] = [_narrowed(value, s.result) for value in results]
    if i.target.wmma == "packed":
        return list(map(join, halves[::2], halves[1::2]))
    if i.fixed("op_sel") & 4:
        return list(map(join, [old.to(U16) for old in _read(i, "dst")], halves))
    return list(map(join, halves, [(old >> 16).to(U16) for old in _read(i, "dst")]))


def wmma(s: Signature, i: Operands) -> None:
    """`neg` says which integer factors are signed. Of 16-bit ones it negates the even products
    and `neg_hi` the odd ones; for C they mean negation and absolute value."""
    style, wave_size = i.target.wmma, i.ir.wave_size
    neg, neg_hi = i.fixed("neg"), i.fixed("neg_hi")
    if s.result == "i32":
        s = s._replace(a="ui"[neg & 1] + s.a[2:], b="ui"[neg >> 1 & 1] + s.b[2:])
    else:
        i.reject("clamp")
    flush = i.target.flushes_bf16_factors and s.a == "bf16"
    a = _elements(i, "src0", s.a, flush)
    b = _elements(i, "src1", s.b, flush)
    c = _wmma_addend(i, s, flush)
    if _bits(s.a) == 16:
        flips = [(bits ^ bits >> 1) & 1 for bits in (neg, neg_hi)]
        a = [-x if flips[n & 1] else x for n, x in enumerate(a)]
        c = [abs(x) if neg_hi & 4 else x for x in c]
        c = [-x if neg & 4 else x for x in c]
    positions: tuple[Node, ...] = ()
    if s.sparse:
        positions = _positions(i, len(a), key=i.fixed("op_sel"))
    operation = Product(
        _matrix(wmma_factor("i", style, wave_size, s.kept_depth, _bits(s.a)), s.a, a),
        _matrix(wmma_factor("j", style, wave_size, s.depth, _bits(s.b)), s.b, b),
        _matrix(wmma_result(style, wave_size), s.result, c),
        positions,
        _fold(i, s),
        _shortcut(i, s),
    )
    i.set_lanes("dst", *_wmma_words(i, s, _multiply(i, operation, type(c[0]))), inactive_too=True)


# Mnemonics: the family and the result's type, then rows x columns x depth, then the factors' types.

_MNEMONIC = re.compile(
    r"v_(\w+?)_(\w+?)_(\d+)x\d+x(\d+)(?:_\d+b(?=_))?_?(\w+?)(?:_(fp8|bf8))?(?:_1k)?"
)
_PAIRS = " ".join(map("_".join, product(("fp8", "bf8"), repeat=2)))
_FIXED = ("cbsz", "abid", "blgp", "neg", "neg_hi", "op_sel", "op_sel_hi", "src2_is_dst")


def _has_known_sums(target: Target) -> bool:
    return bool(target.float_sums)


def _define(
    function: Callable[[Signature, Operands], None], prefixes: str, shapes: str, factors: str
) -> None:
    """Each argument lists alternatives, and every combination of them is a mnemonic."""
    for parts in product(prefixes.split(), shapes.split(), factors.split()):
        name = "v_{}_{}{}".format(*parts)
        found = _MNEMONIC.fullmatch(name.replace("_scale", ""))
        assert found, name
        family, result, rows, depth, a, b = found.groups()
        signature = Signature(result, int(rows), int(depth), a, b or a, family.startswith("s"))
        meaning = partial(function, signature)
        define = partial(
            general,
            name,
            types=(U32, U32, _TYPES[result]),
            fixed=_FIXED,
            uses_mode=a == "f32" or result == "f16",
        )
        if a in ("f32", "f64"):  # a chain of fused operations, with any numerics
            define(only=_has_known_sums)(meaning)
        elif function in (mfma, wmma) and result != "i32":
            has_model(Exact.MATRICES, _has_known_sums)(meaning)
        define(approximate=result != "i32")(meaning)


# As CDNA1 and CDNA2 spell them.
_define(mfma, "mfma_f32", "32x32x1 16x16x1 4x4x1 32x32x2 16x16x4", "f32")
_define(mfma, "mfma_f32", "32x32x2 16x16x2 4x4x2 32x32x4 16x16x8", "bf16")
_define(mfma, "mfma_f32", "32x32x4 16x16x4 4x4x4 32x32x8 16x16x16", "f16 bf16_1k")
_define(mfma, "mfma_i32", "32x32x4 16x16x4 4x4x4 32x32x8 16x16x16", "i8")
_define(mfma_f64, "mfma_f64", "16x16x4 4x4x4", "f64")

# From CDNA3.
_BLOCKS = "32x32x4_2b_ 16x16x4_4b_ 4x4x4_16b_"
_define(mfma, "mfma_f32", "32x32x1_2b_ 16x16x1_4b_ 4x4x1_16b_ 32x32x2_ 16x16x4_", "f32")
_define(mfma, "mfma_f32", "32x32x4_ 16x16x8_", "xf32")
_define(mfma, "mfma_f32", f"{_BLOCKS} 32x32x8_ 16x16x16_ 32x32x16_ 16x16x32_", "f16 bf16")
_define(mfma, "mfma_f32", "32x32x16_ 16x16x32_", _PAIRS)
_define(mfma, "mfma_i32", f"{_BLOCKS} 32x32x16_ 16x16x32_ 32x32x32_ 16x16x64_", "i8")
_define(mfma_f64, "mfma_f64", "16x16x4_ 4x4x4_4b_", "f64")
_define(mfma_f8f6f4, "mfma_f32 mfma_scale_f32", "32x32x64_ 16x16x128_", "f8f6f4")
_define(smfmac, "smfmac_f32", "32x32x16_ 16x16x32_ 32x32x32_ 16x16x64_", "f16 bf16")
_define(smfmac, "smfmac_f32", "32x32x32_ 16x16x64_ 32x32x64_ 16x16x128_", _PAIRS)
_define(smfmac, "smfmac_i32", "32x32x32_ 16x16x64_ 32x32x64_ 16x16x128_", "i8")

for _family, _shape in ("wmma", "16x16x16_"), ("swmmac", "16x16x32_"):
    _define(wmma, f"{_family}_f32", _shape, f"f16 bf16 {_PAIRS}")
    _define(wmma, f"{_family}_f16", _shape, "f16")
    _define(wmma, f"{_family}_bf16", _shape, "bf16")
    _define(wmma, f"{_family}_i32", _shape, "iu8 iu4")
_define(wmma, "wmma_i32", "16x16x32_", "iu4")
_define(wmma, "swmmac_i32", "16x16x64_", "iu4")
