# SPDX-License-Identifier: GPL-3.0-or-later
"""A lease's record on disk. docs/formats.md describes every field."""

from __future__ import annotations

import json
import os
import stat
import time
from contextlib import suppress
from typing import Any

from .._system import clock, files, processes
from .._system.errors import Failure

FORMAT = 1
RECORD, SPARE, RECEIPT = "record.json", "record.spare", "receipt.json"
# In the environment of all our work: the id of its job or hold. It finds what a job left, and has clearing spare it.
MARKER = "GPULEASE_ID"
# A token is its lease's id. This ends the token of a caller who joined a lease that another had acquired.
GUEST = "-guest"
# Room for all that a release adds to a record, and for the receipt that replaces it.
_HEADROOM = 32 << 10
_MOST_NOTES = 20
_WORKING_FILES = (".lock", ".wake", ".spec", ".beat", ".spare", ".old")
# Every call reads these from every lease, so a record that lacks one would break calls about the others.
_SHAPE: dict[str, Any] = {
    **dict.fromkeys(("id", "name", "boot_id", "launcher"), str),
    **dict.fromkeys(("devices", "steps", "jobs", "restored", "events", "warnings", "trigger"), list),
    **dict.fromkeys(("exclusive", "implicit", "release_when_done"), bool),
    **dict.fromkeys(("code", "env"), dict),
    **dict.fromkeys(("expires", "idle_timeout"), (int, float, type(None))),
    "closing": (dict, type(None)),
}

# A step is plain JSON, so that fields from a later release survive a rewrite by an earlier keeper.
Step = dict[str, Any]


class Lease:
    """Change it only under the account's lock, and after reading it under that lock."""

    def __init__(self, folder: str, data: dict[str, Any]) -> None:
        self.folder = folder
        self.data = data

    @property
    def id(self) -> str:
        return str(self.data["id"])

    @property
    def name(self) -> str:
        return str(self.data["name"])

    @property
    def devices(self) -> list[str]:
        return list(self.data["devices"])

    @property
    def same_boot(self) -> bool:
        return bool(self.data["boot_id"] == processes.boot_id())

    @property
    def closing(self) -> bool:
        return self.data["closing"] is not None or not self.same_boot

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def steps(self, *kinds: str) -> list[Step]:
        return [step for step in self.data["steps"] if not kinds or step["kind"] in kinds]

    def add(self, step: Step) -> Step:
        """Write a step durably. Act only once this has returned."""
        self.data["steps"].append(step)
        try:
            self.save()
        except Failure:
            self.data["steps"].pop()
            raise
        return step

    def drop(self, step: Step) -> None:
        self.data["steps"] = [other for other in self.data["steps"] if other is not step]
        self.save_if_possible()

    def mark(self, event: str) -> None:
        """Put a moment on the timeline that reports show. It is stored with the next save."""
        self.data["events"] = [*self.data["events"][-99:], {"event": event, "time": round(time.time(), 3)}]

    def note(self, warning: str) -> None:
        """Put a warning in the receipt. It is stored with the next save."""
        if warning not in self.data["warnings"] and len(self.data["warnings"]) < _MOST_NOTES:
            self.data["warnings"].append(warning)

    def touch(self) -> None:
        """Count this moment as use, for the idle timeout."""
        self.data["touched"] = clock.now()
        self.save()

    def save(self) -> None:
        """Replace the record, atomically and durably.

        Two files of equal size take turns, so that an ordinary save allocates nothing and works on a full disk.
        """
        record, spare, old = self.path(RECORD), self.path(SPARE), self.path("record.old")
        text = json.dumps(self.data, indent=1).encode()
        try:
            files.remove(old)
            if not os.path.exists(record):
                files.overwrite(spare, text.ljust(2 * _HEADROOM), sync=True)
                os.rename(spare, record)
            size = os.path.getsize(record)
            if not self.closing and len(text) + _HEADROOM > size:
                with open(record, "ab") as file:
                    file.write(b" " * (len(text) + 2 * _HEADROOM - size))
                size = os.path.getsize(record)
            files.overwrite(spare, text.ljust(size), sync=True)
            with suppress(OSError):  # not every file system has hard links
                os.link(record, old)
            os.rename(spare, record)
            with suppress(FileNotFoundError):
                os.rename(old, spare)
            files.sync_folder(self.folder)
        except OSError as error:
            raise unwritable(self.folder, error) from error

    def save_if_possible(self) -> None:
        """For bookkeeping after an undo. Undos are safe to repeat, so a lost save loses nothing."""
        with suppress(Failure):
            self.save()

    def poke(self, daemon: str = "keeper") -> None:
        poke(self.folder, daemon)


def marker_of(pid: int) -> str | None:
    """The id of the job or hold that a process says it belongs to."""
    return (processes.environment(pid) or {}).get(MARKER)


def poke(folder: str, daemon: str) -> None:
    """Wake one of the lease's daemons, if it is there."""
    with suppress(OSError):
        pipe = os.open(os.path.join(folder, f"{daemon}.wake"), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b".")
        finally:
            os.close(pipe)


def tidy(folder: str) -> None:
    """Remove the working files of a lease that has ended."""
    for name in files.list_folder(folder):
        if name.endswith(_WORKING_FILES):
            with suppress(OSError):
                os.unlink(os.path.join(folder, name))


def unwritable(folder: str, error: OSError) -> Failure:
    advice = "Free some space, or set state_dir to a folder that this account can write."
    return Failure("state_unwritable", f"Cannot write to {folder}: {error.strerror}. {advice}")


def load(folder: str, owner: int | None = None) -> Lease | None:
    """The lease in `folder`; None once it has ended."""
    data = read_document(os.path.join(folder, RECORD), owner)
    if data is None:
        return None
    wrong = [key for key, kind in _SHAPE.items() if not isinstance(data.get(key, ...), kind)]
    if wrong or not all(isinstance(step, dict) and "kind" in step and "label" in step for step in data["steps"]):
        raise _bad(os.path.join(folder, RECORD), f"is damaged (field {(wrong or ['steps'])[0]})")
    return Lease(folder, data)


def read_document(path: str, owner: int | None = None) -> dict[str, Any] | None:
    """A record or receipt that only `owner` (by default this account) could have written."""
    for _attempt in range(3):  # a reader without the lock can overlap two saves
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                facts = os.fstat(file.fileno())
                # Its folder counts too: the files beside a record name the processes that a release ends.
                both = (facts, os.lstat(os.path.dirname(path)))
                if any(one.st_uid != (os.geteuid() if owner is None else owner) or one.st_mode & 0o022 for one in both):
                    raise _bad(path, "belongs to another user, or another user could write it")
                data = json.loads(file.read(16 << 20) if stat.S_ISREG(facts.st_mode) else b"")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise _bad(path, f"cannot be read ({error.strerror})") from error
        except (ValueError, RecursionError):
            continue
        if not isinstance(data, dict) or not isinstance(data.get("format"), int):
            break
        if data["format"] > FORMAT:
            raise _bad(path, f"has format {data['format']}, from a newer release", "Upgrade gpulease.core.")
        return data
    raise _bad(path, "is cut short or damaged")


def _bad(path: str, problem: str, advice: str = "") -> Failure:
    advice = advice or "Check by hand that your services run, then remove its folder."
    return Failure("bad_record", f"{path} {problem}. It is kept, and not acted on. {advice}")
