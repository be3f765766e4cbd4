"""Turns a dispatch into launches on the card."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from rukh.engine._native import ffi, lib
from rukh.engine.cuda.abi import ARGUMENTS, RECIPROCAL_BITS, WARP, Guess, Parameters, Window
from rukh.engine.cuda.graph import Untranslatable
from rukh.engine.cuda.kernel import CudaKernel, Loaded
from rukh.engine.cuda.lower.start import Variant, kernarg_slot
from rukh.engine.cuda.mailbox import Seat
from rukh.engine.cuda.space import Map, find
from rukh.engine.space import Permission

_MOST_GROUPS = 2**31 - 1, 65535, 65535  # in one launch

Triple = tuple[int, ...]


class _Part(NamedTuple):
    """Workgroups of one shape. Those at the far edges of a grid may be smaller than the rest."""

    first: Triple
    groups: Triple
    shape: Triple


def _parts(grid: Triple, group: Triple) -> Iterator[_Part]:
    def along(items: int, size: int) -> list[Triple]:
        whole, rest = divmod(items, size)
        return [run for run in ((0, whole, size), (whole, 1, rest)) if run[1] and run[2]]

    for runs in product(*map(along, grid[::-1], group[::-1])):
        yield _Part(*zip(*runs[::-1], strict=True))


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
    def __init__(self, kernel: CudaKernel, dispatch: Any) -> None:
        """Raises `Untranslatable` if the dispatch has to run on the CPU."""
        if dispatch.gws:
            raise Untranslatable("its launch is cooperative")
        self._kernel, self._dispatch, self._card = kernel, dispatch, kernel.space.memory.card
        self._lds_bytes = kernel.rounded_lds(dispatch.lds_bytes)
        fixed_lds = kernel.fixed_lds if self._lds_bytes == kernel.fixed_lds else 0
        self._parts = [
            (part, kernel.load(Variant.of(part.shape, kernel.wave_size, fixed_lds)))
            for part in _parts(tuple(dispatch.grid), tuple(dispatch.group))
        ]
        self._map: Map = kernel.space.for_card()
        self._parameters = self._fill_in()
        self._tails = [self._tail(loaded) for _, loaded in self._parts]
        extra = max((loaded.translation.shared_bytes for _, loaded in self._parts), default=0)
        self._shared_bytes = self._parameters.lds_bytes + extra
        if self._shared_bytes > self._card.shared_bytes:
            raise Untranslatable(
                f"it needs {self._shared_bytes:,} bytes of shared memory, "
                f"and the card has {self._card.shared_bytes:,}"
            )

    def _user_scalars(self) -> list[int]:
        dispatch, native = self._dispatch, self._kernel.native
        pairs = dispatch.packet_address, dispatch.queue_address, dispatch.kernarg_address
        pairs += dispatch.id, dispatch.scratch_address
        words = [
            *dispatch.scratch_descriptor,
            *(x >> n & 0xFFFFFFFF for x in pairs for n in (0, 32)),
        ]
        sources = dict(enumerate(words, lib.RUKH_FROM_DESCRIPTOR_0))
        sources[lib.RUKH_FROM_PRIVATE_BYTES] = dispatch.private_bytes + 3 & ~3
        scalars = [sources.get(source, 0) for source in native.user_sources]
        if dispatch.user_data:
            scalars[:16] = ffi.unpack(dispatch.user_data, 16)
        if size := 4 * native.preload_words:
            data = self._kernel.space.read_some(
                dispatch.kernarg_address + native.preload_offset, size
            )
            if len(data) < size:
                raise Untranslatable("its arguments are not in mapped memory")
            scalars[native.preload_slot : native.preload_slot + size // 4] = memoryview(data).cast(
                "I"
            )
        return scalars

    def _fill_in(self) -> Parameters:
        dispatch, kernel, scalars = self._dispatch, self._kernel, self._user_scalars()
        slot = kernarg_slot(kernel.native)
        kernarg = (
            dispatch.kernarg_address if slot is None else scalars[slot] | scalars[slot + 1] << 32
        )
        if slot is not None and kernarg % 16:
            raise Untranslatable("its arguments are not aligned to 16 bytes")
        parameters = Parameters(
            kernarg=kernarg,
            packet=dispatch.packet_address,
            queue=dispatch.queue_address,
            entry=kernel.entry,
            scratch=dispatch.scratch_address,
            map=self._map.table.pointer,
            mappings=len(self._map.mappings) + 1,
            lds_bytes=self._lds_bytes,
            scratch_wave_bytes=dispatch.scratch_wave_bytes,
            user_scalars=tuple(scalars),
        )
        if dispatch.scratch_wave_bytes:
            found = find(self._map.mappings, dispatch.scratch_address)
            offset = dispatch.scratch_address - found.start if found else 0
            size = dispatch.scratch_waves * dispatch.scratch_wave_bytes
            is_usable = (
                found and Permission.WRITE in found.permission and offset + size <= found.size
            )
            if not (found and is_usable and found.window().pointer) or offset % 4:
                raise Untranslatable(
                    "its queue's scratch is not in one mapping that the card can reach"
                )
            parameters.card_scratch = found.window().pointer + offset
            parameters.scratch_lane_bytes = dispatch.scratch_wave_bytes // kernel.wave_size & ~3
        return parameters

    def _tail(self, loaded: Loaded) -> bytes:
        """The arguments and the windows."""
        size = loaded.translation.argument_bytes
        arguments = self._kernel.space.read_some(self._parameters.kernarg, size)
        if len(arguments) < size:
            raise Untranslatable("its arguments are not in mapped memory")
        known = bytes(self._parameters) + arguments
        return arguments + b"".join(
            self._window(each, known) for each in loaded.translation.guesses
        )

    def _window(self, guess: Guess, known: bytes) -> bytes:
        for root in guess.roots:
            if found := find(self._map.mappings, int.from_bytes(known[root : root + 8], "little")):
                window = found.window()
                if window.requests >> guess.request & 1:
                    return bytes(window)
                if root >= ARGUMENTS and Permission.WRITE in found.permission:
                    # The host would have to serve each access, which is slower than its own engine.
                    raise Untranslatable(
                        "it does atomics on the host's memory"
                        if window.requests
                        else "it uses memory that the program has pinned"
                    )
        return bytes(Window())

    def run(self, seat: Seat) -> None:
        """Returns once no wave is running."""
        dispatch, parameters = self._dispatch, self._parameters
        parameters.control, parameters.mailbox = seat.control, seat.mailbox_address
        for (part, loaded), tail in zip(self._parts, self._tails, strict=True):
            parameters.items, parameters.shape = math.prod(part.shape), part.shape[:2]
            parameters.reciprocals = tuple(-(-(1 << RECIPROCAL_BITS) // n) for n in part.shape[:2])
            waves = -(-parameters.items // self._kernel.wave_size)
            most = max(dispatch.scratch_waves // waves, 1) if dispatch.scratch_waves else 2**64
            for parameters.first_group, groups in _batches(part, most):
                if seat.is_stopped:
                    break
                shape = groups, waves * WARP, self._shared_bytes
                self._card.launch(loaded.function, *shape, seat.stream, bytes(parameters) + tail)
        self._card.wait(seat.stream)
