# SPDX-License-Identifier: GPL-3.0-or-later
"""What a test does with a host."""

import functools
import json
import os
import shlex
import signal
import subprocess
import uuid
from typing import NamedTuple

from .common import LabError, in_cgroup, wait_until
from .direct import run_module
from .machine import Machine
from .plays import module_play

# Gives a command what a login would, without the cost of one.
AS_USER = """
export USER=$0 LOGNAME=$0 HOME=$1 SHELL=/bin/bash LANG=C.UTF-8 PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
run=/run/user/$(id -u)
[ ! -d $run ] || export XDG_RUNTIME_DIR=$run DBUS_SESSION_BUS_ADDRESS=unix:path=$run/bus
umask 022; cd; exec bash -c "$2"
"""
BOX = "localhost/box:latest"
OPEN_NODES = "chmod -R a+rwX /dev/kfd /dev/dri"
# How each tool creates a container, and how it runs a command there.
BOXES = {
    "toolbox": ("toolbox create --image {image} {name}", "toolbox run --container {name}"),
    "distrobox": (
        # The lab's cgroup may have no controllers to limit with.
        "distrobox create --yes --no-entry --additional-flags --pids-limit=0 --image {image} --name {name}",
        "distrobox enter {name} --",
    ),
}


class Result(NamedTuple):
    """A finished command; true when it succeeded."""

    rc: int
    stdout: str
    stderr: str

    def __bool__(self):
        return self.rc == 0

    def json(self):
        return json.loads(self.stdout)


class Process(NamedTuple):
    """A background process, with the pid that it has in its host."""

    host: "Host"
    pid: int
    log: str

    def alive(self):
        return self.host.alive(self.pid)

    def kill(self, name="KILL"):
        self.host.run(f"kill -s {name} {self.pid}")

    def output(self):
        return self.host.read(self.log)


def _shell(command, env=None, cwd=None, prefix=""):
    text = command if isinstance(command, str) else shlex.join(map(str, command))
    exports = "".join(f"export {name}={shlex.quote(str(value))}; " for name, value in (env or {}).items())
    return exports + (f"cd {shlex.quote(str(cwd))} || exit; " if cwd else "") + prefix + text


class Host(Machine):
    """A command is a line for bash, or a list of words. The user is root unless one is named."""

    def home(self, user):
        return "/root" if user == "root" else f"/home/{user}"

    def _finish(self, argv, text, check, stdin, timeout):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(argv, start_new_session=True, **pipes) as process:
            try:
                output = process.communicate(stdin.encode() if isinstance(stdin, str) else stdin, timeout)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        result = Result(process.returncode, *(data.decode(errors="replace") for data in output))
        if check and not result:
            raise LabError(f"on {self.name}, `{text}` exited {result.rc}:\n{result.stdout}{result.stderr}")
        return result

    def run(self, command, user="root", *, check=True, stdin=None, env=None, cwd=None, timeout=120):
        """Run a command with no login session. Works while SSH is cut."""
        text = _shell(command, env, cwd)
        switch = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        argv = self.enter([*switch, "sh", "-c", AS_USER, user, self.home(user), text])
        return self._finish(argv, text, check, stdin, timeout)

    def ok(self, command, user="root"):
        return bool(self.run(command, user, check=False))

    def out(self, command, user="root", **options):
        return self.run(command, user, **options).stdout.strip()

    def ssh_argv(self, user="root"):
        return ["ssh", "-F", str(self.lab.ssh_config), "-l", user, self.name]

    def ssh(self, command, user="root", *, check=True, stdin=None, env=None, cwd=None, timeout=120):
        """Run a command in a login session of its own, over SSH."""
        text = _shell(command, env, cwd)
        return self._finish([*self.ssh_argv(user), text], text, check, stdin, timeout)

    def spawn(self, command, user="root", *, env=None, cwd=None, terminal=False):
        """Start one command as if by hand, over SSH.

        The person then logs out, which leaves it an orphan; with `terminal` their shell and its terminal stay.
        """
        log = f"/var/tmp/spawn-{uuid.uuid4().hex[:8]}.log"
        start = _shell(command, env, cwd, "exec ")
        if not terminal:
            line = f"set -m; ({start}) >{log} 2>&1 </dev/null & echo $!"
            return Process(self, int(self.ssh(line, user).stdout), log)
        line = f"(echo $BASHPID >{log}.pid; {start}) >{log} 2>&1; exit"
        argv = in_cgroup(self.lab.controller, [*self.ssh_argv(user), "-tt", line])
        null = subprocess.DEVNULL
        self.lab.background.append(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=null, stderr=null))
        pid = wait_until(lambda: self.out(f"cat {log}.pid", check=False), what=f"`{command}` to start")
        return Process(self, int(pid), log)

    def alive(self, pid):
        """Whether a process of the host runs. A zombie does not."""
        return self.out(f"ps -o state= -p {pid}", check=False) not in ("", "Z")

    def write(self, path, content, user="root", mode=0o644):
        """Write text or bytes, making the folders. A relative path starts at the user's home."""
        path = shlex.quote(str(path))
        self.run(f'mkdir -p "$(dirname {path})" && cat >{path} && chmod {mode:o} {path}', user, stdin=content)

    def read(self, path, user="root"):
        return self.run(["cat", path], user).stdout

    def exists(self, path, user="root"):
        return self.ok(["test", "-e", path], user)

    def systemctl(self, arguments, user="root", **options):
        """Speak to the system's manager as root, and to the user's own as anyone else."""
        return self.out(f"systemctl {'' if user == 'root' else '--user '}{arguments}", user, **options)

    def unit(self, name, text, user="root", *, start=True, enable=False):
        """Install a unit from its text, or a service from its command line. Returns its full name."""
        name = name if "." in name else f"{name}.service"
        if not text.lstrip().startswith(("[", "#")):
            text = f"[Service]\nType=exec\nExecStart={text}\n[Install]\nWantedBy=default.target\n"
        self.write(f"{'/etc/systemd/system' if user == 'root' else '.config/systemd/user'}/{name}", text, user)
        self.systemctl(f"enable {name}" if enable else "daemon-reload", user)
        if start:
            self.systemctl(f"start {name}", user)
        return name

    def active(self, unit, user="root"):
        return self.systemctl(f"is-active {unit}", user, check=False) == "active"

    def main_pid(self, unit, user="root"):
        return int(self.systemctl(f"show --value --property=MainPID {unit}", user))

    def http(self, url, body=None, timeout=30):
        """GET a URL from inside the host, or POST `body` as JSON. The result is true for a status below 400."""
        post = [] if body is None else ["--json", json.dumps(body)]
        return self.run(["curl", "-sS", "--fail-with-body", "--max-time", timeout, *post, url], check=False)

    def load_image(self, name="busybox", engine="podman", user="root"):
        """Give an engine the image `busybox` or `python`. Returns its full name."""
        name = name.removeprefix("localhost/")
        changes = ["--change", "ENV PATH=/usr/local/bin:/usr/bin", "--change", 'CMD ["/bin/sh"]']
        self.run([engine, "import", *changes, f"/opt/lab/images/{name}.tar", f"localhost/{name}"], user)
        return f"localhost/{name}"

    def open_nodes(self):
        """Open AMD's device nodes to all, also after a reboot, as a udev rule would."""
        self.write("/etc/systemd/system/lab-setup.service.d/open.conf", f"[Service]\nExecStartPost=-{OPEN_NODES}\n")
        self.run(OPEN_NODES, check=False)

    def box(self, tool, name, user="alice"):
        """Create and initialise a container of `toolbox` or `distrobox`. Returns what runs a command in it."""
        if not self.ok(["podman", "image", "exists", BOX], user):
            changes = ["ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin", "LABEL com.github.containers.toolbox=true"]
            self.run(["podman", "import", *(f"--change={one}" for one in changes), "/opt/lab/box/box.tar", BOX], user)
        if tool == "toolbox":
            self.open_nodes()  # it drops the user's groups
        create, enter = (line.format(name=name, image=BOX) for line in BOXES[tool])
        self.run(f"{create} && {enter} true", user)
        return enter

    def cut_ssh(self):
        """Kill every SSH connection, and refuse new ones."""
        self.run("systemctl stop ssh; kill -KILL $(ss -Htnp 'sport = :22' | grep -oP 'pid=\\K\\d+') || true")

    def mend_ssh(self):
        self.run("systemctl reset-failed ssh; systemctl start ssh")

    @functools.cached_property
    def testinfra(self):
        """The host as pytest-testinfra sees it: as root, over SSH."""
        import testinfra

        shared = f"-o ControlPath={self.lab.control_path}"
        return testinfra.get_host(f"ssh://root@{self.name}", ssh_config=str(self.lab.ssh_config), ssh_extra_args=shared)

    def playbook(self, play, vars=None, **options):
        return self.lab.playbook(play, [self], vars, **options)

    def module(self, name, args=None, /, *, user="alice", check=False, diff=False, play=None, **more):
        """Run one module through Ansible, and return its result, failed or not.

        `check` is Ansible's check mode. `args` takes arguments whose names clash; `play` holds options for playbook().
        """
        text = module_play(name if "." in name else f"gpulease.core.{name}", {**(args or {}), **more})
        run = self.playbook(text, user=user, check=check, diff=diff, **(play or {}))
        if not run.results:
            raise LabError(f"{name} did not run:\n{run.output}")
        return run.results[-1]["result"]

    def call(self, name, args=None, /, *, user="alice", check=False, **more):
        """The same without Ansible's controller, so without its packing and the action plugins."""
        return run_module(self, name, {**(args or {}), **more}, user, check)
