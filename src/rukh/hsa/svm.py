"""Shared virtual memory (SVM): HSA's attributes of the process's own pages, over the driver's."""

from collections.abc import Iterable, Sequence
from ctypes import Structure, sizeof
from enum import IntEnum
from functools import cache
from typing import Any

from rukh.hsa.agent import Agent, CpuAgent, GpuAgent, Pool, PoolFlags
from rukh.hsa.status import HsaError, Status, driver_call, require
from rukh.kfd import Client, abi
from rukh.kfd.topology import has_svm

_SET_FLAGS, _CLEAR_FLAGS = abi.KFD_IOCTL_SVM_ATTR_SET_FLAGS, abi.KFD_IOCTL_SVM_ATTR_CLR_FLAGS
_COHERENT, _HOST_ACCESS = abi.KFD_IOCTL_SVM_FLAG_COHERENT, abi.KFD_IOCTL_SVM_FLAG_HOST_ACCESS
_NOWHERE = abi.KFD_IOCTL_SVM_LOCATION_UNDEFINED
_FINE_GRAINED, _COARSE_GRAINED, _MIXED = range(3)
_LARGEST_GRANULARITY = 18  # a gigabyte of pages


class Attribute(IntEnum):
    """`hsa_amd_svm_attribute_t`."""

    GLOBAL_FLAG = 0
    READ_ONLY = 1
    HIVE_LOCAL = 2
    MIGRATION_GRANULARITY = 3
    PREFERRED_LOCATION = 4
    PREFETCH_LOCATION = 5
    READ_MOSTLY = 6
    GPU_EXEC = 7
    AGENT_ACCESSIBLE = 0x200
    AGENT_ACCESSIBLE_IN_PLACE = 0x201
    AGENT_NO_ACCESS = 0x202
    ACCESS_QUERY = 0x203


# An attribute with its value, which is an agent if the attribute is an access or a location.
Pair = tuple[int, int | Agent | None]

_FLAGS: dict[int, int] = {
    Attribute.READ_ONLY: abi.KFD_IOCTL_SVM_FLAG_GPU_RO,
    Attribute.HIVE_LOCAL: abi.KFD_IOCTL_SVM_FLAG_HIVE_LOCAL,
    Attribute.READ_MOSTLY: abi.KFD_IOCTL_SVM_FLAG_GPU_READ_MOSTLY,
    Attribute.GPU_EXEC: abi.KFD_IOCTL_SVM_FLAG_GPU_EXEC,
}
ACCESSES: dict[int, int] = {
    Attribute.AGENT_ACCESSIBLE: abi.KFD_IOCTL_SVM_ATTR_ACCESS,
    Attribute.AGENT_ACCESSIBLE_IN_PLACE: abi.KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE,
    Attribute.AGENT_NO_ACCESS: abi.KFD_IOCTL_SVM_ATTR_NO_ACCESS,
}
_LOCATIONS: dict[int, int] = {
    Attribute.PREFERRED_LOCATION: abi.KFD_IOCTL_SVM_ATTR_PREFERRED_LOC,
    Attribute.PREFETCH_LOCATION: abi.KFD_IOCTL_SVM_ATTR_PREFETCH_LOC,
}


@cache
def _request_with(count: int) -> Any:
    """The type of the ioctl's argument, whose attributes follow its fixed part."""
    fields = (("fixed", abi.kfd_ioctl_svm_args), ("attrs", abi.kfd_ioctl_svm_attribute * count))
    return type("svm_request", (Structure,), {"_fields_": fields})


def _location_of(agent: object) -> int:
    if isinstance(agent, GpuAgent):
        return agent.node.gpu_id
    return abi.KFD_IOCTL_SVM_LOCATION_SYSMEM if agent else _NOWHERE


class Svm:
    """Each method covers the pages that hold any of its bytes. Any thread may use it."""

    def __init__(
        self, client: Client, cpus: Sequence[CpuAgent], gpus: Sequence[GpuAgent], is_wanted: bool
    ) -> None:
        self._client, self._gpus = client, gpus
        self._agents: dict[int, Agent] = {_location_of(each): each for each in (cpus[0], *gpus)}
        self.is_supported = is_wanted and all(has_svm(gpu.node) for gpu in gpus)

    def set(self, address: int, size: int, pairs: Iterable[Pair]) -> None:
        changes: list[tuple[int, int]] = []
        flags = {_CLEAR_FLAGS: 0, _SET_FLAGS: 0}  # in this order, so any CPU's grant holds
        seen: set[object] = set()
        for attribute, value in pairs:
            subject = value if attribute in ACCESSES else attribute
            require(subject not in seen, "an attribute is repeated", Status.INCOMPATIBLE_ARGUMENTS)
            seen.add(subject)
            if attribute == Attribute.GLOBAL_FLAG:
                require(value in (_FINE_GRAINED, _COARSE_GRAINED), "no such grain")
                flags[_CLEAR_FLAGS if value else _SET_FLAGS] |= _COHERENT
            elif attribute in _FLAGS:
                flags[_SET_FLAGS if value else _CLEAR_FLAGS] |= _FLAGS[attribute]
            elif attribute == Attribute.MIGRATION_GRANULARITY and isinstance(value, int):
                granularity = min(value, _LARGEST_GRANULARITY)
                changes.append((abi.KFD_IOCTL_SVM_ATTR_GRANULARITY, granularity))
            elif attribute == Attribute.PREFERRED_LOCATION:
                changes.append((_LOCATIONS[attribute], _location_of(value)))
            elif attribute in ACCESSES and isinstance(value, GpuAgent):
                changes.append((ACCESSES[attribute], value.node.gpu_id))
            else:
                require(attribute in ACCESSES, f"attribute {attribute:#x} cannot be set")
                is_denied = attribute == Attribute.AGENT_NO_ACCESS
                flags[_CLEAR_FLAGS if is_denied else _SET_FLAGS] |= _HOST_ACCESS
        self._change(address, size, [*changes, *flags.items()])

    def get(self, address: int, size: int, attribute: int, value: int | Agent) -> Pair:
        """One attribute. ACCESS_QUERY takes an agent, and gives the access as the attribute."""

        def ask(kind: int, about: int = 0) -> tuple[int, int]:
            return self._call(abi.KFD_IOCTL_SVM_OP_GET_ATTR, address, size, [(kind, about)])[0]

        if attribute in _LOCATIONS:
            return attribute, self._agents.get(ask(_LOCATIONS[attribute])[1])
        if attribute == Attribute.MIGRATION_GRANULARITY:
            return attribute, ask(abi.KFD_IOCTL_SVM_ATTR_GRANULARITY)[1]
        if attribute == Attribute.GLOBAL_FLAG:
            if ask(_SET_FLAGS)[1] & _COHERENT:
                return attribute, _FINE_GRAINED
            return attribute, _COARSE_GRAINED if ask(_CLEAR_FLAGS)[1] & _COHERENT else _MIXED
        if attribute in _FLAGS and attribute != Attribute.GPU_EXEC:
            return attribute, ask(_SET_FLAGS)[1] & _FLAGS[attribute]
        require(attribute == Attribute.ACCESS_QUERY, f"attribute {attribute:#x} cannot be read")
        if isinstance(value, GpuAgent):
            access, _ = ask(abi.KFD_IOCTL_SVM_ATTR_ACCESS, value.node.gpu_id)
            return next(name for name, kind in ACCESSES.items() if kind == access), value
        is_granted = ask(_SET_FLAGS)[1] & _HOST_ACCESS
        return Attribute.AGENT_ACCESSIBLE if is_granted else attribute, value  # as ROCr leaves it

    def prefetch(self, address: int, size: int, agent: Agent) -> None:
        self._change(address, size, [(abi.KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, _location_of(agent))])

    def register(self, address: int, size: int, pool: Pool) -> bool:
        """Lets every GPU use the pages until the process unmaps them. False if it cannot."""
        is_fine = pool.flags & PoolFlags.FINE_GRAINED
        changes = [(_SET_FLAGS if is_fine else _CLEAR_FLAGS, _COHERENT)]
        changes += [(abi.KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE, gpu.node.gpu_id) for gpu in self._gpus]
        try:
            self._change(address, size, changes)
        except HsaError:
            return False
        return True

    def _change(self, address: int, size: int, changes: Sequence[tuple[int, int]]) -> None:
        self._call(abi.KFD_IOCTL_SVM_OP_SET_ATTR, address, size, changes)

    def _call(
        self, operation: int, address: int, size: int, attributes: Sequence[tuple[int, int]]
    ) -> list[tuple[int, int]]:
        require(self.is_supported, "there is no shared virtual memory", Status.ERROR)
        start, end = address - address % abi.PAGE_BYTES, address + size
        fixed = start, end + -end % abi.PAGE_BYTES - start, operation, len(attributes)
        request = _request_with(len(attributes))(fixed, tuple(attributes))
        with driver_call(f"use the attributes of the memory at {address:#x}"):
            self._client.ioctl(abi.AMDKFD_IOC_SVM + (sizeof(request.attrs) << 16), request)
        return [(each.type, each.value) for each in request.attrs]
