# SPDX-License-Identifier: GPL-3.0-or-later
"""gpulease_result_file: the outcome on each host, as JSON on the controller. Private to this collection."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..module_utils._system.errors import bad_argument
from ._screen import setting

OPTION = "gpulease_result_file"
# What another host might not suffer from. A module that knows better says so in its own `host_fault`.
HOST_FAULTS = frozenset(
    """bad_record engine_failed hold_failed keeper_failed no_engine no_linger no_runtime probe_failed recorder_failed
    restore_failed state_unsafe state_unwritable systemd_unreachable unattributed_memory unkillable unreachable
    usage_unreadable""".split()  # noqa: SIM905
)
INTERRUPTED = {"reason": "interrupted", "msg": "The run was cut off before its outcome was seen."}


def entry(standing: Mapping[str, Any], failure: Mapping[str, Any]) -> dict[str, Any]:
    """One host's part of the file. `failure` is empty after a success."""
    receipt, reason = standing.get("receipt"), failure.get("reason")
    job = standing
    if standing.get("playbook") == "restore":  # it follows no job, but may have ended one
        last = receipt["jobs"][-1] if receipt and receipt["jobs"] else {"exit_code": failure.get("exit_code")}
        job = {**last, "run": last.get("job_id")}
    return {
        "reason": reason,
        "msg": failure.get("msg"),
        "host_fault": bool(failure.get("host_fault", reason in HOST_FAULTS)),
        **{key: job.get(key) for key in ("exit_code", "stopped_by", "run")},
        # What was running when last seen may have ended since.
        "running": None if reason in ("interrupted", "unreachable") and job.get("running") else job.get("running"),
        **({"waiting": True, "starts_at": job.get("starts_at")} if job.get("waiting") else {}),
        "receipt": receipt,
        **({"status": standing.get("status")} if standing.get("playbook") == "status" else {}),
    }


def reserve(given: object) -> str:
    """The file's whole path, once it is known that it can be written. An earlier run's file is removed."""
    if not isinstance(given, str):
        raise bad_argument(OPTION, f"{given!r} is not a path.")
    if not setting.observed:
        raise bad_argument(OPTION, "it is written only if a gpulease playbook is the first on the command line.")
    path = Path(os.path.realpath(os.path.expanduser(given)))
    try:
        if given.endswith("/") or given.startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file()):
            raise bad_argument(OPTION, f"{given} is not a plain file.")
        _draft(path).touch()
        _draft(path).unlink()
        path.unlink(missing_ok=True)
    except OSError as error:
        raise bad_argument(OPTION, f"{path} cannot be written: {error.strerror}.") from error
    return str(path)


def write(path: str, entries: Mapping[str, Any]) -> None:
    draft = _draft(Path(path))
    try:
        draft.write_text(json.dumps(entries, indent=2) + "\n", encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _draft(path: Path) -> Path:
    return path.with_name(f".gpulease-{os.getpid()}.tmp")
