"""Compiles LLVM IR for this host, and keeps the machine code loaded and on disk."""

import ctypes
import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import TypeAlias
from weakref import WeakValueDictionary

import llvmlite.binding as llvm

from rukh.cache import DiskCache, digest
from rukh.llvm.backend import parsed, source_digest
from rukh.llvm.host import Host

_LINE_BYTES, _STARTS, _PAD = 64, 56, "padding"
# Gives each symbol's address. Its code is unloaded when nothing refers to it any more.
Library: TypeAlias = llvm.ResourceTracker


def compile_object(text: str, host: Host, machine: llvm.TargetMachine) -> bytes:
    """Compiles without optimising: the IR arrives simplified, so that would gain little."""
    with parsed(text) as module, host.generating_code():
        return bytes(machine.emit_object(module))


def _padding(name: bytes) -> str:
    """Assembly that shifts a library's code and constants. Each starts on a page of its own, so
    otherwise all would compete for the same few sets of the host's caches."""
    code, constants = (_LINE_BYTES * (byte % _STARTS) for byte in name[:2])
    text = f".text; .skip {code}; .section .rodata; .globl {_PAD}; {_PAD}: .skip {constants}"
    return "".join(f'module asm "{line}"\n' for line in text.split("; "))


class Jit:
    """A compiler with a disk cache. Machine code is stored under the digest of its IR, so that keys
    with the same IR share it. A second store maps keys to digests, which saves making the IR.
    """

    def __init__(self, disk: DiskCache, host: Host, patterns: tuple[str, ...]) -> None:
        """The patterns match the package's files that decide what IR a key stands for."""
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)  # half floats, for hosts that lack them
        self.host = host
        self._machine = self.host.machine()
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        self._objects = disk.section(repr(host).encode(), source_digest())
        self._digests = self._objects.section(source_digest(*patterns))
        self._serials = itertools.count()
        self._libraries = WeakValueDictionary[bytes, Library]()
        self.kept: dict[Hashable, Library] = {}  # for callers' code that is never to be unloaded

    def find(self, key: object, symbols: Sequence[str]) -> Library | None:
        """The library, if it needs no compiling. The key's repr must identify it."""
        name = self._digests.get(repr(key).encode())
        return self._load(name, symbols) if name else None

    def get(self, key: object, symbols: Sequence[str], make: Callable[[], str]) -> Library:
        if (library := self.find(key, symbols)) is not None:
            return library
        text = make()
        name = digest(text.encode())
        if (library := self._load(name, symbols)) is None:
            compiled = compile_object(_padding(name) + text, self.host, self._machine)
            self._objects.put(name, compiled)
            library = self._link(name, symbols, compiled)
        self._digests.put(repr(key).encode(), name)
        return library

    def _load(self, name: bytes, symbols: Sequence[str]) -> Library | None:
        library = self._libraries.get(name)
        if library is None and (compiled := self._objects.get(name)):
            return self._link(name, symbols, compiled)
        return library

    def _link(self, name: bytes, symbols: Sequence[str], compiled: bytes) -> Library:
        builder = llvm.JITLibraryBuilder().add_object_img(compiled).add_current_process()
        for symbol in (*symbols, _PAD):  # what is not exported or used is left out
            builder.export_symbol(symbol)
        library = self._libraries[name] = builder.link(self._linker, f"code{next(self._serials)}")
        return library


jit_for = cache(Jit)
