"""The files that are in a machine's folder from the start: /dev, and the topology.

Runtimes read thousands of the topology's files, so the preloaded library finds those by itself.
"""

import os
from pathlib import Path

from rukh.kfd.topology import Topology
from rukh.vgpu import Machine

_KFD = "sys/devices/virtual/kfd/kfd"
_SOCKETS = "sys/devices/system/node"


def write_files(folder: Path, machine: Machine) -> dict[Path, int]:
    """Writes them under `folder`. Gives each render node's minor number, by its path."""

    def write(path: str, text: str, mode: int = 0o444) -> Path:
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
        file.chmod(mode)
        return file

    def link(path: str, target: str | Path) -> None:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).symlink_to(target)

    _write_topology(f"{folder}/{_KFD}/topology", machine.topology)
    link("sys/class/kfd/kfd", "../../devices/virtual/kfd/kfd")
    # Older thunks fail unless Linux lists each CPU node's caches.
    for number, node in enumerate(machine.topology.nodes):
        socket = f"{_SOCKETS}/node{number}"
        if node.properties.get("cpu_cores_count") and not os.path.exists(f"/{socket}"):
            link(socket, "/sys/devices/system/cpu")
    # The folder's file system may forbid programs, but not links to them.
    link("bin/lsmod", Path(__file__).with_name("lsmod.sh"))
    write("dev/kfd", "", 0o666)
    # libdrm's own table of products lacks the cards that are newer than it.
    gpus = machine.gpus
    rows = (
        f"{gpu.device_id:04X},\t{gpu.revision(gpus):02X},\t{gpu.profile.product}\n" for gpu in gpus
    )
    write("amdgpu.ids", "1.0.0\n" + "".join(rows))
    minors = [gpu.render_minor for gpu in gpus]
    return {write(f"dev/dri/renderD{minor}", "", 0o666): minor for minor in minors}


def _write_topology(top: str, topology: Topology) -> None:
    """With the fewest system calls, since eight large cards have 5,000 files."""
    os.makedirs(top)
    for path in topology.folders():
        os.mkdir(f"{top}/{path}")
    for path, text in topology.files().items():
        file = os.open(f"{top}/{path}", os.O_WRONLY | os.O_CREAT, 0o444)
        try:
            data = text.encode()
            while data:
                data = data[os.write(file, data) :]
        finally:
            os.close(file)
