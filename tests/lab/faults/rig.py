# SPDX-License-Identifier: GPL-3.0-or-later
"""A host with four services and a bystander, the means to disturb a borrow on it, and the verdict afterwards."""

import contextlib
import ctypes
import json
import mmap
import os
import re
import signal
import time
from pathlib import Path

from ..common import wait_until
from . import kit
from .caller import Caller
from .kit import FOLDER

PROFILE = '[{"profile":"nvidia-2","count":8}]'
# Each service spans two devices, so that two leases can need it at once.
DEVICES = {"unit": [0, 1], "container": [2, 3], "process": [4, 5], "command": [6, 7]}
KINDS = tuple(DEVICES)
PORTS = {"unit": 8001, "container": 8002, "process": 8003, "command": 8004, "bystander": 8005}
CONTROL = f"{FOLDER}/ctl"
SECRET = "a-secret-of-the-rig"
# In a finished lease's folder. Anything else there is a leftover.
KEPT = ("receipt.json", "*.status", "job-*.log", "job-*.seen", "job-*.about", "gpu_usage_*.csv", "recorder-*.json")
PATIENCE = 90
# Long enough for a slow machine. Trials do not wait for it: see Rig.skip_idle_time.
IDLE_TIMEOUT = 25


def servers_on(devices):
    """The `servers` option for a pause of these devices."""
    if set(devices).isdisjoint(DEVICES["command"]):
        return None
    return ["auto", {"port": PORTS["command"], "stop": [CONTROL, "stop"], "start": f"{CONTROL} start"}]


def is_module(argv):
    return argv[2:3] == [f"{FOLDER}/call.py"] or argv == ["/usr/bin/python3"]  # Ansible pipes it in


def is_job(argv):
    return argv[:2] == ["simgpu", "hold"]


class Control(ctypes.Structure):
    """Shared with inject.c."""

    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in ("clock_shift", "skipped", "engine_hangs", "stop_lags", "countdown", "crashed", "cuts_power")
        ),
        ("target", ctypes.c_char * 200),
    )


class Rig:
    """Root has system units and docker; any other user has user units and rootless podman."""

    def __init__(self, lab, user="alice"):
        self.lab, self.user = lab, user
        self.engine = "docker" if user == "root" else "podman"
        self.build()

    def build(self):
        self.host = host = self.lab.add(profile=PROFILE)
        kit.install(host)
        self.folder, self.state_dir, self.over_ssh = kit.folder_of(host), None, False
        for name, size in (("control", ctypes.sizeof(Control)), ("trace", 0), ("events", 0)):
            (self.folder / name).write_bytes(bytes(size))
            (self.folder / name).chmod(0o666)
        with open(self.folder / "control", "r+b") as file:
            self.control = Control.from_buffer(mmap.mmap(file.fileno(), 0))
        self.call = Caller(self)
        host.write("/etc/ld.so.preload", f"{FOLDER}/inject.so\n")
        # Nothing starts at boot, so what returns after one was brought back by gpulease.
        host.unit("llm", " ".join(self._command("unit")), self.user, start=False)
        self.image = host.load_image("busybox", self.engine, self.user)
        self._create_container()
        self._write_control_script()
        self.start(PORTS)
        self.reset()

    def rebuild(self):
        self.lab.remove(self.host)
        self.build()

    def _command(self, name):
        memory = ",".join(f"{index}={'40G' if name in DEVICES else '1G'}" for index in DEVICES.get(name, range(8)))
        program = "llama-server" if name in DEVICES else name
        return [f"{FOLDER}/{program}", name, memory, "--port", str(PORTS[name]), "-m", "model"]

    def _create_container(self):
        devices = ["--gpus=all"] if self.engine == "docker" else ["--device=nvidia.com/gpu=all"]
        options = ["--name=llm", "--network=host", f"--volume={FOLDER}:{FOLDER}", *devices]
        self.host.run([self.engine, "create", *options, self.image, *self._command("container")], self.user)

    def _write_control_script(self):
        """Its start does not look whether the server runs, so a second one shows as a second copy."""
        start = f"setsid {' '.join(self._command('command'))} >/dev/null 2>&1 </dev/null & echo $! >/tmp/ctl.pid"
        text = f"#!/bin/sh\ncase $1 in\nstart) {start} ;;\nstop) kill $(cat /tmp/ctl.pid) ;;\nesac\n"
        self.host.write(CONTROL, text, mode=0o755)

    def start(self, names):
        """As their owner would."""
        for name in names:
            if name == "unit":
                self.host.systemctl("start llm", self.user)
            elif name == "container":
                self.host.run([self.engine, "start", "llm"], self.user)
            elif name == "command":
                self.host.ssh([CONTROL, "start"], self.user)
            else:
                self.host.spawn(self._command(name), self.user, env={"HF_TOKEN": SECRET})
        wait_until(lambda: not set(names) & set(self.silent()), PATIENCE, lambda: f"{names}: {self.events()}")

    def reset(self):
        """Begin a trial."""
        ctypes.memset(ctypes.addressof(self.control), 0, ctypes.sizeof(Control))
        for name in ("trace", "events"):
            os.truncate(self.folder / name, 0)
        self.before = {name: self.copies(name) for name in PORTS}
        self.earlier, self.next_skip = set(), 0
        self.earlier = {folder.name for folder in self.new_folders()}

    # Disturbing.

    def crash_at(self, label, occurrence=1):
        self.control.countdown, self.control.target = occurrence, label.encode()

    def kill(self, matches):
        """SIGKILL the host's processes whose command line matches. Says whether there was one."""
        pids = [pid for pid, argv in self.processes().items() if matches(argv)]
        return bool(pids) and self.host.ok(["kill", f"-{signal.SIGKILL}", *pids])

    def skip_idle_time(self):
        """If only daemons that wait are left, move their boot clock past the idle timeout, as a suspend would."""
        if time.monotonic() < self.next_skip:
            return
        self.next_skip = time.monotonic() + 0.3
        with contextlib.suppress(OSError, ValueError, KeyError):
            records = [json.loads((folder / "record.json").read_text()) for folder in self.open_leases()]
            if not records or any(record["closing"] for record in records):
                return
            if all({"loop", "recorder", "hold"} & set(line.split()) for line in self.busy()):
                self.control.skipped += IDLE_TIMEOUT
                self.next_skip += 3

    def use_small_disk(self):
        self.state_dir = "/run/small/gpulease"
        mount = f"mount -t tmpfs -o size=12m,mode=755,uid={self.user} tmpfs /run/small"
        self.host.run(f"mountpoint -q /run/small || {{ mkdir -p /run/small && {mount}; }}")

    def fill_disk(self):
        """Take every free block of the small disk."""
        with contextlib.suppress(OSError), open(self.path("/run/small/filler"), "ab", buffering=0) as file:
            while file.write(bytes(1 << 20)):
                pass

    def free_disk(self):
        self.path("/run/small/filler").unlink(missing_ok=True)

    # Looking.

    def path(self, path):
        return Path(f"/proc/{self.host.pid}/root{path}")

    def trace(self):
        return (self.folder / "trace").read_text().splitlines()

    def events(self):
        return [tuple(line.split()) for line in (self.folder / "events").read_text().splitlines()]

    def life_of(self, name):
        """A stop sends CONT after TERM, which the witness sees only if it has not exited yet."""
        return [event for who, event in self.events() if who == name and event != "CONT"]

    def processes(self):
        found, proc = {}, self.path("/proc")
        for pid in filter(str.isdigit, os.listdir(proc)):
            with contextlib.suppress(OSError), open(f"{proc}/{pid}/cmdline") as file:
                found[int(pid)] = file.read().split("\0")[:-1]
        return {pid: argv for pid, argv in found.items() if argv and pid not in self.call.servers()}

    def copies(self, name):
        return [pid for pid, argv in self.processes().items() if argv == self._command(name)]

    def silent(self):
        urls = [f"127.0.0.1:{port}/health" for port in PORTS.values()]
        codes = self.host.out(["curl", "-s", "--max-time", "20", "-w", "%{http_code}\n", *urls], check=False).split()
        return [name for name, code in zip(PORTS, codes or [""] * len(PORTS)) if not code.endswith("200")]

    def stored(self, pattern):
        """What matches in the account's state folder."""
        home = "/var/lib" if self.user == "root" else f"/home/{self.user}/.local/state"
        while True:
            with contextlib.suppress(FileNotFoundError):  # a folder went while it was read
                return list(self.path(self.state_dir or f"{home}/gpulease").glob(f"*/{pattern}"))

    def new_folders(self):
        """Of this trial's leases."""
        stores = self.stored("leases")
        return [store / name for store in stores for name in sorted(set(os.listdir(store)) - self.earlier)]

    def open_leases(self):
        return [folder for folder in self.new_folders() if (folder / "record.json").exists()]

    def busy(self):
        """The processes of modules, daemons and jobs."""
        marks = ("/code/", f"{FOLDER}/call.py", "gpulease.id=", "/usr/bin/python3 &&")
        return [
            " ".join(argv)
            for argv in self.processes().values()
            if is_job(argv) or is_module(argv) or any(mark in word for mark in marks for word in argv)
        ]

    def leftovers(self):
        # Processes first: by the time an orphaned systemd-run has gone, its unit is there to be seen.
        found = [f"process {line}" for line in self.busy()]
        found += [f"folder {path.name}" for path in (*self.stored("queue"), *self.stored("queue/*/"))]
        for folder in self.new_folders():
            with contextlib.suppress(FileNotFoundError):
                for path in folder.iterdir():
                    if not any(map(path.match, KEPT)) or SECRET.encode() in path.read_bytes():
                        found.append(f"file {path.name}")
        units = ("/run/systemd/transient", "/etc/systemd/system", f"/home/{self.user}/.config/systemd/user")
        for folder in (*map(self.path, units), *self.path("/run/user").glob("*/systemd/transient")):
            found += [f"unit {path.name}" for path in (*folder.glob("gpulease-*"), *folder.glob("*/gpulease-*"))]
        homes = {f"unit {name}" for name in self._server_units()}
        return [item for item in found if item not in homes and not self._has_the_server_as_main(item)]

    def _has_the_server_as_main(self, item):
        """Root moves a restored server back into its login session, and its unit goes on waiting for it."""
        if self.user != "root" or not item.startswith("unit gpulease-server-"):
            return False
        main = self.host.out(["systemctl", "show", "--value", "--property=MainPID", item.split()[1]], check=False)
        return main in map(str, self.copies("process"))

    def _server_units(self):
        """Where the servers that have no unit or container of their own now live."""
        for pid in (*self.copies("process"), *self.copies("command")):
            with contextlib.suppress(OSError):
                yield from re.findall(r"gpulease-server-\w+\.service", self.path(f"/proc/{pid}/cgroup").read_text())

    def await_quiet(self, patience=PATIENCE):
        def quiet():
            self.skip_idle_time()
            return not self.open_leases() and not self.leftovers()

        with contextlib.suppress(TimeoutError):
            wait_until(quiet, patience, interval=0.1)

    def verdict(self, kinds, containers=False, patience=PATIENCE):
        """Wait for the host to finish by itself, and list every broken promise. `kinds` may have been paused."""
        self.await_quiet(patience)
        problems = [f"lost: {name} does not answer" for name in self.silent()]
        if left := self.leftovers():
            # In mid-exec a crashed module's systemd-run has no command line, so the host can look quiet too soon.
            self.await_quiet(patience)
            left = self.leftovers()
        problems += [f"left behind: {item}" for item in left]
        copies = {name: self.copies(name) for name in PORTS}
        for name, pids in copies.items():
            events = [event for who, event in self.events() if who == name]
            if len(pids) > 1 or "doubled" in events:
                problems.append(f"doubled: {name}, {pids}")
            elif name not in kinds and (events or pids != self.before[name]):
                problems.append(f"disturbed: {name}, {events}")
        holders = {holder["pid"] for holder in self.host.run("simgpu state").json()["holders"]}
        problems += [f"left behind: holder {pid}" for pid in holders.difference(*copies.values())]
        if containers:
            names = self.host.out([self.engine, "ps", "--all", "--format={{.Names}}"], self.user).split()
            problems += [f"left behind: container {name}" for name in names if name != "llm"]
        return problems

    def evidence(self):
        """For whoever has to explain a verdict."""
        lines = [f"events: {self.events()}", f"the trace ends: {self.trace()[-12:]}"]
        for record in (folder / "record.json" for folder in self.new_folders()):
            with contextlib.suppress(OSError, ValueError):
                steps = json.loads(record.read_text())["steps"]
                lines.append(f"steps: {[(step['label'], step.get('state'), step.get('error')) for step in steps]}")
        return "\n".join([*lines, self.host.out("journalctl --lines=12 --output=cat", check=False)])
