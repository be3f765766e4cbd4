import copy
import errno
from contextlib import ExitStack

import pytest

from rukh.hsa import Runtime
from rukh.settings import Settings
from rukh.vgpu import Machine


@pytest.fixture
def start():
    """Starts runtimes that close with the test: `start("mi50,w5700", HSA_SOMETHING="1")`.

    `edit` may change the topology's nodes first, and `prepare` the client.
    """
    with ExitStack() as opened:

        def start(names, edit=None, prepare=None, **variables):
            machine = opened.enter_context(Machine(names, Settings.from_environment()))
            client = machine.connect()
            if edit:
                topology = copy.deepcopy(machine.topology)
                edit(topology.nodes)
                client.read_topology = reader(topology.files())
            if prepare:
                prepare(client)
            return opened.enter_context(Runtime(client, variables))

        yield start


def reader(files):
    def read(path):
        if path not in files:
            raise FileNotFoundError(errno.ENOENT, "No such file", path)
        return files[path]

    return read
