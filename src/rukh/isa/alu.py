"""Applies operands and modifiers around the pure function of an ALU instruction."""

from collections.abc import Callable
from typing import Any, get_args

from rukh.ir.block import Unsupported
from rukh.ir.locations import EXEC
from rukh.ir.values import (
    BF16,
    F16,
    F32,
    I32,
    U16,
    U32,
    Float,
    Int,
    Mask,
    V,
    Value,
    from_words,
    join,
    select,
    words,
)
from rukh.isa import dpp, rounding
from rukh.isa.catalog import Meaning, OperandClass, Subnormals
from rukh.isa.floats import bias, biased_exponent, is_finite
from rukh.isa.mode import ROUNDING, Exact, Mode
from rukh.isa.nans import operands_of, with_cards_nan
from rukh.isa.operands import Operands, word_count

Commit = Callable[[], None]
_SDWA_WORD_0, _SDWA_DWORD = 4, 6
_UNUSED_SEXT, _UNUSED_PRESERVE = 1, 2
_HALVE = 3  # of omod


def _call(
    i: Operands, meaning: Meaning, read: Callable[[str, Any], Any]
) -> tuple[Value | None, Mask | None]:
    """The function's value and its mask, either of which it may lack."""

    def argument(name: str, kind: Any) -> Any:
        if name in meaning.sources:
            return _flushed(i, meaning, read(*meaning.sources[name]), result=False)
        if name == "old":
            return _flushed(i, meaning, read("dst", kind), result=False)
        if name == "imm":
            return from_words(kind, [i.field("simm16")])
        if name == "to":
            return meaning.named_type(-2)
        if name == "clamp":
            return bool(i.fixed("clamp"))
        if name == "exact":
            return i.exact
        return {"mode": i.mode, "target": i.target}.get(name) or i.field(name)

    arguments = [argument(*item) for item in meaning.parameters.items()]
    # What is approximate anyway is not made to round any differently.
    mode = Mode(i.mode.bits & ~ROUNDING) if meaning.approximate else i.mode
    with rounding.applied(i.name, meaning.function, mode):
        result = meaning.function(*arguments)
    if isinstance(result, Mask):
        return None, result
    value, mask = result if isinstance(result, tuple) else (result, None)
    if isinstance(value, Float):
        if _has_cards_nans(i, meaning):
            operands = operands_of(meaning.function, _floats_among(arguments))
            value = with_cards_nan(i.ir, value, operands, mode)
        if all(kind not in (U32, U16) for _, kind in meaning.sources.values()):
            # A source of those kinds may be the code of an infinity in a smaller format.
            value = rounding.saturated(mode, value, _floats_among(arguments))
        return _finished(i, meaning, mode, value), mask
    if i.fixed("clamp") and "clamp" not in meaning.parameters:
        raise Unsupported(f"{i.name} is not implemented with clamp")
    return value, mask


def _has_cards_nans(i: Operands, meaning: Meaning) -> bool:
    """A scalar instruction always has, since that costs little."""
    is_wanted = Exact.NANS in i.exact or meaning.operand_class is OperandClass.SCALAR
    return is_wanted and meaning.model_on(i.target) is Exact.NANS


def _floats_among(arguments: list[Any]) -> list[Float]:
    parts = (each if isinstance(each, tuple) else (each,) for each in arguments)
    return [part for group in parts for part in group if isinstance(part, Float)]


def _flushed(i: Operands, meaning: Meaning, value: Any, result: bool) -> Any:
    if isinstance(value, tuple):
        return tuple(_flushed(i, meaning, half, result) for half in value)
    if not isinstance(value, Float) or meaning.subnormals is Subnormals.KEEP:
        return value
    by_mode = i.mode.flushes_results if result else i.mode.flushes_inputs
    flush = meaning.subnormals is Subnormals.FLUSH or by_mode(value.type)
    return value.flushed() if flush else value


def _scaled(mode: Mode, value: Float, omod: int) -> Float:
    """The result times 2, 4 or a half, as rocjitsu measured it on gfx1030, gfx1100 and gfx1201.

    Only the exponent changes, so MODE's rounding matters only to an overflow.
    """
    kind, exponent = type(value), biased_exponent(value)
    if omod == _HALVE:
        scaled = select(exponent == 1, value.of(0.0).copysign(value), value * 0.5)
    else:
        overflows = is_finite(value) & (exponent + omod > 2 * bias(kind))
        scaled = select(overflows, rounding.overflow(mode, value), value * 2.0**omod)
    return select(exponent == 0, 0.0, scaled)


def _finished(i: Operands, meaning: Meaning, mode: Mode, value: Float) -> Float:
    if isinstance(value, BF16):  # whose bits the operations below would take for an F16's
        i.reject("omod")
        if i.fixed("clamp"):
            value = BF16.from_bits(
                (_finished(i, meaning, mode, value.to(F32)).bits() >> 16).to(U16)
            )
        return _flushed(i, meaning, value, result=True)  # type: ignore[no-any-return]
    # Before gfx12, hardware ignores omod in IEEE mode and where results keep their subnormals.
    scales = not i.target.has_ieee_mode or (not i.mode.ieee and i.mode.flushes_results(value.type))
    if i.fixed("omod") and scales:
        value = _scaled(mode, value, i.fixed("omod"))
    result: Float = _flushed(i, meaning, value, result=True)
    if i.fixed("clamp") and not meaning.ignores_clamp:
        positive = result > 0.0 if i.mode.dx10_clamp else ~(result <= 0.0)
        return select(result > 1.0, 1.0, select(positive, result, 0.0))
    return result


def _with_sign(value: V, clear: U32, flip: U32, number: int) -> V:
    """Applies bit `number` of an abs field and of a neg field."""
    if value.type.bits == 32 and clear.node.constant == flip.node.constant == 0:
        return value
    *rest, top = words(value)
    sign = 15 if value.type.bits == 16 else 31
    top = (top & ~(clear.field(number, 1) << sign)) ^ (flip.field(number, 1) << sign)
    return from_words(value.__class__, [*rest, top])


def _half(word: U32, kind: type[V], upper: U32) -> V:
    return from_words(kind, [word >> (upper << 4)])


def _rearranged(word: U32, first: U32, second: U32) -> U32:
    """The word made of two of its halves, each 0 for the lower or 1 for the upper."""
    if (first.node.constant, second.node.constant) == (0, 1):
        return word
    return join(_half(word, U16, first), _half(word, U16, second))


def _sdwa_part(selector: U32) -> tuple[U32, U32]:
    """Where the selected byte or half starts, and how many bits of the word are not in it."""
    is_byte, is_word = selector < _SDWA_WORD_0, selector >= _SDWA_DWORD
    start = select(is_byte, selector << 3, select(is_word, 0, (selector & 1) << 4))
    return start, select(is_byte, U32(24), select(is_word, 0, U32(16)))


def _extended(word: U32, spare: U32, signed: Mask) -> U32:
    top = word << spare
    return select(signed, (top.bitcast(I32) >> spare).bitcast(U32), word & (U32(-1) >> spare))


def run_scalar(i: Operands, meaning: Meaning) -> Commit:
    def read(role: str, kind: Any) -> Any:
        if kind is Mask:
            return i.scc
        if get_args(kind):
            return tuple(_half(i.uniform(role, U32), get_args(kind)[0], U32(n)) for n in (0, 1))
        value = i.uniform(role, kind)
        # Only the `v_s_` instructions have these fields.
        return _with_sign(value, i.field("abs"), i.field("neg"), 0) if role == "src0" else value

    value, condition = _call(i, meaning, read)
    if meaning.sets_scc and isinstance(value, Int):
        condition = value != 0

    def commit() -> None:
        if value is not None:
            i.set_uniform("dst", value)
        if condition is not None:
            i.scc = condition

    return commit


class _VectorInstruction:
    """Reads when it is made and writes in `commit`, so that both halves of VOPD read first."""

    def __init__(self, i: Operands, meaning: Meaning) -> None:
        self.i, self.meaning = i, meaning
        self.permuted: list[U32] | None = None
        self.enabled = Mask(1)
        if i.has("dpp_ctrl") or i.has("dpp8"):
            self.permuted, self.enabled = dpp.permuted_source(i)
        self.mask: Mask | None = None
        self.result: list[U32] = []
        if meaning.operand_class is OperandClass.PACKED:
            self.result = self._packed_result()
        else:
            value, self.mask = _call(i, meaning, self._read)
            if value is not None:
                self.result = self._placed(value)
        if self.result and self.enabled.node.constant != 1:
            pairs = zip(self.result, i.lane_words("dst", len(self.result)), strict=True)
            self.result = [select(self.enabled, new, old) for new, old in pairs]

    def _words(self, role: str, count: int) -> list[U32]:
        if role == "src0" and self.permuted:
            return self.permuted
        return self.i.lane_words(role, count)

    def _writes_upper(self) -> U32:
        return self.i.field("op_sel").field(3, 1) | int(self.meaning.high_half)

    def _read(self, role: str, kind: Any) -> Any:
        i = self.i
        if kind is Mask:
            return i.ir.lanes_of(i.uniform(role, i.ir.bits_type) if i.has(role) else i.vcc)
        if get_args(kind):
            return tuple(self._packed_half(role, get_args(kind)[0], upper) for upper in (0, 1))
        parts = self._words(role, word_count(kind))
        if role == "dst":
            if kind.type.bits == 16:
                return _half(parts[0], kind, self._writes_upper())
            return from_words(kind, parts)
        number = int(role[-1])
        upper = i.field("op_sel").field(number, 1)
        if self.meaning.selects_halves:
            second = i.field("op_sel_hi").field(number, 1)
            word = _rearranged(parts[0], upper, second) if number < 2 else parts[0]
            return from_words(kind, [word])
        # For a source that is not split in two, VOP3P's `neg_hi` means `abs`.
        clear, flip = i.field("abs") | i.field("neg_hi"), i.field("neg")
        if self.meaning.operand_class is OperandClass.MIXED:
            half = _half(parts[0], BF16 if i.name.endswith("bf16") else F16, upper)
            widened = _flushed(i, self.meaning, half, result=False).to(F32)
            value = select(i.field("op_sel_hi").bit(number), widened, parts[0].bitcast(F32))
        elif i.has(f"{role}_sel"):
            start, spare = _sdwa_part(i.field(f"{role}_sel"))
            part = _extended(parts[0] >> start, spare, i.field("sext").bit(number))
            value = from_words(kind, [part])
        elif kind.type.bits == 16:
            value = _half(parts[0], kind, upper)
        else:
            value = from_words(kind, parts)
        return value if "neg" in self.meaning.parameters else _with_sign(value, clear, flip, number)

    def _packed_half(self, role: str, kind: type[V], upper: int) -> V:
        i = self.i
        if role == "dst" or not i.has("op_sel_hi"):  # not VOP3P, so each half is in its place
            chosen, flip = U32(upper), i.field("neg")
        else:
            chosen = i.field("op_sel_hi" if upper else "op_sel").field(int(role[-1]), 1)
            flip = i.field("neg_hi" if upper else "neg")
        if kind.type.bits == 32:
            low, high = self._words(role, 2)
            value = select(chosen == 0, low, high).bitcast(kind)
        else:
            value = _half(self._words(role, 1)[0], kind, chosen)
        if role == "dst" or "neg" in self.meaning.parameters:
            return value
        return _with_sign(value, i.field("abs"), flip, int(role[-1]))

    def _packed_result(self) -> list[U32]:
        def half(upper: int) -> Value:
            value, _ = _call(self.i, self.meaning, lambda r, k: self._packed_half(r, k, upper))
            assert value is not None
            return value

        low, high = half(0), half(1)
        return [join(low, high)] if low.type.bits == 16 else words(low) + words(high)

    def _placed(self, value: Value) -> list[U32]:
        """The destination's words, once a result narrower than them is in its place."""
        i, meaning = self.i, self.meaning
        if i.has("dst_sel"):
            return [self._sdwa_placed(words(value)[0])]
        if value.type.bits != 16:
            return words(value)
        upper = self._writes_upper()
        shifted = value.bitcast(U16).widen() << (upper << 4)
        rule = i.target.keeps_high_half
        keeps = rule == "all" or (rule == "op_sel" and meaning.keeps_high)
        keeps |= meaning.operand_class is OperandClass.MIXED
        if not keeps and upper.node.constant == 0:
            return [shifted]
        kept = select(upper == 0, U32(0xFFFF0000 if keeps else 0), 0xFFFF)
        return [shifted | (i.lanes("dst", U32) & kept)]

    def _sdwa_placed(self, word: U32) -> U32:
        i = self.i
        start, spare = _sdwa_part(i.field("dst_sel"))
        unused = i.field("dst_unused")
        placed = _extended(word, spare, unused == _UNUSED_SEXT) << start
        kept = select(unused == _UNUSED_PRESERVE, ~(U32(-1) >> spare << start), 0)
        return placed if kept.node.constant == 0 else placed | (i.lanes("dst", U32) & kept)

    def commit(self) -> None:
        i = self.i
        if self.result:
            i.set_lanes("dst", *self.result)
        if self.mask is None:
            return
        bits = i.ir.ballot(self.mask & self.enabled)
        role = "sdst" if self.result else "dst"
        if i.has(role):
            i.set_uniform(role, bits)
        if i.name.startswith(("v_cmpx", "v_cmpsx")):
            i.ir.write_bits(U32(EXEC), bits)


def run_vector(i: Operands, meaning: Meaning) -> Commit:
    return _VectorInstruction(i, meaning).commit
