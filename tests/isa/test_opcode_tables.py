"""The committed tables are what their script makes."""

import pytest

from rukh.isa.decode.layouts import layouts_of
from rukh.isa.decode.table import DIRECTORY, rows
from rukh.targets import TARGETS
from scripts import llvm_mc
from scripts.make_opcode_tables import render, table_of
from tests.isa.encodings import ONE_OF_EACH


@pytest.mark.parametrize("name", ["gfx950", "gfx1201"])
def test_a_target_reads_back_the_rows_that_the_script_finds(name):
    target = TARGETS[name]
    formats = layouts_of(target)
    read = {
        (format, opcode): row for format in formats for opcode, row in rows(target, format).items()
    }
    assert read == {key: row for key, row in table_of(target).items() if key[0] in formats}


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_no_form_of_a_vector_instruction_is_missing(name):
    """The script finds forms by trial, so ask the assembler about those it did not find."""
    target, found = TARGETS[name], set()
    for format in {"VOP1", "VOP2", "VOPC", "VOP3", "VOP3P"} & set(layouts_of(target)):
        length = "e64" if format.startswith("VOP3") else "e32"
        dpp = "e64_dpp" if length == "e64" else "dpp"
        for row in rows(target, format).values():
            present = {length: True, "sdwa": "sdwa" in row.traits, dpp: "dpp" in row.traits}
            found.update((row.name, suffix) for suffix in present if present[suffix])
    names = {name for name, _ in found if not name.startswith("v_interp")}
    # LLVM accepts suffixes on these that change no meaning.
    names -= {"v_nop", "v_readlane_b32", "v_writelane_b32"}
    others = [
        f"{name}_{suffix}"
        for name in sorted(names)
        for suffix in ("e32", "e64", "sdwa", "dpp", "e64_dpp")
        if (name, suffix) not in found
    ]
    assert not llvm_mc.known_mnemonics(target, others)


@pytest.mark.conformance
def test_the_files_are_up_to_date():
    made = render({target: table_of(target) for target in TARGETS.values()})
    assert {path.name: path.read_text() for path in DIRECTORY.iterdir()} == made
