import os
from concurrent.futures import ThreadPoolExecutor

from rukh.cache import DiskCache

BLOCK = 4096


def key(n):
    return b"%d" % n


def blocks_on_disk(root):
    return sum(-(-path.stat().st_size // BLOCK) for path in root.rglob("[0-9a-f]" * 32))


def age(root):
    """Files' times are coarse, so a second passes between steps."""
    for path in root.glob("*/*"):
        os.utime(path, (0, path.stat().st_mtime - 1))


def test_sections_are_apart(tmp_path):
    cache = DiskCache(tmp_path, 8 * BLOCK)
    cache.section(b"one").put(b"key", b"1")
    found = [cache.section(name).get(b"key") for name in (b"one", b"two")]
    assert (found, cache.get(b"key")) == ([b"1", None], None)


def test_the_least_recently_used_go_first_whatever_their_section(tmp_path):
    cache = DiskCache(tmp_path, 8 * BLOCK)
    sections = [cache.section(key(n % 2)) for n in range(9)]
    for n in range(8):
        sections[n].put(key(n), key(n))
        age(tmp_path)
    assert sections[0].get(key(0)) == key(0)
    sections[8].put(key(8), key(8))
    assert [n for n in range(9) if sections[n].get(key(n))] == [0, 4, 5, 6, 7, 8]


def test_a_lower_limit_holds_from_the_next_write_and_spares_other_files(tmp_path):
    for n in range(20):
        DiskCache(tmp_path, 100 * BLOCK).put(key(n), bytes(BLOCK))
    (folder,) = tmp_path.iterdir()
    others, unfinished = [tmp_path / ("0" * 32), folder / "notes"], folder / "tmpab_12.part"
    for path in *others, unfinished:
        path.write_text("text")
        os.utime(path, (0, 0))
    DiskCache(tmp_path, 8 * BLOCK).put(b"new", b"")
    assert 0 < blocks_on_disk(folder) <= 6
    assert [path.exists() for path in (*others, unfinished)] == [True, True, False]


def test_what_is_too_large_is_not_kept_and_pushes_nothing_out(tmp_path):
    DiskCache(tmp_path, 0).put(b"small", b"1")
    assert not list(tmp_path.iterdir())
    cache = DiskCache(tmp_path, 8 * BLOCK)
    cache.put(b"small", b"1")
    cache.put(b"large", bytes(8 * BLOCK))
    assert (cache.get(b"small"), cache.get(b"large")) == (b"1", None)


def test_writers_that_trim_at_once_read_only_what_was_written(tmp_path):
    cache = DiskCache(tmp_path, 32 * BLOCK)

    def work(start):
        for n in range(start, start + 150):
            cache.put(key(n), key(n) * 2000)
            assert cache.get(key(n - 3)) in (None, key(n - 3) * 2000)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 200, 50)))
    work(1000)
    assert 0 < blocks_on_disk(tmp_path) <= 32
