"""What a run of instructions does to a wave, as operations: the input of every back end."""

from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from rukh.ir.locations import EXEC, FIRST_VECTOR, ZERO
from rukh.ir.matrix import Product
from rukh.ir.ops import BITWISE, TRUE, NanRule, Node, Op, Type, const, intern, register_at
from rukh.ir.simplify import build
from rukh.ir.values import U32, U64, Int, Mask, from_words, in_lane, words


class Unsupported(Exception):
    """The instruction, or this use of it, has no meaning written for it."""


class Space(IntEnum):
    GLOBAL = 0
    LDS = 1
    SCRATCH = 2  # an offset here is into the lane's own part


class Action(IntEnum):
    LOAD = 0
    STORE = 1
    ATOMIC = 2


@dataclass(frozen=True)
class Place:
    """Where each lane of `mask` accesses memory: at `base + offset`.

    Only a GLOBAL place, or one that is not `per_lane`, has a base.
    """

    space: Space
    offset: Node  # I32, or for GLOBAL maybe I64; unsigned
    mask: Node
    base: Node = field(default_factory=lambda: const(Type.I64, 0))  # uniform
    length: Node | None = None  # bytes past this many are not accessed, and load as zero
    per_lane: bool = True
    is_flat: bool = False  # whether a flat address led there

    @property
    def ends_quietly(self) -> bool:
        """Whether words past the end of the memory load as zero and are not stored, rather than
        fault. That is so in LDS, except by a flat address."""
        return self.space is Space.LDS and not self.is_flat


@dataclass(eq=False)
class Effect:
    instruction: int = field(init=False, default=0)  # its position in the IR block

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()


@dataclass(eq=False)
class Access(Effect):
    """A load, store or atomic. Lanes act in order. Those outside the mask load undefined words."""

    action: Action
    place: Place
    size: int  # in bytes; a load of less than a word is zero-extended
    data: tuple[Node, ...] = ()  # words to store, or the atomic's operands
    update: Node | None = None  # an atomic's new value, from ARGUMENT nodes
    coherent: bool = False  # it bypasses the caches that workgroups do not share
    nontemporal: bool = False
    is_speculative: bool = False  # a scalar load whose bounds a guard checks
    number: int = field(init=False, default=0)  # among its instruction's accesses

    @property
    def is_load(self) -> bool:
        return self.action is Action.LOAD

    @property
    def words(self) -> int:
        return -(-self.size // 4)

    @property
    def may_carry_flags(self) -> bool:
        """Whether it may pass data and a flag together between waves, with no fence.

        A card moves a cache line at once, so whoever sees the flag sees the data before it.
        """
        is_wide = self.words > 1 and self.place.per_lane and self.place.space is Space.GLOBAL
        return is_wide and (self.coherent or self.nontemporal)

    @property
    def inputs(self) -> tuple[Node, ...]:
        place = self.place
        length = (place.length,) if place.length else ()
        return (place.offset, place.mask, place.base, *length, *self.data)


@dataclass(eq=False)
class Show(Effect):
    """Hands an access to the observers, for the whole wave at once. It never faults.

    `shadows` has, for each set of shadow registers in use, the shadows of the access's data.
    The results are the shadows of the access's result: all the words of one set, then the next's.
    """

    access: Access
    lanes: Node  # those that take part, as a uniform I64
    shadows: dict[int, tuple[Node, ...]] = field(default_factory=dict)
    is_after: bool = False  # whether the access has been made

    @property
    def inputs(self) -> tuple[Node, ...]:
        shadows = (word for words in self.shadows.values() for word in words)
        return (*self.access.inputs, self.lanes, *shadows)


@dataclass(eq=False)
class Alarm(Effect):
    """Tells the observer of an event of `kind`, if the uniform I64 `lanes` is not zero."""

    kind: int
    lanes: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.lanes,)


@dataclass(eq=False)
class Clock(Effect):
    """Reads a 100 MHz counter, as two words."""


@dataclass(eq=False)
class Placement(Effect):
    """Reads where on the card the wave is, as the two words of `rukh.ir.placement`."""


@dataclass(eq=False)
class BarrierState(Effect):
    """Reads what `s_get_barrier_state` gives for the uniform `number`, as the first word."""

    number: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.number,)


@dataclass(eq=False)
class Refusal(Effect):
    """Fails as unsupported if the uniform `condition` holds."""

    condition: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.condition,)


@dataclass(eq=False)
class Guard(Effect):
    """Gives the whole IR block up unless the uniform `condition` holds. It can be worked out before
    anything has been done that cannot be done again."""

    condition: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.condition,)


@dataclass(eq=False)
class Multiply(Effect):
    product: Product

    @property
    def inputs(self) -> tuple[Node, ...]:
        product = self.product
        return (*product.a.values, *product.b.values, *product.c.values, *product.positions)


class TextureOperation(Enum):
    """What the four words of a `Texture`'s result are."""

    LOCATE = auto()  # a texel's offset in two words, and its size, which is 0 outside the image
    LOAD = auto()  # a texel's channels
    SAMPLE = auto()  # those that the sampler's filter gives
    GATHER = auto()  # one channel of each of the texels that a linear filter would take
    GATHER_ROW = auto()  # the same, of four texels in a row
    LOD = auto()  # the level of detail, clamped and not


@dataclass(eq=False)
class Texture(Effect):
    """A request to the texture unit, for the whole wave at once.

    `settings` are uniform words and `rows` have a word for each lane. They are named as in
    `engine/cpu/native/texture.h`, and those that are absent are zero. If it `is_shown`, the
    observers hear of each texel, and after the four results comes one for each set of shadows.
    """

    operation: TextureOperation
    lanes: Node  # those that take part, as a uniform I64
    mask: Node  # the same, as a bit in each
    settings: dict[str, Node]
    rows: dict[str, Node]
    coherent: bool = False
    is_shown: bool = False

    @property
    def is_load(self) -> bool:
        return self.operation not in (TextureOperation.LOCATE, TextureOperation.LOD)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.lanes, *self.settings.values(), *self.rows.values())


class Counter(Enum):
    """Kinds of operation that hardware finishes later, and that a wave can wait for."""

    VECTOR_LOADS = auto()
    VECTOR_STORES = auto()
    LDS = auto()
    SCALAR = auto()
    SAMPLES = auto()  # where they are not among the vector loads
    COPIES = auto()  # each lane's, between LDS and global memory
    TENSORS = auto()


class Fence(Enum):
    RELEASE = auto()  # writes back the caches that workgroups do not share
    ACQUIRE = auto()  # empties them


class Event(Enum):
    """Why a wave hands control back."""

    END = auto()
    BARRIER = auto()
    SIGNAL = auto()  # arrives at the split barrier, and goes on
    SIGNAL_IS_FIRST = auto()  # and SCC says whether no other wave had
    WAIT = auto()  # until all have arrived
    NAMED_BARRIER = auto()  # or a cluster's, as BARRIER_REQUEST says
    GWS_INIT = auto()
    GWS_BARRIER = auto()
    GWS_SEMAPHORE = auto()
    SLEEP = auto()
    INTERRUPT = auto()  # to the host, with M0
    TRAP = auto()
    BREAKPOINT = auto()  # a trap after which the wave goes on, unless a debugger is attached
    HANDLER = auto()  # the end of a trap handler


@dataclass(frozen=True)
class Branch:
    """An exit to the last instruction's `simm16` target if `condition` holds."""

    condition: Node


@dataclass(frozen=True)
class Jump:
    address: Node
    mode: Node


Exit = Branch | Jump | Event | None


@dataclass(frozen=True)
class VectorWrite:
    active: Node  # the register's value in the lanes of exec
    inactive: Node


@dataclass
class Usage:
    """What an IR block reads and writes. Sets of locations are bit masks."""

    reads: int = 0  # scalar, or only in the lanes of exec
    reads_inactive: int = 0
    unsure_reads: int = 0  # those of either that only some descriptors make it use
    writes: int = 0
    indexed: bool = False  # some location is not known until the wave runs
    uses_exec: bool = False  # some operation is masked
    accesses: int = 0
    multiplies: bool = False  # matrices


class Active(Enum):
    """How many of a wave's lanes exec may enable."""

    ANY = auto()
    NONE = auto()
    SOME = auto()
    ALL = auto()


class Known(NamedTuple):
    """What may be taken for granted about a wave as it enters an IR block."""

    active: Active = Active.ANY
    # The numbers of parameters that are the locations of sources of one kind.
    scalar_sources: tuple[int, ...] = ()
    vector_sources: tuple[int, ...] = ()


NOTHING = Known()


class IrBlock:
    """Collects the effects of instructions. Those that are masked must all see the first exec.

    Where locations are not constants they may alias unnoticed, so such an IR block holds a single
    instruction, which reads all that it needs before it writes.
    """

    def __init__(self, wave_size: int, known: Known = NOTHING) -> None:
        self.wave_size, self.known = wave_size, known
        self.lanes = wave_size  # or those of several waves, which run it as one
        self.bits_type: type[Int] = U64 if wave_size == 64 else U32
        self.instructions = 0
        self.effects: list[Effect] = []
        self.scalar_writes: dict[Node, Node] = {}
        self.vector_writes: dict[Node, VectorWrite] = {}
        self.writes_inactive_lanes = False
        self.waits: dict[Counter, U32] = {}  # how many of each may still be outstanding
        self.fences: set[Fence] = set()
        self.exit: Exit = None
        self.usage = Usage()
        self._assumed: dict[Node, Node] = {}
        if known.active in (Active.NONE, Active.ALL):
            word = U32(-1 if known.active is Active.ALL else 0)
            for half in range(wave_size // 32):
                self._assumed[U32(EXEC + half).node] = word.node
        self.first_exec = self.read_bits(U32(EXEC))
        self.first_active: U32 | None = None  # a lane's number, if there is sure to be one
        if known.active is Active.ALL:
            self.first_active = U32(0)
        elif known.active is Active.SOME:
            self.first_active = self.first_exec.trailing_zeros().to(U32)

    @property
    def accesses(self) -> list[Access]:
        return [effect for effect in self.effects if isinstance(effect, Access)]

    @property
    def inputs(self) -> list[Node]:
        """Those of all its effects."""
        return [node for effect in self.effects for node in effect.inputs]

    @property
    def textures(self) -> list[Texture]:
        return [effect for effect in self.effects if isinstance(effect, Texture)]

    def _note(self, location: U32) -> int:
        number = location.node.constant
        self.usage.indexed |= number is None
        return 0 if number is None else 1 << number

    def read_scalar(self, location: U32) -> U32:
        if location.node.constant in (ZERO, ZERO + 1):
            return U32(0)
        self.usage.reads |= self._note(location)
        known = self.scalar_writes.get(location.node) or self._assumed.get(location.node)
        return U32(known or intern(Op.SCALAR, Type.I32, (location.node,)))

    def write_scalar(self, location: U32, value: U32) -> None:
        assert not value.node.varying
        self.usage.writes |= self._note(location)
        self.scalar_writes.pop(location.node, None)
        self.scalar_writes[location.node] = value.node

    def read_bits(self, location: U32) -> Int:
        """A lane mask, as the integer that scalar instructions see."""
        halves = range(self.wave_size // 32)
        return from_words(self.bits_type, [self.read_scalar(location + half) for half in halves])

    def write_bits(self, location: U32, bits: Int) -> None:
        for half, word in enumerate(words(bits)):
            self.write_scalar(location + half, word)

    @property
    def first_lanes(self) -> Node:
        """Those that were active as the IR block began."""
        return build(Op.LANE_BIT, Type.BIT, self.first_exec.node)

    @property
    def active(self) -> Mask:
        self.usage.uses_exec = True
        return Mask(self.first_lanes)

    def settled(self, value: U32) -> U32:
        """A uniform value that seldom changes, and that much depends on. An IR block that
        speculates may give a constant for it."""
        return value

    def nan_rule(self, result: Node, quiets: bool) -> NanRule | None:
        """The rule of a PICK_NAN for a float result, if the back end is to place the tests for
        NaNs. Otherwise each instruction has its own."""
        return None

    def ballot(self, mask: Mask) -> Int:
        """The mask's bits, with zero for inactive lanes."""
        self.usage.uses_exec = True
        return self.bits_type(build(Op.BALLOT, self.bits_type.type, mask.node)) & self.first_exec

    def lanes_of(self, bits: Int) -> Mask:
        """Each active lane's own bit. Logic on fresh comparisons is done in the lanes."""

        def from_comparisons(node: Node, depth: int) -> Node | None:
            if node.op is Op.BALLOT:
                return node.args[0]
            if node.op not in BITWISE or depth == 0:
                return None
            found = [from_comparisons(arg, depth - 1) for arg in node.args]
            if not any(found):
                return None
            sides = (lanes or own_bit(arg) for lanes, arg in zip(found, node.args, strict=True))
            return build(node.op, Type.BIT, *sides)

        def own_bit(node: Node) -> Node:
            return TRUE if node is self.first_exec.node else build(Op.LANE_BIT, Type.BIT, node)

        return Mask(from_comparisons(bits.node, depth=4) or own_bit(bits.node))

    def _vector(self, location: U32) -> VectorWrite:
        initial = register_at(location.node)
        return self.vector_writes.get(location.node) or VectorWrite(initial, initial)

    def merged(self, register: VectorWrite) -> Node:
        """The register's value in every lane."""
        if register.active is register.inactive:
            return register.active
        return build(Op.SELECT, Type.I32, self.first_lanes, register.active, register.inactive)

    def read_vector(self, location: U32, inactive_too: bool = False) -> U32:
        register = self._vector(location)
        if inactive_too:
            self.usage.reads_inactive |= self._note(location)
            return U32(self.merged(register))
        self.usage.reads |= self._note(location)
        return U32(register.active)

    def in_first_active(self, value: U32) -> U32:
        assert self.first_active is not None
        return in_lane(value, self.first_active)

    def read_source(self, location: U32, constant: U32, inactive_too: bool = False) -> U32:
        """An operand that may be a vector register, a scalar one or a constant."""
        is_vector = self._is_vector(location.node)
        if is_vector is None:
            self.usage.indexed = True
            return U32(intern(Op.SOURCE, Type.I32, (location.node, constant.node)))
        if is_vector:
            return self.read_vector(location, inactive_too)
        return self.read_scalar(location) | constant

    def _is_vector(self, location: Node) -> bool | None:
        if location.constant is not None:
            return location.constant >= FIRST_VECTOR
        if location.op is Op.ADD and location.args[1].constant == 1:  # a pair's second word
            location = location.args[0]
        if location.op is Op.PARAMETER and location.attr in self.known.vector_sources:
            return True
        if location.op is Op.PARAMETER and location.attr in self.known.scalar_sources:
            return False
        return None

    def write_vector(self, location: U32, value: U32, inactive_too: bool = False) -> None:
        self.usage.writes |= self._note(location)
        self.usage.uses_exec = True
        self.writes_inactive_lanes |= inactive_too
        inactive = value.node if inactive_too else self._vector(location).inactive
        self.vector_writes.pop(location.node, None)
        self.vector_writes[location.node] = VectorWrite(value.node, inactive)

    def multiply(self, product: Product) -> list[Node]:
        """Appends the product, and returns a lane's elements of its result."""
        effect = Multiply(product)
        self.perform(effect)
        self.usage.multiplies = True
        addends = enumerate(product.c.values)
        return [Node(Op.RESULT, addend.type, (), (effect, n), True) for n, addend in addends]

    def perform(self, effect: Effect, results: int = 0) -> list[U32]:
        """Appends the effect, and returns the words that it produces."""
        effect.instruction = self.instructions
        varying = False
        if isinstance(effect, Access):
            if self._is_one_load(effect):
                effect.place = _as_scalar_load(effect.place)
            varying = effect.place.per_lane
            self.usage.accesses += 1
            effect.number = sum(other.instruction == self.instructions for other in self.accesses)
        elif isinstance(effect, Show):
            varying = effect.access.place.per_lane
        elif isinstance(effect, Texture):
            varying = True
            self.usage.accesses += 1
        self.effects.append(effect)
        return [U32(Node(Op.RESULT, Type.I32, (), (effect, n), varying)) for n in range(results)]

    def _is_one_load(self, access: Access) -> bool:
        """Whether every active lane loads the same bytes."""
        place = access.place
        if self.first_active is None or not access.is_load or access.coherent:
            return False
        if not place.per_lane or place.space is Space.SCRATCH or place.mask is not self.first_lanes:
            return False
        return not place.offset.varying and not (place.length and place.length.varying)


def _as_scalar_load(place: Place) -> Place:
    address = build(Op.ADD, Type.I64, place.base, build(Op.ZEXT, Type.I64, place.offset))
    return replace(place, offset=U32(0).node, mask=TRUE, base=address, per_lane=False)
