"""The native functions that records point to."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial

from rukh import forks
from rukh.cache import DiskCache
from rukh.engine.cpu import prebuilt
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower import functions
from rukh.engine.cpu.lower.functions import SUPPORT, SYMBOL
from rukh.engine.cpu.lower.observing import can_be_bare
from rukh.engine.cpu.specialised import Specialisation, specialised_block
from rukh.engine.protocols import KernelObserver
from rukh.ir.block import Active, IrBlock
from rukh.ir.ops import Op
from rukh.ir.values import U32, leaf
from rukh.isa.execute import execute
from rukh.isa.form import Bound, is_approximate
from rukh.isa.mode import Exact
from rukh.isa.operands import Form
from rukh.llvm.host import Host
from rukh.llvm.jit import Jit, Library, ObjectCode
from rukh.settings import DEBUGGED, THREADED_ONLY, Numerics, Settings, TieringPolicy

_OBSERVED_FIRST_LOOK = 8  # times an unobserved kernel's, since less is to be gained

Name = bytes | str  # of a handler in any process: the digest of its IR, or one of `SUPPORT`


def excess_parameters(bound: Bound) -> tuple[int, ...]:
    """The parameters that a record has no room for. They are constants in its own handler."""
    return bound.parameters[lib.RUKH_PARAMETERS :]


def _translated(form: Form, excess: tuple[int, ...]) -> IrBlock:
    ir = IrBlock(form.wave_size)
    in_record = (leaf(Op.PARAMETER, n) for n in range(lib.RUKH_PARAMETERS))
    execute(ir, form, [*in_record, *map(U32, excess)])
    return ir


def _size_of(ir: IrBlock) -> int:
    return len(ir.effects) + len(ir.scalar_writes) + len(ir.vector_writes)


def _text(
    form: Form,
    host: Host,
    translate: Callable[[Active], IrBlock],
    actives: Sequence[Active],
    observer: KernelObserver | None,
    counts: bool,
) -> str:
    versions, on_demand = {active: translate(active) for active in actives}, None
    if observer:
        bare, instrumented = versions[Active.ANY], translate(Active.ANY)
        observer.instrument(instrumented, form)
        if not (observer.is_on_demand and can_be_bare(bare)):
            versions = {Active.ANY: instrumented}
        elif _size_of(instrumented) > _size_of(bare):
            on_demand = instrumented
    is_told = bool(observer and observer.sees_instructions)
    counted = form if counts else None
    return functions.handler(versions, host, is_approximate(form), is_told, counted, on_demand)


def handler_text(
    form: Form,
    host: Host,
    observer: KernelObserver | None = None,
    excess: tuple[int, ...] = (),
    counts: bool = False,
) -> str:
    return _text(form, host, lambda _: _translated(form, excess), [Active.ANY], observer, counts)


def _specialised_text(
    what: Specialisation, host: Host, observer: KernelObserver | None, counts: bool
) -> str:
    actives = Active.ALL, Active.ANY
    return _text(what.form, host, partial(specialised_block, what), actives, observer, counts)


def _policy(
    settings: Settings, observer: KernelObserver | None, is_debugged: bool
) -> TieringPolicy:
    """Only threaded code can stop at any instruction, or tell observers of one."""
    if is_debugged:
        return DEBUGGED
    if not observer:
        return settings.tiering
    if not (observer.is_on_demand and settings.tiering.hot):
        return THREADED_ONLY
    first_look = _OBSERVED_FIRST_LOOK * settings.tiering.first_look
    return replace(settings.tiering, hot=0, only_specialises=True, first_look=first_look)


class _Loaded:
    """A process's handlers. There are only so many forms, so none is ever unloaded."""

    def __init__(self, disk: DiskCache, host: Host) -> None:
        self.jit = Jit(disk, host, prebuilt.SOURCES)
        self.by_key: dict[Hashable, int] = {}
        self._lock = threading.Lock()
        forks.free_in_child(self._lock)
        name = self.jit.known("support")
        code = (name and self.jit.stored(name)) or self.jit.compile(
            functions.support(host.has("avx")), "support"
        )
        self._libraries: list[Library] = [self.jit.link([code], SUPPORT)]
        self.addresses: dict[Name, int] = {name: self._libraries[0][name] for name in SUPPORT}
        self.common: dict[bytes, bytes] = {}  # the names of those that are prebuilt, by key
        if pack := prebuilt.pack_for(host):
            symbols = {name: prebuilt.symbol_of(name) for name in pack.names.values()}
            self._libraries.append(self.jit.link([ObjectCode(b"", pack.code)], symbols.values()))
            self.addresses |= {name: self._libraries[-1][it] for name, it in symbols.items()}
            self.common = pack.names
        self.names = {address: name for name, address in self.addresses.items()}

    def load(self, code: ObjectCode) -> int:
        with self._lock:
            if code.name not in self.addresses:
                self._libraries.append(library := self.jit.link([code], [SYMBOL]))
                self.names[library[SYMBOL]] = code.name
                self.addresses[code.name] = library[SYMBOL]
        return self.addresses[code.name]

    def named(self, name: Name) -> int | None:
        if (
            name not in self.addresses
            and isinstance(name, bytes)
            and (code := self.jit.stored(name))
        ):
            return self.load(code)
        return self.addresses.get(name)


_loaded = cache(_Loaded)


class Handlers:
    """Compiles each of them once, for all of an engine's kernels that are observed alike."""

    def __init__(
        self,
        settings: Settings,
        observer: KernelObserver | None,
        counts: bool = False,
        is_debugged: bool = False,
    ) -> None:
        self.policy = _policy(settings, observer, is_debugged)
        self.observer, self.counts = observer, counts
        self._variant = observer.instrumentation if observer else b"counts" if counts else None
        self.exact = Exact.ALL if settings.numerics is Numerics.EXACT else Exact.NONE
        self._loaded = _loaded(settings.cache, Host.chosen(settings.host_code))
        self.jit, self.named, self.names = self._loaded.jit, self._loaded.named, self._loaded.names
        self.support = {name: self._loaded.addresses[name] for name in SUPPORT}

    def _find(self, key: tuple[Hashable, ...]) -> int | None:
        by_key = self._loaded.by_key
        if key not in by_key:
            what, *others = key
            name = None
            if isinstance(what, Form) and others == [None]:  # with no checks or excess parameters
                name = self._loaded.common.get(prebuilt.key_of(what))
            if (name := name or self.jit.known(key)) and (address := self.named(name)):
                by_key[key] = address
        return by_key.get(key)

    def _get(self, key: tuple[Hashable, ...], make: Callable[[], str]) -> int:
        address = self._find(key) or self._loaded.load(self.jit.compile(make(), key))
        return self._loaded.by_key.setdefault(key, address)

    def ready(self, what: Form | Specialisation) -> int | None:
        """Its handler, if that has been compiled before."""
        return self._find((what, self._variant))

    def for_instruction(self, bound: Bound) -> int:
        form, excess = bound.form, excess_parameters(bound)
        key = form, self._variant, *excess
        host = self.jit.host
        return self._get(key, lambda: handler_text(form, host, self.observer, excess, self.counts))

    def for_specialisation(self, specialisation: Specialisation) -> int:
        key = specialisation, self._variant
        make = partial(_specialised_text, specialisation, self.jit.host, self.observer, self.counts)
        return self._get(key, make)
