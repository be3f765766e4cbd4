import errno
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rukh.kfd import abi
from tests.vgpu.bare import PAGE, fails_with


def is_set(device, *events, for_all=False):
    return device.wait(*events, for_all=for_all, milliseconds=0) is not None


def test_an_auto_reset_event_stays_set_for_one_wait(device):
    event = device.event()
    assert not is_set(device, event)
    device.call("SET_EVENT", event_id=event)
    assert [is_set(device, event), is_set(device, event)] == [True, False]


def test_a_manual_event_stays_set_until_it_is_reset(device):
    event = device.event(auto_reset=False)
    device.call("SET_EVENT", event_id=event)
    assert is_set(device, event) and is_set(device, event)
    device.call("RESET_EVENT", event_id=event)
    assert not is_set(device, event)


def test_waiting_for_any_or_all(device):
    first, second = device.event(auto_reset=False), device.event(auto_reset=False)
    device.call("SET_EVENT", event_id=second)
    assert is_set(device, first, second)
    assert not is_set(device, first, second, for_all=True)
    device.call("SET_EVENT", event_id=first)
    assert is_set(device, first, second, for_all=True)


def test_a_long_wait_for_all_remembers_what_it_has_seen(device):
    first, second = device.event(), device.event()
    device.call("SET_EVENT", event_id=first)
    threading.Timer(0.2, lambda: device.call("SET_EVENT", event_id=second)).start()
    assert device.wait(first, second, for_all=True)


def age_after(device, event, age):
    """What a wait that gives this age is told, or None if it would sleep."""
    records = device.wait(event, age=age, milliseconds=0)
    return records and int.from_bytes(bytes(records)[:8], "little")


def test_a_waiter_with_an_age_sees_a_set_that_another_has_consumed(device):
    event = device.event()
    assert age_after(device, event, 1) is None
    for _ in range(2):
        device.call("SET_EVENT", event_id=event)
    assert is_set(device, event) and not is_set(device, event)
    assert [age_after(device, event, age) for age in (1, 2, 3, 4)] == [3, 3, None, 3]


def test_a_sleeper_is_told_the_age_only_if_it_gave_one(device):
    event = device.event()
    threading.Timer(0.1, lambda: device.call("SET_EVENT", event_id=event)).start()
    assert bytes(device.wait(event, age=1))[:8] == (2).to_bytes(8, "little")
    device.call("SET_EVENT", event_id=event)
    assert age_after(device, event, 0) == 0


def test_a_reused_event_id_starts_at_age_one(device):
    event = device.event()
    device.call("SET_EVENT", event_id=event)
    device.call("DESTROY_EVENT", event_id=event)
    assert device.event() == event
    assert [age_after(device, event, age) for age in (1, 2)] == [None, 1]


@pytest.mark.parametrize("kind", [abi.KFD_IOC_EVENT_MEMORY, abi.KFD_IOC_EVENT_DEBUG_EVENT])
def test_other_kinds_of_event_have_no_age(device, kind):
    assert age_after(device, device.event(kind), 7) is None


def test_a_wait_times_out(device):
    assert device.wait(device.event(), milliseconds=70) is None


def test_no_wakeup_is_lost_between_two_threads(device):
    ping, pong = device.event(), device.event()

    def answer():
        for _ in range(2000):
            assert device.wait(ping)
            device.call("SET_EVENT", event_id=pong)

    with ThreadPoolExecutor() as pool:
        answering = pool.submit(answer)
        for _ in range(2000):
            device.call("SET_EVENT", event_id=ping)
            assert device.wait(pong)
        answering.result()


@pytest.mark.parametrize("ending", ["destroy", "close"])
def test_a_wait_fails_when_its_event_goes(device, ending):
    event = device.event()
    destroy = lambda: device.call("DESTROY_EVENT", event_id=event)  # noqa: E731
    threading.Timer(0.1, destroy if ending == "destroy" else device.client.close).start()
    with pytest.raises(OSError) as caught:
        device.wait(event)
    assert caught.value.errno in (
        errno.EIO,
        errno.EINVAL,
        errno.EBADF,
    )  # the last two if it was late


def test_ctrl_c_ends_an_endless_wait(device):
    event = device.event()
    with pytest.raises(KeyboardInterrupt):
        # On another thread, which is the harder case: nothing interrupts the waiting one.
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        device.wait(event, milliseconds=abi.WAIT_FOREVER)
    device.call("SET_EVENT", event_id=event)
    assert is_set(device, event)


def test_signal_events_fill_one_page_and_reuse_its_slots(device):
    assert [device.event() for _ in range(4095)] == list(range(1, 4096))
    with fails_with(errno.ENOSPC):
        device.event()
    assert device.event(abi.KFD_IOC_EVENT_MEMORY) == 0x40000000
    device.call("SET_EVENT", event_id=9)
    device.call("DESTROY_EVENT", event_id=9)
    assert device.event() == 9
    assert not is_set(device, 9)


def test_the_caller_may_supply_the_event_page(device):
    with fails_with(errno.EINVAL):
        device.call("CREATE_EVENT", event_page_offset=device.allocate(PAGE).handle)
    page = device.allocate(8 * PAGE)
    made = device.call("CREATE_EVENT", event_page_offset=page.handle)
    assert made.event_page_offset and made.event_slot_index == made.event_id
    assert device.client.read(page.address, page.size) == b"\xff" * page.size
    with fails_with(errno.EINVAL):
        device.call("CREATE_EVENT", event_page_offset=page.handle)
    with fails_with(errno.EPERM):
        device.free(page)


def test_otherwise_the_driver_supplies_it(device):
    address = device.reserve(8 * PAGE)
    offset = device.call("CREATE_EVENT").event_page_offset
    device.client.map(address, 8 * PAGE, device.client.kfd, offset)
    assert device.client.load64(address + 8) == 2**64 - 1


@pytest.mark.parametrize("name", ["SET_EVENT", "RESET_EVENT", "DESTROY_EVENT"])
def test_unknown_events(device, name):
    with fails_with(errno.EINVAL):
        device.call(name, event_id=5)
    with fails_with(errno.EINVAL):
        device.wait(5)


def test_only_the_driver_sets_a_memory_event(device):
    with fails_with(errno.EINVAL):
        device.call("SET_EVENT", event_id=device.event(abi.KFD_IOC_EVENT_MEMORY))
