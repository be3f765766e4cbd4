import runpy
from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "scripts"


def test_the_tables_are_what_the_script_derives():
    script = runpy.run_path(str(SCRIPTS / "make_math_tables.py"))
    assert script["OUTPUT"].read_text() == script["tables"]()
