# SPDX-License-Identifier: GPL-3.0-or-later
"""Real ansible-playbook runs against this machine. They pause nothing, and signal only what they started."""

import json
import os
import subprocess
import textwrap

import pytest
from lab import REPO, wait_until
from lab.plays import ANSIBLE_PLAYBOOK, DEPRECATION, TARGET_PYTHON, packing_once


class Run:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def __repr__(self):
        return self.output

    @property
    def rc(self):
        return self.process.wait(300)

    @property
    def output(self):
        return (self.folder / "output").read_text(errors="replace")

    @property
    def results(self):
        events = map(json.loads, (self.folder / "events").read_text().splitlines())
        return [event["result"] for event in events if "result" in event]

    @property
    def failure(self):
        return [result for result in self.results if result.get("failed")][-1]


class Player:
    """Call it with a playbook's path or name, or with the YAML of a list of tasks."""

    def __init__(self, folder):
        self.folder, self.state_dir, self.runs = folder, folder / "state", []

    def __call__(self, playbook, variables=None, *args, hosts="localhost,", background=False):
        folder = self.folder / f"run-{len(self.runs)}"
        folder.mkdir()
        if "\n" in str(playbook):
            defaults = {"group/gpulease.core.gpu": {"state_dir": str(self.state_dir), "devices": "cpu"}}
            head = f"- hosts: all\n  gather_facts: false\n  module_defaults: {json.dumps(defaults)}\n  tasks:\n"
            (self.folder / "play.yml").write_text(head + textwrap.indent(textwrap.dedent(playbook), "    "))
            playbook = self.folder / "play.yml"
        settings = {
            f"{role}_state_dir": str(self.state_dir) for role in ("train", "borrow", "status", "restore", "yield")
        }
        # A need that is always met: nothing of this machine's is ever paused.
        settings.update(train_devices="cpu", borrow_devices="cpu", train_need="1MiB", borrow_need="1MiB")
        settings.update(ansible_python_interpreter=TARGET_PYTHON, folder=str(self.folder), **(variables or {}))
        (folder / "vars.json").write_text(json.dumps(settings))
        env = {
            **os.environ,
            "ANSIBLE_CONFIG": str(REPO / "ansible.cfg"),
            "ANSIBLE_CALLBACK_PLUGINS": str(REPO / "tests/lab/callback"),
            "GPULEASE_LAB_EVENTS": str(folder / "events"),
            "ANSIBLE_NOCOLOR": "1",
            "LC_ALL": "C.UTF-8",
        }
        argv = [ANSIBLE_PLAYBOOK, "-i", hosts, "-c", "local", "-e", f"@{folder}/vars.json", playbook, *args]
        with open(folder / "output", "ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            run = Run(subprocess.Popen(argv, cwd=REPO, env=env, start_new_session=True, **streams), folder)
        self.runs.append(run)
        if not background:
            run.process.wait(300)
        return run

    def records(self):
        return list(self.state_dir.glob("*/leases/*/record.json"))

    def receipts(self):
        """By lease name, once every lease has ended."""
        wait_until(lambda: not self.records(), 60, lambda: f"the end of {self.records()}")
        paths = sorted(self.state_dir.glob("*/leases/*/receipt.json"), key=lambda path: path.stat().st_mtime)
        return {receipt["name"]: receipt for receipt in (json.loads(path.read_text()) for path in paths)}


@pytest.fixture(scope="session", autouse=True)
def _pack_once():
    with packing_once():
        yield


@pytest.fixture
def play(tmp_path):
    player = Player(tmp_path)
    yield player
    for run in player.runs:
        run.process.kill()
    if player.records() or list(player.state_dir.glob("*/queue")):
        player("gpulease.core.restore")
    assert not [run for run in player.runs if DEPRECATION.search(run.output)]
