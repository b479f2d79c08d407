# SPDX-License-Identifier: GPL-3.0-or-later
"""Holders of simulated memory, started in the ways that people and CI runners start them."""

import uuid

import pytest
from lab import wait_until


class Bench:
    """A host, and what a test has started on it."""

    def __init__(self, host):
        self.host, self.pids, self.cleanups = host, [], []

    def start(self, how, holding, *args, program="simgpu"):
        """Has `how` launch `simgpu hold`, and returns the pids of the holder and its workers once all is held."""
        path = f"/tmp/{uuid.uuid4().hex}.pid"
        how(f"{program} hold {holding} --pid-file {path} {' '.join(args)}")
        pids = [int(pid) for pid in wait_until(lambda: self.host.out(f"cat {path}", check=False)).split()]
        self.pids += pids
        return pids if len(pids) > 1 else pids[0]

    def orphan(self, holding, user="alice", under="{}", program="simgpu"):
        """`under` is a command line around it; that is orphaned with it."""

        def launch(line):
            self.pids.append(
                int(self.host.out(f"setsid {under.format(line)} >/dev/null 2>&1 </dev/null & echo $!", user))
            )

        return self.start(launch, holding, program=program)

    def in_terminal(self, holding, user="alice", under="{}"):
        return self.start(
            lambda line: self.pids.append(self.host.spawn(under.format(line), user, terminal=True).pid), holding
        )

    def in_service(self, name, holding, user="alice", under="{}", options=""):
        scope = "--system" if user == "root" else "--user"
        self.cleanups.append((f"systemctl {scope} kill -s KILL {name}; systemctl {scope} stop {name}", user))
        run = f"systemd-run {scope} --collect --unit={name} {options} "
        return self.start(lambda line: self.host.run(run + under.format(line), user), holding)

    def container(self, engine, user, name, holding, options=""):
        """Returns the host's pid of its holder."""
        before = self.listed()
        self.run_container(engine, user, name, options, f"simgpu hold {holding}")
        return wait_until(lambda: self.listed() - before).pop()

    def run_container(self, engine, user, name, options, command):
        if not self.host.ok(f"{engine} image inspect localhost/busybox", user):
            self.host.load_image("busybox", engine, user)
        self.cleanups.append((f"{engine} kill {name}; {engine} rm -f {name}", user))
        self.host.run(f"{engine} run -d --network none --name {name} {options} localhost/busybox {command}", user)

    def listed(self):
        return {holder["pid"] for holder in self.host.run("simgpu state").json()["holders"] if holder["pid"]}

    def running(self, pid):
        """Whether any thread of it runs."""
        return bool(set(self.host.out(f"ps -L -o state= -p {pid}", check=False).split()) - {"Z"})

    def clear(self, **args):
        return (self.host.module if "play" in args else self.host.call)("gpu_vram_clear", **args)

    def reset(self):
        for command, user in self.cleanups:
            self.host.run(command, user, check=False)
        self.host.run(f"kill -KILL {' '.join(map(str, [*self.pids, *self.listed()]))}", check=False)
        wait_until(lambda: self.host.ok("simgpu reset") and not self.listed())


@pytest.fixture
def gpus(host):
    """The scenario's host, with eight NVIDIA GPUs, idle again after each test."""
    bench = Bench(host)
    yield bench
    bench.reset()


@pytest.fixture
def other(fresh):
    """other(profile) gives a new host with those devices."""
    return lambda profile: Bench(fresh(profile))


@pytest.fixture
def reasons():
    return lambda entries: {entry["pid"]: entry["reason"] for entry in entries}
