"""What `hsa_amd_pointer_info` says about an address."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from rukh.capi.hsa.session import HsaCall, require
from rukh.hsa import Allocation, Pool, PoolFlags, Status
from rukh.hsa.agent import Agent
from rukh.hsa.held_memory import Holding
from rukh.rpc.foreign import Pointer

POINTER_INFO = struct.Struct("2I5QI?3x")
_UNKNOWN, _RESERVED, _VIRTUAL = 0, 5, 6  # the other types are those of `Origin`


@dataclass
class _Description:
    """An `hsa_amd_pointer_info_t`, and the agents that can use the memory."""

    kind: int = _UNKNOWN
    agent_base: int = 0
    host_base: int = 0
    size: int = 0
    user_data: int = 0
    owner: Agent | None = None
    flags: int = 0
    registered: bool = False  # with the driver
    users: Sequence[Agent] = ()

    def pack(self, c: HsaCall, size: int) -> bytes:
        owner = c.session.handle(self.owner) if self.owner else 0
        place = self.agent_base, self.host_base, self.size
        rest = self.user_data, owner, self.flags, self.registered
        return POINTER_INFO.pack(size, self.kind, *place, *rest)[:size]


def _holder(c: HsaCall, address: int) -> Allocation | None:
    """The allocation at a GPU's address, or the pin that covers the host's."""
    memory = c.runtime.memory
    return memory.find(address) or next(iter(memory.pins(address)), None)


def _flags(pool: Pool) -> PoolFlags:
    return PoolFlags.FINE_GRAINED if pool.flags == PoolFlags.EXTENDED_SCOPE else pool.flags


def _describe(c: HsaCall, address: int) -> _Description:
    if found := _holder(c, address):
        return _Description(
            found.origin,
            found.address,
            found.pinned_at or found.address,
            found.size,
            c.runtime.held_memory.holdings.get(found, Holding()).user_data,
            found.pool.owner,
            _flags(found.pool),
            registered=True,
            users=found.gpus,
        )
    reservation, mapping = c.runtime.virtual_memory.locate(address)
    if mapping:  # ROCr gives the address itself as the base
        return _Description(
            _VIRTUAL,
            address,
            address,
            mapping.size,
            owner=mapping.backing.allocation.pool.owner,
            registered=True,
            users=[gpu or c.runtime.cpus[0] for gpu in tuple(mapping.access)],
        )
    if reservation:
        return _Description(
            _RESERVED,
            host_base=reservation.address,
            size=reservation.size,
            registered=reservation.registered,
        )
    return _Description()


def hsa_amd_pointer_info(
    c: HsaCall, address: Pointer, info: Pointer, allocate: int, count: int, agents: int
) -> None:
    size = min(c.program.get(info, "I")[0], POINTER_INFO.size)
    require(size)
    found = _describe(c, address)
    c.program.memory.write(info, found.pack(c, size))
    if found.kind == _RESERVED and count:
        c.program.put(count, "I", 0)
    elif found.kind != _UNKNOWN and allocate and count and agents:
        handles, array = [c.session.handle(user) for user in found.users], 0
        if handles:
            array = c.thread.call(allocate, 8 * len(handles))
            require(array, Status.OUT_OF_RESOURCES)
            c.program.put(array, f"{len(handles)}Q", *handles)
        c.program.put(agents, "Q", array)
        c.program.put(count, "I", len(handles))


def hsa_amd_pointer_info_set_userdata(c: HsaCall, address: Pointer, data: int) -> None:
    c.runtime.held_memory.find(_holder(c, address), Status.INVALID_ARGUMENT).user_data = data
