# SPDX-License-Identifier: GPL-3.0-or-later
"""Choosing devices on a shared host."""

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows import pick
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device, Holder, Owner, Snapshot
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.module_utils._system.quantities import GIB, Size


def chosen(wish, *cards, claimed=None):
    """Each card has 80 GiB, and is given as (vendor, its holder's name, GiB in use)."""
    devices, holders = [], []
    for index, (vendor, name, used) in enumerate(cards):
        figures = (None, None) if used is None else (used * GIB, (80 - used) * GIB)
        devices.append(Device(f"d{index}", index, vendor, "card", False, 80 * GIB, *figures))
        if name:
            holders.append(Holder(100 + index, None, name, 0, {f"d{index}": used * GIB}, frozenset(), Owner("process")))
    seen = Snapshot(devices, holders, [])
    return [d.index for d in pick.choose(pick.parse(wish), seen, claimed or {}, lambda holder: holder.name == "server")]


IDLE, SHARED, SERVING, FULL = ("nvidia", None, 0), ("nvidia", "x", 10), ("nvidia", "server", 70), ("nvidia", "x", 70)


@pytest.mark.parametrize(("count", "expected"), [(1, [3]), (2, [2, 3]), (3, [1, 2, 3])])
def test_unused_devices_come_before_shared_ones_and_those_before_pausing(count, expected):
    assert chosen({"count": count, "free": "40G"}, FULL, SERVING, SHARED, IDLE) == expected


def test_a_bare_count_wants_devices_that_nobody_uses():
    assert chosen(1, SHARED, ("nvidia", "Xorg", 1)) == [1]


def test_a_choice_never_spans_vendors():
    assert chosen(2, IDLE, ("amd", None, 0), FULL, ("amd", None, 0)) == [1, 3]


def test_a_refusal_says_what_is_in_the_way_and_unknown_is_not_free():
    with pytest.raises(Failure) as refusal:
        chosen({"free": "50%", "pause": "no"}, IDLE, SERVING, ("nvidia", None, None), claimed={"d0": "the lease 'a'"})
    assert refusal.value.reason == "busy"
    assert "device 0 is in the lease 'a', device 1 has 10 GiB free beside server (pid 101, 70 GiB)" in refusal.value.msg


@pytest.mark.parametrize("wish", [3, {"free": "81G"}])
def test_what_the_host_can_never_offer_is_not_waited_for(wish):
    with pytest.raises(Failure) as refusal:
        chosen(wish, IDLE, IDLE)
    assert refusal.value.reason == "no_device"


def test_ordinary_spellings():
    assert pick.parse(" 2 ") == pick.parse({"count": "2", "free": ""}) == pick.PickRequest(2, None)
    assert pick.parse({"free": "1 gb"}) == pick.PickRequest(1, Size(GIB)) and pick.parse("") is None


@pytest.mark.parametrize(
    "wish",
    [0, -1, 1.5, True, "9" * 5000, [1], {"cuont": 1}, {"free": 40}, {"pause": "maybe"}],
    ids=lambda wish: str(wish)[:20],
)
def test_bad_wishes_are_refused(wish):
    with pytest.raises(Failure) as refusal:
        pick.parse(wish)
    assert refusal.value.reason == "bad_argument"
