"""Lays a list of cards out as the topology that Linux would show for them."""

import os
from collections.abc import Iterator, Sequence
from itertools import permutations

from rukh.kfd import topology as kfd
from rukh.kfd.topology import Node, Properties, Topology
from rukh.limits import host_memory_bytes
from rukh.vgpu.machine.profile import Profile

SYSTEM = {"platform_oem": 0, "platform_id": 0, "platform_rev": 0}
FIRST_GPU_ID = 0x1000
FIRST_RENDER_MINOR = 128
_FIRST_SIMD_ID = 0x80001000
_FIRST_UNIQUE_ID = 0x52554B4800000001
_FIRST_HIVE_ID = 0x4849564500000001

# The figures of a profile that go into other files than the node's own properties.
_NOT_PROPERTIES = ("vram_", "l1_", "l2_", "l3_", "pci", "xgmi_", "system_")

# A CPU's file has these too, all zero.
GPU_PROPERTIES = """simd_count simd_id_base max_waves_per_simd lds_size_in_kb gds_size_in_kb
    num_gws wave_front_size array_count simd_arrays_per_engine cu_per_simd_array simd_per_cu
    max_slots_scratch_cu gfx_target_version vendor_id device_id location_id domain drm_render_minor
    hive_id num_sdma_engines num_sdma_xgmi_engines num_sdma_queues_per_engine num_cp_queues"""
_VRAM_HEAPS = (kfd.HSA_MEM_HEAP_TYPE_FB_PUBLIC, kfd.HSA_MEM_HEAP_TYPE_FB_PRIVATE)
_CPU_MHZ = 3000
_PCIE_WEIGHT = 20
_XGMI_WEIGHT = 15
_SOCKET_WEIGHT = 13  # of XGMI within one package
_BUSES = range(1, 256)
# The copy engine nearest to each link in a hive of eight MI300s, by its ends' places, as in Linux.
_NEAREST_ENGINES = (
    (0, 14, 12, 2, 4, 8, 10, 6),
    (14, 0, 2, 10, 8, 4, 6, 12),
    (10, 2, 0, 12, 14, 6, 4, 8),
    (2, 12, 10, 0, 6, 14, 8, 4),
    (4, 8, 14, 6, 0, 10, 12, 2),
    (8, 4, 6, 14, 12, 0, 2, 10),
    (10, 6, 4, 8, 12, 2, 0, 14),
    (6, 12, 8, 4, 2, 10, 14, 0),
)


def lay_out(profiles: Sequence[Profile]) -> tuple[Topology, dict[int, Profile]]:
    """A machine with one CPU and these cards, and which card each GPU node is."""
    nodes = [cpu_node()]
    cards: dict[int, Profile] = {}
    simd_id = _FIRST_SIMD_ID
    if system := sum(profile.figures.get("system_bytes", 0) for profile in profiles):
        nodes[0].mem_banks[0]["size_in_bytes"] = system
    for index, (profile, bus) in enumerate(zip(profiles, _free_buses(), strict=False)):
        node = gpu_node(profile, index, simd_id)
        node.properties["location_id"] = bus << 8
        simd_id += node.compute_units
        has_peers = profile.figures["xgmi_bandwidth"] and profiles.count(profile) > 1
        if has_peers or profile.cpu_link == "xgmi":
            node.properties["hive_id"] = _FIRST_HIVE_ID + profiles.index(profile)
        if profile.cpu_link == "none":
            node.properties["cpu_cores_count"] = nodes[0].properties["cpu_cores_count"]
            node.mem_banks = nodes[0].mem_banks
            nodes[0] = node
            cards[0] = profile
        else:
            cards[len(nodes)] = profile
            nodes.append(node)
    _link(nodes, {number: profile for number, profile in cards.items() if number})

    return Topology(nodes, dict(SYSTEM)), dict(sorted(cards.items()))


def _free_buses() -> list[int]:
    """The PCI buses that cards may have, those with none of the host's devices first."""
    try:
        taken = set(os.listdir("/sys/class/pci_bus"))
    except OSError:
        taken = set()
    return sorted(_BUSES, key=lambda bus: f"0000:{bus:02x}" in taken)


def cpu_node() -> Node:
    properties = {
        "cpu_cores_count": os.sysconf("SC_NPROCESSORS_ONLN"),
        "cpu_core_id_base": 0,
        **dict.fromkeys(GPU_PROPERTIES.split(), 0),
        "max_engine_clk_ccompute": _CPU_MHZ,
    }
    size = host_memory_bytes()
    return Node(0, "", properties, [_bank(kfd.HSA_MEM_HEAP_TYPE_SYSTEM, size, 64, 3200)])


def gpu_node(profile: Profile, index: int, simd_id: int = _FIRST_SIMD_ID) -> Node:
    figures, target = profile.figures, profile.target
    properties = {
        "cpu_cores_count": 0,
        "cpu_core_id_base": 0,
        "simd_id_base": simd_id,
        "gfx_target_version": target.gfx_target_version,
        "wave_front_size": target.wave_size,
        "lds_size_in_kb": target.lds_bytes // 1024,
        **{key: value for key, value in figures.items() if not key.startswith(_NOT_PROPERTIES)},
        "location_id": (index + 1) << 8,  # a PCI bus for each card
        "domain": 0,
        "drm_render_minor": FIRST_RENDER_MINOR + index,
        "hive_id": 0,
        "unique_id": _FIRST_UNIQUE_ID + (index << 56),
        "max_engine_clk_ccompute": _CPU_MHZ,
    }
    vram = _bank(
        kfd.HSA_MEM_HEAP_TYPE_FB_PUBLIC,
        profile.vram_bytes,
        figures["vram_width"],
        figures["vram_clock"],
    )
    node = Node(FIRST_GPU_ID + index, profile.chip, properties, [vram])
    node.caches = list(caches(profile, simd_id, node.compute_units))
    return node


def _bank(heap_type: int, size: int, width: int, clock: int) -> Properties:
    return {
        "heap_type": heap_type,
        "size_in_bytes": size,
        "flags": 0,
        "width": width,
        "mem_clk_max": clock,
    }


def caches(profile: Profile, simd_id: int, compute_units: int) -> Iterator[Properties]:
    data, instruction = kfd.HSA_CACHE_TYPE_DATA, kfd.HSA_CACHE_TYPE_INSTRUCTION
    for level, kind, kib, sharers in (
        (1, data, profile.figures["l1_kib"], 1),
        (1, instruction, 32, 2),
        (1, data, 16, 2),  # the scalar cache
        (2, data, profile.figures["l2_kib"], compute_units),
        (3, data, profile.figures["l3_kib"], compute_units),
    ):
        for first in range(0, compute_units if kib else 0, sharers):
            yield {
                "processor_id_low": simd_id + first,
                "level": level,
                "size": kib,
                "cache_line_size": 64,
                "cache_lines_per_tag": 0,
                "association": 0,
                "latency": 0,
                "type": kind | kfd.HSA_CACHE_TYPE_HSACU,
                "sibling_map": (1 << min(sharers, compute_units - first, 256)) - 1,
            }


def _link(nodes: list[Node], discrete: dict[int, Profile]) -> None:
    """Joins each card to the CPU, and to the others by XGMI or else through the CPU."""
    pcie, xgmi = kfd.HSA_IOLINK_TYPE_PCIEXPRESS, kfd.HSA_IOLINK_TYPE_XGMI
    for card, profile in discrete.items():
        down, up = cpu_links(0, card, profile)
        if profile.cpu_link == "xgmi":  # Linux counts the CPU among the hive
            nodes[0].properties["hive_id"] = nodes[card].properties["hive_id"]
        nodes[0].io_links.append(down)
        nodes[card].io_links.append(up)
    for card, peer in permutations(discrete, 2):
        node, hive = nodes[card], nodes[card].properties["hive_id"]
        if hive and hive == nodes[peer].properties["hive_id"]:
            kind = "xgmi_die" if _share_a_card(card, peer, discrete) else "xgmi"
            bandwidth = discrete[card].figures[f"{kind}_bandwidth"]
            engines = _engines_to_peer(card, peer, discrete)
            node.io_links.append(_io_link(xgmi, card, peer, _XGMI_WEIGHT, bandwidth, engines))
        else:
            bandwidth = min(discrete[end].figures["pcie_bandwidth"] for end in (card, peer))
            node.p2p_links.append(_io_link(pcie, card, peer, 2 * _PCIE_WEIGHT, bandwidth))


def _host_engines(profile: Profile) -> int:
    return (1 << profile.figures["num_sdma_engines"]) - 1


def _engines_to_peer(card: int, peer: int, gpus: dict[int, Profile]) -> int:
    """The mask of copy engines that Linux recommends over XGMI."""
    figures = gpus[card].figures
    hive = [number for number, other in gpus.items() if other == gpus[card]]
    if len(hive) == len(_NEAREST_ENGINES) and figures["num_sdma_xgmi_engines"] == 14:
        return 1 << _NEAREST_ENGINES[hive.index(card)][hive.index(peer)]
    for_xgmi = (1 << figures["num_sdma_xgmi_engines"]) - 1 << figures["num_sdma_engines"]
    return for_xgmi or _host_engines(gpus[card])


def _share_a_card(first: int, second: int, gpus: dict[int, Profile]) -> bool:
    """Whether two nodes of one product are dies of one card."""
    profile = gpus[first]
    alike = [number for number, other in gpus.items() if other == profile]
    return alike.index(first) // profile.dies == alike.index(second) // profile.dies


def cpu_links(cpu: int, card: int, profile: Profile) -> tuple[Properties, Properties]:
    """The link from a CPU's node to a card's, and the one back."""
    if profile.cpu_link != "xgmi":
        return pcie_links(cpu, card, profile)
    xgmi, bandwidth = kfd.HSA_IOLINK_TYPE_XGMI, profile.figures["xgmi_cpu_bandwidth"]
    weight = _SOCKET_WEIGHT if profile.integrated else _XGMI_WEIGHT
    down = _io_link(xgmi, cpu, card, weight, bandwidth, _host_engines(profile))
    return down, _io_link(xgmi, card, cpu, weight, bandwidth, _host_engines(profile))


def pcie_links(cpu: int, card: int, profile: Profile) -> tuple[Properties, Properties]:
    pcie, bandwidth = kfd.HSA_IOLINK_TYPE_PCIEXPRESS, profile.figures["pcie_bandwidth"]
    down = _io_link(pcie, cpu, card, _PCIE_WEIGHT, bandwidth, _host_engines(profile))
    down["flags"] |= kfd.HSA_IOLINK_FLAGS_NON_COHERENT
    return down, _io_link(pcie, card, cpu, _PCIE_WEIGHT, bandwidth, _host_engines(profile))


def _io_link(
    kind: int, source: int, destination: int, weight: int, bandwidth: int, engines: int = 0
) -> Properties:
    return {
        "type": kind,
        "version_major": 0,
        "version_minor": 0,
        "node_from": source,
        "node_to": destination,
        "weight": weight,
        "min_latency": 0,
        "max_latency": 0,
        "min_bandwidth": bandwidth if kind == kfd.HSA_IOLINK_TYPE_XGMI else 0,
        "max_bandwidth": bandwidth,
        "recommended_transfer_size": 0,
        "recommended_sdma_engine_id_mask": engines,
        "flags": kfd.HSA_IOLINK_FLAGS_ENABLED,
    }


def system_bytes(node: Node) -> int:
    banks = (b for b in node.mem_banks if b.get("heap_type") == kfd.HSA_MEM_HEAP_TYPE_SYSTEM)
    return sum(bank.get("size_in_bytes", 0) for bank in banks)


def vram_bytes(node: Node) -> int:
    return sum(bank["size_in_bytes"] for bank in _vram_banks(node))


def set_vram(node: Node, size: int) -> None:
    """Fills the banks in order. The last takes what is left."""
    banks = list(_vram_banks(node))
    if banks and node.properties.get("local_mem_size"):
        node.properties["local_mem_size"] = size
    for bank in banks:
        bank["size_in_bytes"] = size if bank is banks[-1] else min(size, bank["size_in_bytes"])
        size -= bank["size_in_bytes"]


def hide_vram(topology: Topology) -> None:
    """As for cards whose memory the CPU cannot map. Linux shows no link from a CPU to those."""
    hidden = {n for n, node in enumerate(topology.nodes) if any(_vram_banks(node))}
    for number, node in enumerate(topology.nodes):
        for bank in _vram_banks(node):
            bank["heap_type"] = kfd.HSA_MEM_HEAP_TYPE_FB_PRIVATE
        for links in () if number in hidden else (node.io_links, node.p2p_links):
            links[:] = [link for link in links if link.get("node_to") not in hidden]


def drop_svm(topology: Topology) -> None:
    """As under a Linux that was built without shared virtual memory."""
    for node in filter(kfd.has_svm, topology.nodes):
        node.properties["capability"] &= ~kfd.HSA_CAP_SVMAPI_SUPPORTED


def _vram_banks(node: Node) -> Iterator[Properties]:
    return (bank for bank in node.mem_banks if bank.get("heap_type") in _VRAM_HEAPS)
