"""Follows values whose lanes lie a fixed distance apart, as most addresses do.

Such a value is one uniform origin and a table of constants, so one scalar test can stand for a test
in every lane. Many operations keep the form only if no lane wraps or crosses a boundary. An affine
value therefore carries its conditions.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rukh.analysis.stages import in_order
from rukh.analysis.words import Words, folded
from rukh.ir.ops import FALSE, IN_LANE, TRUE, Node, Op, Type, const
from rukh.ir.simplify import build, invert, plus, signed, with_args

Steps = tuple[int, ...]  # what each lane adds to the origin

_LONGEST_SPAN = 1 << 30


def steps_between(words: Sequence[int]) -> Steps | None:
    """Each word's distance from the least, unless they lie far apart."""
    if len(set(words)) == 1:
        return (0,) * len(words)
    found = _known(Type.I32, words)
    return found.steps if found else None


class Affine(NamedTuple):
    origin: Node
    steps: Steps  # the least is 0
    conditions: tuple[Node, ...] = ()  # uniform bits that must be set

    @property
    def span(self) -> int:
        return max(self.steps)

    @property
    def words(self) -> Words | None:
        """Each lane's value, if they are constants."""
        origin, ones = self.origin.constant, self.origin.type.ones
        return None if origin is None else tuple(origin + step & ones for step in self.steps)

    def in_lane(self, lane: int) -> Node:
        return plus(self.origin, self.steps[lane])

    def provided(self, *conditions: Node) -> "Affine":
        return self._replace(conditions=(*self.conditions, *conditions))

    def unwrapped(self, is_signed: bool = False) -> "Affine":
        """The same, provided that the lanes are in order as numbers of that kind."""
        last = plus(self.origin, self.span)
        wraps = build(Op.SLT if is_signed else Op.ULT, Type.BIT, last, self.origin)
        return self.provided(invert(wraps))


def _affine(origin: Node, steps: Sequence[int], *sources: Affine) -> Affine | None:
    least = min(steps)
    if max(steps) - least > min(_LONGEST_SPAN, origin.type.ones):
        return None
    conditions = dict.fromkeys(each for source in sources for each in source.conditions)
    if FALSE in conditions:
        return None
    conditions.pop(TRUE, None)
    moved = plus(origin, least) if least else origin
    steps = [step - least for step in steps] if least else steps
    return Affine(moved, tuple(steps), tuple(conditions))


def _known(type: Type, words: Sequence[int], *sources: Affine) -> Affine | None:
    if type is Type.BIT:
        return _affine(FALSE, words, *sources)
    steps = [signed(word - words[0] & type.ones, type) for word in words]
    return _affine(const(type, words[0]), steps, *sources)


def _equal(a: Node, b: Node) -> Node:
    if a.type is Type.BIT:
        return invert(build(Op.XOR, Type.BIT, a, b))
    return build(Op.EQ, Type.BIT, a, b)


def _linear(node: Node, origin: Node, a: Affine, b: Affine) -> Affine | None:
    sign = 1 if node.op is Op.ADD else -1
    return _affine(origin, [x + sign * y for x, y in zip(a.steps, b.steps, strict=True)], a, b)


def _scaled(node: Node, origin: Node, a: Affine, b: Affine) -> Affine | None:
    if node.op is Op.MUL and not a.span:
        a, b = b, a
    number = b.origin.constant
    if number is None or b.span:
        return None
    factor = 1 << number if node.op is Op.SHL else signed(number, node.type)
    return _affine(origin, [step * factor for step in a.steps], a, b)


def _divided(a: Affine, bits: int) -> tuple[Affine, Steps, Steps]:
    """The steps above and below a bit, provided that the origin's lower part does not carry."""
    size, type = 1 << bits, a.origin.type
    below = tuple(step % size for step in a.steps)
    lower = build(Op.AND, type, a.origin, const(type, size - 1))
    fits = build(Op.ULT, Type.BIT, lower, const(type, size - max(below)))
    return a.provided(fits), tuple(step >> bits for step in a.steps), below


def _shifted_right(node: Node, origin: Node, a: Affine, b: Affine | None = None) -> Affine | None:
    bits = node.args[1].constant if b else 32
    if bits is None:
        return None
    a, above, _ = _divided(a, bits)
    return _affine(origin, above, a.unwrapped(node.op is Op.ASHR) if any(above) else a)


def _masked(node: Node, origin: Node, a: Affine, b: Affine) -> Affine | None:
    """An AND with a mask that is one run of bits."""
    mask = node.args[1].constant
    if not mask or (mask + (mask & -mask)) & mask:
        return None
    steps = a.steps
    if (top := mask.bit_length()) < node.type.bits:
        a, _, steps = _divided(a, top)
    bottom = (mask & -mask).bit_length() - 1
    a, above, _ = _divided(a._replace(steps=steps), bottom)
    return _affine(origin, [step << bottom for step in above], a)


def _flipped(node: Node, origin: Node, a: Affine, b: Affine) -> Affine | None:
    """An XOR, as when lanes find their partners. The bits that flip must come from the steps
    alone, or from the origin alone."""
    mask, type = node.args[1].constant, node.type
    if mask is None:
        return None
    if mask == type.ones:
        return _scaled(node, origin, a, b)
    lower = mask % (1 << a.span.bit_length())
    if mask != lower:
        a, _, _ = _divided(a, a.span.bit_length())
    shared = build(Op.AND, type, a.origin, const(type, (1 << lower.bit_length()) - 1))
    origin = build(Op.XOR, type, a.origin, const(type, mask - lower))
    steps = [step ^ lower for step in a.steps]
    return _affine(origin, steps, a.provided(_equal(shared, const(type, 0))))


def _merged(node: Node, origin: Node, a: Affine, b: Affine) -> Affine | None:
    """An OR, which compilers use for a sum whose terms have no bits in common."""
    a, b = (a, b) if a.span else (b, a)
    if b.span:
        return None
    type = node.type
    unit = min(step & -step for step in a.steps if step)  # lanes share the bits below it
    upper = build(Op.AND, type, b.origin, const(type, -unit))
    below_it = build(Op.AND, type, invert(upper), plus(upper, -1))
    is_below = invert(build(Op.ULT, Type.BIT, below_it, plus(a.origin, a.span)))
    bits = a.span.bit_length()  # or else they differ only in so many, which the other term lacks
    is_apart = _equal(build(Op.AND, type, upper, const(type, (1 << bits) - 1)), const(type, 0))
    is_apart = build(Op.AND, Type.BIT, is_apart, _divided(a, bits)[0].conditions[-1])
    if is_apart is TRUE or (upper.constant or 1) % (1 << bits) == 0:
        return _affine(origin, a.steps, a.provided(is_apart), b)
    is_below = build(Op.AND, Type.BIT, is_below, a.unwrapped().conditions[-1])
    return _affine(origin, a.steps, a.provided(build(Op.OR, Type.BIT, is_below, is_apart)), b)


def _resized(node: Node, origin: Node, a: Affine, upper: Affine | None = None) -> Affine | None:
    if node.op in (Op.LOW, Op.TRUNC):
        return _affine(origin, a.steps, a)
    if upper and upper.span:
        return None
    return _affine(origin, a.steps, a.unwrapped(node.op is Op.SEXT), *filter(None, [upper]))


def _less(node: Node, origin: Node, a: Affine, b: Affine) -> Affine | None:
    """A comparison. It is uniform if the lanes with the least and the greatest gap agree."""
    gaps = [x - y for x, y in zip(a.steps, b.steps, strict=True)]
    ends = (gaps.index(min(gaps)), gaps.index(max(gaps)))
    first, last = (build(node.op, Type.BIT, a.in_lane(n), b.in_lane(n)) for n in ends)
    is_signed = node.op is Op.SLT
    sources = a.unwrapped(is_signed).provided(_equal(first, last)), b.unwrapped(is_signed)
    return _affine(first, [0] * len(gaps), *sources)


def _selected(node: Node, origin: Node, condition: Affine, a: Affine, b: Affine) -> Affine | None:
    if condition.origin.constant is not None:
        return _affine(origin, (a if condition.origin.constant else b).steps, condition, a, b)
    return _affine(origin, a.steps, condition, a, b) if a.steps == b.steps else None


# Each is given a node, its value for the origins of its arguments, and their affine values.
_RULES: dict[Op, Callable[..., Affine | None]] = {
    Op.AND: _masked,
    Op.OR: _merged,
    Op.XOR: _flipped,
    Op.SELECT: _selected,
}
_RULES |= dict.fromkeys((Op.ULT, Op.SLT), _less)
_RULES |= dict.fromkeys((Op.ADD, Op.SUB), _linear)
_RULES |= dict.fromkeys((Op.MUL, Op.SHL), _scaled)
_RULES |= dict.fromkeys((Op.LSHR, Op.ASHR, Op.HIGH), _shifted_right)
_RULES |= dict.fromkeys((Op.ZEXT, Op.SEXT, Op.PACK, Op.LOW, Op.TRUNC), _resized)


class AffineValues:
    """Finds nodes' affine values, over the lanes of one wave or of several.

    Only uniform values that are `at_hand` are used. `guess` gives the constant that one is likely
    to be, if there is any. No value is given that has a condition which `has_failed`.
    """

    def __init__(
        self,
        lane_ids: Sequence[int],
        at_hand: Callable[[Node], bool],
        guess: Callable[[Node], int | None],
        has_failed: Callable[[Node], bool],
    ) -> None:
        self._lane_ids, self._at_hand = lane_ids, at_hand
        self._guess, self._has_failed = guess, has_failed
        self._no_steps = (0,) * len(lane_ids)
        self._seen: set[Node] = set()
        self._found: dict[Node, Affine | None] = {}

    def of(self, root: Node) -> Affine | None:
        for node in in_order([root], self._seen, skips=self._is_uniform):
            found = self._derive(node)
            is_wrong = found and any(map(self._has_failed, found.conditions))
            self._found[node] = None if is_wrong else found
        return self._found[root]

    def _is_uniform(self, node: Node) -> bool:
        if not node.varying and node not in self._found:
            self._found[node] = Affine(node, self._no_steps) if self._at_hand(node) else None
        return not node.varying

    def guessed(self, value: Affine) -> Affine:
        """The same with a constant origin, if there is a likely one."""
        origin = value.origin
        if origin.constant is not None or (number := self._guess(origin)) is None:
            return value
        likely = const(origin.type, number)
        return value._replace(origin=likely).provided(_equal(origin, likely))

    def constant(self, root: Node) -> Affine | None:
        """An affine value with a constant origin, by guessing every uniform value under it."""
        found: dict[Node, Affine | None] = {}

        def is_known(node: Node) -> bool:
            if (node.varying and node.args) or node in found:
                return node in found
            value = self.of(node)
            found[node] = value and self.guessed(value)
            return True

        for node in in_order([root], set(), is_known):
            found[node] = self._folded(node, [found[arg] for arg in node.args])
        value = found[root]
        return value if value and value.origin.constant is not None else None

    @staticmethod
    def _folded(node: Node, args: Sequence[Affine | None]) -> Affine | None:
        known = [arg for arg in args if arg and arg.origin.constant is not None]
        if len(known) < len(args):
            return None
        words = folded(node, [arg.words or () for arg in known])
        return _known(node.type, words, *known) if words else None

    def _derive(self, node: Node) -> Affine | None:
        if node.op in (Op.LANE_ID, Op.TABLE):
            return _known(Type.I32, self._lane_ids if node.op is Op.LANE_ID else node.words)
        args = [found for arg in node.args if (found := self._found[arg])]
        if node.op not in IN_LANE or len(args) < len(node.args):
            return None
        if not any(arg.span for arg in args):
            origin = with_args(node, *(arg.origin for arg in args))
            return _affine(origin, self._no_steps, *args)
        if node.op is Op.MUL or (node.op is Op.SHL and not args[1].span):  # as by a row's length
            args = [arg if arg.span else self.guessed(arg) for arg in args]
        if known := self._folded(node, args):
            return known
        if node.op not in _RULES or any(arg.span and arg.origin.type is Type.BIT for arg in args):
            return None
        origin = build(node.op, node.type, *(arg.origin for arg in args))
        return _RULES[node.op](node, origin, *args)
