"""An address space of which some parts are on the card."""

import ctypes
import weakref
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from rukh.engine.cpu.remote import RemoteMemory
from rukh.engine.cuda.abi import Request
from rukh.engine.cuda.card_map import CardMap, CardMapping
from rukh.engine.cuda.compilers import COMPILERS, Order
from rukh.engine.cuda.host_atomics import apply_atomic
from rukh.engine.cuda.kernel import CudaKernel
from rukh.engine.cuda.memory import Buffer
from rukh.engine.protocols import AddressSpace
from rukh.memory.space import Permission, Unmapped
from rukh.targets import Target
from rukh.text import say

if TYPE_CHECKING:
    from rukh.engine.cuda.engine import CudaEngine


class CudaSpace(AddressSpace):
    """It has a space of the CPU engine, which maps the host's pages of everything, VRAM too."""

    def __init__(self, engine: "CudaEngine") -> None:
        super().__init__()
        self.engine, self.host = engine, engine.cpu.address_space()
        self.pointer = self.host.pointer
        self.memory, self._card = engine.memory, engine.memory.card
        self.mappings = CardMap(engine.memory, engine.native)
        self.orders = weakref.WeakSet[Order]()  # for the compilers

    def map(
        self,
        address: int,
        size: int,
        host_address: int,
        permission: Permission,
        remote: RemoteMemory | None = None,
    ) -> None:
        self.host.map(address, size, host_address, permission, remote)
        added = CardMapping(address, size, host_address, permission, bool(remote))
        if not remote and (vram := self.memory.find_vram(host_address)):
            added.buffer, added.pointer = vram
        self.mappings.add(added)

    def unmap(self, address: int) -> None:
        self.host.unmap(address)
        super().unmap(address)
        self.mappings.remove(address)

    def copy_to_card(self, mapping: CardMapping) -> int:
        """The card's pointer to a copy, for loads; or null if the program has unmapped some.

        The copy is up to date with the memory, and with waves' stores to come."""
        mapping.copy = mapping.copy or Buffer(self.memory, mapping.size)
        data = self.read_some(mapping.start, mapping.size)
        if len(data) < mapping.size:
            return 0
        self._card.write(mapping.copy.pointer, data)
        return mapping.copy.pointer

    def locate(self, address: int, size: int) -> int:
        """The card's pointer for an atomic on VRAM that was mapped after its launch, or null."""
        found = self.mappings.find(address, size)
        if not (found and found.buffer and found.allows(Request.LOCATE)) or address % size:
            return 0
        found.buffer.show_to_older_kernels()
        return found.pointer + address - found.start

    def _pieces(
        self, address: int, size: int, needed: Permission
    ) -> Iterator[tuple[CardMapping, int, int]]:
        """Each mapping, with an offset in it and a size, up to the first byte that is refused."""
        end = address + size
        while address < end and (found := self.mappings.find(address)):
            if needed not in found.permission:
                return
            length = min(end, found.start + found.size) - address
            yield found, address - found.start, length
            address += length

    def host_addresses(self, address: int, size: int) -> list[range]:
        """Where those bytes are in the host's pages, as far as they can be written."""
        return [
            range(each.host_address + offset, each.host_address + offset + length)
            for each, offset, length in self._pieces(address, size, Permission.WRITE)
        ]

    def read_some(self, address: int, size: int, permission: Permission = Permission.READ) -> bytes:
        """It leaves a copy in the host's pages, where the command processor finds descriptors."""
        with self.mappings.lock:  # arguments are read so, which unlike a call to C keeps the GIL
            first = self.mappings.find(address, max(size, 1))
            if first and not (first.buffer or first.is_remote) and permission is Permission.READ:
                return ctypes.string_at(first.host_address + address - first.start, size)
        with self.memory.held() as on_card:
            with self.mappings.lock:  # or the pages could go
                for each, offset, length in self._pieces(address, size * on_card, permission):
                    if each.buffer:
                        self._card.to_host(
                            each.host_address + offset, each.pointer + offset, length
                        )
            return self.host.read_some(address, size, permission)

    def write(self, address: int, data: bytes) -> None:
        with self.memory.held() as on_card:
            done = 0
            for mapping, offset, length in self._pieces(address, len(data), Permission.WRITE):
                if mapping.buffer and on_card:
                    self._card.write(mapping.pointer + offset, data[done : done + length])
                else:
                    self.host.write(address + done, data[done : done + length])
                if mapping.copy:
                    self._card.write(mapping.copy.pointer + offset, data[done : done + length])
                done += length
        if done < len(data):
            raise Unmapped(address + done, Permission.WRITE)

    def move(self, destination: int, source: int, size: int) -> None:
        with self.memory.held() as on_card:
            while size:
                origin, target = self.mappings.find(source), self.mappings.find(destination)
                if not (on_card and origin and target and target.is_writable):
                    return self.host.move(destination, source, size)  # which reports any fault
                room = origin.start + origin.size - source, target.start + target.size - destination
                length = min(size, *room)
                if origin.buffer or target.buffer:
                    self._move_piece(target, destination, origin, source, length)
                else:
                    self.host.move(destination, source, length)
                destination, source, size = destination + length, source + length, size - length
        return None

    def _move_piece(
        self, target: CardMapping, destination: int, origin: CardMapping, source: int, size: int
    ) -> None:
        to = target.pointer + destination - target.start
        start = origin.pointer + source - origin.start
        if target.pointer and origin.pointer:
            self._card.copy(to, start, size)
        elif origin.buffer:
            self._card.download(start, size, partial(self._copy, destination, Permission.WRITE))
        else:
            self._card.upload(to, size, partial(self._copy, source, Permission.READ))

    def _copy(self, address: int, needed: Permission, page: int, offset: int, size: int) -> None:
        self.host.copy(address + offset, page, size, needed)

    def atomic(self, address: int, size: int, operand: int, expected: int | None = None) -> int:
        """Adds the operand, or swaps it for what is `expected`. Gives what was there."""
        with self.memory.held() as on_card:
            found = self.mappings.find(address, size)
            if not (on_card and found and found.buffer and found.is_writable) or address % size:
                return self.host.atomic(address, size, operand, expected)  # which reports any fault
            pointer = found.pointer + address - found.start
            return apply_atomic(pointer, size, operand, expected)

    def add64(self, address: int, value: int) -> None:
        self.atomic(address, 8, value)

    def exchange(self, address: int, size: int, expected: int, desired: int) -> int:
        return self.atomic(address, size, desired, expected)

    def new_kernel(self, target: Target, address: int, descriptor: bytes) -> CudaKernel:
        kernel = CudaKernel(self, target, address, descriptor)
        self.engine.kernels[kernel.pointer] = kernel
        return kernel

    def mapping_at(self, address: int) -> int:
        return self.host.mapping_at(address)

    def close(self) -> None:
        if unfinished := sum(map(COMPILERS.cancel, list(self.orders))):
            say(
                f"the card's code was not ready in time for {unfinished} of the kernels; "
                "with RUKH_CUDA_COMPILE=wait it is finished, and cached for later runs"
            )
        self.engine.spaces.discard(self)
        for mapping in self.mappings:
            self.unmap(mapping.start)
