"""What a virtual driver and a runtime have done, for tests to look at."""

from rukh.vgpu.resources.tracer import KernelRun


def kernel_runs(client):
    """A list that gets each of the machine's dispatches from now on, before it is signalled."""
    runs = []

    def note(activity):
        if isinstance(activity, KernelRun):
            runs.append(activity)

    client.process.parts.tracer.listen(note)
    return runs


def failures(client):
    """Those of its queues that still exist, oldest first."""
    return list(client.process.debugger.failures.values())


def allocations(memory):
    return list(memory._live)
