# SPDX-License-Identifier: GPL-3.0-or-later
"""Why a call cannot give what was asked for, and who is in the way."""

from __future__ import annotations

from ..._record.marker import marker_of
from ..._system.errors import Failure
from .. import sharing
from ..call import Call
from . import contexts, hints, measure, report
from .plan import Move, Plan, is_stopped
from .situation import Situation

NOTHING_DONE, ALL_UNDONE = "Nothing was stopped.", "Everything was put back."
_WORTH_A_HINT = 512 << 20
_MOST_HINTS = 8


def require_share(now: Situation, moves: list[Move]) -> None:
    """The plan is for our need alone: anyone can make a claim up, so none may get a server stopped."""
    promised = sharing.promised(now.account, now.seen)
    for key, spare in now.need.spare(now.devices).items():
        freed = sum(move.target.memory.get(key, 0) for move in moves)
        freed += now.hidden.get(key, 0) if any(key in move.target.may_hold for move in moves) else 0
        if promised.get(key) and spare + freed < promised[key]:
            raise sharing.too_little(now.account, now.devices)


def too_little(call: Call, now: Situation, failed: Plan, outcome: str) -> Failure:
    whys = _list_left(call, now, failed)
    going = [target for target in now.targets.values() if failed.verdicts[target.key].way]
    room, need = now.need.room(now.devices), now.need.by_device
    most = {key: max(0, room.get(key, 0) + sum(one.memory.get(key, 0) for one in going)) for key in need}
    hoped = {key: size for key, size in now.hidden.items() if any(key in one.may_hold for one in going)}
    counted = {pid for target in going for pid in target.pids} | now.need.counted()
    return report.too_little(now.seen, need, most, hoped, counted, whys, listening_holders(now), outcome)


def require_contexts(call: Call, now: Situation, planned: Plan, outcome: str) -> None:
    """On a device that admits one, every other must be gone, or be about to go."""
    targets = [one for one in now.targets.values() if outcome == NOTHING_DONE and planned.verdicts[one.key].way]
    going = {holder.pid for holder in now.seen.holders if any(measure.belongs(holder, one) for one in targets)}
    if left := contexts.others(now.seen, going | now.need.own_pids):
        hinted = {pid: report.unknown_server(item) for pid, item in listening_holders(now).items()}
        raise contexts.refusal(left, now.seen, {**hinted, **_list_left(call, now, planned)}, outcome)


def listening_holders(now: Situation) -> dict[int, str]:
    """By pid, the item of `servers` for each holder that may be large, is no target, and serves a port."""
    seen, known = now.seen, {pid for target in now.targets.values() for pid in target.pids}
    large = [one for one in seen.holders if any(seen.held([one], device) >= _WORTH_A_HINT for device in seen.devices)]
    large += [one for device in seen.devices for one in seen.may_hold(device)]
    pids = dict.fromkeys(one.pid for one in large if one.identity)
    others = [pid for pid in pids if pid not in known and marker_of(pid) is None]
    return {pid: item for pid in others[:_MOST_HINTS] if (item := hints.listener(pid))}


def _list_left(call: Call, now: Situation, failed: Plan) -> dict[int, str]:
    """Into the result of a call that fails. Returns the reasons, by pid."""
    facts, whys = now.facts(), {}
    for target in facts.targets:
        if not failed.verdicts[target.key].way and not is_stopped(target, facts):
            item = report.left_entry(target, failed.verdicts[target.key], now.ids)
            call.result["left"].append(item)
            whys.update(dict.fromkeys(target.pids, item["why"]))
    return whys
