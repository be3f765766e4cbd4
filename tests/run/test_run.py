"""`rukh run` as a wrapper: what passes through it, what it refuses, and what it leaves."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clients import rukh_run, rukh_run_command
from tests.vgpu.bare import until


def compile_c(folder, source, *options):
    program = folder / "program"
    subprocess.run(
        ["cc", "-x", "c", "-", "-o", program, *options], input=source.encode(), check=True
    )
    return program


def test_streams_arguments_and_status_pass_through_and_nothing_is_left(tmp_path):
    temporary = tmp_path / ("long" * 30)  # longer than a socket's address
    temporary.mkdir()
    script = 'cat; printf "<%s>" "$@" >&2; : < /dev/kfd || exit; exit 7'
    arguments = "sh", "-c", script, "sh", "--gpu", "a b", ""
    done = rukh_run("mi210", *arguments, stdin="héllo\n", TMPDIR=str(temporary))
    assert (done.returncode, done.stdout, done.stderr) == (7, "héllo\n", "<--gpu><a b><>")
    assert not list(temporary.iterdir())


def test_the_program_inherits_descriptors_and_no_signal_state():
    """Of the masks, the first 28 signals. Two of the others are glibc's own."""
    look = "grep '^Sig[BI]' /proc/self/status | cut -c 18-; ls /proc/self/fd"
    with open(os.devnull) as extra:
        direct, wrapped = (
            subprocess.check_output(command, pass_fds=[extra.fileno()])
            for command in (["sh", "-c", look], rukh_run_command("gfx90a", "sh", "-c", look))
        )
    assert wrapped == direct


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGINT])
def test_it_dies_of_the_programs_signal(number):
    done = rukh_run("gfx90a", "sh", "-c", f"ulimit -c 0; kill -{number} $$")
    assert (done.returncode, done.stderr) == (-number, "")


def test_signals_reach_the_program():
    script = "trap 'echo USR1' USR1; trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    command = rukh_run_command("gfx90a", "sh", "-c", script)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        assert running.stdout.readline() == "ready\n"
        running.send_signal(signal.SIGUSR1)
        assert running.stdout.readline() == "USR1\n"
        running.terminate()
        assert running.wait(60) == 9


def test_ctrl_c_at_a_terminal_reaches_the_program_once():
    counts = """import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(12 if signal.sigtimedwait([signal.SIGINT], 0.5) else 11)"""
    terminal, device = pty.openpty()
    command = ["setsid", "--ctty", *rukh_run_command("gfx90a", sys.executable, "-c", counts)]
    with subprocess.Popen(command, stdin=device, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"ready\n"
        os.write(terminal, b"\x03")
        assert running.wait(60) == 11
    os.close(terminal)
    os.close(device)


def test_a_client_ends_and_the_folder_goes_when_the_machine_is_killed(tmp_path):
    script = "exec 3< /dev/kfd; echo $$; read -r never"
    with subprocess.Popen(
        rukh_run_command("gfx90a", "bash", "-c", script),
        env=os.environ | {"TMPDIR": str(tmp_path)},
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as running:
        assert running.stdout.readline()
        (folder,) = tmp_path.iterdir()
        assert folder.stat().st_mode & 0o777 == 0o700
        running.kill()
        assert "the virtual machine has stopped" in running.stderr.read()
    until(lambda: not folder.exists())


def test_programs_that_cannot_be_run_are_named(tmp_path):
    static = compile_c(tmp_path, "int main(void) { return 0; }", "-static")
    (tmp_path / "text").write_text("words\n")
    (tmp_path / "no-interpreter").write_text("#!/no/such/shell\n")
    (tmp_path / "no-interpreter").chmod(0o755)
    for program, status, cause in [
        ("no-such-program", 127, "not on the PATH"),
        (tmp_path / "absent", 127, "no such file"),
        (tmp_path / "text", 126, "not an executable file"),
        (tmp_path / "no-interpreter", 126, "interpreter"),
        (static, 126, "statically linked"),
    ]:
        done = rukh_run("gfx90a", program)
        assert done.returncode == status
        assert str(program) in done.stderr and cause in done.stderr


def test_bad_options_are_named(tmp_path):
    (tmp_path / "text").write_text("words\n")
    for gpus, options, status, cause in [
        ("mi2100", (), 1, "mi210"),
        ("mi210", ("--runtime", str(tmp_path)), 1, "libhsa-runtime64.so.1"),
        ("mi210", ("--runtime", str(tmp_path / "text")), 1, "not a shared library"),
        ("mi210", ("--engine", "abacus"), 2, "cpu"),
    ]:
        done = rukh_run(gpus, "echo", "ran", options=options)
        assert (done.returncode, done.stdout) == (status, "")
        assert cause in done.stderr and "Traceback" not in done.stderr


# Runs its arguments as a container with a strict profile would.
FORBID_READV = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **arguments) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules});
  return execv(arguments[1], arguments + 1);
}"""


def test_a_refused_process_vm_readv_is_named(tmp_path):
    command = compile_c(tmp_path, FORBID_READV), *rukh_run_command("gfx90a", "cat", "/dev/kfd")
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "process_vm_readv failed (Operation not permitted)" in done.stderr


def test_ordinary_tools_see_the_devices_and_sysfs():
    script = """test -c /dev/kfd && ls /dev/dri && cd /sys/class/kfd/kfd/topology &&
        grep -h gfx_target nodes/*/properties && cat /sys/module/amdgpu/initstate"""
    done = rukh_run("mi210,gfx1030", "sh", "-c", script)
    versions = [f"gfx_target_version {version}" for version in (0, 90010, 100300)]
    assert done.stdout.splitlines() == ["renderD128", "renderD129", *versions, "live"]


def test_rukhs_own_runtime_takes_the_machine_for_a_real_one():
    done = rukh_run("mi210:2", sys.executable, Path(__file__).with_name("python_client.py"))
    assert (done.returncode, done.stderr) == (0, "")
