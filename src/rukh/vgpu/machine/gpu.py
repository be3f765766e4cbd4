"""One card of a machine."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from rukh.kfd import drm
from rukh.kfd.topology import HSA_CAP_SRAM_EDCSUPPORTED, Node
from rukh.targets import Target
from rukh.vgpu.machine.profile import Profile

GPUVM_BASE = 0x10000
GPUVM_LIMIT = (1 << 47) - 1
_APERTURE_BYTES = 1 << 32
_GEN_3_LANE_BANDWIDTH = 1000  # in MB/s, as KFD rounds it. Each later generation doubles it.


@dataclass(frozen=True, eq=False)
class Gpu:
    node_id: int
    node: Node
    profile: Profile

    @property
    def gpu_id(self) -> int:
        return self.node.gpu_id

    @cached_property
    def target(self) -> Target:
        """What its code is translated for: the profile's target, with the card's clock and ECC."""
        target, node = self.profile.target, self.node
        has_ecc = bool(node.number("capability") & HSA_CAP_SRAM_EDCSUPPORTED)
        clock_mhz = node.number("max_engine_clk_fcompute") or target.clock_mhz
        return replace(target, sramecc=target.sramecc and has_ecc, clock_mhz=clock_mhz)

    @property
    def render_minor(self) -> int:
        return self.node.properties["drm_render_minor"]

    @property
    def device_id(self) -> int:
        return self.node.properties["device_id"]

    @property
    def memory_clock_mhz(self) -> int:
        """That of its memory bank, which for a `raven` is the system's."""
        return next((bank.get("mem_clk_max", 0) for bank in self.node.mem_banks), 0)

    @property
    def pcie_link(self) -> tuple[int, int]:
        """The generation and the number of lanes that give the product's bandwidth."""
        bandwidth = self.profile.figures["pcie_bandwidth"]
        lanes = min(16, bandwidth // _GEN_3_LANE_BANDWIDTH)
        return 2 + (bandwidth // lanes // _GEN_3_LANE_BANDWIDTH).bit_length(), lanes

    @property
    def family(self) -> int:
        family = self.profile.target.drm_family
        is_raven = self.profile.cpu_link == "none" and family == drm.AMDGPU_FAMILY_AI
        return drm.AMDGPU_FAMILY_RV if is_raven else family

    def revision(self, gpus: Collection["Gpu"]) -> int:
        """The PCI revision, which tells apart a machine's products that have the same id."""
        alike = [gpu.profile for gpu in gpus if gpu.device_id == self.device_id]
        first = min(profile.figures["pci_revision"] for profile in alike)
        return first + sorted({profile.product for profile in alike}).index(self.profile.product)

    @property
    def apertures(self) -> tuple[int, ...]:
        """The first and last addresses of LDS, of scratch, and of other memory."""
        lds, scratch = self.profile.target.lds_aperture, self.profile.target.scratch_aperture
        ends = lds + _APERTURE_BYTES - 1, scratch + _APERTURE_BYTES - 1
        return lds, ends[0], scratch, ends[1], GPUVM_BASE, GPUVM_LIMIT
