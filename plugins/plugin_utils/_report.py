# SPDX-License-Identifier: GPL-3.0-or-later
"""The usage report's page. Its script draws the charts. Private: it can change in any release."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..module_utils._system.quantities import show_duration, show_size
from ..module_utils._system.text import printable

Run = dict[str, Any]
UNKNOWN = "&ndash;"
_COLUMNS = ("Host", "Devices", "Utilisation over time", "Mean", "Top p95", "Idle", "Peak memory", "Energy")


def render(results: Mapping[str, Mapping[str, Any]], title: str) -> str:
    runs, missing = _collect(results)
    script, style = (Path(__file__).with_name(f"_report.{kind}").read_text() for kind in ("js", "css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{_text(title)}</title><style>{style}</style></head>
<body><header><h1>{_text(title)}</h1><p>{_period(runs) if runs else "No recorded run was found."}</p></header>
{_tiles(runs)}{_missing(missing)}{_table(runs)}{"".join(_section(at, run) for at, run in enumerate(runs))}
<div id="tip" hidden></div>
<script type="application/json" id="data">{_data(runs)}</script>
<script>{script}</script></body></html>
"""


def _collect(results: Mapping[str, Mapping[str, Any]]) -> tuple[list[Run], dict[str, str]]:
    runs: dict[str, Run] = {}
    missing = {}
    for name in sorted(results, key=_natural):
        if not results[name].get("runs"):
            missing[name] = results[name].get("msg") or results[name].get("summary") or "No recorded run was found."
        for run in results[name].get("runs") or []:
            # A file from shared storage is about the host that wrote it, not the one that read it.
            runs.setdefault(run["usage_path"], {**run, "title": name if run["lease"] else run["host"]})
    return sorted(runs.values(), key=lambda run: (_natural(run["title"]), run["start"])), missing


def _natural(name: str) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]{1,9})", str(name)))]


def _text(value: object) -> str:
    """Inert in HTML, and in any template that the page passes through."""
    return html.escape(printable(str(value))).replace("{", "&#123;")


def _period(runs: list[Run]) -> str:
    start, end = min(run["start"] for run in runs), max(run["end"] for run in runs)
    first, last = (time.strftime("%Y-%m-%d %H:%M", time.gmtime(moment)) for moment in (start, end))
    return f"{first} to {last.removeprefix(first[:11])} UTC &middot; {show_duration(end - start)}"


def _known(devices: Iterable[Mapping[str, Any]], key: str) -> list[Any]:
    return [device[key] for device in devices if device[key] is not None]


def _mean(devices: list[Any], key: str) -> float | None:
    """Each device counts for as long as it was sampled."""
    rated = [device for device in devices if device[key] is not None]
    seconds = sum(device["sampled_seconds"] for device in rated)
    return sum(device[key] * device["sampled_seconds"] for device in rated) / seconds if seconds else None


def _energy(devices: list[Any]) -> float | None:
    known = _known(devices, "energy_watt_hours")
    return sum(known) if known else None


def _show_percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0f}%"


def _show_energy(watt_hours: float | None) -> str:
    if watt_hours is None:
        return UNKNOWN
    return f"{watt_hours / 1000:,.1f} kWh" if watt_hours >= 1000 else f"{watt_hours:.3g} Wh"


def _show_size(count: int | None) -> str:
    return UNKNOWN if count is None else show_size(count)


def _tiles(runs: list[Run]) -> str:
    devices = [device for run in runs for device in run["usage"]]
    tiles = {
        "Hosts": len({run["title"] for run in runs}),
        "Devices": len({(run["title"], device["id"]) for run in runs for device in run["usage"]}),
        "Mean utilisation": _show_percent(_mean(devices, "mean_utilization_percent")),
        "Time idle": _show_percent(_mean(devices, "idle_percent")),
        "Energy": _show_energy(_energy(devices)),
    }
    cells = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in tiles.items())
    return f'<dl class="tiles">{cells}</dl>' if runs else ""


def _missing(missing: dict[str, str]) -> str:
    items = "".join(f"<li><b>{_text(name)}</b> {_text(' '.join(why.split()))}</li>" for name, why in missing.items())
    return f'<section class="missing"><h2>No data from</h2><ul>{items}</ul></section>' if missing else ""


def _table(runs: list[Run]) -> str:
    head = "".join(f"<th><button>{name}</button></th>" for name in _COLUMNS)
    rows = "\n".join(_row(at, run) for at, run in enumerate(runs))
    legend = "".join(
        f'<span><i class="{key}"></i>{name}</span>'
        for key, name in (("pause", "Pause"), ("job", "Job"), ("restore", "Restore"), ("gap", "No samples"))
    )
    note = "Idle is utilisation below 5%. Lines are means for utilisation and power, and peaks otherwise."
    table = f'<div class="fleet"><table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>'
    return f'{table}<p class="legend">{legend}<small>{note}</small></p>' if runs else ""


def _row(at: int, run: Run) -> str:
    devices = run["usage"]
    names = [device["name"] for device in devices]
    models = ", ".join(f"{names.count(name)} &times; {_text(name)}" for name in dict.fromkeys(names))
    figures = (
        (_mean(devices, "mean_utilization_percent"), _show_percent),
        (max(_known(devices, "p95_utilization_percent"), default=None), _show_percent),
        (_mean(devices, "idle_percent"), _show_percent),
        (max(_known(devices, "peak_used_bytes"), default=None), _show_size),
        (_energy(devices), _show_energy),
    )
    cells = "".join(f'<td data-key="{-1 if value is None else value:f}">{show(value)}</td>' for value, show in figures)  # type: ignore[arg-type]
    scope = " <small>during the job</small>" if run["usage_covers"] == "job" else ""
    return (
        f'<tr><th data-key="{-at}"><a href="#run{at}">{_text(run["title"])}</a>{scope}</th>'
        f'<td data-key="{len(devices)}">{models}</td>'
        f'<td data-key="{run["start"]:f}"><canvas data-run="{at}" role="img" aria-label="Utilisation"></canvas></td>'
        f"{cells}</tr>"
    )


def _section(at: int, run: Run) -> str:
    notes = [_period([run])]
    if run["usage_covers"] == "job":
        notes.append(f"figures are for everyone, during the job of the lease {_text(run['lease'])}")
    if own := max((device.get("job_peak_bytes") or 0 for device in run["usage"]), default=0):
        notes.append(f"the job's own peak {show_size(own)}")
    if run["suggested_need"]:
        notes.append(f"suggested need {_text(run['suggested_need'])}")
    devices = "".join(_device(at, number, device) for number, device in enumerate(run["usage"]))
    heading = f"<summary><h2>{_text(run['title'])}</h2><span>{' &middot; '.join(notes)}</span></summary>"
    return f'<details id="run{at}" open>{heading}{devices}</details>\n'


def _device(at: int, number: int, device: Mapping[str, Any]) -> str:
    name = device["name"] if device["index"] is None else f"{device['index']}: {device['name']}"
    figures = {
        "mean": _show_percent(device["mean_utilization_percent"]),
        "p95": _show_percent(device["p95_utilization_percent"]),
        "idle": _show_percent(device["idle_percent"]),
        "peak": f"{_show_size(device['peak_used_bytes'])} of {_show_size(device['total_bytes'])}",
        "energy": _show_energy(device["energy_watt_hours"]),
    }
    spans = "".join(f"<span>{key} <b>{value}</b></span>" for key, value in figures.items())
    heading = f'<h3 title="{_text(device["id"])}">{_text(name)}</h3>'
    charts = f'<div class="charts" data-run="{at}" data-device="{number}"></div>'
    return f'<div class="device"><div class="about">{heading}{spans}</div>{charts}</div>'


def phases(events: Iterable[Mapping[str, Any]], end: float) -> list[tuple[str, float, float]]:
    """A lease's events as (pause, job or restore; from; to). The pause lasts until the servers begin to return."""
    found = []
    paused = returning = started = None
    jobs = 0
    for event in sorted(events, key=lambda event: event["time"]):
        name, moment = event["event"], float(event["time"])
        if name == "paused" and paused is None:
            paused = moment
        elif name == "job_started":
            started, jobs = started if jobs else moment, jobs + 1
        elif name == "job_ended" and started is not None:
            jobs -= 1
            if not jobs:
                found.append(("job", started, moment))
                started, returning = None, returning and moment  # a release ends the job before it restores
        elif name in ("release", "restoring"):
            returning = moment
        elif name == "restored" and paused is not None:
            found += [("pause", paused, returning or moment), ("restore", returning or moment, moment)]
            paused = returning = None
    if started is not None:
        found.append(("job", started, returning or end))
    if paused is not None:
        found.append(("pause", paused, returning or end))
    return sorted(found, key=lambda phase: phase[1])


def _model(usage: Mapping[str, Any]) -> tuple[str, int]:
    """Equal cards can differ by a few MiB, with their drivers."""
    return usage["name"], round((usage["total_bytes"] or 0) / 2**30)


def _scales(runs: list[Run]) -> dict[tuple[str, int], dict[str, float]]:
    """The highest values of each model on any host, so that the charts of equal cards can be compared by eye."""
    found: dict[tuple[str, int], dict[str, float]] = {}
    for run in runs:
        for usage in run["usage"]:
            most = found.setdefault(_model(usage), {"used_mib": 0, "power_watts": 0, "temperature_celsius": 0})
            most["used_mib"] = max(most["used_mib"], (usage["total_bytes"] or 0) / 2**20)
            for key, before in most.items():
                values = set(run["series"].get(usage["id"], {}).get(key, "").split(","))
                most[key] = max([before, *(int(text[:20]) for text in values if text.isdecimal())])
    return found


def _data(runs: list[Run]) -> str:
    """Numbers and series only: no text from a host reaches the script."""
    most = _scales(runs)

    def device(run: Run, usage: Mapping[str, Any]) -> dict[str, Any]:
        series = run["series"].get(usage["id"], {})
        leases = [lease for lease in run["leases"] if usage["id"] in lease["devices"]]
        return {
            "series": {
                re.sub(r"\W", "", key): re.sub(r"[^0-9,-]", "", text) for key, text in series.items() if key != "gaps"
            },
            "most": most[_model(usage)],
            "gaps": [[float(start), float(end)] for start, end in series.get("gaps", [])],
            "phases": [phase for lease in leases for phase in phases(lease["events"], float(run["end"]))],
        }

    return json.dumps(
        [
            {"start": float(run["start"]), "end": float(run["end"]), "devices": [device(run, u) for u in run["usage"]]}
            for run in runs
        ],
        separators=(",", ":"),
    )
