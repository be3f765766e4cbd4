"""Random programs agree with threaded code and a host build, when launches break speculations.

To rerun one: pytest -m conformance 'tests/engine/test_speculation.py::test_all[17]'
"""

import numpy as np
import pytest

from rukh.ir.block import Guard
from tests.engine import forcing
from tests.support.speculating import Program

PROGRAMS = 3000
TARGETS = ("gfx90a", "gfx1100", "gfx942", "gfx1201", "gfx1030")


def judge(seed, open_gpu, monkeypatch, compiled):
    """The kernel gets hot on the usual launch. The others follow, and again once it has been
    compiled for them too. Both tiers must also count the same instructions."""
    forcing.eager(monkeypatch)
    forcing.policy(monkeypatch, few_lanes=40 if seed % 3 == 1 else None)
    program, target = Program(seed), TARGETS[seed % len(TARGETS)]
    launches = [program.usual, *program.unusual]
    expected, counts, on = program.on_host(launches), {}, {}
    for tier in "1", "auto":
        gpu = open_gpu(target, tier, threads=1 + seed % 2)
        gpu._injector.tracer.listen(counts.setdefault(tier, []).append)
        on[tier] = program.launcher(gpu)

    def check(tier, number):
        message = f"launch {number} in tier {tier} on {target}"
        np.testing.assert_array_equal(on[tier](launches[number]), expected[number], message)
        return counts[tier][-1].instructions

    threaded = [check("1", number) for number in range(len(launches))]
    for _ in range(200):
        if not compiled.blocks:
            assert check("auto", 0) == threaded[0]
    assert compiled.blocks
    with compiled.frozen():
        assert [check("auto", number) for number in range(len(launches))] == threaded
    with compiled.once_more():
        for _ in range(2):
            assert [check("auto", number) for number in range(len(launches))] == threaded


def test_a_sample_makes_every_kind_of_speculation(open_gpu, monkeypatch, compiled):
    for seed in range(12):
        compiled.blocks, earlier = [], compiled.blocks
        judge(seed, open_gpu, monkeypatch, compiled)
        compiled.blocks += earlier
    blocks = [block for block in compiled.blocks if block.ir]
    facts = [fact for block in blocks for fact in block.facts.values()]
    assert {fact.is_partial for fact in facts} == {False, True}
    assert {block.ir.is_wide for block in blocks if block.ir.skippable} == {False, True}
    assert any(isinstance(each, Guard) for block in blocks for each in block.ir.effects)
    assert any(block.located for block in blocks) and any(block.few for block in blocks)
    assert compiled.failures > 100


@pytest.mark.conformance
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_all(seed, open_gpu, monkeypatch, compiled):
    judge(seed, open_gpu, monkeypatch, compiled)
