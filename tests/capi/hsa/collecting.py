"""The `rukh` command, which collects its garbage at every hundredth `hsa_shut_down`, and prints how
many blocks Python then has. Left alone, it would keep dozens of dead sessions for a while."""

import gc
import itertools
import runpy
import sys

from rukh.capi.hsa.service import HsaUser

really_run, rounds = HsaUser.run, itertools.count(1)


def run(user, thread, name, arguments):
    result = really_run(user, thread, name, arguments)
    if name == "hsa_shut_down" and next(rounds) % 100 == 0:
        gc.collect()
        print("blocks", sys.getallocatedblocks(), flush=True)
    return result


HsaUser.run = run
runpy.run_module("rukh", run_name="__main__")
