"""The `rukh` command. Each subcommand imports what it needs, so that `--help` is quick."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from rukh.cli.check_options import check_options
from rukh.cli.compile import compile_file
from rukh.cli.core import core
from rukh.cli.devlib import devlib
from rukh.cli.doctor import doctor
from rukh.cli.explain import explain
from rukh.cli.machines import capture, choose_machine, machine_options
from rukh.cli.profile import compare, profile
from rukh.cli.replay import replay
from rukh.cli.run import run as run_command
from rukh.errors import RukhError
from rukh.limits import naming_limits
from rukh.text import printable_lines


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with naming_limits("go on"):
                return super().invoke(ctx)
        except RukhError as error:
            raise click.ClickException(printable_lines(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rukh", message="rukh %(version)s")
def main() -> None:
    """AMD's ROCm stack in Python, with virtual AMD GPUs under it."""


for _command in compile_file, core, devlib, doctor, explain, capture, replay, run_command:
    main.add_command(_command)
main.add_command(profile)
main.add_command(compare)

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@main.command()
@machine_options
@click.option("--list", "lists", is_flag=True, help="Name every product and target instead.")
@_json_option
def info(lists: bool, as_json: bool, **machine: str | None) -> None:
    """Show the GPUs and CPUs that the runtime finds."""
    if lists:
        from rukh.cli.catalogue import as_tables, catalogue

        if any(option is not None for option in machine.values()):
            raise RukhError("--list names every GPU, so it takes no options for a machine")
        click.echo(json.dumps(catalogue(), indent=2) if as_json else as_tables(catalogue()))
        return
    from rukh.cli.report import as_text, survey

    report = survey(choose_machine(**machine))
    click.echo(json.dumps(report, indent=2) if as_json else as_text(report))


@main.command()
@click.option(
    "--gpu", "name", metavar="NAME", help="A product or a target. Default: RUKH_GPU, else mi300x."
)
def demo(name: str | None) -> None:
    """Draw the Mandelbrot set with AMD machine code, and check it."""
    from rukh.demo import run

    click.echo(run(name, colour=sys.stdout.isatty()).encode())


_code_gpu = click.option(
    "--gpu", "name", metavar="NAME", help="Read only the code that this product or target loads."
)


@main.command()
@click.argument("file")
@_code_gpu
@click.option(
    "--kernel", metavar="NAME", help="Print only this kernel or function, mangled or not."
)
def disasm(file: str, name: str | None, kernel: str | None) -> None:
    """Disassemble the GPU code in a code object, bundle, kpack archive, program or library."""
    from rukh.cli import code

    with code.naming(file):
        for function in code.listing(file, None if name is None else code.gpu_target(name), kernel):
            click.echo(function)


@main.command("scan")
@click.argument("file")
@_code_gpu
@click.option("--kernels", is_flag=True, help="List every kernel, not just the first ten.")
@click.option("--check", metavar="LIST", help="Look for bugs in the code: wait,hazard.")
@check_options
@_json_option
def scan_file(
    file: str,
    name: str | None,
    kernels: bool,
    check: str | None,
    check_kernels: str | None,
    suppressions: str | None,
    sarif_path: Path | None,
    as_json: bool,
) -> None:
    """List a file's targets, kernels, and unsupported or approximate instructions."""
    from rukh.cli import code, scan

    gpu = None if name is None else code.gpu_target(name)
    if check is not None:
        from rukh.cli.scan_checks import scan_and_check

        options = check_kernels, suppressions, sarif_path
        sys.exit(scan_and_check(file, gpu, check, *options, kernels, as_json))
    if (check_kernels, suppressions, sarif_path) != (None, None, None):
        raise RukhError("--check-kernels, --suppressions and --sarif need --check")
    with code.naming(file):
        report = scan.scan(file, gpu)
    click.echo(json.dumps(report, indent=2) if as_json else scan.as_text(report, kernels))
    sys.exit(0 if scan.loads(report) else 1)
