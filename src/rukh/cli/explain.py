"""`rukh explain`: where an instruction is defined, on which targets, and whether it is exact."""

import click

from rukh.errors import RukhError
from rukh.text import quoted


@click.command()
@click.argument("mnemonic")
@click.option("--gpu", "name", metavar="NAME", help="Only for this product or target.")
def explain(mnemonic: str, name: str | None) -> None:
    """Say where an instruction is defined, on which targets, and whether it is exact."""
    from difflib import get_close_matches

    from rukh.cli.code import gpu_target
    from rukh.isa.decode import mnemonics
    from rukh.isa.support import explanation
    from rukh.targets import TARGETS

    targets = [TARGETS[gpu_target(name).processor]] if name else TARGETS.values()
    wanted = mnemonic.strip().lower()
    for encoding in "_dpp", "_sdwa", "_e32", "_e64":
        wanted = wanted.removesuffix(encoding)
    groups: dict[str, list[str]] = {}
    for target in targets:
        if text := explanation(wanted, target):
            groups.setdefault(text, []).append(target.name)
    if not groups:
        known = {each for target in targets for _, each in mnemonics(target)}
        near = ", ".join(get_close_matches(wanted[:100], known))
        problem = f"{name or 'no target'} has {'no' if name else 'an'} instruction {quoted(wanted)}"
        raise RukhError(f"{problem}; the nearest are {near}" if near else problem)
    for text, names in groups.items():
        click.echo(f"{wanted} on {', '.join(names)}\n  {text}")
