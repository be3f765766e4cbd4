import threading

import pytest

from rukh.hsa import Condition, HsaError
from rukh.kfd import abi
from tests.hsa.dispatch import PATIENCE


def test_values_are_signed(start):
    signal = start("gfx90a").signals.create(-(2**63))
    assert signal.load() == -(2**63)
    signal.store(1)
    signal.add(-3)
    assert signal.load() == -2


@pytest.mark.parametrize(
    ("condition", "true_of"),
    [
        (Condition.EQ, [0]),
        (Condition.NE, [-1, 1]),
        (Condition.LT, [1]),
        (Condition.GTE, [-1, 0]),
    ],
)
def test_conditions(start, condition, true_of):
    signal = start("gfx90a").signals.create(0)
    assert [value for value in (-1, 0, 1) if signal.wait(condition, value, 0.002)] == true_of


@pytest.mark.parametrize("variables", [{}, {"ROCR_VISIBLE_DEVICES": ""}], ids=["event", "polled"])
def test_another_thread_ends_a_wait(start, variables):
    signal = start("gfx90a", **variables).signals.create(1)
    assert (signal.event is None) == bool(variables)
    timer = threading.Timer(0.02, signal.store, [0])
    timer.start()
    assert signal.wait(Condition.EQ, 0, PATIENCE)
    timer.join()


def test_a_waiter_wakes_for_a_store_whose_event_another_has_reset(start):
    runtime = start("gfx90a")
    signal, really_ioctl, results = runtime.signals.create(1), runtime.client.ioctl, []

    def ioctl(request, argument, **arrays):
        """Comes between the waiter's last look at the signal and its sleep."""
        is_sleep = request == abi.AMDKFD_IOC_WAIT_EVENTS and argument.num_events == 1
        if is_sleep:
            signal.store(0)
            other = (abi.kfd_event_data * 1)(abi.kfd_event_data(event_id=signal.event.id))
            really_ioctl(request, abi.kfd_ioctl_wait_events_args(num_events=1), events_ptr=other)
            argument.timeout = 0
        really_ioctl(request, argument, **arrays)
        if is_sleep:
            results.append(argument.wait_result)

    runtime.client.ioctl = ioctl
    assert signal.wait(Condition.EQ, 0, PATIENCE)
    assert results == [abi.KFD_IOC_WAIT_RESULT_COMPLETE]


def test_the_pool_doubles_when_it_is_full(start):
    signals = start("gfx90a").signals
    made = [signals.create(value) for value in range(16384)]
    assert [block.size for block in signals.blocks] == [16384 * 128]
    signals.destroy(made.pop())
    made.append(signals.create(16383))
    assert len(signals.blocks) == 1
    made.append(signals.create(16384))
    assert [block.size for block in signals.blocks] == [16384 * 128, 32768 * 128]
    assert [signal.load() for signal in made] == list(range(16385))
    assert made[0].event and not made[8000].event  # the driver has only 4096


def test_a_block_that_does_not_fit_is_retried_small(start):
    runtime = start("gfx90a")
    really_allocate = runtime.memory.allocate

    def allocate(pool, size):
        if size > 4096:
            raise HsaError("no room")
        return really_allocate(pool, size)

    runtime.memory.allocate = allocate
    assert runtime.signals.create(7).load() == 7
    assert [block.size for block in runtime.signals.blocks] == [32 * 128]


def test_destroying_twice(start):
    signals = start("gfx90a").signals
    signal = signals.create(0)
    signals.destroy(signal)
    with pytest.raises(HsaError) as caught:
        signals.destroy(signal)
    assert caught.value.status == 0x1006
