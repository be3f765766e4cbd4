import re
import shlex
import subprocess
import sys
from pathlib import Path


def test_the_first_example_prints_what_it_says(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "saxpy.cl").write_text(blocks["c"])
    subprocess.run(shlex.split(blocks["sh"]), cwd=tmp_path, check=True)
    command = [sys.executable, "-c", blocks["python"]]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed == blocks["python"].rpartition("# ")[2]
