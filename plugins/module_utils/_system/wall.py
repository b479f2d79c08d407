# SPDX-License-Identifier: GPL-3.0-or-later
"""Start times and daily windows, on the host's wall clock and in its zone. Moments are Unix time."""

from __future__ import annotations

import calendar
import re
import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import NamedTuple

from .errors import Failure, bad_argument
from .quantities import MAX_SECONDS, parse_duration, show_duration

_DAY = 86400
_NAMED = {"midnight": 0, "noon": _DAY // 2}
_TIME_OF_DAY = r"([0-9]{1,2})(?::([0-5][0-9])(?::([0-5][0-9])(?:\.[0-9]+)?)?)? ?(am|pm)?"
_DATED = r"([0-9]{4}-[0-9]{2}-[0-9]{2})[t ]+(.+?) ?(z|utc|([+-])([0-9]{2}):?([0-5][0-9])?)?"


class Window(NamedTuple):
    """In seconds after midnight. One that closes before it opens spans the night."""

    opens: int
    closes: int

    def __str__(self) -> str:
        shape = "%H:%M:%S" if self.opens % 60 or self.closes % 60 else "%H:%M"
        return "-".join(time.strftime(shape, time.gmtime(at)) for at in self)

    @property
    def length(self) -> int:
        return (self.closes - self.opens) % _DAY

    def first_with(self, seconds: float, after: float) -> tuple[float, float]:
        """When the first one opens and closes that still has so many seconds left, which its length must allow."""
        day = _day_of(after) - timedelta(days=1)
        while True:
            opens = moment(day, self.opens)
            closes = moment(day + timedelta(days=self.closes < self.opens), self.closes)
            if closes - max(opens, after) >= seconds:
                return opens, closes
            day += timedelta(days=1)


def moment(day: date, seconds: int) -> float:
    """When the clock first reads that time of that day, or jumps past it for daylight saving."""
    wanted = calendar.timegm(day.timetuple()) + seconds

    def reading(at: int) -> int:
        return at + time.localtime(at).tm_gmtoff

    early, late = sorted(wanted - time.localtime(wanted + side).tm_gmtoff for side in (-_DAY, _DAY))
    while reading(early) < wanted and early < late:
        early += 1
    return early


def parse_start(value: object, option: str, now: float) -> float:
    text = _text(value, option, '"22:00"')
    if text == "now":
        return now
    if relative := re.fullmatch(r"(?:now ?\+|\+|in ) ?(.*[a-z])", text):
        return now + parse_duration(relative[1], option)
    at = _next_time(text, now) or _dated_time(text)
    if at is None:
        raise bad_argument(option, f'{value!r} is not a time. Write it like "01:00", "2027-01-04 01:00" or +2h.')
    if at < now:
        raise bad_argument(option, f"{show(at)} has passed. On the host it is {show(now)}.")
    if at > now + MAX_SECONDS:
        raise bad_argument(option, f"{value!r} is further off than the limit of 366 days.")
    return at


def _next_time(text: str, now: float) -> float | None:
    day, _space, rest = text.partition(" ")
    seconds, today = _seconds(rest if day in ("today", "tomorrow") else text), _day_of(now)
    if seconds is None:
        return None
    at = moment(today, seconds)
    is_today = day == "today" or (at >= now and day != "tomorrow")
    return at if is_today else moment(today + timedelta(days=1), seconds)


def _dated_time(text: str) -> float | None:
    match = re.fullmatch(_DATED, text)
    seconds = _seconds(match[2]) if match else None
    if match and seconds is not None:
        with suppress(ValueError, OverflowError):
            day = date.fromisoformat(match[1])
            if not match[3]:
                return moment(day, seconds)
            offset = int(match[5] or 0) * 3600 + int(match[6] or 0) * 60
            return calendar.timegm(day.timetuple()) + seconds - (-offset if match[4] == "-" else offset)
    return None


def parse_window(value: object, option: str) -> Window:
    example = '"22:00-07:00"'
    ends = [_seconds(part) for part in re.split(r" ?(?:[-\u2013]|\bto\b) ?", _text(value, option, example))]
    if len(ends) != 2 or ends[0] is None or ends[1] is None:
        raise bad_argument(option, f"{value!r} is not a window. Write it like {example}.")
    window = Window(ends[0] % _DAY, ends[1] % _DAY)
    if not window.length:
        raise bad_argument(option, f"{value!r} closes when it opens. To run at any time, leave it out.")
    return window


def _text(value: object, option: str, example: str) -> str:
    text = " ".join(str(value).lower().split())
    if isinstance(value, (int, float)) or re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?", text):
        raise _is_a_number(text, option, example)
    return text


def _is_a_number(text: str, option: str, example: str) -> Failure:
    return bad_argument(option, f"{text} is a number. Write it like {example}. In YAML, quote it: 22:00 is 1320 there.")


def _seconds(text: str) -> int | None:
    """After midnight. 24:00 is the end of the day."""
    if not (match := re.fullmatch(_TIME_OF_DAY, text)):
        return _NAMED.get(text)
    hour = int(match[1])
    if match[4] and not 1 <= hour <= 12:
        return None
    hour = hour % 12 + (12 if match[4] == "pm" else 0) if match[4] else hour
    seconds = hour * 3600 + int(match[2] or 0) * 60 + int(match[3] or 0)
    return seconds if seconds <= _DAY else None


def _day_of(at: float) -> date:
    return date(*time.localtime(at)[:3])


def iso(at: float) -> str:
    return datetime.fromtimestamp(round(at)).astimezone().isoformat()


def show(at: float, now: float | None = None) -> str:
    """Such as `2027-01-04 01:00 CET (UTC+01:00)`. With `now`, also how far off it is."""
    local = time.localtime(round(at))
    offset = f"UTC{iso(at)[-6:]}"
    zone = "UTC" if local.tm_zone == "UTC" else f"{local.tm_zone} ({offset})" if local.tm_zone.isalpha() else offset
    left = "" if now is None or at <= now else f", in {show_duration(round(at - now))}"
    return f"{time.strftime('%Y-%m-%d %H:%M:%S' if local.tm_sec else '%Y-%m-%d %H:%M', local)} {zone}{left}"
