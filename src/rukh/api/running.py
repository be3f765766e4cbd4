"""Says what a virtual GPU is running, when a wait for it is cut short."""

from rukh.checks.code_files import CodeFiles
from rukh.checks.running import RunningKernel
from rukh.engine.running import Dispatches, Running
from rukh.errors import KernelTimeoutError
from rukh.text import say


class RunningKernels:
    """A real GPU has no `dispatches`, and so never seems to run anything."""

    def __init__(self, dispatches: Dispatches | None) -> None:
        self.files = CodeFiles()
        self._dispatches = dispatches

    def describe(self, cause: str) -> list[str]:
        dispatches = self._dispatches.take() if self._dispatches else []
        return [RunningKernel.of(each, self.files).describe(cause) for each in dispatches]

    def announce(self, cause: str) -> None:
        for text in self.describe(cause):
            say(text, is_uncaptured=True)

    def annotate(self, error: BaseException) -> None:
        """Adds notes to the exception, which its traceback shows."""
        for text in self.describe("interrupted"):
            error.add_note(text)

    def timeout_error(self, overdue: Running) -> KernelTimeoutError:
        kernel = RunningKernel.of(overdue, self.files)
        error = KernelTimeoutError(kernel.describe("timeout"), kernel=kernel.symbol)
        if kernel.places:
            _, site = kernel.places[0]
            error.pc, error.workgroup, error.wave = site.pc, site.workgroup, site.wave
        return error
