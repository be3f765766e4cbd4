"""Adds an instruction to a trace."""

from collections.abc import Iterable, Sequence

from rukh.isa import alu, catalog
from rukh.isa.catalog import Shape
from rukh.isa.form import Bound
from rukh.isa.operands import Form, Operands
from rukh.isa.trace import NOTHING, Known, Trace
from rukh.isa.values import U32


def execute(trace: Trace, form: Form, parameters: Iterable[U32]) -> None:
    """Raises `Unsupported` for a use of the instruction that has no meaning written for it."""
    remaining = iter(parameters)
    commits = []
    for layout in form.parts:
        i = Operands(trace, form, layout, remaining)
        meaning = catalog.find(layout.name, i.target)
        assert meaning is not None
        if meaning.shape is Shape.GENERAL:
            meaning.function(i)
        else:
            run = alu.run_scalar if meaning.shape is Shape.SCALAR else alu.run_vector
            commits.append(run(i, meaning))
    for commit in commits:
        commit()
    trace.instructions += 1


def traced(instructions: Sequence[Bound], known: Known = NOTHING) -> Trace:
    """The trace of instructions whose parameters are known."""
    trace = Trace(instructions[0].form.wave_size, known)
    for bound in instructions:
        execute(trace, bound.form, map(U32, bound.parameters))
    return trace
