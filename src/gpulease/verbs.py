# SPDX-License-Identifier: GPL-3.0-or-later
"""The verbs. A new one needs only its entry here: its flags come from its playbook's argument spec."""

from __future__ import annotations

from typing import NamedTuple


class Shortcut(NamedTuple):
    """A flag that stands for `--FLAG VALUE`."""

    name: str
    flag: str
    value: str | bool
    help: str


class Verb(NamedTuple):
    name: str
    playbook: str
    does: str
    examples: tuple[str, ...]
    common: str  # the flags that its help page puts first
    after_host: str = ""  # the flag that words after the host stand for
    shortcuts: tuple[Shortcut, ...] = ()
    more: str = ""
    ends_with_job: bool = False  # whether the job's exit code is the command's

    @property
    def usage(self) -> str:
        words = {"": "", "command": "", "paths": " [PATH...]"}.get(self.after_host, f" [{self.after_host.upper()}]")
        return f"gpulease {self.name} HOST{words} [FLAGS]{' -- COMMAND...' if self.after_host == 'command' else ''}"


_ALL = (
    Verb(
        "run",
        "train",
        "Upload your code, free the GPU, run a job, give the GPU back and fetch the results",
        (
            "gpulease run gpu1.example.org --need 60GiB --setup 'uv sync' --fetch out -- uv run train.py",
            "gpulease run gpu1.example.org -f job.yml --env LR=3e-4 --secret-env HF_TOKEN --detach",
            "gpulease run gpu1.example.org --window 22:00-07:00 --notify https://ntfy.example.org/t -d -- ./train.sh",
        ),
        "need setup fetch detach env secret-env name image devices max-time upload queue at window resumable notify",
        after_host="command",
        shortcuts=(
            Shortcut("detach", "wait", False, "Return once the job has started, or waits. The same as --no-wait."),
        ),
        more="In a git repository other than your home folder, it uploads the current folder unless you say "
        "--no-upload. No shell runs the command. After Ctrl-C the job goes on.",
        ends_with_job=True,
    ),
    Verb(
        "ps",
        "status",
        "Show the GPUs, who is using them, the queue and recent runs",
        ("gpulease ps gpu1.example.org", "gpulease ps gpu1.example.org,gpu2.example.org --json"),
        "json devices",
    ),
    Verb(
        "logs",
        "logs",
        "Show or save a run's log",
        ("gpulease logs gpu1.example.org --lines 50", "gpulease logs gpu1.example.org 3f9a --dest monday.log"),
        "run name lines dest",
        after_host="run",
        more="RUN is an id or a name, as `gpulease ps` lists them. To follow one live, use `gpulease attach`.",
    ),
    Verb(
        "attach",
        "attach",
        "Follow a run to its end and fetch its results, or say how it ended",
        ("gpulease attach gpu1.example.org", "gpulease attach gpu1.example.org 3f9a --no-fetch"),
        "run name fetch fetch-dest",
        after_host="run",
        more="RUN is an id or a name, as `gpulease ps` lists them. It never starts a run.",
        ends_with_job=True,
    ),
    Verb(
        "stop",
        "restore",
        "Stop your jobs, holds and waiting runs, and bring back what was paused",
        (
            "gpulease stop gpu1.example.org",
            "gpulease stop gpu1.example.org 3f9a",
            "gpulease stop gpu1.example.org sweep-3 --remove-work",
        ),
        "name run remove-work",
        after_host="name",
        more="NAME can also be a run's id. Without either, it ends everything that your account has on the host.",
    ),
    Verb(
        "yield",
        "yield",
        "Give the GPU back for a time, and then go on with your resumable runs",
        ("gpulease yield gpu1.example.org --for 2h", "gpulease yield gpu1.example.org --for 0"),
        "for name run",
        after_host="name",
        more="NAME can also be a run's id. With --for 0, the runs go on now.",
    ),
    Verb(
        "fetch",
        "fetch",
        "Bring a run's results back",
        ("gpulease fetch gpu1.example.org", "gpulease fetch gpu1.example.org out 'logs/*.txt' --dest results"),
        "paths dest name run",
        after_host="paths",
    ),
    Verb(
        "pause",
        "pause",
        "Free the GPU for work by hand, for a time",
        ("gpulease pause gpu1.example.org --need 40GiB --ttl 3h",),
        "need ttl devices",
        more="Run it again for more time. `gpulease stop HOST pause` ends it early.",
    ),
    Verb(
        "hold",
        "hold",
        "Keep GPU memory for your next run",
        ("gpulease hold gpu1.example.org --size 60GiB --ttl 2h", "gpulease hold gpu1.example.org --release"),
        "size keep-free ttl devices release",
        shortcuts=(Shortcut("release", "state", "released", "Let go of the memory."),),
    ),
    Verb(
        "clear",
        "clear",
        "End stale processes that hold GPU memory",
        ("gpulease clear gpu1.example.org --check", "gpulease clear gpu1.example.org --devices 0 --need 70GiB"),
        "devices need scope targets protect",
        more="That cannot be undone. With --check it only says what it would end.",
    ),
    Verb(
        "report",
        "monitor",
        "Write an HTML report of GPU usage",
        (
            "gpulease report gpu1.example.org",
            "gpulease report trainers -i hosts.yml --start",
            "gpulease report trainers -i hosts.yml --stop",
        ),
        "start stop runs output",
        shortcuts=(
            Shortcut("start", "state", "started", "Start recording, whatever runs on the hosts."),
            Shortcut("stop", "state", "stopped", "Stop that recording, and report on it."),
        ),
        more="Every run records its usage. Without --start or --stop, this reports on the latest recording.",
    ),
)
VERBS = {verb.name: verb for verb in _ALL}
# What the playbooks and other tools call them.
SYNONYMS = {
    **{verb.playbook: verb.name for verb in _ALL},
    **dict.fromkeys(("ls", "list", "info", "queue"), "ps"),
    **dict.fromkeys(("kill", "cancel", "down", "release", "resume"), "stop"),
    **dict.fromkeys(("preempt", "suspend"), "yield"),
    **dict.fromkeys(("submit", "launch", "start", "exec"), "run"),
    **dict.fromkeys(("follow", "tail", "wait"), "attach"),
    **dict.fromkeys(("pull", "get", "download"), "fetch"),
}
