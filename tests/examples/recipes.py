"""The recipes of docs/ci.md: each is a folder of examples/, and the commands under a heading."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from tests.compat.roots import CHECKOUT, Root, inside
from tests.support.clients import PATIENCE

PAGE = CHECKOUT / "docs" / "ci.md"
EXAMPLES = CHECKOUT / "examples"
HEADINGS = {
    "ctest": "CTest",
    "pytest": "pytest",
    "triton": "Triton",
    "autopkgtest": "Debian's autopkgtest",
    "container": "A container or chroot",
    "llama.cpp": "llama.cpp",
    "cupy": "CuPy",
    "jax": "JAX",
    "several-gpus": "Several GPUs",
}
BARRIER = "  __syncthreads();\n"  # without which ctest/reverse.cpp has a race
FINDINGS = 66  # the status of a run that has some
_BLOCK = re.compile(r"(?<=\n\n)(?: {4}.*\n)+")


def commands_by_heading() -> dict[str, list[str]]:
    """The page's indented blocks, under each heading that has any."""
    sections = (section.partition("\n") for section in PAGE.read_text().split("\n## "))
    blocks = {heading: _BLOCK.findall(f"\n{text}") for heading, _, text in sections}
    return {heading: list(map(dedent, found)) for heading, found in blocks.items() if found}


def shell_environment() -> dict[str, str]:
    """A reader's, with this Rukh on PATH. hipcc would choose NVIDIA's compiler if it found one."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "HIP_PLATFORM": "amd", "PYTEST_ADDOPTS": ""}


def replace_in(file: Path, old: str, new: str) -> None:
    text = file.read_text()
    assert text.count(old) == 1
    file.write_text(text.replace(old, new))


@dataclass
class Recipe:
    """A copy of an example, whose commands run on the host or in one of the Debian roots."""

    folder: Path
    commands: list[str]
    root: Root | None

    @classmethod
    def copy(cls, name: str, parent: Path, root: Root | None = None) -> "Recipe":
        """For a root, `parent` must be in the folder that the roots share."""
        folder = shutil.copytree(EXAMPLES / name, parent / name)
        return cls(folder, commands_by_heading()[HEADINGS[name]], root)

    def run(self, script: str, status: int = 0, **variables: str) -> str:
        """Gives what the script printed on both streams, once it has ended with that status."""
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        if self.root:
            command = self.root.command("env", "--chdir", inside(self.folder), *command)
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=shell_environment() | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == status, done.stdout
        return done.stdout
