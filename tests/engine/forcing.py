"""Tiering policies that make the engine take paths that it would choose only for some kernels.

To force one on any suite: pytest -p tests.engine.forcing --force specialised
"""

from dataclasses import replace

import pytest

from rukh.settings import Settings


def policy(monkeypatch, **fields):
    """GPUs that are opened from now on have a `TieringPolicy` with these fields."""
    read = Settings.from_environment

    def with_policy(*environment):
        settings = read(*environment)
        return replace(settings, tiering=replace(settings.tiering, **fields))

    monkeypatch.setattr(Settings, "from_environment", with_policy)


def one_by_one(monkeypatch):
    """The second tier takes the lanes of every masked wave one at a time, where it can."""
    policy(monkeypatch, few_lanes=64)


def specialised(monkeypatch):
    """The first tier has specialised handlers from the start."""
    policy(monkeypatch, specialises_at_once=True)


def eager(monkeypatch):
    """A kernel is compiled after a few thousand instructions, and its launch waits for that."""
    policy(monkeypatch, hot=1, hottest=1, first_look=2, profile_samples=12)
    policy(monkeypatch, waits_for_compiler=True, remembers=False, first_launch_seconds=0)


def pytest_addoption(parser):
    choices = ["eager", "one_by_one", "specialised"]
    parser.addoption("--force", action="append", choices=choices, default=[])


@pytest.fixture(autouse=True)
def _forced(request, monkeypatch):
    for name in request.config.option.force:
        globals()[name](monkeypatch)
