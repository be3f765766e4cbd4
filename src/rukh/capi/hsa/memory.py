"""Pools and regions, and allocating, pinning and asking about memory."""

import struct

from rukh.capi.hsa.session import (
    Answer,
    Answers,
    HsaCall,
    Info,
    Iteration,
    MemoryPool,
    Region,
    require,
)
from rukh.hsa import Allocation, CpuAgent, GpuAgent, HsaError, Pool, PoolFlags, Status
from rukh.hsa.agent import Agent
from rukh.hsa.held_memory import AllocationFlags
from rukh.hsa.memory import HUGE_PAGE_BYTES, Origin
from rukh.hsa.virtual_memory import Access
from rukh.kfd import topology
from rukh.kfd.abi import PAGE_BYTES
from rukh.kfd.topology import Properties
from rukh.rpc.foreign import Pointer

_GLOBAL_SEGMENT, _GROUP_SEGMENT = 0, 3
_NEVER, _BY_DEFAULT, _ON_REQUEST = range(3)
_LINK_TYPES = {topology.HSA_IOLINK_TYPE_PCIEXPRESS: 2, topology.HSA_IOLINK_TYPE_XGMI: 4}
_QPI = 1
_NO_ATOMICS_32, _NO_ATOMICS_64, _NO_PEER_DMA = 4, 8, 16  # a link's flags


def _regions(c: HsaCall, agent: Agent) -> list[Region]:
    # HIP 5 is older than extended-scope pools, and fails an assertion on seeing one.
    is_old = _serves_hip_5(c)
    pools = [pool for pool in agent.pools if not (is_old and pool.flags & PoolFlags.EXTENDED_SCOPE)]
    has_lds = isinstance(agent, GpuAgent) and agent.node.number("lds_size_in_kb")
    return [Region(agent, pool) for pool in pools] + ([Region(agent, None)] if has_lds else [])


def hsa_amd_agent_iterate_memory_pools(c: HsaCall, agent: Agent) -> Iteration:
    return Iteration(_regions(c, agent))


def hsa_agent_iterate_regions(c: HsaCall, agent: Agent) -> Iteration:
    """Unlike pools, an agent's regions are all that it can use, the host's fine-grained first."""
    own = _regions(c, agent) if isinstance(agent, GpuAgent) else []
    hosts = [region for cpu in c.runtime.cpus for region in _regions(c, cpu)]
    hosts.sort(key=lambda region: not (region.pool and region.pool.flags & PoolFlags.FINE_GRAINED))
    return Iteration(own + hosts)


def _describe(region: Region) -> Answers:
    pool, page = region.pool, PAGE_BYTES if region.pool else 0
    on_gpu = pool and isinstance(region.owner, GpuAgent)
    return {
        "SEGMENT": ("I", _GLOBAL_SEGMENT if pool else _GROUP_SEGMENT),
        "GLOBAL_FLAGS": ("I", pool.flags if pool else 0),
        "SIZE": ("Q", pool.size if pool else region.owner.node.properties["lds_size_in_kb"] << 10),
        "ALLOC_MAX_SIZE": ("Q", pool.max_allocation if pool else 0),
        "RUNTIME_ALLOC_ALLOWED": ("?", pool),
        "RUNTIME_ALLOC_GRANULE": ("Q", page),
        "RUNTIME_ALLOC_REC_GRANULE": ("Q", HUGE_PAGE_BYTES if on_gpu else page),
        "RUNTIME_ALLOC_ALIGNMENT": ("Q", page),
    }


def hsa_region_get_info(region: Region) -> Info:
    owner = region.owner
    bank = owner.node.mem_banks[0] if region.pool and owner.node.mem_banks else {}
    answers = {
        **_describe(region),
        "HOST_ACCESSIBLE": ("?", isinstance(owner, CpuAgent)),
        "BASE": ("Q", owner.lds_aperture if isinstance(owner, GpuAgent) and not region.pool else 0),
        "BUS_WIDTH": ("I", bank.get("width", 0)),
        "MAX_CLOCK_FREQUENCY": ("I", bank.get("mem_clk_max", 0)),
    }
    return Info("REGION", answers)


def rukh_hsa_pool_info(
    c: HsaCall, region: MemoryPool, attribute: int, value: Pointer, size: Pointer
) -> None:
    """Serves `hsa_amd_memory_pool_get_info`. The stub keeps the answer, and so needs its size."""
    on_host = isinstance(region.owner, CpuAgent)
    answers = {**_describe(region), "ACCESSIBLE_BY_ALL": ("?", on_host)}
    if region.pool:
        answers["LOCATION"] = "I", not on_host
    layout, *values = Info("MEMORY_POOL", answers).answer(attribute)
    c.program.put(value, layout, *values)
    c.program.put(size, "I", struct.calcsize(layout))


def _link(agent: Agent, region: Region) -> Properties | None:
    """The way from another agent to the region, if it can use it."""
    pool, owner = region.pool, region.owner
    if not pool or agent is owner or (isinstance(agent, CpuAgent) and not pool.host_accessible):
        return None
    hives = {each.node.number("hive_id") for each in (agent, owner)}
    if isinstance(owner, GpuAgent) and pool.flags == PoolFlags.FINE_GRAINED and len(hives) > 1:
        return None
    links = agent.node.io_links + agent.node.p2p_links
    usable = (link for link in links if not link["flags"] & _NO_PEER_DMA)
    return next((link for link in usable if link["node_to"] == owner.node_id), None)


def _link_info(link: Properties | None) -> Answer:
    if link is None:
        return ("28x",)
    flags, kind = link["flags"], _LINK_TYPES.get(link["type"], _QPI)
    speeds = (link[f"{end}_{what}"] for what in ("latency", "bandwidth") for end in ("min", "max"))
    absent = _NO_ATOMICS_32, _NO_ATOMICS_64, topology.HSA_IOLINK_FLAGS_NON_COHERENT
    return "4I3?2I", *speeds, *(not flags & bit for bit in absent), kind, link["weight"]


def hsa_amd_agent_memory_pool_get_info(agent: Agent, region: MemoryPool) -> Info:
    link = _link(agent, region)
    among_cpus = isinstance(agent, CpuAgent) and isinstance(region.owner, CpuAgent)
    access = _BY_DEFAULT if agent is region.owner or among_cpus else _ON_REQUEST if link else _NEVER
    answers = {
        "ACCESS": ("I", access),
        "NUM_LINK_HOPS": ("I", link is not None),
        "LINK_INFO": _link_info(link),
    }
    return Info("AGENT_MEMORY_POOL", answers)


def hand_over(c: HsaCall, held: Allocation, result: Pointer) -> None:
    """Tells the program the address of new memory, or frees the memory if that fails."""
    try:
        c.program.put(result, "Q", held.address)
    except OSError:
        take_back(c, held, Status.ERROR)
        raise


def take_back(c: HsaCall, allocation: Allocation | None, status: Status) -> None:
    c.runtime.held_memory.free(allocation, status, c.thread.call)


def _allocate(
    c: HsaCall, region: Region, size: int, flags: int, mapped: bool, result: Pointer
) -> None:
    require(size)
    pool = region.pool
    if pool is None:
        raise HsaError("LDS cannot be allocated", Status.INVALID_ALLOCATION)
    hand_over(c, c.runtime.held_memory.allocate(pool, size, AllocationFlags(flags), mapped), result)


def hsa_amd_memory_pool_allocate(
    c: HsaCall, region: MemoryPool, size: int, flags: int, result: Pointer
) -> None:
    """No GPU can use the host's memory before `hsa_amd_agents_allow_access`."""
    _allocate(c, region, size, flags, isinstance(region.owner, GpuAgent), result)


def hsa_memory_allocate(c: HsaCall, region: Region, size: int, result: Pointer) -> None:
    _allocate(c, region, size, 0, True, result)


def starting_at(c: HsaCall, address: int, origin: Origin) -> Allocation | None:
    found = c.runtime.memory.find(address)
    return found if found and (found.address, found.origin) == (address, origin) else None


def hsa_amd_memory_pool_free(c: HsaCall, address: int) -> None:
    if address:
        take_back(c, starting_at(c, address, Origin.ALLOCATED), Status.INVALID_ALLOCATION)


hsa_memory_free = hsa_amd_memory_pool_free


def hsa_memory_assign_agent(address: Pointer, agent: Agent, access: int) -> None:
    """Coarse-grained memory needs no change of owner on AMD's GPUs."""
    require(Access.READ <= access <= Access.READ | Access.WRITE)


def hsa_memory_register(address: int, size: int) -> None:
    """The specification makes this a hint."""
    require(size or not address)


def hsa_memory_deregister(address: int, size: int) -> None:
    """Takes back a hint."""


def hsa_amd_agents_allow_access(
    c: HsaCall, count: int, agents: Pointer, flags: int, address: Pointer
) -> None:
    require(count and not flags)
    found, virtual = c.runtime.memory.find(address), c.runtime.virtual_memory
    if not found or found.address != address or found.pinned_at:
        access = dict.fromkeys(
            c.session.find_each(Agent, count, agents), Access.READ | Access.WRITE
        )
        return virtual.set_access(*virtual.run_from(address), access)
    c.runtime.held_memory.allow_access(found, c.session.gpus_among(count, agents))


def _serves_hip_5(c: HsaCall) -> bool:
    return any(version[:1] == (5,) for version in c.session.hip_versions)


def _lock(
    c: HsaCall, host: int, size: int, agents: int, count: int, pool: Pool, result: Pointer
) -> None:
    """As in ROCr, to name one GPU is to name them all."""
    require(size and bool(agents) == bool(count) and count < 1 << 31)
    gpus = c.session.gpus_among(count, agents) if count else c.runtime.gpus
    # HIP 5 aborts when it unregisters memory whose two addresses are the same.
    if not gpus or (not _serves_hip_5(c) and c.runtime.svm.register(host, size, pool)):
        return c.program.put(result, "Q", host)
    pin = c.runtime.memory.pin(pool, host, size, c.runtime.gpus, executable=True)
    hand_over(c, c.runtime.held_memory.add(pin), result)


def hsa_amd_memory_lock(
    c: HsaCall, host: Pointer, size: int, agents: int, count: int, result: Pointer
) -> None:
    pools = c.runtime.cpus[0].pools
    pool = next(pool for pool in pools if not pool.flags & PoolFlags.FINE_GRAINED)  # as ROCr picks
    _lock(c, host, size, agents, count, pool, result)


def hsa_amd_memory_lock_to_pool(
    c: HsaCall,
    host: Pointer,
    size: int,
    agents: int,
    count: int,
    region: MemoryPool,
    flags: int,
    result: Pointer,
) -> None:
    require(not flags)
    if not region.pool or not isinstance(region.owner, CpuAgent):
        raise HsaError("memory can be locked only to a CPU's pool", Status.INVALID_MEMORY_POOL)
    _lock(c, host, size, agents, count, region.pool, result)


def hsa_amd_memory_unlock(c: HsaCall, host: int) -> None:
    c.runtime.held_memory.unlock(host)


def hsa_amd_register_deallocation_callback(
    c: HsaCall, address: Pointer, callback: Pointer, data: int
) -> None:
    c.runtime.held_memory.add_notifier(callback, address, data)


def hsa_amd_deregister_deallocation_callback(
    c: HsaCall, address: Pointer, callback: Pointer
) -> None:
    c.runtime.held_memory.remove_notifier(callback, address)
