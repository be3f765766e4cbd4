"""Adds an instruction to a trace."""

from collections.abc import Iterable, Sequence

from rukh.isa import alu, catalog, mode
from rukh.isa.catalog import Shape
from rukh.isa.form import Bound
from rukh.isa.operands import Form, Operands
from rukh.isa.trace import NOTHING, Known, Trace
from rukh.isa.values import U32


def _index_registers(i: Operands) -> None:
    """Adds M0 to the numbers of the vector registers that `s_set_gpr_idx_on` has chosen.

    Every vector ALU instruction is indexed, and no memory instruction is. One that reads its
    destination, as `v_mac_f32` and `v_writelane_b32` do, reads the register that it writes.
    """
    if not i.mode.bits & mode.GPR_INDEXING or not i.name.startswith("v_"):
        return
    # The choice was translated from MODE's copy, which a plain write to M0 leaves behind.
    i.refuse_if(i.m0.field(12, 4) != i.mode.bits >> mode.INDEXED_SHIFT)
    for role in ("src0", "src1", "src2", "dst"):
        if i.mode.is_indexed(role) and i.has(role):
            i.displace(role, i.m0)


def execute(trace: Trace, form: Form, parameters: Iterable[U32]) -> None:
    """Raises `Unsupported` for a use of the instruction that has no meaning written for it."""
    remaining = iter(parameters)
    commits = []
    for layout in form.parts:
        i = Operands(trace, form, layout, remaining)
        meaning = catalog.find(layout.name, i.target)
        assert meaning is not None
        _index_registers(i)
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
