"""Writes the table of worst errors in docs/math.md, from what the accuracy tests have recorded:

pytest -m conformance tests/math/test_accuracy.py
python -m scripts.make_math_accuracy
"""

import json
import math
import sys
from pathlib import Path

from tests.math.cases import BOUNDED, COMPLEX, COMPLEX_BOUND
from tests.math.measure import FLOATS, TARGETS
from tests.math.test_accuracy import RECORDS

PAGE = Path(__file__).parents[1] / "docs" / "math.md"
MARK = "<!-- The rest is made by scripts/make_math_accuracy.py. -->\n"


def row(name):
    paths = [RECORDS / f"{name}-{target}.json" for target in TARGETS]
    if not all(path.exists() for path in paths):
        sys.exit(f"{name} has not passed on every target; run the accuracy tests first")
    records = [json.loads(path.read_text()) for path in paths]
    case = BOUNDED.get(name)
    cells = [f"`{name}`{' †' if not case or case.ours else ''}"]
    bounds = case.bounds if case else [COMPLEX_BOUND] * len(FLOATS)
    for dtype, bound in zip(FLOATS, bounds, strict=True):
        errors = [record[dtype] for record in records if dtype in record]
        cells.append(f"{math.ceil(max(errors) * 100) / 100:.2f} ({bound})" if errors else "")
    return f"| {' | '.join(cells)} |\n"


if __name__ == "__main__":
    head = "| Function | Half | Float | Double |\n|---|---|---|---|\n"
    rows = "".join(map(row, (*sorted(BOUNDED), *sorted(COMPLEX))))
    PAGE.write_text(f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n{head}{rows}")
