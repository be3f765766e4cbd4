import random

from rukh.memory.ranges import RangeMap


def test_it_agrees_with_a_list_of_each_bytes_owner():
    rng, ranges, owners = random.Random(1), RangeMap(), [None] * 80
    for _ in range(3000):
        start, size = rng.randrange(70), rng.randrange(1, 10)
        span = owners[start : start + size]
        touched = list(dict.fromkeys(filter(None, span)))
        assert ranges.overlapping(start, size) == touched
        assert ranges.find(start, size) == (span[0] if len(set(span)) == 1 else None)
        first = span[0] if span[0] and span[0][0] == start else None
        assert ranges.starting_at(start) == first
        if not touched:
            ranges.add(start, size, (start, size))
            owners[start : start + size] = [(start, size)] * size
        elif first:
            assert ranges.remove(start) == first
            owners[start : start + first[1]] = [None] * first[1]
        assert list(ranges) == list(dict.fromkeys(filter(None, owners)))


def test_a_copy_is_apart_from_its_original():
    ranges = RangeMap()
    ranges.add(8, 4, "earlier")
    ranges.add(8, 4, "a")
    copy = ranges.copy()
    copy.add(0, 4, "b")
    assert (ranges.drain(), len(ranges), list(copy)) == (["a"], 0, ["b", "a"])
