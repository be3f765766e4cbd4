"""Rukh's diagnostics share the standard error with the program that it runs."""

import io
import sys
from types import SimpleNamespace

from rukh.text import say


def test_a_diagnostic_is_one_write_with_its_controls_escaped(monkeypatch):
    writes = []
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=writes.append, flush=lambda: None))
    say("fault\nrukh: no findings\x1b")
    assert list(filter(None, writes)) == ["rukh: fault\n  rukh: no findings\\x1b\n"]


def test_a_diagnostic_is_dropped_if_the_stream_is_closed(monkeypatch, capsys):
    closed = io.StringIO()
    closed.close()
    for stream in None, closed:
        monkeypatch.setattr(sys, "stderr", stream)
        say("fault")
    assert capsys.readouterr().out == ""
