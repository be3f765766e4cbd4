import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_example_prints_what_it_says(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.py").write_text(example)
    printed = subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True)
    assert printed == example.rpartition("# ")[2]


def test_every_page_is_listed_and_every_link_leads_to_one():
    pages = sorted((ROOT / "docs").glob("*.md"))
    links = {
        (page.parent / target).resolve()
        for page in (ROOT / "README.md", *pages)
        for target in re.findall(r"\]\(([\w/]+\.md)", page.read_text())
    }
    assert sorted(links) == pages
