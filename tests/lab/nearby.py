# SPDX-License-Identifier: GPL-3.0-or-later
"""Hosts that are all this machine, each with a folder of its own and a stand-in for ssh that a test can disturb."""

import json
import re

# Runs the command here. Before that it notes it, and runs the host's script `login`, as a real login would.
SSH = """\
#!/bin/sh
cd "$(dirname "$0")"
for command; do :; done
printf '%s\\n' "$command" >> commands
. ./login
exec sh -c "$command"
"""
PLAYBOOKS = ("train", "borrow", "monitor", "status", "restore")


class Nearby:
    """`play` is the fixture of tests/local."""

    def __init__(self, play, *names):
        self._play, self.folder = play, play.folder
        hosts = {}
        for name in names:
            ssh = self.folder / name / "ssh"
            ssh.parent.mkdir()
            ssh.write_text(SSH)
            ssh.chmod(0o755)
            self.at_login(name, "")
            hosts[name] = {"ansible_connection": "ssh", "ansible_ssh_executable": str(ssh)}
        # Nothing may land in the account's real home, nor be copied by the real scp.
        shared = {"ansible_control_path_dir": str(self.folder / "control"), "ansible_ssh_transfer_method": "piped"}
        shared["ansible_remote_tmp"] = str(self.folder / "tmp")
        self._inventory = self.folder / "inventory.json"
        self._inventory.write_text(json.dumps({"all": {"hosts": hosts, "vars": shared}}))
        self._names = names

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for run in self._play.runs:
            run.process.kill()
        for name in self._names:
            self.at_login(name, "")
        if self.leased():
            self.run("gpulease.core.restore")

    def at_login(self, name, script):
        """Shell lines that run in the host's folder before each `$command`. `exit 255` is a failed connection."""
        draft = self.folder / name / "login.new"
        draft.write_text(script + "\n")
        draft.rename(draft.with_name("login"))

    def run(self, playbook, variables=None, *args, **options):
        """`playbook` is a name, a list of tasks as YAML, or a play as a mapping."""
        if isinstance(playbook, dict):
            path = self.folder / "nearby.yml"
            path.write_text(json.dumps([{"hosts": "all", "gather_facts": False, **playbook}]))
            playbook = path
        own = {f"{name}_state_dir": "{{ folder }}/{{ inventory_hostname }}/state" for name in PLAYBOOKS}
        variables = {**own, "gpulease_hosts": "all", **(variables or {})}
        return self._play(playbook, variables, *args, hosts=str(self._inventory), **options)

    def commands(self, name):
        return (self.folder / name / "commands").read_text().splitlines()

    def leased(self):
        """The hosts with an open lease. A recorder has one too."""
        return [name for name in self._names if list(self.folder.glob(f"{name}/state/*/leases/*/record.json"))]

    def untouched(self):
        return not list(self.folder.glob("*/state"))


def shown(run, name):
    """The lines of that host's job."""
    return re.findall(rf"^\[{name}\] (.*)$", run.output, re.MULTILINE)


def failures(run):
    """The last failed result of each host."""
    events = map(json.loads, (run.folder / "events").read_text().splitlines())
    return {event["host"]: event["result"] for event in events if event.get("result", {}).get("failed")}
