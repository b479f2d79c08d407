# SPDX-License-Identifier: GPL-3.0-or-later
"""The installed command against this machine. It pauses nothing, and signals only what it started."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest
from lab import command, wait_until
from lab.common import children, start_time
from lab.plays import TARGET_PYTHON

ODD = [
    *("{{ 1 + 1 }}", "{% raw %}", "{# x #}", "#jinja2:x", "{{", "'", '"', "\\", "$HOME `id`", "a\nb\n\n", " \t\r"),
    *("", "-x", "--", "--help", "1.10", "0x1F", "010", "1e3", "1:30", "no", "True", "null", "~", "é😀\u2028\x85\x1b"),
    *("[1,2]", '["a"]', '{"a":1}', "{'a': 1}", "a: b", "- a", "*a", "!vault", "a,b", "a=b"),
]
SECRET = '{"key":"hunter2 {{ x }}"}\n'
WITNESS = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ), os.getcwd()], open(os.environ['TO'], 'w'))"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return command.install(tmp_path_factory.mktemp("installed"))


class Desk:
    """Call it with a command line. `folder` is the current folder."""

    def __init__(self, program, top):
        self.program, self.top, self.folder, self.state = program, top, top / "here", top / "state"
        self.env = command.environment(top / "home")
        self.folder.mkdir()

    def __call__(self, line, *job, env=None, **options):
        verb, *words = shlex.split(line)
        words += ["--state-dir", self.state, "--python", TARGET_PYTHON]
        # A need that is always met: nothing of this machine's is ever paused.
        words += ["--devices=cpu", "--need=1MiB", "--", *job] if verb == "run" else []
        env = {**self.env, **(env or {})}
        return command.Run([self.program, verb, *words], self.top, cwd=self.folder, env=env, **options)

    def leases(self):
        return list(self.state.glob("*/leases/*/record.json"))

    def leftovers(self):
        return list(Path(self.env["TMPDIR"]).glob("gpulease-*"))


@pytest.fixture
def desk(program, tmp_path):
    desk = Desk(program, tmp_path)
    yield desk
    if desk.leases():
        assert desk("stop localhost").rc == 0
    assert not desk.leftovers()


def test_arguments_reach_the_job_byte_for_byte_whatever_lies_around(desk):
    (desk.folder / "ansible.cfg").write_text("this is no configuration")
    (desk.folder / "yaml.py").write_text("raise SystemExit('the current folder was imported')")
    galaxy = desk.top / "home/.ansible/collections/ansible_collections/gpulease/core/playbooks"
    galaxy.mkdir(parents=True)
    (galaxy / "train.yml").write_text("this is another copy")
    (desk.folder / "up/[1,2]").mkdir(parents=True)
    (desk.folder / "up/[1,2]/file").touch()
    (desk.folder / "job.yml").write_text(f'name: odd\nenv: {{TO: "{{{{ top }}}}/seen"}}\ntop: {desk.top}')
    env = {f"V{number}": value for number, value in enumerate(ODD)}
    flags = shlex.join(word for name, value in env.items() for word in ("--env", f"{name}={value}"))
    line = f"run localhost -f job.yml --upload up --chdir [1,2] --secret-env TOKEN {flags}"
    reader, writer = os.pipe2(os.O_NONBLOCK)
    outside = {"TOKEN": SECRET, "LC_ALL": "xx_XX.ISO-8859-1", "ANSIBLE_STDOUT_CALLBACK": "minimal"}
    run = desk(line, TARGET_PYTHON, "-c", WITNESS, *ODD, env=outside, stdin=reader)
    assert run.rc == 0, run
    arguments, variables, folder = json.loads((desk.top / "seen").read_text())
    assert arguments == ODD and {name: variables[name] for name in env} == env
    assert variables["TOKEN"] == SECRET and folder.endswith("/odd/[1,2]")
    assert not run.out and "hunter2" not in run.err and "WARNING" not in run.err and not os.get_blocking(reader)
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize(
    ("flags", "job", "status", "reason"),
    [
        ("--max-time 1s", ["sleep", "600"], 124, "job_failed"),
        ("--max-time soon", ["true"], 125, "bad_argument"),
        ("", ["no-such-program"], 127, "command_missing"),
    ],
)
def test_the_exit_status_tells_the_endings_apart(desk, flags, job, status, reason):
    run = desk(f"run localhost --result-file new/result.json {flags}", *job)
    assert run.rc == status, run
    assert json.loads((desk.folder / "new/result.json").read_text())["localhost"]["reason"] == reason


def test_with_an_inventory_the_users_own_settings_and_collections_apply(desk):
    plugin = desk.folder / "mine/ansible_collections/site/tools/plugins/filter/kinds.py"
    plugin.parent.mkdir(parents=True)
    plugin.write_text("class FilterModule:\n    def filters(self):\n        return {'kind': lambda _: 'local'}\n")
    (desk.folder / "ansible.cfg").write_text("[defaults]\ncollections_path = mine\nstdout_callback = minimal\n")
    (desk.folder / "hosts").write_text(
        "[gpu]\na\nb\n[gpu:vars]\nansible_connection={{ 1 | site.tools.kind }}\n[none]\n"
    )
    run = desk("ps gpu -i hosts --json --devices cpu")
    assert run.rc == 0 and not run.err, run
    assert {host: len(status["devices"]) for host, status in json.loads(run.out).items()} == {"a": 1, "b": 1}
    for pattern in ("none", "gpus"):
        run = desk(f"ps {pattern} -i hosts")
        assert run.rc == 125 and pattern in run.err and run.err.strip().count("\n") == 0, run


@pytest.mark.parametrize(("number", "status"), [(signal.SIGHUP, 129), (signal.SIGKILL, -9)])
def test_a_signal_ends_ansible_but_not_the_job_and_leaves_no_secret_in_sight(desk, number, status):
    (desk.folder / "job.yml").write_text("secret_env: {OTHER: hunter2}")
    job = ("sh", "-c", "echo started; exec sleep 600")
    hangup = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, the command would rightly ignore it
    run = desk("run localhost -f job.yml --secret-env TOKEN", *job, env={"TOKEN": SECRET})
    signal.signal(signal.SIGHUP, hangup)
    run.wait_for("started")
    ours, (ansible,) = run.process.pid, children(run.process.pid)
    assert all(b"hunter2" not in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in (ours, ansible))
    (scratch,) = desk.leftovers()
    assert scratch.stat().st_mode & 0o077 == 0
    run.process.send_signal(number)
    assert run.rc == status, run
    wait_until(lambda: not start_time(ansible), what=run.__repr__)
    assert not desk.leftovers()

    # Its hint is a line that works.
    assert desk.leases()
    hint = shlex.split(run.err[run.err.index("gpulease stop") :].splitlines()[0])
    assert "train" in hint
    stop = command.Run([desk.program, *hint[1:]], desk.top, cwd=desk.folder, env=desk.env)
    assert stop.rc == 0, stop
    wait_until(lambda: not desk.leases())
