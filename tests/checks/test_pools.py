"""Under `rukh run --check`, libraries' memory pools are off. `make compat` tries the real CuPy."""

import sys

import pytest

from tests.support.clients import rukh_run

CUPY = """
class cuda:
    set_allocator = set_pinned_memory_allocator = lambda allocator: print("allocator:", allocator)
"""
PROGRAM = "import os, cupy; print('torch:', os.environ.get('PYTORCH_NO_HIP_MEMORY_CACHING'))"
OFF = ["allocator: None", "allocator: None"]


@pytest.mark.parametrize(
    ("options", "environment", "lines"),
    [
        (["--check=memory"], {}, [*OFF, "torch: 1"]),
        (["--check=memory"], {"RUKH_CUPY_POOL": "1"}, ["torch: 1"]),
        (["--check=memory"], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "0"}, [*OFF, "torch: None"]),
        (["--check=race"], {}, ["torch: None"]),
        ([], {}, ["torch: None"]),
    ],
)
def test_they_are_off_unless_the_user_has_chosen(tmp_path, options, environment, lines):
    (tmp_path / "cupy.py").write_text(CUPY)
    (tmp_path / "sitecustomize.py").write_text("print('own site')")
    command = "sh", "-c", f'PYTHONPATH="$PYTHONPATH:{tmp_path}" exec "$@"', "sh"
    done = rukh_run(
        "mi210", *command, sys.executable, "-c", PROGRAM, options=options, **environment
    )
    assert done.stdout.splitlines() == ["own site", *lines], done.stderr
