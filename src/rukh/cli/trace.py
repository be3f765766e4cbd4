"""The file of `rukh run --trace`: the JSON array of Chrome's trace event format."""

import json
import time
from pathlib import Path

from rukh.cli.outputs import open_output
from rukh.cli.stats import kernel_symbol
from rukh.codeobj.names import demangle
from rukh.errors import RukhError
from rukh.text import printable
from rukh.vgpu.resources.injection import Injected
from rukh.vgpu.resources.tracer import Activity, KernelRun, Transfer


class Trace:
    """Events are written as they come, so a long run needs no more memory than a short one."""

    def __init__(self, path: Path) -> None:
        self._name = printable(path)
        try:
            self._file = open_output(path)
        except OSError as error:
            raise RukhError(f"cannot write the trace to {self._name}: {error.strerror}") from None
        self._file.write("[")
        self._separator = "\n"
        self._error: OSError | None = None
        self._origin = time.monotonic_ns()
        self._tracks: dict[tuple[int, str], int] = {}

    def observe(self, activity: Activity) -> None:
        match activity:
            case KernelRun():
                track, category = f"compute queue {activity.queue_id}", "kernel"
                name = demangle(kernel_symbol(activity))
                details: dict[str, object] = {
                    "grid": activity.grid,
                    "workgroup": activity.group,
                    "instructions": activity.instructions,
                }
            case Transfer():
                track, category = f"copy queue {activity.queue_id}", "transfer"
                name, details = activity.kind, {"bytes": activity.size}
            case Injected():
                track, category, name, details = "failures", "injected", str(activity.injection), {}
        self._write(
            ph="X",
            name=name,
            cat=category,
            pid=activity.pid,
            tid=self._track(activity.pid, f"node {activity.node_id}, {track}"),
            ts=(activity.start - self._origin) / 1000,
            dur=(activity.end - activity.start) / 1000,
            args=details,
        )

    def close(self) -> None:
        try:
            with self._file:
                self._file.write("\n]\n")
        except OSError as error:
            self._error = error
        if self._error:
            raise RukhError(f"the trace in {self._name} is incomplete: {self._error.strerror}")

    def _track(self, pid: int, name: str) -> int:
        if (pid, name) not in self._tracks:
            number = self._tracks[pid, name] = len(self._tracks) + 1
            self._write(ph="M", name="thread_name", pid=pid, tid=number, args={"name": name})
        return self._tracks[pid, name]

    def _write(self, **event: object) -> None:
        try:
            self._file.write(self._separator + json.dumps(event))
        except OSError as error:  # a full disk must not stop the program's queue
            self._error = error
        self._separator = ",\n"
