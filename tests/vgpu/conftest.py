from contextlib import ExitStack
from dataclasses import replace

import pytest

from rukh.settings import Settings
from rukh.vgpu import Machine
from tests.vgpu.bare import Device, Ring


@pytest.fixture
def open_machine():
    with ExitStack() as opened:

        def open_machine(names, **settings):
            settings = replace(Settings.from_environment(), **settings)
            return opened.enter_context(Machine(names, settings))

        yield open_machine


@pytest.fixture
def machine(open_machine):
    return open_machine("gfx90a")


@pytest.fixture
def device(machine):
    return Device(machine)


@pytest.fixture
def ring(device):
    return Ring(device)
