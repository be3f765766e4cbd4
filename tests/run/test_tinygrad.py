"""tinygrad drives KFD by itself, with no ROCm under it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clients import PATIENCE, rukh_run

pytestmark = pytest.mark.conformance

TRAIN = sys.executable, Path(__file__).with_name("programs") / "train.py"
TOOLS = {"LLVM_PATH": "/usr/lib/llvm-22/lib/libLLVM.so.22.1", "CC": "clang-22", "CACHELEVEL": "0"}


@pytest.fixture(scope="module")
def on_the_cpu():
    environment = os.environ | TOOLS | {"DEV": "CPU"}
    report = json.loads(subprocess.check_output(TRAIN, env=environment, timeout=PATIENCE))
    assert report["device"] == "CPU" and report["losses"][-1] < report["losses"][0] / 20
    return report["losses"]


# It takes a PM4 queue, except on a card with several XCCs, where it puts PM4 in AQL packets.
@pytest.mark.parametrize("gpu", ["gfx1100", "gfx1201", "mi300x"])
def test_training_reaches_the_loss_of_the_cpu(gpu, on_the_cpu):
    done = rukh_run(gpu, *TRAIN, DEV="KFD+AMD:LLVM", **TOOLS)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"device": "AMD", "losses": pytest.approx(on_the_cpu, 1e-4)}
