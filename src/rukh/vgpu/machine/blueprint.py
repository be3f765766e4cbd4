"""A machine's description, from a list of GPUs, a captured topology or a machine file."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rukh.errors import RukhError
from rukh.kfd.capture import Capture
from rukh.kfd.topology import Topology, TopologyError
from rukh.settings import Settings
from rukh.text import printable, say
from rukh.vgpu.machine import topology_import
from rukh.vgpu.machine.layout import lay_out, set_vram, vram_bytes
from rukh.vgpu.machine.machine_file import MachineFile
from rukh.vgpu.machine.profile import Profile, parse_gpus
from rukh.vgpu.machine.sizes import parse_size


@dataclass
class Blueprint:
    topology: Topology
    cards: dict[int, Profile]  # by node; a GPU that is not here is in sysfs, but will not open
    notices: list[str] = field(default_factory=list)  # for the user
    closed: dict[int, Profile] = field(default_factory=dict)  # those others, if they are known


def choose(
    settings: Settings,
    gpus: str | None = None,
    topology: str | os.PathLike[str] | None = None,
    machine: str | os.PathLike[str] | None = None,
    vram: str | int | None = None,
    openable: Collection[int] | None = None,
) -> Blueprint | None:
    """What a user asks for, with its notices on stderr. None means the real machine."""
    if gpus is topology is machine is None:
        gpus = settings.gpu
        if gpus is None and vram is None and openable is None:
            return None
    blueprint = describe(gpus, topology=topology, machine=machine, vram=vram, openable=openable)
    for notice in blueprint.notices:
        say(printable(notice))
    return blueprint


def describe(
    gpus: str | None = None,
    *,
    topology: str | os.PathLike[str] | None = None,
    machine: str | os.PathLike[str] | None = None,
    vram: str | int | None = None,
    openable: Collection[int] | None = None,
) -> Blueprint:
    """From a list of GPUs, a captured topology or a machine file. `vram` caps each card."""
    if [gpus, topology, machine].count(None) != 2:
        raise RukhError(
            "a virtual machine needs exactly one of a list of GPUs, a topology and a machine file"
        )
    if machine is not None:
        with _blaming("machine file", machine):
            file = MachineFile(Path(machine))
            blueprint = _build(file.gpus, file.topology, file)
            if openable is None and file.openable is not None:
                _restrict(blueprint, file.openable)
    elif topology is not None:
        with _blaming("topology", topology):
            blueprint = _build(None, Path(topology), None)
    else:
        blueprint = Blueprint(*lay_out(parse_gpus(gpus or "")))
    if openable is not None:
        _restrict(blueprint, openable)
    if vram is not None:
        most = parse_size(vram, "vram")
        for node in (blueprint.topology.nodes[number] for number in blueprint.cards):
            set_vram(node, min(most, vram_bytes(node)))
    return blueprint


@contextmanager
def _blaming(kind: str, path: object) -> Iterator[None]:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise RukhError(f"a {kind} is given by its path, not {path!r}")
    try:
        yield
    except RukhError as error:
        raise TopologyError(f"cannot use the {kind} {os.fspath(path)!r}: {error}") from None


def _build(gpus: str | None, path: Path | None, file: MachineFile | None) -> Blueprint:
    profiles: dict[int, Profile] = {}
    if path is None:
        laid_out, profiles = lay_out(parse_gpus(gpus or ""))
        capture = Capture(laid_out.files())
    elif file is None:
        capture = Capture.read(path)
    else:
        with _blaming("topology", path):
            capture = Capture.read(path)
    assumed = topology_import.Assumptions()
    drafts = topology_import.read_drafts(capture, assumed)
    system, generation = topology_import.read_system(capture, assumed)
    for number, profile in profiles.items():
        drafts[number].profile = profile
    if file:
        file.override(drafts, system)
    topology, cards = topology_import.complete(drafts, system, generation, assumed)
    notices = list(assumed.lines())
    if unknown := [n for n, draft in enumerate(drafts) if draft.is_gpu and n not in cards]:
        notices.append(
            f"{topology_import.name_nodes(unknown)} will not open: unknown gfx_target_version"
        )
    blueprint = Blueprint(topology, cards, notices)
    _restrict(blueprint, [number for number in cards if drafts[number].openable])
    return blueprint


def _restrict(blueprint: Blueprint, openable: Collection[int]) -> None:
    cards = blueprint.cards
    for number in openable:
        if number not in cards:
            choices = (
                f"the GPUs are at {topology_import.name_nodes(list(cards))}" if cards else "none is"
            )
            raise RukhError(f"node {number} is no GPU that can be openable; {choices}")
    blueprint.closed |= {number: card for number, card in cards.items() if number not in openable}
    blueprint.cards = {number: card for number, card in cards.items() if number in openable}
