import pytest

from rukh.hsa import HsaError


def test_a_cooperative_queue_is_shared_and_lasts_until_its_last_user(start):
    runtime = start("gfx90a")
    table, gpu = runtime.queue_table, runtime.gpus[0]
    first, second = (
        table.share_cooperative(gpu, lambda: runtime.create_cooperative_queue(gpu, None))
        for _ in range(2)
    )
    assert first is second
    table.queues[first.address] = first
    assert [table.release(first.address) for _ in range(2)] == [None, first]
    with pytest.raises(HsaError, match="no queue"):
        table.find(first.address)


def test_a_queue_behind_a_proxy_is_known_by_the_proxy_s_address(start):
    runtime = start("gfx90a")
    proxy = runtime.create_intercept_queue(runtime.gpus[0], 64)
    runtime.queue_table.queues[proxy.address] = proxy
    assert runtime.queue_table.public_address(proxy.hardware.address) == proxy.address
