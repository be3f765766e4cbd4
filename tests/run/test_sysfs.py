"""/sys as a program under `rukh run` sees it."""

import json
import os
import sys
from pathlib import Path

from tests.support.clients import rukh_run

SHARED = "/sys/bus/pci/devices", "/sys/devices", "/sys/class", "/sys/module"
REPLACED = {"drm", "kfd", "amdgpu"}  # on a host that has a GPU


def test_the_cards_are_among_the_hosts_devices_and_their_values_are_live():
    hosts = {
        folder: {e.name: e.is_symlink() for e in os.scandir(folder) if e.name not in REPLACED}
        for folder in filter(os.path.isdir, SHARED)
    }
    client = Path(__file__).with_name("sysfs_client.py")
    done = rukh_run("mi300x,rx7900xtx", sys.executable, client, json.dumps(hosts))
    assert done.returncode == 0, done.stderr
