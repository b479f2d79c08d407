# SPDX-License-Identifier: GPL-3.0-or-later
"""The story's private folder and all that it starts: programs, modules and plays. And how that is removed again."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import REPO, Fault, program, require
from .product._system import processes

# What torch may need of the caller's variables. Those that choose devices are set from the chosen one.
FOR_TORCH = re.compile(
    r"PATH|HOME|PYTHON(PATH|HOME|USERBASE|NOUSERSITE)|LD_(LIBRARY_PATH|PRELOAD)|TOOLCHAIN_HOME"
    r"|(CUDA|HIP|HSA|ROCM|ROCBLAS|ASCEND|PYTORCH)_(?!\w*VISIBLE_DEVICES|DEVICE_ORDER)\w+"
)
# Leads a session, and leaves its child behind in it, as a killed job does. Under nohup, SIGHUP would stay ignored.
ABANDON = """
import signal, subprocess, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with open(sys.argv[1], "ab") as log:
    print(subprocess.Popen(sys.argv[2:], stdout=log, stderr=log).pid)
"""
# A first import of torch from a cold disk is slow, and so is a driver that is not kept loaded.
START_SECONDS = 150


class Output:
    """A running process, and what it has written."""

    def __init__(self, stage, path, running):
        self.stage, self.path, self.running = stage, path, running

    @property
    def text(self):
        return self.path.read_text(errors="replace")

    @property
    def tail(self):
        return "\n".join(line[:400] for line in self.text.strip().split("\n")[-25:])

    def event(self, name):
        """Wait until the program says this, and return its facts. Fails as soon as it never can."""

        def said():
            running = self.running()
            found = re.search(rf'{program.MARK} (\{{"event": "{name}".*\}})\n', self.text)
            require(found or running, f"It ended before it said {name!r}:\n{self.tail}")
            return found

        return json.loads(self.stage.wait(said, lambda: f"It did not say {name!r}:\n{self.tail}", START_SECONDS)[1])


class Program:
    """A copy of program.py. Nothing else on the machine has its name, so a pause or a clear can be kept to it."""

    def __init__(self, stage, role, *numbers):
        self.stage, self.name = stage, f"{role}-{os.urandom(8).hex()}.py"
        self.path = stage.programs / self.name
        self.path.write_bytes(Path(program.__file__).read_bytes())
        self.path.chmod(0o644)
        self.arguments = [str(word) for word in (self.path, role, stage.vendor, stage.lifetime, *numbers)]
        self.tell("run")

    def tell(self, word):
        self.path.with_suffix(f".{word}").touch()

    def abandon(self):
        """Start it with no launcher and no terminal. Returns its pid and its output."""
        log = self.stage.folder / f"{self.name}.log"
        argv = [sys.executable, "-c", ABANDON, log, sys.executable, *self.arguments]
        started = self.stage.run(argv, env={**self.stage.torch_env, **self.stage.visible})
        require(started.stdout, f"{self.name} did not start: {started.stderr}")
        identity = processes.identify(int(started.stdout))
        return int(started.stdout), Output(self.stage, log, lambda: bool(identity and processes.alive(identity)))


class Play(Output):
    """train.yml against this machine."""

    def __init__(self, stage, variables):
        folder = Path(tempfile.mkdtemp(prefix="play-", dir=stage.folder))
        variables = {f"train_{name}": value for name, value in variables.items()}
        (folder / "vars.json").write_text(json.dumps({**variables, "ansible_python_interpreter": sys.executable}))
        argv = [sys.executable, "-m", "ansible.cli.playbook", "-i", "localhost,", "-c", "local", REPO / "train.yml"]
        with open(folder / "output", "ab") as output:
            self.process = subprocess.Popen(
                [*argv, "-e", f"@{folder}/vars.json"], stdout=output, stderr=output, **stage.settings()
            )
        super().__init__(stage, folder / "output", lambda: self.process.poll() is None)

    def succeed(self):
        self.stage.wait(lambda: not self.running(), lambda: f"train.yml did not end:\n{self.tail}", START_SECONDS)
        require(not self.process.returncode, f"train.yml failed:\n{self.tail}")

    def kill(self):
        """The controller and all that descends from it, as when a laptop dies."""
        if not self.running():
            return
        family = [processes.identify(self.process.pid)]
        for member in filter(None, family):
            processes.send(member, signal.SIGSTOP)  # so that none forks behind the walk
            family += [child.identity() for child in processes.table().values() if child.ppid == member.pid]
        for member in filter(None, family):
            processes.send(member, signal.SIGKILL)
        self.process.wait()


class Stage:
    def __init__(self, seconds):
        self.deadline, self.lifetime = time.monotonic() + seconds, int(seconds) + 60
        self.folder = Path(tempfile.mkdtemp(prefix="gpulease-hardware-")).resolve()
        self.state, self.site, self.programs = (self.folder / name for name in ("state", "site", "programs"))
        self.programs.mkdir()
        self.programs.chmod(0o755)  # a container may run as anyone
        collection = self.folder / "collections/ansible_collections/gpulease/core"
        collection.parent.mkdir(parents=True)
        collection.symlink_to(REPO)
        self.torch_env = {name: value for name, value in os.environ.items() if FOR_TORCH.fullmatch(name)}
        if paths := self.torch_env.get("PYTHONPATH"):  # the programs run in another folder
            self.torch_env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        self.vendor, self.visible, self.plays = None, {}, []

    def settings(self):
        """For a child. In a session of its own, it is left to `tidy` when Ctrl-C comes."""
        path = [self.site, self.folder / "collections", self.torch_env.get("PYTHONPATH")]
        env = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
        env.update(
            PYTHONPATH=os.pathsep.join(map(str, filter(None, path))),
            PYTHONUNBUFFERED="1",
            LC_ALL="C.UTF-8",
            ANSIBLE_CONFIG=str(REPO / "ansible.cfg"),
            ANSIBLE_COLLECTIONS_PATH=str(self.folder / "collections"),
            ANSIBLE_HOME=str(self.folder / "ansible"),
            ANSIBLE_REMOTE_TMP=str(self.folder / "ansible/remote"),
            ANSIBLE_NOCOLOR="1",
        )
        return {"env": env, "cwd": self.programs, "start_new_session": True, "stdin": subprocess.DEVNULL}

    def left(self):
        seconds = self.deadline - time.monotonic()
        require(seconds > 0, "The time is up. On a slow machine, raise --minutes.")
        return seconds

    def wait(self, condition, complaint, seconds=30):
        deadline = time.monotonic() + min(seconds, self.left())
        while True:
            late = time.monotonic() > deadline
            if value := condition():
                return value
            if late:
                raise Fault(complaint() if callable(complaint) else complaint)
            time.sleep(0.1)

    def run(self, argv, **options):
        argv, seconds = list(map(str, argv)), min(START_SECONDS, self.left())
        options = {**self.settings(), "capture_output": True, "text": True, "errors": "replace", **options}
        try:
            return subprocess.run(argv, check=False, timeout=seconds, **options)
        except subprocess.TimeoutExpired:
            raise Fault(f"{' '.join(argv[:3])[:200]} did not end within {seconds:.0f}s.") from None

    def attempt(self, module, *, check=False, **options):
        """A module's result, failed or not. It runs with no controller, and always on our own state folder."""
        options = {**options, "state_dir": str(self.state), "_ansible_check_mode": check}
        argv = [sys.executable, "-m", f"ansible_collections.gpulease.core.plugins.modules.{module}"]
        done = self.run(argv, stdin=None, input=json.dumps({"ANSIBLE_MODULE_ARGS": options}))
        require(done.stdout.strip().endswith("}"), f"{module} gave no result: {done.stderr[-2000:]}")
        return json.loads(done.stdout.strip().rpartition("\n")[2])

    def call(self, module, **options):
        result = self.attempt(module, **options)
        require(not result.get("failed"), f"{module} failed with {result.get('reason')}: {result.get('msg')}")
        return result

    def train(self, **variables):
        limits = {"max_time": self.lifetime, "grace": "5s", "state_dir": str(self.state)}
        self.plays.append(Play(self, {**limits, **variables}))
        return self.plays[-1]

    def records(self, name="record.json"):
        found = []
        for path in self.state.glob(f"*/leases/*/{name}"):
            with contextlib.suppress(OSError, ValueError):  # its lease has just ended
                found.append(json.loads(path.read_text()))
        return found

    def tidy(self, keep=()):
        """End all that was started, but for the leases in `keep`."""
        for play in self.plays:
            play.kill()
        try:
            for record in self.records():
                if record["name"] not in keep:
                    # The paused server is ours, and nobody wants it back.
                    paused = [step["label"] for step in record["steps"] if step["kind"] == "process"]
                    options = {"lease": record["name"], "token": record["id"], "state": "released"}
                    if self.attempt("gpu_lease", forget=paused, **options).get("failed"):
                        self.call("gpu_lease", **options)  # the keeper has got there first
        finally:
            for flag in self.programs.glob("*.run"):
                flag.unlink()
            for identity in self._running(self.programs):
                processes.send(identity, signal.SIGKILL)
        self.wait(lambda: not self._running(self.programs), "One of the story's programs outlived SIGKILL.")

    def remove(self):
        self.tidy()
        self.wait(lambda: not self._running(self.state), "One of the lease's daemons is still running.")
        shutil.rmtree(self.folder)

    def _running(self, folder):
        """Our Pythons that run a file from this folder."""

        def runs_it(pid):
            words = processes.argv(pid)
            interpreters = {os.path.realpath(word) for word in words[:1]}
            ours = os.path.realpath(sys.executable) in interpreters and processes.uid(pid) == os.geteuid()
            return ours and any(f"{folder}/" in word for word in words[1:])

        return [process.identity() for process in processes.table().values() if runs_it(process.pid)]
