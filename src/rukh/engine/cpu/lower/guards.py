"""Hoisted bounds: checks of all the lanes of accesses, before a block does anything.

Those accesses then have no tests and no slow path. If a check fails, threaded code runs instead,
and finds the precise fault if there is one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rukh.analysis.addresses import without_constants
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower.code import Code
from rukh.engine.cpu.lower.layouts import Located
from rukh.engine.cpu.lower.patterns import region_of
from rukh.ir.block import Access, Action, IrBlock, Space
from rukh.ir.ops import TRUE, Node, Op, Type, const
from rukh.ir.simplify import build, plus
from rukh.llvm.emitter import Junction, Value, i32

if TYPE_CHECKING:
    from rukh.engine.cpu.lower.body import Body

_NEAR_BITS = 30


@dataclass(eq=False)
class _Neighbourhood:
    """Accesses whose addresses differ by constants, so that one bounds check serves them."""

    example: Access
    address: Node
    bounds: list[int] = field(default_factory=list)
    host: Value | None = None  # the pointer for `address`


def _checked(body: "Body", access: Access, address: Value, size: int) -> Value:
    """The host's pointer to so many bytes, behind a guard."""
    code, found = body.codes[0], Junction(body.codes[0])

    def find() -> tuple[Value, Value]:
        return region_of(access, body.function, code, code).find(code, address, size)

    inside, pointer = find()
    if access.place.space is not Space.GLOBAL:
        body.deoptimise_unless(inside)
        return pointer
    with code.leaving_if(inside, likely=True):
        found.arrive(pointer)
    with code.aside():
        kind = lib.RUKH_ACCESS_WRITES if access.action is Action.STORE else 0
        code.call_helper("look_up", body.record(access, code), base=address, kind=i32(kind))
        inside, pointer = find()
        body.deoptimise_unless(inside)
        found.arrive(pointer)
    return found.meet()[0]


def _unaligned_sum(address: Node) -> Node:
    """Takes a constant out from under the mask that aligns a scalar load's address."""
    if address.op is Op.AND and address.args[1] is const(Type.I64, -4):
        rest, offset = without_constants(address.args[0], depth=4)
        if offset % 4 == 0:
            return plus(build(Op.AND, Type.I64, rest, address.args[1]), offset)
    return address


class HoistedBounds:
    """It takes speculative loads, and located accesses that every lane makes in full."""

    def __init__(self, ir: IrBlock, located: Mapping[Access, Located]) -> None:
        self._neighbourhoods: dict[tuple[Space, Action, Node], _Neighbourhood] = {}
        self._places: dict[Access, tuple[_Neighbourhood, int]] = {}
        for access in ir.accesses:
            if access.is_speculative:
                self._take(access, _unaligned_sum(access.place.base), 0)
            elif access in located and access.place.mask is TRUE and not access.place.length:
                self._take(access, located[access].origin, located[access].layout.span)

    def _take(self, access: Access, origin: Node, span: int) -> None:
        address, offset = without_constants(origin, depth=4)
        if abs(offset) >> _NEAR_BITS:
            address, offset = origin, 0
        key = access.place.space, access.action, address
        near = self._neighbourhoods.setdefault(key, _Neighbourhood(access, address))
        near.bounds += [offset, offset + span + access.size]
        self._places[access] = near, offset

    @property
    def inputs(self) -> list[Node]:
        return [near.address for near in self._neighbourhoods.values()]

    def check(self, body: "Body", access: Access | None = None) -> None:
        """Checks an access's neighbourhood, or all of them, if that has not been done."""
        for near in [self._places[access][0]] if access else self._neighbourhoods.values():
            if near.host is None:
                lowest, size = min(near.bounds), max(near.bounds) - min(near.bounds)
                start = body.value(build(Op.ZEXT, Type.I64, plus(near.address, lowest)), 0)
                near.host = body.codes[0].at(_checked(body, near.example, start, size), -lowest)

    def host(self, access: Access, code: Code) -> Value | None:
        """The pointer for the access's origin, if it has been checked."""
        near, offset = self._places.get(access, (None, 0))
        return code.at(near.host, offset) if near and near.host else None
