# SPDX-License-Identifier: GPL-3.0-or-later
"""Run a function where it can see and signal only what it starts: no systemd, engine, network or real device."""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
import traceback
from pathlib import Path

NETWORK_NAMESPACE = 0x40000000
# PID, mount, network, host name and cgroup. The last hides the service or container that the tests run in.
NAMESPACES = 0x20000000 | 0x00020000 | NETWORK_NAMESPACE | 0x04000000 | 0x02000000
USER_NAMESPACE = 0x10000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
PR_SET_PDEATHSIG = 1
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
CAPABILITY_VERSION = 0x20080522

PLAIN_NODES = ("null", "zero", "full", "random", "urandom", "tty")
HIDDEN_FOLDERS = ("/run", "/sys/class", "/sys/bus", "/proc/driver")
HIDDEN_PROGRAMS = ("docker", "podman", "nvidia-smi", "npu-smi", "amd-smi", "rocm-smi")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

libc = ctypes.CDLL(None, use_errno=True)


def _checked(result, what):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


def mount(source, target, kind="", flags=0, options=""):
    words = (os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode())
    _checked(libc.mount(*words), f"mount {target}")


def bind(source, target):
    """Make one file appear as another, which need not exist."""
    if not os.path.exists(target):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(target).touch()
    mount(source, target, flags=MS_BIND)


def fork(function):
    """The pid of a child that calls the function and exits. It never returns into pytest."""
    sys.stdout.flush()
    sys.stderr.flush()
    pid = os.fork()
    if pid:
        return pid
    code = 1
    try:
        function()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def run(function):
    """Call it in new namespaces, and wait. When it returns, or we die, the kernel kills all that it started."""

    def enter():
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        _unshare()
        os.waitpid(fork(be_init), 0)

    def be_init():
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()
        _furnish()
        Path("/proc/self/comm").write_text("init")
        main = fork(function)
        while os.wait()[0] != main:  # orphans come here
            pass

    child = fork(enter)
    try:
        os.waitpid(child, 0)
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise


def drop_privileges():
    """An ordinary user has every capability in its user namespace, which the product would not have."""
    if os.geteuid():
        _checked(libc.capset(struct.pack("Ii", CAPABILITY_VERSION, 0), bytes(24)), "capset")


def unavailable():
    """Why this account cannot have the namespaces, or None."""
    reader, writer = os.pipe()

    def attempt(step):
        try:
            step()
        except OSError as error:
            os.write(writer, str(error).encode())
            os._exit(0)

    def enter():
        attempt(_unshare)
        os.waitpid(fork(lambda: attempt(lambda: mount("proc", "/proc", "proc"))), 0)

    os.waitpid(fork(enter), 0)
    os.close(writer)
    with open(reader) as pipe:
        problem = pipe.read()
    return f"these tests need root or user namespaces ({problem})" if problem else None


def _unshare():
    uid, gid = os.geteuid(), os.getegid()
    _checked(libc.unshare(NAMESPACES | (USER_NAMESPACE if uid else 0)), "unshare")
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    mount("none", "/", flags=MS_REC | MS_PRIVATE)  # or our mounts would reach the machine
    # Reading /proc/net/tcp walks the whole machine's table. Since Linux 6.1, root can give a child network its own.
    with contextlib.suppress(OSError):
        Path("/proc/sys/net/ipv4/tcp_child_ehash_entries").write_text("128")
    _checked(libc.unshare(NETWORK_NAMESPACE), "unshare")


def _furnish():
    mount("proc", "/proc", "proc")
    for folder in filter(os.path.isdir, HIDDEN_FOLDERS):
        mount("tmpfs", folder, "tmpfs", options="mode=755")
    _new_dev()
    for folder in SYSTEM_PATH.split(":"):
        for name in HIDDEN_PROGRAMS:
            if os.path.isfile(f"{folder}/{name}"):
                bind("/dev/null", f"{folder}/{name}")
    socket.sethostname("gpu1")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _new_dev():
    kept = {name: os.open(f"/dev/{name}", os.O_PATH) for name in PLAIN_NODES}
    mount("tmpfs", "/dev", "tmpfs", options="mode=755")
    for name, descriptor in kept.items():
        bind(f"/proc/self/fd/{descriptor}", f"/dev/{name}")
        os.close(descriptor)
    os.mkdir("/dev/pts")
    mount("devpts", "/dev/pts", "devpts", options="newinstance,ptmxmode=666")
    os.symlink("pts/ptmx", "/dev/ptmx")
    os.symlink("/proc/self/fd", "/dev/fd")
