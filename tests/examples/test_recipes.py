"""Runs each example as it stands, by the commands that docs/ci.md shows."""

import re
import shutil
import tempfile
from pathlib import Path, PurePath

import pytest

from tests.compat.roots import FOLDER, ROCM6, ROCM7, SHARED, inside
from tests.compat.suites.llama import BackendOps, Completion
from tests.examples.recipes import (
    BARRIER,
    EXAMPLES,
    FINDINGS,
    HEADINGS,
    Recipe,
    commands_by_heading,
    replace_in,
)

CTEST_FAILED, ALL_SKIPPED = 8, 8  # statuses of CTest and of autopkgtest


@pytest.fixture
def shared():
    with tempfile.TemporaryDirectory(dir=SHARED) as folder:
        yield Path(folder)


def test_every_example_has_its_commands_and_all_commands_have_an_example():
    assert {folder.name for folder in EXAMPLES.iterdir()} == {*HEADINGS, "github"}
    assert set(commands_by_heading()) == set(HEADINGS.values())


@pytest.mark.conformance
def test_ctest_passes_both_ways_and_fails_on_a_race(tmp_path):
    recipe = Recipe.copy("ctest", tmp_path)
    on_one_machine, on_one_each = recipe.commands
    assert "0 tests failed out of 2" in recipe.run(on_one_machine)
    assert "0 tests failed out of 2" in recipe.run(on_one_each)

    replace_in(recipe.folder / "reverse.cpp", BARRIER, "")
    printed = recipe.run(f"cmake --build build\n{on_one_each}", CTEST_FAILED)
    assert "2 tests failed out of 2" in printed
    assert re.search(r"race: .*\n.*kernel reverse.*reverse\.cpp:\d+", printed)


@pytest.mark.conformance
def test_pytest_passes_on_each_card_and_fails_on_an_overrun(tmp_path):
    recipe = Recipe.copy("pytest", tmp_path)
    (command,) = recipe.commands
    assert " 2 passed in " in recipe.run(command)

    replace_in(recipe.folder / "histogram.hip", "i < n", "i <= n")
    printed = recipe.run(command, 1)
    assert " 2 failed in " in printed
    assert "0 bytes past the end of a 1000-byte allocation" in printed


@pytest.mark.conformance
def test_triton(tmp_path):
    recipe = Recipe.copy("triton", tmp_path)
    (command,) = recipe.commands
    assert " 2 passed in " in recipe.run(command)


@pytest.mark.compat
def test_autopkgtest_runs_a_test_that_it_would_skip(shared):
    recipe = Recipe.copy("autopkgtest", shared, ROCM6)
    (command,) = recipe.commands
    without_rukh = re.sub("rukh run .*? -- ", "", command)
    assert re.search(r"rocsolver +SKIP", recipe.run(without_rukh, ALL_SKIPPED))
    printed = recipe.run(command)
    assert re.search(r"rocsolver +PASS", printed)
    assert int(re.search(r"\[  PASSED  \] (\d+) tests", printed)[1]) >= 10


@pytest.mark.compat
def test_a_root_with_no_rukh_in_it_gets_the_cards(shared):
    recipe = Recipe.copy("container", shared)
    (command,) = recipe.commands
    root = str(FOLDER / ROCM7.name)
    assert "amdgcn-amd-amdhsa--gfx942" in recipe.run(command, ROOT=root)

    shutil.copy(EXAMPLES / "ctest" / "reverse.cpp", recipe.folder)
    kernel = command.replace("rocminfo", "sh -c 'hipcc reverse.cpp -o reverse && ./reverse 4'")
    assert "the GPU agrees with the CPU" in recipe.run(kernel, ROOT=root)

    # The host has no file at this program's path, since /tmp is the container's own.
    replace_in(recipe.folder / "reverse.cpp", BARRIER, "")
    racy = "sh -c 'hipcc -gline-tables-only reverse.cpp -o /tmp/reverse && /tmp/reverse; true'"
    checked = command.replace("rocminfo", racy)
    printed = recipe.run(checked, FINDINGS, ROOT=root, RUKH_CHECK="race")
    assert re.search(r"launched by main \(\S*reverse\.cpp:\d+\)", printed), printed


@pytest.mark.compat
def test_llama_cpp(shared):
    recipe = Recipe.copy("llama.cpp", shared, ROCM6)
    text, operations = recipe.commands
    assert re.search(r"(?m)^GPU: .*Paris", recipe.run(text, MODEL=Completion.MODEL))

    printed = recipe.run(f"PATH=$PATH:{PurePath(BackendOps.PROGRAM).parent}\n{operations}")
    passed, cases = map(int, re.search(r"(\d+)/(\d+) tests passed", printed).groups())
    assert passed == cases >= 10


@pytest.mark.compat
@pytest.mark.parametrize("name", ["cupy", "jax"])
def test_a_framework_agrees_with_numpy(name, shared):
    recipe = Recipe.copy(name, shared, ROCM7)
    (command,) = recipe.commands
    printed = recipe.run(command, CUPY_CACHE_DIR=str(inside(shared)))
    assert "AMD Instinct MI300X agrees with NumPy" in printed


@pytest.mark.compat
def test_several_gpus(shared):
    recipe = Recipe.copy("several-gpus", shared, ROCM7)
    (command,) = recipe.commands
    assert "2 of 2 GPUs have the right sum" in recipe.run(command)
