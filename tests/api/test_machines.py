"""Other machines, and injected failures."""

import pickle

import numpy as np
import pytest

import rukh
from rukh.hsa.queue import Queue
from tests.api.kernels import code
from tests.support.trees import as_folder, tree


def test_a_kernel_runs_on_a_replayed_machine(tmp_path, capsys):
    files = tree(sockets=2)
    del files["nodes/2/gpu_id"]
    with rukh.open(topology=as_folder(tmp_path, files)) as gpu:
        out = gpu.zeros(128, np.uint32)
        gpu.load(code())["fill"].launch(2, 64, [out, 9])
        assert out.numpy().tolist() == [9] * 128
    assert capsys.readouterr().err == "rukh: assumed for node 2: gpu_id 4096\n"


@pytest.mark.parametrize("name", ["mi250x", "mi300a", "mi325x", "mi355x", "strixhalo"])
def test_a_kernel_runs_on_a_product(name):
    with rukh.open(name) as gpu:
        out = gpu.zeros(128, np.uint32)
        gpu.load(code(gpu.target))["fill"].launch(2, 64, [out, 9])
        assert out.numpy().tolist() == [9] * 128


def test_a_machine_file_and_a_cap(tmp_path):
    (tmp_path / "m.toml").write_text('format = 1\ngpus = "gfx942,gfx1100"\nopenable = [2]')
    with rukh.open(machine=tmp_path / "m.toml", vram="64MiB") as gpu:
        assert gpu.target == "gfx1100"
        kept = gpu.empty(40 << 20, np.uint8)
        with pytest.raises(rukh.RukhError, match="memory"):
            gpu.empty(kept.shape, np.uint8)
    with pytest.raises(rukh.RukhError, match="exactly one"):
        rukh.open("gfx90a", machine=tmp_path / "m.toml")


@pytest.mark.parametrize(("failure", "cause"), [("reset", "hang"), ("ecc", "ecc")])
@pytest.mark.parametrize("when", [{"dispatch": 2}, {"allocation": 1}], ids=str)
def test_a_reset_ends_the_gpu(gpu, failure, cause, when, capfd):
    count, total = gpu.load(code())["count"], gpu.zeros(1, np.uint32)
    gpu.inject(failure, **when)
    count.launch(1, 1, [total])
    assert total.numpy() == [1]
    with pytest.raises(rukh.GpuResetError, match="node 1 was reset") as caught:
        gpu.zeros(1)
        count.launch(1, 1, [total])
        gpu.synchronize()
    assert pickle.loads(pickle.dumps(caught.value)).cause == cause
    for call in (total.numpy, lambda: count.launch(1, 1, [total])):
        with pytest.raises(rukh.GpuResetError):
            call()
    assert capfd.readouterr().err == ""


def test_a_reset_before_any_launch(gpu):
    gpu.inject("reset", allocation=1)
    with pytest.raises(rukh.GpuResetError):
        total = gpu.zeros(1, np.uint32)
        gpu.load(code())["count"].launch(1, 1, [total])
        gpu.synchronize()


def test_a_reset_while_a_queue_is_being_made_stops_it_too(gpu, monkeypatch):
    gpu.inject("reset", allocation=1000)
    build, runtime = Queue._build, gpu._device._runtime

    def build_and_reset(queue):
        build(queue)
        while not runtime.fault_of(queue.agent):
            runtime.memory.free(runtime.memory.allocate(queue.agent.local_pool, 1))

    monkeypatch.setattr(Queue, "_build", build_and_reset)
    module = gpu.load(code())  # whose queue for invalidating caches would never answer
    with pytest.raises(rukh.GpuResetError):
        module["count"].launch(1, 1, [gpu.zeros(1, np.uint32)])
        gpu.synchronize()


@pytest.mark.parametrize("when", [{"dispatch": 1}, {"allocation": 2}], ids=str)
def test_the_gpu_outlives_running_out_of_memory(gpu, when):
    count = gpu.load(code())["count"]
    gpu.inject("oom", **when)
    total = gpu.zeros(1, np.uint32)
    count.launch(1, 1, [total])
    gpu.synchronize()
    with pytest.raises(rukh.RukhError, match="memory"):
        gpu.zeros(1)
    assert (gpu.zeros(1).numpy(), total.numpy()) == ([0], [1])


def test_inject_needs_one_trigger(gpu):
    for when in ({}, {"dispatch": 1, "allocation": 1}):
        with pytest.raises(rukh.RukhError, match="one of dispatch"):
            gpu.inject("reset", **when)
