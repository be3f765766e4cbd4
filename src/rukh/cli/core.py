"""`rukh core`."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from rukh.errors import RukhError
from rukh.text import printable, quoted


def _number(text: str) -> int:
    with suppress(ValueError):
        if 0 <= (number := int(text, 0)) < 1 << 64:
            return number
    raise click.BadParameter(f"{quoted(text)} is not a 64-bit number, such as 4096 or 0x1000")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--queue", type=int, help="Show this queue's wave, and not the first that failed.")
@click.option("--memory", is_flag=True, help="List the ranges of memory that the dump has.")
@click.option(
    "--extract",
    type=_number,
    nargs=2,
    metavar="ADDRESS SIZE",
    help="Write those bytes to the standard output; to a terminal, in hexadecimal.",
)
def core(file: Path, queue: int | None, memory: bool, extract: tuple[int, int] | None) -> None:
    """Show the agents, queues and failed wave in a GPU core dump, or extract its memory."""
    from rukh.cli import core_report
    from rukh.kfd.core.reader import Core

    if (queue is not None) + memory + bool(extract) > 1:
        raise click.UsageError("give only one of --queue, --memory and --extract")
    try:
        with Core(file) as dump:
            if extract and not sys.stdout.isatty():
                sys.stdout.buffer.writelines(dump.chunks(*extract))
                return
            if extract:
                lines = core_report.hexadecimal(dump, *extract)
            else:
                lines = core_report.memory(dump) if memory else core_report.summary(dump, queue)
            for line in lines:
                click.echo(line)
    except BrokenPipeError:  # which click deals with
        raise
    except OSError as error:
        raise RukhError(f"{printable(file)}: {error.strerror}") from error
    except RukhError as error:
        raise RukhError(f"{printable(file)}: {error}") from error
