# SPDX-License-Identifier: GPL-3.0-or-later
"""A lab: hosts on one bridge, in a network namespace that leads nowhere else."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import uuid

from . import build, bytecode
from .common import (
    HERE,
    KEY,
    LABS,
    ROOT,
    LabError,
    call,
    cgroup_root,
    locked,
    remove_cgroup,
    start_time,
    unavailable,
    wait_until,
)
from .host import Host
from .machine import GATEWAY
from .plays import Play
from .scenario import lab_name

SSH_CONFIG = """\
Host *
  ProxyCommand nsenter --net=/proc/{switch}/ns/net {root}/usr/bin/busybox nc %h %p
  IdentityFile {key}
  IdentitiesOnly yes
  BatchMode yes
  KexAlgorithms curve25519-sha256
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel ERROR
"""
# Forwarding is on only so that a packet for the outside is refused at once: there is no route for it.
NETWORK = f"""
ip link set lo up && ip link add br0 address 02:00:00:00:00:01 type bridge && ip address add {GATEWAY}/24 dev br0 &&
ip link set br0 up && echo 1 >/proc/sys/net/ipv4/ip_forward && exec "$@"
"""


def _checked(name):
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,29}", name):
        raise LabError(f"{name!r} is not a name: use up to 30 lower-case letters, digits, dots and dashes")
    return name


class Lab:
    """`with Lab() as lab:` makes a new one, which ends with this process at the latest. Lab(name) names any."""

    def __init__(self, name=None):
        if unavailable():
            raise LabError(unavailable())
        self.name = _checked(name or f"{os.getpid()}-{uuid.uuid4().hex[:6]}")
        self.folder = LABS / self.name
        self.cgroup = cgroup_root() / f"gpulease-lab-{self.name}"
        self.controller = self.cgroup / "controller"
        self.ssh_config = self.folder / "ssh_config"
        self.control_path = self.folder / "ssh" / "%r@%n"
        self.background = []
        self._hosts = {}

    def __enter__(self):
        return self.up(os.getpid())

    def __exit__(self, *_):
        self.down()

    @classmethod
    def all(cls):
        return [cls(path.parent.name) for path in sorted(LABS.glob("*/switch.json"))]

    @property
    def switch(self):
        """The process that holds the lab's network namespace, or None while the lab is down."""
        try:
            pid, started = json.loads((self.folder / "switch.json").read_text())
        except FileNotFoundError:
            return None
        return pid if start_time(pid) == started else None

    def up(self, owner=None):
        """Make the network, unless it is there. The lab goes down when the process `owner` ends."""
        if self.switch:
            return self
        build.build((build.root, build.tools))
        for lab in self.all():
            if not lab.switch:
                lab.down()
        LABS.mkdir(mode=0o700, exist_ok=True)
        (self.folder / "ssh").mkdir(parents=True, exist_ok=True)
        watch = [sys.executable, "-m", "lab", "--lab", self.name, "watch", str(owner or 0)]
        with open(self.folder / "switch.log", "w") as log:
            subprocess.run(
                ["setsid", "--fork", "unshare", "--net", "sh", "-c", NETWORK, "sh", *watch],
                cwd=HERE.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                check=True,
            )
        wait_until(lambda: self.switch, 60, lambda: f"the network: {(self.folder / 'switch.log').read_text()}", 0.02)
        self._publish()
        return self

    def watch(self, owner):
        """Be the switch: hold the namespace, and clean up after an owner that did not."""
        with contextlib.suppress(ProcessLookupError):
            ended = [os.pidfd_open(owner)] if owner else []
            (self.folder / "switch.new").write_text(json.dumps([os.getpid(), start_time(os.getpid())]))
            (self.folder / "switch.new").rename(self.folder / "switch.json")
            select.select(ended, [], [])
        self.down()

    def down(self):
        switch = self.switch
        remove_cgroup(self.cgroup)
        for process in self.background:
            process.kill()
            process.communicate()
        self.background.clear()
        for host in self.hosts.values():
            host.logout()
        if switch not in (None, os.getpid()):
            os.kill(switch, signal.SIGKILL)
        call("rm", "-rf", "--one-file-system", self.folder)

    def enter(self, argv):
        """A command line that runs argv on this machine, in the lab's network: hosts answer at their addresses."""
        if not self.switch:
            raise LabError(f"the lab {self.name} is down")
        return ["nsenter", f"--net=/proc/{self.switch}/ns/net", *map(str, argv)]

    @property
    def hosts(self):
        """The hosts by name, oldest first."""
        names = [path.parent.name for path in self.folder.glob("hosts/*/spec.json")]
        hosts = [self._hosts.get(name) or Host(self, name) for name in names]
        self._hosts = {host.name: host for host in sorted(hosts, key=lambda host: host.spec["number"])}
        return self._hosts

    def _create(self, name=None, profile=None, *, read_only=False, shared=(), pod=False):
        (sim_build,) = build.build((build.sim,))
        under_test = "GPULEASE_LAB_PACKED" in os.environ or lab_name()
        hook = bytecode.for_hosts() if under_test else None
        with locked(self.folder / "lock"):
            taken = self.hosts
            number = min(set(range(2, 255)) - {host.spec["number"] for host in taken.values()})
            name = _checked(name or next(f"gpu{n}" for n in range(1, 255) if f"gpu{n}" not in taken))
            if name in taken:
                raise LabError(f"the lab {self.name} has a host {name} already")
            spec = {
                "number": number,
                "address": f"{GATEWAY.rpartition('.')[0]}.{number}",
                "profile": profile,
                "read_only": read_only,
                "pod": pod,
                "bytecode_hook": hook,
                "shared": [shared] if isinstance(shared, str) else list(shared),
                "sim_build": sim_build and str(sim_build),
            }
            (self.folder / "hosts" / name).mkdir(parents=True)
            (self.folder / "hosts" / name / "spec.json").write_text(json.dumps(spec))
            host = self.hosts[name]
            host.make_disk()
            self._publish()
        return host

    def add_all(self, specs):
        """Boot several hosts side by side. Each spec holds the arguments of add()."""
        hosts = [self._create(**spec) for spec in specs]
        try:
            for host in hosts:
                host.power_on()
            for host in hosts:
                host.wait_booted()
        except BaseException:
            for host in hosts:
                self.remove(host)
            raise
        return hosts

    def add(self, name=None, profile=None, **options):
        """Boot a new host: `read_only`, a `pod`, or with folders `shared` with the hosts that list them too."""
        return self.add_all([{"name": name, "profile": profile, **options}])[0]

    def remove(self, host):
        host.power_cut()
        with locked(self.folder / "lock"):
            call("rm", "-rf", "--one-file-system", host.folder)
            self._publish()

    def _publish(self):
        hosts = self.hosts.values()
        names = "".join(f"{host.address} {host.name}\n" for host in hosts)
        # Rewritten in place, because running hosts have this very file mounted.
        with open(os.open(self.folder / "etc-hosts", os.O_WRONLY | os.O_CREAT), "w") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(f"127.0.0.1 localhost\n::1 localhost\n{names}")
            file.truncate()
        entries = "".join(f"Host {host.name}\n  HostName {host.address}\n" for host in hosts)
        for name, text in (
            ("ssh_config", entries + SSH_CONFIG.format(switch=self.switch, root=ROOT, key=KEY)),
            ("inventory.json", json.dumps(self.inventory())),
        ):
            (self.folder / "new").write_text(text)
            (self.folder / "new").rename(self.folder / name)

    def inventory(self, hosts=None, user="alice", interpreter="/usr/bin/python3"):
        """An inventory, to be saved as JSON. With interpreter=None, Ansible discovers one."""
        settings = {
            "ansible_user": user,
            "ansible_ssh_common_args": f"-F {self.ssh_config} -o ControlPath={self.control_path}",
            **({"ansible_python_interpreter": str(interpreter)} if interpreter else {}),
        }
        hosts = self.hosts.values() if hosts is None else [hosts] if isinstance(hosts, Host) else hosts
        return {"all": {"hosts": {host.name: settings for host in hosts}}}

    def playbook(
        self,
        play,
        hosts=None,
        vars=None,
        *,
        user="alice",
        interpreter="/usr/bin/python3",
        host_vars=None,
        background=False,
        timeout=300,
        **options,
    ):
        """Run a playbook on the hosts (by default all), and return its Play, whatever its exit status."""
        inventory = self.inventory(hosts, user, interpreter)
        members = inventory["all"]["hosts"]
        for name, values in (host_vars or {}).items():
            members[name] = {**members[name], **values}
        run = Play(self, play, inventory, vars, **options)
        return run if background else run.wait(timeout)
