"""Reorders a block so that matrix products run while its global loads are on their way.

A GEMM for AMD may store what it has just loaded to LDS, and leave other waves to fill the wait. On
the card a thread's registers leave room for few others.
"""

from rukh.engine.cuda.lower.fusion import Instruction
from rukh.ir.block import Action, IrBlock, Space
from rukh.ir.locations import EXEC_SLOTS


def _only_stores_to_lds(ir: IrBlock) -> bool:
    places = {(access.action, access.place.space) for access in ir.accesses}
    return places == {(Action.STORE, Space.LDS)} and len(ir.effects) == len(ir.accesses)


def _may_pass(ir: IrBlock, stores: list[Instruction]) -> bool:
    """Whether an instruction may go before some stores."""
    usage, needed = ir.usage, EXEC_SLOTS
    for _, store in stores:
        needed |= store.usage.reads | store.usage.reads_inactive
    is_plain = not (ir.exit or ir.fences or usage.indexed or usage.writes & needed)
    return is_plain and (usage.multiplies or not ir.effects)


def with_products_first(instructions: list[Instruction]) -> list[Instruction]:
    """Puts off stores to LDS until the next instruction that could tell."""
    if not any(ir.usage.multiplies for _, ir in instructions):
        return instructions
    ordered, stores, loaded = list[Instruction](), list[Instruction](), 0
    for instruction in instructions:
        ir = instruction[1]
        if _only_stores_to_lds(ir) and (stores or ir.usage.reads & loaded) and not ir.usage.indexed:
            stores.append(instruction)
            continue
        if not _may_pass(ir, stores):
            ordered, stores = ordered + stores, []
        ordered.append(instruction)
        if any(access.place.space is Space.GLOBAL for access in ir.accesses):
            loaded |= ir.usage.writes
    return ordered + stores
