"""CuPy's cases."""

import cupy
from against_numpy import Comparisons, main

main(Comparisons(cupy, cupy.asnumpy))
