"""Lowers any matrix product to a loop along k, in which threads fetch factors from one another.

It sums in the order that the CPU engine does, and so gives the same bits.
"""

from collections.abc import Sequence

from rukh.engine.cpu.lower.arithmetic import element_type
from rukh.engine.cuda.abi import WARP
from rukh.engine.cuda.lower.registers import Variables
from rukh.engine.cuda.lower.values import Values, applied
from rukh.ir.block import Multiply
from rukh.ir.matrix import FragmentLayout
from rukh.ir.ops import Node, Type

_UNROLLED = 4  # steps along k


class _Operand:
    """A thread's elements, in an array: those of the lower half and the upper take turns."""

    def __init__(
        self, values: Values, variables: Variables, layout: FragmentLayout, nodes: Sequence[Node]
    ) -> None:
        self._warp = warp = values.warp
        self._layout, self._type = layout, nodes[0].type
        self._kind = element_type(self._type)
        elements = [value for node in nodes for value in values.lanes(node)]
        self._array = f"%factors{warp.new_label()}"
        variables[self._array[1:]] = f"[{len(elements)} x {self._kind}]"
        for n, element in enumerate(elements):
            warp.do(f"store {self._kind} {element}, ptr {self._at(n)}")

    def _at(self, index: object) -> str:
        return self._warp.op(f"getelementptr {self._kind}, ptr {self._array}, i32 {index}")

    def fetch(self, result: FragmentLayout, position: int, k: str) -> str:
        """What goes into the result at `position`, which is an element times the wave's size plus
        a half's first lane. In every layout, all threads want the same one of their arrays."""
        warp, layout = self._warp, self._layout
        strides = {(axis, n): x for axis in "ijb" for n, x in enumerate(layout.strides(axis))}
        fixed, thread = 0, "0"
        for bit, label in enumerate(result.lane + result.element):
            stride = strides.get(label or ("-", 0), 0)
            if 1 << bit >= WARP:
                fixed += stride * (position >> bit & 1)
            elif stride:
                assert stride < WARP
                thread = warp.words(
                    "or", thread, warp.select(warp.test(warp.thread, 1 << bit), stride, 0)
                )
        along = "0"
        for bit, stride in enumerate(layout.strides("k")):
            along = warp.words("or", along, warp.select(warp.test(k, 1 << bit), stride, 0))
        offset = warp.words("or", along, fixed)
        own = warp.op(f"load {self._kind}, ptr {self._at(warp.words('lshr', offset, 5))}")
        return warp.from_thread(self._type, own, warp.words("or", thread, offset))


class _Loop:
    def __init__(self, values: Values, variables: Variables, effect: Multiply) -> None:
        self._warp = warp = values.warp
        self._product = product = effect.product
        self._type = product.c.values[0].type
        self._kind = element_type(self._type)
        self._a = _Operand(values, variables, product.a.layout, product.a.values)
        self._b = _Operand(values, variables, product.b.layout, product.b.values)
        self._positions = None
        if product.positions:
            self._positions = _Operand(values, variables, product.a.layout, product.positions)
        depth = product.a.layout.size("k")
        self._steps = product.fold.products if product.fold else min(depth, _UNROLLED)
        totals = [value for node in product.c.values for value in values.lanes(node)]
        totals = self._added("0", totals) if depth == self._steps else self._looped(depth, totals)
        halves = len(warp.halves)
        for n in range(len(product.c.values)):
            values.results[effect, n] = totals[n * halves :][:halves]

    def _looped(self, depth: int, totals: list[str]) -> list[str]:
        warp = self._warp
        before, head, after = warp.label, warp.new_label(), warp.new_label()
        warp.jump(head)
        warp.begin(head)
        k, *names = (warp.new_name() for _ in range(1 + len(totals)))
        phis, results = len(warp.lines), self._added(k, names)
        following = warp.words("add", k, self._steps)
        warp.lines[phis:phis] = [
            f"{k} = phi i32 [0, %{before}], [{following}, %{head}]",
            *(
                f"{name} = phi {self._kind} [{first}, %{before}], [{last}, %{head}]"
                for name, first, last in zip(names, totals, results, strict=True)
            ),
        ]
        warp.branch(warp.words("icmp ne", following, depth), head, after)
        warp.begin(after)
        return results

    def _added(self, start: str, totals: list[str]) -> list[str]:
        warp, fold, kind = self._warp, self._product.fold, self._kind
        sums = ["zeroinitializer"] * len(totals) if fold else list(totals)
        for step in range(self._steps):
            k = warp.words("or", start, step)
            for n, total in enumerate(sums):
                a, b = self._factors(n * WARP, k)
                if self._type is Type.I32:
                    sums[n] = warp.words("add", total, warp.words("mul", a, b))
                else:
                    sums[n] = warp.op(
                        f"call {kind} @llvm.fma({kind} {a}, {kind} {b}, {kind} {total})"
                    )
        if not fold:
            return sums
        return [applied(warp, fold.update, pair) for pair in zip(totals, sums, strict=True)]

    def _factors(self, position: int, k: str) -> tuple[str, str]:
        warp, result = self._warp, self._product.c.layout
        a = self._a.fetch(result, position, k)
        if self._positions is None:
            return a, self._b.fetch(result, position, k)
        first = warp.words("shl", warp.words("lshr", k, 1), 2)
        four = [self._b.fetch(result, position, warp.words("or", first, n)) for n in range(4)]
        which = self._positions.fetch(result, position, k)
        low, high = (
            warp.select(warp.test(which, 1), y, x, self._kind) for x, y in (four[:2], four[2:])
        )
        return a, warp.select(warp.test(which, 2), high, low, self._kind)


def multiply(values: Values, variables: Variables, effect: Multiply) -> None:
    _Loop(values, variables, effect)
