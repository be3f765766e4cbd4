"""The options of `rukh run` that watch a machine or make it fail."""

from collections.abc import Iterable
from pathlib import Path

from rukh.cli.stats import Statistics
from rukh.cli.trace import Trace
from rukh.errors import RukhError
from rukh.text import say
from rukh.vgpu import Injection, Machine
from rukh.vgpu.resources.injection import Injected, Injector
from rukh.vgpu.resources.tracer import Activity, Tracer


class Instruments:
    def __init__(self, inject: Iterable[str], stats: bool, trace: Path | None) -> None:
        self._injections = list(map(Injection.parse, inject))
        self._statistics = Statistics() if stats else None
        self._trace_path = trace
        self._trace: Trace | None = None
        self._injector = Injector(Tracer())

    def attach(self, machine: Machine) -> Machine:
        """Only now is an earlier trace replaced, since the program has been found."""
        self._injector = machine.injector
        if self._trace_path:
            self._trace = Trace(self._trace_path)
            machine.tracer.listen(self._trace.observe)
        if self._statistics:
            machine.tracer.listen(self._statistics.observe)
        if self._injections:
            machine.tracer.listen(self._announce, dispatches=False)
        for injection in self._injections:
            machine.injector.inject(injection)
        return machine

    def finish(self) -> None:
        """To be called once the machine is closed."""
        for injection in self._injector.pending():
            made = self._injector.counts[injection.trigger]
            say(f"{injection} never happened: the {injection.trigger} count reached {made}")
        if self._statistics:
            say(str(self._statistics))
        try:
            if self._trace:
                self._trace.close()
        except RukhError as error:  # the exit status stays the program's
            say(str(error))

    def _announce(self, activity: Activity) -> None:
        if isinstance(activity, Injected):
            say(f"injected {activity.injection} on node {activity.node_id}")
