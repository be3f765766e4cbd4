"""`rukh devlib`: the device math library, as bitcode."""

from pathlib import Path

import click

from rukh.cli.machines import choose_target, target_option, wave_size_option
from rukh.cli.outputs import writing


@click.command()
@target_option
@click.option("-o", "--output", type=Path, default="ocml.bc", help="Default: ocml.bc.")
@wave_size_option
def devlib(gpu: str | None, output: Path, wave_size: int | None) -> None:
    """Write the math library as LLVM bitcode, under OCML's names."""
    from rukh.math.library import bitcode

    library = bitcode(choose_target(gpu), wave_size)
    with writing(output):
        output.write_bytes(library)
