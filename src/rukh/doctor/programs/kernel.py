"""Runs a kernel through /dev/kfd, with no ROCm."""

import os
import sys

import numpy as np

from rukh import api, lang
from rukh.errors import RukhError

COUNT = 64


@lang.kernel
def square(numbers: lang.Pointer[lang.u32]) -> None:
    index = lang.global_id(0)
    numbers[index] = numbers[index] * numbers[index]


def main() -> None:
    for name in "RUKH_GPU", "RUKH_CHECK":  # with these it would make a machine of its own
        os.environ.pop(name, None)
    given = np.arange(COUNT, dtype=np.uint32)
    with api.open() as gpu:
        numbers = gpu.to_device(given)
        square.launch(groups=1, group_size=COUNT, args=(numbers,))
        if not np.array_equal(numbers.numpy(), given * given):
            sys.exit("the kernel's results are wrong")


if __name__ == "__main__":
    try:
        main()
    except RukhError as error:
        sys.exit(str(error))
