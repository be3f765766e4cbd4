#!/usr/bin/env python3
"""Rewrites the tables of docs/coverage.md, from the opcodes, the catalog and the tests."""

from collections import Counter, defaultdict
from pathlib import Path

from rukh.isa import catalog
from rukh.isa.decode import mnemonics
from rukh.isa.decode.layouts import GRAPHICS_FORMATS
from rukh.isa.support import GRAPHICS_PREFIXES, Support, is_graphics
from rukh.targets import TARGETS, Target
from tests.isa import evidence

PAGE = Path(__file__).parents[1] / "docs" / "coverage.md"
START, END = "<!-- made by scripts/make_coverage.py -->\n", "<!-- end of what it makes -->\n"
MATRIX = "v_mfma_", "v_smfmac_", "v_wmma_", "v_swmmac_"
UNTESTED = "untested"
KINDS = (Support.EXACT, UNTESTED, Support.APPROXIMATE, Support.MISSING)


def compute_opcodes(target: Target) -> list[tuple[str, Support]]:
    """Each opcode of each encoding, by mnemonic, leaving out those for graphics."""

    def support(name: str) -> Support:
        meaning = catalog.find(name.replace("v_dual_", "v_"), target)
        if meaning is None:
            return Support.MISSING
        return Support.APPROXIMATE if meaning.is_approximate(target) else Support.EXACT

    return [
        (name, support(name))
        for format, name in mnemonics(target)
        if not is_graphics(target, format, name)
    ]


def _generations() -> dict[str, list[tuple[str, Support]]]:
    """The opcodes of each run of targets that have the same ones."""
    runs = defaultdict(list)
    for name, target in TARGETS.items():
        runs[target.isa, tuple(compute_opcodes(target))].append(name)
    return {", ".join(sorted(names)): list(opcodes) for (_, opcodes), names in runs.items()}


def _code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _shortened(names: set[str], others: set[str]) -> list[str]:
    """A family is the names that share their first words, where none of the others does."""

    def stems(name: str) -> list[str]:
        return [name[: n + 1] for n, letter in enumerate(name) if letter == "_"]

    taken = {stem for name in others for stem in stems(name)}
    families = defaultdict(list)
    for name in sorted(names):
        families[next((stem for stem in stems(name) if stem not in taken), name)].append(name)
    return [
        shown
        for stem, family in families.items()
        for shown in ([f"{stem}*"] if len(family) > 2 else family)
    ]


def _missing_rows(generations: dict[str, list[tuple[str, Support]]]) -> list[str]:
    lacking = defaultdict(list)
    for targets, opcodes in generations.items():
        for name in sorted({name for name, support in opcodes if support is Support.MISSING}):
            lacking[name].append(targets.partition(",")[0])
    by_targets = defaultdict(list)
    for name, firsts in lacking.items():
        by_targets["all" if len(firsts) == len(generations) else ", ".join(firsts)].append(name)
    return [f"| {_code(names)} | {targets} |" for targets, names in by_targets.items()]


def _is_untested(name: str, support: Support) -> bool:
    return support is Support.EXACT and not evidence.is_tested(name.replace("v_dual_", "v_"))


def _measured_counts() -> list[str]:
    return [f"{len(names)} on {target}" for target, names in evidence.measured().items()]


def tables() -> str:
    generations = _generations()
    lines = ["| Targets | Opcodes | Exact | Untested | Approximate | Missing | Implemented |"]
    lines.append("|---|--:|--:|--:|--:|--:|--:|")
    names: dict[str, set[str]] = {kind: set() for kind in KINDS}
    for targets, opcodes in generations.items():
        kinds = [UNTESTED if _is_untested(*opcode) else opcode[1] for opcode in opcodes]
        counts = Counter(kinds)
        share = 1000 * (len(opcodes) - counts[Support.MISSING]) // len(opcodes) / 10
        cells = [targets, f"{len(opcodes):,}", *(f"{counts[kind]:,}" for kind in KINDS)]
        lines.append(f"| {' | '.join(cells)} | {share}% |")
        for (name, _), kind in zip(opcodes, kinds, strict=True):
            names[kind].add(name)
    approximate = {name for name in names[Support.APPROXIMATE] if not name.startswith(MATRIX)}
    graphics = [f"{prefix}*" for prefix in GRAPHICS_PREFIXES]
    lines += [
        "",
        "Graphics is not counted, and not implemented: the encodings",
        f"{', '.join(GRAPHICS_FORMATS)},",
        f"in the other encodings {_code(graphics)},",
        "and before gfx900 the image instructions.",
        "",
        "## Missing",
        "",
        "Each row of the table above is named here by its first target.",
        "",
        "| Instructions | Where |",
        "|---|---|",
        *_missing_rows(generations),
        "",
        "## Untested",
        "",
        _code(sorted(names[UNTESTED])) + ".",
        "",
        "## Approximate",
        "",
        "On one target or more, [some matrix instructions](matrix.md#accuracy) and:",
        _code(_shortened(approximate, names[Support.EXACT])) + ".",
        "",
        "## Measured on silicon",
        "",
        "The tests hold some instructions to [values from a card](matrix.md#how-it-is-checked):",
        f"{', '.join(_measured_counts())}. `tests/isa/silicon` has them.",
        "All other expected values follow a manual, LLVM or a published model.",
    ]
    return "\n".join(lines) + "\n"


def page() -> str:
    before, _, rest = PAGE.read_text().partition(START)
    return before + START + tables() + END + rest.partition(END)[2]


if __name__ == "__main__":
    PAGE.write_text(page())
