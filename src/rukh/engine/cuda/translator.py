"""Translates a kernel to LLVM IR for an NVIDIA GPU. This step needs neither driver nor card."""

from functools import cached_property

from rukh.analysis.graph import Graph, Untranslatable
from rukh.analysis.hints import ir_of
from rukh.analysis.loops import Structure
from rukh.codeobj.descriptor import KernelDescriptor
from rukh.engine.cuda.lower.function import Function
from rukh.engine.cuda.lower.natives import has_estimates
from rukh.engine.cuda.lower.start import first_hints
from rukh.engine.cuda.translation import Translation, Variant
from rukh.engine.kernel import Kernel
from rukh.engine.notices import Notices
from rukh.ir.block import Multiply, Placement
from rukh.isa import catalog
from rukh.isa.mode import Exact
from rukh.memory.space import Memory
from rukh.targets import Target

_INEXACT_PRODUCTS = (
    "the cuda engine sums matrix products on tensor cores or as fast numerics do; "
    "the cpu engine gives a card's last bits"
)


class Translator(Kernel):
    def __init__(
        self,
        memory: Memory,
        target: Target,
        address: int,
        descriptor: bytes,
        notices: Notices,
        exact: Exact = Exact.DOTS,
    ) -> None:
        """Matrix products are left to the tensor cores, and the choice of NaNs to the card."""
        super().__init__(memory, target, address, descriptor, notices, exact)
        self.native, self.exact = self.startup.native, exact
        parsed = KernelDescriptor.parse(descriptor)
        self.fixed_lds = self.rounded_lds(parsed.group_segment_fixed_size)
        self.has_dynamic_stack = parsed.uses_dynamic_stack

    def rounded_lds(self, size: int) -> int:
        return size + -size % int(self.native.lds_granule)

    @cached_property
    def structure(self) -> Structure:
        """Raises `Untranslatable`."""
        if self._target.has_vgpr_banks:
            raise Untranslatable(f"only the CPU engine runs {self._target.name}")
        graph = Graph(self.decoded, self.first, first_hints(self.native))
        if any(ir.textures for ir in graph.blocks()):
            raise Untranslatable("it uses images")
        if any(isinstance(effect, Placement) for ir in graph.blocks() for effect in ir.effects):
            raise Untranslatable("it asks which compute unit it is in")
        return Structure(graph)

    def translate(self, variant: Variant) -> tuple[Translation, str]:
        """Gives the LLVM IR too. Raises `Untranslatable`."""
        return Function(self.structure, self.startup, variant).translate()

    def has_the_cpus_bits(self) -> bool:
        """Whether both engines give the same results, NaNs aside. Raises `Untranslatable`."""
        effects = (effect for ir in self.structure.graph.blocks() for effect in ir.effects)
        products = (effect.product for effect in effects if isinstance(effect, Multiply))
        if any(product.c.element != "i32" for product in products):
            return False
        in_loops = filter(None, map(ir_of, self.structure.instructions_in_loops()))
        return not any(map(has_estimates, in_loops))

    def approximations(self) -> tuple[list[str], list[str]]:
        """The approximate mnemonics and the doubts of all that a wave can reach."""
        bounds = [inst.bound for inst in self.structure.graph.insts.values() if inst.bound]
        names = sorted({name for bound in bounds for name in bound.approximate})
        doubts = list(dict.fromkeys(bound.doubt for bound in bounds if bound.doubt))
        meanings = filter(None, (catalog.find(name, self._target) for name in names))
        if self.exact and any(not meaning.is_approximate(self._target) for meaning in meanings):
            doubts.append(_INEXACT_PRODUCTS)
        return names, doubts
