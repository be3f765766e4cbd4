"""Divides an IR block into stages: scalar code in the even ones, a loop over lanes in the odd ones.

A loop takes one chunk of lanes through all its operations before the next, whereas hardware takes
all lanes through each instruction. So a loop must end wherever lanes could tell the difference: at
a ballot, a move between lanes, or between two accesses of which one may see the other.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

from rukh.ir.block import Access, Effect, Guard, IrBlock, Multiply, Show, Space, Texture
from rukh.ir.ops import Node, Op


def lane_stage(stage: int) -> int:
    return stage | 1


def scalar_stage(stage: int) -> int:
    return stage + (stage & 1)


def in_order(
    roots: Iterable[Node], seen: set[Node], skips: Callable[[Node], bool] | None = None
) -> Iterator[Node]:
    """The nodes under `roots` that are not in `seen` or skipped, each after its arguments."""
    stack = [(root, False) for root in roots]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen and not (skips and skips(node)):
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in node.args)


def effect_of(result: Node) -> tuple[Effect, int]:
    assert isinstance(result.attr, tuple)
    effect, word = result.attr
    return effect, word


def _gap(earlier: Effect, later: Effect) -> int | None:
    """By how many stages `later` must follow `earlier`, or None if it need not."""
    if not isinstance(earlier, Access) or not isinstance(later, Access):
        return 0
    if earlier.place.space is not later.place.space:
        return None
    if earlier.place.space is Space.SCRATCH:  # lanes do not share it
        return 0
    if earlier.is_load and later.is_load and not earlier.coherent:
        return 0 if later.coherent else None
    return 1


class Stages:
    def __init__(
        self, ir: IrBlock, outputs: list[Node], earliest: Mapping[Effect, int] | None = None
    ) -> None:
        """`earliest` has a stage for each effect that must not come before one."""
        self._earliest = earliest or {}
        self.of_effect: dict[Effect, int] = {}
        self.ready: dict[Node, int] = {}  # the first stage that can compute the node
        self.needs_inactive_lanes = False
        self._ir = ir
        self._first_active = None if ir.first_active is None else ir.first_active.node
        self._seen: set[Node] = set()
        for effect in ir.effects:
            self.add_effect(effect)
        self._add_nodes(outputs)

    def of(self, node: Node) -> int:
        """The first stage that can compute it."""
        self._add_nodes([node])
        return self.ready[node]

    def is_at_hand(self, node: Node) -> bool:
        """Whether it can be had before the first loop."""
        return self.of(node) == 0

    def add_effect(self, effect: Effect) -> None:
        self._add_nodes(effect.inputs)
        stage = max((self.ready[node] for node in effect.inputs), default=0)
        if isinstance(effect, Guard):
            assert stage == 0
            self.of_effect[effect] = 0
            return
        stage = max(stage, self._earliest.get(effect, 0))
        for earlier, its_stage in self.of_effect.items():
            if (gap := _gap(earlier, effect)) is not None:
                stage = max(stage, its_stage + gap)
        if isinstance(effect, Multiply):  # follows a loop that gathers its inputs
            self.needs_inactive_lanes = True
            stage = lane_stage(stage) + 1
        elif isinstance(effect, Texture) or (
            isinstance(effect, Show) and effect.access.place.per_lane  # likewise
        ):
            stage = lane_stage(stage) + 1
        per_lane = isinstance(effect, Access) and effect.place.per_lane
        self.of_effect[effect] = lane_stage(stage) if per_lane else scalar_stage(stage)

    def reads_register_in_place(self, node: Node) -> bool:
        """Whether it takes a lane of a register that the IR block has not yet written."""
        source, writes = node.args[0], self._ir.vector_writes
        may_alias = self._ir.usage.indexed and bool(writes)
        is_kept = source.op is Op.VECTOR and source.args[0] not in writes and not may_alias
        return is_kept or self.reads_register_at_once(node)

    def reads_register_at_once(self, node: Node) -> bool:
        """Whether it can read a register's lane before the first loop, and so must."""
        if node.op is not Op.READ_LANE or node.args[0].op is not Op.VECTOR:
            return False
        return self.ready[node.args[0].args[0]] == self.ready[node.args[1]] == 0

    def _add_nodes(self, roots: Iterable[Node]) -> None:
        for node in in_order(roots, self._seen):
            after = [self.ready[arg] for arg in node.args]
            if node.op is Op.RESULT:
                after = [self.of_effect[effect_of(node)[0]]]
            elif node.op in (Op.READ_LANE, Op.PULL) and self.reads_register_in_place(node):
                after[0] = self.ready[node.args[0].args[0]]
            elif node.op in (Op.READ_LANE, Op.PULL):
                self.needs_inactive_lanes |= node.args[1] is not self._first_active
                after[0] = lane_stage(after[0]) + 1
            elif node.op is Op.PUSH:
                self.needs_inactive_lanes = True  # every lane says whether it sends
                after = [lane_stage(max(after)) + 1]
            stage = max(after, default=0)
            self.ready[node] = lane_stage(stage) if node.varying else scalar_stage(stage)
