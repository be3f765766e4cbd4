"""A machine's parts of /dev and /sys, as files to which the preloaded library sends a program."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rukh.kfd.topology import Topology
from rukh.vgpu.machine.gpu import Gpu

_KFD = "sys/devices/virtual/kfd/kfd"
_SOCKETS = "sys/devices/system/node"
_DRM_MAJOR = 226

# Graphics and compute, SDMA and the bus interface, by their ids in Linux's soc15_hw_ip.h.
_BLOCKS = {"GC": 11, "SDMA0": 42, "NBIF": 108}
_VERSIONS = {
    "gfx942": "9.4.3 4.4.2 7.9.0",
    "gfx950": "9.5.0 4.4.4 7.9.0",
    "gfx1100": "11.0.0 6.0.0 4.3.0",
    "gfx1101": "11.0.3 6.0.3 4.3.0",
    "gfx1102": "11.0.2 6.0.2 4.3.1",
    "gfx1103": "11.0.1 6.0.1 7.7.0",
    "gfx1150": "11.5.0 6.1.0 7.11.0",
    "gfx1151": "11.5.1 6.1.1 7.11.1",
    "gfx1200": "12.0.0 7.0.0 6.3.1",
    "gfx1201": "12.0.1 7.0.1 6.3.1",
}


def write_tree(folder: Path, topology: Topology, gpus: Sequence[Gpu]) -> dict[Path, int]:
    """Writes the files under `folder`. Gives each render node's minor, by its path."""

    def write(path: str, text: str, mode: int = 0o444) -> Path:
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
        file.chmod(mode)
        return file

    def link(path: str, target: str | Path) -> None:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).symlink_to(target)

    for path, text in topology.files().items():
        write(f"{_KFD}/topology/{path}", text)
    link("sys/class/kfd/kfd", "../../devices/virtual/kfd/kfd")
    # Older thunks fail unless Linux lists each CPU node's caches.
    (folder / _SOCKETS).mkdir(parents=True)
    for number, node in enumerate(topology.nodes):
        socket = f"{_SOCKETS}/node{number}"
        if node.properties.get("cpu_cores_count") and not Path("/", socket).exists():
            link(socket, "/sys/devices/system/cpu")
    write("sys/module/amdgpu/initstate", "live\n")
    # The folder's file system may forbid programs, but not links to them.
    link("bin/lsmod", Path(__file__).with_name("lsmod.sh"))
    write("dev/kfd", "", 0o666)
    # libdrm's own table of products lacks the cards that are newer than it.
    rows = (
        f"{gpu.device_id:04X},\t{gpu.revision(gpus):02X},\t{gpu.profile.product}\n" for gpu in gpus
    )
    write("amdgpu.ids", "1.0.0\n" + "".join(rows))
    minors = {}
    for index, gpu in enumerate(gpus):
        render_node = f"renderD{gpu.render_minor}"
        minors[write(f"dev/dri/{render_node}", "", 0o666)] = gpu.render_minor
        names = folder / f"sys/dev/char/{_DRM_MAJOR}:{gpu.render_minor}/device/drm"
        for name in (f"card{index}", render_node):  # by which libdrm tells cards apart
            (names / name).mkdir(parents=True)
        for path, text in _hardware_blocks(gpu):
            write(f"sys/class/drm/{render_node}/device/ip_discovery/die/0/{path}", f"{text}\n")
    return minors


def _hardware_blocks(gpu: Gpu) -> Iterator[tuple[str, str]]:
    """The paths and texts with which amdgpu lists a die's blocks, by name and by id."""
    versions = _VERSIONS.get(gpu.profile.target.name, "").split()
    for (name, block), version in zip(_BLOCKS.items(), versions, strict=False):
        numbers = zip(("major", "minor", "revision"), version.split("."), strict=True)
        for file, number in (*numbers, ("hw_id", str(block))):
            yield f"{name}/0/{file}", number
            yield f"{block}/0/{file}", number
