"""Decoupled look-back (Merrill and Garland, 2016): a tile learns the total of those before it
within the same launch, from what each has published so far."""

from typing import Any, NamedTuple

from rukh import lang
from rukh.lang import device, i32, select, thread_id, u32
from rukh.prim import block, warp
from rukh.prim.items import Function, combine, read, write

# What a tile has published: nothing, its own total, or the total of everything through it.
_NOTHING, _PARTIAL, _COMPLETE = 0, 1, 2
_COUNT_BITS = 30


@device
def take_tile(tickets: Any) -> Any:
    """Tiles go to workgroups in the order that they start, so none waits for one yet to start."""
    ticket = lang.atomic_add(tickets, 1) if thread_id() == 0 else 0
    return lang.first_lane(i32(block.broadcast(ticket)))


class Chain(NamedTuple):
    """For totals of any type."""

    states: Any  # one for each tile, zero at first
    totals: Any  # a partial and a complete one for each tile

    @device
    def _publish(self, tile: Any, state: Any, total: Any) -> None:
        if thread_id() == 0:
            write(self.totals, 2 * tile + state - _PARTIAL, total)
            lang.atomic_store(self.states + tile, state, "release")

    @device
    def _window(self, nearest: Any, op: Function) -> tuple[Any, Any]:
        """The total of up to a wave's worth of tiles, and whether it goes back to the start."""
        tile = max(nearest - lang.lane_id(), 0)
        state = lang.atomic_load(self.states + tile)
        while lang.any_lane(state == _NOTHING):
            lang.sleep()
            state = lang.atomic_load(self.states + tile)
        lang.fence("acquire")
        total = read(self.totals, 2 * tile + state - _PARTIAL)
        backward = warp.inclusive_scan(total, lambda later, earlier: combine(op, earlier, later))
        complete = lang.ballot(state == _COMPLETE)
        last = min(lang.trailing_zeros(complete), lang.wave_size() - 1)
        return lang.read_lane(backward, last), complete != 0

    @device
    def carry(self, tile: Any, op: Function, initial: Any, total: Any) -> tuple[Any, Any]:
        """As `block.scan` takes it."""
        prefix = total if initial is None else initial
        preceded = initial is not None or tile > 0
        if block.wave_id() == 0:
            nearest, done = tile - 1, tile == 0
            if not done:
                self._publish(tile, _PARTIAL, total)
            while not done:
                window, done = self._window(nearest, op)
                prefix = select(nearest == tile - 1, window, combine(op, window, prefix))
                nearest -= lang.wave_size()
            self._publish(tile, _COMPLETE, select(preceded, combine(op, prefix, total), total))
        return preceded, block.broadcast(prefix)


@device
def publish_count(word: Any, count: Any, complete: Any) -> None:
    """A count shares one word with its state, so there is nothing to order."""
    lang.atomic_store(word, u32(select(complete, _COMPLETE, _PARTIAL)) << _COUNT_BITS | u32(count))


@device
def count_before(word: Any, stride: int) -> Any:
    """The total of the counts that earlier tiles publish, each `stride` words before the next."""
    total, state = i32(0), u32(_NOTHING)
    while state != _COMPLETE:
        found = lang.atomic_load(word - stride)
        state = found >> _COUNT_BITS
        if state == _NOTHING:
            lang.sleep()
        else:
            total += i32(found & (1 << _COUNT_BITS) - 1)
            word -= stride
    return total
