"""Lowers atomics: to the card's own where one has the same meaning, else to compare-and-swap."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from rukh.engine.cuda.abi import Kind, Request
from rukh.engine.cuda.lower.access import performing
from rukh.engine.cuda.lower.guards import Pointer
from rukh.engine.cuda.lower.places import Memories, lanes_of
from rukh.engine.cuda.lower.values import Values
from rukh.ir.block import Access, Space
from rukh.ir.ops import Node
from rukh.ir.values import F32, F64, I32, I64, U32, U64, Int
from rukh.isa.addressing import update_node
from rukh.isa.semantics.atomics import decrement, increment, swap_if_equal
from rukh.llvm.emitter import NEVER, Value, constant, i32

# The card flushes subnormals when it adds floats atomically. Beside an addend of this exponent or
# more, a subnormal changes nothing, and no sum is one.
_SAFE_EXPONENT = 127 - 100


class _Native(NamedTuple):
    name: str
    order: tuple[int, ...] = (0,)  # of the operands
    negates: bool = False


@cache
def _natives() -> dict[Node, _Native]:
    """The card's atomics, by the update that each performs."""
    found = {}

    def define(update: Callable[..., Any], kind: Any, native: _Native) -> None:
        node = update_node(kind, update, len(native.order))
        found[node] = native._replace(name=f"{native.name}{kind.type.bits}")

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
        self, values: Values, access: Access, half: int, pointer: Pointer | None, data: list[Value]
    ) -> None:
        self.values, self.warp, self.access, self.data = values, values.warp, access, data
        self.kind = Kind(Request.LOCATE, access.place.space, half, access.size)
        self.lanes, self.on_host, warp = lanes_of(values, access, half), NEVER, self.warp
        if pointer:
            self.pointer, self.mask, self.on_card = pointer.value, pointer.mask, pointer.mask
            self.space = ".shared" if access.place.space is Space.LDS else ".global"
            return
        is_uncut = warp.compare("eq", self.lanes.length, access.size)
        if access.place.ends_quietly:
            offset = warp.add(self.lanes.address, self.lanes.constant)
            room = warp.intrinsic("usub.sat", warp.parameter("lds_bytes"), offset)
            is_uncut = warp.both(is_uncut, warp.compare("uge", room, access.size))
        self.mask = self.on_card = warp.both(self.lanes.mask, is_uncut)
        (found,) = warp.serve(self.kind, values.site, [self.lanes._replace(mask=self.mask)], 2)
        self.pointer, self.space = warp.join(*found), ""
        if access.place.space is Space.GLOBAL:
            self.on_card = warp.is_nonzero(self.pointer)
            self.on_host = warp.both(self.mask, warp.negate(self.on_card))

    def _joined(self, words: Sequence[Value]) -> Value:
        return self.warp.join(*words[: self.access.words])

    def _atom(self, name: str, mask: Value, *operands: Value) -> Value:
        listed = ", ".join(f"${3 + n}" for n in range(len(operands)))
        bits, letter = (64, "l") if self.access.size == 8 else (32, "r")
        text = f"mov.b{bits} $0, 0; @$1 atom{self.space}.{name} $0, [$2], {listed};"
        pointer = "r" if self.space == ".shared" else "l"
        constraints = f"{letter}=b{pointer}{letter * len(operands)}"
        return self.warp.effect(text, constraints, mask, self.pointer, *operands)[0]

    def update(self) -> list[Value]:
        """Performs the atomic, and gives the old value's words."""
        warp, count = self.warp, self.access.words
        native = _natives().get(self.access.update)  # type: ignore[arg-type]
        old, rest = constant(f"i{32 * count}", 0), self.mask
        if native:
            operands = [self._joined(self.data[n * count :]) for n in native.order]
            if native.negates:
                operands = [warp.sub(0, operands[0])]
            mask = self.on_card
            if native.name == "add.f32":
                size = warp.and_(operands[0], 0x7FFFFFFF)
                mask = warp.both(mask, warp.compare("uge", size, _SAFE_EXPONENT << 23))
            old = self._atom(native.name, mask, *operands)
            if mask == self.mask:
                return warp.split(old)
            rest = warp.both(self.mask, warp.negate(mask))
        return warp.split(self._swap_in_turn(rest, old))

    def _swap_in_turn(self, pending: Value, old: Value) -> Value:
        """Updates by compare-and-swap. Of the lanes that share an address the lowest goes first,
        and tells the others what it left there."""
        warp, name = self.warp, f"expected.{old.type}"
        head, body, after = (warp.new_label() for _ in range(3))
        warp.write("pending", pending)
        warp.write(name, old)
        warp.jump(head)
        warp.begin(head)
        pending, expected = warp.read("pending", "i1"), warp.read(name, old.type)
        warp.branch(warp.any([pending]), body, after)
        warp.begin(body)
        with warp.aside():
            address = warp.zext(self.lanes.address, "i64")
            peers = warp.collective("match.any.sync.b64 $0, $1, -1;", "r=l", address)[0]
            peers = warp.and_(peers, warp.ballot(pending))
            first = warp.pure("{ .reg .b32 t; brev.b32 t, $1; clz.b32 $0, t; }", "r=r", peers)
            goes = warp.compare("eq", first, warp.thread)
            assert self.access.update is not None
            new = warp.apply(self.access.update, [*warp.split(expected), *self.data])
            seen = self._exchange(goes, expected, new)
            done = warp.both(goes, warp.compare("eq", seen, expected))
            left = warp.from_thread(warp.select(done, new, seen), first)
            pending = warp.both(pending, warp.negate(done))
            warp.write("pending", pending)
            warp.write(name, warp.select(pending, left, expected))
        warp.jump(head)
        warp.begin(after)
        return expected

    def _exchange(self, mask: Value, expected: Value, new: Value) -> Value:
        warp = self.warp
        seen = self._atom(
            f"cas.b{8 * self.access.size}", warp.both(mask, self.on_card), expected, new
        )
        if self.on_host == NEVER:
            return seen
        data = [*[*warp.split(expected), i32(0)][:2], *warp.split(new)]
        kind = self.kind._replace(request=Request.EXCHANGE)
        lanes = self.lanes._replace(mask=warp.both(mask, self.on_host), data=data)
        (answer,) = warp.serve(kind, self.values.site, [lanes], results=2)
        return warp.select(self.on_host, self._joined(answer), seen)


def _in_scratch(values: Values, access: Access, half: int, data: list[Value]) -> list[Value]:
    """No other lane can reach it, and the card has no atomics on local memory."""
    assert access.update is not None
    warp, lanes = values.warp, lanes_of(values, access, half)
    kind = Kind(Request.LOAD, Space.SCRATCH, half, access.size)
    (old,) = warp.serve(kind, values.site, [lanes], access.words)
    new = warp.split(warp.apply(access.update, [*old, *data]))
    warp.serve(kind._replace(request=Request.STORE), values.site, [lanes._replace(data=new)])
    return old


def atomic(
    values: Values, memories: Memories, access: Access, pointers: list[Pointer] | None
) -> None:
    with performing(values, access) as (data, results):
        for half, own in enumerate(data):
            pointer = pointers[half] if pointers else None
            if pointer and pointer.mask == NEVER:
                results.append([i32(0)] * access.words)
            elif memories.state_space(access) == ".local":
                results.append(_in_scratch(values, access, half, own))
            else:
                results.append(_Half(values, access, half, pointer, own).update())
