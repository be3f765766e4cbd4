"""Works an integer operation out for several sets of constants at once, as for each lane."""

from collections.abc import Sequence

from rukh.ir.ops import SIGNED, Node, Op
from rukh.ir.simplify import signed

Words = tuple[int, ...]


def folded(node: Node, args: Sequence[Words]) -> Words | None:
    """The node's values, given its arguments'. None if its operation cannot be folded."""
    if node.op is Op.SELECT:
        return tuple(a if condition else b for condition, a, b in zip(*args, strict=True))
    if node.op.fold is None:
        return None
    if node.op in SIGNED:
        args = [tuple(signed(word, node.args[0].type) for word in words) for words in args]
    return tuple(word & node.type.ones for word in map(node.op.fold, *args))
