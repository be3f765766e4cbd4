"""Turns a dispatch into launches on the card."""

import math
import struct
from collections.abc import Iterator
from itertools import product
from operator import le
from typing import Any, NamedTuple

from rukh.analysis.graph import Untranslatable
from rukh.engine._native import ffi
from rukh.engine.cuda.abi import ARGUMENTS, RECIPROCAL_BITS, WARP, Parameters, Request, Speculation
from rukh.engine.cuda.kernel import CudaKernel, Loaded
from rukh.engine.cuda.lower.function import Translation
from rukh.engine.cuda.lower.start import Variant
from rukh.engine.cuda.mailbox import LaunchSlot
from rukh.engine.cuda.space import NO_ENTRY

_MOST_GROUPS = 2**31 - 1, 65535, 65535  # in one launch
_SOURCES, _WORDS = struct.Struct("<5I5QI"), struct.Struct("<16I")  # in the order of `rukh_source`
_MOST_COPIED_BYTES = 4 << 20  # of pinned memory that a kernel only reads, before each launch
_POINTER, _SCALARS = struct.Struct("<Q"), struct.Struct("<32I")

Triple = tuple[int, ...]


class _Part(NamedTuple):
    """Workgroups of one shape. Those at the far edges of a grid may be smaller than the rest."""

    first: Triple
    groups: Triple
    shape: Triple


def _parts(grid: Triple, group: Triple) -> list[_Part]:
    def along(items: int, size: int) -> list[Triple]:
        whole, rest = divmod(items, size)
        return [run for run in ((0, whole, size), (whole, 1, rest)) if run[1] and run[2]]

    choices = product(*map(along, grid[::-1], group[::-1]))
    return [_Part(*zip(*runs[::-1], strict=True)) for runs in choices]


def _batches(part: _Part, most: int) -> Iterator[tuple[Triple, Triple]]:
    """The first group and the number of them, for launches of at most so many, in order."""
    if math.prod(part.groups) <= most and all(map(le, part.groups, _MOST_GROUPS)):
        yield part.first, part.groups
        return
    steps = []
    for count, limit in zip(part.groups, _MOST_GROUPS, strict=True):
        steps.append(min(count, limit, most))
        most = most // count if steps[-1] == count else 1
    (wide, high, deep), (x0, y0, z0) = part.groups, part.first
    for z in range(0, deep, steps[2]):
        for y in range(0, high, steps[1]):
            for x in range(0, wide, steps[0]):
                left = wide - x, high - y, deep - z
                yield (x0 + x, y0 + y, z0 + z), tuple(map(min, steps, left))


class _Piece(NamedTuple):
    """A part, ready to launch but for what differs between dispatches."""

    part: _Part
    loaded: Loaded
    parameters: Parameters
    threads: int
    shared_bytes: int
    most_groups: int  # that can have scratch at once


class _Last(NamedTuple):
    key: object  # all that the pieces depend on
    pieces: list[_Piece]
    arguments: bytes | None  # for which the tails hold
    tails: list[bytes]


class Launch:
    """One is made for every dispatch while the card stands idle, so this has to be quick. What the
    kernel's last dispatch worked out is used again where it can be."""

    def __init__(self, kernel: CudaKernel, dispatch: Any) -> None:
        """Raises `Untranslatable` if the dispatch has to run on the CPU."""
        if dispatch.gws:
            raise Untranslatable("its launch is cooperative")
        self._kernel, self._dispatch, self._card = kernel, dispatch, kernel.space.memory.card
        self._map, self._scalars = kernel.space.for_card(), self._user_scalars()
        self._kernarg: int = dispatch.kernarg_address
        if (slot := kernel.kernarg_slot) is not None:
            (self._kernarg,) = _POINTER.unpack_from(self._scalars, 4 * slot)
            if self._kernarg % 16:
                raise Untranslatable("its arguments are not aligned to 16 bytes")
        scratch = dispatch.scratch_address, dispatch.scratch_wave_bytes, dispatch.scratch_waves
        shape = tuple(dispatch.grid), tuple(dispatch.group), dispatch.lds_bytes
        holder = self._map.mappings.find(self._kernarg)
        key = shape, scratch, dispatch.queue_address, self._map.version, holder and holder.start
        last = kernel.last_launch
        if not last or last.key != key:
            last = _Last(key, self._prepare(*shape), None, [])
        self._pieces, self._has_copies = last.pieces, False
        size = self._pieces[0].loaded.translation.argument_bytes if self._pieces else 0
        if (arguments := self._arguments(self._kernarg, size)) != last.arguments:
            last = last._replace(tails=[self._tail(each, arguments) for each in self._pieces])
        self._tails = last.tails
        kernel.last_launch = _Last(
            key, self._pieces, None if self._has_copies else arguments, self._tails
        )

    def _prepare(self, grid: Triple, group: Triple, lds_bytes: int) -> list[_Piece]:
        kernel, dispatch, pieces = self._kernel, self._dispatch, []
        lds_bytes = kernel.rounded_lds(lds_bytes)
        fixed_lds = lds_bytes if lds_bytes == kernel.fixed_lds else 0
        for part in _parts(grid, group):
            loaded = kernel.load(Variant.of(part.shape, kernel.wave_size, fixed_lds))
            shared_bytes = lds_bytes + loaded.translation.shared_bytes
            if shared_bytes > self._card.shared_bytes:
                raise Untranslatable(
                    f"it needs {shared_bytes:,} bytes of shared memory, "
                    f"and the card has {self._card.shared_bytes:,}"
                )
            parameters = self._fill_in(part.shape, lds_bytes)
            waves = -(-parameters.items // kernel.wave_size)
            most = max(dispatch.scratch_waves // waves, 1) if dispatch.scratch_waves else 2**64
            pieces.append(_Piece(part, loaded, parameters, waves * WARP, shared_bytes, most))
        return pieces

    def _arguments(self, address: int, size: int) -> bytes:
        data = self._kernel.space.read_some(address, size)
        if len(data) < size:
            raise Untranslatable("its arguments are not in mapped memory")
        return data

    def _user_scalars(self) -> bytearray:
        dispatch, kernel = self._dispatch, self._kernel
        pairs = dispatch.packet_address, dispatch.queue_address, dispatch.kernarg_address
        rest = dispatch.id, dispatch.scratch_address, dispatch.private_bytes + 3 & ~3
        sources = _WORDS.unpack(_SOURCES.pack(0, *dispatch.scratch_descriptor, *pairs, *rest))
        scalars = bytearray(_SCALARS.pack(*kernel.pick_user_scalars(sources)))
        if dispatch.user_data:
            scalars[: _WORDS.size] = ffi.buffer(dispatch.user_data, _WORDS.size)
        if size := 4 * kernel.native.preload_words:
            start, at = kernel.native.preload_offset, 4 * kernel.native.preload_slot
            scalars[at : at + size] = self._arguments(dispatch.kernarg_address + start, size)
        return scalars

    def _fill_in(self, shape: Triple, lds_bytes: int) -> Parameters:
        dispatch, kernel = self._dispatch, self._kernel
        parameters = Parameters(
            kernarg=self._kernarg,
            packet=dispatch.packet_address,
            queue=dispatch.queue_address,
            doorbell=dispatch.doorbell,
            entry=kernel.entry,
            map=self._map.table.pointer,
            mappings=len(self._map.mappings) + 1,
            lds_bytes=lds_bytes,
            items=math.prod(shape),
            shape=shape[:2],
            reciprocals=tuple(-(-(1 << RECIPROCAL_BITS) // n) for n in shape[:2]),
        )
        if wave_bytes := dispatch.scratch_wave_bytes:
            parameters.scratch, parameters.card_scratch = dispatch.scratch_address, self._scratch()
            parameters.scratch_wave_bytes = wave_bytes
            parameters.scratch_lane_bytes = wave_bytes // kernel.wave_size & ~3
        return parameters

    def _scratch(self) -> int:
        dispatch = self._dispatch
        address = dispatch.scratch_address
        size = dispatch.scratch_waves * dispatch.scratch_wave_bytes
        found = self._map.mappings.find(address, max(size, 1))
        if found and found.allows(Request.STORE) and not address % 4:
            return int(found.pointer + address - found.start)
        raise Untranslatable("its queue's scratch is not in one mapping that the card can reach")

    def _tail(self, piece: _Piece, arguments: bytes) -> bytes:
        """The arguments and the TLB entries."""
        translation, known = piece.loaded.translation, bytes(piece.parameters) + arguments
        return arguments + b"".join(
            [self._entry(each, known, translation) for each in translation.speculations]
        )

    def _entry(self, speculation: Speculation, known: bytes, translation: Translation) -> bytes:
        for root in speculation.roots:
            if found := self._map.mappings.find(*_POINTER.unpack_from(known, root)):
                if found.allows(speculation.request):
                    return found.entry
                is_input = speculation.request is Request.LOAD and not translation.communicates
                if is_input and found.size <= _MOST_COPIED_BYTES:
                    self._has_copies = True  # which every dispatch must renew
                    return self._kernel.space.entry_for_copy(found)
                if root >= ARGUMENTS and found.is_writable:
                    # The host would have to serve each access, which is slower than its own engine.
                    raise Untranslatable(
                        "it does atomics on the host's memory"
                        if found.pointer
                        else "it uses memory that the program has pinned"
                    )
        return NO_ENTRY

    def run(self, launch_slot: LaunchSlot) -> None:
        """Returns once no wave is running."""
        for piece, tail in zip(self._pieces, self._tails, strict=True):
            parameters = Parameters.from_buffer_copy(piece.parameters)
            parameters.kernarg, parameters.packet = self._kernarg, self._dispatch.packet_address
            parameters.control = launch_slot.control
            parameters.mailbox = launch_slot.mailbox_address
            memoryview(parameters.user_scalars).cast("B")[:] = self._scalars
            for parameters.first_group[:], groups in _batches(piece.part, piece.most_groups):
                if launch_slot.is_stopped:
                    break
                given = bytes(parameters) + tail
                shape = groups, piece.threads, piece.shared_bytes
                self._card.launch(piece.loaded.function, *shape, launch_slot.stream, given)
        self._card.wait(launch_slot.stream)
