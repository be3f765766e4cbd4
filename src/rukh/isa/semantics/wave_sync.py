"""Global wave sync (GWS): the counters on which a cooperative launch builds its barrier."""

from rukh.ir.block import Event
from rukh.ir.locations import GWS_REQUEST
from rukh.ir.values import U32, in_lane
from rukh.isa.catalog import Flow, general
from rukh.isa.operands import Operands


@general("ds_gws_init", "ds_gws_barrier", flow=Flow.PAUSE)
def use_counter(i: Operands) -> None:
    """The first active lane has the number of waves that meet at the barrier, less one."""
    values, lane = i.lanes("addr", U32, inactive_too=True), i.exec.trailing_zeros().to(U32)
    count = in_lane(values, lane & i.ir.wave_size - 1)
    i.ir.write_scalar(U32(GWS_REQUEST), (i.m0.field(16, 6) + i.field("offset")) & 63)
    i.ir.write_scalar(U32(GWS_REQUEST + 1), count)
    i.ir.exit = Event.GWS_INIT if i.name == "ds_gws_init" else Event.GWS_BARRIER
