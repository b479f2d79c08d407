# SPDX-License-Identifier: GPL-3.0-or-later
"""Real ansible-playbook runs, which a test can watch, interrupt and kill."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from . import bytecode
from .common import HERE, REPO, children, in_cgroup, wait_until

# `make versions` sets these two.
ANSIBLE_PLAYBOOK = Path(
    os.environ.get("GPULEASE_ANSIBLE_PLAYBOOK") or Path(sys.executable).with_name("ansible-playbook")
)
# For plays against this machine.
TARGET_PYTHON = os.environ.get("GPULEASE_TARGET_PYTHON") or sys.executable
# ansible-core 2.16.20 warns about the task with which it checks a role's arguments, which is its own.
DEPRECATION = re.compile(r"DEPRECATION WARNING\]: (?!Using a mapping for `action`)")


@contextlib.contextmanager
def packing_once():
    """Let plays share the modules that Ansible packs, and the code that those compile. Never for a benchmark."""
    from unittest import mock  # it is slow to import, and every lab's switch imports this file

    hook = str(bytecode.for_this_machine(ANSIBLE_PLAYBOOK.with_name("python"), TARGET_PYTHON))
    with tempfile.TemporaryDirectory(prefix="gpulease-packed-") as folder, mock.patch.dict(os.environ):
        if not os.environ.get("GPULEASE_ANSIBLE_PLAYBOOK"):  # 2.16 has no lock that two plays could share
            os.environ["GPULEASE_LAB_PACKED"] = os.environ.get("GPULEASE_LAB_PACK_IN", folder)  # the whole suite's
        os.environ["GPULEASE_LAB_HOOK"] = hook
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), hook]))
        yield


def shortcuts(packed=True):
    """What `packing_once` has set, for a play whose environment is made from nothing."""
    names = {"PYTHONPATH": "GPULEASE_LAB_HOOK", **({"GPULEASE_LAB_PACKED": "GPULEASE_LAB_PACKED"} if packed else {})}
    return {name: os.environ[source] for name, source in names.items() if source in os.environ}


def _literal(value):
    """YAML in which no string is a template."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(str(key))}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_literal, value)) + "]"
    text = json.dumps(value, default=str, ensure_ascii=False)
    return f"!unsafe {text}" if any(mark in text for mark in ("{{", "{%", "{#")) and text[0] == '"' else text


def module_play(name, args):
    return f"- hosts: all\n  gather_facts: false\n  tasks:\n    - {name}: {_literal(args)}\n"


class Play:
    """One run, in a process group of its own. `play` is a path from the repository's root, a name, or YAML text."""

    def __init__(
        self,
        lab,
        play,
        inventory,
        vars=None,
        *,
        check=False,
        diff=False,
        args=(),
        env=None,
        cwd=REPO,
        ansible_playbook=ANSIBLE_PLAYBOOK,
    ):
        self.folder = Path(tempfile.mkdtemp(prefix="play-", dir=lab.folder))
        if "\n" in str(play):
            (self.folder / "play.yml").write_text(textwrap.dedent(play))
            play = self.folder / "play.yml"
        (self.folder / "inventory.json").write_text(json.dumps(inventory))
        (self.folder / "vars.json").write_text(json.dumps(vars or {}, default=str))
        argv = [ansible_playbook, "-i", self.folder / "inventory.json", "-e", f"@{self.folder}/vars.json", play]
        argv += ["--check"] * check + ["--diff"] * diff + list(args)
        # Molecule's own settings must not reach the play under test.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
        settings = {
            "ANSIBLE_CONFIG": REPO / "ansible.cfg",
            "ANSIBLE_CALLBACK_PLUGINS": HERE / "callback",
            "ANSIBLE_LOCAL_TEMP": self.folder / "tmp",
            "ANSIBLE_NOCOLOR": "1",
            "GPULEASE_LAB_EVENTS": self.folder / "events",
            "PYTHONUNBUFFERED": "1",
            "LC_ALL": "C.UTF-8",
            **(env or {}),
        }
        (self.folder / "events").touch()
        with open(self.folder / "output", "ab") as output:
            self.process = subprocess.Popen(
                in_cgroup(lab.controller, argv),
                cwd=cwd,
                env={**inherited, **{name: str(value) for name, value in settings.items()}},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        lab.background.append(self.process)

    def __repr__(self):
        return f"<play rc={self.rc}>\n{self.output}"

    @property
    def rc(self):
        """The exit status, or None while it runs."""
        return self.process.poll()

    @property
    def output(self):
        """Standard output and error so far."""
        return (self.folder / "output").read_text(errors="replace")

    def _events(self):
        return [json.loads(line) for line in (self.folder / "events").read_text().split("\n")[:-1]]

    @property
    def results(self):
        """Every finished task so far, as {"host", "task", "action", "result"}."""
        return [event for event in self._events() if "result" in event]

    @property
    def stats(self):
        """What the play published with set_stats."""
        return next((event["stats"] for event in self._events() if "stats" in event), {})

    def wait(self, timeout=300):
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise TimeoutError(f"the play still ran after {timeout} s:\n{self.output}") from None
        return self

    def wait_for(self, text, timeout=120):
        """Wait until the output holds the text; fail at once if the play ends without it."""
        wait_until(lambda: self.rc is not None or text in self.output, timeout, lambda: f"{text!r} in {self!r}")
        if text not in self.output:
            raise AssertionError(f"the play ended without {text!r}: {self!r}")
        return self

    def signal(self, number):
        """Signal the process group, as a terminal does. Workers with a session of their own are not in it."""
        os.killpg(self.process.pid, number)
        return self

    def interrupt(self):
        """Press Ctrl-C."""
        return self.signal(signal.SIGINT)

    def kill(self, workers=True):
        """SIGKILL the controller and, unless told not to, all that descends from it."""
        if self.rc is not None:
            return self
        family = [self.process.pid]
        if workers:
            for pid in family:
                # Stopped first, so that none forks behind the walk.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
                family += children(pid)
        for pid in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        return self
