import queue
import threading

from rukh.hsa import Condition
from tests.hsa.dispatch import PATIENCE


def call_soon(runtime, function, due=None):
    def once(_):
        function()
        return False

    runtime.handlers.watch(due or runtime.signals.create(0), Condition.EQ, 0, once)


def test_a_handler_runs_until_it_declines(start):
    runtime, seen = start("gfx90a"), queue.SimpleQueue()
    signal = runtime.signals.create(5)

    def handler(value):
        seen.put(value)
        signal.add(1)
        return value < -1

    runtime.handlers.watch(signal, Condition.LT, 1, handler)
    signal.store(-3)
    assert [seen.get(timeout=PATIENCE) for _ in range(3)] == [-3, -2, -1]
    call_soon(runtime, lambda: seen.put("later"))
    assert seen.get(timeout=PATIENCE) == "later"


def test_a_destroyed_signal_loses_its_handler_and_then_its_slot(start):
    runtime, seen = start("gfx90a"), queue.SimpleQueue()
    signal, go = runtime.signals.create(5), threading.Event()
    due = runtime.signals.create(0)  # a later one could take the slot
    call_soon(runtime, go.wait, due)
    runtime.handlers.watch(signal, Condition.EQ, 0, seen.put)
    runtime.signals.destroy(signal)
    assert runtime.signals.create(9).handle != signal.handle
    go.set()
    call_soon(runtime, lambda: seen.put("later"), due)
    assert seen.get(timeout=PATIENCE) == "later"
    assert runtime.signals.create(0).handle == signal.handle


def test_a_handler_that_raises_stops_no_other(start, capfd):
    runtime, seen = start("gfx90a"), queue.SimpleQueue()
    call_soon(runtime, lambda: 1 / 0)
    call_soon(runtime, lambda: seen.put("later"))
    assert seen.get(timeout=PATIENCE) == "later"
    assert "ZeroDivisionError" in capfd.readouterr().err
