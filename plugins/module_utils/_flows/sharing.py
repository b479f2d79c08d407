# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether we fit on devices that others have claimed. A claim can refuse us, and never does more."""

from __future__ import annotations

import os
from collections.abc import Collection

from .._lease.account import Account
from .._probe.model import Device, Holder, Snapshot
from .._record import claim, neighbours
from .._record.neighbours import Neighbour
from .._system.errors import Failure
from .._system.quantities import Size, show_size
from .._system.text import listed
from .stakes import Stake, stakes

_ADVICE = "Wait for it with wait_timeout, or choose other devices with pick (train_wait_timeout, train_pick)."
_SECOND_LOOK = 0.5


def others(account: Account) -> list[Neighbour]:
    """The claims of other accounts, and those of our other leases on devices that share their memory with more.

    On the rest, our own leases keep each other off, and share their pauses.
    """
    ours = []
    for lease in account.others:
        whole = claim.of(lease)
        whole["devices"] = {key: one for key, one in whole["devices"].items() if key in lease.devices}
        ours.append(Neighbour(os.geteuid(), lease.id, whole))
    return [*account.neighbours, *ours]


def admit(
    account: Account, devices: list[Device], need: Size | None, *, need_is_final: bool = True, publish: bool = True
) -> None:
    """Raise `busy`, or warn. Without a need we may take anything, so it is no fit where a server waits to return.

    With `publish`, the need goes into our claim once the lease is acquired.
    """
    lease = account.open_lease
    for device in devices:
        total = device.total_bytes or 0
        wanted = need.of(total) if need else lease.record.get("needs", {}).get(device.id) if lease else None
        if need and publish:
            account.needs[device.id] = need.of(total)
        there = stakes(others(account), device)
        if not there:
            continue
        said = _sentence(device, there)
        came = lease.record["acquired"] if lease and device.id in lease.devices else float("inf")
        earlier = [stake for stake in there if stake.neighbour.claim["since"] < came]
        left = max(0, total - device.idle_bytes - sum(stake.size for stake in there))
        if device.single_context and earlier:
            raise Failure("busy", f"{said} Its compute mode admits one process at a time. {_ADVICE}")
        if wanted is not None and left < wanted <= total:
            raise Failure("busy", f"{said} That leaves {show_size(left)}, not {show_size(wanted)}. {_ADVICE}")
        if wanted is None and need_is_final and any(stake.owed for stake in earlier):
            raise Failure("busy", f"{said} To run beside it, give a need of at most {show_size(left)}. {_ADVICE}")
        if said not in account.warnings:
            account.warnings.append(said)


def require_known_needs(account: Account, devices: list[Device]) -> None:
    """For a hold of all that is free. Beside a lease that has not said what it needs, that would starve its job."""
    for device in devices:
        if there := [stake for stake in stakes(others(account), device) if stake.need is None]:
            advice = "It has not said what it needs. Hold a size, or choose other devices."
            raise Failure("busy", f"{_sentence(device, there)} {advice}")


def mention(account: Account, devices: list[Device]) -> None:
    """For a run that attaches. Its job runs already, so nothing is refused."""
    for device in devices:
        if there := stakes(others(account), device):
            account.warnings.append(_sentence(device, there))


def _sentence(device: Device, there: list[Stake]) -> str:
    more = f"; and by {len(there) - 4} more" if len(there) > 4 else ""
    return f"{device.label[0].upper()}{device.label[1:]} is claimed by {'; and by '.join(map(str, there[:4]))}{more}."


def promised(account: Account, seen: Snapshot) -> dict[str, int]:
    """By device id, what is free now and that other leases will want."""
    found: dict[str, int] = {}
    for device in seen.devices:
        for stake in stakes(others(account), device):
            has = seen.held([one for one in seen.holders if _is_work(one, stake.neighbour)], device)
            found[device.id] = found.get(device.id, 0) + max(0, stake.size - has)
    return found


def _is_work(holder: Holder, other: Neighbour) -> bool:
    """Whether it seems to be that lease's. What we cannot tell counts twice, which errs on their side."""
    if holder.identity is None or holder.identity.start_ticks < other.claim["since"] * os.sysconf("SC_CLK_TCK") - 1:
        return False
    in_engine = other.claim["in_container"] and holder.owner.kind == "container" and holder.owner.uid is None
    return in_engine or other.uid in (holder.uid, holder.owner.uid)


def too_little(account: Account, devices: list[Device]) -> Failure:
    """For a need that would be met but for what is promised."""
    there = {f"{device.label} by {stake}" for device in devices for stake in stakes(others(account), device)}
    return Failure("busy", f"Too little is left beside what is claimed: {listed(sorted(there), most=4)}. {_ADVICE}")


def paused_by_others(account: Account, servers: dict[str, Collection[int]]) -> dict[str, str]:
    """Of these servers, given as pids by key, those that another account has paused, and why we leave them.

    Ask after the servers have been asked. If one seemed empty because of such a pause, that is on record by then.
    """
    found = {}
    for other in (*account.neighbours, *neighbours.read(neighbours.names(account.own_ids), [], _SECOND_LOOK)):
        for key, pids in servers.items():
            if claim.checksum(key) in other.claim["paused"] or not set(pids).isdisjoint(other.claim["pids"]):
                found[key] = f"{other.label} has paused it, and will bring it back"
    return found
