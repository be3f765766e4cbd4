"""Learns which bytes a running dispatch reads and writes. `native/capture.c` keeps them."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rukh.analysis.decode_cache import DecodedInstruction
from rukh.analysis.stages import in_order
from rukh.checks.shadow_registers import lanes_of
from rukh.engine.kernel import Kernel
from rukh.engine.pointers import address_of, owned
from rukh.ir.block import Access, Action, IrBlock, Show, Space
from rukh.ir.ops import Node, Op, Type, intern
from rukh.ir.simplify import build
from rukh.ir.values import U32, U64, words
from rukh.isa.operands import Form
from rukh.llvm.backend import source_digest
from rukh.replay._native import ffi, lib
from rukh.replay.pages import Pages
from rukh.replay.recording import CHANGE


def _updated(access: Access, old: list[Node]) -> list[Node]:
    """The words that an atomic leaves in memory."""
    assert access.update is not None
    arguments, values = [*old, *access.data], dict[Node, Node]()
    for node in in_order([access.update], set()):
        args = tuple(values[arg] for arg in node.args)
        if node.op is Op.ARGUMENT:
            values[node] = arguments[node.number]
        elif args and node.attr is None:
            values[node] = build(node.op, node.type, *args)
        else:
            values[node] = intern(node.op, node.type, args, node.attr)
    new = values[access.update]
    return [word.node for word in words(U64(new) if new.type is Type.I64 else U32(new))]


def _values_moved(access: Access) -> tuple[Node, ...]:
    if access.action is Action.STORE:
        return access.data
    varying = access.place.per_lane
    loaded = [Node(Op.RESULT, Type.I32, (), (access, n), varying) for n in range(access.words)]
    return tuple(loaded if access.is_load else loaded + _updated(access, loaded))


class _ShowsValues:
    """A `rukh.engine.protocols.KernelObserver`, for kernels that may be recorded."""

    audience, sees_instructions, is_on_demand = 1, False, False

    @cached_property
    def instrumentation(self) -> bytes:
        return source_digest("replay/capture.py", "checks/shadow_registers.py")

    @property
    def identity(self) -> bytes:
        return self.instrumentation

    def instrument(self, ir: IrBlock, form: Form) -> None:
        for texture in ir.textures:
            texture.is_shown = True
        for access in ir.accesses:
            if access.place.space is Space.GLOBAL and access.place.mask.constant != 0:
                shown = replace(access, data=_values_moved(access))
                show = Show(shown, lanes_of(ir, access), is_after=True)
                ir.effects.insert(ir.effects.index(access) + 1, show)

    def note(self, inst: DecodedInstruction, kernel: Kernel) -> bytes:
        return bytes(ffi.sizeof("rukh_heading"))


CAPTURED = _ShowsValues()
HANDLERS = address_of(ffi.addressof(lib, "capture_observer"))


class Capture:
    """One dispatch's. Only that may use it until it has ended."""

    def __init__(self, most_bytes: int) -> None:
        self._native = owned(lib.rukh_capture_new(), lib.rukh_capture_free)
        self._native.most_bytes = most_bytes
        self.label = ffi.cast("void *", self._native)

    @property
    def has_begun(self) -> bool:
        return bool(self._native.has_begun)

    @property
    def is_full(self) -> bool:
        return bool(self._native.is_full)

    def note_read(self, address: int, data: bytes) -> None:
        """For what the dispatch reads with no instruction."""
        lib.rukh_capture_read(self._native, address, data, len(data))

    def pages(self, of_written: bool) -> Pages:
        native = self._native
        addresses = np.zeros(native.written_pages if of_written else native.read_pages, np.uint64)
        listed = ffi.from_buffer("uint64_t[]", addresses)
        lib.rukh_capture_addresses(native, of_written, listed)
        addresses.sort()
        pages = Pages.blank(addresses)
        masks, data = (ffi.from_buffer("uint8_t[]", each) for each in (pages.masks, pages.data))
        lib.rukh_capture_pages(native, of_written, listed, len(addresses), masks, data)
        return pages

    def changes(self) -> NDArray[np.void]:
        size = self._native.change_count * CHANGE.itemsize
        return np.frombuffer(ffi.buffer(self._native.changes, size)[:], CHANGE)
