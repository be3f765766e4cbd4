"""A ROCm that is older than the card."""

from pathlib import Path

import pytest

from tests.support.clients import build_hip, rukh_run


@pytest.mark.parametrize("runtime", ["stock", "rukh"])
def test_a_card_that_debians_hip_does_not_know_is_named(runtime):
    source = Path(__file__).parents[1] / "checks" / "program.hip"
    program = build_hip(source, "5.2.3", "gfx90a", "-gline-tables-only")
    done = rukh_run("rx9070xt:2", program, "none", options=["--runtime", runtime])
    assert done.returncode != 0
    assert done.stderr.count("rukh: this ROCm does not know rx9070xt (gfx1201)") == 1, done.stderr


def test_only_the_unknown_card_is_named_and_only_once():
    done = rukh_run("mi210,gfx1201", "sh", "-c", "rocminfo && rocminfo")
    assert "gfx90a" in done.stdout and "gfx1201" not in done.stdout
    (line,) = (line for line in done.stderr.splitlines() if line.startswith("rukh:"))
    assert "does not know gfx1201" in line and "libhsa-runtime64" in line
