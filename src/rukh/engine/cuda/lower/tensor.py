"""Lowers products of 16-bit floats and of bytes to tensor cores.

Both vendors give each bit of a row, column or k either to the thread's number or to the register's,
but not the same bits. Factors are rearranged for each product. Accumulators stay in the tensor
cores' layout until something else wants them.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import product as combinations
from typing import NamedTuple

from rukh.analysis.hints import registers_under
from rukh.engine.cuda.lower.natives import unflushed
from rukh.engine.cuda.lower.registers import Registers
from rukh.engine.cuda.lower.values import Values
from rukh.engine.cuda.lower.warp import Warp, operands
from rukh.ir.block import IrBlock, Multiply
from rukh.ir.matrix import FragmentLayout, Matrix, Product
from rukh.ir.ops import Node, Op, Type
from rukh.ir.simplify import build, without_bitcast
from rukh.llvm.emitter import ALWAYS, NEVER, Value, i32
from rukh.llvm.operations import TYPES

Label = tuple[str, int]  # an axis and a bit; along the axis "-" lie copies, of which 0 counts
_THREAD_BITS = 5
_IN_A_WORD = {"f16": 2, "bf16": 2, "i8": 4, "u8": 4}


class Layout(NamedTuple):
    """What each bit of a thread's number stands for, and each bit of its words' numbers."""

    thread: tuple[Label, ...]
    words: tuple[Label, ...]


def _layout(layout: FragmentLayout, in_each_word: int = 1) -> Layout:
    """A fragment layout in threads, whose words go element by element and then half by half."""
    lane = tuple(label or ("-", n) for n, label in enumerate(layout.lane))
    element = tuple(filter(None, layout.element[in_each_word.bit_length() - 1 :]))
    return Layout(lane[:_THREAD_BITS], element + lane[_THREAD_BITS:])


def _packed_layout(factor: Matrix) -> Layout:
    return _layout(factor.layout, _IN_A_WORD[factor.element])


def _transposed(given: Layout) -> Layout:
    """As `ldmatrix` leaves it: each four of a lane's words go to four threads."""
    return Layout((*given.words[:2], *given.thread[:3]), (*given.thread[3:], *given.words[2:]))


def _suits_ldmatrix(factor: Matrix) -> bool:
    axes = [axis for axis, _ in _transposed(_packed_layout(factor)).thread]
    has_four_words = len(factor.values) >= 4 * _IN_A_WORD[factor.element]
    return has_four_words and axes[:2] == ["k", "k"] and axes[2:] in (["i"] * 3, ["j"] * 3)


def _rearranged(warp: Warp, words: Sequence[Value], given: Layout, wanted: Layout) -> list[Value]:
    words, thread, places = list(words), list(given.thread), list(given.words)
    for position, label in enumerate(given.thread):
        if label in wanted.thread:
            continue
        incoming = next(
            each for each in (wanted.thread[position], *wanted.thread) if each in places
        )
        bit, is_upper = 1 << places.index(incoming), warp.test(warp.thread, 1 << position)
        for n in (n for n in range(len(words)) if not n & bit):
            low, high = words[n], words[n | bit]
            got = warp.from_thread(warp.select(is_upper, low, high), 1 << position, "bfly")
            words[n] = warp.select(is_upper, got, low)
            words[n | bit] = warp.select(is_upper, high, got)
        thread[position], places[places.index(incoming)] = incoming, label
    bits = [1 << places.index(label) for label in wanted.words]
    order = (sum(bit for k, bit in enumerate(bits) if n >> k & 1) for n in range(1 << len(bits)))
    words = [words[n] for n in order]
    if tuple(thread) == wanted.thread:
        return words
    source = i32(0)
    for position, label in enumerate(thread):
        has_bit = warp.test(warp.thread, 1 << wanted.thread.index(label))
        source = warp.or_(source, warp.select(has_bit, 1 << position, 0))
    return [warp.from_thread(word, source) for word in words]


def _dealt_together(factor: Matrix) -> int:
    """How many of a factor's registers must be taken together, so that it can be loaded straight
    into the threads in which `mma` wants it. Zero if it cannot."""
    given = _packed_layout(factor)
    if _suits_ldmatrix(factor) or len(factor.layout.lane) == _THREAD_BITS or len(given.words) < 2:
        return 0
    axis, bit = given.thread[-1]
    if axis == "k":  # whole lanes can move if the two top bits of a wave64's lane are bits of k
        return 1 if given.words[-1] == (axis, bit + 1) else 0
    return 2 if axis == given.thread[0][0] else 0  # with 32 rows, a lane's words go to two threads


def _dealt_layout(given: Layout, together: int) -> Layout:
    (first, second, *rest), (*words, half) = given
    if together == 2:
        return Layout((words[0], half, second, *rest[:2]), (first, *words[1:], rest[2]))
    return Layout((rest[2], half, first, second, rest[0]), (*words, rest[1]))


def loads_to_deal(ir: IrBlock) -> int:
    """How many registers of a loop's loads to deal together, if any."""
    products = [effect.product for effect in ir.effects if isinstance(effect, Multiply)]
    return max((_dealt_together(it.a) for it in filter(suits_tensor_cores, products)), default=0)


def deal(warp: Warp, halves: Sequence[Value], together: int) -> list[Value]:
    """Rearranges a loop's addresses among threads, so that what it loads arrives where `mma` wants
    it. It gives `together` addresses for each half."""
    *thread, half = (("lane", n) for n in range(6))
    given = Layout(tuple(thread), (("word", 0), half)[-together:])
    addresses = [warp.add(each, 4 * n) for each in halves for n in range(together)]
    return _rearranged(warp, addresses, given, _dealt_layout(given, together))


def _for_mma(factor: Matrix, outer: str) -> Layout:
    """A factor as `mma` takes it: two bits of k and then three of the other axis in the thread.
    Which bits they are is free. If loads can put them there, that decides; else few are moved."""
    given, together = _packed_layout(factor), _dealt_together(factor)
    if together or _suits_ldmatrix(factor):
        loaded = _dealt_layout(given, together) if together else _transposed(given)
        words = (label for axis in ("k", outer) for label in loaded.words if label[0] == axis)
        return loaded._replace(words=tuple(words))
    spare = [*given.thread, *given.words]
    axes = ("k", "k", outer, outer, outer)
    kept = [
        label if label[0] == axis else None for label, axis in zip(given.thread, axes, strict=True)
    ]
    spare = [label for label in spare if label not in kept]
    thread = []
    for label, axis in zip(kept, axes, strict=True):
        thread.append(label or spare.pop(next(n for n, x in enumerate(spare) if x[0] == axis)))
    rest = (sorted(label for label in spare if label[0] == axis) for axis in ("k", outer))
    return Layout(tuple(thread), (*next(rest), *next(rest)))


def _accumulator_layout(product: Product) -> Layout:
    a, b = _for_mma(product.a, "i"), _for_mma(product.b, "j")
    outer = (label for label in a.words + b.words if label[0] != "k")
    return Layout(b.thread[3:] + a.thread[2:], (b.thread[2], *outer))


def suits_tensor_cores(product: Product) -> bool:
    a, c = product.a, product.c
    is_plain = not (product.positions or product.fold) and c.layout.size("b") == 1
    return is_plain and a.element in _IN_A_WORD and a.layout.size("k") >= 4 * _IN_A_WORD[a.element]


class Tile(NamedTuple):
    """A row of registers that holds an accumulator or a factor in the tensor cores' layout."""

    first: int
    length: int
    plain: Layout
    tensor: Layout
    has_copies: bool = False  # whether the upper lanes only repeat the lower
    flushes: bool = False  # whether products' subnormal results are to be zero once it ends

    @property
    def locations(self) -> int:
        return (1 << self.length) - 1 << self.first

    def read(self, registers: Registers) -> list[Value]:
        rows = [registers.vector(self.first + n) for n in range(self.length)]
        return [word for half in zip(*rows, strict=True) for word in half]

    def write(self, registers: Registers, words: Sequence[Value]) -> None:
        for n in range(self.length):
            registers.set_vector(self.first + n, words[n :: self.length])


Tiles = frozenset[Tile]


def _row(locations: Sequence[Node | None]) -> int | None:
    """The first location, if they are consecutive registers."""
    numbers = [location.constant if location else None for location in locations]
    first = numbers[0]
    return first if first and numbers == list(range(first, first + len(numbers))) else None


def _kept(node: Node) -> Node:
    """The same, with its subnormals. Flushing each sum would cost more than the products."""
    return unflushed(node) or node


@lru_cache(maxsize=1024)
def tiles_of(ir: IrBlock) -> tuple[Tile | None, Tile | None]:
    """The addend and the result of a product, where they can be in the tensor cores' layout."""
    effect = ir.effects[0] if ir.usage.multiplies else None
    if not isinstance(effect, Multiply) or not suits_tensor_cores(effect.product):
        return None, None
    product, c = effect.product, effect.product.c
    sums = [without_bitcast(write.active) for write in ir.vector_writes.values()]
    addends = [without_bitcast(_kept(node)) for node in c.values]
    source = _row([node.args[0] if node.op is Op.VECTOR else None for node in addends])
    is_plain = [_kept(node).attr for node in sums] == [(effect, n) for n in range(len(addends))]
    target = _row(list(ir.vector_writes)) if is_plain else None
    rest, flushes = (
        (len(addends), _layout(c.layout), _accumulator_layout(product)),
        bool(unflushed(sums[0])),
    )
    tiles = [Tile(first, *rest, flushes=flushes) if first else None for first in (source, target)]
    factors = {node for matrix in (product.a, product.b) for node in matrix.values}
    if tiles[0] and tiles[0].locations & registers_under(factors):
        tiles[0] = None
    if tiles[0] and tiles[0].locations & ir.usage.writes not in (0, tiles[0].locations):
        tiles[0] = None  # the registers that the result leaves would stay rearranged
    return tiles[0], tiles[1]


def _fragments(factor: Matrix, wave_size: int) -> list[Tile]:
    """The tiles in which `ldmatrix` would leave a factor, if that is just a row of registers."""
    if not _suits_ldmatrix(factor):
        return []
    each = _IN_A_WORD[factor.element]
    words = [
        registers_under(factor.values[n : n + each]) for n in range(0, len(factor.values), each)
    ]
    if (
        words[0] <= 0
        or words[0].bit_count() != 1
        or words != [words[0] << n for n in range(len(words))]
    ):
        return []
    lanes = tuple(("lane", n) for n in range(wave_size.bit_length() - 1))
    plain = Layout(lanes[:_THREAD_BITS], (("word", 0), ("word", 1), *lanes[_THREAD_BITS:]))
    has_copies = factor.layout.lane[_THREAD_BITS - 1] is None
    return [
        Tile(word.bit_length() - 1, 4, plain, _transposed(plain), has_copies) for word in words[::4]
    ]


@lru_cache(maxsize=1024)
def fragments_of(ir: IrBlock) -> list[list[Tile]]:
    """For a product's two factors, the tiles that it can take each from."""
    effect = ir.effects[0] if ir.usage.multiplies else None
    if not isinstance(effect, Multiply) or not suits_tensor_cores(effect.product):
        return []
    product = effect.product
    factors = [registers_under(each.values) for each in (product.a, product.b)]
    others = registers_under(product.c.values) | ir.usage.writes
    if (factors[0] | factors[1]) & others or factors[0] & factors[1]:
        return []
    return [_fragments(each, ir.wave_size) for each in (product.a, product.b)]


def tiles_before(ir: IrBlock, tiles: Tiles) -> Tiles:
    """The tiles that the instruction must start with, given those that there are."""
    usage, (source, _) = ir.usage, tiles_of(ir)
    used = -1 if usage.indexed else usage.reads | usage.reads_inactive | usage.writes
    factors = (tile for factor in fragments_of(ir) if tiles.issuperset(factor) for tile in factor)
    return frozenset(
        filter(None, [source, *factors, *(t for t in tiles if not t.locations & used)])
    )


def tiles_after(ir: IrBlock, tiles: Tiles, loaded: Tile | None = None) -> Tiles:
    kept = (tile for tile in tiles_before(ir, tiles) if not tile.locations & ir.usage.writes)
    return frozenset(filter(None, [tiles_of(ir)[1], loaded, *kept]))


def _flushed_if(warp: Warp, condition: Value, word: Value) -> Value:
    is_tiny = warp.both(condition, warp.negate(warp.test(word, 0x7F800000)))
    return warp.select(is_tiny, warp.and_(word, -(1 << 31)), word)


def change_tiles(warp: Warp, registers: Registers, given: Tiles, wanted: Tiles) -> None:
    for tile in sorted(given - wanted):
        words = tile.read(registers)
        if tile.flushes:
            is_sum = warp.read(f"summed{tile.first}", "i1")
            words = [_flushed_if(warp, is_sum, word) for word in words]
        tile.write(registers, _rearranged(warp, words, tile.tensor, tile.plain))
    for tile in sorted(wanted - given):
        tile.write(registers, _rearranged(warp, tile.read(registers), tile.plain, tile.tensor))
        if tile.flushes:
            warp.write(f"summed{tile.first}", NEVER)


def _factor(
    values: Values, matrix: Matrix, outer: str, is_in_tiles: bool
) -> tuple[list[Value], int]:
    """A factor's words as `mma` takes them, and how many of them lie along k."""
    warp, words, given = values.warp, [], _packed_layout(matrix)
    wanted, together = _for_mma(matrix, outer), _dealt_together(matrix)
    if is_in_tiles:
        given = _transposed(given)
    elif together and (dealt := values.dealt(matrix.values, together)):
        values, given = dealt, _dealt_layout(given, together)

    def narrowed(node: Node, half: int) -> Value:
        if node.type is Type.I32:
            return warp.and_(values.of(node, half), 0xFF)
        if matrix.element == "bf16":
            return warp.lshr(warp.bitcast(values.of(node, half), "i32"), 16)
        narrow = node.args[0] if node.op is Op.FPEXT else build(Op.FPTRUNC, Type.F16, node)
        return warp.zext(warp.bitcast(values.of(narrow, half), "i16"), "i32")

    each = _IN_A_WORD[matrix.element]
    for half, first in combinations(warp.halves, range(0, len(matrix.values), each)):
        parts = (narrowed(node, half) for node in matrix.values[first : first + each])
        words.append(reduce(warp.or_, (warp.shl(x, n * 32 // each) for n, x in enumerate(parts))))
    is_shuffled = is_in_tiles if outer == "j" else together == 1
    if is_shuffled and given.thread == wanted.thread:
        # `mma` wants these in another order of registers. ptxas would repeat mere moves for every
        # use, so they go through an operation with a zero that it cannot see.
        zero = warp.lshr(warp.parameter("items"), 31)
        words = [warp.xor(word, zero) for word in words]
    return _rearranged(warp, words, given, wanted), 1 << sum(x[0] == "k" for x in wanted.words)


def multiply(values: Values, effect: Multiply, tiles: Tiles) -> None:
    warp, product, (source, target) = values.warp, effect.product, tiles_of(values.ir)
    plain, tensor = _layout(product.c.layout), _accumulator_layout(product)
    in_tiles = [bool(it) and tiles.issuperset(it) for it in fragments_of(values.ir) or ([], [])]
    a, depth = _factor(values, product.a, "i", in_tiles[0])
    b, _ = _factor(values, product.b, "j", in_tiles[1])
    nodes = list(map(_kept, product.c.values)) if target else product.c.values
    addends = (values.of(node, half) for half in warp.halves for node in nodes)
    c = [warp.bitcast(addend, "i32") for addend in addends]
    if not source and any(node.varying for node in product.c.values):
        c = _rearranged(warp, c, plain, tensor)

    step, rows, kind = min(depth, 2), len(a) // depth, product.c.values[0].type
    total = "f32" if kind is Type.F32 else "s32"
    factors = (each.element.replace("i", "s") for each in (product.a, product.b))
    shape = f"m16n8k{4 * _IN_A_WORD[product.a.element] * step}"
    name = f"mma.sync.aligned.{shape}.row.col.{total}.{'.'.join(factors)}.{total}"
    lists = operands(0, 4), operands(4, 2 * step), operands(4 + 2 * step, step)
    text = f"{name} {', '.join(lists)}, {operands(4 + 3 * step, 4)};"
    for k, j, i in combinations(range(0, depth, step), range(len(b) // depth), range(0, rows, 2)):
        left = [a[row * depth + n] for n in range(k, k + step) for row in (i, i + 1)]
        right, at = b[j * depth + k :][:step], 2 * (j * rows + i)
        constraints = "rrrr=" + "r" * (4 + 3 * step)
        c[at : at + 4] = warp.collective(text, constraints, *left, *right, *c[at : at + 4])

    if not target:
        c = _rearranged(warp, c, tensor, plain)
    count = len(product.c.values)
    for n in range(count):
        values.results[effect, n] = [warp.bitcast(x, TYPES[kind]) for x in c[n::count]]
    if target and target.flushes:
        warp.write(f"summed{target.first}", ALWAYS)
        for n, write in enumerate(values.ir.vector_writes.values()):
            values.replace(write.active, c[n::count])
