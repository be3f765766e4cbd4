"""`rukh run`."""

import gc
import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from rukh.cli.check_options import check_options
from rukh.cli.machines import choose_machine, machine_options
from rukh.cli.outputs import check_run_outputs, discard_contents
from rukh.errors import RukhError
from rukh.settings import Settings
from rukh.text import printable, say

# Translated code is many small objects that all stay, which Python would keep looking through.
OBJECTS_PER_COLLECTION = 200_000

runtime_option = click.option(
    "--runtime",
    metavar="stock|rukh|PATH",
    default="stock",
    help="The program's own ROCr, Rukh's HSA runtime, or another ROCr. Default: stock.",
)
timeout_option = click.option(
    "--timeout",
    metavar="SECONDS",
    type=float,
    help="Name a kernel that runs for that long, and end the run with status 124.",
)


@click.command(context_settings={"allow_interspersed_args": False})
@machine_options
@runtime_option
@click.option(
    "--opencl",
    type=click.Choice(["rukh", "amd", "all"], case_sensitive=False),
    help="The OpenCL platforms that the program sees. Default: all.",
)
@click.option(
    "--engine",
    type=click.Choice(["cpu", "cuda"], case_sensitive=False),
    help="What runs the kernels: the CPU, or an NVIDIA GPU. Default: cpu.",
)
@click.option(
    "--numerics",
    type=click.Choice(["exact", "fast"], case_sensitive=False),
    help="A card's last bits in dot and matrix products, or quicker sums. Default: exact.",
)
@click.option(
    "--inject",
    multiple=True,
    metavar="WHAT:WHEN=N",
    help="Fail with reset, ecc or oom at the Nth dispatch or allocation: reset:dispatch=3.",
)
@click.option("--stats", is_flag=True, help="Print each kernel's launches, instructions and time.")
@click.option(
    "--trace",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Write the kernels and copies to a file that Perfetto opens.",
)
@click.option(
    "--check",
    metavar="LIST",
    help="Look for bugs: all, or some of memory,init,race,wait,sync,hazard; and leak,nan.",
)
@check_options
@click.option(
    "--json",
    "json_path",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Write the findings there too, as JSON.",
)
@click.option(
    "--record",
    metavar="PATTERN",
    help="Save the launches of the kernels whose names match, for `rukh replay`.",
)
@click.option("--record-to", metavar="FOLDER", help="Where to save them. Default: recordings.")
@click.option(
    "--record-launches",
    metavar="N-M|failed",
    help="Which of those launches to save, such as 7, 7-9 or 7-. Default: 1-1000.",
)
@click.option("--schedule", metavar="SEED", type=int, help="Shuffle the order in which waves run.")
@timeout_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    runtime: str,
    opencl: str | None,
    engine: str | None,
    numerics: str | None,
    inject: tuple[str, ...],
    stats: bool,
    trace: Path | None,
    check: str | None,
    check_kernels: str | None,
    suppressions: str | None,
    sarif_path: Path | None,
    json_path: Path | None,
    record: str | None,
    record_to: str | None,
    record_launches: str | None,
    schedule: int | None,
    timeout: float | None,
    command: tuple[str, ...],
    **machine: str | None,
) -> None:
    """Run an unmodified ROCm program on virtual GPUs."""
    outputs = {"--json": json_path, "--sarif": sarif_path, "--trace": trace}
    check_run_outputs(outputs, command, suppressions, machine)
    for path in json_path, sarif_path:
        discard_contents(path)  # first, since a run that fails or is killed must leave no verdict

    gc.set_threshold(OBJECTS_PER_COLLECTION)
    from rukh.checks.observer import Checks
    from rukh.cli.instruments import Instruments
    from rukh.cli.verdict import Verdict
    from rukh.engine.watchdog import checked_timeout
    from rukh.run.checks import CheckService
    from rukh.run.opencl_platforms import OpenClPlatforms
    from rukh.run.program import CannotRun, run_program
    from rukh.run.waiting import TIMEOUT_STATUS
    from rukh.vgpu import Machine

    settings = (
        Settings.from_environment()
        .checking(check, schedule, check_kernels)
        .running_on(engine, numerics)
    )
    verdict = Verdict(settings.checks, suppressions, json_path, sarif_path)
    checks = CheckService(settings.checks, verdict.reporter) if settings.checks else None
    observer = Checks.of(settings)
    blueprint = choose_machine(**machine)
    if blueprint is None:
        raise RukhError("name the GPUs with --gpu or RUKH_GPU, such as mi210")
    instruments = Instruments(inject, stats, trace)
    recorder = None
    if (record, record_to, record_launches) != (None, None, None):
        from rukh.replay.recorder import Recorder

        recorder = Recorder(settings, record, record_to, record_launches)
    other_runtime = None if runtime == "stock" else Path(runtime)
    try:
        status = run_program(
            command,
            lambda: instruments.attach(Machine(blueprint, settings, recorder or observer)),
            "rukh" if runtime == "rukh" else other_runtime,
            OpenClPlatforms(opencl),
            checks,
            None if timeout is None else checked_timeout(timeout),
            recorder.files if recorder else None,
        )
    except CannotRun as error:
        click.ClickException(printable(error)).show()
        status = error.status
    else:
        if observer:
            observer.say_if_unmatched("--check-kernels")
        if recorder:
            say(recorder.summary())
        if checks:
            was_killed = status < 0 or (timeout is not None and status == TIMEOUT_STATUS)
            status = verdict.deliver(checks.finish(has_exited=not was_killed), status)
    instruments.finish()
    gc.freeze()  # so that Python does not look through it all once more as it exits
    end_as_the_program_did(status)


def end_as_the_program_did(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours could replace the program's
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)  # a container's first process survives that
