import pytest

from rukh.hsa.cu_masks import parse_masks


@pytest.mark.parametrize(
    ("text", "masks"),
    [
        ("", {}),
        ("0,2-3 : 0-3,32; 1:0x337f", {0: 0x10000000F, 2: 0x10000000F, 3: 0x10000000F, 1: 0x337F}),
        ("0:1;0:2;1:3", {0: 2}),
        ("0:1;1:2,1-3", {0: 2}),
        ("0:0x0;1:1", {}),
        ("0:3-1", {}),
        ("0:0-99999999999", {}),
    ],
)
def test_masks_end_at_the_first_wrong_entry(text, masks):
    assert parse_masks(text) == masks


def test_gpus_are_counted_among_the_visible(start):
    runtime = start("mi210:3", ROCR_VISIBLE_DEVICES="2,0", HSA_CU_MASK="1:4-7")
    masks = [runtime.create_queue(gpu, 64).compute_units for gpu in runtime.gpus]
    assert masks == [(1 << 104) - 1, 0xF0]


@pytest.mark.parametrize(
    ("mask", "fault"), [("0:0-2", "splits a pair of"), ("0:96-99", "names none of")]
)
def test_a_mask_that_the_gpu_cannot_have_is_ignored(start, capsys, mask, fault):
    runtime = start("rx7900xtx", HSA_CU_MASK=mask)
    assert runtime.create_queue(runtime.gpus[0], 64).compute_units == (1 << 96) - 1
    expected = f"rukh: HSA_CU_MASK {fault} the gfx1100's compute units, and is ignored for it\n"
    assert capsys.readouterr().err == expected
