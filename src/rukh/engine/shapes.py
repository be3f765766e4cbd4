"""Quicker handlers for big kernels, whose instructions each run too seldom to be compiled.

A shape is a form with its modifiers and the kind of each source. Only register numbers and
constants are left as parameters, so a handful of shapes cover most of a kernel's arithmetic.
"""

from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from rukh.engine.lower import functions
from rukh.isa.execute import execute
from rukh.isa.form import Bound
from rukh.isa.ir import Op, Type, intern
from rukh.isa.operands import SOURCES, Form
from rukh.isa.trace import FIRST_VECTOR, Active, Known, Trace
from rukh.isa.values import U32

_ARITHMETIC = "v_"


class Open(Enum):
    """What a parameter that is still read from the record may be."""

    WORD = "any word"
    SCALAR = "a scalar's location"
    VECTOR = "a vector's location"


class Shape(NamedTuple):
    form: Form
    parameters: tuple[int | Open, ...]


@lru_cache(maxsize=1 << 16)
def shape_of(bound: Bound) -> Shape | None:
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
    return Shape(bound.form, tuple(parameters))


def shape_text(shape: Shape) -> str:
    words = [
        U32(intern(Op.PARAMETER, Type.I32, (), n) if isinstance(each, Open) else each)
        for n, each in enumerate(shape.parameters)
    ]
    scalars, vectors = (
        tuple(n for n, each in enumerate(shape.parameters) if each is kind)
        for kind in (Open.SCALAR, Open.VECTOR)
    )
    traces = {}
    for active in Active.ALL, Active.ANY:
        known = Known(active, scalar_sources=scalars, vector_sources=vectors)
        trace = traces[functions.Version(known)] = Trace(shape.form.wave_size, known)
        execute(trace, shape.form, words)
    return functions.function(traces, dead=0, profile=None)
