"""The service's record of the processes that CREATE_PROCESS has made."""

import fcntl
import os
import resource
import struct
from unittest.mock import Mock

from rukh.run.secondaries import Secondaries


def test_a_secondary_ends_with_its_file_though_the_service_has_no_descriptor_left(tmp_path):
    secondaries, process, limits = Secondaries(), Mock(), resource.getrlimit(resource.RLIMIT_NOFILE)
    with open(tmp_path / "kfd", "w+b") as kfd:
        lock = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 7, 1, 0)
        fcntl.fcntl(kfd, fcntl.F_OFD_SETLK, lock)
        secondaries.add(7, tmp_path / "kfd", lambda: process)
        assert secondaries.find(7) is process
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        secondaries.collect()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    process.close.assert_called_once()
    secondaries.close()
