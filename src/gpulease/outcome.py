# SPDX-License-Identifier: GPL-3.0-or-later
"""From the result file to an exit status."""

from __future__ import annotations

import shlex
from typing import Any

HOST_FAULT, MAX_TIME, REFUSED, NO_PROGRAM = 123, 124, 125, 127
# ssh's words, and what to do about them when it could not ask.
_SSH_ADVICE = {
    "Host key verification failed": "ssh does not know or accept the key of {host}. Log in once with ssh, to see why.",
    "Permission denied (": "{host} refused the login. Check the account, and load your key with ssh-add.",
}
# The collection's messages name playbooks and variables. These say the same in the command's words.
_WAYS_OUT = {
    "busy": "`gpulease ps {host}` shows who has it. To wait, add --queue to a run, or --wait-timeout 2h. "
    "To end a run or a pause of yours: gpulease stop {host} NAME",
    "not_enough_memory": "`gpulease ps {host}` shows who has the memory, and `gpulease clear {host}` ends leftovers.",
    "not_resumable": "To stop it for good: gpulease stop {host} NAME. The flag for the next run is --resumable.",
    "upload_too_large": "The flags for that are --upload-exclude, --upload-max-size and --upload-max-files.",
    "fetch_failed": "To try again: gpulease fetch {host}",
    "restore_failed": "To try again: gpulease stop {host} NAME. To give up on a server, add --forget SERVER.",
}


def exit_status(ansible_status: int, results: dict[str, Any], *, ends_with_job: bool) -> int:
    """That of the first host that failed by itself. Success needs Ansible's word and every host's."""
    failed = [result for result in results.values() if result.get("reason")]
    if not failed:
        return 0 if results and ansible_status == 0 else REFUSED
    first = next((result for result in failed if result["reason"] != "peer_failed"), failed[0])
    if ends_with_job and first["reason"] != "peer_failed":
        if first.get("stopped_by") == "max_time":
            return MAX_TIME
        if code := first.get("exit_code"):
            return int(128 - code if code < 0 else code) % 256 or REFUSED
    if first["reason"] == "command_missing":
        return NO_PROGRAM
    return HOST_FAULT if first.get("host_fault") or first["reason"] == "unreachable" else REFUSED


def advice(results: dict[str, Any]) -> list[str]:
    unreachable = {host: str(one.get("msg")) for host, one in results.items() if one.get("reason") == "unreachable"}
    return [
        line.format(host=host) for host, msg in unreachable.items() for sign, line in _SSH_ADVICE.items() if sign in msg
    ]


def ways_out(results: dict[str, Any], host: str) -> list[str]:
    reasons = {one.get("reason") for one in results.values()}
    return [line.format(host=shlex.quote(host)) for reason, line in _WAYS_OUT.items() if reason in reasons]


def statuses(results: dict[str, Any]) -> dict[str, Any]:
    """For `ps --json`."""
    return {
        host: one.get("status") or {"failed": True, "reason": one.get("reason"), "msg": one.get("msg")}
        for host, one in results.items()
    }
