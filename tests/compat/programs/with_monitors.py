"""Compares what amd-smi, rocm-smi, lspci and lstopo say of a machine with what `rukh info` does.

    python with_monitors.py GPUS HOLDER CHECK...

It runs under `rukh run --gpu GPUS`. HOLDER is hold_memory.hip, built. No command changes a setting.
"""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cached_property
from itertools import permutations
from pathlib import Path
from xml.etree import ElementTree

from against_numpy import main

MIB, ALLOCATED = 1 << 20, 1 << 30
# Runtimes skip this card, so `rukh info` gives only its node. The rest is from the manual.
WX2100 = {"product": "AMD Radeon PRO WX 2100", "target": "gfx803", "compute_units": 8}
WX2100 |= {"name": "wx2100", "memory_bytes": 2 << 30, "uuid": None}
HIVES = {"mi210", "mi250x", "mi300a", "mi300x", "mi325x", "mi350x", "mi355x"}
WITHOUT_HIP = {"raven", "wx2100"}  # ROCr cannot use them
CARVE_OUTS = {"strixhalo": 512 * MIB, "raven": 1024 * MIB}  # their allocations are in GTT


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def amd_smi(command):
    found = json.loads(output_of("amd-smi", command, "--json"))
    return found["gpu_data"] if isinstance(found, dict) else found


def rocm_smi(*options):
    return json.loads(output_of("rocm-smi", *options, "--json"))


def same(found, expected):
    assert found == expected, f"{found!r} is not {expected!r}"


class Monitors:
    def __init__(self, names, holder):
        self._holder = holder
        self.info = json.loads(output_of("rukh", "info", "--json", "--gpu", names))
        skipped = [WX2100 | {"node_id": gpu["node_id"]} for gpu in self.info["skipped"]]
        self.gpus = self.info["gpus"] + skipped
        self.name = self.gpus[0]["name"]
        self.heap = "GTT" if self.name in CARVE_OUTS else "VRAM"
        self.total = self.gpus[0]["memory_bytes"] or self.info["cpus"][0]["memory_bytes"]

    @cached_property
    def addresses(self):
        """Each GPU's PCI address, as a runtime works it out from the topology."""
        found = []
        for gpu in self.gpus:
            text = Path(
                f"/sys/class/kfd/kfd/topology/nodes/{gpu['node_id']}/properties"
            ).read_text()
            location = int(dict(map(str.split, text.splitlines()))["location_id"])
            found.append(f"0000:{location >> 8:02x}:00.0")
        return found

    def check_amd_smi_list(self):
        found = [(gpu["node_id"], gpu["bdf"]) for gpu in amd_smi("list")]
        same(found, [(g["node_id"], a) for g, a in zip(self.gpus, self.addresses, strict=True)])

    def check_amd_smi_static(self):
        for found, gpu in zip(amd_smi("static"), self.gpus, strict=True):
            asic = found["asic"]
            same(asic["market_name"], gpu["product"])
            same(asic["target_graphics_version"], gpu["target"])
            same(asic["num_compute_units"], gpu["compute_units"])
            if gpu["uuid"]:
                same(int(asic["asic_serial"], 16), int(gpu["uuid"].removeprefix("GPU-"), 16))
            same(found["vram"]["size"]["value"], CARVE_OUTS.get(self.name, self.total) // MIB)
            same(found["driver"]["name"], "amdgpu")

    def check_amd_smi_topology(self):
        found = amd_smi("topology")
        same([gpu["bdf"] for gpu in found], self.addresses)
        for source, peer in permutations(range(len(found)), 2):
            link = found[source]["links"][peer]
            same(link["link_type"], "XGMI" if self.name in HIVES else "PCIE")
            same(link["link_status"], "ENABLED")

    def check_amd_smi_metric_and_process(self):
        """Memory in use follows an allocation, and only on its own GPU."""

        def look():
            usage = [gpu["mem_usage"] for gpu in amd_smi("metric")]
            same(usage[0][f"total_{self.heap.lower()}"]["value"], self.total // MIB)
            return [gpu[f"used_{self.heap.lower()}"]["value"] for gpu in usage]

        with self._holding() as (pid, step):
            before = look()
            step("allocated")
            same(look(), [before[0] + ALLOCATED // MIB, *before[1:]])
            (process,) = amd_smi("process")[0]["process_list"]
            same(process["process_info"]["pid"], pid)
            kind = "gtt_mem" if self.name in (*CARVE_OUTS, "mi300a") else "vram_mem"
            held = process["process_info"]["memory_usage"][kind]["value"]
            assert ALLOCATED * 1000 // 1024 <= held < 2 * ALLOCATED, held  # its KiB is 1,000 bytes

    def check_rocm_smi(self):
        cards = rocm_smi("--showproductname", "--showbus", "--showtopo")
        links = cards.pop("system", {})
        for card, gpu, address in zip(cards.values(), self.gpus, self.addresses, strict=True):
            same(card["Card Series"], gpu["product"])
            same(card["GFX Version"], gpu["target"])
            same((int(card["Node ID"]), card["PCI Bus"].lower()), (gpu["node_id"], address))
        if len(self.gpus) > 1:
            kind = links["(Topology) Link type between DRM devices 0 and 1"]
            same(kind, "XGMI" if self.name in HIVES else "PCIE")
        same(output_of("rocm-smi").count("Mhz"), 2 * len(self.gpus))

    def check_rocm_smi_memory(self):
        """Memory in use follows an allocation, a free, and the end of the process."""

        def look():
            found = rocm_smi("--showmeminfo", self.heap.lower(), "--showpids")
            same(int(found["card0"][f"{self.heap} Total Memory (B)"]), self.total)
            used = int(found["card0"][f"{self.heap} Total Used Memory (B)"])
            return used, [key for key in found.get("system", {}) if key.startswith("PID")]

        idle, _ = look()
        with self._holding() as (pid, step):
            before, _ = look()
            step("allocated")
            same(look(), (before + ALLOCATED, [f"PID{pid}"]))
            step("freed")
            same(look(), (before, [f"PID{pid}"]))
        deadline = time.monotonic() + 30  # the driver hears of an exit a little after its parent
        while (after := look()) != (idle, []):
            assert time.monotonic() < deadline, after

    def check_lspci(self):
        """The host's own devices stay, and the cards come after them or among them."""
        lines = output_of("lspci", "-Dn").splitlines()
        hosts = output_of("env", "--unset=LD_PRELOAD", "lspci", "-Dn").splitlines()
        added = [line.split() for line in lines if line not in hosts]
        same(len(lines), len(hosts) + len(self.gpus))
        same([(words[0], words[2][:5]) for words in added], [(a, "1002:") for a in self.addresses])
        details = output_of("lspci", "-vvk", "-s", self.addresses[0])
        assert "Kernel driver in use: amdgpu" in details and "LnkSta:\tSpeed" in details, details

    def check_lstopo(self):
        tree = ElementTree.fromstring(output_of("lstopo-no-graphics", "--of", "xml"))
        devices = {found.get("pci_busid"): found for found in tree.iterfind(".//*[@pci_busid]")}
        for address in self.addresses:
            assert "[1002:" in devices[address].get("pci_type")
            assert float(devices[address].get("pci_link_speed")) > 7

    @contextmanager
    def _holding(self):
        """Starts a program, and gives its pid and a function that takes it to its next step."""
        command = [self._holder]
        if self.name in WITHOUT_HIP:
            command = [sys.executable, Path(__file__).with_name("hold_memory.py"), self.heap]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen([*command, str(ALLOCATED)], **pipes) as holder:

            def step(name):
                print(file=holder.stdin)
                same(holder.stdout.readline().strip(), name)

            same(holder.stdout.readline().strip(), "started")
            yield holder.pid, step


if __name__ == "__main__":
    main(Monitors(sys.argv.pop(1), sys.argv.pop(1)))
