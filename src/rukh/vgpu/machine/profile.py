"""The cards that can be simulated, from the files in `profiles/`, and how users name them."""

import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from rukh.errors import RukhError
from rukh.kfd.topology import DEBUG_FIRMWARE, HSA_CAP_SRAM_EDCSUPPORTED, HSA_CAP_SVMAPI_SUPPORTED
from rukh.targets import TARGETS, Target

MAX_GPUS = 64  # as many as Linux has render nodes
_MAX_LIST_LENGTH = 4096
_FOLDER = files("rukh.vgpu.machine") / "profiles"
_TEMPLATE = "bare"
_SAVE_AREA = ("cwsr_size", "ctl_stack_size")


class UnknownGpu(RukhError):
    """A list of GPUs that does not describe a machine."""


@dataclass(frozen=True)
class Profile:
    """One kind of card. `figures` has its sysfs properties and the rest of `bare.toml`'s keys."""

    name: str
    product: str
    target: Target
    chip: str
    figures: Mapping[str, int]
    estimated: tuple[str, ...] = ()  # which of a product's figures have no source
    integrated: bool = False  # an APU, whose VRAM is the system's memory
    cpu_link: Literal["pcie", "xgmi", "none"] = "pcie"  # with none, it is in the CPU's own node
    dies: int = 1  # each is a GPU, and `figures` are those of one
    vram_gb_per_second: int = 0  # for the profiler's roofline; 0 if it is not known

    @property
    def vram_bytes(self) -> int:
        return self.figures["vram_bytes"]

    @property
    def takes_rocrs_queues(self) -> bool:
        """Whether stock ROCr can run kernels on it, given a release that knows its target."""
        return self.cpu_link != "none" and not self.target.has_tile_tables


@cache
def profile_names() -> tuple[str, ...]:
    """The products, then the bare targets."""
    stems = {file.name.removesuffix(".toml") for file in _FOLDER.iterdir()}
    return (*sorted(stems - {_TEMPLATE}), *TARGETS)


def all_profiles() -> list[Profile]:
    """In the order of `profile_names`."""
    return [_load(name) for name in profile_names()]


def parse_gpus(text: str) -> list[Profile]:
    """The GPUs in a list such as `mi50,wx2100` or `mi300x:8`. A card has one for each die."""
    if len(text) > _MAX_LIST_LENGTH:
        raise UnknownGpu(f"a list of GPUs may have at most {_MAX_LIST_LENGTH} characters")
    profiles: list[Profile] = []
    for entry in filter(None, map(str.strip, text.split(","))):
        name, colon, count = map(str.strip, entry.partition(":"))
        profile = _find(name)
        if colon and not (count.isdecimal() and 1 <= int(count) <= MAX_GPUS):
            raise UnknownGpu(f"the count in {entry!r} must be a number from 1 to {MAX_GPUS}")
        profiles += [profile] * int(count or 1) * profile.dies
        if len(profiles) > MAX_GPUS:
            raise UnknownGpu(f"a machine may have at most {MAX_GPUS} GPUs")
    if not profiles:
        raise UnknownGpu(f"no GPU is named; {_choices()}")
    _check_apus([profile for profile in profiles if profile.integrated])
    return profiles


def _check_apus(apus: list[Profile]) -> None:
    """Only APUs of one kind that XGMI joins can be several sockets of a machine."""
    if len(apus) > 1 and any(apu.cpu_link != "xgmi" or apu != apus[0] for apu in apus):
        alone = next(apu.name for apu in apus if apu.cpu_link != "xgmi" or apu != apus[0])
        raise UnknownGpu(f"{alone} is the machine's CPU too, so there can be only one APU")


def profile_for(target: Target, device_id: int | None) -> Profile:
    """The product with that target and PCI id, or else the bare target."""
    products = (_load(name) for name in profile_names() if name not in TARGETS)
    same = (p for p in products if (p.target, p.figures["device_id"]) == (target, device_id))
    return next(same, _load(target.name))


def _find(name: str) -> Profile:
    key = name.lower()
    if key in profile_names():
        return _load(key)
    near = difflib.get_close_matches(key, profile_names(), n=5)
    advice = f"the nearest names are {', '.join(near)}" if near else _choices()
    raise UnknownGpu(f"unknown GPU {name!r}; {advice}")


def _choices() -> str:
    products = [name for name in profile_names() if name not in TARGETS]
    return f"give a product ({', '.join(products)}) or a target such as gfx90a"


@cache
def _load(name: str) -> Profile:
    if name in TARGETS:
        target = TARGETS[name]
        figures = _template(target)
        if target.sramecc:
            figures["capability"] |= HSA_CAP_SRAM_EDCSUPPORTED
        if target.has_svm:
            figures["capability"] |= HSA_CAP_SVMAPI_SUPPORTED
        if target.trap_layout:
            figures["capability"] |= DEBUG_FIRMWARE
        return Profile(name, f"Rukh virtual {name}", target, name, figures)
    file = _read(name)
    target = TARGETS[file["target"]]
    figures = _template(target)
    if "like" in file:
        # The sizes of a context-save area follow from the geometry, so runtimes can work them out.
        figures |= {k: v for k, v in _load(file["like"]).figures.items() if k not in _SAVE_AREA}
    figures |= file["estimated"] | file["reported"]
    return Profile(
        name,
        file["product"],
        target,
        file["chip"],
        figures,
        estimated=tuple(key for key in figures if key not in (*file["reported"], "vendor_id")),
        integrated=file.get("integrated", False),
        cpu_link=file.get("cpu_link", "pcie"),
        dies=file.get("dies", 1),
        vram_gb_per_second=file.get("vram_gb_per_second", 0),
    )


def _template(target: Target) -> dict[str, int]:
    file = _read(_TEMPLATE)
    return {**file[f"wave{target.wave_size}"], **file["figures"]}


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text())
