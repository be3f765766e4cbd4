"""The two words that say where a wave is, which the effect `Placement` gives.

The first names its compute unit, or from RDNA on its workgroup processor. The second has its number
among that unit's waves in the low byte, and its workgroup's number there in the next.
"""

from typing import NamedTuple

# The first bit and the width of each field of the first word.
NUMBER, ARRAY, ENGINE, DIE = (0, 4), (4, 1), (5, 3), (8, 4)


class Unit(NamedTuple):
    die: int
    engine: int  # within the die
    array: int  # within the engine
    number: int  # within the array

    @property
    def word(self) -> int:
        fields = zip(self, (DIE, ENGINE, ARRAY, NUMBER), strict=True)
        return sum(value % (1 << width) << first for value, (first, width) in fields)
