"""An IR block for a path through several segments, which speculates behind guards.

Every guard can be checked before the block has any effect. If one fails, threaded code runs.
"""

from collections.abc import Callable, Iterable

from rukh.analysis.affine import Affine, AffineValues
from rukh.analysis.decode_cache import CodeAddress
from rukh.analysis.stages import Stages, in_order
from rukh.analysis.words import Words, folded
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower.chunks import CHUNK
from rukh.engine.cpu.regions.facts import Facts, origin_of
from rukh.engine.cpu.regions.predicated import Predicated, Unsuited
from rukh.engine.cpu.regions.profile import Waves
from rukh.engine.cpu.regions.segments import Segment
from rukh.ir.block import Access, Active, Effect, Guard, Jump, Place, VectorWrite
from rukh.ir.locations import EXEC, members
from rukh.ir.ops import (
    FALSE,
    IN_LANE,
    TRUE,
    NanRule,
    Node,
    Op,
    Type,
    const,
    intern,
    register_at,
    table,
)
from rukh.ir.simplify import build, with_args
from rukh.ir.values import U32, U64, Int, Mask
from rukh.isa.execute import execute

_SAME_IN_EVERY_WAVE = IN_LANE | {Op.CONST, Op.SCALAR, Op.VECTOR, Op.RESULT, Op.PC, Op.TABLE}
_SAME_IN_EVERY_WAVE |= {Op.LANE_ID, Op.LANE_BIT, Op.ROW_SHUFFLE, Op.PULL, Op.LDS_BYTES}


def _rebuilt(root: Node, done: dict[Node, Node], change: Callable[[Node], Node]) -> Node:
    """The expression with `change` applied to each node that is not `done`, from the leaves up."""
    for node in in_order([root], set(), done.__contains__):
        done[node] = change(with_args(node, *(done[arg] for arg in node.args)))
    return done[root]


class Superblock(Predicated):
    def __init__(
        self, wave_size: int, lanes: int, active: Active, facts: Facts, speculates: bool
    ) -> None:
        """`facts` hold as it begins. With more `lanes` than a wave has, it is for a wide wave."""
        super().__init__(wave_size, active)
        self.lanes, self.facts, self.speculates = lanes, facts, speculates
        self.is_wide = lanes > wave_size
        self.segments: list[Segment] = []
        # For each segment: exec, if it uses that, and `skipped_without`.
        self.segment_execs: list[tuple[Node | None, Node | None]] = []
        self.places_asked: dict[Access, Place] = {}  # before any became a scalar load
        self.has_signalled = False  # it has passed the first half of a split barrier alone
        self.masked_by_exec: set[Access] = set()
        self.stages = Stages(self, [])
        ids = [lane % wave_size for lane in range(lanes)]
        self.affine_values = AffineValues(
            ids, self.stages.is_at_hand, self._guess, self._has_failed
        )
        self._examples: dict[Node, Words | None] = {}  # as the profile has them
        self._failed: dict[Node, bool] = {}
        self._guarded = {TRUE}
        self._resolved: dict[Node, Node] = {}
        self._differs: dict[Node, bool] = {}  # between the waves of a wide one
        self._has_made_nan = False  # the instruction that is being added

    def add(self, segment: Segment) -> None:
        """Raises `Unsuited`, though never for the first."""
        self.segments.append(segment)
        self.segment_execs.append((self.exec if segment.uses_exec else None, self.skipped_without))
        for inst, seen in zip(segment.insts, segment.patterns, strict=True):
            assert inst.bound
            self.exit, self._has_made_nan = None, bool(seen & lib.RUKH_MADE_NAN)
            execute(self, inst.bound.form, map(U32, inst.bound.parameters))
            self.count_instruction()
            self.follow_exec()
        if self.is_skipping and self.writes_inactive_lanes:
            raise Unsuited

    def learn(self, waves: Waves, locations: int) -> None:
        """Takes what the waves held in those scalar registers as examples of what is there now."""
        for location in members(locations):
            examples = waves.scalar(location)
            # Those from further on are of other waves, so cannot be mixed with these unless alike.
            if examples and (not self.segments or len(set(examples)) == 1):
                node = self.read_scalar(U32(location)).node
                self._examples[node] = self._examples.get(node) or examples
        for location, fact in () if self.segments or self.is_wide else self.facts.items():
            self._examples[origin_of(location)] = waves.origin(location, fact)

    def _pc_after(self, count: int) -> int:
        """What follows so many of its instructions in memory."""
        inst = [inst for segment in self.segments for inst in segment.insts][count - 1]
        assert inst.instruction
        return inst.address.pc + inst.instruction.size

    def _examples_of(self, root: Node, with_pcs: bool = False) -> Words | None:
        """Code is elsewhere in the next process, so nothing worked out `with_pcs` is kept."""
        found = dict(self._examples) if with_pcs else self._examples
        for node in in_order([root], set(), lambda node: bool(found.get(node))):
            if node.constant is not None:
                found[node] = (node.constant,) * 3
            elif node.op is Op.PC:
                found[node] = (self._pc_after(node.number),) * 3 if with_pcs else None
            elif node.args and all(args := [found.get(arg) or () for arg in node.args]):
                found[node] = folded(node, args)
        return found.get(root)

    def _guess(self, node: Node) -> int | None:
        examples = self._examples_of(node) if self.speculates else None
        return examples[0] if examples and len(set(examples)) == 1 else None

    def _has_failed(self, condition: Node) -> bool:
        """Whether a wave has been seen for which it does not hold."""
        if condition not in self._failed:
            examples = self._examples_of(condition)
            self._failed[condition] = bool(examples and not all(examples[:2]))
        return self._failed[condition]

    # Guards.

    def is_shared(self, roots: list[Node]) -> bool:
        """Whether all the waves that run it as one can work them out together."""
        differs = self._differs
        for node in in_order(roots if self.is_wide else (), set(), differs.__contains__):
            differs[node] = node.op not in _SAME_IN_EVERY_WAVE or any(map(differs.get, node.args))
        return not any(map(differs.get, roots))

    def guard(self, conditions: Iterable[Node]) -> None:
        for condition in conditions:
            if condition not in self._guarded:
                self._guarded.add(condition)
                self.effects.append(Guard(condition))
                self.stages.add_effect(self.effects[-1])

    def settled(self, value: U32) -> U32:
        found = self.affine_values.constant(value.node)
        if found is None:
            return value
        self.guard(found.conditions)
        return U32(found.origin)

    def nan_rule(self, result: Node, quiets: bool) -> NanRule:
        lanes = self.lanes_under(self.exec) if result.varying else TRUE
        return NanRule(quiets, lanes, self._has_made_nan)

    def hoisted(self, root: Node) -> Node | None:
        """A uniform value in a form that a guard can use, if that can be had by speculating that
        all lanes agree in each ballot under it. The scalar registers then take that for granted."""
        if self.stages.is_at_hand(root):
            return root
        agreed: dict[Node, Affine] = {}

        def without_ballots(node: Node) -> Node:
            return build(Op.SEXT, node.type, agreed[node].origin) if node in agreed else node

        for node in in_order([root], set(), lambda node: node.varying):
            found = self.affine_values.of(node.args[0]) if node.op is Op.BALLOT else None
            if found and not found.span:
                agreed[node] = found
        done = {node.args[0]: node.args[0] for node in agreed}
        result = _rebuilt(root, done, without_ballots)
        if not self.speculates or self.is_skipping or not self.stages.is_at_hand(result):
            return None
        conditions = [condition for each in agreed.values() for condition in each.conditions]
        if not self.is_shared(conditions):
            return None
        self.guard(conditions)
        for location, value in self.scalar_writes.items():
            if not self.stages.is_at_hand(value):
                hoisted = _rebuilt(value, done, without_ballots)
                self.scalar_writes[location] = hoisted if self.stages.is_at_hand(hoisted) else value
        self.follow_exec()
        return result

    def assume(self, condition: Node) -> bool:
        """True if a guard now stands for the uniform condition."""
        can_check = self.speculates and self.stages.is_at_hand(condition)
        if not can_check or condition is FALSE or self._has_failed(condition):
            return False
        if not self.is_shared([condition]):
            return False
        self.guard([condition])
        return True

    def likely_destination(self) -> CodeAddress | None:
        """Of the indirect jump that it ends in, if the profile or the block itself tells."""
        assert isinstance(self.exit, Jump)
        pcs, mode = self._examples_of(self.exit.address, with_pcs=True), self.exit.mode.constant
        if pcs is None or mode is None or len(set(pcs)) > 1:
            return None
        return CodeAddress(pcs[0], mode)

    def assume_destination(self, address: CodeAddress) -> bool:
        """Guards by the distance, which is the same wherever the code is loaded."""
        assert isinstance(self.exit, Jump)
        here = U64(intern(Op.PC, Type.I64, (), self.instructions))
        there = here + (address.pc - self._pc_after(self.instructions)) % 2**64
        return self.assume((U64(self.exit.address) == there).node)

    def assume_all_active(self) -> None:
        every_lane = self.bits_type(-1)
        if self.is_skipping or not self.hoisted(self.exec):
            return
        if self.assume((self.bits_type(self.exec) == every_lane).node):
            self.write_bits(U32(EXEC), every_lane)
            self.follow_exec()

    # Registers.

    def _vector(self, location: U32) -> VectorWrite:
        number = location.node.constant
        if location.node in self.vector_writes or number not in self.facts:
            return super()._vector(location)
        value = self.facts[number].value(number)
        return VectorWrite(
            value, register_at(location.node) if self.facts[number].is_partial else value
        )

    def write_vector(self, location: U32, value: U32, inactive_too: bool = False) -> None:
        resolved = _rebuilt(value.node, self._resolved, self._resolve)
        super().write_vector(location, U32(resolved), inactive_too)

    def ballot(self, mask: Mask) -> Int:
        return super().ballot(Mask(_rebuilt(mask.node, self._resolved, self._resolve)))

    def write_scalar(self, location: U32, value: U32) -> None:
        node = value.node
        if node.op is Op.READ_LANE and node.args[1].constant is not None and not self.is_wide:
            node = self._in_lane(node.args[0], node.args[1].constant) or node
        super().write_scalar(location, U32(node))

    @staticmethod
    def _in_lane(root: Node, lane: int) -> Node | None:
        """What one lane computes, as a scalar, if it needs nothing from the others or registers."""
        nodes = list(in_order([root], set(), lambda node: not node.varying))
        if not all(node.op in IN_LANE or node.op in (Op.TABLE, Op.LANE_ID) for node in nodes):
            return None
        done = {arg: arg for node in nodes for arg in node.args if not arg.varying}
        for leaf in (node for node in nodes if not node.args):
            done[leaf] = const(Type.I32, leaf.words[lane] if leaf.op is Op.TABLE else lane)
        return _rebuilt(root, done, lambda node: node)

    def _resolve(self, node: Node) -> Node:
        resolved = self._between_lanes(node) if node.op is Op.PULL else node
        return self._resolved.setdefault(resolved, resolved)

    def _between_lanes(self, node: Node) -> Node:
        """A PULL within each wave, as a fixed shuffle if it is known from which lanes."""
        value, lanes = node.args
        waves = [lane - lane % self.wave_size for lane in range(self.lanes)]
        found = self.affine_values.constant(lanes)
        if found is None or found.words is None:
            return intern(Op.PULL, node.type, (value, build(Op.ADD, Type.I32, lanes, table(waves))))
        self.guard(found.conditions)
        sources = [first + word for first, word in zip(waves, found.words, strict=True)]
        row = tuple(sources[:CHUNK])
        moves_rows = (source != n - n % CHUNK + row[n % CHUNK] for n, source in enumerate(sources))
        if max(row) < CHUNK and not any(moves_rows):
            return intern(Op.ROW_SHUFFLE, node.type, (value,), row)
        return build(Op.PULL, node.type, value, table(sources))

    def perform(self, effect: Effect, results: int = 0) -> list[U32]:
        access = effect if isinstance(effect, Access) else None
        per_lane = access is not None and access.place.per_lane
        if access and per_lane and self.is_within_first and access.place.mask is self.active.node:
            self.masked_by_exec.add(access)
        if access:
            self.places_asked[access] = access.place
        words = super().perform(effect, results)
        self.stages.add_effect(effect)
        if access and not (per_lane or access.place.length):
            is_early = not self.stages.of_effect[access] and not access.coherent
            access.is_speculative = is_early and self.speculates
        is_harmless = per_lane or (access and access.is_speculative)
        if self.is_skipping and not is_harmless:
            raise Unsuited
        return words
