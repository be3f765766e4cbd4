import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
INDEX = ROOT / "docs/README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def links(page):
    for path, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_index_lists_every_page():
    assert sorted([INDEX, *(target for target, _ in links(INDEX))]) == PAGES


def test_the_paths_in_the_notices_exist():
    paths = re.findall(r"`(\w+/[\w/.]+)`", (ROOT / "NOTICES.md").read_text())
    folders = ROOT, ROOT / "src/rukh"
    assert len(paths) > 30
    assert [path for path in paths if not any((each / path).exists() for each in folders)] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (page.name, target.name, anchor)
        for page in (*ROOT.glob("*.md"), *PAGES)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
