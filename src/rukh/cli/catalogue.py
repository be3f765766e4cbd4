"""What `rukh info --list` prints."""

from itertools import groupby
from typing import Any

from rukh.targets import TARGETS
from rukh.vgpu.machine.profile import all_profiles

FORMAT_VERSION = 1


def catalogue() -> dict[str, Any]:
    """Every name that `--gpu` takes. A product's figures are those of one die."""
    products = [
        {
            "name": card.name,
            "product": card.product,
            "target": card.target.name,
            "memory_bytes": card.vram_bytes,
            "dies": card.dies,
        }
        for card in all_profiles()
        if card.name not in TARGETS
    ]
    targets = [
        {"name": target.name, "family": target.isa.value, "wave_size": target.wave_size}
        for target in TARGETS.values()
    ]
    return {"version": FORMAT_VERSION, "products": products, "targets": targets}


def as_tables(listed: dict[str, Any]) -> str:
    lines = ["Products"]
    for card in listed["products"]:
        lines.append(f"  {card['name']:11}{card['target']:9}{card['product']}")
    lines += ["", "Targets, each a small card of that instruction set"]
    for family, targets in groupby(listed["targets"], lambda target: target["family"]):
        lines.append(f"  {family:11}{' '.join(target['name'] for target in targets)}")
    return "\n".join(lines)
