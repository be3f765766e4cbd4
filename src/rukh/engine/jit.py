"""Compiles LLVM IR for this host, and keeps the machine code loaded and on disk."""

import ctypes
import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from rukh.engine.cache import DiskCache, digest

_PACKAGE = Path(__file__).parent.parent
# Everything that decides what code a key stands for.
_SOURCES = ("targets.py", "isa/**/*.py", "isa/tables/*", "engine/**/*.py", "engine/native/*.h")


def _host() -> tuple[str, str, str]:
    features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def target_machine(triple: str, cpu: str, features: str) -> llvm.TargetMachine:
    if triple.startswith("x86_64"):
        # LLVM would clear the upper halves of registers that the shim has just restored.
        features += ",-vzeroupper"
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


def compile_object(text: str, machine: llvm.TargetMachine) -> bytes:
    """The IR arrives simplified, so LLVM's own optimiser would cost time and gain little."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return bytes(machine.emit_object(module))


class Jit:
    """Code stays loaded for as long as the process lives, since any thread may be running it."""

    def __init__(self, folder: Path) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)  # half floats, for hosts that lack them
        self._machine = target_machine(*_host())
        self.has_avx = "+avx" in _host()[2].split(",")
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        sources = sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern))
        facts = repr((llvmlite.__version__, _host())).encode()
        self._disk = DiskCache(folder / digest(facts, *map(Path.read_bytes, sources)).hex())
        self._lock = threading.Lock()
        self._names = itertools.count()
        self._loaded: dict[Hashable, llvm.ResourceTracker] = {}

    def find(self, key: Hashable, symbols: Sequence[str]) -> list[int] | None:
        """The symbols' addresses, if getting them takes no compiling. The key's repr must
        identify the code."""
        library = self._loaded.get(key)
        if library is None:
            stored = self._disk.get(repr(key).encode())
            if stored is None:
                return None
            library = self._load(key, stored, symbols)
        return [library[symbol] for symbol in symbols]

    def get(self, key: Hashable, symbols: Sequence[str], text: Callable[[], str]) -> list[int]:
        found = self.find(key, symbols)
        if found is not None:
            return found
        compiled = compile_object(text(), self._machine)
        self._disk.put(repr(key).encode(), compiled)
        library = self._load(key, compiled, symbols)
        return [library[symbol] for symbol in symbols]

    def _load(self, key: Hashable, compiled: bytes, symbols: Sequence[str]) -> llvm.ResourceTracker:
        with self._lock:
            if key not in self._loaded:
                builder = llvm.JITLibraryBuilder().add_object_img(compiled).add_current_process()
                for symbol in symbols:
                    builder.export_symbol(symbol)
                self._loaded[key] = builder.link(self._linker, f"code{next(self._names)}")
            return self._loaded[key]


@cache
def jit_for(folder: Path) -> Jit:
    return Jit(folder)
