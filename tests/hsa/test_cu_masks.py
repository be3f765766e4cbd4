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
