"""The render nodes, as the program's own libdrm sees them."""

import re
from pathlib import Path

import pytest

from rukh.vgpu.machine.profile import parse_gpus, profile_names
from tests.support.clients import build_libdrm, rukh_run

PROGRAM = Path(__file__).parent / "programs/libdrm.c"


def test_two_cards_are_described_and_share_buffers():
    done = rukh_run("mi210,rx7900xtx", build_libdrm(PROGRAM))
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [
        "amdgpu 740f family 141, 104 CUs: AMD Instinct MI210",
        "amdgpu 744c family 145, 96 CUs: AMD Radeon RX 7900 XTX",
    ]


APUS = "raven", "mi300a", "strixhalo"  # a machine has one kind
CARDS = [name for name in profile_names() if not name.startswith(("gfx", *APUS))]


@pytest.mark.parametrize("names", [[APUS[0], *CARDS], APUS[1:2], APUS[2:]], ids=APUS)
def test_every_card_has_its_name(names):
    """The host's table of names lacks some, and the bare targets have one PCI id between them."""
    gpus = ",".join([*names, "gfx90a", "gfx1030", "gfx90a"])
    done = rukh_run(gpus, build_libdrm(PROGRAM), "describe")
    assert done.returncode == 0, done.stderr
    printed = re.findall(r": (.*)", done.stdout)
    assert sorted(printed) == sorted(profile.product for profile in parse_gpus(gpus))


def test_buffers_sync_objects_a_secondary_and_a_client_that_dies():
    done = rukh_run("mi210", build_libdrm(PROGRAM.with_name("render_node.c")))
    assert done.returncode == 0, done.stderr
    assert done.stderr == "rukh: the render node has no DRM_IOCTL_AMDGPU_CTX\n"
