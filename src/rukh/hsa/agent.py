"""CPUs and GPUs as the runtime presents them, each with its memory pools."""

from dataclasses import dataclass, field
from enum import IntFlag

from rukh.codeobj.target_id import TargetId
from rukh.kfd import topology
from rukh.kfd.abi import PAGE_BYTES
from rukh.kfd.topology import Node
from rukh.targets import Target


class PoolFlags(IntFlag):
    """HSA's global flags."""

    KERNARG = 1
    FINE_GRAINED = 2
    COARSE_GRAINED = 4
    EXTENDED_SCOPE = 8


@dataclass(frozen=True)
class Pool:
    owner: "Agent"
    flags: PoolFlags
    size: int
    max_allocation: int
    host_accessible: bool


@dataclass(frozen=True, eq=False)
class Cache:
    level: int
    size: int


@dataclass(eq=False)
class Agent:
    node_id: int
    node: Node = field(repr=False)
    pools: list[Pool] = field(init=False, repr=False, default_factory=list)
    caches: list[Cache] = field(init=False, repr=False, default_factory=list)

    @property
    def cache_sizes(self) -> tuple[int, ...]:
        """Bytes of data cache at levels 1 to 4; zero where there is none, or none is reported."""
        sizes = {cache.level: cache.size for cache in reversed(self.caches)}  # the first counts
        return tuple(sizes.get(level, 0) for level in range(1, 5))

    def _find_caches(self, kind: int) -> None:
        self.caches = [
            Cache(cache["level"], cache["size"] * 1024)
            for cache in self.node.caches
            if cache["type"] & kind and not cache["type"] & topology.HSA_CACHE_TYPE_INSTRUCTION
        ]


def bank_bytes(node: Node, heap_type: int) -> int:
    """The whole pages that a node has of one kind of memory."""
    size = sum(bank["size_in_bytes"] for bank in node.mem_banks if bank["heap_type"] == heap_type)
    return size - size % PAGE_BYTES


@dataclass(eq=False)
class CpuAgent(Agent):
    system_bytes: int  # of all nodes together, since one allocation may span them

    def __post_init__(self) -> None:
        self._find_caches(topology.HSA_CACHE_TYPE_CPU)
        kinds = [
            PoolFlags.FINE_GRAINED,
            PoolFlags.EXTENDED_SCOPE,
            PoolFlags.KERNARG | PoolFlags.FINE_GRAINED,
        ]
        if not self.node.number("simd_count"):
            kinds.append(PoolFlags.COARSE_GRAINED)
        size = bank_bytes(self.node, topology.HSA_MEM_HEAP_TYPE_SYSTEM)
        self.pools = [Pool(self, kind, size, self.system_bytes, True) for kind in kinds]

    @property
    def cores(self) -> int:
        return self.node.properties["cpu_cores_count"]

    @property
    def fine_grained_pool(self) -> Pool:
        return self.pools[0]

    @property
    def kernarg_pool(self) -> Pool:
        return self.pools[2]


def uuid_of(node: Node) -> str:
    unique_id = node.number("unique_id")
    return f"GPU-{unique_id:016x}" if unique_id else "GPU-XX"


@dataclass(eq=False)
class GpuAgent(Agent):
    target: Target
    host: CpuAgent  # the nearest
    render_descriptor: int
    lds_aperture: int
    scratch_aperture: int
    xnack: bool
    force_fine_grain: bool
    allowed_units: int = 0  # a mask from HSA_CU_MASK, if that limits its compute units
    is_coherent: bool = False  # as a program last set it; only Kaveri did more than remember it

    def __post_init__(self) -> None:
        self._find_caches(topology.HSA_CACHE_TYPE_HSACU)
        kinds = [PoolFlags.COARSE_GRAINED]
        if self.target.has_extended_scope_pool:
            kinds.append(PoolFlags.EXTENDED_SCOPE)
        if self.node.number("hive_id") or self.force_fine_grain:
            kinds.append(PoolFlags.FINE_GRAINED)
        for heap in (topology.HSA_MEM_HEAP_TYPE_FB_PUBLIC, topology.HSA_MEM_HEAP_TYPE_FB_PRIVATE):
            if size := bank_bytes(self.node, heap):
                public = heap == topology.HSA_MEM_HEAP_TYPE_FB_PUBLIC
                self.pools += [Pool(self, kind, size, size, public) for kind in kinds]

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def uuid(self) -> str:
        return uuid_of(self.node)

    @property
    def isa(self) -> TargetId:
        ecc = bool(self.node.properties["capability"] & topology.HSA_CAP_SRAM_EDCSUPPORTED)
        target = self.target
        return TargetId(
            target.name, ecc if target.sramecc else None, self.xnack if target.xnack else None
        )

    @property
    def xccs(self) -> int:
        """How many compute dies make up the agent."""
        return self.node.number("num_xcc") or 1

    @property
    def local_pool(self) -> Pool:
        """The GPU's own memory; on an APU, which has none, the host's."""
        return self.pools[0] if self.pools else self.host.fine_grained_pool

    @property
    def shared_pool(self) -> Pool:
        """The memory nearest the GPU that the host can also read and write."""
        return self.local_pool if self.local_pool.host_accessible else self.host.fine_grained_pool
