"""Hardware failures on request, delivered as Linux's driver delivers real ones."""

import re
from dataclasses import dataclass
from enum import StrEnum

from rukh.errors import RukhError

_TEXT = re.compile(r"\s*(\w+)\s*:\s*(\w+)\s*=\s*([0-9]{1,18})\s*")


class Failure(StrEnum):
    RESET = "reset"
    ECC = "ecc"
    OUT_OF_MEMORY = "oom"


class Trigger(StrEnum):
    DISPATCH = "dispatch"
    ALLOCATION = "allocation"  # of VRAM


@dataclass(frozen=True)
class Injection:
    failure: Failure
    trigger: Trigger
    count: int  # 1 is the next

    @classmethod
    def of(cls, failure: object, trigger: str, count: object) -> "Injection":
        failure, trigger = str(failure).lower(), trigger.lower()
        if failure not in set(Failure):
            raise RukhError(f"cannot inject {failure!r}; give one of {', '.join(Failure)}")
        if trigger not in set(Trigger):
            raise RukhError(f"cannot count {trigger!r}; give one of {', '.join(Trigger)}")
        if not isinstance(count, int) or count < 1:
            raise RukhError(f"the {trigger} to fail at is a number from 1 up, not {count!r}")
        return cls(Failure(failure), Trigger(trigger), count)

    @classmethod
    def parse(cls, text: str) -> "Injection":
        if not (match := _TEXT.fullmatch(text)):
            raise RukhError(
                f"cannot inject {text!r}; write it like reset:dispatch=3 or oom:allocation=1"
            )
        return cls.of(match[1], match[2], int(match[3]))

    def __str__(self) -> str:
        return f"{self.failure}:{self.trigger}={self.count}"
