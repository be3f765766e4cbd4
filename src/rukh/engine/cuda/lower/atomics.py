"""Lowers atomics: to the card's own where one has the same meaning, else to compare-and-swap."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from rukh.engine.cuda.abi import Kind, Request
from rukh.engine.cuda.lower.access import Pointer, lanes_of, performing
from rukh.engine.cuda.lower.registers import Variables
from rukh.engine.cuda.lower.values import Values, applied
from rukh.engine.cuda.lower.warp import FALSE
from rukh.ir.block import Access, Space
from rukh.ir.ops import Node, Op, Type, intern
from rukh.ir.values import F32, F64, I32, I64, U32, U64, Int, Value, from_words, words
from rukh.isa.semantics.atomics import decrement, increment, swap_if_equal

# The card flushes subnormals when it adds floats atomically. Beside an addend of this exponent or
# more, a subnormal changes nothing, and no sum is one.
_SAFE_EXPONENT = 127 - 100


class _Native(NamedTuple):
    name: str
    order: tuple[int, ...] = (0,)  # of the operands
    negates: bool = False


@cache
def _natives() -> dict[Node, _Native]:
    """By the update that each performs."""
    found = {}

    def define(update: Callable[..., Any], kind: type[Value], native: _Native) -> None:
        count = kind.type.bits // 32
        given = [U32(intern(Op.ARGUMENT, Type.I32, (), n)) for n in range(3 * count)]
        values = [
            from_words(kind, given[n * count :][:count]) for n in range(len(native.order) + 1)
        ]
        bits = from_words(U64 if count == 2 else U32, words(update(*values)))
        found[bits.node] = native._replace(name=f"{native.name}{kind.type.bits}")

    for unsigned, signed, real in (U32, I32, F32), (U64, I64, F64):
        define(operator.add, unsigned, _Native("add.u"))
        define(operator.sub, unsigned, _Native("add.u", negates=True))
        define(operator.add, real, _Native("add.f"))
        for name, logic in ("and", operator.and_), ("or", operator.or_), ("xor", operator.xor):
            define(logic, unsigned, _Native(f"{name}.b"))
        for name, extreme in ("min", Int.min), ("max", Int.max):
            define(extreme, unsigned, _Native(f"{name}.u"))
            define(extreme, signed, _Native(f"{name}.s"))
        define(lambda old, value: value, unsigned, _Native("exch.b"))
        define(swap_if_equal, unsigned, _Native("cas.b", (1, 0)))
        define(lambda old, a, b: swap_if_equal(old, b, a), unsigned, _Native("cas.b", (0, 1)))
    define(increment, U32, _Native("inc.u"))
    define(decrement, U32, _Native("dec.u"))
    return found


class _Half:
    def __init__(
        self, values: Values, access: Access, half: int, pointer: Pointer | None, data: list[str]
    ) -> None:
        self.values, self.warp, self.access, self.data = values, values.warp, access, data
        self.kind = Kind(Request.LOCATE, access.place.space, half, access.size)
        self.type, self.letter = (Type.I64, "l") if access.size == 8 else (Type.I32, "r")
        self.integer = f"i{self.type.bits}"
        self.lanes = lanes_of(values, access, half)
        warp = self.warp
        if pointer:
            self.pointer, self.mask = pointer.value, pointer.mask
            self.on_card, self.on_host = self.mask, FALSE
            self.space = ".shared" if access.place.space is Space.LDS else ".global"
        else:
            whole = warp.both(
                self.lanes.mask, warp.words("icmp eq", self.lanes.length, access.size)
            )
            (found,) = warp.serve(self.kind, values.site, [self.lanes._replace(mask=whole)], 2)
            self.pointer = warp.join(*found)
            self.mask, self.space = whole, ""
            if access.place.space is Space.GLOBAL:
                self.on_card = warp.op(f"icmp ne i64 {self.pointer}, 0")
                self.on_host = warp.both(whole, warp.negate(self.on_card))
            else:
                self.on_card, self.on_host = whole, FALSE

    def _joined(self, parts: Sequence[str]) -> str:
        return self.warp.join(*parts[:2]) if self.type is Type.I64 else parts[0]

    def _split(self, value: str) -> list[str]:
        return self.warp.split(value) if self.type is Type.I64 else [value]

    def _atom(self, name: str, mask: str, *operands: str) -> str:
        listed = ", ".join(f"${3 + n}" for n in range(len(operands)))
        text = f"mov.b{self.type.bits} $0, 0; @$1 atom{self.space}.{name} $0, [$2], {listed};"
        pointer = "r" if self.space == ".shared" else "l"
        constraints = f"{self.letter}=b{pointer}{self.letter * len(operands)}"
        return self.warp.effect(text, constraints, mask, self.pointer, *operands)[0]

    def update(self, variables: Variables) -> list[str]:
        """Gives the old value's words."""
        warp, count = self.warp, self.access.size // 4
        native = _natives().get(self.access.update)  # type: ignore[arg-type]
        old, rest = "0", self.mask
        if native:
            operands = [self._joined(self.data[n * count :]) for n in native.order]
            if native.negates:
                operands = [warp.op(f"sub {self.integer} 0, {operands[0]}")]
            mask = self.on_card
            if native.name == "add.f32":
                size = warp.words("and", operands[0], 0x7FFFFFFF)
                mask = warp.both(mask, warp.words("icmp uge", size, _SAFE_EXPONENT << 23))
            old = self._atom(native.name, mask, *operands)
            if mask == self.mask:
                return self._split(old)
            rest = warp.both(self.mask, warp.negate(mask))
        return self._split(self._swap_in_turn(variables, rest, old))

    def _swap_in_turn(self, variables: Variables, pending: str, old: str) -> str:
        """Of the lanes that share an address the lowest goes first, and tells the others what it
        left there."""
        warp, integer, name = self.warp, self.integer, f"guess.{self.integer}"
        head, body, after = (warp.new_label() for _ in range(3))
        variables.store(warp, "pending", pending, "i1")
        variables.store(warp, name, old, integer)
        warp.jump(head)
        warp.begin(head)
        pending, guess = variables.load(warp, "pending", "i1"), variables.load(warp, name, integer)
        warp.branch(warp.any([pending]), body, after)
        warp.begin(body)
        with warp.aside():
            address, is_global = self.lanes.address, self.kind.space is Space.GLOBAL
            address = address if is_global else warp.wide(address)
            peers = warp.collective("match.any.sync.b64 $0, $1, -1;", "r=l", address)[0]
            peers = warp.words("and", peers, warp.ballot(pending))
            first = warp.pure("{ .reg .b32 t; brev.b32 t, $1; clz.b32 $0, t; }", "r=r", peers)
            goes = warp.words("icmp eq", first, warp.thread)
            assert self.access.update is not None
            new = applied(warp, self.access.update, [*self._split(guess), *self.data])
            seen = self._exchange(goes, guess, new)
            done = warp.both(goes, warp.op(f"icmp eq {integer} {seen}, {guess}"))
            left = warp.from_thread(self.type, warp.select(done, new, seen, integer), first)
            pending = warp.both(pending, warp.negate(done))
            variables.store(warp, "pending", pending, "i1")
            variables.store(warp, name, warp.select(pending, left, guess, integer), integer)
        warp.jump(head)
        warp.begin(after)
        return guess

    def _exchange(self, mask: str, expected: str, new: str) -> str:
        warp = self.warp
        seen = self._atom(f"cas.b{self.type.bits}", warp.both(mask, self.on_card), expected, new)
        if self.on_host == FALSE:
            return seen
        data = [*[*self._split(expected), "0"][:2], *self._split(new)]
        kind = self.kind._replace(request=Request.EXCHANGE)
        lanes = self.lanes._replace(mask=warp.both(mask, self.on_host), data=data)
        (answer,) = warp.serve(kind, self.values.site, [lanes], results=2)
        return warp.select(self.on_host, self._joined(answer), seen, self.integer)


def atomic(
    values: Values, variables: Variables, access: Access, pointers: list[Pointer] | None
) -> None:
    with performing(values, access) as (data, results):
        for half, own in enumerate(data):
            pointer = pointers[half] if pointers else None
            results.append(_Half(values, access, half, pointer, own).update(variables))
