# SPDX-License-Identifier: GPL-3.0-or-later
"""How a hand-started process was started, read from /proc, in the form that the shim takes."""

from __future__ import annotations

import os
import pwd
import re
import resource
import signal
import stat

from .._record.step_types import ProcessLaunch
from .._servers import sockets
from .._servers.recognise import PYTHON
from .._system import commands, files, processes
from .._system.errors import Failure

_DELETED = " (deleted)"
# CI runners end every process that carries their mark; and systemd's variables describe a unit that is gone.
_DROPPED = re.compile(
    "RUNNER_TRACKING_ID|VSTS_PROCESS_LOOKUP_ID|(JENKINS|HUDSON)_(NODE_|SERVER_)?COOKIE"
    "|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MANAGERPID(FDID)?|NOTIFY_SOCKET"
    "|LISTEN_(PID|FDS|FDNAMES)|WATCHDOG_(PID|USEC)|MEMORY_PRESSURE_(WATCH|WRITE)"
)


def raw(text: str) -> str:
    """One character for each byte, so that JSON and another locale leave it as it is."""
    return os.fsencode(text).decode("latin-1")


def read(pid: int) -> ProcessLaunch:
    """Raises a Failure, which completes 'it is left because', if it could not be started the same way again."""
    status, argv, environment = processes.status(pid), processes.argv(pid), processes.environment(pid)
    folder, program = files.read_link(f"/proc/{pid}/cwd"), files.read_link(f"/proc/{pid}/exe")
    if environment is None or not (argv and folder and program and "Uid" in status):
        raise _cannot("its environment cannot be read")
    (uid, *other_uids), (gid, *other_gids) = (set(map(int, status[key].split())) for key in ("Uid", "Gid"))
    groups = sorted(map(int, status.get("Groups", "").split()))
    if other_uids or other_gids:
        raise _cannot("it runs with changed privileges")
    if os.geteuid() and not {gid, *groups} <= {os.getegid(), *os.getgroups()}:
        raise _cannot("it has groups that this login lacks")
    same_users = files.read_link(f"/proc/{pid}/ns/user") == files.read_link("/proc/self/ns/user")
    is_podman = os.path.basename(program) == "podman"  # it enters its own user namespace by itself
    if not (same_users or is_podman) or not sockets.in_our_network(pid):
        raise _cannot("it runs in a sandbox")
    if "APPIMAGE" in environment and program.startswith(environment.get("APPDIR") or "\0"):
        raise _cannot("it runs from an AppImage's folder, which goes when it does")
    if not _same(f"/proc/{pid}/cwd", folder):
        raise _cannot(f"its folder, {folder.removesuffix(_DELETED)}, is gone")
    folder = first_folder(pid, folder, environment)
    path, words, notes = _command(pid, argv, program, folder, environment)
    own = sockets.inodes(processes.family([pid]))
    return {
        "path": raw(path),
        "argv": [raw(word) for word in words],
        "environment": {raw(name): raw(value) for name, value in lasting(environment).items()},
        "folder": raw(folder),
        "outputs": outputs(pid),
        "sockets": [raw(one.host) for one in sockets.listeners(pid) if one.port is None and one.inode in own],
        "uid": uid,
        "gid": gid,
        "groups": groups,
        "umask": int(status.get("Umask", "022"), 8),
        "limits": _limits(pid),
        "nice": os.getpriority(os.PRIO_PROCESS, pid),
        "processors": sorted(os.sched_getaffinity(pid)),
        "nohup": bool(int(status.get("SigIgn", "0"), 16) & 1 << signal.SIGHUP - 1),
        "no_new_privileges": status.get("NoNewPrivs") == "1",
        "notes": notes,
    }


def of_command(argv: list[str], uid: int, variables: dict[str, str]) -> ProcessLaunch:
    """For a command of our own making, to run as that user in their home."""
    account, me = pwd.getpwuid(uid), os.getpid()
    environment = {**variables, **commands.clean_environment(uid)}
    return {
        "path": raw(files.which(argv[0]) or argv[0]),
        "argv": [raw(word) for word in argv],
        "environment": {raw(name): raw(value) for name, value in environment.items()},
        "folder": raw(account.pw_dir if os.path.isdir(account.pw_dir) else "/"),
        "outputs": [None, None],
        "uid": uid,
        "gid": account.pw_gid,
        "groups": sorted(os.getgrouplist(account.pw_name, account.pw_gid)),
        "umask": 0o022,
        "limits": _limits(me),
        "nice": 0,
        "processors": sorted(os.sched_getaffinity(me)),
        "nohup": False,
        "no_new_privileges": False,
        "notes": [],
    }


def first_folder(pid: int, folder: str, environment: dict[str, str], root: str = "") -> str:
    """Where a launcher was started. One that has changed its folder since would do so again, from there."""
    argv, table = processes.argv(pid), processes.table()
    children = (processes.environment(one.pid) or {} for one in table.values() if one.ppid == pid)
    # A shell tells its children where it came from.
    left = [env["OLDPWD"] for env in children if env.get("OLDPWD") not in (None, environment.get("OLDPWD"))]
    login = [environment.get("HOME")] if "SSH_CONNECTION" in environment else []
    earlier = [one for one in (environment.get("PWD"), *login, *left) if one and os.path.isdir(root + one)]
    was_told = re.search(r"^\S*make -C| --(directory|cwd|chdir)\b", " ".join(argv[:4]))
    script = next((word for word in argv[1:2] if re.search(r"/|\.(sh|py)$", word) and word[0] not in "-/"), None)
    with_script = [one for one in (*earlier, folder) if script and os.path.isfile(f"{root}{one}/{script}")]
    if with_script:
        return folder if folder in with_script and not left else with_script[0]
    return earlier[0] if earlier and (left or was_told) else folder


def lasting(environment: dict[str, str]) -> dict[str, str]:
    """The variables that a new start should have."""
    dropped = {"BUILD_ID"} if "JENKINS_URL" in environment else set()
    return {name: value for name, value in environment.items() if name not in dropped and not _DROPPED.fullmatch(name)}


def outputs(pid: int) -> list[str | None]:
    return [path and raw(path) for path in (_output(pid, 1), _output(pid, 2))]


def require_intact(argv: list[str], program: str, folder: str, root: str) -> None:
    """What can be told without following links, which in a container's `root` would lead out of it."""
    for what, path in (("program", program), ("folder", folder)):
        if path.endswith(_DELETED) and not os.path.lexists(root + path.removesuffix(_DELETED)):
            raise _cannot(f"its {what}, {path.removesuffix(_DELETED)}, is gone")
    if _is_retitled(argv, program) and not os.path.lexists(root + os.path.join(folder, argv[0])):
        raise _cannot("it has overwritten its own command line")


def require_model(pid: int) -> None:
    argv = processes.argv(pid)
    for option, value in zip(argv, argv[1:]):
        if option in ("-m", "--model") and value.endswith(".gguf") and os.access(f"/proc/{pid}/cwd", os.X_OK):
            path = f"/proc/{pid}/{'root' if os.path.isabs(value) else 'cwd'}/{value}"
            same_files = files.read_link(f"/proc/{pid}/ns/mnt") == files.read_link("/proc/self/ns/mnt")
            if same_files and not os.path.exists(path):
                raise _cannot(f"its model, {value}, is gone")


def _is_retitled(argv: list[str], program: str) -> bool:
    python = re.fullmatch(PYTHON, os.path.basename(program.removesuffix(_DELETED)))
    return " " in argv[0] or bool(python and not re.fullmatch(PYTHON, os.path.basename(argv[0])))


def _command(
    pid: int, argv: list[str], program: str, folder: str, environment: dict[str, str]
) -> tuple[str, list[str], list[str]]:
    """The file to execute, its arguments, and what a person should know."""
    if "/" in argv[0]:
        named = [os.path.join(folder, argv[0])]
    else:
        named = [os.path.join(folder, part, argv[0]) for part in environment.get("PATH", "").split(":")]
    named = [path for path in named if os.path.isfile(path) and os.access(path, os.X_OK)][:1]
    # By the name that it was started with, if that is still the same file: a link can decide how a program behaves.
    path = next((path for path in (*named, program) if _same(f"/proc/{pid}/exe", path)), None)
    notes = []
    if path is None:
        upgrades = [*named, program.removesuffix(_DELETED)] if program.endswith(_DELETED) else []
        path = next((path for path in upgrades if os.path.isfile(path) and os.access(path, os.X_OK)), None)
        if path is None:
            raise _cannot(f"its program, {program.removesuffix(_DELETED)}, is gone")
        notes.append(f"its program has been replaced since it started, so it returns as the new {path}")
    python = re.fullmatch(PYTHON, os.path.basename(program.removesuffix(_DELETED)))
    if not named and _is_retitled(argv, program):
        raise _cannot("it has overwritten its own command line")
    at = next((at for at, word in enumerate(argv) if at and not word.startswith("-")), None)
    if at and (python or os.path.basename(program) in ("bash", "dash", "sh")):
        script = os.path.join(folder, argv[at])
        if not os.path.exists(script) and not any(re.match(r"-\w*[cmWXo]", word) for word in argv[1:at]):
            raise _cannot(f"its script, {argv[at]}, is gone")
        process = processes.stat(pid)
        if process and process.name == os.path.basename(script)[:15] and _starts_itself(script, argv[:at]):
            return argv[at], argv[at:], notes  # the kernel adds the interpreter again, and names it after the script
    return path, argv, notes


def _starts_itself(script: str, interpreter: list[str]) -> bool:
    if not (os.path.isfile(script) and os.access(script, os.X_OK | os.R_OK)):
        return False
    with open(os.open(script, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        line = os.fsdecode(file.readline(256))
    return line.startswith("#!") and line[2:].strip().split(None, 1) == interpreter


def _output(pid: int, descriptor: int) -> str | None:
    """The file that it writes to. None for a terminal, pipe or socket, which cannot be had again."""
    link = files.read_link(f"/proc/{pid}/fd/{descriptor}") or os.devnull
    try:
        regular = stat.S_ISREG(os.stat(f"/proc/{pid}/fd/{descriptor}").st_mode)
    except OSError:
        regular = False
    path = link.removesuffix(_DELETED)
    is_ours = path != link or _same(f"/proc/{pid}/fd/{descriptor}", path)  # a container has files of its own
    return path if (regular and is_ours) or link == os.devnull else None


def _limits(pid: int) -> list[list[int]]:
    """In the order of their numbers. The file can be read where prlimit is not permitted."""
    rows = ((line[26:].split()[:2]) for line in (files.read_text(f"/proc/{pid}/limits") or "").split("\n")[1:])
    return [[int(value) if value.isdecimal() else resource.RLIM_INFINITY for value in row] for row in rows]


def _same(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False


def _cannot(why: str) -> Failure:
    return Failure("blocked", f"{why}, so it could not be started again")
