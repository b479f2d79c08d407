# SPDX-License-Identifier: GPL-3.0-or-later
"""The ledger's server. It sleeps until a request comes, a holder exits or a timer is due.

A request is one packet of NUL-separated words: the caller's visibility variables, an empty word, and a command.
The reply is one packet: a code, a newline and text. The kernel gives the caller's pid as the host sees it, and a
pidfd says when its last thread has gone, so clients keep no connection.
"""

import contextlib
import os
import sched
import selectors
import socket
import struct
import subprocess
import time
import traceback

from . import install
from .anonymous import Anonymous
from .commands import PROBES, Caller, Commands
from .install import RUN
from .ledger import Ledger, Refused
from .stuck import Stuck
from .sysfs import Sysfs

STICK = 255
READ_ONLY = (*PROBES, "nodes", "runtime", "memory", "touch", "state", "visible")


class Daemon:
    def __init__(self, machine, privileged=True):
        """Only the machine's root can offer nodes to map, and make a process unkillable."""
        self._selector, self._timers = selectors.DefaultSelector(), sched.scheduler(time.monotonic)
        self._watched, self._hung, self._attached, self._checking = set(), [], [], False
        self._ledger = Ledger(machine)
        self._commands = Commands(self._ledger, self)
        self._sysfs = Sysfs(self._ledger, RUN / "meminfo")
        self._anonymous = Anonymous(self._ledger, RUN / "status")
        # Libraries map this counter, and ask again only when it has moved.
        self._generation, self._counter = 0, os.open(RUN / "generation", os.O_WRONLY | os.O_CREAT, 0o644)
        self._publish()
        if machine.ram:
            install.mount(RUN / "meminfo", "/proc/meminfo", flags=install.MS_BIND)
        if privileged:
            self.twins = install.mappable_twins(machine)
            self.stuck = Stuck(RUN / "stuck", self.later)
            self._selector.register(self.stuck.fd, selectors.EVENT_READ, self._serve_stuck)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(RUN / "socket"))
        self._listener.listen(1024)
        (RUN / "socket").chmod(0o666)
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def run(self):
        while True:
            try:
                for key, _unused in self._selector.select(self._timers.run(blocking=False)):
                    key.data()
            except Exception:  # One bad request must not take the host's devices away.
                traceback.print_exc()

    def later(self, seconds, action):
        def act():
            action()
            self._publish()

        self._timers.enter(seconds, 0, act)

    def watch(self, pid):
        def exited():
            self._selector.unregister(fd)
            os.close(fd)
            self._watched.remove(pid)
            self._commands.let_go([block for block in self._ledger.blocks if pid in block.keepers], pid)
            self._publish()

        if pid not in self._watched:
            fd = os.pidfd_open(pid)
            self._watched.add(pid)
            self._selector.register(fd, selectors.EVENT_READ, exited)

    def attach(self, fd):
        """Send a descriptor with the reply that is being made."""
        self._attached.append(fd)

    def retry_hung(self):
        hung, self._hung = self._hung, []
        for request in hung:
            self._answer(*request)

    def _publish(self):
        self._sysfs.publish()
        self._anonymous.publish()
        self._generation += 1
        os.pwrite(self._counter, struct.pack("Q", self._generation), 0)

    def _accept(self):
        client, _unused = self._listener.accept()
        self._selector.register(client, selectors.EVENT_READ, lambda: self._receive(client))

    def _receive(self, client):
        self._selector.unregister(client)
        variables, _unused, command = os.fsdecode(b"\0" + client.recv(1 << 16)).partition("\0\0")
        pid, uid, _unused = struct.unpack("iII", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        caller = Caller(pid, uid, dict(entry.partition("=")[::2] for entry in variables.split("\0")))
        name, *args = command.removesuffix("\0").split("\0")
        if name in PROBES and name != "nvml" and "slow" in self._commands.faults:
            self.later(self._commands.faults["slow"], lambda: self._answer(client, caller, name, args))
        else:
            self._answer(client, caller, name, args)

    def _answer(self, client, caller, name, args):
        faults = self._commands.faults if name in PROBES else {}
        if "hang" in faults:
            self._hung.append((client, caller, name, args))
            return
        code, text = (STICK, "") if "stuck" in faults else self._execute(caller, name, args)
        if name not in READ_ONLY:
            self._publish()
        with client, contextlib.suppress(ConnectionError):
            socket.send_fds(client, [os.fsencode(f"{code}\n{text}")], self._attached)
        while self._attached:
            os.close(self._attached.pop())

    def _execute(self, caller, name, args):
        try:
            result = getattr(self._commands, "do_" + name.replace("-", "_"))(caller, *args) or ""
        except Refused as error:
            return error.code, f"{error}\n"
        except (AttributeError, TypeError, ValueError, OSError) as error:
            return Refused.BAD, f"bad request {' '.join([name, *args])}: {error}\n"
        return result if isinstance(result, tuple) else (0, result)

    def _serve_stuck(self):
        self.stuck.serve()
        if self.stuck.waiting and not self._checking:
            self._checking = True
            self._timers.enter(1, 0, self._check_shutdown)

    def _check_shutdown(self):
        """systemd would wait minutes for a stuck process before it came to this daemon."""
        if b"stopping" in subprocess.run(["systemctl", "is-system-running"], capture_output=True, check=False).stdout:
            self._commands.do_reset(None)
        self._checking = bool(self.stuck.waiting)
        if self._checking:
            self._timers.enter(1, 0, self._check_shutdown)
