"""The face of a cube map that a direction points at, and the place on it.

ROCm's rocjitsu records that subnormals count as zero in choosing the face, whatever the mode.
"""

from rukh.ir.values import F32, Mask, select
from rukh.isa.catalog import Subnormals, vector


def _by_axis(x: F32, y: F32, z: F32, *choices: F32) -> F32:
    """One of three, by the longest axis. Of equals the last wins."""
    x, y, z = (abs(part.flushed()) for part in (x, y, z))
    return select((z >= x) & (z >= y), choices[2], select(y >= x, choices[1], choices[0]))


def _major(x: F32, y: F32, z: F32) -> F32:
    return _by_axis(x, y, z, x, y, z).flushed()


def _is_negative(x: F32, y: F32, z: F32) -> Mask:
    return _major(x, y, z) < 0


@vector("v_cubeid_f32", subnormals=Subnormals.KEEP)
def face(x: F32, y: F32, z: F32) -> F32:
    positive = _by_axis(x, y, z, F32(0.0), F32(2.0), F32(4.0))
    return select(_is_negative(x, y, z), positive + 1, positive)


@vector("v_cubesc_f32", subnormals=Subnormals.KEEP)
def s_coordinate(x: F32, y: F32, z: F32) -> F32:
    negative = _is_negative(x, y, z)
    return _by_axis(x, y, z, select(negative, z, -z), x, select(negative, -x, x))


@vector("v_cubetc_f32", subnormals=Subnormals.KEEP)
def t_coordinate(x: F32, y: F32, z: F32) -> F32:
    return _by_axis(x, y, z, -y, select(_is_negative(x, y, z), -z, z), -y)


@vector("v_cubema_f32", subnormals=Subnormals.KEEP)
def doubled_major_axis(x: F32, y: F32, z: F32) -> F32:
    return _major(x, y, z).fma(2.0, 0.0)
