"""The ioctls of debuggers and of the runtimes that they debug.

A debugger hears of exceptions, takes snapshots, sets watchpoints, and suspends queues to read and
write their waves. Breakpoints and single steps need no ioctl.
"""

import errno
from collections.abc import Sequence
from ctypes import Structure, sizeof

from rukh.kfd import abi, debug
from rukh.kfd.local import failure, require
from rukh.vgpu._native import lib
from rukh.vgpu.driver.caller import IoctlCaller, NotModelled
from rukh.vgpu.driver.debug import Debugger
from rukh.vgpu.driver.debug_session import Session, has_memory, is_tracing, open_pipe
from rukh.vgpu.driver.process import Process, kfd_ioctl

_MAX_QUEUE_IDS = 1 << 16
_WAVE_TRAPS = abi.KFD_DBG_TRAP_MASK_TRAP_ON_WAVE_START | abi.KFD_DBG_TRAP_MASK_TRAP_ON_WAVE_END
_WATCHED_ACCESSES = {
    abi.KFD_DBG_TRAP_ADDRESS_WATCH_MODE_READ: lib.RUKH_WATCH_LOADS,
    abi.KFD_DBG_TRAP_ADDRESS_WATCH_MODE_NONREAD: lib.RUKH_WATCH_STORES | lib.RUKH_WATCH_ATOMICS,
    abi.KFD_DBG_TRAP_ADDRESS_WATCH_MODE_ATOMIC: lib.RUKH_WATCH_ATOMICS,
    abi.KFD_DBG_TRAP_ADDRESS_WATCH_MODE_ALL: lib.RUKH_WATCH_LOADS
    | lib.RUKH_WATCH_STORES
    | lib.RUKH_WATCH_ATOMICS,
}
_WATCH_TRAP_BITS = 7, 12, 13, 14  # of TRAPSTS, for each watchpoint
_NO_CONTROL = "a debugger can control waves only from gfx900 to gfx11, and on the CPU engine"


@kfd_ioctl(abi.AMDKFD_IOC_RUNTIME_ENABLE, locked=False)
def enable_runtime(
    process: Process, args: abi.kfd_ioctl_runtime_enable_args, caller: IoctlCaller
) -> None:
    """If a debugger is attached, this waits until it has heard."""
    if not process.primary:
        process.debugger.join(caller.pid)
    process.debugger.enable_runtime(args)


@kfd_ioctl(abi.AMDKFD_IOC_DBG_TRAP)
def debug_trap(process: Process, args: abi.kfd_ioctl_dbg_trap_args, caller: IoctlCaller) -> int:
    try:
        return _serve(process, args, caller)
    except OSError:
        require(args.pid == caller.pid or has_memory(args.pid), errno.ESRCH)
        raise


def _serve(process: Process, args: abi.kfd_ioctl_dbg_trap_args, caller: IoctlCaller) -> int:
    with process.parts.debuggees.lock:
        target = _target(process, args, caller)
        if args.op == abi.KFD_IOC_DBG_TRAP_ENABLE:
            _enable(process, target, args, caller)
        elif not target.session:
            raise failure(errno.EINVAL)
        elif args.op == abi.KFD_IOC_DBG_TRAP_SUSPEND_QUEUES:
            return _suspend(target, args.suspend_queues, caller)
        elif args.op == abi.KFD_IOC_DBG_TRAP_RESUME_QUEUES:
            return _resume(target, args.resume_queues, caller)
        else:
            _operate(target, target.session, args, caller)
    return 0


def _target(process: Process, args: abi.kfd_ioctl_dbg_trap_args, caller: IoctlCaller) -> Debugger:
    """The state of the process that is to be debugged, which need not have opened the driver."""
    if args.pid == caller.pid:
        return process.debugger
    target: Debugger | None = process.parts.debuggees.by_pid.get(args.pid)
    if target and target.session and target.session.owner is process.debugger:
        return target
    require(is_tracing(caller, args.pid), errno.EPERM if target else errno.ESRCH)
    if target:
        return target
    require(args.op == abi.KFD_IOC_DBG_TRAP_ENABLE, errno.ESRCH)
    return Debugger(process.parts, list, None, stands_in_for=args.pid)


def _enable(
    process: Process, target: Debugger, args: abi.kfd_ioctl_dbg_trap_args, caller: IoctlCaller
) -> None:
    require(not target.session, errno.EALREADY)
    enable = args.enable
    caller.write(enable.rinfo_ptr, bytes(target.runtime)[: enable.rinfo_size])
    enable.rinfo_size = sizeof(target.runtime)
    target.attach(
        Session(process.debugger, open_pipe(caller, enable.dbg_fd), enable.exception_mask)
    )


def _operate(
    target: Debugger, session: Session, args: abi.kfd_ioctl_dbg_trap_args, caller: IoctlCaller
) -> None:
    common = debug.DebugRequest.from_buffer(args)
    match args.op:
        case abi.KFD_IOC_DBG_TRAP_DISABLE:
            target.detach()
        case abi.KFD_IOC_DBG_TRAP_SEND_RUNTIME_EVENT:
            event = args.send_runtime_event
            target.pass_on(session, event.exception_mask, event.gpu_id, event.queue_id)
        case abi.KFD_IOC_DBG_TRAP_SET_EXCEPTIONS_ENABLED:
            session.wanted = common.exception_mask
            target.show_waves()
            if _first_wanted(target, session):
                session.notify(session.wanted)
        case abi.KFD_IOC_DBG_TRAP_SET_WAVE_LAUNCH_OVERRIDE:
            _override_launch(target, session, args.launch_override)
        case abi.KFD_IOC_DBG_TRAP_SET_WAVE_LAUNCH_MODE:
            _set_launch_mode(target, session, args.launch_mode.launch_mode)
        case abi.KFD_IOC_DBG_TRAP_SET_NODE_ADDRESS_WATCH:
            _set_watch(target, args.set_node_address_watch)
        case abi.KFD_IOC_DBG_TRAP_CLEAR_NODE_ADDRESS_WATCH:
            _clear_watch(target, args.clear_node_address_watch)
        case abi.KFD_IOC_DBG_TRAP_SET_FLAGS:  # they ask for precise exceptions, which all ours are
            session.flags, args.set_flags.flags = args.set_flags.flags, session.flags
        case abi.KFD_IOC_DBG_TRAP_QUERY_DEBUG_EVENT:
            _query_event(target, session, args.query_debug_event)
        case abi.KFD_IOC_DBG_TRAP_QUERY_EXCEPTION_INFO:
            _query_exception(target, session, args.query_exception_info, caller)
        case abi.KFD_IOC_DBG_TRAP_GET_DEVICE_SNAPSHOT:
            devices = _give(target.state().agents, abi.kfd_dbg_device_info_entry, common, caller)
            for device in devices:
                session.of_devices[device.gpu_id] = device.exception_status & ~common.exception_mask
        case abi.KFD_IOC_DBG_TRAP_GET_QUEUE_SNAPSHOT:
            for queue in _give(target.state().queues, abi.kfd_queue_snapshot_entry, common, caller):
                queue.exception_status &= ~common.exception_mask
        case _:
            raise failure(errno.EINVAL)


def _override_launch(
    target: Debugger, session: Session, args: abi.kfd_ioctl_dbg_trap_set_wave_launch_override_args
) -> None:
    """Has waves trap as they start or end, where the GPUs can. No float exception ever traps."""
    require(target.runtime.runtime_state, errno.EPERM)
    modes = abi.KFD_DBG_TRAP_OVERRIDE_OR, abi.KFD_DBG_TRAP_OVERRIDE_REPLACE
    require(args.override_mode in modes, errno.EPERM)
    supported = _WAVE_TRAPS if target.can_trap_waves else 0
    supported |= abi.KFD_DBG_TRAP_MASK_DBG_ADDRESS_WATCH if target.can_control_waves else 0
    asked, args.support_request_mask = args.support_request_mask, supported
    require(not asked & ~supported, errno.EACCES)
    before = session.wave_traps
    session.wave_traps = before & ~asked | args.enable_mask & asked
    args.enable_mask = before
    target.show_waves()


def _require_control(target: Debugger) -> None:
    require(target.runtime.runtime_state, errno.EPERM)
    if not target.can_control_waves:
        raise NotModelled(_NO_CONTROL)


def _set_launch_mode(target: Debugger, session: Session, mode: int) -> None:
    _require_control(target)
    if mode == abi.KFD_DBG_TRAP_WAVE_LAUNCH_MODE_DEBUG:
        raise NotModelled("a debugger cannot launch waves stepping")
    session.holds_launches = mode == abi.KFD_DBG_TRAP_WAVE_LAUNCH_MODE_HALT
    require(session.holds_launches or mode == abi.KFD_DBG_TRAP_WAVE_LAUNCH_MODE_NORMAL)
    target.show_waves()


def _set_watch(target: Debugger, args: abi.kfd_ioctl_dbg_trap_set_node_address_watch_args) -> None:
    """The mask has the low bits of the address that must match. All the high ones must."""
    _require_control(target)
    require(args.mode in _WATCHED_ACCESSES)
    watches = target.traps_on(args.gpu_id).watches
    free = [number for number, watch in enumerate(watches) if not watch.accesses]
    require(free, errno.ENOMEM)
    args.id, size = free[0], args.mask & -args.mask or 1 << 32
    watch = watches[args.id]
    watch.start = args.address & -size
    watch.end, watch.cause = min(watch.start + size, 2**64 - 1), 1 << _WATCH_TRAP_BITS[args.id]
    watch.accesses = _WATCHED_ACCESSES[args.mode]
    target.show_waves()


def _clear_watch(
    target: Debugger, args: abi.kfd_ioctl_dbg_trap_clear_node_address_watch_args
) -> None:
    watches = target.traps_on(args.gpu_id).watches
    require(args.id < len(watches) and watches[args.id].accesses)
    watches[args.id].accesses = 0
    target.show_waves()


def _queue_ids(target: Debugger, args: Structure, caller: IoctlCaller) -> memoryview:
    """A copy of the caller's array, in which those that name no queue are marked."""
    require(target.runtime.runtime_state, errno.EPERM)
    require(args.num_queues <= _MAX_QUEUE_IDS, errno.ENOMEM)
    ids = memoryview(bytearray(caller.read(args.queue_array_ptr, 4 * args.num_queues))).cast("I")
    for index, queue_id in enumerate(ids):
        if not target.has_queue(queue_id):
            ids[index] |= abi.KFD_DBG_QUEUE_INVALID_MASK
    return ids


def _served(target: Debugger, args: Structure, caller: IoctlCaller, ids: memoryview) -> int:
    """Gives the caller the marks, and counts the ids that have none."""
    count = sum(map(target.has_queue, ids))
    if count < len(ids):
        caller.write(args.queue_array_ptr, bytes(ids))
    return count


def _suspend(target: Debugger, args: Structure, caller: IoctlCaller) -> int:
    ids = _queue_ids(target, args, caller)
    for index, queue_id in enumerate(ids):
        try:
            if target.has_queue(queue_id):
                target.suspend(queue_id, cleared=args.exception_mask)
        except TimeoutError:
            ids[index] |= abi.KFD_DBG_QUEUE_ERROR_MASK
    return _served(target, args, caller, ids)


def _resume(target: Debugger, args: Structure, caller: IoctlCaller) -> int:
    ids = _queue_ids(target, args, caller)
    target.resume(filter(target.has_queue, ids))
    return _served(target, args, caller, ids)


def _first_wanted(target: Debugger, session: Session) -> tuple[int, int, int] | None:
    """The exceptions, GPU and queue of the first source that has one which the debugger wants.
    Those that are not of a queue have -1 for it, and the process's have no GPU."""
    queues = target.state().queues
    sources = [(queue.exception_status, queue.gpu_id, queue.queue_id) for queue in queues]
    sources += [(raised, gpu_id, -1) for gpu_id, raised in session.of_devices.items()]
    sources.append((session.of_process, 0, -1))
    return next((source for source in sources if source[0] & session.wanted), None)


def _query_event(
    target: Debugger, session: Session, args: abi.kfd_ioctl_dbg_trap_query_debug_event_args
) -> None:
    if not (found := _first_wanted(target, session)):
        raise failure(errno.EAGAIN)
    cleared, (args.exception_mask, args.gpu_id, queue_id) = args.exception_mask, found
    args.queue_id = max(queue_id, 0)
    _clear(target, session, cleared, args.gpu_id, queue_id)


def _clear(target: Debugger, session: Session, cleared: int, gpu_id: int, queue_id: int) -> None:
    for queue in target.state().queues:
        if queue.queue_id == queue_id:
            queue.exception_status &= ~cleared
            return
    if gpu_id:
        session.of_devices[gpu_id] &= ~cleared
    else:
        session.of_process &= ~cleared


def _query_exception(
    target: Debugger,
    session: Session,
    args: abi.kfd_ioctl_dbg_trap_query_exception_info_args,
    caller: IoctlCaller,
) -> None:
    """Gives the details of a raised exception: a memory violation's, or the runtime's state."""
    code, source, state = args.exception_code, args.source_id, target.state()
    require(args.info_ptr and 0 < code <= abi.EC_PROCESS_RUNTIME + 1)
    gpu_id, queue_id, details = 0, -1, b""
    if code < abi.EC_DEVICE_QUEUE_DELETE:
        raised = {queue.queue_id: queue.exception_status for queue in state.queues}
        queue_id = source
    elif code < abi.EC_PROCESS_RUNTIME:
        raised = {device.gpu_id: device.exception_status for device in state.agents}
        gpu_id = source
        if code == abi.EC_DEVICE_MEMORY_VIOLATION:
            details = session.faults.get(source, b"")
    else:
        raised, details = {source: session.of_process}, bytes(target.runtime)
    require(source in raised)
    require(raised[source] & debug.mask_of(code), errno.ENODATA)
    if details:
        caller.write(args.info_ptr, details[: args.info_size])
    args.info_size = len(details)
    if args.clear_exception:
        _clear(target, session, debug.mask_of(code), gpu_id, queue_id)
        if code == abi.EC_DEVICE_MEMORY_VIOLATION:
            session.faults.pop(source, None)


def _give(
    entries: Sequence[Structure],
    kind: type[Structure],
    args: debug.DebugRequest,
    caller: IoctlCaller,
) -> Sequence[Structure]:
    """Writes as many entries as the caller has room for, at its size, and says how many exist.
    Gives those that it wrote."""
    require(args.entry_size)
    given = entries[: args.count]
    for index, entry in enumerate(given):
        caller.write(args.buffer + index * args.entry_size, bytes(entry)[: args.entry_size])
    args.count, args.entry_size = len(entries), min(args.entry_size, sizeof(kind))
    return given
