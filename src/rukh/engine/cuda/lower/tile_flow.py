"""Decides between which blocks registers stay in the layout of tensor cores.

Changing a tile's layout takes hundreds of instructions, so each change should be written once.
"""

from collections.abc import Mapping
from typing import NamedTuple

from rukh.analysis.decode_cache import CodeAddress
from rukh.analysis.loops import Structure
from rukh.engine.cuda.lower import tensor
from rukh.engine.cuda.lower.fusion import Instruction
from rukh.engine.cuda.lower.tensor import Tile, Tiles

Bodies = Mapping[CodeAddress, list[Instruction]]


class TilePlan(NamedTuple):
    """By each block's leader."""

    on_entry: dict[CodeAddress, Tiles]  # every tile that some way into the block ends with
    kept: dict[CodeAddress, Tiles]  # those of them that a product may use; the rest end at once


def _wanted(structure: Structure, bodies: Bodies) -> dict[CodeAddress, Tiles]:
    """For each block, the tiles whose next use may be by a product."""
    before, after = dict.fromkeys(bodies, Tiles()), dict.fromkeys(bodies, Tiles())
    pending = dict.fromkeys(bodies)
    while pending:
        tiles = after[leader := pending.popitem()[0]]
        for _, ir in reversed(bodies[leader]):
            factors = (tile for factor in tensor.fragments_of(ir) for tile in factor)
            tiles = tensor.tiles_before(ir, tiles.union(factors))
        before[leader] = tiles
        for earlier in structure.predecessors[leader]:
            if not tiles <= after[earlier]:
                after[earlier] |= tiles
                pending[earlier] = None
    return before


def plan_tiles(structure: Structure, bodies: Bodies, loads: Mapping[CodeAddress, Tile]) -> TilePlan:
    graph, on_entry = structure.graph, dict.fromkeys(bodies, Tiles())
    if not any(ir.usage.multiplies for ir in graph.blocks()):
        return TilePlan(on_entry, on_entry)
    wanted, pending = _wanted(structure, bodies), list(bodies)[::-1]
    while pending:
        insts = structure.blocks[leader := pending.pop()]
        tiles = on_entry[leader] & wanted[leader]
        for inst, ir in bodies[leader]:
            tiles = tensor.tiles_after(ir, tiles, loads.get(inst.address))
        for successor in graph.successors(insts[-1]) if insts else ():
            taken = sum(tile.locations for tile in on_entry[successor])
            added = {tile for tile in tiles if not tile.locations & taken}
            if successor in structure.depths:  # or every round would make a tile only to end it
                added &= wanted[successor]
            if added:
                on_entry[successor] |= added
                pending.append(successor)
    return TilePlan(
        on_entry, {leader: tiles & wanted[leader] for leader, tiles in on_entry.items()}
    )
