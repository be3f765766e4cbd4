"""A queue whose ring holds commands of any length, which a thread of its own carries out."""

import threading
import time
from abc import abstractmethod
from typing import Any

from rukh.kfd import abi
from rukh.kfd.local import LocalMemory, require
from rukh.memory.space import Unmapped
from rukh.vgpu._native import ffi, lib
from rukh.vgpu.firmware.commands import BadCommand, Relation
from rukh.vgpu.firmware.queue import Queue, RingArguments

_ALL_BITS = (1 << 64) - 1
_MOST_SPIN_NS = 3_000_000
_host = LocalMemory()


class Stopped(Exception):
    """The queue is being destroyed, or its process has been evicted."""


class CommandQueue(Queue):
    """A PM4 or SDMA queue. Its ring cannot move."""

    INDEX_BYTES: int  # how much of the ring one step of the read and write indices covers
    READ_INDEX_WRAPS = False  # at the end of the ring

    def _connect(self, args: abi.kfd_ioctl_create_queue_args) -> None:
        device = self.device
        self._indices, self._read_index = device.resolve(args.read_pointer_address, 8, 8)
        device.resolve(args.write_pointer_address, 8, 8)
        self._ring, self._words = self._resolve_ring(args)
        require(self._ring)
        self._placement = args.ring_base_address, args.ring_size
        self._resumed, self._released = threading.Event(), threading.Event()
        self.hold(False)
        self._doorbell = device.doorbell(self.queue_id)
        self._watch = ffi.new("vgpu_watch *", {"device": device.native})
        self._commands_done = 0
        self._thread = threading.Thread(target=self._run, name="rukh-ring", daemon=True)

    def start(self) -> None:
        _host.store64(self._doorbell, 0)
        self._thread.start()

    def stop(self) -> None:
        lib.vgpu_cancel_watch(self.device.processor.native, self._watch)
        self._resumed.set()
        self.hold(False)
        self._thread.join()

    def update(self, args: RingArguments) -> None:
        ring, _ = self._resolve_ring(args)
        require(not ring or (args.ring_base_address, args.ring_size) == self._placement)
        if ring and args.queue_percentage:
            self._resumed.set()
        else:
            self._resumed.clear()

    def hold(self, is_held: bool) -> None:
        if is_held:
            self._released.clear()
        else:
            self._released.set()

    @abstractmethod
    def length(self, header: int) -> int:
        """How many words the command has that begins with this one."""

    @abstractmethod
    def execute(self, words: list[int]) -> None:
        """Carries out one command. It may raise `BadCommand` or `Unmapped`."""

    def continues(self, words: list[int], following: list[int]) -> bool:
        """Whether the next command, if it is as long, can be carried out as part of this one."""
        return False

    def wait_for_memory(
        self, address: int, size: int, mask: int, relations: Relation, reference: int
    ) -> None:
        watch = self._watch
        watch.doorbell, watch.address, watch.bytes = ffi.NULL, address, size
        self._wait(mask, relations, reference)

    def wait_for_word(self, pointer: Any, relations: Relation, reference: int) -> None:
        """Waits on 64 bits of the host's memory."""
        self._watch.doorbell = ffi.cast("uint64_t *", pointer)
        self._wait(_ALL_BITS, relations, reference)

    def _wait(self, mask: int, relations: Relation, reference: int) -> None:
        watch = self._watch
        watch.mask, watch.relations, watch.reference = mask, relations, reference
        result = lib.vgpu_await(self.device.processor.native, watch)
        if result == lib.VGPU_WATCH_CANCELLED:
            raise Stopped
        if result == lib.VGPU_WATCH_UNMAPPED:
            raise Unmapped(watch.address)

    def _run(self) -> None:
        try:
            self._follow_ring()
        except Stopped:
            pass
        except Unmapped as error:
            reason = f"a command refers to {error.address:#x}, which is not mapped for that use"
            nearest = self.device.nearest(error.address)
            self._record(self._commands_done, reason=reason, nearest=nearest)
            self.device.page_fault(error.address, error.needed)
        except Exception as error:  # nobody is above this thread to catch it, and a client waits
            reason = f"a command could not be run: {str(error) or type(error).__name__}"
            self._record(self._commands_done, reason=reason)
            self.device.reset()

    def _follow_ring(self) -> None:
        count, per_word = self._placement[1] // 4, 4 // self.INDEX_BYTES
        ring = memoryview(ffi.buffer(ffi.cast("char *", self._words), 4 * count)).cast("I")
        position = available = 0  # in words
        patience = 0

        def take(wanted: int) -> list[int]:
            nonlocal available
            if wanted > count:
                raise BadCommand(f"it is {wanted} words long, and the ring holds {count}")
            while available < position + wanted:
                available = _host.load64(self._doorbell) // per_word
                if available < position + wanted:
                    self.wait_for_word(
                        self._doorbell, Relation.GREATER, (position + wanted) * per_word - 1
                    )
            start = position % count
            words = ring[start : start + wanted].tolist()
            return words + ring[: wanted - len(words)].tolist()

        while True:
            words = take(length := self.length(take(1)[0]))
            while len(words) + length <= min(available - position, count):
                longer = take(len(words) + length)
                if not self.continues(words, longer[-length:]):
                    break
                words = longer
            self._resumed.wait()
            self._released.wait()
            if self._watch.cancelled or self.device.native.halted:
                return
            began = time.monotonic_ns()
            self.execute(words)
            patience += (time.monotonic_ns() - began) // 2
            position += len(words)
            self._commands_done += len(words) // length
            read = position % count if self.READ_INDEX_WRAPS else position
            _host.store64(self._read_index, read * per_word)
            if position == available:
                # A long copy's next part comes soon, and a thread that sleeps may be woken on the
                # core where the program spins.
                _host.spin_while(self._doorbell, position * per_word, min(patience, _MOST_SPIN_NS))
                patience = 0
