"""A small stand-in for GitHub's runner: one job, with shell steps and local composite actions.

It follows GitHub's "Metadata syntax reference" and "Dependency caching reference", and refuses any
key, expression or action that it does not know.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tests.support.clients import PATIENCE

Step = Mapping[str, Any]
Caches = dict[str, Path]  # a repository's saved folders by key, oldest first

_STEP_KEYS = {"name", "id", "if", "env", "run", "shell", "uses", "with"}
_SHELLS = {None: ["sh", "-e"], "bash": ["bash", "--noprofile", "--norc", "-eo", "pipefail"]}
_MOST_KEY_CHARACTERS = 512


class StepFailed(Exception):
    """Its arguments are the step's exit status and the job's log."""


def _expand(text: str, context: Mapping[str, str]) -> str:
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: context[found[1]], text)


def _holds(condition: str, context: Mapping[str, str]) -> bool:
    name, operator, value = re.fullmatch(r"(\S+) (==|!=) '(.*)'", condition).groups()
    return (context[name].lower() == value.lower()) == (operator == "==")


class Job:
    """A job on a fresh machine, whose home, workspace and temporary folder are in `folder`."""

    def __init__(self, folder: Path, caches: Caches, run_id: int = 1, matrix: Any = None) -> None:
        self.folder, self.workspace, self.home = folder, folder / "work", folder / "home"
        self.log = ""
        self._caches, self._to_save = caches, {}
        self._context = {
            "github.run_id": str(run_id),
            "github.run_attempt": "1",
            "toJSON(matrix)": json.dumps(matrix, indent=2),
        }
        for made in self.workspace, self.home, folder / "temp", folder / "bin":
            made.mkdir(parents=True)
        (folder / "bin" / "python3").symlink_to(Path(sys.executable).resolve())
        ours = "RUKH_", "PYTHON", "PYTEST_", "XDG_CACHE_HOME"
        self.environment = {
            name: it for name, it in os.environ.items() if not name.startswith(ours)
        }
        self.environment.setdefault("XDG_CONFIG_HOME", str(Path.home() / ".config"))  # for pip
        self.environment |= {
            "PATH": f"{folder / 'bin'}:{os.defpath}",
            "HOME": str(self.home),
            "RUNNER_TEMP": str(folder / "temp"),
            "GITHUB_WORKFLOW": "tests",
            "GITHUB_JOB": "gpu-tests",
        }

    def run(self, *steps: Step) -> None:
        """Runs the steps and, if they all pass, saves the caches."""
        self._run_steps(steps, self._context, {})
        for key, path in self._to_save.items():
            if path.exists() and key not in self._caches:
                self._caches[key] = shutil.copytree(path, self.folder / "saved" / key)

    def _run_steps(self, steps: list[Step], context: dict[str, str], more: dict[str, str]) -> None:
        for step in steps:
            assert step.keys() <= _STEP_KEYS
            if "if" in step and not _holds(step["if"], context):
                continue
            given = {name: _expand(it, context) for name, it in step.get("with", {}).items()}
            if "run" in step:
                outputs = self._run_script(step, context, more)
                context |= {f"steps.{step.get('id')}.outputs.{n}": it for n, it in outputs.items()}
            elif step["uses"].startswith("actions/cache@"):
                self._restore(given.pop("path"), given.pop("key"), given.pop("restore-keys"))
                assert not given
            else:
                assert step["uses"].startswith("./")
                self._run_action(self.workspace / step["uses"], given)

    def _run_action(self, folder: Path, given: dict[str, str]) -> None:
        action = yaml.safe_load((folder / "action.yml").read_text())
        assert given.keys() <= action["inputs"].keys()
        context = dict(self._context)
        for name, declared in action["inputs"].items():
            context[f"inputs.{name}"] = given.get(name, declared.get("default", ""))
        self._run_steps(action["runs"]["steps"], context, {"GITHUB_ACTION_PATH": str(folder)})

    def _run_script(self, step: Step, context: dict[str, str], more: dict[str, str]) -> dict:
        """Gives the step's outputs."""
        script = self.folder / "step.sh"
        script.write_text(_expand(step["run"], context))
        files = {
            name: self.folder / name for name in ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH")
        }
        for file in files.values():
            file.write_text("")
        own = {name: _expand(it, context) for name, it in step.get("env", {}).items()}
        done = subprocess.run(
            [*_SHELLS[step.get("shell")], script],
            cwd=self.workspace,
            env=self.environment | more | own | files,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
        self.log += done.stdout
        if done.returncode:
            raise StepFailed(done.returncode, self.log)
        variables, outputs, paths = (file.read_text().splitlines() for file in files.values())
        self.environment |= dict(line.split("=", 1) for line in variables)
        self.environment["PATH"] = ":".join([*reversed(paths), self.environment["PATH"]])
        return dict(line.split("=", 1) for line in outputs)

    def _restore(self, path: str, key: str, restore_keys: str) -> None:
        assert len(key) <= _MOST_KEY_CHARACTERS and "," not in key
        folder = self.home / path.removeprefix("~/")
        self._to_save[key] = folder
        for prefix in key, *restore_keys.splitlines():
            if found := [saved for name, saved in self._caches.items() if name.startswith(prefix)]:
                shutil.copytree(found[-1], folder, dirs_exist_ok=True)
                return
