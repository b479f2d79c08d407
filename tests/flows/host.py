# SPDX-License-Identifier: GPL-3.0-or-later
"""What a test does on its host: call flows, start servers and holders, and look at the files. See README.md."""

import json
import os
import pty
import signal
import subprocess
import urllib.error
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

import lab

from . import driver, namespaces
from .calls import RunningCall

GIB = 1 << 30
SERVERS = lab.REPO / "tests/lab/servers"
# A job that runs until the test calls `host.end_job()`. The file `runs` has a line for each start.
JOB = ["sh", "-c", "echo ran >>runs; until [ -s go ]; do sleep 0.02; done; echo bye; exit $(cat go)"]


def wait_until(condition, what=None):
    return lab.wait_until(condition, what=what, interval=0.01)


def alive(pid):
    """Whether any thread of it runs."""
    for path in _threads(pid):
        with suppress(OSError):
            if path.read_bytes().rpartition(b") ")[2][:1] not in b"ZX":
                return True
    return False


def _threads(pid):
    try:
        return [Path(f"/proc/{pid}/task/{name}/stat") for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1])


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not alive(pid), f"the end of pid {pid}")


def pids_with(*words):
    """The live processes that have all of these among their arguments."""
    found = []
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with suppress(OSError):
            arguments = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            if set(words) <= set(arguments):
                found.append(pid)
    return found


class Host:
    folder = Path("/run/home")  # the home and the working folder, in memory
    state_dir = folder / "state"

    def __init__(self, profile, simulator):
        self._profile, self._simulator = profile, simulator

    def boot(self):
        """In the test's own process, once that is in its namespaces."""
        self.folder.mkdir()
        os.chdir(self.folder)
        os.umask(0o022)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # if the tests run under nohup, a clear would spare every holder
        os.environ.clear()
        os.environ.update(
            HOME=str(self.folder),
            PATH=f"{driver.PROGRAMS}:{SERVERS}:{namespaces.SYSTEM_PATH}",
            LD_LIBRARY_PATH=str(driver.LIBRARIES),
            LC_ALL="C.UTF-8",
        )
        driver.start(self._profile, self._simulator)
        namespaces.drop_privileges()

    # Flows

    def start(self, flow, *, check=False, **options):
        return RunningCall(flow, {"state_dir": str(self.state_dir), **options}, check)

    def call(self, flow, **options):
        result = self.start(flow, **options).result()
        assert not result["failed"], f"{flow} failed with {result['reason']}: {result['msg']}"
        return result

    def failure(self, flow, **options):
        result = self.start(flow, **options).result()
        assert result["failed"], f"{flow} did not fail: {result['summary']}"
        return result

    def start_job(self, **options):
        """Returns once JOB has begun."""
        before = self.job_starts()
        result = self.call("process", command=JOB, state="started", **options)
        wait_until(lambda: self.job_starts() > before, "the job's start")
        return result

    def job_starts(self):
        path = self.folder / "runs"
        return len(path.read_text().split()) if path.exists() else 0

    def end_job(self, exit_code=0):
        (self.folder / "go").write_text(str(exit_code))

    # The files of docs/formats.md

    def lease_folder(self, name="default"):
        """Of the latest lease with this name."""
        folders = [path for path in self.state_dir.glob("*/leases/*") if path.stem == name]
        return max(folders, key=lambda path: ((path / "record.json").exists(), path.stat().st_mtime_ns))

    def open_leases(self):
        return sorted(path.parent.stem for path in self.state_dir.glob("*/leases/*/record.json"))

    def record(self, name="default"):
        """None if no such lease is open."""

        def read():
            with suppress(ValueError, FileNotFoundError):  # a read can overlap two saves, or the lease's end
                if name not in self.open_leases():
                    return [None]
                return [json.loads((self.lease_folder(name) / "record.json").read_text())]

        return wait_until(read, f"a whole record of {name}")[0]

    def steps(self, name="default"):
        return (self.record(name) or {"steps": []})["steps"]

    def receipt(self, name="default"):
        """Waits for the lease to end."""
        wait_until(lambda: name not in self.open_leases(), lambda: f"the end of {self.record(name)}")
        return json.loads((self.lease_folder(name) / "receipt.json").read_text())

    def edit(self, name, file, change):
        """`change` alters the lease's record.json or receipt.json, as a dict. No call may be writing it."""
        path = self.lease_folder(name) / file
        document = json.loads(path.read_text())
        change(document)
        draft = self.folder / "draft.json"
        draft.write_text(json.dumps(document))
        draft.chmod(0o600)
        draft.rename(path)

    def daemon(self, name="default", kind="keeper"):
        """The pid of the lease's keeper, or of its one `job`, `hold` or `recorder`. Waits until that runs."""

        def running():
            for path in self.lease_folder(name).glob(f"{kind}*.lock"):
                with suppress(ValueError, KeyError, FileNotFoundError):  # it is about to write its identity
                    _boot, pid, _start = json.loads(path.read_text())["identity"]
                    if alive(pid):
                        return pid
            return None

        return wait_until(running, f"the {kind} of {name}")

    def kill_keeper(self, name="default"):
        """With no systemd, only the next changing call or the end of a job starts it again."""
        kill(self.daemon(name))

    # Other people's processes

    def run(self, command):
        return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def spawn(self, command, *, terminal=False, **env):
        """Start a command by hand, and return its pid. It is an orphan in its own session, or has a terminal."""
        env = {**os.environ, **{name: str(value) for name, value in env.items()}}
        if terminal:
            pid, _master = pty.fork()
            if pid == 0:
                os.execve("/bin/sh", ["sh", "-c", f"exec {command}"], env)
            return pid
        detached = 'setsid sh -c "exec $0" </dev/null >>output.log 2>&1 & echo $!'
        return int(subprocess.check_output(["sh", "-c", detached, command], env=env))

    def holder(self, holding, *, under="{}", terminal=False):
        """`simgpu hold`, once all is held: its pid, or a list with its workers'. `under` is a command around it."""
        path = self.folder / f"{uuid.uuid4().hex}.pid"
        self.spawn(under.format(f"simgpu hold --pid-file {path} {holding}"), terminal=terminal)
        wait_until(path.exists, f"simgpu hold {holding}")
        pids = [int(pid) for pid in path.read_text().split()]
        return pids if len(pids) > 1 else pids[0]

    def server(self, memory="0=30G", port=8000, command="vllm serve m", **env):
        """A stand-in from tests/lab/servers, started by hand, once it answers."""
        server = Server(port, self.folder)
        settings = {"STANDIN_FAULT_FILE": server.fault_file, "STANDIN_LOG": server.log, "SIMGPU_MEMORY": memory or ""}
        self.spawn(f"{command} --port {port}", PYTHONPATH=lab.REPO / "tests/lab/sim", **settings, **env)
        wait_until(server.listening, f"{command} to listen")
        return server

    def ledger(self):
        return json.loads(self.run("simgpu state"))

    def held(self, device=0):
        """In GiB, by the simulator's own count."""
        return self.ledger()["devices"][device]["held_bytes"] / GIB


class Server:
    """Whichever process serves this port: after a restore it is another."""

    def __init__(self, port, folder):
        self.port = port
        self.fault_file = folder / f"{port}.fault"
        self.log = folder / f"{port}.requests"

    def pids(self):
        return pids_with("--port", str(self.port))

    def ask(self, path, body=None):
        """The status and the text. The status is None if nothing answers."""
        data = None if body is None else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", data, timeout=60) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""
        except OSError:
            return None, ""

    def listening(self):
        rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
        return any(row[1].endswith(f":{self.port:04X}") and row[3] == "0A" for row in rows)

    def healthy(self):
        return self.ask("/health")[0] == 200

    def fault(self, name):
        """One of tests/lab/servers/README.md, or None. It holds from now on, also through a restart."""
        self.fault_file.write_text(name or "")
