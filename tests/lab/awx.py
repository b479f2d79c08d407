# SPDX-License-Identifier: GPL-3.0-or-later
"""Jobs run the way AWX runs them: a copy of the project goes through `ansible-runner transmit` to a worker."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from .common import REPO, wait_until
from .plays import ANSIBLE_PLAYBOOK, shortcuts

RUNNER = Path(sys.executable).with_name("ansible-runner")
SURVEY = json.loads((REPO / "awx/survey.json").read_text())["spec"]


def copy_project(folder):
    """What a clone holds, the link included."""
    return shutil.copytree(REPO, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))


def answers(**given):
    """What the survey's form sends: every question, with its default where nothing was typed."""
    return {**{question["variable"]: question["default"] for question in SURVEY}, **given}


class Job:
    """`wrap` can change the worker's command line."""

    def __init__(self, folder, playbook, inventory, variables, wrap=list):
        self.folder, source = folder, folder / "source"
        copy_project(source / "project")
        # AWX marks every answer as text that is no template.
        lines = [f"{name}: !unsafe {json.dumps(value)}\n" for name, value in variables.items()]
        env = {
            "PATH": f"{ANSIBLE_PLAYBOOK.parent}:{os.environ['PATH']}",
            "ANSIBLE_LOCAL_TEMP": str(folder / "tmp"),
            "ANSIBLE_NOCOLOR": "1",
        }
        files = {
            "inventory/hosts.json": json.dumps(inventory),
            "answers.yml": "".join(lines) or "{}",
            "env/cmdline": "-e @../answers.yml",
            "env/envvars": json.dumps(env),
        }
        for name, text in files.items():
            (source / name).parent.mkdir(exist_ok=True)
            (source / name).write_text(text)
        # Neither Molecule's settings nor pytest's path to the collection may reach the job.
        own = {name: value for name, value in os.environ.items() if not name.startswith(("ANSIBLE_", "PYTHONPATH"))}
        own.update(shortcuts(), LC_ALL="C.UTF-8")
        with open(folder / "sent", "w+b") as sent, open(folder / "stream", "wb") as stream:
            subprocess.run([RUNNER, "transmit", source, "--playbook", playbook], stdout=sent, env=own, check=True)
            sent.seek(0)
            argv = wrap([RUNNER, "worker", "--private-data-dir", folder / "worker"])
            self.process = subprocess.Popen(argv, stdin=sent, stdout=stream, env=own, start_new_session=True)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.cancel()

    def __repr__(self):
        return f"<job {self.status}>\n{self.output}"

    @property
    def events(self):
        """All that AWX would have received so far."""
        lines = (self.folder / "stream").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    @property
    def output(self):
        return "\n".join(event["stdout"] for event in self.events if event.get("stdout"))

    @property
    def status(self):
        return next((event["status"] for event in reversed(self.events) if "status" in event), None)

    @property
    def artifacts(self):
        ends = [event["event_data"] for event in self.events if event.get("event") == "playbook_on_stats"]
        return ends[0]["artifact_data"] if ends else None

    def wait_for(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.output, 120, lambda: f"{text!r} in {self}")
        assert text in self.output, self
        return self

    def wait(self):
        self.process.wait(300)
        return self

    def cancel(self):
        """The worker gets SIGINT, and answers it by killing the playbook."""
        self.process.send_signal(signal.SIGINT)
        return self.wait()
