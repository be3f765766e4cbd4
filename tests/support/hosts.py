"""The values of RUKH_HOST_CODE that this processor can run. As a script, it prints them."""

from rukh.errors import RukhError
from rukh.llvm.host import Host
from rukh.settings import HostCode


def host_codes():
    for code in HostCode:
        try:
            Host.chosen(code)
        except RukhError:
            continue
        yield code.value


if __name__ == "__main__":
    print(*(code for code in host_codes() if code != "native"))
