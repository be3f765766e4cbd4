"""Makes the engine take paths that it would choose only for some kernels.

To force one on any suite: pytest -p tests.engine.forcing --force shapes
"""

import pytest

from rukh.engine import versions
from rukh.engine.program import Program
from rukh.engine.shapes import shape_of


def one_by_one(monkeypatch):
    """The second tier takes the lanes of every masked wave one at a time, where it can."""
    monkeypatch.setattr(versions._Work, "for_lane", lambda _: 1)
    monkeypatch.setattr(versions._Work, "for_chunk", lambda _: 64)


def shapes(monkeypatch):
    """The first tier has the handler of each shape from the start."""
    general = Program._handler

    def handler(program, step):
        if program._threaded and step.usage and (shape := shape_of(step.bound)):
            program.approximate.update(step.bound.approximate)
            return program._handlers.for_shape(shape)
        return general(program, step)

    monkeypatch.setattr(Program, "_handler", handler)


def pytest_addoption(parser):
    parser.addoption("--force", action="append", choices=["one_by_one", "shapes"], default=[])


@pytest.fixture(autouse=True)
def _forced(request, monkeypatch):
    for name in request.config.option.force:
        globals()[name](monkeypatch)
