"""Joins instructions that are best lowered together.

Compilers divide and take roots in many steps, which the semantics see through if one IR block has
them all. And instructions whose usual case is simple can share one test for the unusual.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from rukh.analysis.decode_cache import DecodedInstruction
from rukh.analysis.hints import ir_of, joined_ir
from rukh.engine.cuda.lower.natives import natives_in
from rukh.ir.block import IrBlock
from rukh.ir.locations import EXEC_SLOTS
from rukh.ir.ops import SHORTCUT, Node

Instruction = tuple[DecodedInstruction, IrBlock]

_FIRST_STEPS = "v_div_scale", "v_frexp", "v_sqrt_f32", "v_rsq_f64"
_LAST_STEPS = "v_div_fixup", "v_ldexp"
_LONGEST = 96  # instructions, past which they are joined only to finish such a sequence
_FARTHEST_LAST_STEP = 48


def _name(instruction: Instruction) -> str:
    decoded = instruction[0].instruction
    return decoded.name if decoded else ""


def _stays_in_order(ir: IrBlock) -> bool:
    return bool(ir.exit or ir.usage.indexed or ir.usage.writes & EXEC_SLOTS)


def stays_in_lanes(ir: IrBlock) -> bool:
    """Whether it only computes, and only with active lanes."""
    uses_others = ir.usage.reads_inactive or ir.writes_inactive_lanes
    return not (_stays_in_order(ir) or uses_others or ir.effects or ir.waits or ir.fences)


def shortcuts_under(ir: IrBlock, roots: Iterable[Node]) -> dict[Node, None]:
    """The nodes of `rukh.ir.values.usually` that the roots need if all take their usual case."""
    found, seen, pending, natives = dict[Node, None](), set(), list(roots), natives_in(ir)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if node in natives:
                pending += natives[node].operands
            elif node.attr is SHORTCUT:
                found[node] = None
                pending += node.args[:2]
            else:
                pending += node.args
    return found


@lru_cache(maxsize=1 << 14)
def _has_shortcuts(ir: IrBlock) -> bool:
    return bool(shortcuts_under(ir, (write.active for write in ir.vector_writes.values())))


def _joined(run: list[Instruction]) -> list[Instruction]:
    gains = [_has_shortcuts(each[1]) or _name(each).startswith(_LAST_STEPS) for each in run]
    if not any(gains):
        return run
    end = len(run) - gains[::-1].index(True)
    return [(run[0][0], joined_ir([inst.bound for inst, _ in run[:end] if inst.bound])), *run[end:]]


def _is_unfinished(run: list[Instruction], following: Sequence[Instruction]) -> bool:
    is_begun = any(_name(each).startswith(_FIRST_STEPS) for each in run)
    return is_begun and any(_name(each).startswith(_LAST_STEPS) for each in following)


def _split(run: list[Instruction], ir: IrBlock) -> tuple[list[Instruction], list[Instruction]]:
    """Those of the run that must come before an instruction, and those that may follow it."""
    reads, writes = ir.usage.reads | ir.usage.reads_inactive, ir.usage.writes
    before, after = [], []
    for each in reversed(run):
        usage = each[1].usage
        if usage.writes & (reads | writes) or usage.reads & writes:
            reads, writes = reads | usage.reads, writes | usage.writes
            before.append(each)
        else:
            after.append(each)
    return before[::-1], after[::-1]


def fused(insts: Sequence[DecodedInstruction]) -> Iterator[Instruction]:
    """Those of a block that can run, with their IR blocks. The first stands for several."""
    instructions = [(inst, ir) for inst in insts if (ir := ir_of(inst))]
    run: list[Instruction] = []
    for position, instruction in enumerate(instructions):
        ir, following = instruction[1], instructions[position + 1 : position + _FARTHEST_LAST_STEP]
        if stays_in_lanes(ir) and not _name(instruction).startswith("s_getpc"):
            run.append(instruction)
            is_end = _name(instruction).startswith(_LAST_STEPS)
            if len(run) > _LONGEST and (is_end or not _is_unfinished(run, following)):
                yield from _joined(run)
                run = []
            continue
        may_pass = not _stays_in_order(ir) and _is_unfinished(run, following)
        before, run = _split(run, ir) if may_pass else (run, [])
        yield from (*_joined(before), instruction)
    yield from _joined(run)
