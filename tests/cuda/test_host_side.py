"""The cuda engine's launching, waiting and compiling, on a driver that has no card."""

import marshal
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from rukh.engine.cuda.grids import boxes_from, parts_of
from tests.support.clients import build_library

WAITING = """repeats_need_neither_python_nor_a_wait a_launch_after_a_new_mapping_finds_it
a_new_kernel_does_not_wait_for_a_running_one a_fault_belongs_to_its_own_launch
closing_stops_what_is_on_the_card a_kernel_for_the_cpu_follows_those_on_the_card
a_kernel_for_the_cpu_goes_on_beside_one_that_waits_for_it
vram_moves_however_busy_a_kernel_beside_the_card_is
a_flag_on_the_card_is_loaded_before_the_data_that_it_follows"""
COMPILING = {
    "a_long_compilation_shows_progress": "wait",
    "background_launches_run_on_the_cpu_until_compiled": "background",
    "background_launch_hands_its_last_workgroups_to_the_card": "background",
    "background_launch_goes_on_there_if_another_keeps_vram_on_the_host": "background",
    "a_compiler_that_has_died_is_replaced": "wait",
}


def run_case(name, folder, **variables):
    (folder / "libcuda.so.1").symlink_to(
        build_library(Path(__file__).with_name("pretend_driver.c"))
    )
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder), **variables}
    command = sys.executable, "-m", "tests.cuda.host_side", name
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=200)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", WAITING.split())
def test_launching(name, tmp_path):
    run_case(name, tmp_path, RUKH_CUDA_COMPILE="wait")


@pytest.mark.parametrize(("name", "manner"), COMPILING.items())
def test_compiling(name, manner, tmp_path):
    run_case(name, tmp_path, RUKH_CUDA_COMPILE=manner, RUKH_CACHE_DIR=str(tmp_path / "cache"))


@pytest.mark.parametrize("most", [1, 5, 100])
def test_the_rest_of_a_grid_is_launched_once(most):
    order = [place[::-1] for place in product(range(2), range(3), range(4))]
    for first in range(len(order) + 1):
        launched = [
            place
            for part in parts_of((30, 6, 3), (8, 2, 2))
            for box in boxes_from(first, (4, 3, 2))
            for start, groups in part.box.within(box).batches(most)
            for place in product(*(range(at, at + n) for at, n in zip(start, groups, strict=True)))
        ]
        assert sorted(launched) == sorted(order[first:])


def test_a_busy_compiler_ends_when_its_engine_has_gone():
    script = """if True:
    import threading
    from rukh.engine.cuda import compiling
    compiling.open_card = lambda: None
    compiling._compile = lambda *_: threading.Event().wait()
    compiling.main()"""
    job = marshal.dumps((0,) * 5)
    subprocess.run([sys.executable, "-c", script], input=job, timeout=100, check=True)
