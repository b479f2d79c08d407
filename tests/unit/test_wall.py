# SPDX-License-Identifier: GPL-3.0-or-later
"""Start times and windows, in zones with daylight saving."""

import time
from datetime import date, datetime

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.queue import agenda
from ansible_collections.gpulease.core.plugins.module_utils._system import wall
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure

BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"  # in 2027, forward on 28 March and back on 31 October
EVENING = "2027-01-03T21:30:00+01:00"


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", BERLIN)
        time.tzset()
        yield
    time.tzset()


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("01:00", "2027-01-04T01:00:00+01:00"),
        (" 1:00 ", "2027-01-04T01:00:00+01:00"),
        ("1am", "2027-01-04T01:00:00+01:00"),
        ("12 AM", "2027-01-04T00:00:00+01:00"),
        ("midnight", "2027-01-04T00:00:00+01:00"),
        ("24:00", "2027-01-04T00:00:00+01:00"),
        ("10:15pm", "2027-01-03T22:15:00+01:00"),
        ("21:29:59", "2027-01-04T21:29:59+01:00"),
        ("tomorrow 22:00", "2027-01-04T22:00:00+01:00"),
        ("today 22:00", "2027-01-03T22:00:00+01:00"),
        ("now", EVENING),
        ("+2h", "2027-01-03T23:30:00+01:00"),
        ("in 1 hour 30 min", "2027-01-03T23:00:00+01:00"),
        ("2027-07-01 01:00", "2027-07-01T01:00:00+02:00"),
        ("2027-01-04T01:00:00Z", "2027-01-04T02:00:00+01:00"),
        ("2027-01-04T01:00:00.000-05:30", "2027-01-04T07:30:00+01:00"),
        ("2027-01-04 01:00 +0800", None),
        (datetime(2027, 1, 4, 1), "2027-01-04T01:00:00+01:00"),
    ],
)
def test_start_times_as_people_write_them(typed, meant):
    if meant:
        assert wall.iso(wall.parse_start(typed, "at", at(EVENING))) == meant
    else:
        with pytest.raises(Failure, match=r"2027-01-03 18:00 CET \(UTC\+01:00\) has passed. On the host it is"):
            wall.parse_start(typed, "at", at(EVENING))


@pytest.mark.parametrize("typed", [1320, "1320", 22.3, "+30", True])
def test_a_time_that_yaml_made_a_number_is_refused(typed):
    for parse in (lambda: wall.parse_start(typed, "at", at(EVENING)), lambda: wall.parse_window(typed, "window")):
        with pytest.raises(Failure, match="quote it"):
            parse()


@pytest.mark.parametrize(
    "typed", ["25:00", "13pm", "1:60", "tonight", "2027-02-30 01:00", date(2027, 2, 1), "+2 moons"]
)
def test_what_is_no_time_is_refused(typed):
    with pytest.raises(Failure, match=r"at: .* is not a (time|duration)\. Write it like"):
        wall.parse_start(typed, "at", at(EVENING))


def test_a_time_that_the_clocks_skip_is_the_moment_of_the_jump_and_one_that_they_repeat_is_its_first():
    assert wall.iso(wall.parse_start("02:30", "at", at("2027-03-27T22:00+01:00"))) == "2027-03-28T03:00:00+02:00"
    assert wall.iso(wall.parse_start("02:30", "at", at("2027-10-30T22:00+02:00"))) == "2027-10-31T02:30:00+02:00"
    assert wall.iso(wall.parse_start("07:00", "at", at("2027-10-30T22:00+02:00"))) == "2027-10-31T07:00:00+01:00"
    assert wall.iso(wall.parse_start("+6h", "at", at("2027-03-27T22:00+01:00"))) == "2027-03-28T05:00:00+02:00"


@pytest.mark.parametrize("typed", ["22:00-07:00", "22:00 - 7:00", "22-7", "10pm to 7am", "22:00\u201307:00"])
def test_windows_as_people_write_them(typed):
    assert str(wall.parse_window(typed, "window")) == "22:00-07:00"


@pytest.mark.parametrize("typed", ["22:00", "22:00-", "nights", "22:00-07:00-09:00", "00:00-24:00", "7:00-07:00"])
def test_what_is_no_window_is_refused(typed):
    with pytest.raises(Failure, match=r"is not a window|closes when it opens"):
        wall.parse_window(typed, "window")


@pytest.mark.parametrize(
    ("window", "now", "opens", "closes"),
    [
        ("22:00-07:00", "2027-01-04T03:00+01:00", "2027-01-03T22:00+01:00", "2027-01-04T07:00+01:00"),
        ("22:00-07:00", "2027-01-04T06:59:30+01:00", "2027-01-04T22:00+01:00", "2027-01-05T07:00+01:00"),
        ("20:00-24:00", "2027-01-04T12:00+01:00", "2027-01-04T20:00+01:00", "2027-01-05T00:00+01:00"),
        ("22:00-07:00", "2027-03-27T12:00+01:00", "2027-03-27T22:00+01:00", "2027-03-28T07:00+02:00"),
        ("22:00-07:00", "2027-10-30T12:00+02:00", "2027-10-30T22:00+02:00", "2027-10-31T07:00+01:00"),
        # It is skipped that night; and it does not open again in the hour that is repeated.
        ("02:10-02:50", "2027-03-28T00:00+01:00", "2027-03-29T02:10+02:00", "2027-03-29T02:50+02:00"),
        ("01:00-02:30", "2027-10-31T02:05+01:00", "2027-11-01T01:00+01:00", "2027-11-01T02:30+01:00"),
    ],
)
def test_a_window_keeps_to_the_clock_on_the_wall(window, now, opens, closes):
    assert wall.parse_window(window, "window").first_with(60, at(now)) == (at(opens), at(closes))


def request(**fields):
    return {"at": None, "window": None, "grace": 60, **fields}


def test_a_run_with_a_time_and_a_window_waits_for_both():
    night, now = list(wall.parse_window("22:00-07:00", "window")), at(EVENING)
    assert agenda.first_chance(request(), now) is None
    for start, meant in (
        ("01-04T01:00", "01-04T01:00"),
        ("01-04T12:00", "01-04T22:00"),
        ("01-03T12:00", "01-03T22:00"),
    ):
        wait = agenda.first_chance(request(window=night, at=at(f"2027-{start}+01:00")), now)
        assert wait.until == at(f"2027-{meant}+01:00")
    assert wait.what == "its window, 22:00-07:00, which opens at 2027-01-03 22:00 CET (UTC+01:00)."
    assert not agenda.has_missed_its_start(request(window=night, at=now - 86400), None, now)
