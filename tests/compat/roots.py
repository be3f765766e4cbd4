"""The Debian roots that `scripts/install-compat` builds."""

import fcntl
import hashlib
import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).parent / "programs"
FOLDER = Path(os.environ.get("RUKH_COMPAT_DIR") or CHECKOUT / "build" / "compat").resolve()
SHARED = FOLDER / "shared"  # /compat in both roots
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
TESTS = "/usr/libexec/rocm"
# These keep RCCL's sockets on this host: those of its ranks, and that of its status service.
LOOPBACK = "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1", "NCCL_RAS_ADDR=127.0.0.1:28028"

CHECK_OPTIONS = "--check=", "--suppressions=", "--json="
_checking = []  # while `checking` lasts, a function that gives a run's options


@contextmanager
def checking(checks):
    """Has programs run under those checks. Gives a list, which in the end has their findings."""
    numbers, findings = count(), []
    with tempfile.TemporaryDirectory(dir=SHARED) as folder:
        options = f"--check={checks}", "--suppressions=known"
        _checking.append(lambda: [*options, f"--json={inside(Path(folder))}/{next(numbers)}"])
        try:
            yield findings
        finally:
            _checking.pop()
        for text in filter(None, map(Path.read_text, Path(folder).iterdir())):
            findings += map(json.dumps, json.loads(text)["findings"])


def is_failure(status):
    """The status for findings is none, since `checking` gathers those."""
    return status not in (0, 66 * bool(_checking))


@dataclass(frozen=True)
class Root:
    name: str
    options: tuple[str, ...] = ()  # of `rukh run`

    def with_our_runtime(self):
        """The same root, in which programs get Rukh's HSA runtime instead of ROCr."""
        return Root(self.name, ("--runtime", "rukh"))

    def path(self, inside):
        """The host's path for one in the root."""
        return FOLDER / self.name / inside.lstrip("/")

    def command(self, *command):
        return [str(CHECKOUT / "scripts" / "enter-compat"), self.name, *map(str, command)]

    def on_card(self, card, *command):
        options = [option for given in _checking for option in given()]
        return self.command("rukh", "run", "--gpu", card, *self.options, *options, "--", *command)

    def version(self, package):
        """The version of a Debian package or, after `pypi:`, of a wheel; None if it is absent."""
        if package.startswith("pypi:"):
            pattern = f"lib/*/site-packages/{package.removeprefix('pypi:')}-*.dist-info"
            wheels = self.path("/opt/venv").glob(pattern)
            return next((wheel.stem.split("-")[1] for wheel in wheels), None)
        query = ["dpkg-query", f"--admindir={self.path('/var/lib/dpkg')}", "--show"]
        done = subprocess.run([*query, "--showformat=${Version}", package], capture_output=True)
        return done.stdout.decode() or None


ROCM6, ROCM7 = Root("rocm6"), Root("rocm7")


def output_of(command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout


def kept(key, write):
    """A file under SHARED that `write(path)` makes, once for each key."""
    path = SHARED / "kept" / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:  # among the workers of xdist
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            write(path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
    return path


def inside(path):
    """The roots' path for a file under SHARED."""
    return Path("/compat") / path.relative_to(SHARED)
