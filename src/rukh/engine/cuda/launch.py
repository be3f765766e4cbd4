"""Turns a dispatch into launches on the card."""

import math
import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from rukh.engine._native import ffi
from rukh.engine.cuda.abi import ARGUMENTS, RECIPROCAL_BITS, WARP, Guess, Parameters, Request
from rukh.engine.cuda.graph import Untranslatable
from rukh.engine.cuda.kernel import CudaKernel, Loaded
from rukh.engine.cuda.lower.function import Translation
from rukh.engine.cuda.lower.start import Variant
from rukh.engine.cuda.mailbox import Seat
from rukh.engine.cuda.space import NO_WINDOW

_MOST_GROUPS = 2**31 - 1, 65535, 65535  # in one launch
_SOURCES, _WORDS = struct.Struct("<5I5QI"), struct.Struct("<16I")  # in the order of `rukh_source`
_MOST_COPIED_BYTES = 4 << 20  # of pinned memory that a kernel only reads, before each launch
_POINTER = struct.Struct("<Q")

Triple = tuple[int, ...]


class _Part(NamedTuple):
    """Workgroups of one shape. Those at the far edges of a grid may be smaller than the rest."""

    first: Triple
    groups: Triple
    shape: Triple


@lru_cache(maxsize=256)
def _parts(grid: Triple, group: Triple) -> list[_Part]:
    def along(items: int, size: int) -> list[Triple]:
        whole, rest = divmod(items, size)
        return [run for run in ((0, whole, size), (whole, 1, rest)) if run[1] and run[2]]

    choices = product(*map(along, grid[::-1], group[::-1]))
    return [_Part(*zip(*runs[::-1], strict=True)) for runs in choices]


def _batches(part: _Part, most: int) -> Iterator[tuple[Triple, Triple]]:
    """The first group and the number of them, for launches of at most so many, in order."""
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


class Launch:
    """One is made for every dispatch, so this has to be quick."""

    def __init__(self, kernel: CudaKernel, dispatch: Any) -> None:
        """Raises `Untranslatable` if the dispatch has to run on the CPU."""
        if dispatch.gws:
            raise Untranslatable("its launch is cooperative")
        self._kernel, self._dispatch, self._card = kernel, dispatch, kernel.space.memory.card
        lds_bytes = kernel.rounded_lds(dispatch.lds_bytes)
        fixed_lds = lds_bytes if lds_bytes == kernel.fixed_lds else 0
        parts = _parts(tuple(dispatch.grid), tuple(dispatch.group))
        loaded = [
            kernel.load(Variant.of(each.shape, kernel.wave_size, fixed_lds)) for each in parts
        ]
        self._shared_bytes = lds_bytes + (loaded[0].translation.shared_bytes if loaded else 0)
        if self._shared_bytes > self._card.shared_bytes:
            raise Untranslatable(
                f"it needs {self._shared_bytes:,} bytes of shared memory, "
                f"and the card has {self._card.shared_bytes:,}"
            )
        self._map = kernel.space.for_card()
        self._parameters = self._fill_in(lds_bytes)
        self._parts = list(zip(parts, loaded, map(self._tail, loaded), strict=True))

    def _arguments(self, address: int, size: int) -> bytes:
        data = self._kernel.space.read_some(address, size)
        if len(data) < size:
            raise Untranslatable("its arguments are not in mapped memory")
        return data

    def _user_scalars(self) -> list[int]:
        dispatch, kernel = self._dispatch, self._kernel
        pairs = dispatch.packet_address, dispatch.queue_address, dispatch.kernarg_address
        rest = dispatch.id, dispatch.scratch_address, dispatch.private_bytes + 3 & ~3
        sources = _WORDS.unpack(_SOURCES.pack(0, *dispatch.scratch_descriptor, *pairs, *rest))
        scalars = [sources[source] for source in kernel.user_sources]
        if dispatch.user_data:
            scalars[:16] = ffi.unpack(dispatch.user_data, 16)
        if count := kernel.native.preload_words:
            start, slot = kernel.native.preload_offset, kernel.native.preload_slot
            data = self._arguments(dispatch.kernarg_address + start, 4 * count)
            scalars[slot : slot + count] = memoryview(data).cast("I")
        return scalars

    def _fill_in(self, lds_bytes: int) -> Parameters:
        dispatch, kernel, scalars = self._dispatch, self._kernel, self._user_scalars()
        kernarg = dispatch.kernarg_address
        if (slot := kernel.kernarg_slot) is not None:
            kernarg = scalars[slot] | scalars[slot + 1] << 32
            if kernarg % 16:
                raise Untranslatable("its arguments are not aligned to 16 bytes")
        parameters = Parameters(
            kernarg=kernarg,
            packet=dispatch.packet_address,
            queue=dispatch.queue_address,
            entry=kernel.entry,
            map=self._map.table.pointer,
            mappings=len(self._map.mappings) + 1,
            lds_bytes=lds_bytes,
        )
        parameters.user_scalars[:] = scalars
        if wave_bytes := dispatch.scratch_wave_bytes:
            parameters.scratch, parameters.card_scratch = dispatch.scratch_address, self._scratch()
            parameters.scratch_wave_bytes = wave_bytes
            parameters.scratch_lane_bytes = wave_bytes // kernel.wave_size & ~3
        return parameters

    def _scratch(self) -> int:
        dispatch = self._dispatch
        address, size = (
            dispatch.scratch_address,
            dispatch.scratch_waves * dispatch.scratch_wave_bytes,
        )
        found = self._map.find(address)
        if found and found.allows(Request.STORE) and not address % 4:
            offset = address - found.start
            if offset + size <= found.size:
                return int(found.pointer + offset)
        raise Untranslatable("its queue's scratch is not in one mapping that the card can reach")

    def _tail(self, loaded: Loaded) -> bytes:
        """The arguments and the windows."""
        translation = loaded.translation
        arguments = self._arguments(self._parameters.kernarg, translation.argument_bytes)
        known = bytes(self._parameters) + arguments
        return arguments + b"".join(
            [self._window(guess, known, translation) for guess in translation.guesses]
        )

    def _window(self, guess: Guess, known: bytes, translation: Translation) -> bytes:
        for root in guess.roots:
            if found := self._map.find(*_POINTER.unpack_from(known, root)):
                if found.allows(guess.request):
                    return found.window
                is_input = guess.request is Request.LOAD and not translation.communicates
                if is_input and found.size <= _MOST_COPIED_BYTES:
                    return self._kernel.space.window_on_copy(found)
                if root >= ARGUMENTS and found.is_writable:
                    # The host would have to serve each access, which is slower than its own engine.
                    raise Untranslatable(
                        "it does atomics on the host's memory"
                        if found.pointer
                        else "it uses memory that the program has pinned"
                    )
        return NO_WINDOW

    def run(self, seat: Seat) -> None:
        """Returns once no wave is running."""
        scratch_waves, parameters = self._dispatch.scratch_waves, self._parameters
        parameters.control, parameters.mailbox = seat.control, seat.mailbox_address
        for part, loaded, tail in self._parts:
            parameters.items, parameters.shape[:] = math.prod(part.shape), part.shape[:2]
            parameters.reciprocals[:] = [-(-(1 << RECIPROCAL_BITS) // n) for n in part.shape[:2]]
            waves = -(-parameters.items // self._kernel.wave_size)
            most = max(scratch_waves // waves, 1) if scratch_waves else 2**64
            for parameters.first_group[:], groups in _batches(part, most):
                if seat.is_stopped:
                    break
                shape = groups, waves * WARP, self._shared_bytes
                self._card.launch(loaded.function, *shape, seat.stream, bytes(parameters) + tail)
        self._card.wait(seat.stream)
