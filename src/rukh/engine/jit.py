"""Compiles LLVM IR for this host, and keeps the machine code loaded and on disk."""

import ctypes
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from rukh.cache import DiskCache, digest

_PACKAGE = Path(__file__).parent.parent
# Everything that decides what IR a key stands for.
_SOURCES = ("targets.py", "isa/**/*.py", "engine/**/*.py", "engine/native/*.h")


class Host(NamedTuple):
    triple: str
    cpu: str
    features: str

    @classmethod
    def this_one(cls) -> "Host":
        features = llvm.get_host_cpu_features().flatten()
        return cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    @property
    def has_avx(self) -> bool:
        return "+avx" in self.features.split(",")

    def machine(self) -> llvm.TargetMachine:
        # Left to itself, LLVM clears the upper halves of registers that the shim has just restored.
        features = self.features + (",-vzeroupper" if self.triple.startswith("x86_64") else "")
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(
            self.cpu, features, opt=2, reloc="pic", codemodel="small"
        )


def compile_object(text: str, machine: llvm.TargetMachine) -> bytes:
    """The IR arrives simplified, so LLVM's own optimiser would cost time and gain little."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return bytes(machine.emit_object(module))


class Jit:
    """Machine code is stored under the digest of its IR, so that keys with the same IR share it.
    A second store maps keys to digests, which saves making the IR.

    Code stays loaded for as long as the process lives, since any thread may be running it.
    """

    def __init__(self, folder: Path) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)  # half floats, for hosts that lack them
        self.host = Host.this_one()
        self._machine = self.host.machine()
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        sources = sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern))
        compiler = repr((llvmlite.__version__, self.host)).encode(), Path(__file__).read_bytes()
        folder /= digest(*compiler).hex()
        self._objects = DiskCache(folder / "code")
        self._digests = DiskCache(folder / digest(*map(Path.read_bytes, sources)).hex())
        self._lock = threading.Lock()
        self._libraries: dict[bytes, llvm.ResourceTracker] = {}
        self._found: dict[Hashable, list[int]] = {}

    def find(self, key: Hashable, symbols: Sequence[str]) -> list[int] | None:
        """The symbols' addresses, if they can be had at once. The key's repr must identify the
        code."""
        found = self._found.get(key)
        if found is None and (name := self._digests.get(repr(key).encode())):
            return self._link(key, name, symbols, self._objects.get(name))
        return found

    def get(self, key: Hashable, symbols: Sequence[str], make: Callable[[], str]) -> list[int]:
        found = self.find(key, symbols)
        if found is None:
            text = make()
            name = digest(text.encode())
            compiled = self._objects.get(name)
            if compiled is None:
                compiled = compile_object(text, self._machine)
                self._objects.put(name, compiled)
            self._digests.put(repr(key).encode(), name)
            found = self._link(key, name, symbols, compiled)
            assert found is not None
        return found

    def _link(
        self, key: Hashable, name: bytes, symbols: Sequence[str], compiled: bytes | None
    ) -> list[int] | None:
        if compiled is None:
            return None
        with self._lock:
            if name not in self._libraries:
                builder = llvm.JITLibraryBuilder().add_object_img(compiled).add_current_process()
                for symbol in symbols:
                    builder.export_symbol(symbol)
                self._libraries[name] = builder.link(self._linker, name.hex())
            self._found[key] = [self._libraries[name][symbol] for symbol in symbols]
            return self._found[key]


@cache
def jit_for(folder: Path) -> Jit:
    return Jit(folder)
