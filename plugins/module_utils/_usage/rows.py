# SPDX-License-Identifier: GPL-3.0-or-later
"""The usage file: CSV with one row for each device and sample. docs/monitoring.md describes the columns."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypedDict

# The columns from `host` to `total_bytes` say which device a row is about. They are kept as one piece, its label.
HEADER = (
    "time,host,index,id,name,total_bytes,seconds,idle_seconds,utilization_percent,peak_utilization_percent,"
    "memory_activity_percent,used_bytes,power_watts,temperature_celsius\n"
)
COLUMNS = HEADER.strip().split(",")
IDLE_BELOW_PERCENT = 5
LARGEST_NUMBER = 1e20


class Row(NamedTuple):
    """What one device did in the `seconds` up to `time`."""

    time: float
    label: str
    seconds: float
    idle_seconds: float | None
    utilization: float | None
    peak_utilization: float | None
    memory_activity: float | None
    used: float | None
    power: float | None
    temperature: float | None


class Described(TypedDict):
    index: int | None
    id: str
    name: str
    total_bytes: int | None


def label(host: str, index: int | None, device_id: str, name: str, total_bytes: int | None) -> str:
    return ",".join(_cell(value) for value in (host, index, device_id, name, total_bytes))


def _cell(value: object) -> str:
    """Text that needs no quoting, and that no spreadsheet takes for a formula."""
    text = "" if value is None else str(value)[:100]
    return "".join(c if c.isprintable() and c not in ',;"' else " " for c in text).lstrip("=+-@ ").rstrip()


def describe(device_label: str) -> Described:
    _host, index, device_id, name, total = device_label.split(",")
    index_number, total_bytes = (int(text) if text.isdecimal() else None for text in (index, total))
    return {"index": index_number, "id": device_id, "name": name, "total_bytes": total_bytes}


def line(row: Row) -> str:
    whole, milliseconds = divmod(int(row.time * 1000 + 0.01), 1000)
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(whole))
    numbers = ",".join(map(_digits, row[2:]))
    return f"{moment}.{milliseconds:03}Z,{row.label},{numbers}\n"


def _digits(value: float | None) -> str:
    if value is not None and abs(value) < LARGEST_NUMBER:  # anything else is no reading
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return ""


class Merger:
    """Folds rows of one device into one: time adds up, rates are averaged, and peaks are kept."""

    def __init__(self, first: Row) -> None:
        self._label = first.label
        self._time = self._seconds = 0.0
        self._idle: float | None = None
        self._sums, self._weights = [0.0] * 3, [0.0] * 3
        self._peaks: list[float | None] = [None] * 3
        self.add(first)

    def add(self, row: Row) -> None:
        self._time = row.time
        self._seconds += row.seconds
        if row.idle_seconds is not None:
            self._idle = (self._idle or 0) + row.idle_seconds
        for at, rate in enumerate((row.utilization, row.memory_activity, row.power)):
            if rate is not None:
                self._sums[at] += rate * row.seconds
                self._weights[at] += row.seconds
        for at, level in enumerate((row.peak_utilization, row.used, row.temperature)):
            peak = self._peaks[at]
            if level is not None and (peak is None or level > peak):
                self._peaks[at] = level

    def row(self) -> Row:
        utilization, activity, power = (
            total / weight if weight else None for total, weight in zip(self._sums, self._weights)
        )
        peak, used, heat = self._peaks
        return Row(self._time, self._label, self._seconds, self._idle, utilization, peak, activity, used, power, heat)


def merged(rows: Iterable[Row], span: float, breaks: Iterable[float] = ()) -> Iterator[Row]:
    """One row for each device and `span`. The last sample before a break stays alone, and no row crosses one."""
    ahead = sorted(breaks, reverse=True)
    groups: dict[str, Merger] = {}
    latest: dict[str, Row] = {}
    slot = None
    for row in rows:
        crossed = bool(ahead) and row.time > ahead[-1]
        while ahead and row.time > ahead[-1]:
            ahead.pop()
        if crossed or row.time // span != slot:
            yield from _flush(groups, latest, apart=crossed)
            slot = row.time // span
        if row.label in latest:
            _fold(groups, latest[row.label])
        latest[row.label] = row
    yield from _flush(groups, latest, apart=True)


def _fold(groups: dict[str, Merger], row: Row) -> None:
    if row.label in groups:
        groups[row.label].add(row)
    else:
        groups[row.label] = Merger(row)


def _flush(groups: dict[str, Merger], latest: dict[str, Row], *, apart: bool) -> Iterator[Row]:
    if not apart:
        for row in latest.values():
            _fold(groups, row)
        latest.clear()
    yield from (group.row() for group in groups.values())
    yield from latest.values()
    groups.clear()
    latest.clear()
