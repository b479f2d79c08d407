# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether the CI job that started a process still runs. Pure.

A runner marks a job's processes with variables. The mark says whose they are, and the live processes say whether the
job goes on: one step can start a server for the next, which then has no parent either.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from .lineage import REAPERS, SHELLS, Job, Process, Table, line_of

# They run jobs without carrying their marks. GitHub's runner starts one worker for each job.
RUNNERS = ("Runner.Worker", "java")
_UNITS = r"(actions\.runner\..*|((ci|gha|github|gitlab)[-_]runner|buildkite-agent|jenkins)([-@].*)?)\.service"
_JENKINS_AGENT = r"\b(agent|slave|remoting|jenkins)\.[jw]ar\b"
_MARKS = (("github", "RUNNER_TRACKING_ID"), ("gitlab", "CI_JOB_ID"), ("buildkite", "BUILDKITE_JOB_ID"))


def job_of(env: Mapping[str, str]) -> Job | None:
    """GitHub's and Jenkins's users overwrite the mark to keep a process beyond its job. It then has no id."""
    if "GITHUB_ACTIONS" in env and not env.get("RUNNER_TRACKING_ID", "").startswith("github_"):
        return Job("github", None)
    if "JENKINS_URL" in env:
        cookie = env.get("JENKINS_NODE_COOKIE", env.get("JENKINS_SERVER_COOKIE", ""))  # a restore drops both
        kept = not all(re.search(r"\d", value) for value in (cookie, env.get("BUILD_ID", "1")))
        build = None if kept else env.get("BUILD_TAG") or env.get("BUILD_ID")
        return Job("jenkins", build, f"{env.get('NODE_NAME')}#{env.get('EXECUTOR_NUMBER')}")
    return next((Job(system, env[name] or None) for system, name in _MARKS if name in env), None)


def opts_out(env: Mapping[str, str]) -> bool:
    """Whether someone overwrote the mark. One that is merely absent, as in a job's container, says nothing."""
    cookies = [env[name] for name in ("JENKINS_NODE_COOKIE", "BUILD_ID") if name in env and "JENKINS_URL" in env]
    job = job_of(env)
    overwritten = any(name in env for _system, name in _MARKS) or not all(re.search(r"\d", one) for one in cookies)
    return bool(job and job.id is None and overwritten)


def is_involved(line: list[Process]) -> bool:
    return bool(job_in(line) or re.fullmatch(_UNITS, own_part(line)[-1].unit or ""))


def job_in(line: list[Process]) -> Job | None:
    """Retitling a process wipes the variables that /proc shows, so its launchers are asked too."""
    return next((member.job for member in line if member.job), None)


def own_part(line: list[Process]) -> list[Process]:
    """The line without the first process of a container, which inherits what a job leaves there."""
    return line[:1] + [member for member in line[1:] if member.pid != 1 and not member.called(REAPERS)]


def runs(line: list[Process], table: Table, callers: frozenset[int]) -> bool | None:
    """Whether the job that started this line goes on. None if no job did, or if that cannot be told."""
    job, root = job_in(line), own_part(line)[-1]
    older = [other for other in table.values() if other.stat.start_ticks <= root.stat.start_ticks]
    if job is None:
        if not is_involved(line):
            return None
        beside = (other for other in older if other.unit == root.unit)
        busy = any(_is_runner(other) or (other.job and _attached(other, table)) for other in beside)
        return None if busy else False
    if job.id is None:
        return None
    # Jenkins detaches each step on purpose, under a shell that waits to write its result.
    for member in (other for other in table.values() if other.job == job):
        if member.pid in callers or member.pid == 1 or "jenkins-result" in member.command or _attached(member, table):
            return True
    leader = table.get(root.stat.group)
    if job.system == "gitlab" and leader and leader.called(SHELLS) and _attached(leader, table):
        return True
    runners = [other for other in older if _is_runner(other) and other.uid == root.uid]
    if job.system == "jenkins" and runners:  # only the next build on its executor shows that it is not between steps
        later = (other.job for other in table.values() if other.stat.start_ticks > root.stat.start_ticks)
        return False if any(other and other.id and other != job and other.slot == job.slot for other in later) else None
    return job.system == "github" and any(_between_steps(worker, root, table) for worker in runners)


def _is_runner(process: Process) -> bool:
    return "Runner.Worker" in process.names or bool(re.search(_JENKINS_AGENT, process.command))


def _attached(process: Process, table: Table) -> bool:
    """Whether something that is not of its job launched it, and lives."""
    line = own_part(line_of(process.pid, table))
    top = max(at for at, member in enumerate(line) if at == 0 or (member.job and member.job == process.job))
    # GitLab's shell sets the variables itself, so /proc does not show them.
    scripted = not process.job or process.job.system == "gitlab"
    return any(not member.works and not (scripted and member.called(SHELLS)) for member in line[top + 1 :])


def _between_steps(worker: Process, root: Process, table: Table) -> bool:
    elsewhere = worker.unit and root.unit and worker.unit != root.unit
    steps = (other.job for other in table.values() if other.stat.ppid == worker.pid)
    return "Runner.Worker" in worker.names and not elsewhere and not any(step and step.id for step in steps)
