# SPDX-License-Identifier: GPL-3.0-or-later
"""The usage file, its size rule, its figures and its series."""

import csv
import os
import re
from pathlib import Path

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._usage import need, outputs
from ansible_collections.gpulease.core.plugins.module_utils._usage.reading import read
from ansible_collections.gpulease.core.plugins.module_utils._usage.rows import HEADER, Row, label, line
from ansible_collections.gpulease.core.plugins.module_utils._usage.series import reduce
from ansible_collections.gpulease.core.plugins.module_utils._usage.summary import summarise

SAMPLE = Path(__file__).with_name("samples") / "usage-1.csv"
GIB, T0 = 1 << 30, 1799053200


def row(at, load=0, gib=0, power=100, device=0):
    about = label("gpu1", device, f"GPU-{device}", "H100", 80 * GIB)
    return Row(T0 + at, about, 1, load < 5, load, load, None, gib * GIB, power, 50)


def levels(*gibs):
    return [row(at, gib=gib) for at, gib in enumerate(gibs, 1)]


def events(**moments):
    return [{"event": name, "time": T0 + at} for name, at in moments.items()]


def test_the_first_format_still_opens():
    known, unknown = summarise(read(SAMPLE))["usage"]
    assert known == {
        "index": 0,
        "id": "GPU-0",
        "name": "NVIDIA H100 80GB HBM3",
        "total_bytes": 85520809984,
        "sampled_seconds": 10,
        "peak_used_bytes": 42 * GIB,
        "mean_utilization_percent": 46,
        "p95_utilization_percent": 100,
        "idle_percent": 50,
        "mean_power_watts": 400,
        "energy_watt_hours": 1,
        "peak_temperature_celsius": 64.5,
    }
    assert {key for key, value in unknown.items() if value is not None} == {"index", "id", "name", "sampled_seconds"}


def test_what_is_written_is_the_sample_format():
    assert HEADER + "".join(map(line, read(SAMPLE))) == SAMPLE.read_text()


def test_a_device_name_stays_one_inert_cell():
    text = line(row(1)._replace(label=label("h", 0, "id", '=CMD("a,b")\n', None)))
    (cells,) = csv.reader([text])
    assert len(cells) == 14 and cells[4].startswith("CMD(")


def test_p95_leaves_out_the_busiest_twentieth():
    def p95(busy):
        return summarise(row(at, 100 if at < busy else 10) for at in range(100))["usage"][0]["p95_utilization_percent"]

    assert (p95(5), p95(6)) == (10, 100)


def test_a_borrow_is_summarised_over_its_job_and_not_its_servers():
    found = summarise(levels(70, 70, 6, 20, 44, 44, 6, 70), events(paused=2.1, job_started=3.1, job_ended=6.5))
    assert (found["usage"][0]["peak_used_bytes"], found["usage"][0]["sampled_seconds"]) == (44 * GIB, 3)


@pytest.mark.parametrize(
    ("gibs", "advice"),
    [(38, "42GiB"), (20, "22GiB"), (0.25, "282MiB"), (72, f"{76 * 1024}MiB"), (78, f"{78 * 1024}MiB")],
)
def test_the_suggested_need_has_a_margin_where_the_device_has_room_for_one(gibs, advice):
    usage, job = [{"id": "a", "total_bytes": 80 * GIB}], {"exit_code": 0, "stopped_by": None}
    peaks = {"bytes": {"a": int(gibs * GIB)}, "settled": True}
    assert need.suggested(usage, peaks, [job]) == advice
    assert need.suggested(usage, {**peaks, "settled": False}, [job]) is None
    for other in ({"exit_code": 1}, {"exit_code": None}, {"stopped_by": "max_time"}, {"stopped_by": "request"}):
        assert need.suggested(usage, peaks, [{**job, **other}, job]) is None


def test_a_job_between_two_samples_has_unknown_figures():
    (found,) = summarise(levels(5, 5), events(job_started=1.2, job_ended=1.4))["usage"]
    assert found["peak_used_bytes"] is None and found["idle_percent"] is None


def test_a_long_run_stays_within_its_size_and_keeps_its_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "_ROWS_AT_A_TIME", 100)
    path, limit, story = str(tmp_path / "u.csv"), 64 << 10, events(job_started=1000.5, job_ended=3000.5)
    output, written = outputs.CsvFile(path, limit, lambda: [event["time"] for event in story]), []
    for at in (*range(1, 1800), *range(2100, 4000)):
        gib = 50 if at == 1234 else 30 if 1000 < at <= 3000 else 0 if at == 1000 else 70
        written += (rows := [row(at, 90 * (at % 4 > 0), gib, 100 + at % 7, device) for device in range(2)])
        output.write(rows)
        assert os.path.getsize(path) <= limit
    kept = list(read(path))
    assert len(kept) < len(written) / 8 and kept[-1] == written[-1]
    for window in (None, story):
        thin, whole = summarise(kept, window), summarise(written, window)
        assert thin["usage"] == [pytest.approx(device, abs=0.001) for device in whole["usage"]]
    ((begins, ends),) = reduce(lambda: kept, 100)["series"]["GPU-0"]["gaps"]
    assert ends - begins == 300


def test_a_full_disk_leaves_no_half_row(tmp_path, monkeypatch):
    output, write = outputs.CsvFile(str(tmp_path / "u"), 1 << 20, list), os.write
    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:30]))
        output.write([row(1)])
    output.write([row(2)])
    assert list(read(tmp_path / "u")) == [row(2)]


def test_dmon_files_have_its_columns_and_are_bounded_and_not_shared(tmp_path):
    path = tmp_path / "gpu_usage_a.txt"
    path.write_text("an earlier run")
    output = outputs.DmonFile(str(path), 1000)
    assert Path(f"{path}.1").read_text() == "an earlier run"
    with pytest.raises(OSError, match="Another recorder"):
        outputs.DmonFile(str(path), 1000)
    for at in range(100):
        output.write([row(at, 87, device=3)])
    names, units, first, *_unused = (line.lstrip("#").split() for line in path.read_text().splitlines())
    assert (names, units[:3]) == (["Time", "gpu", "sm", "mem", "enc", "dec", "jpg", "ofa"], ["HH:MM:SS", "Idx", "%"])
    assert re.fullmatch(r"\d\d:\d\d:\d\d", first[0]) and first[1:] == ["3", "87", *"-----"]
    assert [file.stat().st_size <= 1000 for file in tmp_path.iterdir()] == [True, True]


def test_a_series_keeps_one_second_peaks_and_gaps():
    rows = [row(at, 100 * (at == 555), 60 * (at == 555)) for at in range(1, 1001) if not 200 < at <= 300 and at != 803]
    reduced = reduce(lambda: rows, 10)
    series = reduced["series"]["GPU-0"]
    assert (reduced["start"], reduced["end"]) == (T0, T0 + 1000)
    assert series["utilization_percent"] == "0,0,,0,0,1,0,0,0,0"
    assert series["peak_utilization_percent"] == "0,0,,0,0,100,0,0,0,0"
    assert series["used_mib"] == "0,0,,0,0,61440,0,0,0,0"
    assert series["gaps"] == [[T0 + 200, T0 + 300], [T0 + 802, T0 + 803]]


def test_a_short_run_has_no_false_gaps_and_a_silent_device_is_one():
    series = reduce(lambda: levels(1, 1, 1), 360)["series"]["GPU-0"]
    assert (set(series["used_mib"].split(",")), series["gaps"]) == ({"1024"}, [])
    assert set(reduce(lambda: read(SAMPLE), 9)["series"]["0000:03:00.0"]["used_mib"]) == {","}
