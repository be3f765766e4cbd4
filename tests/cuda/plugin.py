"""Puts the other suites' kernels through the cuda engine: `pytest -p tests.cuda.plugin`.

They run on the card, and one that falls back to the CPU fails its test. With `--assemble-only`
they run on the CPU, and their PTX must assemble.
"""

import os
import re

import pytest

import rukh.engine.cuda.task
from rukh.engine.cpu.engine import CpuEngine
from rukh.engine.cuda.translator import Translator
from tests.cuda.offline import assemble_ptx, translated

SUITES = (
    *(f"tests/isa/{name}" for name in ("general", "matrix", "semantics", "silicon")),
    "tests/kernels",
    "tests/prim",
    "tests/triton_kernels/test_in_process.py",
    "tests/cuda",
)
# Patterns of tests' ids.
LEFT_OUT = (
    "test_schedules|test_ptx|test_host_side",  # which have no use for the card
    "test_the_(race|memory)_check_",  # the checks need the CPU engine
    "only_if_a_wave_meets_it",  # the card names all the doubts that a kernel can reach
    # Its NaNs and its sums of float matrices are NVIDIA's.
    "test_nans|test_elements_of_matrices|test_waves.*mmac?_b?f",
    "test_sums.py::test_(each_|f|dots.*f16_f16)",
    "test_(each_mnemonic|a_sample)_compiled",  # which repeat others on another tier
    "tests/kernels/test_random_",  # for which `test_on_card` stands in
    "gfx1250|spread_over_a_cluster|silicon.test_samples",  # whose kernels run on the CPU
    "tests/prim/.*gfx(803|950|1030|1201)",
)


def pytest_addoption(parser):
    parser.addoption("--assemble-only", action="store_true")


def pytest_configure(config):
    os.environ["RUKH_ENGINE"] = "cpu" if config.option.assemble_only else "cuda"
    os.environ["RUKH_CUDA_COMPILE"] = "wait"
    config.option.maxschedchunk = 1  # slow tests stand together, and one worker would get them all
    if not config.option.file_or_dir:
        config.args = list(SUITES)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The card has no tiers, so of tests that differ only in theirs it takes one."""
    chosen = {}
    for item in items:
        given = getattr(getattr(item, "callspec", None), "params", {})
        others = {name: value for name, value in given.items() if name != "tier"}
        if not any(re.search(pattern, item.nodeid) for pattern in LEFT_OUT):
            chosen.setdefault((item.nodeid.partition("[")[0], repr(others)), item)
    items[:] = chosen.values()


@pytest.fixture(autouse=True)
def fallbacks(monkeypatch):
    """The reasons for them. A test that expects some empties the list."""
    reasons = []
    monkeypatch.setattr(
        rukh.engine.cuda.task, "announce_fallback", lambda *a: reasons.append(a[-1])
    )
    yield reasons
    assert not reasons


@pytest.fixture(autouse=True)
def _assembles(request, monkeypatch):
    texts = []

    on_cpu = CpuEngine.new_kernel

    def new_kernel(engine, *arguments):
        texts.append(translated(Translator(*arguments, engine.notices)))
        return on_cpu(engine, *arguments)

    if request.config.option.assemble_only:
        monkeypatch.setattr(CpuEngine, "new_kernel", new_kernel)
    yield
    for text in texts:
        assemble_ptx(text, "sm_80", "-O1")
