"""Tells a replay's observer which registers each instruction writes, and shows it each access."""

from functools import cached_property

from rukh.analysis.decode_cache import DecodedInstruction
from rukh.analysis.stages import in_order
from rukh.checks.shadow_registers import instrument
from rukh.engine.kernel import Kernel
from rukh.ir.block import Alarm, Event, IrBlock, VectorWrite
from rukh.ir.ops import Node, Op, register_at
from rukh.ir.simplify import build
from rukh.ir.values import U32, U64, Mask
from rukh.isa.execute import translate
from rukh.isa.operands import Form
from rukh.llvm.backend import source_digest
from rukh.replay._native import ffi, lib


def _is_indexed(location: Node) -> bool:
    return any(node.op is Op.SCALAR for node in in_order([location], set()))


def _chosen_lanes(location: Node, write: VectorWrite) -> Mask | None:
    """The lanes that get a new value, if the others keep theirs, as with `v_writelane_b32`."""
    value, old = write.active, register_at(location)
    if value.op is not Op.SELECT or old not in value.args[1:]:
        return None
    return ~Mask(value.args[0]) if value.args[1] is old else Mask(value.args[0])


def _ignores_exec(location: Node, write: VectorWrite) -> bool:
    return write.inactive is not register_at(location)


def _sound_alarms(ir: IrBlock, location: Node, lanes: U64) -> None:
    ir.effects.append(Alarm(lib.RUKH_WRITES_LOCATION, (U32(location) + 1).to(U64).node))
    ir.effects.append(Alarm(lib.RUKH_WRITES_LANES, lanes.node))


class _Effects:
    """A `rukh.engine.protocols.KernelObserver`."""

    audience, sees_instructions, is_on_demand = 1, True, False

    @cached_property
    def instrumentation(self) -> bytes:
        sources = "replay/effects.py", "replay/native/api.h", "checks/shadow_registers.py"
        return source_digest(*sources)

    @property
    def identity(self) -> bytes:
        return self.instrumentation

    def instrument(self, ir: IrBlock, form: Form) -> None:
        instrument(ir, [])
        for location in filter(_is_indexed, ir.scalar_writes):
            _sound_alarms(ir, location, U64(-1))
        for location, write in ir.vector_writes.items():
            chosen = _chosen_lanes(location, write)
            if chosen is None and not _is_indexed(location):
                continue
            bits = ir.bits_type(-1)
            if chosen is not None:
                bits = ir.bits_type(build(Op.BALLOT, ir.bits_type.type, chosen.node))
            if not _ignores_exec(location, write):
                bits &= ir.first_exec
            _sound_alarms(ir, location, bits.to(U64))

    def note(self, inst: DecodedInstruction, kernel: Kernel) -> bytes:
        assert inst.bound is not None
        ir = translate([inst.bound])
        written = (location.constant for location in (*ir.scalar_writes, *ir.vector_writes))
        locations = [location for location in written if location is not None]
        fields = {
            "heading": {"audience": self.audience},
            "place": (inst.address.pc - kernel.address + 2**63) % 2**64 - 2**63,
            "ends_wave": ir.exit is Event.END,
            "ignores_exec": any(_ignores_exec(*each) for each in ir.vector_writes.items()),
            "writes": len(locations),
            "locations": locations,
        }
        return bytes(ffi.buffer(ffi.new("rukh_effects *", fields)))


EFFECTS = _Effects()
