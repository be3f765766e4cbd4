"""Hoisted guards: checks of all lanes' accesses before a segment does anything.

Those accesses then have no tests and no slow path. If a check fails, threaded code runs instead.
Inactive lanes are checked too, so that they can load with the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from rukh.analysis.addresses import parts_of, without_constants
from rukh.analysis.affine import Affine, AffineValues, Steps, Strides, steps_of, strides_of
from rukh.analysis.stages import Stages
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower.chunks import CHUNK
from rukh.engine.cpu.lower.code import offset_of
from rukh.engine.cpu.lower.patterns import region_of
from rukh.engine.cpu.lower.polling import may_poll, note_load
from rukh.engine.cpu.lower.transfer import Transfer
from rukh.ir.block import Access, Action, IrBlock, Space
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.ops import FALSE, TRUE, Node, Op, Type, const, intern, register_at
from rukh.ir.simplify import build, plus
from rukh.ir.values import U32
from rukh.llvm.emitter import ALWAYS, Junction, Value, i32, i32s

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
    host: Value = field(init=False)  # the pointer for `address`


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
            """Whether it is ready before any loop, or is a new expression of nodes that are."""
            return ready[node] == 0 if node in ready else all(map(at_hand, node.args))

        affine_values = AffineValues(ir.wave_size, registers, self._first_lane, at_hand)
        for access in ir.accesses:
            if self._can_mask(access.place.mask) and (address := _address_of(access)):
                self._take(access, affine_values.of(address))
        for affine in map(affine_values.of, assumed):
            needs = (*affine.conditions, affine.origin) if affine else [FALSE]
            self._conditions |= dict.fromkeys(needs)

    @property
    def can_hold(self) -> bool:
        return FALSE not in self._conditions

    @property
    def speculations(self) -> SpeculatedStrides:
        """The speculated strides that it relies on."""
        used = {each.args[0].constant for each in self._conditions if each.varying}
        return tuple(each for each in self._registers.items() if each[0] in used)

    @property
    def inputs(self) -> list[Node]:
        """The nodes that its checks need, which the IR block itself may not."""
        uniform = map(self._in_first_active, self._ir.known.uniform_registers)
        addresses = (near.address for near in self._neighbourhoods.values())
        return [*uniform, *self._conditions, *addresses]

    def _in_first_active(self, register: int) -> Node:
        lanes = U32(register_at(const(Type.I32, register)))
        return self._ir.in_first_active(lanes).node

    def _can_mask(self, mask: Node) -> bool:
        return mask is TRUE or mask is self._ir.active.node

    def _first_lane(self, register: int) -> Node:
        slot = offset_of("wave", "vectors") // 4 + (register - FIRST_VECTOR) * self._wave_size
        return intern(Op.SCALAR, Type.I32, (const(Type.I32, slot),))

    def _take(self, access: Access, affine: Affine | None) -> None:
        if affine is None or (strides := strides_of(affine.steps)) is None:
            return
        address, offset = without_constants(affine.origin, depth=4)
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
        """Guards the registers speculated to be uniform. It precedes anything that can fault."""
        ir, code, holds = self._ir, body.codes[0], ALWAYS
        for register in ir.known.uniform_registers:
            location, first = const(Type.I32, register), self._in_first_active(register)
            equal = self._equal(body, location, (0,) * self._wave_size, first, ir.first_exec.node)
            holds = code.both(holds, equal)
        body.deoptimise_unless(holds)

    def check(self, body: "Body") -> None:
        """Guards strides and bounds. It precedes anything that cannot be done twice."""
        code, holds = body.codes[0], ALWAYS
        for condition in self._conditions:
            if condition.varying:
                holds = code.both(holds, self._has_strides(body, condition.args[0]))
            else:
                holds = code.both(holds, body.value(condition, 0))
        body.deoptimise_unless(holds)
        for near in self._neighbourhoods.values():
            near.host = self._locate(body, near)

    def _has_strides(self, body: "Body", location: Node) -> Value:
        assert location.constant is not None
        steps = steps_of(self._registers[location.constant])
        return self._equal(body, location, steps, self._first_lane(location.constant), TRUE)

    def _equal(
        self, body: "Body", location: Node, steps: Steps, origin: Node, lanes: Node
    ) -> Value:
        """Whether the register is those steps from the origin: in all lanes, unless they vary."""
        code, count = body.codes[0], self._wave_size
        wanted = code.splat(body.value(origin, 0), count)
        held = code.load(wanted.type, body.register(location, 0), align=64)
        found = code.add(i32s([-step for step in steps]), held)
        if lanes.constant is not None:
            return code.all_zero(code.xor(found, wanted))
        equal = code.sext(code.compare("eq", found, wanted), "i32")
        unequal = body.value(build(Op.ZEXT, Type.I64, lanes), 0)
        for first in range(0, count, CHUNK):
            bits = code.mask_bits(code.shuffle(equal, range(first, first + CHUNK)))
            unequal = code.and_(unequal, code.xor(code.shl(bits, first), -1))
        return code.is_zero(unequal)

    def _locate(self, body: "Body", near: _Neighbourhood) -> Value:
        code, access = body.codes[0], near.example
        lowest, size = min(near.bounds), max(near.bounds) - min(near.bounds)
        start = body.value(build(Op.ZEXT, Type.I64, plus(near.address, lowest)), 0)
        record, found = body.record(access, code), Junction(code)

        def find() -> tuple[Value, Value]:
            return region_of(access, record, code, code).find(code, start, size)

        inside, pointer = find()
        with code.leaving_if(inside, likely=True):
            found.arrive(pointer)
        with code.aside():
            if access.place.space is Space.GLOBAL:
                kind = lib.RUKH_ACCESS_WRITES if access.action is Action.STORE else 0
                code.call_helper("look_up", record, base=start, kind=i32(kind))
                inside, pointer = find()
            body.deoptimise_unless(inside)
            found.arrive(pointer)
        return code.at(found.meet()[0], -lowest)

    def lower(self, body: "Body", access: Access, stage: int) -> list[Value]:
        """Lowers an access that is in `layouts`, and gives the words that it loads."""
        code, (near, layout) = body.codes[stage], self.layouts[access]
        lane, (stride, *further) = body.loops[stage].lane, layout.strides[_CHUNK_BITS:]
        pointer = code.at(near.host, layout.first_lane)
        if stride % CHUNK == 0 and all(each == stride << n for n, each in enumerate(further, 1)):
            pointer = code.at(pointer, code.mul(lane, stride // CHUNK))
        else:
            for bit, each in enumerate(layout.strides[_CHUNK_BITS:], _CHUNK_BITS):
                pointer = code.at(pointer, code.mul(code.and_(code.lshr(lane, bit), 1), each))
        transfer = Transfer(code, access.size, body.buffer, access)
        steps = steps_of(layout.strides[:_CHUNK_BITS])
        if access.place.space is Space.GLOBAL:
            transfer.prefetch_beyond(pointer, stride)
        if may_poll(access):
            note_load(code, lane, code.convert("ptrtoint", pointer, "i64"))
        if access.is_load:
            return transfer.load_in_steps(pointer, steps)
        data, mask = [body.lanes(word, stage) for word in access.data], access.place.mask
        if mask is TRUE:
            transfer.store_in_steps(pointer, steps, data)
            return []
        lanes, bits = body.lanes(mask, stage), body.chunk_bits(mask, stage)
        shared, done = access.place.space is Space.GLOBAL, Junction(code)
        if not body.skips_idle_chunks:
            with code.leaving_if(code.is_zero(bits)):
                done.arrive()
        with code.aside():
            transfer.store_some_in_steps(pointer, steps, data, lanes, bits, shared)
            done.arrive()
        return done.meet()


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
