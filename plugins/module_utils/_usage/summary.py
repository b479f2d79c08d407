# SPDX-License-Identifier: GPL-3.0-or-later
"""What a usage file adds up to, in one pass and constant memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Any, TypedDict

from .reading import read
from .rows import Described, Row, describe

Window = tuple[float, float]
Events = Sequence[Mapping[str, Any]]
ALWAYS: list[Window] = [(-inf, inf)]


class DeviceUsage(Described):
    sampled_seconds: float
    peak_used_bytes: int | None
    mean_utilization_percent: float | None
    p95_utilization_percent: int | None
    idle_percent: float | None
    mean_power_watts: float | None
    energy_watt_hours: float | None
    peak_temperature_celsius: float | None


class Summary(TypedDict):
    usage: list[DeviceUsage]


class Tally:
    """One device's figures."""

    def __init__(self, label: str) -> None:
        self.label = label
        self._seconds = self._idle = self._work = self._powered = self._joules = 0.0
        self._levels = [0.0] * 101  # seconds spent at each utilisation
        self._peak: float | None = None
        self._hottest: float | None = None

    def add(self, row: Row) -> None:
        _time, _label, seconds, idle, utilization, peak_utilization, _activity, used, power, temperature = row
        self._seconds += seconds
        if utilization is not None:
            self._work += utilization * seconds
            self._idle += idle or 0
            if idle and idle < seconds:  # a merged row: put its work in the part that was not idle
                self._levels[0] += idle
                utilization = min(utilization * seconds / (seconds - idle), peak_utilization or 100)
                self._levels[min(100, max(0, round(utilization)))] += seconds - idle
            else:
                self._levels[min(100, max(0, round(utilization)))] += seconds
        if power is not None:
            self._powered += seconds
            self._joules += power * seconds
        if used is not None and (self._peak is None or used > self._peak):
            self._peak = used
        if temperature is not None and (self._hottest is None or temperature > self._hottest):
            self._hottest = temperature

    def _p95(self) -> int:
        above = sum(self._levels) * 0.05
        for level in range(100, 0, -1):
            above -= self._levels[level]
            if above < -1e-9:
                return level
        return 0

    def view(self) -> DeviceUsage:
        rated = sum(self._levels)
        return {
            **describe(self.label),
            "sampled_seconds": round(self._seconds, 3),
            "peak_used_bytes": None if self._peak is None else int(self._peak),
            "mean_utilization_percent": round(self._work / rated, 1) if rated else None,
            "p95_utilization_percent": self._p95() if rated else None,
            "idle_percent": round(100 * self._idle / rated, 1) if rated else None,
            "mean_power_watts": round(self._joules / self._powered, 1) if self._powered else None,
            "energy_watt_hours": round(self._joules / 3600, 4) if self._powered else None,
            "peak_temperature_celsius": self._hottest,
        }


def job_windows(events: Events) -> list[Window]:
    """When at least one job ran."""
    windows, running, since = [], 0, 0.0
    for event in sorted(events, key=lambda event: event["time"]):
        if event["event"] == "job_started":
            since, running = since if running else event["time"], running + 1
        elif event["event"] == "job_ended" and running:
            running -= 1
            if not running:
                windows.append((since, event["time"]))
    if running:  # its end went unseen; the release then bounds it
        windows.append((since, _first(events, ("release",), since)))
    return windows


def _first(events: Events, names: tuple[str, ...], since: float) -> float:
    return float(min((one["time"] for one in events if one["event"] in names and one["time"] >= since), default=inf))


def of_file(path: str, events: Events | None = None) -> Summary:
    return summarise(read(path), events)


def summarise(rows: Iterable[Row], events: Events | None = None) -> Summary:
    """The `usage` of a whole run. With a borrow's `events`, that of the time that its jobs ran."""
    counted = job_windows(events or []) or ALWAYS
    tallies: dict[str, Tally] = {}
    for row in rows:
        tally = tallies.get(row.label) or tallies.setdefault(row.label, Tally(row.label))
        if _within(row.time, counted):
            tally.add(row)
    return {"usage": [tally.view() for tally in tallies.values()]}


def _within(moment: float, windows: list[Window]) -> bool:
    for start, end in windows:  # noqa: SIM110 (a generator here doubles the time for a long run)
        if start < moment <= end:
            return True
    return False
