"""`rukh doctor`."""

import sys

import click


@click.command()
@click.option(
    "--gpu", "gpus", metavar="LIST", help="The cards that a ROCm must drive. Default: RUKH_GPU."
)
def doctor(gpus: str | None) -> None:
    """Try this host and its ROCm, and say how to mend what would stop a run."""
    from rukh.doctor.examination import examine
    from rukh.doctor.result import Grade

    problems = 0
    for result in examine(gpus):
        click.echo(str(result))
        problems += result.grade is Grade.PROBLEM
    if problems:
        click.echo(f"\n{problems} problem{'s' * (problems > 1)} will stop a run.")
        sys.exit(1)
    click.echo("\nNothing here stops a run.")
