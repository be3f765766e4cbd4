"""Specialised handlers, for big kernels whose instructions each run too seldom to be compiled.

One serves a form with fixed modifiers and a fixed class of each source operand. Only register
numbers and constants are left as parameters, so a few cover most of a kernel's arithmetic.
"""

from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from rukh.ir.block import Active, IrBlock, Known
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.ops import Op
from rukh.ir.values import U32, leaf
from rukh.isa.execute import execute
from rukh.isa.form import Bound
from rukh.isa.operands import SOURCES, Form

_ARITHMETIC = "v_"


class Open(Enum):
    """What a parameter that is still read from the record may be."""

    WORD = "any word"
    SCALAR = "a scalar's location"
    VECTOR = "a vector's location"


class Specialisation(NamedTuple):
    form: Form
    parameters: tuple[int | Open, ...]


@lru_cache(maxsize=1 << 16)
def specialisation_of(bound: Bound) -> Specialisation | None:
    """None for an instruction that would gain little."""
    if not bound.form.parts[0].name.startswith(_ARITHMETIC):
        return None
    given, parameters = bound.parameters, list[int | Open]()
    for layout in bound.form.parts:
        for role, width in layout.roles:
            if role not in SOURCES:
                parameters.append(Open.WORD)
            elif given[len(parameters)] >= FIRST_VECTOR:
                parameters += [Open.VECTOR, *[0] * min(width, 2)]
            else:
                parameters += [Open.SCALAR, *[Open.WORD] * min(width, 2)]
        parameters += given[len(parameters) :][: len(layout.variable)]
    return Specialisation(bound.form, tuple(parameters))


def specialised_block(specialisation: Specialisation, active: Active) -> IrBlock:
    words = [
        leaf(Op.PARAMETER, n) if isinstance(each, Open) else U32(each)
        for n, each in enumerate(specialisation.parameters)
    ]
    scalars, vectors = (
        tuple(n for n, each in enumerate(specialisation.parameters) if each is kind)
        for kind in (Open.SCALAR, Open.VECTOR)
    )
    known = Known(active, scalar_sources=scalars, vector_sources=vectors)
    ir = IrBlock(specialisation.form.wave_size, known)
    execute(ir, specialisation.form, words)
    return ir
