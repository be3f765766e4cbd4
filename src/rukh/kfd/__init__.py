"""Linux's AMD compute driver (KFD) as a program sees it: ioctls, shared memory and sysfs.

`abi` has the ioctls, `aql` what runtime and firmware share in memory, and `topology` the sysfs
tree. A `Client` is a process with the driver open; `LinuxClient` is this one, on a real driver.
"""

from rukh.kfd.client import Client
from rukh.kfd.linux import LinuxClient, NoDriver

__all__ = ["Client", "LinuxClient", "NoDriver"]
