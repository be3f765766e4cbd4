"""A kernel's records in the disk cache, so that the next process begins where this one ended.

An image holds the digests of all the code that was read for it, and serves only where memory has
the same at the same distances from the kernel's entry.
"""

import marshal
from array import array
from typing import Any

import zstandard

from rukh.analysis.decode_cache import BLOCK_BYTES, CodeAddress
from rukh.cache import digest
from rukh.engine.cpu._native import ffi
from rukh.engine.cpu.handlers import Handlers
from rukh.engine.cpu.threaded import Stretch, ThreadedCode, column
from rukh.engine.kernel import Kernel
from rukh.engine.pointers import address_of

_RECORD_BYTES: int = ffi.sizeof("rukh_record")
_HANDLERS = ("handler", "fallback", "plain")
_OF_ONE_PROCESS: tuple[str, ...] = (*_HANDLERS, "target", "next_in_bucket", "note", "pc")
_OF_ONE_PROCESS += ("heat", "misses", "failures", "reached", "is_compiled")


def _fill(records: memoryview, name: str, values: Any) -> None:
    field = column(records, name)
    field[:] = array(field.format, values)


class Image:
    """One kernel's entry. Whoever saves or restores its records has its lock."""

    def __init__(self, kernel: Kernel, handlers: Handlers) -> None:
        self._entry, self._handlers = kernel.entry, handlers
        about = repr((kernel.identity, kernel.entry % BLOCK_BYTES, handlers.policy)).encode()
        self._key = digest(about, kernel.decoded.block_at(kernel.entry))

    def put(self, part: bytes, data: bytes) -> None:
        self._handlers.jit.by_key.put(part + self._key, zstandard.compress(data, 1))

    def get(self, part: bytes) -> bytes | None:
        data = self._handlers.jit.by_key.get(part + self._key)
        return data and zstandard.decompress(data)

    def pack(self, threaded: ThreadedCode, more: Any) -> bytes:
        """`more` is anything that `marshal` takes, which `restore` gives back."""
        numbers, stretches = dict[int, int](), []  # of handlers, by address
        for stretch in threaded.stretches:
            records = memoryview(bytearray(ffi.buffer(stretch.records)))
            offsets = array("q", (pc - self._entry for pc in column(records, "pc")))
            handlers = [*stretch.column("plain"), self._handlers.support["link"]]
            for index in stretch.noted:
                handlers[index] = self._handlers.support["uncompiled"]
            used = array("I", (numbers.setdefault(each, len(numbers)) for each in handlers))
            for name in _OF_ONE_PROCESS:
                _fill(records, name, [0] * len(handlers))
            targets = {n: (pc - self._entry, mode) for n, (pc, mode) in stretch.targets.items()}
            columns = bytes(records), bytes(offsets), bytes(used)
            stretches.append((*columns, targets, stretch.approximate, stretch.noted))
        blocks = threaded.kernel.decoded.blocks
        code = [(start - self._entry, digest(block)) for start, block in blocks.items()]
        names = [self._handlers.names[address] for address in numbers]
        return marshal.dumps((code, names, stretches, threaded.sites, more), 2)

    def restore(self, data: bytes, threaded: ThreadedCode) -> Any:
        """Gives None, and adds no records, if the code has changed or a handler has gone."""
        code, names, stretches, sites, more = marshal.loads(data)
        decoded = threaded.kernel.decoded
        before = dict(decoded.blocks)
        is_same = all(digest(decoded.block_at((self._entry + at) % 2**64)) == it for at, it in code)
        addresses = [*map(self._handlers.named, names)] if is_same else []
        if not is_same or None in addresses:
            decoded.blocks = before
            return None
        threaded.sites = sites
        threaded.add([self._stretch(n, addresses, *each) for n, each in enumerate(stretches)])
        return more

    def _stretch(
        self,
        number: int,
        addresses: list[Any],
        fields: bytes,
        offsets: bytes,
        used: bytes,
        targets: dict[int, tuple[int, int]],
        approximate: dict[int, tuple[str, ...]],
        noted: list[int],
    ) -> Stretch:
        native = ffi.new("rukh_record[]", len(fields) // _RECORD_BYTES)
        records, origin = memoryview(ffi.buffer(native)), address_of(native)
        records[:] = fields
        _fill(records, "pc", map(self._entry.__add__, array("q", offsets)))
        _fill(records, "target", range(origin, origin + len(fields), _RECORD_BYTES))
        handlers = array("Q", map(addresses.__getitem__, array("I", used)))
        for name in _HANDLERS:
            _fill(records, name, handlers)
        moved = {
            n: CodeAddress((self._entry + at) % 2**64, mode) for n, (at, mode) in targets.items()
        }
        return Stretch(number, native, moved, approximate, noted)
