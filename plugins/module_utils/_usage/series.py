# SPDX-License-Identifier: GPL-3.0-or-later
"""A run reduced to a few hundred points for each device, for charts. Peaks and gaps survive."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from math import ceil
from typing import TypedDict

from .._system.quantities import MIB
from .rows import Merger, Row, describe

_SHORTEST_GAP = 1.0
_MOST_GAPS = 100


class DeviceSeries(TypedDict):
    """Each column is its values with commas between. An unknown one is empty."""

    utilization_percent: str
    peak_utilization_percent: str
    used_mib: str
    power_watts: str
    temperature_celsius: str
    gaps: list[list[float]]  # the start and the end of each


class Reduced(TypedDict):
    start: float
    end: float
    series: dict[str, DeviceSeries]  # by device id


class _Series:
    def __init__(self) -> None:
        self.slots: dict[int, Merger] = {}
        self.gaps: list[tuple[float, float]] = []  # the longest, as (length, start)
        self.last: float | None = None

    def add(self, row: Row, slots: range) -> None:
        for slot in slots:
            if slot in self.slots:
                self.slots[slot].add(row)
            else:
                self.slots[slot] = Merger(row)

    def reach(self, begins: float, ends: float) -> None:
        if self.last is not None and begins - self.last >= _SHORTEST_GAP:
            keep = heapq.heappush if len(self.gaps) < _MOST_GAPS else heapq.heappushpop
            keep(self.gaps, (begins - self.last, self.last))
        self.last = ends

    def view(self, count: int) -> DeviceSeries:
        rows = [self.slots[slot].row() if slot in self.slots else None for slot in range(count)]

        # Text, because Ansible takes far longer to pass a million numbers than a few thousand strings.
        def column(field: str, unit: int = 1) -> str:
            values = (row and getattr(row, field) for row in rows)
            return ",".join("" if value is None else str(round(value / unit)) for value in values)

        return {
            "utilization_percent": column("utilization"),
            "peak_utilization_percent": column("peak_utilization"),
            "used_mib": column("used", MIB),
            "power_watts": column("power"),
            "temperature_celsius": column("temperature"),
            "gaps": sorted([round(start, 1), round(start + length, 1)] for length, start in self.gaps),
        }


def reduce(rows: Callable[[], Iterable[Row]], points: int) -> Reduced | None:
    """At most `points` equal steps from the run's start to its end. None if it has no rows."""
    start, end, samples, previous = float("inf"), float("-inf"), 0, None
    for row in rows():
        start, end = min(start, row.time - row.seconds), max(end, row.time)
        samples, previous = samples + (row.time != previous), row.time
    if not samples:
        return None
    count = min(points, samples * 4)
    step = max(end - start, 0.001) / count
    devices: dict[str, _Series] = {}
    for row in rows():
        series = devices.get(row.label) or devices.setdefault(row.label, _Series())
        if row.time > end or all(value is None for value in row[3:]):
            continue
        series.reach(row.time - row.seconds, row.time)
        # The steps whose middle the row covers; if there is none, the step that it lies in.
        left, right = (row.time - row.seconds - start) / step, (row.time - start) / step
        inside = min(count - 1, int((left + right) / 2))
        series.add(row, range(ceil(left - 0.5), ceil(right - 0.5)) or range(inside, inside + 1))
    for series in devices.values():
        series.reach(end, end)
    views = {describe(label)["id"]: series.view(count) for label, series in devices.items()}
    return {"start": round(start, 3), "end": round(end, 3), "series": views}
