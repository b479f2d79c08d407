# SPDX-License-Identifier: GPL-3.0-or-later
"""Who owns a work folder's files. A container's user has them while it runs, and the account afterwards.

Owners change and modes do not, so that a file keeps the mode that it was uploaded or written with.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from .._record import jobs, lock, work_folder
from .._record.documents import unwritable
from .._record.store import Store
from .._system import files
from .._system.engines import Engine
from .._system.errors import Failure

_TIMEOUT = 600.0
_ROOT = ("", "0", "root")
_CANNOT_START = (126, 127)
_HOST_PROGRAMS = ("/usr", "/bin", "/lib", "/lib64")
_HELPER = ("--rm", "--pull=never", "--log-driver=none", "--network=none", "--user=0:0", "--security-opt=label=disable")


def lend(
    store: Store, name: str, engine: str, image: str, extra_args: Sequence[str] = (), *, starting: bool = False
) -> None:
    """Make the folder writable for a container. Another job's folder stays as it is, unless ours is `starting`."""
    with _turn(store, name):
        if not starting and _has_job(store, name):
            return
        before = _note(store, name)
        note = {"engine": engine, "image": image, "user": _user(Engine(engine), image, extra_args), "lent": True}
        if before == {**note, "ready": True}:
            return
        if before.get("lent"):
            _take_back(store, name)
        _write(store, name, note)
        if note["user"]:
            folder = work_folder.path(store, name)
            os.chmod(folder, os.stat(folder).st_mode | 0o055)  # we must still see in; the store keeps others out
            problem = f"Cannot let the user {note['user']} of {image} write to the work folder"
            _in_container(store, name, problem, "chown", "-hR", "--", str(note["user"]), work_folder.IN_CONTAINER)
        _write(store, name, {**note, "ready": True})


def reclaim(store: Store, name: str) -> None:
    """Give the account all that a container had or wrote. While a job runs in the folder, this does nothing."""
    if _note(store, name).get("lent"):
        with _turn(store, name):
            if _note(store, name).get("lent") and not _has_job(store, name):
                _take_back(store, name)


def reveal(store: Store, name: str, paths: Sequence[str]) -> bool:
    """Make readable what a running container keeps to itself. `paths` start at the folder. False if it is not lent."""
    if not _note(store, name).get("lent"):
        return False
    inside = [os.path.join(work_folder.IN_CONTAINER, path) for path in paths]
    with _turn(store, name), suppress(Failure):  # a file may have gone since; the caller sees what is still closed
        _in_container(store, name, "", "chmod", "-R", "a+rX", "--", *inside)
    return True


def was_mounted(store: Store, name: str) -> bool:
    return bool(_note(store, name))


def _take_back(store: Store, name: str) -> None:
    folder, note = work_folder.path(store, name), _note(store, name)
    if not _adopt(folder):
        engine = Engine(note["engine"])
        problem = f"Cannot make the files that a container wrote in {folder} this account's"
        if engine.name == "podman":  # in its namespace the account is root, and no image is needed
            engine.run("unshare", "chown", "-hR", "0:0", folder, timeout=_TIMEOUT).require("engine_failed", problem)
        else:
            rootless = "rootless" in engine.ask("info", "--format={{.SecurityOptions}}")
            owner = "0:0" if rootless else f"{os.geteuid()}:{os.getegid()}"
            _in_container(store, name, problem, "chown", "-hR", owner, work_folder.IN_CONTAINER)
        if not _adopt(folder):
            raise Failure("engine_failed", f"{problem}: {engine.name} left some as they were. Ask root to chown them.")
    _write(store, name, {**note, "lent": False, "ready": False})


def _adopt(folder: str) -> bool:
    """Make all of it ours and readable, as far as the account can by itself. False if that takes the engine."""
    uid, pending = os.geteuid(), [folder]
    while pending:
        path = pending.pop()
        with suppress(FileNotFoundError):
            facts = os.lstat(path)
            if facts.st_uid != uid:
                if uid:
                    return False
                os.lchown(path, uid, os.getegid())
            needed = {stat.S_IFDIR: 0o500, stat.S_IFREG: 0o400}.get(stat.S_IFMT(facts.st_mode), 0)
            if needed & ~facts.st_mode:
                os.chmod(path, facts.st_mode & 0o777 | needed)
            if stat.S_ISDIR(facts.st_mode):
                pending += [os.path.join(path, child) for child in os.listdir(path)]
    return True


def _user(engine: Engine, image: str, extra_args: Sequence[str]) -> str | None:
    """As chown takes it. None for one that can write already: root, or one that the job's options map to us."""
    user = None
    for word, following in zip(extra_args, [*extra_args[1:], ""]):
        option, equals, value = word.partition("=")
        if option in ("--userns", "--uidmap") and (value if equals else following) != "host":
            return None
        if option in ("--user", "-u"):
            user = value if equals else following
        elif word.startswith("-u"):
            user = word[2:]
    if user is None:
        user = engine.ask("image", "inspect", "--format={{.Config.User}}", "--", image).strip()
    return None if user.partition(":")[0] in _ROOT else user


def _in_container(store: Store, name: str, problem: str, program: str, *args: str) -> None:
    """As root of a container that can change nothing but the folder. The host lends a program that the image lacks."""
    note = _note(store, name)
    engine = Engine(note["engine"])
    run = ["run", *_HELPER, f"--volume={work_folder.path(store, name)}:{work_folder.IN_CONTAINER}", "--workdir=/"]
    run += ["--userns=host"] if engine.name == "docker" else []
    run += ["--env=NVIDIA_VISIBLE_DEVICES=void"]  # where nvidia is the default runtime
    output = engine.run(*run, f"--entrypoint={program}", note["image"], *args, timeout=_TIMEOUT)
    if output.code in _CANNOT_START:
        run += [f"--volume={folder}:{folder}:ro" for folder in _HOST_PROGRAMS if os.path.isdir(folder)]
        output = engine.run(*run, f"--entrypoint={files.which(program)}", note["image"], *args, timeout=_TIMEOUT)
    if not output.ok:
        needs = f"That takes the image {note['image']}, with {program} in it or on the host. Root can do it by hand."
        raise Failure("engine_failed", f"{problem}: {output.complaint.rstrip('.')}. {needs}")


def _has_job(store: Store, name: str) -> bool:
    leases = [lease for lease in store.leases() if lease.name in (name, work_folder.setup_lease(name))]
    return any(jobs.state(lease.folder, step["id"])["running"] for lease in leases for step in lease.jobs)


@contextmanager
def _turn(store: Store, name: str) -> Iterator[None]:
    """A lock of its own: this can take a while, and the restore must not wait for it."""
    books = work_folder.books(store, name)
    try:
        descriptor = lock.take(os.path.join(books, "owner.lock"), _TIMEOUT)
        if descriptor is None:
            raise Failure("busy", f"Another call has been changing the owner of the work folder for {_TIMEOUT:g}s.")
        try:
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unwritable(books, error) from error


def _note(store: Store, name: str) -> dict[str, Any]:
    return files.read_slot(os.path.join(work_folder.books(store, name), "owner"))


def _write(store: Store, name: str, note: dict[str, Any]) -> None:
    files.write_slot(os.path.join(work_folder.books(store, name), "owner"), note, sync=True)
