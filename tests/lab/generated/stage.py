# SPDX-License-Identifier: GPL-3.0-or-later
"""A host that serves one generated borrow after another, and what can be seen of it without asking the product."""

import contextlib
import glob
import os
import shutil
from pathlib import Path

from ..common import HERE, LabError, call, locked, wait_until
from ..faults import kit

# One host has both kinds, so that any borrow can run on any host.
DEVICES = {"nvidia-1": 0, "strix-halo": 1}
TOOLS, WORK = "/home/generated", "/home/generated/work"
UIDS = {"root": 0, "alice": 1000, "bob": 1001, "carol": 1002}
# How long logind keeps a user's manager after their last logout. Its default of 10 s would be most of a borrow.
LOGOUT_DELAY = 0.5
INTERPRETERS = ("python", "sh", "bash")


def within(seconds, condition, interval=0.1):
    """Whether the condition came true in that time."""
    with contextlib.suppress(TimeoutError):
        return bool(wait_until(condition, seconds, interval=interval))
    return False


def _find(folder, *patterns):
    """Unlike Path.glob, this passes over a folder that goes meanwhile."""
    return [Path(path) for pattern in patterns for path in glob.glob(f"{folder}/{pattern}")]


class Stage:
    def __init__(self, lab):
        self.lab, self.host = lab, None

    def prepare(self):
        if self.host:
            return
        self.host = host = self.lab.add(profile="+".join(DEVICES))
        self.images, self.managers, self.engines = set(), set(), set()
        tools = self.lab.folder / "generated"
        with locked(self.lab.folder / "generated.lock"):
            if not tools.exists():
                tools.mkdir()
                kit.compile_witness(tools)
                shutil.copy(HERE / "generated" / "manager.py", tools)
        shutil.copytree(tools, self.file(TOOLS))
        call("chmod", "-R", "a+rX", self.file(TOOLS))
        host.write("/etc/systemd/logind.conf.d/soon.conf", f"[Login]\nUserStopDelaySec={LOGOUT_DELAY}\n")
        host.open_nodes()
        host.run("systemctl restart systemd-logind")
        self._new_work_folder()

    def _new_work_folder(self):
        call("rm", "-rf", self.file(WORK))
        call("mkdir", "-m", "777", self.file(WORK))

    def discard(self):
        if self.host:
            self.lab.remove(self.host)
        self.host = None

    def sweep(self):
        """Take away what a borrow set up. If anything stays, the next borrow gets a new host."""
        try:
            self._sweep()
            clean = within(
                5,
                lambda: not self.ledger()["holders"] and not self.host.out("ss -Hltn 'sport != :22 and sport < :9000'"),
            )
        except (LabError, TimeoutError):
            clean = False
        if not clean or self.records():
            self.discard()

    def _sweep(self):
        host = self.host
        for user in self.managers:
            folder = "/etc/systemd/system" if user == "root" else ".config/systemd/user"
            manager = "systemctl" + " --user" * (user != "root")
            units = "'gen-*' 'gpulease-*'"
            line = f"{manager} stop {units}; rm -f {folder}/gen-* {folder}/*.wants/gen-*; {manager} reset-failed"
            host.run(f"{line}; {manager} daemon-reload", user, check=False)
        for engine, user in self.engines:
            remove = (
                "podman rm --all --force --time 0" if engine == "podman" else "docker ps -aq | xargs -r docker rm -f"
            )
            host.ssh(remove, user)
        for scope in _find(host.cgroup / "user.slice", "*/session-*.scope", "*/*/tmux-*.scope", "*/*/*/tmux-*.scope"):
            with contextlib.suppress(OSError):
                (scope / "cgroup.kill").write_text("1")
        wait_until(lambda: not self.has_manager("bob"), 20, "bob's manager to end")
        self.managers, self.engines = set(), set()
        self._new_work_folder()

    def image(self, name, engine, user):
        self.engines.add((engine, user))
        key = (name, engine, user if engine == "podman" else None)
        if key not in self.images:
            self.host.load_image(name, engine, user)
            self.images.add(key)
        return f"localhost/{name}"

    # Looking.

    def file(self, path):
        """A path under /home, as this machine sees it."""
        return self.host.folder / "plain" / path.lstrip("/")

    def path(self, path):
        return Path(f"/proc/{self.host.pid}/root{path}")

    def ledger(self):
        return self.host.run("/usr/local/bin/simgpu state").json()

    def records(self):
        stores = ("var/lib/gpulease", "home/*/.local/state/gpulease")
        return _find(self.path("/"), *(f"{store}/*/leases/*/record.json" for store in stores))

    def processes(self):
        """Each one's parent and command line, by pid."""
        found, proc = {}, self.path("/proc")
        for pid in filter(str.isdigit, os.listdir(proc)):
            with contextlib.suppress(OSError, IndexError):
                parent = int((proc / pid / "stat").read_text().rpartition(")")[2].split()[1])
                if argv := (proc / pid / "cmdline").read_text(errors="replace").split("\0")[:-1]:
                    found[int(pid)] = (parent, argv)
        return found

    def copies(self, program, word=None):
        """The pids of a program or script that was given that word. One that another has forked is no copy."""

        def matches(argv):
            names = [os.path.basename(one) for one in argv[:2]]
            return program in names[: 1 + names[0].startswith(INTERPRETERS)] and (word is None or word in argv)

        found = {pid: parent for pid, (parent, argv) in self.processes().items() if matches(argv)}
        return sorted(pid for pid, parent in found.items() if parent not in found)

    def has_manager(self, user):
        return (self.host.cgroup / f"user.slice/user-{UIDS[user]}.slice/user@{UIDS[user]}.service").exists()

    def await_logout(self, user):
        """Until logind has acted on the user's last logout, or has had the time to and keeps their manager."""
        within(LOGOUT_DELAY + 1.5, lambda: not self.has_manager(user))
