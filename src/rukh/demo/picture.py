"""Drawing escape counts as text."""

import numpy as np
from numpy.typing import NDArray

CELL_WIDTH, CELL_HEIGHT = 8, 16  # the pixels behind one character

_CHARACTERS = "  .:-=+*#%@"
# Of the 256 colours that terminals have: from navy through white to red, then black for the set.
_COLOURS = (17, 18, 19, 20, 26, 32, 38, 44, 51, 123, 195, 231, 229, 227, 220, 214, 208, 166, 88, 16)


def _shades(steps: NDArray[np.uint32], limit: int, height: int, count: int) -> list[list[int]]:
    """For each block of pixels, a number below `count` that grows with the logarithm of steps."""
    depth = np.log(steps) / np.log(limit)
    blocks = depth.reshape(-1, height, steps.shape[1] // CELL_WIDTH, CELL_WIDTH).mean(axis=(1, 3))
    shades: list[list[int]] = np.rint(blocks * (count - 1)).astype(int).tolist()
    return shades


def draw(steps: NDArray[np.uint32], limit: int, colour: bool) -> str:
    if not colour:
        rows = _shades(steps, limit, CELL_HEIGHT, len(_CHARACTERS))
        return "\n".join("".join(_CHARACTERS[shade] for shade in row).rstrip() for row in rows)
    # A half block shows two colours, one above the other.
    rows = _shades(steps, limit, CELL_HEIGHT // 2, len(_COLOURS))
    return "\n".join(
        "".join(
            f"\x1b[38;5;{_COLOURS[above]};48;5;{_COLOURS[below]}m\N{UPPER HALF BLOCK}"
            for above, below in zip(upper, lower, strict=True)
        )
        + "\x1b[0m"
        for upper, lower in zip(rows[::2], rows[1::2], strict=True)
    )
