"""Plans a region: divides profiled segments into blocks, and finds the facts that each begins with.

A fact holds at a block if every block that leads there proves it. One that nothing proves is still
taken if the profile bears it out and some block relies on it, and is then checked on the way in.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from rukh.analysis.decode_cache import CodeAddress
from rukh.analysis.liveness import Liveness
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.regions import costs
from rukh.engine.cpu.regions.block import Block, Head, finished
from rukh.engine.cpu.regions.facts import VGPRS, Fact, Facts, common
from rukh.engine.cpu.regions.predicated import Unsuited
from rukh.engine.cpu.regions.segments import HEAVIEST, Segment
from rukh.engine.cpu.regions.superblock import Superblock
from rukh.ir.block import Active, Branch, Event, Jump
from rukh.ir.locations import FIRST_VECTOR, members
from rukh.ir.ops import FALSE, TRUE
from rukh.ir.simplify import invert

BOLD, CAREFUL, TIMID = range(3)  # a segment's `caution`: the second keeps only facts and addresses
_RARE = 64  # a kind of exec that comes once in so many waves is left to threaded code
_MOST_BLENDED = 16  # registers that a masked segment may write; more are likely an array
_SCALARS = (1 << lib.RUKH_PROFILED_SCALARS) - 1


@dataclass
class Region:
    blocks: dict[Head, Block]
    liveness: Liveness
    wave_size: int
    lanes: int  # more than that for a wide wave

    @property
    def is_wide(self) -> bool:
        return self.lanes > self.wave_size

    def live_at(self, head: Head) -> int:
        live = self.liveness.before(head.address)
        return live.active if head.active is Active.ALL else live.anywhere

    def ways_in(self) -> list[CodeAddress]:
        """Where threaded code can enter it. A block that only a matrix instruction parts from the
        one before has no way in, since those are many and waves would seldom use them."""
        lasts = [(block, block.insts[-1]) for block in self.blocks.values()]
        calls = {head.address for head, block in self.blocks.items() if block.ir is None}
        inner = {
            last.next
            for block, last in lasts
            if block.ir is None or (block.ir.exit is None and last.next in calls)
        }
        inner -= {last.target for _, last in lasts}
        return [at for at in dict.fromkeys(head.address for head in self.blocks) if at not in inner]


class _Ways(NamedTuple):
    """The two ways from a branch that skips code."""

    body: CodeAddress
    after: CodeAddress


def _in_order(head: Head) -> tuple[CodeAddress, int]:
    return head.address, head.active.value


def usual_kinds(segment: Segment) -> list[Active]:
    return [kind for kind, waves in segment.waves.items() if waves.passed * _RARE >= segment.passed]


def ways_out(block: Block) -> list[CodeAddress]:
    """Where its waves are likely to go."""
    last, exit = block.insts[-1], block.ir.exit if block.ir else None
    if isinstance(exit, Branch) and exit.condition.constant is not None:
        return list(filter(None, [last.target if exit.condition.constant else last.next]))
    return block.segments[-1].ways


class Planner:
    """Plans for waves that run one at a time."""

    # How many of a block's chunks and lanes must be active in a segment, for masks to be cheaper
    # than another block that skips the idle ones.
    least_share_of_chunks, least_share_of_lanes = 0.7, 0.25

    def __init__(
        self,
        segments: Mapping[CodeAddress, Segment],
        liveness: Liveness,
        first: CodeAddress,
        startup: Any,
        few_lanes: int | None,
    ) -> None:
        """`first` is the kernel's first instruction, and `startup` its `rukh_startup`. For
        `few_lanes` see `TieringPolicy`."""
        self.segments, self._first, self._few_lanes = segments, first, few_lanes
        self.region = Region({}, liveness, startup.wave_size, startup.wave_size)
        self._item_ids = range(FIRST_VECTOR, FIRST_VECTOR + startup.id_dimensions)
        self._sources = defaultdict[CodeAddress, set[Segment]](set)
        for segment in segments.values():
            for address in segment.ways:
                self._sources[address].add(segment)
        self._proved: dict[Head, Facts] = {}
        self._wanted: set[tuple[int, Fact]] = set()
        self._own_wants: dict[Head, int] = {}  # the registers of those that each block added
        self._tried: dict[Head, Facts] = {}
        self._stale: set[Head] = set()

    def plan(self) -> Iterator[None]:
        """Fills in `region`. It yields after each block, so that other work can have a turn."""
        roots, covered = list[Head](), set[CodeAddress]()
        for address in sorted(self.segments):
            if address not in covered or not self._sources[address]:  # as a function has none
                for head in self._heads_at(address, Active.ANY):
                    self.prove(head, {})
                    roots.append(head)
                yield from self.settle()
                blocks = self.region.blocks.values()
                covered = {segment.address for block in blocks for segment in block.segments}
        self.keep_reachable(roots)
        for block in self.region.blocks.values():
            if block.ir and block.head.active is Active.SOME:
                waves = block.segments[0].waves[Active.SOME]
                block.few = costs.few_lanes(block, waves.execs, self._few_lanes)
                block.has_chunks = waves.most_lanes > block.few
                yield

    def settle(self) -> Iterator[None]:
        """Builds blocks until each has been built for the facts that hold there."""
        while self._stale:
            self._stale.remove(head := min(self._stale, key=_in_order))
            facts = self.facts_at(head)
            if head not in self._tried:
                facts = self._try_the_profile(head, facts)
            elif facts == self._tried[head]:
                continue
            self._tried[head] = facts
            self.region.blocks.pop(head, None)
            if block := self._build(head, facts):
                self.region.blocks[head] = block
                for following in self.successors(block):
                    self.prove(following, self.passed_on(block.facts_after, following))
            yield

    def prove(self, head: Head, facts: Facts) -> None:
        """Notes a way to the block, on which these hold."""
        facts = common(self._proved.get(head, facts), facts)
        if facts != self._proved.get(head):
            self._proved[head] = facts
            self._stale.add(head)

    def keep_reachable(self, roots: list[Head]) -> None:
        """A block that is built again may take in, or lead to, other segments than before."""
        blocks, reached = self.region.blocks, dict[Head, Block]()
        while roots:
            if (head := roots.pop()) in blocks and head not in reached:
                reached[head] = blocks[head]
                roots += self.successors(blocks[head])
        order = sorted(reached, key=_in_order)
        self.region.blocks = {head: reached[head] for head in order}

    def _heads_at(self, address: CodeAddress, known: Active) -> list[Head]:
        kinds = usual_kinds(self.segments[address]) if address in self.segments else []
        return [Head(address, kind) for kind in kinds if known in (kind, Active.ANY)]

    def successors(self, block: Block) -> list[Head]:
        return [head for way in ways_out(block) for head in self._heads_at(way, block.exec_after)]

    # Facts.

    def _may_be_virtual(self, head: Head) -> int:
        """The registers that can have facts there."""
        segment = self.segments[head.address]
        usage = segment.insts[0].usage
        assert usage
        if segment.caution >= TIMID or usage.indexed:
            return 0
        stored = usage.reads | usage.reads_inactive | usage.writes if segment.multiplies else 0
        return self.region.live_at(head) & VGPRS & ~stored

    def borne_out(self, head: Head, location: int, fact: Fact) -> Fact | None:
        """As much of the fact as held in every wave that the profile has there."""
        waves = self.segments[head.address].waves[head.active]
        if fact.is_partial or waves.steps(location) != fact.steps:
            if head.active is not Active.SOME or not waves.is_regular_where_active(location):
                return None
            fact = fact._replace(is_partial=True)
        has_origin = waves.origin(location, fact) == (fact.origin,) * 3
        return fact if has_origin else fact._replace(origin=None)

    def passed_on(self, facts: Facts, head: Head) -> Facts:
        allowed = self._may_be_virtual(head)
        kept = {at: self.borne_out(head, at, facts[at]) for at in facts if allowed >> at & 1}
        return {location: fact for location, fact in kept.items() if fact}

    def _profiled(self, head: Head, location: int) -> Fact | None:
        waves = self.segments[head.address].waves[head.active]
        steps = waves.steps(location)
        is_partly = head.active is Active.SOME and (steps is None or any(steps))
        if is_partly and waves.most_lanes > 1 and waves.is_uniform_where_active(location):
            return Fact((0,) * self.region.wave_size, is_partial=True)
        return Fact(steps) if steps else None

    def facts_at(self, head: Head) -> Facts:
        allowed = self._may_be_virtual(head) if self._wanted else 0
        if not self._sources[head.address]:  # every wave would have to be checked for them all
            allowed &= self._own_wants.get(head, 0)
        wanted = (each for each in self._wanted if allowed >> each[0] & 1)
        taken = {at: fact for at, fact in wanted if self._profiled(head, at) == fact}
        return dict(sorted((taken | self._proved[head]).items()))

    def _try_the_profile(self, head: Head, facts: Facts) -> Facts:
        """Builds the block with every fact that the profile suggests, to see which it relies on."""
        if head.active is Active.NONE or self.segments[head.address].is_alone:
            return facts
        others = (at for at in members(self._may_be_virtual(head)) if at not in facts)
        suggested = {at: fact for at in others if (fact := self._profiled(head, at))}
        if suggested and (block := self._build(head, facts | suggested)):
            ids = self._item_ids if head.address == self._first else ()  # later blocks rely on them
            for location in block.relied_on.union(ids) & suggested.keys():
                self._wanted.add((location, suggested[location]))
                self._own_wants[head] = self._own_wants.get(head, 0) | 1 << location
                self._stale.update(self._tried)
        return self.facts_at(head)

    # Paths.

    def _build(self, head: Head, facts: Facts) -> Block | None:
        segment = self.segments[head.address]
        if segment.multiplies:
            return self.handler_call(head, facts)
        ir, longest = self._walk(head, facts, most=len(self.segments) + 1)
        if ir is None and longest:
            ir, _ = self._walk(head, facts, longest)
        if ir is None:
            return None
        sketch = Block(head, facts, ir.segments, ir)
        following = self.successors(sketch)

        def is_likely(location: int, fact: Fact) -> bool:
            return any(self.is_likely(head, location, fact) for head in following)

        live = self.region.liveness.after(sketch.insts[-1])
        return finished(head, ir, live, is_likely, segment.caution >= TIMID)

    def is_likely(self, head: Head, location: int, fact: Fact) -> bool:
        return bool(self.passed_on({location: fact}, head))

    def handler_call(self, head: Head, facts: Facts) -> Block | None:
        """A matrix instruction is long to compile and gains little, so its handler stays."""
        return Block(head, facts, [self.segments[head.address]], None, facts)

    def can_end(self, ir: Superblock) -> bool:
        return not ir.is_skipping

    def _walk(self, head: Head, facts: Facts, most: int) -> tuple[Superblock | None, int]:
        """Follows the likely path for `most` segments, or as far as it can. If the block cannot end
        there, this gives only after how many segments it last could."""
        segment, region = self.segments[head.address], self.region
        ir = Superblock(region.wave_size, region.lanes, head.active, facts, segment.caution == BOLD)
        self._learn(ir, segment, head.active)
        longest, targets = 0, list[CodeAddress]()
        try:
            while True:
                self.add(ir, segment)
                address = self._only_way(ir, segment)
                is_at_fork = address is None and len(ir.segments) < most
                if is_at_fork and (skip := self._skip(ir)):
                    longest = len(ir.segments) if self.can_end(ir) else longest
                    address = skip.body
                    targets.append(skip.after)
                    ir.begin_skip()
                while targets and targets[-1] == address:
                    targets.pop()
                    ir.end_skip()
                following = self.segments.get(address) if address else None
                if following:
                    waves = following.waves
                    self._learn(ir, following, max(waves, key=lambda kind: waves[kind].passed))
                if can_end := self.can_end(ir):
                    longest = len(ir.segments)
                if len(ir.segments) == most or not following or not self._enters(ir, following):
                    return (ir if can_end else None), longest
                segment = following
        except Unsuited:
            return None, longest

    def add(self, ir: Superblock, segment: Segment) -> None:
        ir.add(segment)
        following = [self.segments.get(address) for address in segment.ways]
        kinds = [usual_kinds(each) if each else [Active.SOME] for each in following]
        is_hoisted = self.is_worth_hoisting(segment, kinds) and ir.hoisted(ir.exec)
        if is_hoisted and isinstance(ir.exit, Branch):
            ir.exit = Branch(ir.hoisted(ir.exit.condition) or ir.exit.condition)

    def is_worth_hoisting(self, segment: Segment, kinds: list[list[Active]]) -> bool:
        """Whether to speculate that all lanes agree in exec, given its kinds on each way out."""
        return bool(kinds) and not any(Active.SOME in each for each in kinds)

    def _learn(self, ir: Superblock, segment: Segment, active: Active) -> None:
        if not ir.is_skipping:
            live = self.region.liveness.before(segment.address).active
            ir.learn(segment.waves[active], live & _SCALARS)

    def goes_straight_on(self, ir: Superblock) -> bool:
        """Whether waves go straight on from the event that the block ends in."""
        return False

    def _only_way(self, ir: Superblock, segment: Segment) -> CodeAddress | None:
        """Where every wave goes on to, if that is known or a guard can see to it."""
        last = segment.insts[-1]
        if self.goes_straight_on(ir):
            ir.has_signalled, ir.exit = ir.exit is Event.SIGNAL, None
        if isinstance(ir.exit, Jump):
            return self._callee(ir)
        if not isinstance(ir.exit, Branch):
            return None if ir.exit else last.next
        condition = ir.exit.condition
        if condition.constant is None and len(segment.ways) == 1:
            is_taken = segment.ways[0] == last.target
            is_loop = is_taken and segment.ways[0] == ir.segments[0].address
            if not is_loop and ir.assume(condition if is_taken else invert(condition)):
                ir.exit = Branch(condition := TRUE if is_taken else FALSE)
        return {TRUE: last.target, FALSE: last.next}.get(condition)

    def _callee(self, ir: Superblock) -> CodeAddress | None:
        """Where a call or a return goes, if the block can go on there."""
        address = ir.likely_destination()
        segment = self.segments.get(address) if address else None
        if segment and self._is_next(ir, segment) and ir.assume_destination(segment.address):
            return address
        return None

    def _skip(self, ir: Superblock) -> _Ways | None:
        """None unless the block's branch only skips code that has no active lane."""
        last = ir.segments[-1].insts[-1]
        if not (isinstance(ir.exit, Branch) and last.next and last.target and ir.is_within_first):
            return None
        is_idle = (ir.bits_type(ir.exec) == 0).node
        ways = {
            is_idle: _Ways(body=last.next, after=last.target),
            invert(is_idle): _Ways(body=last.target, after=last.next),
        }
        if (skip := ways.get(ir.exit.condition)) is None or skip.body == skip.after:
            return None
        body = self.segments.get(skip.body)
        return skip if body and self._is_next(ir, body) and self._is_dense(ir, body) else None

    def _is_next(self, ir: Superblock, segment: Segment) -> bool:
        """Whether it can follow in the block, and is reached from nowhere else."""
        first, path = ir.segments[0], set(ir.segments)
        if not ir.speculates or first.is_alone or segment.is_alone or segment in path:
            return False
        if segment.weight + sum(each.weight for each in path) > HEAVIEST:
            return False
        return self._sources[segment.address] <= path and not self.must_pause(ir, segment)

    def must_pause(self, ir: Superblock, segment: Segment) -> bool:
        made = reduce(or_, (each.accesses.made for each in ir.segments))
        return bool(made & segment.accesses.conflicting)

    def _is_dense(self, ir: Superblock, segment: Segment) -> bool:
        if not segment.uses_exec:
            return True
        if segment.registers_written > _MOST_BLENDED:
            return False
        first = ir.segments[0]
        has_chunks = segment.busy_chunks >= self.least_share_of_chunks * first.busy_chunks
        return has_chunks and segment.busy_lanes >= self.least_share_of_lanes * first.busy_lanes

    def _enters(self, ir: Superblock, segment: Segment) -> bool:
        if not self._is_next(ir, segment):
            return False
        if not segment.uses_exec:
            return True
        if ir.known.active is Active.ALL and usual_kinds(segment) == [Active.ALL]:
            ir.assume_all_active()
        return ir.is_within_first and (not ir.is_narrowed or self._is_dense(ir, segment))
