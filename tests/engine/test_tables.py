"""Selections among registers, in any order and with gaps, against the same done for each lane."""

import random

import numpy as np
import pytest

from rukh.engine.cpu.lower import tables
from tests.engine import forcing
from tests.support.machine import Machine

FIRST, COUNT = 24, 32  # the registers of the array


@pytest.mark.parametrize("seed", range(6))
def test_loads_and_stores(open_gpu, monkeypatch, seed):
    chance = random.Random(seed)
    if seed % 2:
        forcing.one_by_one(monkeypatch)
    made, table = [], tables.table_of
    monkeypatch.setattr(tables, "table_of", lambda *a: made.append(a) or table(*a))
    numbers = [n for n in range(seed, seed + 13 + 3 * seed) if n != 14 + seed]
    registers = chance.sample(range(FIRST, FIRST + COUNT), len(numbers))
    pairs = list(zip(numbers, registers if seed else sorted(registers), strict=True))
    chance.shuffle(pairs)
    array = range(FIRST, FIRST + COUNT)
    lines = [f"v_mad_u32_u24 v{r}, v0, 64, {r}" for r in array]
    lines += ["s_sleep 0", "v_mov_b32 v20, 7"]
    for number, r in pairs:
        lines += [f"v_cmp_eq_u32 vcc, {number}, v1", f"v_cndmask_b32 v20, v20, v{r}, vcc"]
    for number, r in pairs:
        lines += [f"v_cmp_ne_u32 vcc, {number}, v2", f"v_cndmask_b32 v{r}, v3, v{r}, vcc"]
    lines += ["s_sleep 0", "v_mov_b32 v21, 0"]
    lines += [f"v_mad_u32_u24 v21, v{r}, {r}, v21" for r in array]

    machine = Machine(open_gpu("gfx90a", "2"), "gfx90a", 64)
    wave, lanes = machine.wave(["\n".join(lines)], words=2), machine.lanes
    loads, stores = (np.array(chance.choices(range(-2, 36), k=64)) for _ in range(2))
    where, loaded, sums = dict(pairs), [], []
    for lane in lanes:
        own = {r: lane * 64 + r for r in array}
        loaded.append(own.get(where.get(loads[lane]), 7))
        own[where.get(stores[lane], 0)] = 100_000 + lane
        sums.append(sum(r * value for r, value in own.items()))
    for active in machine.masks:
        results, _ = wave.run(active, [loads, stores, 100_000 + lanes])
        wave.compare(results, [np.transpose([loaded, sums])], active)
    assert made
