"""The options that choose a machine, and `rukh capture`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from rukh.errors import RukhError
from rukh.settings import Settings
from rukh.text import printable, quoted

if TYPE_CHECKING:
    from rukh.vgpu import Blueprint

_SYSFS = Path("/sys/devices/virtual/kfd/kfd/topology")
_Command = TypeVar("_Command", bound=Callable[..., Any])

_OPTIONS = (
    ("--gpu", "LIST", "Virtual GPUs, such as mi50,w5700 or mi300x:8. Default: RUKH_GPU."),
    ("--topology", "PATH", "Replay a captured KFD topology: a folder or an archive."),
    ("--machine", "FILE", "The machine that a TOML file describes."),
    ("--vram", "SIZE", "Give each GPU at most this much memory, such as 4GiB."),
    ("--openable", "NODES", "Let only these nodes open, as in a container: 1,3."),
)


# For the commands that make code.
target_option = click.option(
    "--gpu", metavar="NAME", help="A product or a target. Default: RUKH_GPU."
)
wave_size_option = click.option(
    "--wave-size", type=click.Choice([32, 64]), help="Default: the target's own."
)


def choose_target(gpu: str | None) -> str:
    from rukh.cli.code import gpu_target

    gpu = gpu or Settings.from_environment().gpu
    if gpu is None:
        raise click.UsageError("name a GPU with --gpu or RUKH_GPU")
    return gpu_target(gpu).processor


def machine_options(command: _Command) -> _Command:
    """Adds the keyword arguments of `choose_machine` to a command."""
    for name, metavar, text in reversed(_OPTIONS):
        command = click.option(name, metavar=metavar, help=text)(command)
    return command


def choose_machine(gpu: str | None, openable: str | None, **others: str | None) -> Blueprint | None:
    """None if neither the options nor the environment ask for a virtual machine."""
    from rukh.vgpu import choose

    nodes = None
    if openable is not None:
        entries = openable.replace(",", " ").split()
        if not all(entry.isdecimal() and len(entry) < 7 for entry in entries):
            raise RukhError(f"--openable takes node numbers, such as 1,3, not {quoted(openable)}")
        nodes = list(map(int, entries))
    return choose(Settings.from_environment(), gpu, openable=nodes, **others)


@click.command()
@click.argument("archive", type=click.Path(path_type=Path))
def capture(archive: Path) -> None:
    """Save this machine's GPU topology as a .tar.gz, for --topology."""
    from rukh.kfd.capture import Capture
    from rukh.kfd.topology import TopologyError

    try:
        found = Capture.read(_SYSFS)
    except TopologyError as error:
        raise RukhError(f"cannot capture {_SYSFS}, which amdgpu provides: {error}") from None
    found.save(archive)
    nodes = {path.split("/")[1] for path in found.files if path.startswith("nodes/")}
    hidden = f"; {len(found.denied)} more could not be read" if found.denied else ""
    click.echo(f"Saved {len(nodes)} nodes to {printable(archive)}{hidden}.")
