# SPDX-License-Identifier: GPL-3.0-or-later
"""One upload to one host, from the task's options to its result. Nothing here needs Ansible."""

from __future__ import annotations

import os
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...module_utils._flows import options
from ...module_utils._flows.upload.manifest import is_folder, shown
from ...module_utils._system.errors import Failure, bad_argument
from ...module_utils._system.quantities import parse_size, show_size
from ...module_utils._system.text import counted, printable
from . import cache
from .selection import Request
from .sending import Link, Result, Sender
from .snapshot import Changed, Progress, Snapshot

OPTIONS = ("src", "exclude", "skip", "max_size", "max_files")
PROGRESS_EVERY = 3.0
_SCANS = 4


class Setting(NamedTuple):
    subject: tuple[str, ...]  # tells this work folder from all others
    scratch: str  # a private folder that lasts as long as the playbook
    say: Callable[[list[str]], None]
    warn: Callable[[str], None]
    check_mode: bool = False
    shared_as: str | None = None  # with several hosts, a path that all of them use


def read_request(args: Result, own_folders: Sequence[str] = (), results: Sequence[str] = ()) -> Request:
    """`own_folders` never travel. `results` are the folders that a fetch makes in its destination."""
    if options.blank(args.get("src")):
        raise bad_argument("src", "name the folder to upload, such as '.'.")
    src = _resolved(options.text(args["src"], "src"))
    if not os.path.exists(src):
        where = f"A relative path starts at {os.getcwd()}."
        raise Failure(
            "path_missing", printable(f"The folder to upload, {src}, is not on the controller. {where}", 2000)
        )
    if not os.path.isdir(src):
        raise bad_argument("src", f"{printable(src)} is not a folder. Give the folder that it is in.")
    skip = [_resolved(path) for path in (*options.texts(args.get("skip"), "skip"), *own_folders, cache.folder())]
    skip += [os.path.join(path, folder) for path in skip for folder in results]  # the destination may be src itself
    size = parse_size("2GiB" if options.blank(args.get("max_size")) else args["max_size"], "max_size")
    if size.percent:
        raise bad_argument("max_size", "give a size, such as 10GiB.")
    count = "100000" if options.blank(args.get("max_files")) else str(args["max_files"]).strip()
    if not re.fullmatch(r"[0-9][0-9_,]{0,15}", count):
        raise bad_argument("max_files", f"{count!r} is not a whole number, such as 200000.")
    return Request(
        os.fsencode(src),
        options.texts(args.get("exclude"), "exclude"),
        [os.fsencode(path) for path in skip],
        int(size.amount),
        int(re.sub("[_,]", "", count)),
    )


def _resolved(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def upload(request: Request, link: Link, setting: Setting) -> Result:
    progress = _reporter(setting.say)
    for pattern in (pattern for pattern in request.exclude if re.search(r"(?<!\\),", pattern)):
        advice = "Give several as a list, or one on each line."
        setting.warn(printable(f"exclude: {pattern!r} is one pattern, with a comma in the name. {advice}"))
    with tempfile.TemporaryDirectory(dir=setting.scratch) as scratch:
        last = cache.Memo("sent", request.src, *setting.subject)
        sender = Sender(link, last, os.path.join(scratch, "pack"), progress, check_mode=setting.check_mode)
        restless: set[bytes] = set()
        while True:
            if setting.shared_as:
                snapshot = Snapshot.shared(request, setting.shared_as, progress)
            else:
                snapshot = Snapshot.take(request, os.path.join(scratch, "spool"), progress, restless)
            try:
                result = sender.send(snapshot)
                break
            except Changed as changed:
                restless.add(changed.path)
                # Other hosts may have the earlier content already.
                if setting.shared_as or len(restless) >= _SCANS:
                    advice = "Run the playbook again when it is still, or leave it out with train_upload_exclude."
                    problem = f"{shown(sorted(restless))} changed during the upload. {advice}"
                    raise Failure("upload_failed", problem, changed=sender.changed) from None
    for warning in snapshot.warnings:
        setting.warn(printable(warning, 2000))
    result["changed"] = sender.changed
    return result if result.get("failed") else _completed(result, request, snapshot, sender, setting)


def _completed(result: Result, request: Request, snapshot: Snapshot, sender: Sender, setting: Setting) -> Result:
    files = sum(not is_folder(entry) for entry in snapshot.manifest.values())
    sent = sorted({piece.path for piece in sender.sent.values()})
    size = sum(piece.length for piece in sender.sent.values())
    verb, change, most = ("Would upload", "Would update", 20) if setting.check_mode else ("Uploaded", "Updated", 3)
    if not files:
        setting.warn(printable(f"{os.fsdecode(request.src)} has no file to upload: all are ignored, if it has any."))
    if sent and max(len(sent), result["written"]) == files:
        names = f": {shown(sent, most)}" if len(sent) == files <= most else ""
        said = [f"{verb} {counted(files, 'file')} ({show_size(size)}){names}."]
    elif sent:
        said = [f"{verb} {len(sent)} of {counted(files, 'file')} ({show_size(size)}): {shown(sent, most)}."]
    elif result["written"]:
        said = [f"{change} {counted(result['written'], 'file')} from what the host had kept of earlier uploads."]
    else:
        said = [f"Nothing to upload: the host has every file ({files})."]
    said += result["summary"].splitlines()
    if snapshot.special:
        said.append(f"Sockets, pipes and devices do not travel: {shown(snapshot.special)}.")
    return {**result, "files": files, "sent_files": len(sent), "sent_bytes": size, "summary": " ".join(said)}


def _reporter(say: Callable[[list[str]], None]) -> Progress:
    due = time.monotonic() + PROGRESS_EVERY

    def report(verb: str, done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due and done < total:
            say([f"{verb}: {show_size(done)} of {show_size(total)} ({done * 100 // total}%)"])
            due = time.monotonic() + PROGRESS_EVERY

    return report
