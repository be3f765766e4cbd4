"""The attributes of shared virtual memory, and prefetching."""

from contextlib import suppress

from rukh.capi.hsa.session import HsaCall
from rukh.hsa import Condition, HsaError, Signal
from rukh.hsa.agent import Agent
from rukh.hsa.svm import ACCESSES, Attribute


def _value(c: HsaCall, attribute: int, word: int) -> int | Agent:
    names_agent = attribute in ACCESSES or (attribute == Attribute.PREFERRED_LOCATION and word)
    return c.session.find(Agent, word) if names_agent else word


def hsa_amd_svm_attributes_set(c: HsaCall, address: int, size: int, pairs: int, count: int) -> None:
    given = ((attribute, _value(c, attribute, word)) for attribute, word in c.pairs(pairs, count))
    c.runtime.svm.set(address, size, given)


def hsa_amd_svm_attributes_get(c: HsaCall, address: int, size: int, pairs: int, count: int) -> None:
    words: list[int] = []
    for attribute, word in c.pairs(pairs, count):
        about = c.session.find(Agent, word) if attribute == Attribute.ACCESS_QUERY else word
        attribute, value = c.runtime.svm.get(address, size, attribute, about)
        words += attribute, c.session.handle(value) if isinstance(value, Agent) else value or 0
    c.program.put(pairs, f"{len(words)}Q", *words)


def hsa_amd_svm_prefetch_async(
    c: HsaCall, address: int, size: int, agent: Agent, count: int, signals: int, done: int
) -> None:
    """The location changes at once, as ROCr reports it, and the signal in its turn."""
    runtime, after = c.runtime, c.session.find_each(Signal, count, signals)
    completion = runtime.signals.find(done) if done else None
    with suppress(HsaError):  # ROCr asks the driver later, when it can tell nobody of a refusal
        runtime.svm.prefetch(address, size, agent)

    def step(_: int = 0) -> bool:
        if after:
            runtime.handlers.watch(after.pop(), Condition.EQ, 0, step)
        elif completion and not completion.destroyed:
            completion.add(-1)
        return False

    step()
