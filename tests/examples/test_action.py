"""action.yml, and the workflow that docs/ci.md shows, on a stand-in for GitHub's runner."""

import re
import shutil
import subprocess
import sys
from itertools import count

import pytest
import yaml

from tests.compat.roots import CHECKOUT
from tests.examples.recipes import BARRIER, EXAMPLES, FINDINGS, PAGE, replace_in
from tests.examples.runner import Job, StepFailed

ACTION, WORKFLOW = CHECKOUT / "action.yml", EXAMPLES / "github" / "gpu-tests.yml"

# A Python that has this checkout's Rukh already, so that the quick tests install nothing.
PYTHON_WITH_RUKH = f"""#!/bin/sh
[ "$2" = pip ] || exec {sys.executable} "$@"
"""


@pytest.fixture
def run_action(tmp_path):
    """Runs a new job of one repository, with the action and then any later steps."""
    python = tmp_path / "python"
    python.write_text(PYTHON_WITH_RUKH)
    python.chmod(0o755)
    caches, numbers = {}, count(1)

    def run(*later, matrix=None, **inputs):
        number = next(numbers)
        job = Job(tmp_path / f"job {number}", caches, number, matrix)
        job.environment["PYTHONPATH"] = str(CHECKOUT / "src")
        shutil.copy(ACTION, job.workspace)
        job.run({"uses": "./", "with": {"python": str(python)} | inputs}, *later)
        return job

    return run


def check_out_rukh(folder):
    """A copy of the files that a clone has, with nothing built."""
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT, text=True)
    for name in filter(None, names.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)
    return folder


@pytest.mark.parametrize(("schema", "file"), [("actions", ACTION), ("workflows", WORKFLOW)])
def test_the_files_fit_their_schemas(schema, file):
    checker = sys.executable, "-m", "check_jsonschema"
    subprocess.run([*checker, "--builtin-schema", f"vendor.github-{schema}", file], check=True)


def test_the_page_shows_the_workflow_and_every_input():
    page = PAGE.read_text()
    assert f"```yaml\n{WORKFLOW.read_text()}```" in page
    assert re.findall(r"(?m)^\| `(\w+)` \|", page) == [
        *yaml.safe_load(ACTION.read_text())["inputs"]
    ]


def test_no_expression_is_part_of_a_script():
    steps = yaml.safe_load(ACTION.read_text())["runs"]["steps"]
    assert [step["name"] for step in steps if "${{" in step.get("run", "")] == []


def test_the_script_and_later_steps_get_the_cards(run_action):
    script = "cd /dev/dri\necho \"it's\" $(echo renderD*) '$HOME'"
    job = run_action({"run": "rukh run -- ls /dev/dri"}, gpu="mi210:2,\n gfx1100", run=script)
    assert "it's renderD128 renderD129 renderD130 $HOME\n" in job.log
    assert job.log.endswith("renderD128\nrenderD129\nrenderD130\n")


@pytest.mark.conformance
@pytest.mark.parametrize(
    ("inputs", "status", "message"),
    [
        ({"run": "(exit 7) | cat\necho on"}, 7, ""),
        ({"gpu": "$(echo mi210)"}, 1, "$(echomi210)"),
        ({"gpu": "mi210\nOTHER=1"}, 1, "mi210other=1"),
        ({"run": "true", "check": "all --stats"}, 1, "there is no check 'all --stats'"),
        ({"check": "all"}, 1, "'check' needs 'run'"),
        ({"cache": "yes"}, 1, "must be true or false"),
        ({"wheel": "rukh"}, 1, "rukh: No such file"),
        ({"python": "false"}, 1, "needs Python 3.11"),
    ],
)
def test_a_failing_script_or_a_wrong_input_fails_the_job(run_action, inputs, status, message):
    with pytest.raises(StepFailed) as failure:
        run_action(**inputs)
    assert failure.value.args[0] == status
    assert message.lower() in failure.value.args[1].lower()


@pytest.mark.conformance
def test_each_run_starts_from_the_latest_cache_of_its_own_kind(run_action):
    def marks_after(mark, **how):
        step = {"run": f'mkdir -p "$RUKH_CACHE_DIR" && touch "$RUKH_CACHE_DIR/{mark}"'}
        job = run_action(step, **how)
        return {file.name for file in (job.home / ".cache" / "rukh").iterdir()}

    assert marks_after("first") == {"first"}
    assert marks_after("card", gpu="mi210,gfx1100") == {"card"}
    assert marks_after("matrix", matrix={"rocm": 7}) == {"matrix"}
    assert marks_after("second") == {"first", "second"}
    assert marks_after("third") == {"first", "second", "third"}
    assert not (run_action(cache="false").home / ".cache" / "rukh").exists()


@pytest.mark.conformance
def test_the_workflow_builds_rukh_from_its_checkout_and_tests_a_project(tmp_path):
    """The host stands in for the container, and has the packages of the first step."""
    _, checkout, *steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gpu-tests"]["steps"]
    assert checkout["with"] == {"submodules": True}
    job = Job(tmp_path, caches := {})
    job.environment["HIP_PLATFORM"] = "amd"  # hipcc would choose NVIDIA's compiler if it found one
    shutil.copytree(EXAMPLES / "ctest", job.workspace, dirs_exist_ok=True)
    check_out_rukh(job.workspace / "rukh")
    job.run(*steps)
    assert "0 tests failed out of 2" in job.log and "rukh: no findings" in job.log
    (saved,) = caches.values()
    assert list(saved.glob("entries-*/*"))


@pytest.mark.conformance
def test_a_wheel_goes_into_the_jobs_python_and_a_finding_fails_the_step(tmp_path):
    job = Job(tmp_path, {})
    job.environment["HIP_PLATFORM"] = "amd"
    source = check_out_rukh(tmp_path / "source")
    pip = sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"
    subprocess.run([*pip, "--wheel-dir", job.workspace / "a folder", source], check=True)
    (wheel,) = job.workspace.glob("*/*.whl")
    shutil.copy(ACTION, job.workspace)
    shutil.copy(EXAMPLES / "ctest" / "reverse.cpp", job.workspace)
    replace_in(job.workspace / "reverse.cpp", BARRIER, "")

    inputs = {"wheel": str(wheel.relative_to(job.workspace)), "python": "own/bin/python"}
    inputs |= {"gpu": "mi210", "check": "race", "run": "hipcc reverse.cpp && (./a.out || true)"}
    with pytest.raises(StepFailed, match="race: ") as failure:
        job.run({"run": "python3 -m venv own"}, {"uses": "./", "with": inputs})
    assert failure.value.args[0] == FINDINGS
    job.run({"run": "own/bin/python -c 'import rukh; print(rukh.open().target)'"})
    assert job.log.endswith("gfx90a\n")
