"""`rukh profile` and `rukh compare`."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from rukh.cli.machines import choose_machine, machine_options
from rukh.cli.outputs import (
    can_write,
    check_run_outputs,
    discard_contents,
    open_output,
    writing,
)
from rukh.cli.run import (
    OBJECTS_PER_COLLECTION,
    end_as_the_program_did,
    runtime_option,
    timeout_option,
)
from rukh.errors import RukhError
from rukh.settings import Check, Settings
from rukh.text import printable, quoted, say

if TYPE_CHECKING:
    from rukh.profiler.profile import Profile

WORSE_STATUS = 66  # as for the checks' findings, so that it is told from an error
_Command = TypeVar("_Command", bound=Callable[..., Any])
_FILE = click.Path(path_type=Path)


def profile_outputs(command: _Command) -> _Command:
    """Adds the keyword arguments `json_path` and `html_path` to a command."""
    html = click.option("--html", "html_path", metavar="FILE", type=_FILE, help="Write the page.")
    json = click.option("--json", "json_path", metavar="FILE", type=_FILE, help="Write the counts.")
    return html(json(command))


def deliver(profile: Profile, json_path: Path | None, html_path: Path | None) -> bool:
    """Prints a profile's summary, and writes its files. False if one could not be written."""
    say(profile)
    is_written = True
    for path, text in (json_path, profile.to_json), (html_path, profile.to_html):
        try:
            if path:
                with writing(path), open_output(path) as file:
                    file.write(text())
        except RukhError as error:
            say(error)
            is_written = False
    return is_written


@click.command(context_settings={"allow_interspersed_args": False})
@machine_options
@runtime_option
@click.option(
    "--kernels",
    metavar="PATTERN",
    help="Count only the kernels whose names match, where * stands for any text.",
)
@profile_outputs
@timeout_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def profile(
    runtime: str,
    kernels: str | None,
    json_path: Path | None,
    html_path: Path | None,
    timeout: float | None,
    command: tuple[str, ...],
    **machine: str | None,
) -> None:
    """Run a ROCm program, and count what each line of its kernels does."""
    check_run_outputs({"--json": json_path, "--html": html_path}, command, None, machine)
    for path in filter(None, (json_path, html_path)):
        if not can_write(path):
            raise RukhError(f"cannot write the profile to {printable(path)}")

    gc.set_threshold(OBJECTS_PER_COLLECTION)
    from rukh.engine.watchdog import checked_timeout
    from rukh.profiler.observer import Profiler
    from rukh.run.opencl_platforms import OpenClPlatforms
    from rukh.run.program import CannotRun, run_program
    from rukh.vgpu import Machine

    settings = replace(Settings.from_environment(), checks=Check.NONE, engine="cpu")
    blueprint, profiler = choose_machine(**machine), Profiler(kernels)
    if blueprint is None:
        raise RukhError("name the GPUs with --gpu or RUKH_GPU, such as mi210")

    def open_machine() -> Machine:
        for path in json_path, html_path:
            discard_contents(path)  # a run that is killed must not leave an earlier one's profile
        return profiler.attach(Machine(blueprint, settings, profiler))

    other_runtime = None if runtime == "stock" else Path(runtime)
    try:
        status = run_program(
            command,
            open_machine,
            "rukh" if runtime == "rukh" else other_runtime,
            OpenClPlatforms(None),
            timeout=None if timeout is None else checked_timeout(timeout),
            files=profiler.files,
        )
    except CannotRun as error:
        click.ClickException(printable(error)).show()
        sys.exit(error.status)
    taken = profiler.take(command)
    if kernels is not None and not taken.kernels:
        say(f"--kernels {quoted(kernels)} matched no kernel")
    is_written = deliver(taken, json_path, html_path)
    gc.freeze()
    end_as_the_program_did(status or int(not is_written))


@click.command()
@click.argument("baseline", type=_FILE)
@click.argument("current", metavar="PROFILE", type=_FILE)
@click.option(
    "--tolerance",
    metavar="PERCENT",
    type=float,
    default=1.0,
    help="The change that still counts as none. Default: 1.",
)
def compare(baseline: Path, current: Path, tolerance: float) -> None:
    """Compare two profiles, and exit with 66 if a kernel has become worse."""
    from rukh.profiler.profile import Profile

    before = Profile.load(baseline)
    comparison = Profile.load(current).compare(before, tolerance)
    click.echo(comparison)
    sys.exit(WORSE_STATUS if comparison.worse else 0)
