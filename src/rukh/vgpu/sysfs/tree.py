"""Puts a machine's devices, and the links to them, where Linux has them under /sys."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

from rukh.kfd.topology import Topology
from rukh.vgpu.host import Machine
from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.sysfs import amdgpu, pci
from rukh.vgpu.sysfs.entries import Entry, Folder, Link, Shared
from rukh.vgpu.sysfs.processes import process_folders

_KFD = "/sys/devices/virtual/kfd/kfd"
DRM_MAJOR = 226
_DRIVER = "/sys/bus/pci/drivers/amdgpu"
_MODULE = "/sys/module/amdgpu"
_LINUX_VERSION = "7.3.0"  # whose driver the virtual one follows
_FIRST_HWMON = 100  # past the host's own


def build_tree(machine: Machine) -> Folder:
    """The root folder. Nothing is written, and the folders of cards are made when first used."""
    tree = _Tree(machine)
    cards = defaultdict(list)
    for gpu in machine.listed_gpus:
        cards[pci.Address.of(gpu)].append(gpu)
    for address, partitions in cards.items():
        tree.add_card(address, partitions)
    return tree.root


class _Tree:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._numbers = {gpu: number for number, gpu in enumerate(machine.listed_gpus)}
        self.root: Folder = Shared({})
        # The host's own GPUs cannot be opened, so these leave them out.
        self._put("/sys/class/drm", {})
        self._put("/sys/dev/char", Shared({}, hiding=(f"{DRM_MAJOR}:",)))
        self._put(_DRIVER, {"module": Link(_MODULE)})
        self._put("/sys/class/kfd", {"kfd": Link(_KFD)})
        kfd: Folder = {
            "topology": cache(partial(_topology_folder, machine.topology)),
            "proc": partial(process_folders, machine),
            "subsystem": Link("/sys/class/kfd"),
        }
        self._put(posixpath.dirname(_KFD), {"kfd": kfd})
        module: Folder = {
            "initstate": "live",
            "version": _LINUX_VERSION,
            "parameters": {"cwsr_enable": 1, "pcie_p2p": "Y"},
            "drivers": {"pci:amdgpu": Link(_DRIVER)},
        }
        self._put(_MODULE, module)

    def add_card(self, address: pci.Address, partitions: Sequence[Gpu]) -> None:
        machine, (gpu, *others) = self._machine, partitions
        socket = _nearest_socket(gpu, machine.topology)
        self._add_bus(address, socket)
        for folder in ("/sys/bus/pci/devices", _DRIVER):
            self._put(f"{folder}/{address}", Link(address.path))
        monitor = f"hwmon{_FIRST_HWMON + self._numbers[gpu]}"
        sensors = amdgpu.hwmon_files(gpu) | self._join("hwmon", address.path, monitor)
        nodes = self._drm_nodes(gpu, address.path)

        def files() -> Folder:
            return {
                **pci.pci_files(gpu, gpu.revision([gpu, *machine.gpus]), socket),
                **amdgpu.driver_files(machine.parts, partitions),
                **self._hive_files(gpu),
                "hwmon": {monitor: sensors},
                "drm": nodes,
            }

        self._put(address.path, cache(files))
        for other in others:
            self._add_partition(other)

    def _add_bus(self, address: pci.Address, socket: int) -> None:
        bridge = posixpath.dirname(address.path)
        files = pci.bus_files(socket) | self._join("pci_bus", bridge, address.bus_name)
        self._put(f"{bridge}/pci_bus/{address.bus_name}", files)

    def _add_partition(self, gpu: Gpu) -> None:
        """Each partition after a card's first is a platform device."""
        name = f"amdgpu_xcp_{self._numbers[gpu]}"
        path = f"/sys/devices/platform/{name}"
        files: Folder = {
            "uevent": f"MODALIAS=platform:{name}",
            "subsystem": Link("/sys/bus/platform"),
            "drm": self._drm_nodes(gpu, path),
            **amdgpu.discovery_files(gpu),
        }
        self._put(path, files)

    def _drm_nodes(self, gpu: Gpu, device: str) -> Folder:
        nodes: Folder = {}
        for kind, minor in (("card", self._numbers[gpu]), ("renderD", gpu.render_minor)):
            name = f"{kind}{minor}"
            number = f"{DRM_MAJOR}:{minor}"
            uevent = f"MAJOR={DRM_MAJOR}\nMINOR={minor}\nDEVNAME=dri/{name}\nDEVTYPE=drm_minor"
            nodes[name] = {"dev": number, "uevent": uevent, **self._join("drm", device, name)}
            self._put(f"/sys/dev/char/{number}", Link(f"{device}/drm/{name}"))
        return nodes

    def _hive_files(self, gpu: Gpu) -> Folder:
        hive = gpu.node.number("hive_id")
        members = [
            each for each in self._machine.listed_gpus if each.node.number("hive_id") == hive
        ]
        cards = list(dict.fromkeys(map(pci.Address.of, members)))
        if not hive or len(cards) < 2:
            return {}
        links = {f"node{n}": Link(card.path) for n, card in enumerate(cards, 1)}
        return {
            "xgmi_device_id": gpu.node.number("unique_id"),
            "xgmi_physical_id": cards.index(pci.Address.of(gpu)),
            "xgmi_hive_info": {"xgmi_hive_id": hive, **links},
        }

    def _join(self, kind: str, parent: str, name: str) -> Folder:
        """Lists a child of a device under /sys/class, and gives the links that it has itself."""
        self._put(f"/sys/class/{kind}/{name}", Link(f"{parent}/{kind}/{name}"))
        return {"device": Link(parent), "subsystem": Link(f"/sys/class/{kind}")}

    def _put(self, path: str, entry: Entry) -> None:
        """Each folder on the way that is not there yet is shared with the host."""
        _place(self.root, path.lstrip("/"), entry, lambda: Shared({}))


def _place(folder: Folder, path: str, entry: Entry, new: Callable[[], Folder]) -> None:
    *parents, name = path.split("/")
    for parent in parents:
        inner = folder.setdefault(parent, new())
        assert isinstance(inner, dict)
        folder = inner
    folder[name] = entry


def _topology_folder(topology: Topology) -> Folder:
    folder: Folder = {}
    for path in topology.folders():
        _place(folder, path, {}, dict)
    for path, text in topology.files().items():
        _place(folder, path, text.encode(), dict)
    return folder


def _nearest_socket(gpu: Gpu, topology: Topology) -> int:
    ends = [gpu.node_id, *(link["node_to"] for link in gpu.node.io_links)]
    return next((end for end in ends if topology.nodes[end].number("cpu_cores_count")), 0)
