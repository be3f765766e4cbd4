"""The committed tables are what their script makes."""

import pytest

from rukh.isa.decode.layouts import layouts_of
from rukh.isa.decode.table import DIRECTORY, rows
from rukh.targets import TARGETS
from scripts.make_opcode_tables import render, table_of


@pytest.mark.parametrize("name", ["gfx950", "gfx1201"])
def test_a_target_reads_back_the_rows_that_the_script_finds(name):
    target = TARGETS[name]
    formats = layouts_of(target)
    read = {
        (format, opcode): row for format in formats for opcode, row in rows(target, format).items()
    }
    assert read == {key: row for key, row in table_of(target).items() if key[0] in formats}


@pytest.mark.conformance
def test_the_files_are_up_to_date():
    made = render({target: table_of(target) for target in TARGETS.values()})
    assert {path.name: path.read_text() for path in DIRECTORY.iterdir()} == made
