"""Runs several recordings of one process as that did: through one queue, in one address space."""

import mmap
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from rukh.hsa import Runtime
from rukh.hsa.queue import IN_ORDER, WRITE_INDEX
from rukh.hsa.signal import Condition
from rukh.kfd import aql
from rukh.kfd.abi import PAGE_BYTES
from rukh.memory.ranges import RangeMap
from rukh.memory.space import Permission
from rukh.replay import Recording
from rukh.replay.description import Mapping
from rukh.replay.image import sparse
from rukh.replay.pages import Bytes, Pages
from rukh.settings import Settings
from rukh.vgpu import Machine

_PACKET = struct.Struct("<2H3H2x3I2I2Q8xQ")
_RING_PACKETS = 1024


class Memory:
    """The recorded mappings, as they were before the first dispatch."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._arrays = RangeMap[tuple[Mapping, Bytes]]()
        for mapping in {it for each in recordings for it in each.description.mappings}:
            self._arrays.add(mapping.address, mapping.size, (mapping, sparse(mapping.size)))
        for recording in reversed(recordings):
            kernel = recording.description.kernel
            self._put(Pages.of([(kernel.address, recording.description.descriptor)]))
            self._put(recording.code)
            self._put(recording.reads)

    def _put(self, pages: Pages) -> None:
        for mapping, array in self._arrays:
            numbers = (pages.addresses - np.uint64(mapping.address)) // PAGE_BYTES
            inside = np.flatnonzero(numbers < mapping.size // PAGE_BYTES)
            if len(inside):
                rows = slice(inside[0], inside[-1] + 1)
                part = Pages(pages.addresses[rows], pages.masks[rows], pages.data[rows])
                part.put(array.reshape(-1, PAGE_BYTES), numbers[rows].astype(np.intp))

    def write(self, address: int, data: Bytes) -> None:
        found = self._arrays.find(address, data.nbytes)
        assert found is not None
        found[1][address - found[0].address :][: data.nbytes] = data.view(np.uint8).ravel()

    def __iter__(self) -> Iterator[tuple[Mapping, Bytes]]:
        return iter(self._arrays)


class Stage(ExitStack):
    """The arguments stay in the host's memory, as HIP has them. All else is VRAM."""

    def __init__(self, recordings: Sequence[Recording], memory: Memory, engine: str) -> None:
        super().__init__()
        self._recordings, self._kept = recordings, list[object]()
        settings = Settings.from_environment().running_on(engine, "exact")
        machine = self.enter_context(Machine(recordings[0].gpu, settings))
        self.callback(self._kept.clear)
        client = self._client = machine.connect()
        runtime = self.enter_context(Runtime(client, {}))
        (device,), arguments = client.process.devices.values(), recordings[0].description.dispatch
        self.space, self._engine = device.space, machine.parts.engine
        for mapping, _ in memory:
            has_arguments = 0 <= arguments.kernarg_address - mapping.address < mapping.size
            self._map(mapping, is_vram=not has_arguments)
        self.fill(memory)
        self.space.names |= {it.description.kernel.address: it.symbol for it in recordings}
        self._signal = runtime.signals.create(0)
        self._queue = runtime.create_queue(runtime.gpus[0], _RING_PACKETS, self._fail)
        self.callback(self._queue.destroy)
        self._failure: object = None
        self._packets = b"".join(map(self._packet, recordings))

    def _map(self, mapping: Mapping, is_vram: bool) -> None:
        pages = np.frombuffer(mmap.mmap(-1, mapping.size), np.uint8)
        place = mapping.address, mapping.size, pages.ctypes.data
        self._kept.append(
            (pages, is_vram and self._engine.back_vram(pages.ctypes.data, mapping.size))
        )
        self.space.map(*place, Permission(mapping.permission) | Permission.WRITE)

    def fill(self, memory: Memory) -> None:
        for mapping, contents in memory:
            for start in range(0, mapping.size, step := 4 << 20):
                self.space.write(mapping.address + start, contents[start : start + step].tobytes())

    def _packet(self, recording: Recording) -> bytes:
        dispatch = recording.description.dispatch
        header = aql.HSA_PACKET_TYPE_KERNEL_DISPATCH | IN_ORDER
        shape = *dispatch.group, *dispatch.grid, dispatch.private_bytes, dispatch.lds_bytes
        pointers = recording.description.kernel.address, dispatch.kernarg_address
        signal = self._signal.handle if recording is self._recordings[-1] else 0
        return _PACKET.pack(header, 3, *shape, *pointers, signal)

    def _fail(self, _: object, failure: object) -> None:
        self._failure = failure
        self._signal.wake()

    def launch(self) -> None:
        """Writes all the packets, and only then rings the doorbell."""
        self._signal.add(1)
        queue, first = self._queue, self._queue.indices()[1]
        at = first % queue.size * _PACKET.size
        before_wrap = queue.size * _PACKET.size - at
        self._client.write(queue.ring + at, self._packets[:before_wrap])
        self._client.write(queue.ring, self._packets[before_wrap:])
        self._client.add64(queue.address + WRITE_INDEX, len(self._recordings))
        self._client.store64(queue.doorbell, first + len(self._recordings) - 1)

    def wait(self) -> None:
        if not self._signal.wait(Condition.EQ, 0, give_up=lambda: self._failure is not None):
            raise RuntimeError(self._failure)

    def fallbacks(self) -> set[str]:
        """The reasons for which any kernel has run on the CPU."""
        target = self._recordings[0].description.target
        addresses = {each.description.kernel.address for each in self._recordings}
        return {self.space.prepare(target, address).fallback for address in addresses} - {""}
