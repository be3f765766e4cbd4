"""Lowers an IR block for waves with few active lanes: it takes those one by one, as scalars."""

from collections.abc import Iterator

from rukh.analysis.stages import Stages
from rukh.engine.cpu.lower.access import Lowering
from rukh.engine.cpu.lower.body import Body, Loop
from rukh.engine.cpu.lower.code import Code, Junction
from rukh.engine.cpu.lower.patterns import Addresses, Region
from rukh.ir.block import Action, IrBlock, Space
from rukh.ir.ops import Node, Op

_BETWEEN_LANES = {Op.ROW_SHUFFLE, Op.PULL, Op.PUSH, Op.SOURCE}


def can_go_one_by_one(ir: IrBlock, stages: Stages) -> bool:
    if stages.needs_inactive_lanes or ir.writes_inactive_lanes or ir.usage.indexed:
        return False
    return not any(node.op in _BETWEEN_LANES for node in stages.ready)


def _slot(code: Code, number: str) -> str:
    return code.at("%wave", code.op(f"zext i32 {number} to i64"), "i32")


class _LoneAccess(Lowering):
    def _address(self, addresses: Addresses) -> str:
        return addresses.of_lane(addresses.low, addresses.high)

    def _fast_paths(
        self, addresses: Addresses, data: list[str], length: str | None, done: Junction
    ) -> Iterator[None]:
        code, size, region = self.code, self.access.size, self._region()
        address, pitch = self._address(addresses), 4
        whole = code.op(f"icmp eq i32 {length}, {size}") if length else "true"
        inside, pointer = region.find(code, address, size, provided=whole)
        if self.space is Space.SCRATCH:
            pointer, pitch = self._in_scratch(region, address)
            misalignment = code.op(f"and i64 {address}, {min(size, 4) - 1}")
            inside = code.both(inside, code.op(f"icmp eq i64 {misalignment}, 0"))
        with code.leaving_if(inside, likely=True):
            if self.access.action is Action.LOAD:
                done.arrive(self.transfer.load_element(pointer, pitch))
            else:
                self.transfer.store_element(pointer, data, pitch)
                done.arrive([])
        yield

    def _in_scratch(self, region: Region, offset: str) -> tuple[str, int]:
        code, (own, pitch) = self.code, self._scratch_chunk(region)
        word = code.at(own, code.op(f"lshr i64 {offset}, 2"), f"[{pitch} x i8]")
        return code.at(word, code.op(f"and i64 {offset}, 3")), pitch

    def _atomics(self, addresses: Addresses, data: list[str], length: str | None) -> list[str]:
        code = self.code
        old = self._atomic_if_whole(self._address(addresses), "0", data, length)
        if self.access.size == 4:
            return [old]
        return [
            code.op(f"trunc i64 {half} to i32") for half in (old, code.op(f"lshr i64 {old}, 32"))
        ]


class SparseBody(Body):
    """For an IR block that has some active lane, and `can_go_one_by_one`."""

    lowering = _LoneAccess
    is_wide = False

    def _close(
        self, loop: Loop, before: Code, body: Code, after: Code, exec_bits: str | None
    ) -> list[str]:
        if self.ir.wave_size == 32:
            exec_bits = before.op(f"zext i32 {exec_bits} to i64")
        head, rest = Code(self._numbers), body.new_name()
        before.jump(head.entry)
        left = head.fresh(f"phi i64 [{exec_bits}, %{before.label}], [{rest}, %{body.label}]")
        for name, bit in loop.ballots:
            earlier = head.fresh(f"phi i64 [0, %{before.label}], [{name}, %{body.label}]")
            body.do(f"{name} = or i64 {earlier}, {body.op(f'shl i64 {bit}, {loop.lane}')}")
        head.do(f"{loop.lane} = call i64 @llvm.cttz(i64 {left}, i1 true)")
        head.jump(body.entry)
        body.do(f"{rest} = and i64 {left}, {body.op(f'add i64 {left}, -1')}")
        body.branch(body.op(f"icmp ne i64 {rest}, 0"), head.entry, after.entry)
        return before.lines + head.lines + body.lines

    def _lookup(self, node: Node, stage: int) -> str | None:
        is_active = node.op is Op.LANE_BIT and node is self.ir.active.node
        return "1" if is_active else super()._lookup(node, stage)

    def chunk_bits(self, mask: Node, stage: int) -> str:
        bit = self.value(mask, stage)
        return bit if bit.isdigit() else self.codes[stage].op(f"zext i1 {bit} to i64")

    def _gather(self, code: Code, slots: str) -> str:
        return code.load("i32", _slot(code, slots), align=4)

    def _scatter(self, code: Code, words: str, slots: str) -> None:
        code.store("i32", words, _slot(code, slots), align=4)

    def _by_lane(self, node: Node, stage: int) -> str:
        code, lane = self.codes[stage], self.loops[stage].lane
        if node.op is Op.LANE_ID:
            return code.op(f"trunc i64 {lane} to i32")
        own = self._own_bits(code, self.value(node.args[0], stage), lane)
        return code.op(f"trunc i64 {own} to i1")
