"""Loads a matrix product's factors from LDS straight into the layout of tensor cores.

Where a lane loads 16 bytes of a row, `ldmatrix` gives their four words to four threads.
"""

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.analysis.graph import Graph
from rukh.analysis.hints import ir_of
from rukh.engine.cuda.lower import tensor
from rukh.engine.cuda.lower.tensor import Tile
from rukh.engine.cuda.lower.warp import Warp, operands
from rukh.ir.block import IrBlock, Space
from rukh.llvm.emitter import Value

_FARTHEST_USE = 600  # instructions


def _is_row_load(ir: IrBlock) -> bool:
    if len(ir.effects) != 1 or len(ir.accesses) != 1 or ir.usage.indexed:
        return False
    (access,) = ir.accesses
    is_plain = access.place.space is Space.LDS and not (access.place.length or access.place.is_flat)
    words = [write.active.attr for write in ir.vector_writes.values()]
    return is_plain and access.size == 16 and words == [(access, n) for n in range(4)]


def _first_use(graph: Graph, inst: DecodedInstruction, locations: int) -> IrBlock | None:
    """The next instruction to use any of the registers, for a wave that stays in its loop."""
    for _ in range(_FARTHEST_USE):
        goes_back = inst.target and (not inst.next or inst.target.pc <= inst.address.pc)
        following = inst.target if goes_back else inst.next
        if following not in graph.insts or not (ir := ir_of(inst := graph.insts[following])):
            return None
        if (ir.usage.reads | ir.usage.reads_inactive | ir.usage.writes) & locations:
            return ir
    return None


def fragment_loads(graph: Graph) -> dict[CodeAddress, Tile]:
    """The loads whose registers go on to be a factor, with the tile that each is to give."""
    found: dict[CodeAddress, Tile] = {}
    if not any(ir.usage.multiplies for ir in graph.blocks()):
        return found
    for address, inst in graph.insts.items():
        if (ir := ir_of(inst)) and _is_row_load(ir):
            user = _first_use(graph, inst, ir.usage.writes)
            tiles = (
                tile for factor in (tensor.fragments_of(user) if user else ()) for tile in factor
            )
            if tile := next((it for it in tiles if it.locations == ir.usage.writes), None):
                found[address] = tile
    return found


def load_fragment(warp: Warp, pointer: Value, tile: Tile) -> list[Value]:
    """One half's words. Where the upper lanes hold only copies, ptxas drops the load for them."""

    def load(count: int, rows: Value) -> list[Value]:
        text = f"ldmatrix.sync.aligned.m8n8.x{count}.shared.b16 {operands(0, count)}, [${count}];"
        return warp.effect(text, f"{'r' * count}=r", rows)

    if tile.has_copies:
        return load(2, pointer) + load(2, warp.from_thread(pointer, 16, "bfly"))
    return load(4, pointer)
