"""Makes one function of all that a kernel can reach."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.analysis.graph import Graph
from rukh.analysis.hints import ARGUMENTS, ir_of
from rukh.analysis.loops import back_edges, counted_loop
from rukh.engine.cuda.abi import Speculation
from rukh.engine.cuda.lower import tensor
from rukh.engine.cuda.lower.access import Tlb
from rukh.engine.cuda.lower.block import Block
from rukh.engine.cuda.lower.ordering import Barriers, Fences, stop_if_told
from rukh.engine.cuda.lower.start import Variant, start_wave
from rukh.engine.cuda.lower.tensor import Tiles
from rukh.engine.cuda.lower.warp import ATTRIBUTES
from rukh.engine.cuda.ptx import SYMBOL
from rukh.llvm.emitter import WEIGHTS

_MOST_GUARDED = 1500  # accesses in a kernel; one with more is much quicker to compile with none


@dataclass(frozen=True)
class Translation:
    text: str  # LLVM IR
    argument_bytes: int  # that the parameters hold a copy of
    speculations: list[Speculation]  # for each of which the parameters hold a TLB entry
    shared_bytes: int  # that it needs after the LDS
    communicates: bool  # whether it has an atomic or a coherent access to global memory
    has_guards: bool  # if not it will be slow whatever ptxas does


def _argument_bytes(graph: Graph) -> int:
    roots = (root for site in graph.sites.values() for root in site.roots)
    ends = [root - ARGUMENTS + 8 for root in roots if root >= ARGUMENTS]
    for inst in graph.insts.values():
        for access in ir.accesses if (ir := ir_of(inst)) else ():
            if (offset := graph.sites[inst.address, access.number].argument) is not None:
                ends.append(offset + access.size)
    return max([0, *ends]) + 7 & -8


def _declarations(variables: dict[str, str]) -> Iterator[str]:
    for name, type in variables.items():
        yield f"%{name} = alloca {type}"
    for name, type in variables.items():
        if not type.startswith("["):
            yield f"store {type} zeroinitializer, ptr %{name}"


class Function:
    def __init__(self, graph: Graph, startup: Any, variant: Variant) -> None:
        """`startup` is a `rukh_startup`."""
        self.graph, self.startup, self.variant = graph, startup, variant
        self.variables: dict[str, str] = {}
        self.argument_bytes = _argument_bytes(graph)
        self.tlb = Tlb(self.argument_bytes)
        self.fences, self.barriers = Fences(graph), Barriers(graph)
        self.blocks = {leader: graph.block(leader) for leader in sorted(graph.leaders)}
        self.labels = {leader: f"at{n}" for n, leader in enumerate(self.blocks)}
        self.tiles = self._tiles_on_entry()
        self.back_edges = back_edges(graph, self.blocks)
        self.has_guards = len(graph.sites) <= _MOST_GUARDED
        self.numbers = count()

    def _tiles_on_entry(self) -> dict[CodeAddress, Tiles]:
        """A block starts with every tile that some way into it ends with."""
        found = dict.fromkeys(self.blocks, Tiles())
        multiplies = any(ir.usage.multiplies for ir in self.graph.blocks())
        pending = list(self.blocks)[::-1] if multiplies else []
        while pending:
            tiles, insts = found[leader := pending.pop()], self.blocks[leader]
            for ir in filter(None, map(ir_of, insts)):
                tiles = tensor.tiles_after(ir, tiles)
            for successor in self.graph.successors(insts[-1]) if insts else ():
                taken = sum(tile.locations for tile in found[successor])
                if added := {tile for tile in tiles if not tile.locations & taken}:
                    found[successor] |= added
                    pending.append(successor)
        return found

    def translate(self) -> Translation:
        graph, start = self.graph, Block(self, Tiles())
        start_wave(start.warp, start.registers, self.startup, self.variant)
        if self.back_edges:
            stop_if_told(start.warp, "ld")  # or a large grid of endless loops would take for ever
        self.barriers.begin(start.warp)
        start.go_to(graph.first)
        lines = start.warp.lines
        for leader, insts in self.blocks.items():
            lines += [f"{self.labels[leader]}:", *self._lower(leader, insts)]
        lines[1:1] = _declarations(self.variables)
        layout = f"byval([{self.tlb.end} x i8]) align 16"
        parameters = f'ptr {layout} readonly "nvvm.grid_constant" %parameters'
        attributes = 'convergent nounwind "no-jump-tables"="true"'  # ptxas takes those to diverge
        attributes += f' "nvvm.maxntid"="{self.variant.threads}"'
        head = f"define ptx_kernel void @{SYMBOL}({parameters}) {attributes} {{"
        text = "\n".join([head, *lines, "}", ATTRIBUTES, WEIGHTS])
        shared = Barriers.BYTES if self.barriers.are_counted else 0
        return Translation(
            text,
            self.argument_bytes,
            self.tlb.speculations,
            shared,
            self.fences.communicates,
            self.has_guards,
        )

    def _lower(self, leader: CodeAddress, insts: list[DecodedInstruction]) -> list[str]:
        block, loop = Block(self, self.tiles[leader]), counted_loop(insts)
        lines = [f"br label %{block.warp.entry}"]
        if loop is None:
            block.lower(leader, insts)
            return lines + block.warp.lines
        unrolled, plain, general = (Block(self, self.tiles[leader], leader) for _ in range(3))
        streams = block.enter(loop, unrolled.warp.entry, general.warp.entry)
        unrolled.unroll(loop, streams, plain.warp.entry, general.warp.entry)
        plain.repeat(loop, streams, general.warp.entry)
        general.lower(leader, insts)
        copies = block, unrolled, plain, general
        return lines + [line for each in copies for line in each.warp.lines]
