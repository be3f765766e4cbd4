"""A queue whose ring holds commands of any length, which a thread of its own carries out."""

import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from rukh.kfd import abi
from rukh.kfd.local import LocalMemory, require
from rukh.memory.space import Unmapped
from rukh.vgpu._native import ffi, lib
from rukh.vgpu.firmware.commands import Relation
from rukh.vgpu.firmware.queue import Queue, RingArguments, percentage_of

_ALL_BITS = (1 << 64) - 1
_MOST_SPIN_NS = 3_000_000
_WORDS_AT_ONCE = 1024
_host = LocalMemory()


class Stopped(Exception):
    """The queue is being destroyed, or its process has been evicted."""


class CommandQueue(Queue):
    """A PM4 or SDMA queue. Its ring cannot move."""

    INDEX_BYTES: int  # how much of the ring one step of the read and write indices covers
    READ_INDEX_WRAPS = False  # at the end of the ring

    def _connect(self, args: abi.kfd_ioctl_create_queue_args) -> None:
        device = self.device
        self._read_index = self._resolve_index(args.read_pointer_address)
        self._resolve_index(args.write_pointer_address)
        self._ring, self._words = self._resolve_ring(args)
        require(self._ring)
        self._placement = args.ring_base_address, args.ring_size
        self._resumed, self._released = threading.Event(), threading.Event()
        self.hold(False)
        self._doorbell = device.doorbell(self.queue_id)
        self._watch = ffi.new("vgpu_watch *", {"device": device.native})
        self._commands_done = 0
        self._fetched: list[int] = []  # the words that come next
        self._position = 0  # of the first of them, counting every word that the ring has had
        self._is_stuck = False  # it waits for the rest of a command
        self._thread = threading.Thread(target=self._run, name="rukh-ring", daemon=True)

    def start(self) -> None:
        _host.store64(self._doorbell, 0)
        if self.device.follower:
            self.device.follower.opens(self)
        self._thread.start()

    def stop(self) -> None:
        lib.vgpu_cancel_watch(self.device.processor.native, self._watch)
        self._resumed.set()
        self.hold(False)
        if self._thread.is_alive():  # it may have failed to start
            self._thread.join()
        if self.device.follower:
            self.device.follower.closes(self)

    def submitted(self) -> int:
        return _host.load64(self._doorbell) * self.INDEX_BYTES // 4

    def update(self, args: RingArguments) -> None:
        ring, _ = self._resolve_ring(args)
        require(not ring or (args.ring_base_address, args.ring_size) == self._placement)
        self.is_active = bool(ring and percentage_of(args))
        if self.is_active:
            self._resumed.set()
        else:
            self._resumed.clear()

    def hold(self, is_held: bool) -> None:
        if is_held:
            self._released.clear()
        else:
            self._released.set()

    def reset_if_stuck(self) -> None:
        if self._is_stuck and not self.device.native.halted:
            self._record(self._commands_done, reason="the queue was destroyed within a command")
            self.device.announce_reset()

    @abstractmethod
    def take_command(self, peek: Callable[[int], list[int]]) -> list[int]:
        """The next command's words. `peek` waits for as many words as it is asked to give."""

    @abstractmethod
    def execute(self, words: list[int]) -> None:
        """Carries out one command. It may raise `BadCommand` or `Unmapped`."""

    def announced(self, start: int, count: int) -> list[int]:
        """Words from past the next one, as far as the doorbell has announced them."""
        if len(self._fetched) < start + count:
            self._fetch(start + count)
        return self._fetched[start : start + count]

    def wait_for_memory(
        self, address: int, size: int, mask: int, relations: Relation, reference: int
    ) -> None:
        watch = self._watch
        watch.doorbell, watch.address, watch.bytes = ffi.NULL, address, size
        self._wait(mask, relations, reference)
        if self.device.follower:
            self.device.follower.awaited(self, address)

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
        patience = 0
        while True:
            words = self.take_command(self._peek)
            self._await_turn()
            if self.device.follower:
                self.device.follower.begins(self, self._position, is_in_order=True)
            began = time.monotonic_ns()
            self.execute(words)
            patience += (time.monotonic_ns() - began) // 2
            self._position += len(words)
            del self._fetched[: len(words)]
            self._commands_done += 1
            self._show_read(self._position)
            if not self._fetched:
                # A long copy's next part comes soon, and a thread that sleeps may be woken on the
                # core where the program spins.
                index = self._position * 4 // self.INDEX_BYTES
                _host.spin_while(self._doorbell, index, min(patience, _MOST_SPIN_NS))
                patience = 0

    def _await_turn(self) -> None:
        for gate in self._resumed, self._released:
            if not gate.is_set():
                gate.wait()
        if self._watch.cancelled or self.device.native.halted:
            raise Stopped

    def _show_read(self, position: int) -> None:
        if self.READ_INDEX_WRAPS:
            position %= self._placement[1] // 4
        _host.store64(self._read_index, position * 4 // self.INDEX_BYTES)

    def _fetch(self, wanted: int) -> None:
        """Copies in words that the doorbell has announced: that many, or a few more."""
        first, count = self._position + len(self._fetched), self._placement[1] // 4
        last = min(self.submitted(), self._position + max(wanted, _WORDS_AT_ONCE))
        while first < last:
            start = first % count
            taken = min(last - first, count - start)
            self._fetched += ffi.unpack(ffi.cast("uint32_t *", self._words) + start, taken)
            first += taken

    def _peek(self, count: int) -> list[int]:
        while len(self._fetched) < count:
            self._fetch(count)
            if len(self._fetched) < count:
                self._await_words()
        return self._fetched[:count]

    def _await_words(self) -> None:
        end = self._position + len(self._fetched)
        if self._fetched:  # a part of a command, whose rest may need its room in the ring
            self._await_turn()
            self._is_stuck = True
            self._show_read(end)
        self.wait_for_word(self._doorbell, Relation.GREATER, (end + 1) * 4 // self.INDEX_BYTES - 1)
        self._is_stuck = False
