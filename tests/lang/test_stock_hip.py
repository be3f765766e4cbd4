import sys

import numpy as np
import pytest
from click.testing import CliRunner

from rukh.cli import main
from tests.lang import hip_client, hip_kernels
from tests.support.clients import ROCM_6, rukh_run

HIP_6 = ROCM_6 / "lib" / "libamdhip64.so"


@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("libamdhip64.so.5", "mi210"),
        pytest.param(HIP_6, "mi300x", marks=pytest.mark.conformance),
        pytest.param(HIP_6, "rx7900xtx", marks=pytest.mark.conformance),
    ],
)
def test_hip_module_load_takes_what_rukh_compile_writes(library, name, tmp_path):
    output = str(tmp_path / "kernels.hsaco")
    command = ["compile", hip_kernels.__file__, "--gpu", name, "-o", output]
    assert CliRunner().invoke(main, command).exit_code == 0
    done = rukh_run(name, sys.executable, hip_client.__file__, library, output)
    assert done.returncode == 0, done.stderr
    expected = np.arange(384).reshape(3, 128)[:, ::-1].ravel() ** 3 + 15
    assert list(map(int, done.stdout.split())) == expected.tolist()
