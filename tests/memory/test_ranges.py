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


def test_ranges_split_where_a_span_is_cut_out():
    rng, ranges, owners = random.Random(2), RangeMap(), [None] * 80

    def bytewise(pieces):
        return [(at, value) for start, size, value in pieces for at in range(start, start + size)]

    for value in range(3000):
        start, size = rng.randrange(60), rng.randrange(1, 20)
        span = list(enumerate(owners[start : start + size], start))
        assert bytewise(ranges.pieces(start, size)) == span
        assert bytewise(ranges.cut_out(start, size)) == [x for x in span if x[1] is not None]
        owners[start : start + size] = [None] * size
        if rng.random() < 0.6:
            ranges.add(start, size, value)
            owners[start : start + size] = [value] * size
