"""Compiles LLVM IR for this host, and keeps the machine code loaded and on disk."""

import ctypes
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import llvmlite.binding as llvm

from rukh.cache import DiskCache, digest
from rukh.llvm.backend import parsed, source_digest
from rukh.llvm.host import Host

_LINE_BYTES, _STARTS = 64, 56
# Gives each symbol's address. Its code is unloaded when nothing refers to it any more.
Library: TypeAlias = llvm.ResourceTracker


class ObjectCode(NamedTuple):
    name: bytes  # the digest of its IR, or empty if it has no padding
    data: bytes


def compile_object(text: str, host: Host, machine: llvm.TargetMachine) -> bytes:
    """Compiles without optimising: the IR arrives simplified, so that would gain little."""
    with parsed(text) as module, host.generating_code():
        return bytes(machine.emit_object(module))


def _pad(name: bytes) -> str:
    return f"padding_{name.hex()}"


def _padding(name: bytes) -> str:
    """Assembly that shifts a library's code and constants. Each starts on a page of its own, so
    otherwise all would compete for the same few sets of the host's caches."""
    code, constants = (_LINE_BYTES * (byte % _STARTS) for byte in name[:2])
    pad = _pad(name)
    text = f".text; .skip {code}; .section .rodata; .globl {pad}; {pad}: .skip {constants}"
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
        self.by_key = self._objects.section(source_digest(*patterns))  # for what those decide
        self._serials = itertools.count()

    def known(self, key: object) -> bytes | None:
        """The name of the code that has been made for a key, whose repr must identify it."""
        return self.by_key.get(repr(key).encode())

    def compile(self, text: str, key: object = None) -> ObjectCode:
        name = digest(text.encode())
        if (code := self.stored(name)) is None:
            code = ObjectCode(name, compile_object(_padding(name) + text, self.host, self._machine))
            self._objects.put(*code)
        if key is not None:
            self.by_key.put(repr(key).encode(), name)
        return code

    def stored(self, name: bytes) -> ObjectCode | None:
        data = self._objects.get(name)
        return ObjectCode(name, data) if data else None

    def link(
        self,
        objects: Sequence[ObjectCode],
        exports: Iterable[str],
        imports: Mapping[str, int] | None = None,
    ) -> Library:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for each in objects:
            builder.add_object_img(each.data)
        # What is not exported or used is left out.
        for symbol in (*exports, *(_pad(each.name) for each in objects if each.name)):
            builder.export_symbol(symbol)
        for symbol, address in (imports or {}).items():
            builder.import_symbol(symbol, address)
        return builder.link(self._linker, f"code{next(self._serials)}")
