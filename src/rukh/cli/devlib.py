"""`rukh devlib`: the device math library, as bitcode."""

from pathlib import Path

import click

from rukh.errors import RukhError
from rukh.settings import Settings
from rukh.text import printable


@click.command()
@click.option("--gpu", metavar="NAME", help="A product or a target. Default: RUKH_GPU.")
@click.option("-o", "--output", type=Path, default="ocml.bc", help="Default: ocml.bc.")
@click.option("--wave-size", type=click.Choice([32, 64]), help="Default: the target's own.")
def devlib(gpu: str | None, output: Path, wave_size: int | None) -> None:
    """Write the math library as LLVM bitcode, under OCML's names."""
    from rukh.cli.code import gpu_target
    from rukh.math.library import bitcode

    gpu = gpu or Settings.from_environment().gpu
    if gpu is None:
        raise click.UsageError("name a GPU with --gpu or RUKH_GPU")
    library = bitcode(gpu_target(gpu).processor, wave_size)
    try:
        output.write_bytes(library)
    except OSError as error:
        raise RukhError(f"cannot write {printable(output)}: {error.strerror}") from None
