"""Runs the other suites on an NVIDIA GPU: `pytest -p tests.cuda.plugin`, or `make test-cuda`.

A kernel that falls back to the CPU fails its test.
"""

import os
import re

import pytest

import rukh.vgpu.machine

# What only the CPU engine does, as patterns of tests' ids.
CPU_ONLY = ("test_schedules",)


def pytest_configure():
    os.environ["RUKH_ENGINE"] = "cuda"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The card has no tiers, so of tests that differ only in theirs it takes one."""
    chosen = {}
    for item in items:
        given = getattr(getattr(item, "callspec", None), "params", {})
        others = {name: value for name, value in given.items() if name != "tier"}
        if not any(re.search(pattern, item.nodeid) for pattern in CPU_ONLY):
            chosen.setdefault((item.nodeid.partition("[")[0], repr(others)), item)
    items[:] = chosen.values()


@pytest.fixture(autouse=True)
def fallbacks(monkeypatch):
    """The reasons for them. A test that expects some empties the list."""
    reasons = []
    monkeypatch.setattr(rukh.vgpu.machine, "_announce_fallback", lambda *a: reasons.append(a[-1]))
    yield reasons
    assert not reasons
