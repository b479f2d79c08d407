# SPDX-License-Identifier: GPL-3.0-or-later
"""What an upload adds to a play, beside rsync and tar over the same SSH; and its peak memory for a large file."""

from __future__ import annotations

import argparse
import configparser
import os
import random
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from lab import REPO, Lab
from lab.common import in_cgroup
from lab.plays import ANSIBLE_PLAYBOOK

# The play times its one task, with the packing of the module but without Ansible's start.
TIMED = """
- hosts: all
  gather_facts: false
  tasks:
    - ansible.builtin.set_fact: {began: "{{ now().timestamp() }}"}
    - TASK
    - ansible.builtin.set_fact: {seconds: "{{ now().timestamp() - began | float }}"}
"""
# Stands in for an interpreter, and notes the peak memory of the largest process under it.
MEASURED = """#!/usr/bin/python3
import resource, subprocess, sys
status = subprocess.call([{program!r}, *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open({log!r}, "a"))
sys.exit(status)
"""


def make_project(folder, files, megabytes):
    """A git repository whose files compress to about a half."""
    chance = random.Random(0)
    for number in range(files):
        path = folder / f"package{number // 100}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(chance.randbytes(megabytes * 10**6 // files // 2).hex())
    subprocess.run(["git", "init", "-q", folder], check=True)


def lend_rsync(host):
    """The lab's hosts have none, so this machine's goes there with its libraries. Returns the command."""
    if not shutil.which("rsync"):
        raise SystemExit("This benchmark compares with rsync: install it on this machine.")
    words = subprocess.run(["ldd", shutil.which("rsync")], check=True, capture_output=True, text=True).stdout.split()
    paths = [Path(word) for word in (shutil.which("rsync"), *words) if word.startswith("/")]
    for path in paths:
        host.write(f"/opt/rsync/{path.name}", path.read_bytes(), mode=0o755)
    loader = next(path.name for path in paths if path.name.startswith("ld-"))
    return f"/opt/rsync/{loader} --library-path /opt/rsync /opt/rsync/rsync"


class Bench:
    def __init__(self, lab, folder, compress):
        self.lab, self.folder, self.src = lab, folder, folder / "src"
        self.host = lab.add()
        settings = configparser.ConfigParser()
        settings.read(REPO / "ansible.cfg")
        words = settings["ssh_connection"]["ssh_args"].split() + ["-C"] * compress
        self.env = {"XDG_CACHE_HOME": folder / "cache", "ANSIBLE_SSH_ARGS": " ".join(words)}
        shared = ["-F", str(lab.ssh_config), "-o", f"ControlPath={lab.control_path}", "-l", "alice"]
        self.ssh = shlex.join(["ssh", *words, *shared])  # the very connection that Ansible has open

    def play(self, task, **options):
        """The task's seconds."""
        run = self.host.playbook(TIMED.replace("TASK", task), env=self.env, **options)
        assert run.rc == 0, run
        self.result = run.results[1]["result"]
        return float(run.results[2]["result"]["ansible_facts"]["seconds"])

    def upload(self, name, **options):
        return self.play(f"gpulease.core.gpu_upload: {{src: {self.src}, lease: {name}}}", **options)

    def shell(self, line):
        began = time.monotonic()
        subprocess.run(in_cgroup(self.lab.controller, ["bash", "-o", "pipefail", "-c", line]), check=True)
        return time.monotonic() - began

    def first(self, number):
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        ping = self.play("ansible.builtin.ping:")
        os.sync()
        unpack = f"mkdir tar{number} && tar -xC tar{number}"
        peer = self.shell(f"tar -cC {self.src} --exclude=.git . | {self.ssh} {self.host.name} '{unpack}'")
        os.sync()
        return self.upload(f"first{number}"), peer, ping

    def edited(self, number, rsync):
        with open(self.src / "package0/file0.py", "a") as file:
            file.write(f"# {number}\n")
        ping = self.play("ansible.builtin.ping:")
        options = f"-e {shlex.quote(self.ssh)} --rsync-path={shlex.quote(rsync)} --exclude=.git"
        peer = self.shell(f"rsync -a {options} {self.src}/ {self.host.name}:tar0/")
        return self.upload("first0"), peer, ping

    def fixed_cost(self):
        """Of a call that finds nothing to do: packing, shipping and compiling the module."""
        return self.play("gpulease.core.gpu_upload: {state: absent, lease: none}")

    def memory(self, megabytes):
        """The peaks on the controller and on the host, in MB."""
        self.src = self.folder / f"large{megabytes}"
        self.src.mkdir()
        with open(self.src / "weights", "wb") as file:
            file.writelines(number.to_bytes(4, "big") * 250000 for number in range(megabytes))
        self.host.write("/tmp/python", MEASURED.format(program="/usr/bin/python3", log="/tmp/peaks"), mode=0o755)
        here, log = self.folder / "ansible-playbook", self.folder / "peaks"
        here.write_text(MEASURED.format(program=str(ANSIBLE_PLAYBOOK), log=str(log)))
        here.chmod(0o755)
        self.upload(self.src.name, interpreter="/tmp/python", ansible_playbook=here)
        peaks = log.read_text().split()[-1], max(self.host.out("cat /tmp/peaks; rm /tmp/peaks").split(), key=int)
        return [int(kibibytes) * 1024 / 1e6 for kibibytes in peaks]


def report(what, peer, rounds):
    ours, theirs, ping = map(statistics.median, zip(*rounds))
    print(f"{what}: {ours:.2f} s; {peer}: {theirs:.2f} s; a ping: {ping:.2f} s")
    print(f"  less the ping, {(ours - ping) / theirs:.2f} times {peer} (target: 1.5)", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--first-runs", type=int, default=2)
    parser.add_argument("--large", type=int, nargs="*", default=[100, 1000], help="sizes of one file, in MB")
    parser.add_argument("--compress", action="store_true", help="add -C to the SSH options, as Ansible's default has")
    args = parser.parse_args()
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        bench = Bench(lab, Path(folder), args.compress)
        rsync = lend_rsync(bench.host)
        make_project(bench.src, 10000, 200)
        report("a first upload", "tar | ssh", [bench.first(number) for number in range(args.first_runs)])
        bench.edited("warm", rsync)
        report("one edited file", "rsync -a", [bench.edited(number, rsync) for number in range(args.runs)])
        assert bench.result["sent_files"] == 1, bench.result
        print(f"  a call that has nothing to do: {statistics.median(bench.fixed_cost() for _run in range(3)):.2f} s")
        for megabytes in args.large:
            here, there = bench.memory(megabytes)
            print(
                f"peak memory for a file of {megabytes} MB: {here:.0f} MB on the controller, {there:.0f} MB on the host"
            )


if __name__ == "__main__":
    main()
