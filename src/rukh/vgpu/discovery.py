"""The `ip_discovery` folder of a render node, in which amdgpu lists the card's hardware blocks."""

from collections.abc import Iterable

from rukh.vgpu.gpu import Gpu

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


def discovery_files(gpus: Iterable[Gpu]) -> dict[str, str]:
    """The text of each file, by its path under /sys/class/drm."""
    files = {}
    for gpu in gpus:
        die = f"renderD{gpu.render_minor}/device/ip_discovery/die/0"
        versions = _VERSIONS.get(gpu.profile.target.name, "").split()
        for (name, block), version in zip(_BLOCKS.items(), versions, strict=False):
            numbers = zip(("major", "minor", "revision"), version.split("."), strict=True)
            for file, number in (*numbers, ("hw_id", str(block))):
                files[f"{die}/{name}/0/{file}"] = files[f"{die}/{block}/0/{file}"] = f"{number}\n"
    return files
