"""Makes one function of all that a kernel can reach."""

from dataclasses import dataclass
from itertools import count
from typing import Any

from rukh.engine.cuda.abi import ARGUMENTS, Guess
from rukh.engine.cuda.graph import Graph
from rukh.engine.cuda.hints import accesses_of, trace_of
from rukh.engine.cuda.loops import back_edges, counted_loop
from rukh.engine.cuda.lower import tensor
from rukh.engine.cuda.lower.access import Windows
from rukh.engine.cuda.lower.block import Block
from rukh.engine.cuda.lower.ordering import Barriers, Fences, stop_if_told
from rukh.engine.cuda.lower.registers import Variables
from rukh.engine.cuda.lower.start import Variant, start_wave
from rukh.engine.cuda.lower.tensor import Tiles
from rukh.engine.cuda.lower.warp import ATTRIBUTES
from rukh.engine.cuda.ptx import SYMBOL
from rukh.engine.listing import Key, Step
from rukh.engine.lower.code import METADATA

_MOST_GUARDED = 1500  # accesses in a kernel; one with more is much quicker to compile with none


@dataclass(frozen=True)
class Translation:
    text: str  # LLVM IR
    argument_bytes: int  # that the parameters hold a copy of
    guesses: list[Guess]  # for each of which the parameters hold a window
    shared_bytes: int  # that it needs after the LDS
    communicates: bool  # whether it has an atomic or a coherent access to global memory
    has_guards: bool  # if not it will be slow whatever ptxas does


def _argument_bytes(graph: Graph) -> int:
    ends = [root - ARGUMENTS + 8 for site in graph.sites.values() for root in site.roots]
    for step in graph.steps.values():
        for access in accesses_of(trace) if (trace := trace_of(step)) else ():
            if (offset := graph.sites[step.key, access.number].argument) is not None:
                ends.append(offset + access.size)
    return max([0, *ends]) + 7 & -8


class Function:
    def __init__(self, graph: Graph, kernel: Any, variant: Variant) -> None:
        """`kernel` is a `rukh_kernel`."""
        self.graph, self.kernel, self.variant = graph, kernel, variant
        self.variables = Variables()
        self.argument_bytes = _argument_bytes(graph)
        self.windows = Windows(self.argument_bytes)
        self.fences, self.barriers = Fences(graph, self.variables), Barriers(graph, self.variables)
        self.blocks = {leader: graph.block(leader) for leader in sorted(graph.leaders)}
        self.labels = {leader: f"at{n}" for n, leader in enumerate(self.blocks)}
        self.tiles = self._tiles_on_entry()
        self.back_edges = back_edges(graph, self.blocks)
        self.has_guards = len(graph.sites) <= _MOST_GUARDED
        self.numbers = count()

    def _tiles_on_entry(self) -> dict[Key, Tiles]:
        """A block starts with every tile that some way into it ends with."""
        found = dict.fromkeys(self.blocks, Tiles())
        multiplies = any(trace.usage.multiplies for trace in self.graph.traces())
        pending = list(self.blocks)[::-1] if multiplies else []
        while pending:
            tiles, steps = found[leader := pending.pop()], self.blocks[leader]
            for trace in filter(None, map(trace_of, steps)):
                tiles = tensor.tiles_after(trace, tiles)
            for successor in self.graph.successors(steps[-1]) if steps else ():
                taken = sum(tile.locations for tile in found[successor])
                if added := {tile for tile in tiles if not tile.locations & taken}:
                    found[successor] |= added
                    pending.append(successor)
        return found

    def translate(self) -> Translation:
        graph, start = self.graph, Block(self, Tiles())
        start_wave(start.warp, start.registers, self.kernel, self.variant)
        if self.back_edges:
            stop_if_told(start.warp, "ld")  # or a large grid of endless loops would take for ever
        self.barriers.begin(start.warp)
        start.go_to(graph.first)
        lines = start.warp.lines
        for leader, steps in self.blocks.items():
            lines += [f"{self.labels[leader]}:", *self._lower(leader, steps)]
        lines[1:1] = self.variables.declarations()
        layout = f"byval([{self.windows.end} x i8]) align 16"
        parameters = f'ptr {layout} readonly "nvvm.grid_constant" %parameters'
        attributes = 'convergent nounwind "no-jump-tables"="true"'  # ptxas takes those to diverge
        attributes += f' "nvvm.maxntid"="{self.variant.threads}"'
        head = f"define ptx_kernel void @{SYMBOL}({parameters}) {attributes} {{"
        text = "\n".join([head, *lines, "}", ATTRIBUTES, METADATA])
        shared = Barriers.BYTES * self.barriers.are_counted
        return Translation(
            text,
            self.argument_bytes,
            self.windows.guesses,
            shared,
            self.fences.communicates,
            self.has_guards,
        )

    def _lower(self, leader: Key, steps: list[Step]) -> list[str]:
        block, loop = Block(self, self.tiles[leader]), counted_loop(steps)
        lines = [f"br label %{block.warp.entry}"]
        if loop is None:
            block.lower(leader, steps)
            return lines + block.warp.lines
        unrolled, plain, general = (Block(self, self.tiles[leader], leader) for _ in range(3))
        streams = block.enter(loop, unrolled.warp.entry, general.warp.entry)
        unrolled.unroll(loop, streams, plain.warp.entry, general.warp.entry)
        plain.repeat(loop, streams, general.warp.entry)
        general.lower(leader, steps)
        return lines + [
            line for each in (block, unrolled, plain, general) for line in each.warp.lines
        ]
