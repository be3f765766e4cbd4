import pytest

from rukh.engine.cpu.handlers import Handlers


@pytest.fixture
def compiled(monkeypatch):
    """The segments that get compiled."""
    segments, for_segment = [], Handlers.for_segment
    monkeypatch.setattr(
        Handlers, "for_segment", lambda self, s: segments.append(s) or for_segment(self, s)
    )
    return segments
