"""From the driver's topology to the agents that a program may use."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from rukh.hsa.agent import CpuAgent, GpuAgent, bank_bytes, uuid_of
from rukh.hsa.cu_masks import usable_mask
from rukh.hsa.environment import Environment
from rukh.hsa.status import HsaError, driver_call
from rukh.kfd import Client, abi, topology
from rukh.kfd.topology import Node, Topology, TopologyError
from rukh.targets import BY_GFX_VERSION
from rukh.text import printable, say

_OLD_DOORBELLS = {0: "Kaveri, Hawaii and Tonga", 1: "Carrizo, Fiji, Polaris and VegaM"}
# The runtime divides by these.
_GEOMETRY = ("simd_per_cu", "simd_arrays_per_engine", "array_count", "max_waves_per_simd")


@dataclass(frozen=True)
class SkippedGpu:
    node_id: int
    name: str
    reason: str

    def __str__(self) -> str:
        return f"skipped the GPU at node {self.node_id} ({printable(self.name)}): {self.reason}"


class Agents(NamedTuple):
    cpus: list[CpuAgent]
    gpus: list[GpuAgent]
    skipped: list[SkippedGpu]


def discover(client: Client, environment: Environment) -> Agents:
    """A GPU that cannot be driven is left out, with a notice. Any other trouble is an error."""
    if (major := driver_version(client)[0]) != abi.KFD_IOCTL_MAJOR_VERSION:
        raise HsaError(f"the driver's interface is version {major}, not 1")
    try:
        with driver_call("read the driver's topology"):
            nodes = Topology.read(client.read_topology).nodes
        return _agents(client, environment, nodes)
    except TopologyError as error:
        raise HsaError(str(error)) from error
    except KeyError as error:
        raise HsaError(f"the topology lacks the property {error}") from error


def _agents(client: Client, environment: Environment, nodes: list[Node]) -> Agents:
    system_bytes = sum(bank_bytes(node, topology.HSA_MEM_HEAP_TYPE_SYSTEM) for node in nodes)
    cpus = [
        CpuAgent(node_id, node, system_bytes)
        for node_id, node in enumerate(nodes)
        if node.number("cpu_cores_count")
    ]
    if not cpus:
        raise HsaError("the topology has no CPU node")
    agents = Agents(cpus, [], [])

    granted = _open_render_nodes(client, nodes)
    uuids = [uuid_of(nodes[node_id]) for node_id, _ in granted]
    xnack = _choose_xnack(client, environment.xnack)
    apertures = _apertures(client, len(nodes))
    for index in visible_indices(environment.visible_devices, uuids):
        node_id, descriptor = granted[index]
        node = nodes[node_id]
        overrides = environment.version_overrides
        version = overrides.get(node_id, overrides.get(None, node.number("gfx_target_version")))
        if reason := _why_unusable(node, version):
            names = (node.name, BY_GFX_VERSION[version].name if version in BY_GFX_VERSION else "")
            agents.skipped.append(SkippedGpu(node_id, ", ".join(filter(None, names)), reason))
            say(agents.skipped[-1])
            continue
        if not all(node.properties[name] for name in _GEOMETRY) or not node.shader_engines:
            raise HsaError(f"node {node_id} has a zero among {', '.join(_GEOMETRY)}")
        if node.gpu_id not in apertures:
            raise HsaError(f"the driver reports no address ranges for node {node_id}")
        _acquire(client, node_id, node.gpu_id, descriptor)
        target, mask = BY_GFX_VERSION[version], environment.cu_masks.get(len(agents.gpus), 0)
        agents.gpus.append(
            GpuAgent(
                node_id,
                node,
                target=target,
                host=_nearest_cpu(node_id, node, cpus),
                render_descriptor=descriptor,
                lds_aperture=apertures[node.gpu_id].lds_base,
                scratch_aperture=apertures[node.gpu_id].scratch_base,
                xnack=xnack,
                force_fine_grain=environment.force_fine_grain_pcie,
                allowed_units=usable_mask(mask, target, node.compute_units),
            )
        )
    return agents


def visible_indices(selection: str | None, uuids: list[str]) -> list[int]:
    """The GPUs that ROCR_VISIBLE_DEVICES picks, up to its first invalid or repeated entry."""
    if selection is None:
        return list(range(len(uuids)))
    chosen: list[int] = []
    for entry in selection.upper().split(","):
        entry = entry.strip()
        if re.fullmatch("GPU-[0-9A-F]{1,16}", entry):
            matches = [index for index, uuid in enumerate(uuids) if uuid.upper().startswith(entry)]
        else:
            matches = [int(entry)] if re.fullmatch("[0-9]{1,9}", entry) else []
        if len(matches) != 1 or matches[0] >= len(uuids) or matches[0] in chosen:
            break
        chosen += matches
    return chosen


def _why_unusable(node: Node, version: int) -> str | None:
    doorbell = node.doorbell_type
    if doorbell != topology.HSA_CAP_DOORBELL_TYPE_2_0:
        kind = f"as on {_OLD_DOORBELLS[doorbell]}" if doorbell in _OLD_DOORBELLS else "reserved"
        return f"doorbell type {doorbell} ({kind}) is not supported; only type 2 (from Vega on) is"
    if version not in BY_GFX_VERSION:
        dotted = f"{version // 10000}.{version // 100 % 100}.{version % 100}"
        return f"its ISA, version {dotted}, is unknown"
    return None


def _nearest_cpu(node_id: int, node: Node, cpus: list[CpuAgent]) -> CpuAgent:
    distances = {link["node_to"]: link["weight"] for link in node.p2p_links + node.io_links}
    distances[node_id] = 0
    return min(cpus, key=lambda cpu: distances.get(cpu.node_id, sys.maxsize))


def driver_version(client: Client) -> tuple[int, int]:
    version = abi.kfd_ioctl_get_version_args()
    with driver_call("read the driver's version"):
        client.ioctl(abi.AMDKFD_IOC_GET_VERSION, version)
    return version.major_version, version.minor_version


def _open_render_nodes(client: Client, nodes: list[Node]) -> list[tuple[int, int]]:
    """Node ids and descriptors. Sysfs lists all the host's GPUs, even those a container lacks."""
    granted = []
    for node_id, node in enumerate(nodes):
        if node.gpu_id and node.number("simd_count"):
            with (
                driver_call(f"open the render node of node {node_id}"),
                suppress(FileNotFoundError, PermissionError),
            ):
                minor = node.properties["drm_render_minor"]
                granted.append((node_id, client.open_render_node(minor)))
    return granted


def _choose_xnack(client: Client, wanted: bool | None) -> bool:
    """Whether XNACK is on, once the driver has been asked for what the user wants."""
    if wanted is not None:
        with suppress(OSError):  # not every GPU can retry an access
            client.ioctl(abi.AMDKFD_IOC_SET_XNACK_MODE, abi.kfd_ioctl_set_xnack_mode_args(wanted))
    query = abi.kfd_ioctl_set_xnack_mode_args(xnack_enabled=-1)
    with suppress(OSError):  # drivers from before xnack have no such call
        client.ioctl(abi.AMDKFD_IOC_SET_XNACK_MODE, query)
    return bool(query.xnack_enabled == 1)


def _apertures(client: Client, most: int) -> dict[int, abi.kfd_process_device_apertures]:
    found = (abi.kfd_process_device_apertures * most)()
    query = abi.kfd_ioctl_get_process_apertures_new_args(num_of_nodes=most)
    with driver_call("read the GPUs' address ranges"):
        client.ioctl(
            abi.AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, query, kfd_process_device_apertures_ptr=found
        )
    return {apertures.gpu_id: apertures for apertures in found[: query.num_of_nodes]}


def _acquire(client: Client, node_id: int, gpu_id: int, descriptor: int) -> None:
    policy = abi.kfd_ioctl_set_memory_policy_args(
        gpu_id=gpu_id,
        default_policy=abi.KFD_IOC_CACHE_POLICY_NONCOHERENT,
        alternate_policy=abi.KFD_IOC_CACHE_POLICY_COHERENT,
    )
    with driver_call(f"set up the GPU at node {node_id}"):
        client.ioctl(abi.AMDKFD_IOC_ACQUIRE_VM, abi.kfd_ioctl_acquire_vm_args(descriptor, gpu_id))
        client.ioctl(abi.AMDKFD_IOC_SET_MEMORY_POLICY, policy)
