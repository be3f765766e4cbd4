"""Reckons up to how many active lanes a block is quicker to take one by one than in chunks."""

from collections import Counter

from rukh.analysis.stages import Stages, in_order
from rukh.engine.cpu.lower import tables
from rukh.engine.cpu.lower.chunks import CHUNK
from rukh.engine.cpu.lower.functions import exit_inputs
from rukh.engine.cpu.lower.patterns import Pattern
from rukh.engine.cpu.lower.sparse import can_go_one_by_one
from rukh.engine.cpu.regions.block import Block
from rukh.ir.block import Access, Action, IrBlock
from rukh.ir.ops import Node, Op

# Costs are in the host's instructions, roughly.
_COSTLY = {Op.MUL: 2, Op.FDIV: 4, Op.SQRT: 4}
_COSTLY_IN_CHUNKS = _COSTLY | dict.fromkeys((Op.CTPOP, Op.CTLZ, Op.CTTZ, Op.BITREVERSE), 8)
_SCATTERED = 70
_LEAST_GAIN = 0.15  # for which another version is worth compiling


class _Work:
    """What a block does for each lane."""

    def __init__(self, block: Block, ir: IrBlock) -> None:
        self._block, self._lanes, self._patterns = block, ir.lanes, block.patterns
        written = {at: ir.vector_writes[at].active for at in block.writes.vectors}
        others = [*block.writes.scalars.values(), *exit_inputs(ir)]
        self.stages = Stages(ir, [*written.values(), *others])
        self._accesses = [access for access in ir.accesses if access.place.per_lane]
        self._tables = list(tables.stores_in(written, ir.lanes))
        self._written = written.keys() - {at for table in self._tables for at in table.locations}
        others += (node for effect in ir.effects for node in effect.inputs)
        self._nodes = self._varying_under([*(written[at] for at in self._written), *others])

    def _varying_under(self, roots: list[Node]) -> list[Node]:
        """But for the selections that a table stands in for. It notes those tables."""

        def is_table(node: Node) -> bool:
            if (table := tables.load_in(node, self._lanes)) and table not in self._tables:
                self._tables.append(table)
            return bool(table)

        seen = set[Node]()
        nodes = list(in_order(roots, seen, is_table))
        for table in self._tables:  # which may grow
            nodes += in_order([table.slots, table.value], seen, is_table)
        return [node for node in nodes if node.varying and node.op is not Op.PICK_NAN]

    def _operations(self, costs: dict[Op, int]) -> int:
        return sum(costs.get(node.op, 1) for node in self._nodes)

    def for_chunk(self) -> int:
        wide = sum(node.type.bits == 64 for node in self._nodes)
        ballots = sum(node.op is Op.BALLOT for node in self.stages.ready)
        arithmetic = 2 * (self._operations(_COSTLY_IN_CHUNKS) + wide)
        moves = 5 * len(self._written) + 5 * ballots + sum(map(self._access_cost, self._accesses))
        return 24 + arithmetic + moves + _SCATTERED * len(self._tables)

    def for_lane(self) -> int:
        return 6 + self._operations(_COSTLY) + len(self._written) + 10 * len(self._accesses)

    def _access_cost(self, access: Access) -> int:
        if access in self._block.located:
            return 15
        seen = self._patterns[access.instruction] >> 4 * access.number
        return _SCATTERED if seen & Pattern.SCATTERED or access.action is Action.ATOMIC else 25


def few_lanes(block: Block, execs: list[int], forced: int | None) -> int:
    """0 if no wave is to be taken lane by lane. `execs` are those that waves had."""
    ir = block.ir
    assert ir
    work = _Work(block, ir)
    if not ir.usage.uses_exec or not can_go_one_by_one(ir, work.stages):
        return 0
    if forced is not None:
        return forced
    lane, chunk = work.for_lane(), work.for_chunk()
    gains, total = Counter[int](), 0
    for bits in execs:
        cost = chunk * sum(bool(bits >> first & 2**CHUNK - 1) for first in range(0, 64, CHUNK))
        gains[bits.bit_count()] += cost - lane * bits.bit_count()
        total += cost
    gain, most = max((sum(gains[n] for n in gains if n <= most), most) for most in gains)
    if gain < _LEAST_GAIN * total:
        return 0
    chunks = min(most, ir.wave_size // CHUNK)  # so that waves with a few more are served too
    return max(most, chunks * chunk // lane) if most == max(gains) else most
