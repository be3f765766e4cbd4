"""Looks up a program's paths in /sys, which has both the machine's entries and the host's.

Each answer is a path that libc can use: the host's own, or that of a copy in the machine's folder,
which has just been brought up to date.
"""

import errno
import os
import re
import shutil
import stat
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rukh.kfd.local import failure, require
from rukh.rpc._native import lib
from rukh.rpc.server import Call
from rukh.vgpu import Machine
from rukh.vgpu.sysfs.entries import Folder, Link, Shared, Value, value_of
from rukh.vgpu.sysfs.processes import descriptor_info
from rukh.vgpu.sysfs.tree import DRM_MAJOR, build_tree

_MOST_LINKS = 40  # as in Linux
_FDINFO = re.compile(r"/proc/(\d+|self|thread-self)(?:/task/\d+)?/fdinfo/(\d+)")


class PathService:
    """Any thread may use it."""

    def __init__(self, machine: Machine, folder: Path, render_nodes: Mapping[Path, int]) -> None:
        self._machine, self._folder, self._render_nodes = machine, str(folder), render_nodes
        self._lock = threading.Lock()  # over the copies
        self._root = build_tree(machine)
        # libdrm reads this folder for each pair of cards whenever a runtime starts, so the
        # preloaded library finds it by itself.
        for gpu in machine.listed_gpus:
            for rest in ("", "/device", "/device/drm"):
                path = f"/sys/dev/char/{DRM_MAJOR}:{gpu.render_minor}{rest}"
                self._look_up(path, lib.RUKH_PATH_OPENS, os.getpid())

    def answer(self, call: Call) -> None:
        path = os.fsdecode(bytes(call.data).partition(b"\0")[0])
        found = os.fsencode(self._look_up(path, call.arguments[0], call.pid)) + b"\0"
        require(len(found) <= len(call.data), errno.ENAMETOOLONG)
        call.data[: len(found)] = found

    def _look_up(self, path: str, how: int, caller: int) -> str:
        if path.startswith("/proc/"):
            path, value = self._fdinfo(path, caller)
        else:
            path, value = resolve(self._root, path, bool(how & lib.RUKH_PATH_FOLLOWS))
        if value is not None and path.count("/") > 1:  # /sys itself lacks nothing
            with self._lock:
                os.makedirs(os.path.dirname(self._folder + path), exist_ok=True)
                self._copy(path, value)
                if isinstance(value, dict) and how & lib.RUKH_PATH_OPENS:
                    self._list(path, value)
            path = self._folder + path
        return path

    def _fdinfo(self, path: str, caller: int) -> tuple[str, Value | None]:
        if not (parts := _FDINFO.fullmatch(path)):
            return path, None
        pid, descriptor = int(parts[1]) if parts[1].isdecimal() else caller, parts[2]
        minor = self._render_nodes.get(Path(f"/proc/{pid}/fd/{descriptor}").readlink())
        gpu = next((gpu for gpu in self._machine.gpus if gpu.render_minor == minor), None)
        if gpu is None:
            return path, None
        with self._lock:
            for copy in Path(self._folder).glob("proc/*"):
                if not Path("/proc", copy.name).exists():
                    shutil.rmtree(copy)
        path = f"/proc/{pid}/fdinfo/{descriptor}"
        return path, Path(path).read_bytes() + descriptor_info(self._machine, pid, gpu).encode()

    def _copy(self, path: str, value: Value) -> None:
        """Replaces a file only if it has changed. A reader keeps the one that it opened."""
        copy = self._folder + path
        if isinstance(value, dict | Link):
            with suppress(FileExistsError):
                if isinstance(value, Link):
                    os.symlink(value.text(path), copy)
                else:
                    os.mkdir(copy)
            return
        contents = value if isinstance(value, bytes) else f"{value}\n".encode()
        with suppress(FileNotFoundError):
            if Path(copy).read_bytes() == contents:
                return
        new = Path(self._folder, "new")
        new.write_bytes(contents)
        new.chmod(0o444)
        new.replace(copy)

    def _list(self, path: str, folder: Folder) -> None:
        """Gives a folder's copy the right names, each of the right kind."""
        copy, hosts = self._folder + path, _host_entries(path, folder)
        present = set(os.listdir(copy))
        for name in present - folder.keys() - hosts.keys():
            _remove(f"{copy}/{name}")
        for name in folder.keys() - present:
            self._copy(f"{path}/{name}", value_of(folder[name]))
        for name in hosts.keys() - folder.keys() - present:
            if hosts[name].is_symlink():
                os.symlink(os.readlink(hosts[name]), f"{copy}/{name}")
            else:
                self._copy(f"{path}/{name}", {} if hosts[name].is_dir() else b"")


def resolve(root: Folder, path: str, follows: bool) -> tuple[str, Value | None]:
    """An absolute path with no links, and the machine's entry there, or None if it is the host's.

    A link at the end of the path is followed only if `follows`. Fails as Linux would."""
    walked: list[tuple[str, Value | None]] = [("", root)]
    ahead, links = path.split("/")[::-1], 0
    while ahead:
        name, (here, folder) = ahead.pop(), walked[-1]
        require(folder is None or isinstance(folder, dict), errno.ENOTDIR)
        if name == ".." and here:
            walked.pop()
        if name in ("", ".", ".."):
            continue
        here = f"{here}/{name}"
        if not here.startswith("/sys/") and here != "/sys":
            return "/".join([here, *reversed(ahead)]), None
        value, target = _entry(folder, name), None
        if isinstance(value, Link):
            target = value.text(here)
        elif value is None:
            mode = os.lstat(here).st_mode
            require(not ahead or not stat.S_ISREG(mode), errno.ENOTDIR)
            target = os.readlink(here) if stat.S_ISLNK(mode) else None
        if target is None or not (ahead or follows):
            walked.append((here, value))
            continue
        links += 1
        require(links <= _MOST_LINKS, errno.ELOOP)
        if target.startswith("/"):
            del walked[1:]
        ahead += reversed(target.split("/"))
    return walked[-1] if walked[1:] else ("/", None)


def _entry(folder: Value | None, name: str) -> Value | None:
    if not isinstance(folder, dict):
        return None
    if name in folder:
        return value_of(folder[name])
    if not isinstance(folder, Shared) or name.startswith(folder.hiding):
        raise failure(errno.ENOENT)
    return None


def _host_entries(path: str, folder: Folder) -> dict[str, os.DirEntry[str]]:
    if isinstance(folder, Shared):
        with suppress(OSError), os.scandir(path) as entries:
            return {
                found.name: found for found in entries if not found.name.startswith(folder.hiding)
            }
    return {}


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except IsADirectoryError:
        shutil.rmtree(path)
