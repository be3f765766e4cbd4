"""Translates code in which exec changes, as if every lane ran it all and kept only its own part.

Each value of exec is a function of a few comparisons. Its truth table shows when exec is back to
what it was, and whether one set of lanes lies within another.
"""

from collections import Counter

from rukh.ir.block import Active, Event, IrBlock, Known
from rukh.ir.locations import EXEC
from rukh.ir.ops import BITWISE, FALSE, TRUE, Node, Op, Type, register_at
from rukh.ir.simplify import build
from rukh.ir.values import U32, Int, Mask

BARRIERS = (Event.BARRIER, Event.SIGNAL, Event.WAIT)
_MOST_COMPARISONS = 12
_ALWAYS = 2**2**_MOST_COMPARISONS - 1  # a truth table


class Unsuited(Exception):
    """Waves would not all do the same."""


def _within(inner: int, outer: int) -> bool:
    return not inner & ~outer


class Skip:
    """A branch that waves with no active lane take, and others do not."""

    def __init__(self, ir: "Predicated") -> None:
        self.truth, self.scalars = ir.truth, dict(ir.scalar_writes)


class Predicated(IrBlock):
    """An IR block in which exec may change. Call `follow` after each instruction."""

    def __init__(self, wave_size: int) -> None:
        super().__init__(wave_size, Known(Active.ALL))
        self.truth, self._bits = _ALWAYS, self.first_exec
        self._lanes = {_ALWAYS: TRUE, 0: FALSE}  # by truth table
        self._truths: dict[Node, int] = {self._bits.node: _ALWAYS, self.bits_type(0).node: 0}
        self._converted: dict[tuple[Node, int], Node] = {}
        self._comparisons = 0
        # What each register holds in some sets of lanes. The first set is all of them.
        self._registers: dict[Node, list[tuple[int, Node]]] = {}
        self._skips: list[Skip] = []
        self.counts = Counter[Node]()  # of instructions, which waves with any of those lanes run

    def _truth_of(self, bits: Node) -> int:
        if bits not in self._truths:
            if bits.op in BITWISE and bits.op.fold:
                self._truths[bits] = bits.op.fold(*map(self._truth_of, bits.args))
            elif bits.op is Op.BALLOT and self._comparisons < _MOST_COMPARISONS:
                self._truths[bits] = _ALWAYS // (2**2**self._comparisons + 1)
                self._comparisons += 1
            else:
                raise Unsuited
        return self._truths[bits]

    def _in_lanes(self, bits: Node, among: int) -> Node:
        """Each lane's own bit, for the lanes of a truth table."""
        if (bits, among) not in self._converted:
            self._converted[bits, among] = self._convert(bits, among)
        return self._converted[bits, among]

    def _convert(self, bits: Node, among: int) -> Node:
        if bits in self._truths and _within(among, self._truths[bits]):
            return TRUE
        if bits.op in BITWISE:
            return build(bits.op, Type.BIT, *(self._in_lanes(each, among) for each in bits.args))
        if bits.op is Op.SEXT and bits.args[0].type is Type.BIT:
            return bits.args[0]
        return build(Op.LANE_BIT, Type.BIT, bits)

    def follow(self) -> None:
        if self._skips and self.exit in BARRIERS:  # other waves may meet it at another barrier
            raise Unsuited
        self.counts[self._lanes[self._skips[-1].truth] if self._skips else TRUE] += 1
        bits = self.read_bits(U32(EXEC)).node
        self._set_exec(self._truth_of(bits), bits)

    def _set_exec(self, truth: int, bits: Node) -> None:
        if truth not in self._lanes:
            self._lanes[truth] = self._in_lanes(bits, _ALWAYS)
        self.truth = truth
        self._bits = self.bits_type(build(Op.BALLOT, self.bits_type.type, self._lanes[truth]))
        self._truths[self._bits.node] = truth
        self.write_bits(U32(EXEC), self._bits)
        if not all(_within(truth, skip.truth) for skip in self._skips):
            raise Unsuited

    def assume_all_active(self) -> Node:
        """Sets exec to all lanes, and gives the condition under which it already was."""
        lanes = self._lanes[self.truth]
        self._set_exec(_ALWAYS, self.first_exec.node)
        return lanes

    def is_test_of_exec(self, condition: Node) -> bool:
        """Whether the condition is that exec is zero, and is not a constant."""
        return condition.constant is None and condition is (self._bits == 0).node

    def begin(self) -> Skip:
        """Goes on as if no wave had branched. Those that would have do nothing in their lanes."""
        self._skips.append(Skip(self))
        return self._skips[-1]

    def end(self, skip: Skip) -> None:
        """Reaches the skip's target. Scalar registers written since it began are now unknown."""
        if self._skips.pop() is not skip:
            raise Unsuited
        for location, value in self.scalar_writes.items():
            if value is not skip.scalars.get(location):
                self.scalar_writes[location] = Node(Op.ARGUMENT, Type.I32, (), None, False)
        self.write_bits(U32(EXEC), self._bits)

    @property
    def active(self) -> Mask:
        return Mask(self._lanes[self.truth])

    def ballot(self, mask: Mask) -> Int:
        return super().ballot(mask) & self._bits

    def lanes_of(self, bits: Int) -> Mask:
        return Mask(self._in_lanes(bits.node, self.truth))

    def _held(self, location: U32) -> list[tuple[int, Node]]:
        self._note(location)
        first = _ALWAYS, register_at(location.node)
        return self._registers.get(location.node, [first])

    def read_vector(self, location: U32, inactive_too: bool = False) -> U32:
        wanted, held = _ALWAYS if inactive_too else self.truth, self._held(location)
        return U32(next(value for truth, value in reversed(held) if _within(wanted, truth)))

    def write_vector(self, location: U32, value: U32, inactive_too: bool = False) -> None:
        if inactive_too:
            raise Unsuited
        self._registers[location.node] = [
            (truth, build(Op.SELECT, Type.I32, self.active.node, value.node, old))
            for truth, old in self._held(location)
            if not _within(truth, self.truth)
        ] + [(self.truth, value.node)]
