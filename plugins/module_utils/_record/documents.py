# SPDX-License-Identifier: GPL-3.0-or-later
"""Read and write a record, a receipt or a ticket, and refuse one that cannot be trusted."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from .._system import files
from .._system.errors import Failure
from .record_types import FORMAT, Receipt, Record
from .schema import wrong_field
from .ticket_types import TicketFile

RECORD, SPARE, RECEIPT, TICKET = "record.json", "record.spare", "receipt.json", "ticket.json"
# Room for all that a release adds to a record, and for the receipt that replaces it.
_HEADROOM = 32 << 10
_WORKING_FILES = (".lock", ".wake", ".spec", ".beat", ".spare", ".old", ".audit", ".watch")
_ADVICE = {
    RECORD: "It is kept, and not acted on. Check by hand that your services run, then remove its folder.",
    RECEIPT: "Its lease has ended, so its folder can be removed.",
    TICKET: "Its run will not start. Remove its folder, and submit the run again.",
}


def read_record(folder: str, owner: int | None = None) -> dict[str, Any] | None:
    """Not yet checked. None once the lease has ended."""
    return _read(os.path.join(folder, RECORD), owner)


def checked_record(folder: str, data: dict[str, Any]) -> Record:
    _check(os.path.join(folder, RECORD), data, Record)
    return cast(Record, data)


def read_receipt(folder: str, owner: int | None = None) -> Receipt | None:
    path = os.path.join(folder, RECEIPT)
    data = _read(path, owner)
    if data is None:
        return None
    _check(path, data, Receipt)
    return cast(Receipt, data)


def read_ticket(folder: str, owner: int | None = None) -> TicketFile | None:
    path = os.path.join(folder, TICKET)
    data = _read(path, owner)
    if data is None:
        return None
    _check(path, data, TicketFile)
    return cast(TicketFile, data)


def read_private(path: str) -> dict[str, Any] | None:
    """A file that lies beside a ticket, and says what to run."""
    return _read(path, None)


def write_private(path: str, document: Mapping[str, object]) -> None:
    """Atomically and durably, for a file that is seldom written."""
    files.overwrite(f"{path}.new", json.dumps(document, indent=1).encode() + b"\n", sync=True)
    os.rename(f"{path}.new", path)
    files.sync_folder(os.path.dirname(path))


def write_record(folder: str, record: Record, *, may_grow: bool) -> None:
    _replace(folder, RECORD, record, may_grow)


def write_ticket(folder: str, ticket: TicketFile) -> None:
    _replace(folder, TICKET, ticket, may_grow=not (ticket["ending"] or ticket["ended_in"]))


def _replace(folder: str, file_name: str, record: Mapping[str, object], may_grow: bool) -> None:
    """Atomically and durably.

    Two files of equal size take turns, so that an ordinary save allocates nothing and works on a full disk.
    """
    path, spare, old = (os.path.join(folder, name) for name in (file_name, SPARE, "record.old"))
    text = json.dumps(record, indent=1).encode()
    try:
        files.remove(old)
        if not os.path.exists(path):
            files.overwrite(spare, text.ljust(2 * _HEADROOM), sync=True)
            os.rename(spare, path)
        size = os.path.getsize(path)
        if may_grow and len(text) + _HEADROOM > size:
            with open(path, "ab") as file:
                file.write(b" " * (len(text) + 2 * _HEADROOM - size))
            size = os.path.getsize(path)
        files.overwrite(spare, text.ljust(size), sync=True)
        with suppress(OSError):  # not every file system has hard links
            os.link(path, old)
        os.rename(spare, path)
        with suppress(FileNotFoundError):
            os.rename(old, spare)
        files.sync_folder(folder)
    except OSError as error:
        raise unwritable(folder, error) from error


def replace_record(folder: str, receipt: Receipt) -> None:
    """The receipt goes in the record's spare file, so it fits on a full disk. Without it, the record still goes."""
    spare = os.path.join(folder, SPARE)
    with suppress(OSError):
        files.overwrite(spare, json.dumps(receipt, indent=1).encode() + b"\n", sync=True)
        os.rename(spare, os.path.join(folder, RECEIPT))
    files.remove(os.path.join(folder, RECORD))
    with suppress(OSError):
        files.sync_folder(folder)


def tidy(folder: str) -> None:
    """Remove the working files of a lease that has ended."""
    for name in files.list_folder(folder):
        if name.endswith(_WORKING_FILES):
            with suppress(OSError):
                os.unlink(os.path.join(folder, name))


def unwritable(folder: str, error: OSError) -> Failure:
    advice = "Free some space, or set state_dir to a folder that this account can write."
    return Failure("state_unwritable", f"Cannot write to {folder}: {error.strerror}. {advice}")


def _read(path: str, owner: int | None) -> dict[str, Any] | None:
    """Only if nobody but `owner`, by default this account, could have written it."""
    for _attempt in range(3):  # a reader without the lock can overlap two saves
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                facts = os.fstat(file.fileno())
                # Its folder counts too: the files beside a record name the processes that a release ends.
                if not (_private(facts, owner) and _private(os.lstat(os.path.dirname(path)), owner)):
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
            advice = "It is kept, and not acted on. Upgrade gpulease.core."
            raise _bad(path, f"has format {data['format']}, from a newer release", advice)
        return data
    raise _bad(path, "is cut short or damaged")


def _private(facts: os.stat_result, owner: int | None) -> bool:
    return facts.st_uid == (os.geteuid() if owner is None else owner) and not facts.st_mode & 0o022


def _check(path: str, data: dict[str, Any], shape: type) -> None:
    if field := wrong_field(data, shape):
        raise _bad(path, f"is damaged (field {field})")


def _bad(path: str, problem: str, advice: str = "") -> Failure:
    advice = advice or _ADVICE.get(os.path.basename(path), _ADVICE[TICKET])
    return Failure("bad_record", f"{path} {problem}. {advice}")
