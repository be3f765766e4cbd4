import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import rukh
from rukh.cli import main
from rukh.isa.decode import mnemonics
from rukh.isa.support import explanation
from rukh.targets import TARGETS


def explain(*arguments):
    done = CliRunner().invoke(main, ["explain", *arguments])
    return done.exit_code, done.output


def test_it_leads_to_the_definition():
    status, output = explain("V_SUB_F32_e32", "--gpu", "mi300x")
    found = re.fullmatch(r"v_sub_f32 on gfx942\n  exact: (\w+) in (.*):(\d+)\n", output)
    lines = (
        (Path(rukh.__file__).parents[1] / found[2]).read_text().splitlines()[int(found[3]) - 1 :]
    )
    assert status == 0 and '"v_sub_f32"' in "".join(lines[:3])
    assert next(line for line in lines if line[0] != "@").startswith(f"def {found[1]}(")


def test_targets_are_grouped_by_what_it_means_there():
    old, _, new, _ = explain("v_add_u32")[1].splitlines()
    assert "gfx803" in old and "gfx900" in new and "gfx1100" not in old + new


@pytest.mark.parametrize(("name", "word"), [("v_exp_f32", "approximate"), ("s_setkill", "missing")])
def test_support_is_named(name, word):
    assert explain(name, "--gpu", "gfx1100")[1].startswith(f"{name} on gfx1100\n  {word}: ")


def test_an_unknown_mnemonic_gets_the_nearest():
    status, output = explain("global_load_dword", "--gpu", "gfx1100")
    assert status == 1 and "gfx1100 has no instruction" in output and "global_load_" in output


@pytest.mark.parametrize("target", ["gfx600", "gfx950", "gfx1201"])
def test_every_mnemonic_can_be_explained(target):
    assert all(explanation(name, TARGETS[target]) for _, name in mnemonics(TARGETS[target]))
