"""Makes one function of all that a kernel can reach."""

from collections.abc import Iterator
from itertools import count, pairwise

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.analysis.graph import Graph
from rukh.analysis.hints import ARGUMENTS, ir_of
from rukh.analysis.loops import Structure, counted_loop
from rukh.analysis.stages import in_order
from rukh.engine.cuda.lower.block import Block
from rukh.engine.cuda.lower.fragments import fragment_loads
from rukh.engine.cuda.lower.fusion import fused
from rukh.engine.cuda.lower.ordering import (
    Barriers,
    Fences,
    leave_if_stopped,
    may_spin,
    note_whether_stopped,
)
from rukh.engine.cuda.lower.overlap import with_products_first
from rukh.engine.cuda.lower.places import Memories, Tlb
from rukh.engine.cuda.lower.start import has_scratch_address, start_wave
from rukh.engine.cuda.lower.tensor import Tiles
from rukh.engine.cuda.lower.tile_flow import plan_tiles
from rukh.engine.cuda.lower.warp import ATTRIBUTES
from rukh.engine.cuda.translation import SYMBOL, Translation, Variant
from rukh.engine.startup import Startup
from rukh.ir.ops import Op
from rukh.llvm.emitter import WEIGHTS

_MOST_GUARDED = 1500  # accesses in a kernel, since a guard doubles their code
_MOST_UNALIGNED = 200  # likewise, for a third copy that takes any alignment
_MOST_COPIES, _UNROLLED_LENGTH = 4, 96  # of a loop; and the instructions in them all...
_ACCESS_LENGTH = 8  # ...where an access counts for so many more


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


def _finds_its_scratch(graph: Graph) -> bool:
    """Whether any instruction takes the global address of the wave's scratch."""
    for ir in set(graph.blocks()):
        nodes = [*ir.scalar_writes.values(), *(it.active for it in ir.vector_writes.values())]
        nodes += [node for effect in ir.effects for node in effect.inputs]
        if any(node.op is Op.SCRATCH_BASE for node in in_order(nodes, set())):
            return True
    return False


def _guarded_blocks(structure: Structure) -> set[CodeAddress]:
    """All of a small kernel's blocks; and of a large one's, those in the deepest loops."""
    if len(structure.graph.sites) <= _MOST_GUARDED:
        return set(structure.blocks)
    chosen, left = set(), _MOST_GUARDED
    for leader, _ in structure.depths.most_common():
        left -= sum(ir.usage.accesses for ir in filter(None, map(ir_of, structure.blocks[leader])))
        if left < 0:
            break
        chosen.add(leader)
    return chosen


class Function:
    def __init__(self, structure: Structure, startup: Startup, variant: Variant) -> None:
        self.structure, self.startup, self.variant = structure, startup.native, variant
        self.graph = graph = structure.graph
        self.blocks = structure.blocks
        self.variables: dict[str, str] = {}
        self.argument_bytes = _argument_bytes(graph)
        local_bytes = variant.private_bytes
        if local_bytes and (has_scratch_address(self.startup) or _finds_its_scratch(graph)):
            local_bytes = 0
        scratch = startup.uses_scratch, local_bytes
        tlb = Tlb(self.argument_bytes)
        self.memories = Memories(tlb, variant.fixed_lds, *scratch, may_spin(structure))
        self.fences, self.barriers = Fences(graph), Barriers(graph)
        self.labels = {leader: f"at{n}" for n, leader in enumerate(self.blocks)}
        self.instructions = {
            leader: with_products_first(list(fused(insts))) for leader, insts in self.blocks.items()
        }
        self.fragment_loads = fragment_loads(graph)
        self.tiles, self.kept_tiles = plan_tiles(structure, self.instructions, self.fragment_loads)
        self.guarded = _guarded_blocks(structure)
        self.is_small = len(graph.sites) <= _MOST_UNALIGNED
        self.numbers = count()

    def translate(self) -> tuple[Translation, str]:
        """Gives the LLVM IR too."""
        graph, start = self.graph, Block(self, self.graph.first, Tiles())
        note_whether_stopped(start.warp)
        if graph.first in self.structure.depths or self.barriers.are_counted:
            leave_if_stopped(start.warp)
        start_wave(start.warp, start.registers, self.startup, self.variant)
        self.barriers.begin(start.warp)
        start.go_to(graph.first)
        lines = start.warp.lines
        for leader, insts in self.blocks.items():
            lines += [f"{self.labels[leader]}:", *self._lower(leader, insts)]
        lines[1:1] = _declarations(self.variables)
        layout = f"byval([{self.memories.tlb.end} x i8]) align 16"
        parameters = f'ptr {layout} readonly "nvvm.grid_constant" %parameters'
        attributes = 'convergent nounwind "no-jump-tables"="true"'  # ptxas takes those to diverge
        attributes += f' "nvvm.maxntid"="{self.variant.threads}"'
        head = f"define ptx_kernel void @{SYMBOL}({parameters}) {attributes} {{"
        text = "\n".join([head, *lines, "}", ATTRIBUTES, WEIGHTS])
        shared = Barriers.BYTES if self.barriers.are_counted else 0
        memories = self.memories
        parts = self.argument_bytes, memories.tlb.speculations, shared, memories.local_bytes
        return Translation(*parts, self.fences.communicates, memories.may_spin), text

    def _lower(self, leader: CodeAddress, insts: list[DecodedInstruction]) -> list[str]:
        def new_block() -> Block:
            return Block(self, leader, self.tiles[leader])

        if leader in self.guarded and (loop := counted_loop(insts)):
            copies = first, unrolled, plain, general = [new_block() for _ in range(4)]
            for copy in copies[1:]:
                copy.again = copy.warp.entry
            streams = first.enter(loop, unrolled.warp.entry, general.warp.entry)
            unrolled.unroll(loop, streams, plain.warp.entry, general.warp.entry)
            plain.repeat(loop, streams, general.warp.entry)
            general.lower()
        else:
            copies = [new_block() for _ in range(self._copies_of(leader))]
            for copy, following in pairwise(copies):
                copy.again, copy.is_watched = following.warp.entry, False
            for copy in copies:
                copy.lower()
        lines = [line for copy in copies for line in copy.warp.lines]
        return [f"br label %{copies[0].warp.entry}", *lines]

    def _copies_of(self, leader: CodeAddress) -> int:
        """A short loop is written out several times, and only the last counts the rounds."""
        insts = self.blocks[leader]
        if not insts or insts[-1].target != leader or self.memories.may_spin:
            return 1
        accesses = sum(ir.usage.accesses for _, ir in self.instructions[leader])
        return min(
            max(_UNROLLED_LENGTH // (len(insts) + _ACCESS_LENGTH * accesses), 1), _MOST_COPIES
        )
