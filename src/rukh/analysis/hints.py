"""Predicts what registers hold, along one path through a kernel.

Translated code tests every speculation before it relies on it, so a wrong one costs only time.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextvars import Context
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from rukh.analysis.decode_cache import DecodedInstruction
from rukh.analysis.stages import effect_of, in_order
from rukh.ir.block import Access, IrBlock, Space, Unsupported
from rukh.ir.locations import members
from rukh.ir.ops import POINTER, Node, Op, Type, const
from rukh.ir.simplify import SPLITS, build
from rukh.isa.execute import translate
from rukh.isa.form import Bound

KERNARG_ADDRESS = 0x5A5A_5A5A_0000_0000  # stands for the real one, which varies
MAX_ARGUMENT_BYTES = 2048
# A root is a pointer from which an address may derive: a return address, the kernel's entry, or the
# argument at offset `root - ARGUMENTS`. The numbers between the first two are a caller's own.
# Each number below LINK stands for a load that may have given a pointer. Only the pointer's upper
# word has that root, so that an index which was loaded is not taken for one.
LINK, ENTRY, ARGUMENTS = -1, 1023, 1024

_CODE_SPAN = 4096  # code is loaded at a multiple of this, so the rest of a pc is the same anywhere
_MOST_VALUES = 16
_MOST_ROOTS = 6

Values = frozenset[int | None]  # None stands for any number
_ANY: Values = frozenset({None})


class Hint(NamedTuple):
    values: Values = _ANY
    roots: frozenset[int] = frozenset()  # the roots from which it may have got a pointer


Hints = dict[int, Hint]  # by location
_NOTHING = Hint()


def joined_ir(bounds: Sequence[Bound]) -> IrBlock:
    """That of instructions in a row, with integers at their own widths."""
    context = Context()
    context.run(SPLITS.set, False)
    return context.run(translate, bounds)


@lru_cache(maxsize=1 << 14)
def _translated(bound: Bound) -> IrBlock | None:
    try:
        return joined_ir([bound])
    except Unsupported:
        return None


def ir_of(inst: DecodedInstruction) -> IrBlock | None:
    """Its IR block, with integers at their own widths. None if it cannot run."""
    return _translated(inst.bound) if inst.bound else None


def registers_under(nodes: Iterable[Node]) -> int:
    """The locations that the nodes read, as a bit mask. It is -1 if they need anything else that
    cannot be had before their instruction."""
    found = 0
    for node in in_order(nodes, set()):
        if node.op in (Op.SCALAR, Op.VECTOR) and node.args[0].constant is not None:
            found |= 1 << node.args[0].constant
        elif node.op in (Op.SCALAR, Op.VECTOR, Op.SOURCE, Op.RESULT, Op.PC):
            return -1
    return found


def address_at(inst: DecodedInstruction, position: object) -> int:
    """What `Op.PC` stands for."""
    return inst.address.pc + (inst.instruction.size if position and inst.instruction else 0)


def only(values: Values) -> int | None:
    return next(iter(values)) if len(values) == 1 else None


def _subsets(mask: int) -> Iterator[int]:
    return map(sum, product(*((0, 1 << n) for n in members(mask))))


class Predictor:
    """Evaluates one instruction's nodes."""

    def __init__(self, inst: DecodedInstruction, hints: Hints) -> None:
        self._inst, self._hints = inst, hints
        self._values: dict[Node, Values] = {}
        self._roots: dict[Node, frozenset[int]] = {}

    def _register(self, node: Node) -> Hint:
        location = node.args[0].constant
        return _NOTHING if location is None else self._hints.get(location, _NOTHING)

    def values(self, node: Node) -> Values:
        if node not in self._values:
            found = frozenset(self._find_values(node))
            if node.type is Type.BIT and None in found:
                found = frozenset({0, 1})
            self._values[node] = found if len(found) <= _MOST_VALUES else _ANY
        return self._values[node]

    def _find_values(self, node: Node) -> Iterable[int | None]:
        if node.op is Op.CONST:
            return [node.constant]
        if node.op is Op.PC:
            return [address_at(self._inst, node.attr)]
        if node.op is Op.SCALAR:
            return self._register(node).values
        if node.varying or not node.args or node.op in (Op.BALLOT, Op.READ_LANE):
            return _ANY
        choices = list(map(self.values, node.args))
        if node.op is Op.SELECT:
            return [value for bit in choices[0] for value in choices[1 if bit else 2]]
        mask = node.args[-1].constant
        if node.op is Op.AND and None in choices[0] and mask is not None:
            return _subsets(mask) if 1 << mask.bit_count() <= _MOST_VALUES else _ANY
        return [self._folded(node, each) for each in product(*choices)]

    @staticmethod
    def _folded(node: Node, values: tuple[int | None, ...]) -> int | None:
        pairs = zip(node.args, values, strict=True)
        known = [const(arg.type, value) for arg, value in pairs if value is not None]
        return build(node.op, node.type, *known).constant if len(known) == len(values) else None

    def roots(self, node: Node) -> frozenset[int]:
        if node not in self._roots:
            self._roots[node] = frozenset(sorted(set(self._find_roots(node)))[:_MOST_ROOTS])
        return self._roots[node]

    def _find_roots(self, node: Node) -> Iterable[int]:
        if node.op in (Op.SCALAR, Op.VECTOR):
            return self._register(node).roots
        if node.op is Op.PC:
            return [ENTRY]
        if node.op is Op.RESULT:
            effect, word = effect_of(node)
            if not isinstance(effect, Access):
                return []
            if (offset := self.argument_read(effect)) is not None:
                return [ARGUMENTS + (offset + 4 * word & -8)]
            return [LINK - 1 - (self._inst.address.pc % _CODE_SPAN + word)] if word % 2 else []
        if node.op not in POINTER or node.type is Type.BIT:
            return []
        found = [self.roots(arg) for arg in node.args]
        if node.op in (Op.LOW, Op.PACK, Op.ZEXT):  # whose first argument is a lower word
            found[0] = frozenset(root for root in found[0] if root >= LINK)
        return [root for roots in found for root in roots]

    def argument_read(self, access: Access) -> int | None:
        """The offset among the kernel's arguments that a scalar load seems to read, if any."""
        place = access.place
        if place.per_lane or place.length or not access.is_load or access.size < 4:
            return None
        offset = (only(self.values(place.base)) or 0) - KERNARG_ADDRESS
        return offset if 0 <= offset <= MAX_ARGUMENT_BYTES - access.size else None

    def roots_of_address(self, access: Access) -> tuple[int, ...]:
        place = access.place
        if place.space is not Space.GLOBAL:
            return ()
        roots = self.roots(place.base) or self.roots(place.offset)
        return tuple(sorted(root for root in roots if root > LINK))

    def loaded_root(self, access: Access) -> int | None:
        """The root of a pointer from memory that a global access seems to use, if any."""
        place = access.place
        wide = [node for node in (place.base, place.offset) if node.type is Type.I64]
        roots = (root for node in wide for root in self.roots(node) if root < LINK)
        return min(roots, default=None) if place.space is Space.GLOBAL else None

    def written(self, ir: IrBlock) -> Hints:
        writes = [*ir.scalar_writes.items()]
        writes += [(location, write.active) for location, write in ir.vector_writes.items()]
        return {
            location.constant: Hint(self.values(node), self.roots(node))
            for location, node in writes
            if location.constant is not None
        }
