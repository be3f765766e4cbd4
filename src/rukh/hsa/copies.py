"""Copies and fills, by a GPU's copy engines, by kernels or by the host."""

import itertools
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from rukh.codeobj.code_object import CodeObject
from rukh.hsa import blit, sdma
from rukh.hsa.agent import Agent, GpuAgent
from rukh.hsa.blit import Blit, BlitQueue
from rukh.hsa.clock import Clocks, system_time
from rukh.hsa.loader import Executable
from rukh.hsa.memory import Allocation
from rukh.hsa.queue import Queue, QueueResources
from rukh.hsa.sdma import Box, Ring
from rukh.hsa.signal import COPY_END, COPY_START, Condition, Signal, Stamps
from rukh.hsa.status import HsaError, Status, driver_call, require
from rukh.hsa.virtual_memory import Access, VirtualMemory
from rukh.kfd import aql

_HOST_PIECE_BYTES = 1 << 20
_ADDRESS_LIMIT = 1 << 64
# The runtime's own copies must not queue behind a program's, which may wait on anything.
_OWN_RING = -1
_FASTEST_FROM_HOST, _FASTEST_TO_HOST = 0b1, 0b110  # masks of engines, as ROCr has them
_BLIT_PACKETS = 1024
_DISPATCH_STAMPS = aql.amd_signal_t.start_ts.offset, aql.amd_signal_t.end_ts.offset


def engine_count(gpu: GpuAgent) -> int:
    return gpu.node.number("num_sdma_engines") + gpu.node.number("num_sdma_xgmi_engines")


def _copier(target: Agent, source: Agent) -> GpuAgent | None:
    return next((agent for agent in (source, target) if isinstance(agent, GpuAgent)), None)


def _engines(gpu: GpuAgent, target: Agent) -> range:
    """On gfx90a the first engine may write only the GPU's own memory."""
    return range(1 if gpu.name == "gfx90a" and target is not gpu else 0, engine_count(gpu))


def _engines_owner(target: Agent, source: Agent) -> GpuAgent:
    if gpu := _copier(target, source):
        return gpu
    raise HsaError("a CPU has no copy engines")


def preferred_engines(target: Agent, source: Agent) -> int:
    """A mask of the engines that make such a copy fastest, or 0 if all are alike."""
    gpu = _engines_owner(target, source)
    if not gpu.target.has_preferred_sdma_engines:
        return 0
    if source is not gpu:
        return _FASTEST_FROM_HOST
    if not isinstance(target, GpuAgent):
        return _FASTEST_TO_HOST
    links = (link for link in gpu.node.io_links if link["node_to"] == target.node_id)
    mask = next(links, {}).get("recommended_sdma_engine_id_mask", 0)
    return mask if mask.bit_count() == 1 else 0


class _Side(NamedTuple):
    """One end of a synchronous copy, and who can reach it."""

    address: int
    host: int | None  # the host's address of it
    gpus: list[GpuAgent]
    allocation: Allocation | None = None
    is_virtual: bool = False  # mapped by the virtual memory API

    def admits(self, gpu: GpuAgent) -> bool:
        return bool(self.host or self.allocation) or gpu in self.gpus


@dataclass(eq=False)
class Copies:
    """An asynchronous copy starts once all of `after` are zero, and takes one from `done`."""

    _shared: QueueResources
    _virtual: VirtualMemory
    _clocks: Clocks
    _fault_of: Callable[[GpuAgent], object]
    _load: Callable[[GpuAgent, CodeObject], Executable]
    _create_queue: Callable[[GpuAgent, int], Queue]

    def __post_init__(self) -> None:
        self.profiling = False
        self.on_blit: Callable[[GpuAgent, Blit], object] | None = None
        shared = self._shared
        self._client, self._memory, self._signals = shared.client, shared.memory, shared.signals
        self._lock = threading.Lock()
        self._refused: set[tuple[GpuAgent, int]] = set()  # the rings that kernels stand in for
        self._rings: dict[tuple[GpuAgent, int], Ring] = {}
        self._kernels: dict[GpuAgent, Executable] = {}
        self._blit_queues: dict[tuple[GpuAgent, int], BlitQueue] = {}
        self._threads: set[threading.Thread] = set()
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join()

    def start(
        self,
        target: tuple[int, Agent],
        source: tuple[int, Agent],
        size: int,
        after: Sequence[Signal],
        done: Signal,
        engine_mask: int | None = None,
        force_engine: bool = False,
    ) -> None:
        """Each side is an address and the agent whose memory it is. An empty copy does nothing,
        even to `done`."""
        if not size:
            return
        require(max(target[0], source[0]) + size < _ADDRESS_LIMIT, "a copy is too long")
        gpu = _copier(target[1], source[1])
        if gpu is None:
            require(engine_mask is None, "a CPU has no copy engines")
            return self._start_on_host(target[0], source[0], size, after, done)
        if engine_mask is None:
            # Each direction has a ring, so that neither holds up the other.
            engine = min(int(target[1] is not gpu), max(engine_count(gpu) - 1, 0))
        else:
            engine = engine_mask.bit_length() - 1
            usable = engine_mask.bit_count() == 1 and engine in _engines(gpu, target[1])
            require(usable, f"the engine mask {engine_mask:#x} names no one engine for this copy")
        least = 0 if engine_mask else self._shared.environment.force_sdma_bytes
        within = target[1] is source[1] and size >= least and not force_engine
        self._copy_on_gpu(gpu, engine, within, blit.copy(target[0], source[0], size), after, done)

    def start_rectangle(
        self,
        gpu: GpuAgent,
        target: Box,
        source: Box,
        extent: tuple[int, ...],
        to_device: bool,
        after: Sequence[Signal],
        done: Signal,
    ) -> None:
        if not self._has_ring(gpu, int(not to_device)):
            raise HsaError("a rectangle's copy needs a copy engine", Status.OUT_OF_RESOURCES)
        packets = sdma.rectangle(gpu, target, source, extent, self._limit(gpu))
        self._submit(gpu, int(not to_device), packets, after, done)

    def free_engines(self, target: Agent, source: Agent) -> int:
        """A mask of the engines that could make such a copy and have nothing to do."""
        gpu = _engines_owner(target, source)
        if not self._has_engines(gpu):
            return 0
        engines, hive = _engines(gpu, target), source.node.number("hive_id")
        if (
            hive
            and hive == target.node.number("hive_id")
            and gpu.node.number("num_sdma_xgmi_engines")
        ):
            engines = range(gpu.node.number("num_sdma_engines"), engines.stop)  # those for xGMI
        rings = {engine: self._rings.get((gpu, engine)) for engine in engines}
        return sum(1 << engine for engine, ring in rings.items() if not (ring and ring.busy))

    def times(self, done: Signal) -> tuple[int, int]:
        """When the signal's last copy started and ended, by the system's clock."""
        stamps = done.stamps
        if not stamps or not (end := self._client.load64(done.handle + stamps.end)):
            raise HsaError("the signal has completed no profiled copy")
        start = self._client.load64(done.handle + stamps.start)
        if gpu := stamps.gpu:
            return self._clocks.to_system(gpu, start), self._clocks.to_system(gpu, end)
        return start, end

    def copy(self, target: int, source: int, size: int) -> None:
        """Between any of the process's memory, and finished on return. It needs no access to have
        been given to an allocation, and leaves none."""
        if not size:
            return
        sides = self._side(target, size, Access.WRITE), self._side(source, size, Access.READ)
        if sides[0].host and sides[1].host:
            return self._copy_on_host(sides[0].host, sides[1].host, size)
        choices = [gpu for side in sides if not side.host for gpu in side.gpus]
        gpu = next((gpu for gpu in choices if all(side.admits(gpu) for side in sides)), None)
        if gpu is None:
            raise HsaError("no agent has access to both sides", Status.INVALID_ARGUMENT)
        with ExitStack() as borrowed:
            target = self._reach(gpu, sides[0], size, borrowed, writable=True)
            source = self._reach(gpu, sides[1], size, borrowed, writable=False)
            within = not (sides[0].host or sides[1].host)
            within &= size >= self._shared.environment.force_sdma_bytes
            with self._finishing(gpu) as done:
                self._copy_on_gpu(gpu, _OWN_RING, within, blit.copy(target, source, size), (), done)

    def fill(self, address: int, word: int, count: int) -> None:
        """Finished on return. The memory must be known to the runtime."""
        require(address % 4 == 0, "a fill must start at a multiple of four")
        if not (size := 4 * count):
            return
        side = self._side(address, size, Access.WRITE, Status.INVALID_ALLOCATION)
        ends = [pin.pinned_at + pin.size for pin in self._memory.pins(address)]
        ends += [side.allocation.address + side.allocation.size] if side.allocation else []
        if not side.is_virtual and address + size > max(ends, default=0):
            raise HsaError("a fill must lie within one allocation", Status.INVALID_ALLOCATION)
        if not side.gpus:
            if not side.host:
                raise HsaError("no agent may write there", Status.INVALID_ALLOCATION)
            piece = word.to_bytes(4, "little") * min(count, _HOST_PIECE_BYTES // 4)
            for at in range(0, size, len(piece)):
                self._client.write(side.host + at, piece[: size - at])
            return
        gpu = side.gpus[0]
        with ExitStack() as borrowed, self._finishing(gpu) as done:
            address = self._reach(gpu, side, size, borrowed, writable=True)
            if self._has_ring(gpu, _OWN_RING):
                self._submit(gpu, _OWN_RING, sdma.fill(address, word, size), (), done)
            else:
                self._dispatch(gpu, _OWN_RING, Blit("rukh_fill", address, word, size), (), done)

    def _side(
        self, address: int, size: int, needed: Access, overrun: Status = Status.INVALID_ARGUMENT
    ) -> _Side:
        if found := self._memory.find(address):
            inside = address + size <= found.address + found.mapped_bytes
            require(inside, "the range overruns its allocation", overrun)
            host = found.host_address and found.host_address + address - found.address
            gpus = list(found.gpus) if host or found.gpus else [self._memory.home(found.pool)]
            return _Side(address, host, gpus, found)
        if (users := self._virtual.users(address, size, needed)) is not None:
            gpus = [gpu for gpu in users if gpu]
            return _Side(address, address if None in users else None, gpus, is_virtual=True)
        return _Side(address, address, [])

    def _reach(
        self, gpu: GpuAgent, side: _Side, size: int, borrowed: ExitStack, writable: bool
    ) -> int:
        """An address at which the GPU has that side, for now."""
        memory, found = self._memory, side.allocation
        if gpu in (found.gpus if found else side.gpus):
            return side.address
        if found and not found.pinned_at:
            again = memory.adopt(memory.export(found), [gpu])
            borrowed.callback(memory.free, again)
            return again.address + side.address - found.address
        assert side.host
        pool, refusal = gpu.host.fine_grained_pool, Status.INVALID_ARGUMENT
        pinned = memory.pin(pool, side.host, size, [gpu], writable, refusal=refusal)
        borrowed.callback(memory.free, pinned)
        return pinned.address

    def _limit(self, gpu: GpuAgent) -> int:
        """The most bytes that one packet copies."""
        if not self._shared.environment.large_copy_packets:
            return sdma.SAFE_PACKET_BYTES
        return 0x3FFFFFFF if gpu.target.uses_long_sdma_copies else 0x3FFFFF

    def _has_engines(self, gpu: GpuAgent) -> bool:
        is_apu = gpu.node.number("cpu_cores_count")
        return self._shared.environment.use_sdma and engine_count(gpu) > 0 and not is_apu

    def _has_ring(self, gpu: GpuAgent, engine: int) -> bool:
        """Makes an engine's ring if need be. Other processes may have all of the GPU's."""
        if not self._has_engines(gpu):
            return False
        with self._lock:
            if (gpu, engine) not in self._rings and (gpu, engine) not in self._refused:
                try:
                    ring = Ring(self._shared, gpu, engine, lambda: self._halted(gpu))
                    self._rings[gpu, engine] = ring
                except HsaError:
                    self._refused.add((gpu, engine))
            return (gpu, engine) in self._rings

    @contextmanager
    def _finishing(self, gpu: GpuAgent) -> Iterator[Signal]:
        """After a failure the signal is not reused, since the GPU may yet change it."""
        done = self._signals.create(1)
        yield done
        if not done.wait(Condition.EQ, 0, give_up=lambda: self._halted(gpu)):
            raise HsaError(f"the {gpu.name} stopped during a copy")
        self._signals.destroy(done)

    def _halted(self, gpu: GpuAgent) -> bool:
        return self._stopping or bool(self._fault_of(gpu))

    def _prepare(self, done: Signal, stamps: Stamps) -> bool:
        done.stamps = stamps if self.profiling else None
        self._client.store64(done.handle + stamps.end, 0)
        return done.stamps is not None

    def _copy_on_gpu(
        self,
        gpu: GpuAgent,
        engine: int,
        by_kernel: bool,
        job: Blit,
        after: Sequence[Signal],
        done: Signal,
    ) -> None:
        if by_kernel or not self._has_ring(gpu, engine):
            self._dispatch(gpu, engine, job, after, done)
        else:
            packets = sdma.copy(job.target, job.source, job.size, self._limit(gpu))
            self._submit(gpu, engine, packets, after, done)

    def _dispatch(
        self, gpu: GpuAgent, engine: int, job: Blit, after: Sequence[Signal], done: Signal
    ) -> None:
        """On a queue that stands in for the engine."""
        with self._lock:
            if gpu not in self._kernels:
                from rukh.hsa import blit_kernels  # the compiler is slow to load

                code = CodeObject(blit_kernels.code_object(gpu.name))
                self._kernels[gpu] = self._load(gpu, code)
            if (gpu, engine) not in self._blit_queues:
                queue = self._create_queue(gpu, _BLIT_PACKETS)
                made = BlitQueue(self._client, self._memory, queue, self._kernels[gpu])
                self._blit_queues[gpu, engine] = made
        if self.on_blit:
            self.on_blit(gpu, job)
        self._prepare(done, Stamps(*_DISPATCH_STAMPS, gpu))
        self._blit_queues[gpu, engine].submit(job, after, done)

    def _submit(
        self,
        gpu: GpuAgent,
        engine: int,
        packets: Iterable[bytes],
        after: Sequence[Signal],
        done: Signal,
    ) -> None:
        timed = self._prepare(done, Stamps(COPY_START, COPY_END, gpu))
        self._rings[gpu, engine].submit(
            itertools.chain(
                *map(sdma.wait_for_zero, after),
                [sdma.timestamp(done.handle + COPY_START)] if timed else [],
                sdma.synchronize_caches(gpu),
                packets,
                sdma.synchronize_caches(gpu),
                [sdma.timestamp(done.handle + COPY_END)] if timed else [],
                sdma.complete(done),
            )
        )

    def _copy_on_host(self, target: int, source: int, size: int) -> None:
        with driver_call("copy", Status.INVALID_ARGUMENT):
            self._client.copy(target, source, size)

    def _start_on_host(
        self, target: int, source: int, size: int, after: Sequence[Signal], done: Signal
    ) -> None:
        timed = self._prepare(done, Stamps(COPY_START, COPY_END, None))

        def run() -> None:
            try:
                for signal in after:
                    if not signal.wait(Condition.EQ, 0, give_up=lambda: self._stopping):
                        return
                start = system_time()
                self._copy_on_host(target, source, size)
                if timed:
                    self._client.store64(done.handle + COPY_START, start)
                    self._client.store64(done.handle + COPY_END, system_time())
                done.add(-1)
            except HsaError:
                traceback.print_exc()
                done.store(-1)  # which is how HSA reports a failed copy
            finally:
                with self._lock:
                    self._threads.remove(thread)

        thread = threading.Thread(target=run, name="rukh-hsa-copy", daemon=True)
        with self._lock:
            self._threads.add(thread)
            thread.start()
