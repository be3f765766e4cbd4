"""AMD's extension for PC sampling, with its method of host traps."""

import struct
import threading
from contextlib import suppress
from typing import NamedTuple

from rukh.capi.hsa.session import Handled, HsaCall, require
from rukh.hsa import GpuAgent, HsaError, Status
from rukh.hsa.pc_sampling import Sampler, methods
from rukh.hsa.traps import SAMPLE_BYTES
from rukh.rpc.foreign import Pointer

_HOST_TRAPS, _STOCHASTIC = 0, 1  # the driver's numbers are one greater
_MICROSECONDS = 0
_CONFIGURATION = struct.Struct("2I3Q")
_STOP_ITERATING = 1
_POLL_SECONDS = 0.01
_MOST_WAITING_BYTES = 64 << 20  # of samples that the program has not taken; later ones are lost


class _Request(NamedTuple):
    """The arguments that ask for a session."""

    gpu: GpuAgent
    method: int
    units: int
    interval: int
    latency: int  # only a hint
    buffer_bytes: int
    callback: Pointer
    data: int
    result: Pointer


class Sampling(Handled):
    """A session. Its thread here collects samples, and has one in the program announce them."""

    STALE = Status.INVALID_ARGUMENT

    def __init__(self, c: HsaCall, request: _Request, trace_id: int | None) -> None:
        self._session, self._request = c.session, request
        self._copier = c.thread.find("rukh_hsa_copy_samples")
        self._sampler = Sampler(c.runtime, request.gpu, request.interval, trace_id)
        self._lock = threading.RLock()  # held during the program's callback, which calls `take`
        self._waiting, self._lost = bytearray(), 0
        self._closed = threading.Event()
        self._worker = c.program.start_worker(c.thread)
        threading.Thread(target=self._poll, name="rukh-hsa-samples", daemon=True).start()

    def switch(self, starts: bool) -> None:
        with self._lock:
            self._sampler.switch(starts)

    def _poll(self) -> None:
        with suppress(OSError, HsaError):  # the program has ended
            while not self._closed.wait(_POLL_SECONDS):
                if self._sampler.is_started:
                    self.announce(least=self._request.buffer_bytes)

    def announce(self, least: int) -> None:
        """Offers the samples, a buffer at a time, while there are that many bytes and some go."""
        request, waiting = self._request, self._waiting
        with self._lock:
            if self._closed.is_set():
                return
            samples, lost = self._sampler.collect()
            room = _MOST_WAITING_BYTES - len(waiting)
            waiting += samples[:room]
            self._lost += lost + len(samples[room:]) // SAMPLE_BYTES
            while (before := len(waiting)) >= least:
                size, lost, self._lost = min(before, request.buffer_bytes), self._lost, 0
                own = self._session.handle(self)
                self._worker.call(request.callback, request.data, size, lost, self._copier, own)
                if len(waiting) == before or self._closed.is_set():
                    break

    def take(self, c: HsaCall, size: int, target: int) -> None:
        with self._lock:
            require(size <= len(self._waiting))
            c.program.memory.write(target, bytes(self._waiting[:size]))
            del self._waiting[:size]

    def close(self) -> None:
        with self._lock:
            if not self._closed.is_set():
                self._closed.set()
                self._session.forget(self)
                self._sampler.close()
                self._worker.dismiss()


def hsa_ven_amd_pcs_iterate_configuration(
    c: HsaCall, gpu: GpuAgent, callback: Pointer, data: int
) -> None:
    require(gpu.target.has_pc_sampling, Status.ERROR)
    for found in methods(c.runtime, gpu):
        limits = found.interval_min, found.interval_max, found.flags
        record = c.session.keep(
            c.thread, _CONFIGURATION.pack(found.method - 1, found.type, *limits)
        )
        if c.thread.call(callback, record, data) & 0xFFFFFFFF == _STOP_ITERATING:
            break


def _create(c: HsaCall, request: _Request, trace_id: int | None) -> None:
    require(request.method <= _STOCHASTIC and request.interval)
    require(0 < request.buffer_bytes <= _MOST_WAITING_BYTES)
    require(request.buffer_bytes % (2 * SAMPLE_BYTES) == 0)
    require((request.method, request.units) == (_HOST_TRAPS, _MICROSECONDS), Status.ERROR)
    c.check_room(request.result)
    sampling = Sampling(c, request, trace_id)
    c.give(request.result, sampling)


def hsa_ven_amd_pcs_create(c: HsaCall, request: _Request) -> None:
    _create(c, request, None)


def hsa_ven_amd_pcs_create_from_id(c: HsaCall, trace_id: int, request: _Request) -> None:
    _create(c, request, trace_id)


def hsa_ven_amd_pcs_destroy(sampling: Sampling) -> None:
    sampling.close()


def hsa_ven_amd_pcs_start(sampling: Sampling) -> None:
    sampling.switch(True)


def hsa_ven_amd_pcs_stop(sampling: Sampling) -> None:
    sampling.switch(False)


def hsa_ven_amd_pcs_flush(sampling: Sampling) -> None:
    sampling.announce(least=1)


def rukh_hsa_copy_samples(c: HsaCall, sampling: Sampling, size: int, target: int) -> None:
    """What a program's callback calls for the samples."""
    sampling.take(c, size, target)
