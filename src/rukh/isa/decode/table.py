"""Reads the opcode tables, of which there is one for each format.

A line has a mnemonic, its opcodes, its operands and its traits, separated by tabs. A line that
stops after the opcodes has the operands and traits of the line above.

- An opcode is `NUMBER@WHERE`: instruction sets, ranges of them, and single targets.
- An operand is `ROLE[=SLOT]:FILE WIDTH[:STYLE]`, in the order of the assembly text. The slot is a
  field of the layout, `vcc` or `literal`, and is named only if it differs from the role. The file
  is `v` (VGPR), `a` (AGPR), `s` (scalar source code), `x` (any source code) or `n` (a number). The
  width is in words, `h` for half a register, or `WAVE32/WAVE64`. The style is how constants print.
- Traits name the encoding's variants that exist (`sdwa`, `dpp`) and how the text differs.
"""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rukh.targets import Isa, Target

DIRECTORY = Path(__file__).parent.parent / "tables"
_OPERAND = re.compile(r"(\w+)(?:=(\w+))?:([vasxn])(h|\d+)(?:/(\d+))?(?::(\w+))?")


class OperandSpec(NamedTuple):
    role: str
    slot: str
    file: str
    dwords: dict[int, int]  # by wave size
    half: bool
    style: str


class Row(NamedTuple):
    name: str
    operand_text: str
    trait_text: str

    @property
    def operands(self) -> tuple[OperandSpec, ...]:
        return _parse_operands(self.operand_text)

    @property
    def traits(self) -> dict[str, str]:
        return _parse_traits(self.trait_text)


@cache
def _parse_operands(text: str) -> tuple[OperandSpec, ...]:
    specs = []
    for role, slot, file, width, wide, style in _OPERAND.findall(text):
        dwords = 1 if width == "h" else int(width)
        widths = {32: dwords, 64: int(wide or dwords)}
        specs.append(OperandSpec(role, slot or role, file, widths, width == "h", style))
    return tuple(specs)


@cache
def _parse_traits(text: str) -> dict[str, str]:
    return dict(trait.partition("=")[::2] for trait in text.split())


@cache
def _includes(where: str, name: str, isa: Isa) -> bool:
    order = list(Isa)
    for part in where.split(","):
        first, _, last = part.partition("-")
        if part in (name, isa):
            return True
        if last and order.index(Isa(first)) <= order.index(isa) <= order.index(Isa(last)):
            return True
    return False


def _read(target: Target, table: str) -> dict[int, Row]:
    found = {}
    operands = traits = ""
    for line in (DIRECTORY / f"{table}.tsv").read_text().splitlines()[1:]:
        name, opcodes, *rest = line.split("\t")
        if rest:
            operands, traits = rest
        for entry in opcodes.split():
            opcode, where = entry.split("@")
            if _includes(where, target.name, target.isa):
                found[int(opcode)] = Row(name, operands, traits)
    return found


@cache
def rows(target: Target, format: str) -> dict[int, Row]:
    """The instructions of one format that the target has, by opcode."""
    return _read(target, format.lower())


@cache
def symbols(target: Target, table: str) -> dict[int, str]:
    """LLVM's names for hardware registers (`hwreg`), messages (`sendmsg`) or `version`s."""
    return {number: row.name for number, row in _read(target, table).items()}
