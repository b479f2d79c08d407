# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_fetch on the host: say what there is, and hand over what the action asks for."""

from __future__ import annotations

import os

from ..._record import jobs, runs, work_folder
from ..._record.store import Store
from ..._steps import work_owner
from ..._system import files
from ..._system.errors import Failure, bad_argument
from ..._system.text import listed
from .. import options
from ..call import Call, Options
from . import parcel
from .listing import Listing

OPTIONS: Options = {
    "lease": {"type": "str"},
    "paths": {"type": "raw"},
    "dest": {"type": "str"},
    "job_id": {"type": "str"},
    "required": {"type": "bool", "default": True},
    "request": {"type": "str", "no_log": True},
}
_MOST_REVEALED = 500


def run(call: Call) -> None:
    params = call.params
    if params["request"]:
        call.result["parcel"] = parcel.answer(params["request"])
        return
    store = Store.locate(params["state_dir"])
    named = None if options.blank(params["lease"]) else options.name(params["lease"], "lease")
    name, about = _run(call, store, named, params["job_id"])
    patterns = work_folder.fetch_patterns(options.texts(params["paths"], "paths") or about.get("fetch", []), "paths")
    if not patterns:
        why = "that run asked for no results" if about else f"no run of {name} is on record"
        raise bad_argument("paths", f"say what to fetch, such as out or '*.pt', since {why}.")
    if not call.check_mode:
        parcel.sweep()
        try:
            work_owner.reclaim(store, name)
        except Failure as failure:  # most of it may be readable all the same
            call.warnings.append(failure.msg)

    work = work_folder.path(store, name)
    start = about.get("folder") or work
    for last in (False, False, True):
        listing = Listing(start, work if work_owner.was_mounted(store, name) else None)
        missing = [pattern for pattern in patterns if not listing.add(pattern)]
        closed = [os.path.relpath(path, work) for path in sorted(listing.closed) if path.startswith(work + "/")]
        if last or call.check_mode or not closed or not work_owner.reveal(store, name, closed[:_MOST_REVEALED]):
            break

    if missing:
        message = f"Nothing matches {listed(missing)}."
        if not all(pattern.startswith(("/", "~/")) for pattern in missing):
            message += " " + _what_there_is(start)
        if params["required"] and missing == patterns and not listing.closed:
            raise Failure("path_missing", message)
        call.warnings.append(message)
    entries = [
        entry._replace(name=parcel.spelt(entry.name), source=parcel.spelt(entry.source))
        for entry in listing.entries.values()
    ]
    call.result.update(name=name, missing=missing, closed=sorted(listing.closed), listing=parcel.encode(entries))


def _run(call: Call, store: Store, name: str | None, job_id: str | None) -> tuple[str, jobs.About]:
    """The run with this id, whatever its name; or else the one that is running, or the latest, if there is any."""
    known = [run for run in runs.of(store) if job_id or (not run.is_setup and name in (None, run.name))]
    if not job_id:  # one that has not started has no results
        known = [run for run in known if not run.is_waiting or run.state["duration_seconds"]] or known
    if known or job_id:
        chosen = runs.choose(known, name, job_id)
        about = jobs.about(chosen.folder, chosen.job_id)
        later = [run for run in known if 0 < chosen.began < run.began and run.name == chosen.name and not run.is_setup]
        if any(jobs.about(run.folder, run.job_id).get("folder") == about.get("folder") for run in later):
            since = f"Later runs have used the same folder, most recently {later[0].job_id}"
            call.warnings.append(f"{since}. These are its files as they are now, and may not be {chosen.job_id}'s.")
        return chosen.name, about
    names = [name] if name else work_folder.names(store) or ["train"]
    if len(names) > 1:
        raise bad_argument("lease", f"no run is on record, so say which name you mean: {listed(names)}.")
    return names[0], {}


def _what_there_is(folder: str) -> str:
    if not os.path.isdir(folder):
        return f"There is no folder {folder}. Check the name, or give a whole path."
    return f"{folder} has {listed(name for name in files.list_folder(folder) if name[0] != '.') or 'nothing'}."
