"""What Linux's PCI core shows of a card."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.sysfs.entries import Folder, Link

GIGATRANSFERS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}  # a second, by generation
_SOCKETS = Path("/sys/devices/system/node")
_RESOURCES = 13
# Offsets and bits in the configuration space, from Linux's pci_regs.h.
_CONFIG_BYTES = 256
_SUBSYSTEM, _FIRST_CAPABILITY, _EXPRESS = 0x2C, 0x34, 0x64
_LINK_CAPABILITIES, _LINK_STATUS, _DEVICE_CAPABILITIES_2 = 0x0C, 0x12, 0x24
_MEMORY_AND_MASTER, _HAS_CAPABILITIES = 0x6, 0x10
_EXPRESS_ID, _ENDPOINT_VERSION_2, _COMPLETES_ATOMICS = 0x10, 0x2, 0x180


class Address(NamedTuple):
    domain: int
    bus: int
    slot: int

    @classmethod
    def of(cls, gpu: Gpu) -> "Address":
        """A card is function 0. In `location_id`, the function's bits number its partitions."""
        location = gpu.node.number("location_id")
        return cls(gpu.node.number("domain"), location >> 8 & 0xFF, location >> 3 & 0x1F)

    @property
    def bus_name(self) -> str:
        return f"{self.domain:04x}:{self.bus:02x}"

    @property
    def path(self) -> str:
        """Each card is directly on a root bus, with no bridge above it."""
        return f"/sys/devices/pci{self.bus_name}/{self}"

    def __str__(self) -> str:
        return f"{self.bus_name}:{self.slot:02x}.0"


def pci_files(gpu: Gpu, revision: int, socket: int) -> Folder:
    """A card that has no registers, and so no address ranges or interrupt."""
    vendor, device = gpu.node.number("vendor_id") & 0xFFFF, gpu.device_id & 0xFFFF
    kind, (generation, lanes) = gpu.profile.figures["pci_class"], gpu.pcie_link
    speed = f"{GIGATRANSFERS[generation]} GT/s PCIe"
    alias = (
        f"pci:v{vendor:08X}d{device:08X}sv{vendor:08X}sd{device:08X}"
        f"bc{kind >> 16:02X}sc{kind >> 8 & 0xFF:02X}i{kind & 0xFF:02X}"
    )
    uevent = (
        "DRIVER=amdgpu",
        f"PCI_CLASS={kind:04X}",
        f"PCI_ID={vendor:04X}:{device:04X}",
        f"PCI_SUBSYS_ID={vendor:04X}:{device:04X}",
        f"PCI_SLOT_NAME={Address.of(gpu)}",
        f"MODALIAS={alias}",
    )
    return {
        "vendor": f"{vendor:#06x}",
        "device": f"{device:#06x}",
        "subsystem_vendor": f"{vendor:#06x}",
        "subsystem_device": f"{device:#06x}",
        "revision": f"{revision:#04x}",
        "class": f"{kind:#08x}",
        "modalias": alias,
        "uevent": "\n".join(uevent),
        "config": _config_space(
            vendor, device, kind << 8 | revision & 0xFF, lanes << 4 | generation
        ),
        "resource": "\n".join([" ".join([f"{0:#018x}"] * 3)] * _RESOURCES),
        "irq": 0,
        "enable": 1,
        "power_state": "D0",
        "power": {"runtime_status": "active", "control": "on"},
        "max_link_speed": speed,
        "current_link_speed": speed,
        "max_link_width": lanes,
        "current_link_width": lanes,
        "driver": Link("/sys/bus/pci/drivers/amdgpu"),
        "subsystem": Link("/sys/bus/pci"),
        **_locality(socket),
    }


def bus_files(socket: int) -> Folder:
    near = _locality(socket)
    names = {"local_cpus": "cpuaffinity", "local_cpulist": "cpulistaffinity"}
    return {name: near[same] for same, name in names.items() if same in near}


def _locality(socket: int) -> Folder:
    """The host's CPUs that are near a card. A socket that the host lacks has those of its first."""
    for number in (socket, 0):
        with suppress(OSError):
            return {
                "local_cpus": (_SOCKETS / f"node{number}/cpumap").read_bytes(),
                "local_cpulist": (_SOCKETS / f"node{number}/cpulist").read_bytes(),
                "numa_node": number,
            }
    return {"numa_node": -1}


def _config_space(vendor: int, device: int, class_and_revision: int, link: int) -> bytes:
    space = bytearray(_CONFIG_BYTES)
    header = vendor, device, _MEMORY_AND_MASTER, _HAS_CAPABILITIES, class_and_revision
    struct.pack_into("<4HI", space, 0, *header)
    struct.pack_into("<2H", space, _SUBSYSTEM, vendor, device)
    space[_FIRST_CAPABILITY] = _EXPRESS
    struct.pack_into("<2H", space, _EXPRESS, _EXPRESS_ID, _ENDPOINT_VERSION_2)
    struct.pack_into("<I", space, _EXPRESS + _LINK_CAPABILITIES, link)
    struct.pack_into("<H", space, _EXPRESS + _LINK_STATUS, link)
    struct.pack_into("<I", space, _EXPRESS + _DEVICE_CAPABILITIES_2, _COMPLETES_ATOMICS)
    return bytes(space)
