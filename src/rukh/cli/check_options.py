"""The options that `rukh run` and `rukh scan` share when they check kernels."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., object])


def check_options(command: Command) -> Command:
    options = (
        click.option(
            "--check-kernels",
            metavar="PATTERN",
            help="Check only the kernels whose names match, where * stands for any text.",
        ),
        click.option(
            "--suppressions",
            metavar="FILE",
            help="Findings not to report. `known` names those in ROCm's own libraries.",
        ),
        click.option(
            "--sarif",
            "sarif_path",
            metavar="FILE",
            type=click.Path(path_type=Path),
            help="Write the findings there too, as SARIF.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command
