"""Sets of the checks' native observers."""

from enum import IntFlag, auto


class Audience(IntFlag):
    """The tables of `native/api.h`, in the order of one event's findings."""

    NOBODY = 0
    MEMORY = auto()
    HAZARD = auto()
    WAIT = auto()
    INIT = auto()
    RACE = auto()
    SYNC = auto()
    NAN = auto()
    FOOTPRINT = auto()
