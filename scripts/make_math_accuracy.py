"""Writes the table of worst errors in docs/math.md, from what the accuracy tests have recorded:

pytest -m conformance tests/math/test_accuracy.py
python -m scripts.make_math_accuracy
"""

import json
import math
import sys
from collections import defaultdict
from pathlib import Path

from tests.math.cases import BOUNDED, COMPLEX, COMPLEX_BOUND
from tests.math.measure import FLOATS, TARGETS
from tests.math.test_accuracy import RECORDS

PAGE = Path(__file__).parents[1] / "docs" / "math.md"
MARK = "<!-- The rest is made by scripts/make_math_accuracy.py. -->\n"


def worst_errors(name):
    """A function's worst error on any target, for each type that it has."""
    paths = [RECORDS / f"{name}-{target}.json" for target in TARGETS]
    if not all(path.exists() for path in paths):
        sys.exit(f"{name} has not passed on every target; run the accuracy tests first")
    records = [json.loads(path.read_text()) for path in paths]
    errors = {dtype: [each[dtype] for each in records if dtype in each] for dtype in FLOATS}
    return {dtype: max(found) for dtype, found in errors.items() if found}


def table(errors):
    """A row for each set of functions that have the same bounds, with the worst of their errors."""
    groups = defaultdict(list)
    for name in sorted(BOUNDED):
        groups[bool(BOUNDED[name].ours), tuple(BOUNDED[name].bounds)].append(name)
    groups[True, (COMPLEX_BOUND,) * len(FLOATS)] += sorted(COMPLEX)
    lines = ["| Functions | Half | Float | Double |", "|---|---|---|---|"]
    for (is_ours, bounds), names in sorted(groups.items()):
        cells = [" ".join(f"`{name}`" for name in names) + (" †" if is_ours else "")]
        for dtype, bound in zip(FLOATS, bounds, strict=True):
            found = [errors[name][dtype] for name in names if dtype in errors[name]]
            cells.append(f"{math.ceil(max(found) * 100) / 100:.2f} ({bound})" if found else "")
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    errors = {name: worst_errors(name) for name in (*BOUNDED, *COMPLEX)}
    PAGE.write_text(f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n{table(errors)}")
