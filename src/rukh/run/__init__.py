"""Launches a program, and serves it a virtual machine's driver through a preloaded library.

The library sends `/dev/kfd`, `/dev/dri` and the topology to a private folder (mode 700, in
`TMPDIR`, `/dev/shm` or `/tmp`). It forwards `ioctl` and `mmap` over a Unix socket there, with a
connection for each thread; `rpc/native/api.h` has the protocol. For other paths in `/sys` it asks
the service, which answers with the host's own file or with a fresh copy of the machine's.

The program's own libdrm runs on the virtual render nodes. ROCr builds its virtual memory API on
it, since KFD cannot map part of a buffer, and ROCm 7 also `hipMallocAsync` and IPC.
"""
