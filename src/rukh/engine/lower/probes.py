"""The effects that checks add to a trace."""

from dataclasses import dataclass

from rukh.isa.ir import Node
from rukh.isa.trace import Access, Effect


class ShadowAccess(Access):
    """Loads or stores which bits of the memory are unwritten. It never faults."""


@dataclass(eq=False)
class Alarm(Effect):
    """A finding of `kind`, if the uniform I64 `lanes` is not zero."""

    kind: int
    lanes: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.lanes,)
