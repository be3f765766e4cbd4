"""One variant of a kernel, on its way from the disk cache or a compiler."""

import marshal
import threading
import time
from typing import TYPE_CHECKING, Any

from rukh.analysis.graph import Untranslatable
from rukh.cache import digest
from rukh.engine.cuda.abi import Request, Speculation
from rukh.engine.cuda.compilers import COMPILERS, Order
from rukh.engine.cuda.compiling import COMPILED, FAILED, UNTRANSLATABLE, Compiled, Job, plain
from rukh.engine.cuda.contexts import Program
from rukh.engine.cuda.translation import Translation, Variant
from rukh.errors import RukhError
from rukh.llvm.backend import source_digest
from rukh.memory.space import Permission

if TYPE_CHECKING:
    from rukh.engine.cuda.kernel import CudaKernel

_SOURCES: tuple[str, ...] = ("targets/*.py", "ir/*.py", "isa/**/*.py", "isa/tables/*.tsv")
_SOURCES += ("analysis/*.py", "engine/startup.py", "engine/native/*.h", "engine/cuda/**/*.py")
_SOURCES += ("engine/cuda/*.ptx", "engine/cuda/native/layouts.h")
_PAGE_BYTES = 4096

# The digest of each piece of memory, by its distance from the entry, its size and its permission.
Reads = dict[tuple[int, int, int], bytes]


class Compilation:
    """Its result serves wherever memory has all that the compiler read, at the same distances from
    the kernel's entry."""

    def __init__(self, kernel: "CudaKernel", variant: Variant) -> None:
        self._space, self._entry, self._card = kernel.space, kernel.entry, kernel.space.memory.card
        self._reads: Reads = {}
        self._ended, self._order = threading.Event(), None
        self._result: tuple[int, Any] = FAILED, ""
        self.compiled: Compiled | None = None
        self._cache = kernel.space.engine.settings.cache.section(b"cuda", source_digest(*_SOURCES))
        machine = self._card.capability, self._card.driver_version
        about = repr((kernel.identity, kernel.entry % _PAGE_BYTES, variant, machine)).encode()
        self._key = digest(about, kernel.decoded.block_at(kernel.entry))
        if not self._restore():
            target = kernel.target.name, kernel.target.sramecc, kernel.target.clock_mhz
            job = Job(target, kernel.address, kernel.descriptor, kernel.exact.value, variant)
            self._order = Order(job, kernel.name, self._read, self._finish)
            kernel.space.orders.add(self._order)
            COMPILERS.submit(self._order)

    def _read(self, address: int, size: int, permission: Permission) -> bytes:
        data = self._space.read_some(address, size, permission)
        self._reads[address - self._entry, size, int(permission)] = digest(data)
        return data

    def _agrees(self, reads: Reads) -> bool:
        def now(distance: int, size: int, permission: int) -> bytes:
            address = (self._entry + distance) % 2**64
            return digest(self._space.read_some(address, size, Permission(permission)))

        return all(now(*place) == was for place, was in reads.items())

    def is_current(self) -> bool:
        return self._agrees(self._reads.copy())

    def _restore(self) -> bool:
        if (data := self._cache.get(self._key)) is None:
            return False
        reads, *ending = marshal.loads(data)
        if is_same := self._agrees(reads):
            self._reads = reads
            self._end(*ending)
        return is_same

    def _finish(self, kind: int, result: Any) -> None:
        if kind == COMPILED and isinstance(ptx := Compiled(*result).image, str):
            result = plain(Compiled(*result)._replace(image=self._card.assemble(ptx)))
        if kind != FAILED:
            self._cache.put(self._key, marshal.dumps((self._reads, kind, result)))
        self._end(kind, result)

    def _end(self, kind: int, result: Any) -> None:
        if kind == COMPILED:
            self.compiled = Compiled(*result)
            made = Translation._make(self.compiled.translation)
            speculations = [Speculation(roots, Request(it)) for roots, it in made.speculations]
            assert isinstance(self.compiled.image, bytes)
            result = Program(made._replace(speculations=speculations), self.compiled.image)
        self._result, self._order = (kind, result), None
        self._ended.set()

    def wait(self, seconds: float) -> bool:
        """Gives whether it has ended. It goes before others that were last waited for earlier."""
        if order := self._order:
            order.wanted_at = time.monotonic()
        return self._ended.wait(seconds)

    def program(self) -> Program:
        """To be called once it has ended. Raises `Untranslatable`."""
        kind, result = self._result
        if isinstance(result, Program):
            return result
        raise (Untranslatable if kind == UNTRANSLATABLE else RukhError)(result)
