"""Checks a whole wave's accesses before a segment does anything, where their addresses allow.

Those accesses then have no tests and no slow path. If a check fails, threaded code runs instead.
Inactive lanes are checked too, so that they can load with the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from rukh.analysis.addresses import parts_of
from rukh.analysis.affine import Affine, AffineValues, Steps, Strides, plus, steps_of, strides_of
from rukh.analysis.stages import Stages
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower.code import CHUNK, Junction, indices, offset_of
from rukh.engine.cpu.lower.patterns import region_of
from rukh.engine.cpu.lower.transfer import Transfer
from rukh.ir.block import Access, Action, IrBlock, Space
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.ops import FALSE, TRUE, Node, Op, Type, const, intern
from rukh.ir.simplify import build, signed
from rukh.ir.values import U32

if TYPE_CHECKING:
    from rukh.engine.cpu.lower.body import Body

SpeculatedStrides = tuple[tuple[int, Strides], ...]  # by location
_CHUNK_BITS = CHUNK.bit_length() - 1


class _Layout(NamedTuple):
    """Where an access's lanes are, from the address that its neighbourhood shares."""

    first_lane: int
    strides: Strides


@dataclass(eq=False)
class _Neighbourhood:
    """Accesses whose addresses differ by constants, so that one bounds check serves them."""

    example: Access
    address: Node
    bounds: list[int] = field(default_factory=list)
    host: str = ""  # for `address`


def _without_constants(total: Node, depth: int = 4) -> tuple[Node, int]:
    """A sum, as its unknown terms and its known ones."""
    if total.constant is not None:
        return const(total.type, 0), signed(total.constant, total.type)
    if total.op is not Op.ADD or not depth:
        return total, 0
    (a, first), (b, second) = (_without_constants(arg, depth - 1) for arg in total.args)
    return build(Op.ADD, total.type, a, b), first + second


class HoistedGuards:
    """The bounds checks that can precede an IR block, given its registers' speculated strides."""

    def __init__(
        self, ir: IrBlock, registers: Mapping[int, Strides], assumed: Sequence[Node] = ()
    ) -> None:
        """It also checks that what is `assumed` holds in every lane."""
        self._ir, self._wave_size, self._registers = ir, ir.wave_size, registers
        self._conditions: dict[Node, None] = {}
        self._neighbourhoods: dict[tuple[Space, Action, Node], _Neighbourhood] = {}
        self.layouts: dict[Access, tuple[_Neighbourhood, _Layout]] = {}
        if not registers:
            return
        ready = Stages(ir, [*assumed]).ready

        def at_hand(node: Node) -> bool:
            """Taking an address apart makes new sums of what the IR block has."""
            return ready[node] == 0 if node in ready else all(map(at_hand, node.args))

        affine_values = AffineValues(ir.wave_size, registers, self._first_lane, at_hand)
        for effect in ir.effects:
            if not isinstance(effect, Access) or not self._can_mask(effect.place.mask):
                continue
            if address := _address_of(effect):
                self._take(effect, affine_values.of(address))
        for affine in map(affine_values.of, assumed):
            needs = (*affine.conditions, affine.origin) if affine else [FALSE]
            self._conditions |= dict.fromkeys(needs)

    @property
    def can_hold(self) -> bool:
        return FALSE not in self._conditions

    @property
    def speculations(self) -> SpeculatedStrides:
        """Those that it relies on."""
        used = {each.args[0].constant for each in self._conditions if each.varying}
        return tuple(guess for guess in self._registers.items() if guess[0] in used)

    @property
    def inputs(self) -> list[Node]:
        """All that its checks need, some of which nothing else may."""
        addresses = (near.address for near in self._neighbourhoods.values())
        return [
            *map(self._in_first_active, self._ir.known.uniform_registers),
            *self._conditions,
            *addresses,
        ]

    def _in_first_active(self, register: int) -> Node:
        lanes = U32(intern(Op.VECTOR, Type.I32, (const(Type.I32, register),)))
        return self._ir.in_first_active(lanes).node

    def _can_mask(self, mask: Node) -> bool:
        return mask is TRUE or mask is self._ir.active.node

    def _first_lane(self, register: int) -> Node:
        slot = offset_of("wave", "vectors") // 4 + (register - FIRST_VECTOR) * self._wave_size
        return intern(Op.SCALAR, Type.I32, (const(Type.I32, slot),))

    def _take(self, access: Access, affine: Affine | None) -> None:
        if affine is None or (strides := strides_of(affine.steps)) is None:
            return
        address, offset = _without_constants(affine.origin)
        if abs(offset) >> 30:
            address, offset = affine.origin, 0
        key = access.place.space, access.action, address
        near = self._neighbourhoods.setdefault(key, _Neighbourhood(access, address))
        near.bounds += [offset, offset + affine.span + access.size]
        self.layouts[access] = near, _Layout(offset + affine.steps[0], strides)
        self._conditions |= dict.fromkeys(affine.conditions)
        # Nothing needs its addresses lane by lane any more.
        access.place = replace(access.place, offset=const(Type.I32, 0))

    def check_uniform(self, body: "Body") -> None:
        """Must come before anything that can fault."""
        ir, code, holds = self._ir, body.codes[0], "true"
        for register in ir.known.uniform_registers:
            location, first = const(Type.I32, register), self._in_first_active(register)
            uniform_registers = self._equal(
                body, location, (0,) * self._wave_size, first, ir.first_exec.node
            )
            holds = code.both(holds, uniform_registers)
        body.give_up_unless(holds)

    def check(self, body: "Body") -> None:
        """Must come before anything that cannot be done twice."""
        code = body.codes[0]
        holds = "true"
        for condition in self._conditions:
            if condition.varying:
                holds = code.both(holds, self._has_strides(body, condition.args[0]))
            elif condition is not TRUE:
                holds = code.both(holds, body.value(condition, 0))
        body.give_up_unless(holds)
        for near in self._neighbourhoods.values():
            near.host = self._locate(body, near)

    def _has_strides(self, body: "Body", location: Node) -> str:
        assert location.constant is not None
        steps = steps_of(self._registers[location.constant])
        return self._equal(body, location, steps, self._first_lane(location.constant), TRUE)

    def _equal(self, body: "Body", location: Node, steps: Steps, origin: Node, lanes: Node) -> str:
        """Whether the register is those steps from the origin: in all lanes, unless they vary."""
        code, count = body.codes[0], self._wave_size
        row, wanted = f"<{count} x i32>", code.splat("i32", body.value(origin, 0), count)
        back = indices([-step for step in steps])
        found = code.op(f"add {back}, {code.load(row, body.register(location, 0), align=64)}")
        if lanes.constant is not None:
            differences = code.op(f"xor {row} {found}, {wanted}")
            any_set = code.op(f"call i32 @llvm.vector.reduce.or({row} {differences})")
            return code.op(f"icmp eq i32 {any_set}, 0")
        equal = code.op(
            f"sext <{count} x i1> {code.op(f'icmp eq {row} {found}, {wanted}')} to {row}"
        )
        unequal = body.value(build(Op.ZEXT, Type.I64, lanes), 0)
        for first in range(0, count, CHUNK):
            bits = code.mask_bits(code.shuffle(row, equal, "poison", range(first, first + CHUNK)))
            others = code.op(f"xor i64 {code.op(f'shl i64 {bits}, {first}')}, -1")
            unequal = code.op(f"and i64 {unequal}, {others}")
        return code.op(f"icmp eq i64 {unequal}, 0")

    def _locate(self, body: "Body", near: _Neighbourhood) -> str:
        code, access = body.codes[0], near.example
        lowest, size = min(near.bounds), max(near.bounds) - min(near.bounds)
        start = body.value(build(Op.ZEXT, Type.I64, plus(near.address, lowest)), 0)
        record, found = body.record(access, code), Junction(code, "ptr")

        def find() -> tuple[str, str]:
            return region_of(access, record, code, code).find(code, start, size)

        inside, pointer = find()
        with code.leaving_if(inside, likely=True):
            found.arrive([pointer])
        with code.aside():
            if access.place.space is Space.GLOBAL:
                code.store("i64", start, code.field("thread", "base"))
                code.store(
                    "i32",
                    int(access.action is Action.STORE) * lib.RUKH_ACCESS_WRITES,
                    code.field("thread", "kind"),
                )
                code.call_helper("look_up", record)
                inside, pointer = find()
            body.give_up_unless(inside)
            found.arrive([pointer])
        return code.at(found.meet()[0], -lowest)

    def lower(self, body: "Body", access: Access, stage: int) -> list[str]:
        """The words that it loads."""
        code, (near, layout) = body.codes[stage], self.layouts[access]
        lane, (stride, *further) = body.loops[stage].lane, layout.strides[_CHUNK_BITS:]
        pointer = code.at(near.host, layout.first_lane)
        if stride % CHUNK == 0 and all(each == stride << n for n, each in enumerate(further, 1)):
            pointer = code.at(pointer, code.op(f"mul i64 {lane}, {stride // CHUNK}"))
        else:
            for bit, each in enumerate(layout.strides[_CHUNK_BITS:], _CHUNK_BITS):
                is_set = code.op(f"and i64 {code.op(f'lshr i64 {lane}, {bit}')}, 1")
                pointer = code.at(pointer, code.op(f"mul i64 {is_set}, {each}"))
        transfer = Transfer(code, access.size, body.buffer)
        steps = steps_of(layout.strides[:_CHUNK_BITS])
        if access.place.space is Space.GLOBAL:
            transfer.prefetch_beyond(pointer, stride)
        if access.action is Action.LOAD:
            return transfer.load_in_steps(pointer, steps)
        data, mask = [body.lanes(word, stage) for word in access.data], access.place.mask
        if mask is TRUE:
            transfer.store_in_steps(pointer, steps, data)
            return []
        lanes, bits = body.lanes(mask, stage), body.chunk_bits(mask, stage)
        shared, done = access.place.space is Space.GLOBAL, Junction(code, "void")
        if not body.skips_idle_chunks:
            with code.leaving_if(code.op(f"icmp eq i64 {bits}, 0")):
                done.arrive([])
        with code.aside():
            transfer.store_some_in_steps(pointer, steps, data, lanes, bits, shared)
            done.arrive([])
        done.meet()
        return []


def _address_of(access: Access) -> Node | None:
    place = access.place
    is_plain = access.action is not Action.ATOMIC and not place.length
    is_plain &= not access.coherent or access.action is Action.STORE
    if not (is_plain and place.per_lane) or place.space is Space.SCRATCH:
        return None
    if place.space is Space.LDS:
        return place.offset
    base, lower, upper = parts_of(place)
    offset = intern(Op.PACK, Type.I64, (lower, upper or const(Type.I32, 0)))
    return intern(Op.ADD, Type.I64, (base, offset))
