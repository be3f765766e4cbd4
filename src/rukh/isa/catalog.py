"""Which function gives each mnemonic its meaning.

`@scalar`, `@vector`, `@packed` and `@mixed` register a pure function of typed values. Its
annotations say how to read the operands, and everything else (encodings, modifiers, subnormal
flushing, exec masking) is applied around it. Decorators stack. They can also be called, with
`types=` standing in for the annotations, to register a family from a loop. A type variable stands
for the type that the mnemonic ends in, so one function serves every width.

Parameters take the operands that `roles` names, by default the sources in order, except:

- `old`: the destination's value before the instruction.
- `imm`: `simm16`, as U16 or I16.
- `to` (a type): the one that the mnemonic's last word but one names.
- `clamp` (bool): the clamp bit, for an integer instruction that saturates.
- `mode` (Mode), `target` (Target) and `exact` (Exact).
- `op_sel`, `neg`, `bitop3` (U32): the raw field, for an instruction that interprets it itself.
- a `Mask`: SCC for a scalar instruction; for a vector one the next source, or VCC if there is none.
- a `tuple[F16, F16]`, or of another 16-bit type: both halves of a source, low first.

The result goes to `dst`. A `Mask` result, alone or second in a tuple, goes to SCC for a scalar
instruction, and for a vector one to the comparison's mask or the carry. A `v_cmpx_` instruction
takes the meaning of its `v_cmp_`, as do `v_cmps_` and `v_cmpsx_`, which only raise more exceptions.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, TypeVar

from rukh.ir.values import BF16, F16, F32, F64, I16, I32, I64, U16, U32, U64, Value
from rukh.isa.mode import Exact
from rukh.targets import Target

Function = TypeVar("Function", bound=Callable[..., Any])
_NAMED_PARAMETERS = {"old", "imm", "to", "clamp", "op_sel", "neg", "bitop3"}
_NAMED_PARAMETERS |= {"mode", "target", "exact"}

REVERSED, ACCUMULATING = ("src1", "src0", "src2"), ("src0", "src1", "dst")  # for `roles`
_SUFFIXES: dict[str, type[Value]] = {
    **{kind.__name__.lower(): kind for kind in (BF16, F16, F32, F64, I16, I32, I64, U16, U32, U64)},
    **{"b16": U16, "b32": U32, "b64": U64},
}


class OperandClass(Enum):
    SCALAR = auto()
    VECTOR = auto()
    PACKED = auto()  # applied to the low halves and to the high halves
    MIXED = auto()  # F32 sources, each of which `op_sel_hi` may turn into a 16-bit half
    GENERAL = auto()  # takes an `Operands`, and does its own reading and writing


class Subnormals(Enum):
    BY_MODE = auto()
    KEEP = auto()  # the function sees and returns floats untouched
    FLUSH = auto()  # whatever the mode says


class Flow(Enum):
    """Where a wave can go after the instruction."""

    NEXT = auto()
    PAUSE = auto()  # to the next, after others have had a turn or under another mode
    BRANCH = auto()  # to the next, or by `simm16`; or for a tensor copy, to itself
    JUMP = auto()  # by `simm16`; or to the next, under another MODE
    INDIRECT = auto()
    STOP = auto()


_MODELS: dict[Callable[..., Any], tuple[Exact, Callable[[Target], bool] | None]] = {}


def has_model(
    kind: Exact, only: Callable[[Target], bool] | None = None
) -> Callable[[Function], Function]:
    """Marks a function that gives a card's last bits if it is asked for that kind of exactness."""

    def mark(function: Function) -> Function:
        _MODELS[function] = kind, only
        return function

    return mark


@dataclass(frozen=True, eq=False)
class Meaning:
    function: Callable[..., Any]
    operand_class: OperandClass
    name: str
    only: Callable[[Target], bool] | None = None  # the targets on which the mnemonic means this
    types: Sequence[Any] = ()  # of the leading parameters
    roles: tuple[str, ...] = ("src0", "src1", "src2", "src3")
    sets_scc: bool = False  # to whether a scalar result is not zero
    approximate: bool = False  # not bit for bit what hardware gives, unless it `has_model`
    subnormals: Subnormals = Subnormals.BY_MODE
    ignores_clamp: bool = False  # a float result is not held to 0 to 1
    keeps_high: bool = False  # on gfx9 a 16-bit result leaves the other half alone, as from gfx10
    high_half: bool = False  # a 16-bit result goes to the upper half
    selects_halves: bool = False  # `op_sel` rearranges two whole sources, and none is negated
    repeats_constants: bool = False  # from gfx11 an inline constant is in both halves of a source
    flow: Flow = Flow.NEXT
    fixed: tuple[str, ...] = ()  # fields that the function needs as Python integers
    uses_mode: bool = False  # for a general function that reads the mode and does not jump
    facts: tuple[str, ...] = ()  # of the card or the kernel, which `rukh.isa.form` adds as fields

    def model_on(self, target: Target) -> Exact:
        kind, only = _MODELS.get(self.function, (Exact.NONE, None))
        return kind if only is None or only(target) else Exact.NONE

    def has_exact_numbers(self, target: Target, exact: Exact) -> bool:
        """Whether it follows a model of more than which NaN it gives."""
        return bool(self.model_on(target) & exact & ~Exact.NANS)

    def is_approximate(self, target: Target, exact: Exact = Exact.ALL) -> bool:
        return self.approximate and not self.has_exact_numbers(target, exact)

    def named_type(self, word: int) -> type[Value]:
        """The type that a word of the mnemonic names."""
        return _SUFFIXES[self.name.split("_")[word]]

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """Each parameter's type, by name."""
        declared = inspect.signature(self.function, eval_str=True).parameters
        annotations = {name: parameter.annotation for name, parameter in declared.items()}
        annotations |= zip(declared, self.types, strict=False)
        return {
            name: self.named_type(-1) if isinstance(kind, TypeVar) else kind
            for name, kind in annotations.items()
        }

    @cached_property
    def sources(self) -> dict[str, tuple[str, Any]]:
        """The role and type of each parameter that takes a source operand."""
        if self.operand_class is OperandClass.GENERAL:
            return {}
        names = [name for name in self.parameters if name not in _NAMED_PARAMETERS]
        return {name: (self.roles[n], self.parameters[name]) for n, name in enumerate(names)}


MEANINGS: defaultdict[str, list[Meaning]] = defaultdict(list)


def _define(
    operand_class: OperandClass, *names: str, **options: Any
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names:
            MEANINGS[name].append(Meaning(function, operand_class, name, **options))
        return function

    return register


scalar = partial(_define, OperandClass.SCALAR)
scalar_nonzero = partial(scalar, sets_scc=True)
vector = partial(_define, OperandClass.VECTOR)
packed = partial(_define, OperandClass.PACKED)
mixed = partial(_define, OperandClass.MIXED)
general = partial(_define, OperandClass.GENERAL)


def find(name: str, target: Target) -> Meaning | None:
    """The meaning of a mnemonic, once `rukh.isa.semantics` has been imported."""
    candidates = MEANINGS.get(re.sub("^v_cmps?x?_", "v_cmp_", name), ())
    return next((each for each in candidates if not each.only or each.only(target)), None)
