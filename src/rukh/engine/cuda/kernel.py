"""A kernel's translations for the card. It is a kernel of the CPU engine too."""

import weakref
from dataclasses import replace
from functools import cache, cached_property, partial
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import llvmlite

from rukh.cache import digest
from rukh.codeobj.descriptor import KernelDescriptor
from rukh.engine.cuda import ptx
from rukh.engine.cuda.graph import Graph, Untranslatable
from rukh.engine.cuda.hints import trace_of
from rukh.engine.cuda.lower.function import Function, Translation
from rukh.engine.cuda.lower.start import Variant, first_hints, kernarg_slot
from rukh.engine.fault import Fault
from rukh.engine.kernel import Kernel
from rukh.engine.space import AddressSpace
from rukh.targets import Target

if TYPE_CHECKING:
    from rukh.engine.cuda.space import CudaSpace


class Translator(Kernel):
    """The part that needs no card."""

    def __init__(
        self, space: AddressSpace, target: Target, address: int, descriptor: bytes
    ) -> None:
        super().__init__(space, target, address, descriptor)
        self.native, self._code_space = self._native, space
        self.fixed_lds = self.rounded_lds(
            KernelDescriptor.parse(descriptor).group_segment_fixed_size
        )

    def rounded_lds(self, size: int) -> int:
        return size + -size % int(self.native.lds_granule)

    @cached_property
    def _graph(self) -> Graph | str:
        try:
            return Graph(self._code_space, self._listing, self._first, first_hints(self.native))
        except Untranslatable as error:
            return str(error)

    def translate(self, variant: Variant) -> Translation:
        """Raises `Untranslatable`."""
        if isinstance(self._graph, str):
            raise Untranslatable(self._graph)
        for step in self._graph.steps.values():  # the card does not tell which a wave reaches
            self._program.note_reached(step)
        return Function(self._graph, self.native, variant).translate()


class Loaded(NamedTuple):
    function: Any
    translation: Translation


@cache
def _compiler(wave_size: int) -> bytes:
    """All but the IR that decides what PTX comes out."""
    texts = llvmlite.__version__, ptx.support(wave_size), Path(ptx.__file__).read_text()
    return digest(*map(str.encode, texts))


class CudaKernel(Translator):
    def __init__(self, space: "CudaSpace", target: Target, address: int, descriptor: bytes) -> None:
        super().__init__(space, target, address, descriptor)
        self.space = space
        self.pick_user_scalars = itemgetter(*self.native.user_sources)
        self.kernarg_slot = kernarg_slot(self.native)
        self.failure = ""  # what a fault's own fields cannot say
        self.last_launch: Any = None  # for `Launch` to keep what it has worked out
        self._loaded: dict[Variant, Loaded] = {}

    def load(self, variant: Variant) -> Loaded:
        """Raises `Untranslatable`."""
        with self._lock:
            if variant not in self._loaded:
                translation, memory = self.translate(variant), self.space.memory
                module, function = memory.card.load(self._image(translation))
                unload = partial(memory.card.unload, module)
                weakref.finalize(self, memory.when_idle.append, unload).atexit = False
                self._loaded[variant] = Loaded(function, replace(translation, text=""))
            return self._loaded[variant]

    def _image(self, translation: Translation) -> bytes:
        text, level = translation.text, 4 if translation.has_guards else 1
        card, images = self.space.memory.card, self.space.engine.settings.cache.section(b"cuda")
        machine = repr((card.capability, card.driver_version, level)).encode()
        key = digest(machine, _compiler(self.wave_size), text.encode())
        if (image := images.get(key)) is None:
            image = card.assemble(ptx.to_ptx(text, self.wave_size), level)
            images.put(key, image)
        return image

    def fault(self, dispatch_pointer: int) -> Fault:
        with self._lock:
            for step in self._listing.steps.values() if self._loaded else ():
                if not trace_of(step):
                    _ = step.usage  # which gives it its reason
        fault = super().fault(dispatch_pointer)
        failure, self.failure = self.failure, ""
        return replace(fault, reason=failure or fault.reason)
