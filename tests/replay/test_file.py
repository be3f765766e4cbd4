"""A damaged, oversized or forged recording gets a clear error, and nothing worse."""

import json
import os
import random
import struct
import zlib

import numpy as np
import pytest
import zstandard

from rukh import RukhError, replay

HEADER = struct.Struct("<8sII6Q")  # as the docstring of rukh.replay.file has it


def parts_of(path):
    data = path.read_bytes()
    _, _, _, _, text_bytes, *counts = HEADER.unpack_from(data)
    content = zstandard.ZstdDecompressor().decompressobj().decompress(data[HEADER.size :])
    return json.loads(content[:text_bytes]), counts, content[text_bytes:]


def with_header(path, frame, *counts):
    """With a right checksum."""
    rest = struct.pack("<6Q", len(frame), *counts) + frame
    path.write_bytes(b"RUKHREC\n" + struct.pack("<II", 1, zlib.crc32(rest)) + rest)
    return path


def forged(path, description, counts, arrays):
    text = description if isinstance(description, bytes) else json.dumps(description).encode()
    return with_header(path, zstandard.compress(text + arrays), len(text), *counts)


def refusal(path):
    with pytest.raises(replay.RecordingError) as raised:
        replay.load(path)
    return str(raised.value).removeprefix(f"cannot read the recording {path}: ")


def test_a_file_made_from_the_manual_alone_replays(gathered, tmp_path):
    description, counts, arrays = parts_of(gathered[0])
    assert len(arrays) == (8 + 512 + 4096) * sum(counts[:3]) + 24 * counts[3]
    assert replay.run(forged(tmp_path / "x", description | {"later": 1}, counts, arrays)).is_same


def test_a_file_that_expands_greatly_is_read(gathered, tmp_path):
    description, (*pages, changes), arrays = parts_of(gathered[0])
    change = struct.pack("<3Q", 1 << 40, description["mappings"][0]["address"], 7)
    path = forged(tmp_path / "x", description, (*pages, changes + 10**6), arrays + change * 10**6)
    assert replay.load(path).changes["value"][changes:].tolist() == [7] * 10**6


def test_every_cut_and_every_flipped_byte_is_noticed(gathered, tmp_path):
    data, path = gathered[0].read_bytes(), tmp_path / "damaged"
    for at in [*range(80), *range(80, len(data), 23)]:
        path.write_bytes(data[:at])
        assert refusal(path).startswith(("it is damaged", "it is not one that"))
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        assert refusal(path)


def test_other_files_are_named_for_what_they_are(gathered, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "later").write_bytes(gathered[0].read_bytes().replace(b"\n\1", b"\n\2", 1))
    assert refusal(tmp_path / "pipe") == refusal(tmp_path) == "it is not a file"
    assert refusal(tmp_path / "absent") == "No such file or directory"
    assert refusal(__file__) == "it is not one that `rukh run --record` made"
    assert refusal(tmp_path / "later") == "it is of version 2; this Rukh reads version 1"


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ((1, 1 << 40, 0, 0), "the limit is 4,294,967,296"),
        ((1 << 15, 0, 0, 0), "its code takes 134,217,728 bytes; the limit is 67,108,864"),
        ((1, 40, 1, 0), "it holds less than its header says"),
        ((1, 0, 0, 0), "it holds more than its header says"),
    ],
)
def test_sizes_are_checked_before_they_are_used(gathered, tmp_path, memory_cap, counts, message):
    description, _, arrays = parts_of(gathered[0])
    assert refusal(forged(tmp_path / "x", description, counts, arrays)).endswith(message)


@pytest.mark.parametrize(
    ("pages", "step", "changes", "missing", "message"),
    [
        (80_000, 0, 0, 0, "its pages are not aligned, or are out of order"),
        (80_000, 4096, 0, 1, "it holds less than its header says"),
        (0, 0, 15_000_000, 0, "its changes to memory are outside its mappings, or out of order"),
    ],
)
def test_a_bad_file_is_refused_before_it_is_expanded(
    gathered, tmp_path, memory_cap, pages, step, changes, missing, message
):
    """Each would take more memory than there is."""
    description, _, _ = parts_of(gathered[0])
    description["mappings"].insert(0, {"address": 4096, "size": 1 << 29, "permission": 3})
    text, packer = json.dumps(description).encode(), zstandard.ZstdCompressor(1).compressobj()
    frame = packer.compress(text + (4096 + step * np.arange(pages, dtype="<u8")).tobytes())
    for left in range(4608 * pages + 24 * changes - missing, 0, -(1 << 20)):
        frame += packer.compress(bytes(min(left, 1 << 20)))
    path = with_header(tmp_path / "x", frame + packer.flush(), len(text), 0, pages, 0, changes)
    assert refusal(path).endswith(message)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("dispatch.group", [1025, 1, 1], "a workgroup has from 1 to 1024 work-items"),
        ("dispatch.grid", [1, 1], "`dispatch.grid` is not a list of 3"),
        ("dispatch.lds_bytes", 1 << 20, "bytes of LDS"),
        ("dispatch.max_groups", 1 << 30, "its card holds more than"),
        ("dispatch.private_bytes", 64, "its scratch is too small"),
        ("dispatch.unit_places", [], "`dispatch.unit_places` is not a list of 1 to 1,024"),
        ("dispatch.cluster", [2, 1, 1], "it cannot have clusters"),
        ("dispatch.id", -1, "`dispatch.id` is not a number from 0"),
        ("gpu.target", "gfx9999", "it is for gfx9999, which this Rukh does not know"),
        ("gpu.name", "../x", "`gpu.name` is not valid text"),
        ("kernel.symbol", "\ud800", "`kernel.symbol` is not valid text"),
        ("mappings", [{"address": 0, "size": 1 << 50, "permission": 3}], "the limit is 4,398,"),
        ("mappings", [{"address": 0, "size": 4096, "permission": 3}], "outside its mappings"),
        ("mappings", [{"address": 0, "size": 8192, "permission": 3}] * 2, "overlap"),
        ("lines.numbers", [], "source lines"),
    ],
)
def test_a_forged_description_is_refused(gathered, tmp_path, key, value, message):
    description, counts, arrays = parts_of(gathered[0])
    outer, _, inner = key.rpartition(".")
    (description[outer] if outer else description)[inner] = value
    assert message in refusal(forged(tmp_path / "x", description, counts, arrays))


@pytest.mark.parametrize("text", [b"[" * 100_000, b"\xff", b"[]", b"9" * 10_000])
def test_a_description_that_is_no_object_is_refused(tmp_path, text):
    assert refusal(forged(tmp_path / "x", text, (0, 0, 0, 0), b"")).startswith("it is damaged")


def numbers_in(value):
    """Each container that holds a number, with its key."""
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(each, dict | list):
            yield from numbers_in(each)
        elif type(each) is int:
            yield value, key


@pytest.mark.conformance
@pytest.mark.parametrize("how", [{}, {"fast": True}, {"check": "all"}], ids=str)
def test_forged_numbers_and_code_give_a_result_or_an_error(gathered, tmp_path, how):
    outcomes = set()
    for seed in range(150):
        chance, (description, counts, arrays) = random.Random(seed), parts_of(gathered[0])
        places = list(numbers_in({key: description[key] for key in ("kernel", "ending")}))
        places += [(it, key) for it, key in numbers_in(description["dispatch"]) if len(it) < 64]
        holder, key = chance.choice(places + list(numbers_in(description["mappings"])))
        holder[key] = chance.choice([0, 1, 4096, 2**32 - 1, 2**64 - 1, holder[key] + 4096])
        arrays = bytearray(arrays)
        if seed % 3 == 0:
            descriptor = bytearray.fromhex(description["kernel"]["descriptor"])
            descriptor[chance.randrange(44, 60)] = chance.randrange(256)
            description["kernel"]["descriptor"] = descriptor.hex()
        elif seed % 3 == 1:
            start, size = 520 * counts[0], 4096 * counts[0]
            used = [at for at in range(start + 1024, start + size) if arrays[at]]
            arrays[chance.choice(used)] = chance.randrange(256)
        try:
            path = forged(tmp_path / "x", description, counts, bytes(arrays))
            outcomes.add(replay.run(path, timeout=0.2, **how).outcome)
        except RukhError:
            outcomes.add("refused")
    assert outcomes >= {"completed", "memory_fault", "refused"}
