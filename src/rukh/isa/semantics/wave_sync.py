"""Global wave sync (GWS): the counters on which a cooperative launch builds its barrier."""

from rukh.ir.block import Event
from rukh.ir.locations import GWS_ADDS, GWS_RELEASES_ALL, GWS_REQUEST, GWS_TAKES
from rukh.ir.values import U32, in_lane
from rukh.isa.catalog import Flow, general
from rukh.isa.operands import Operands

_SEMAPHORE_REQUESTS = {
    "ds_gws_sema_v": GWS_ADDS,
    "ds_gws_sema_br": GWS_ADDS,
    "ds_gws_sema_p": GWS_TAKES,
    "ds_gws_sema_release_all": GWS_RELEASES_ALL,
}


def _first_lanes_count(i: Operands) -> U32:
    values, lane = i.lanes("addr", U32, inactive_too=True), i.exec.trailing_zeros().to(U32)
    return in_lane(values, lane & i.ir.wave_size - 1)


def _request(i: Operands, operation: int, count: U32) -> None:
    i.ir.write_scalar(U32(GWS_REQUEST), (i.m0.field(16, 6) + i.field("offset")) & 63 | operation)
    i.ir.write_scalar(U32(GWS_REQUEST + 1), count)


@general("ds_gws_init", "ds_gws_barrier", flow=Flow.PAUSE)
def use_counter(i: Operands) -> None:
    """The first active lane has the number of waves that meet at the barrier, less one."""
    _request(i, 0, _first_lanes_count(i))
    i.ir.exit = Event.GWS_INIT if i.name == "ds_gws_init" else Event.GWS_BARRIER


@general(*_SEMAPHORE_REQUESTS, flow=Flow.PAUSE)
def use_semaphore(i: Operands) -> None:
    """P waits to take one from the counter, V adds one, and BR the first active lane's count."""
    count = _first_lanes_count(i) if i.name == "ds_gws_sema_br" else U32(1)
    _request(i, _SEMAPHORE_REQUESTS[i.name], count)
    i.ir.exit = Event.GWS_SEMAPHORE
