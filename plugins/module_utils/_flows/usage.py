# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_usage_info: recorded runs, reduced for charts, with what the host's leases did meanwhile."""

from __future__ import annotations

import os
from typing import Any, Union, cast

from .._record import recordings
from .._record.record_types import Receipt, Record
from .._record.recordings import OWN_LEASE, Recording
from .._record.store import Store
from .._record.tokens import LeaseRef
from .._record.views import usage_line
from .._system import files
from .._system.errors import Failure, bad_argument
from .._usage import reading, series, summary
from . import options
from .call import Call, Options

MOST_POINTS = 5000
Document = Union[Record, Receipt]

OPTIONS: Options = {
    "recorded_by": {"type": "str", "choices": ["any", "monitor", "borrow"], "default": "any"},
    "lease": {"type": "str"},
    "last": {"type": "int", "default": 1},
    "path": {"type": "raw"},
    "points": {"type": "int", "default": 360},
}


def run(call: Call) -> None:
    params = call.params
    if not 2 <= params["points"] <= MOST_POINTS:
        raise bad_argument("points", f"{params['points']} is not between 2 and {MOST_POINTS}.")
    if params["last"] < 1:
        raise bad_argument("last", f"{params['last']} is not a number of runs.")
    call.result["runs"] = []
    leases: dict[str, Document] = {}
    given = options.path(params, "path")
    if given is None:
        leases = _documents(Store.locate(params["state_dir"]))
        chosen = _recorded(leases, params)[-params["last"] :]
    else:
        chosen = [({"usage_path": path, "path": path}, None) for path in _files(given)]
    for found, lease in chosen:
        try:
            view = _view(found, lease, list(leases.values()), params["points"])
        except OSError as error:
            call.warnings.append(f"Cannot read {found['usage_path']}: {error.strerror}.")
            continue
        except Failure as failure:
            if found["usage_path"] == given:
                raise
            call.warnings.append(failure.msg)  # one bad file must not cost the report on the others
            continue
        if view is None:
            call.warnings.append(f"{found['usage_path']} holds no samples.")
            continue
        call.result["runs"].append(view)
        call.summary += [view["usage_path"], *map(usage_line, view["usage"])]
    call.summary = call.summary or ["No recorded run was found."]


def _documents(store: Store) -> dict[str, Document]:
    """The record or the receipt of each lease, by folder. gpu_info names the damaged ones."""
    open_leases = {lease.folder: lease.record for lease in store.leases()}
    return {**open_leases, **store.receipts()[0]}


def _recorded(leases: dict[str, Document], params: dict[str, Any]) -> list[tuple[Recording, Document | None]]:
    """Each matching run with its lease, the oldest first."""
    runs: list[tuple[Recording, Document | None]] = []
    for folder, lease in leases.items():
        if params["token"]:
            meant = LeaseRef("", params["token"]).means(folder)
        else:
            meant = options.blank(params["lease"]) or params["lease"] == lease["name"].removeprefix(OWN_LEASE)
        for found in recordings.sampled(folder) if meant else []:
            if params["recorded_by"] in ("any", "borrow" if found["borrow"] else "monitor"):
                runs.append((found, lease))
    return sorted(runs, key=lambda pair: pair[0]["started_time"])


def _files(path: str) -> list[str]:
    if not os.path.exists(path):
        raise bad_argument("path", f"{path!r} does not exist. Give a usage file, or a folder of them.")
    if not os.path.isdir(path):
        return [path]
    names = (name for name in files.list_folder(path) if name.startswith("gpu_usage_") and name.endswith(".csv"))
    return [os.path.join(path, name) for name in names]


def _view(found: Recording, lease: Document | None, leases: list[Document], points: int) -> dict[str, Any] | None:
    path = found["usage_path"]
    first = next(reading.read(path), None)
    reduced = series.reduce(lambda: reading.read(path), points)
    if first is None or reduced is None:
        return None
    own_events = lease["events"] if lease and found["borrow"] else None
    timelines = [
        {"name": other["name"], "devices": other["devices"], "events": other["events"]}
        for other in leases
        if not other["name"].startswith(OWN_LEASE) and _overlaps(other, reduced["start"], reduced["end"])
    ]
    usage = summary.of_file(path, own_events)["usage"]
    # The receipt has the last word on the jobs, since only the release knows that they were watched to their end.
    receipt = cast(Receipt, lease) if lease and found["borrow"] and lease.get("usage_path") == path else None
    peaks = {one["id"]: one.get("job_peak_bytes") for one in receipt["usage"]} if receipt else {}
    return {
        "host": first.label.partition(",")[0],
        "lease": lease["name"] if lease else None,
        "path": found["path"],
        "usage_path": path,
        "usage_covers": "job" if summary.job_windows(own_events or []) else "run",
        "usage": [{**one, "job_peak_bytes": peaks.get(one["id"])} for one in usage] if own_events else usage,
        "suggested_need": receipt["suggested_need"] if receipt else None,
        **reduced,
        "leases": timelines,
    }


def _overlaps(lease: Document, start: float, end: float) -> bool:
    times = [event["time"] for event in lease["events"]]
    return bool(times) and min(times) <= end and (max(times) >= start or "released_at" not in lease)
