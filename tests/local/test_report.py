# SPDX-License-Identifier: GPL-3.0-or-later
"""The report, opened in headless Chromium."""

import re
import shutil
import zlib

import pytest
from ansible_collections.gpulease.core.plugins.plugin_utils._report import phases, render
from lab.made_up_usage import borrow_events, chromium, rows, run_of

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
NASTY = "</script><img src=x>{{ 6 * 7 }}"


def opened(tmp_path, results, title="Usage"):
    """The page's body once its script has run."""
    page = tmp_path / "report.html"
    page.write_text(render(results, title))
    done = chromium(page, "--dump-dom", "--window-size=1200,900", "--virtual-time-budget=5000")
    assert ":CONSOLE" not in done.stderr  # a script error, or a request that the page's policy blocked
    return done.stdout.partition("<body>")[2].partition('<div id="tip"')[0]


@needs_chromium
def test_charts_show_phases_and_gaps_and_text_stays_text(tmp_path):
    samples = (row._replace(power=None) for row in rows("a", 1, 3600, 10, gap=(0.5, 0.6), name=NASTY))
    results = {NASTY: {"runs": [run_of("a", samples, borrow_events(3600))]}, "gpu2": {"msg": NASTY}}
    body = opened(tmp_path, results, NASTY)
    assert (body.count("<svg"), body.count("Not reported")) == (3, 1)
    for kind, (x, width) in {"pause": (200, 580), "job": (220, 560), "restore": (780, 40), "gap": (500, 97)}.items():
        drawn = re.search(rf'<rect class="{kind}" x="([\d.]+)" width="([\d.]+)"', body)
        assert (float(drawn[1]), float(drawn[2])) == pytest.approx((x, width), abs=1)
    assert re.search(r'class="line" d="([^"]*)"', body)[1].count("M") == 2  # no line crosses the gap
    assert "<img" not in body and body.count("&lt;/script&gt;&lt;img src=x&gt;{{ 6 * 7 }}") == 6
    assert "No data from" in body


@needs_chromium
def test_a_day_of_100_hosts_is_small_and_draws_only_what_is_near_the_screen(tmp_path):
    run = run_of("a", rows("a", 8, 86400, 120), borrow_events(86400))
    body = opened(tmp_path, {f"gpu{n}": {"runs": [{**run, "usage_path": str(n)}]} for n in range(100)})
    assert (body.count("<canvas"), body.count('class="device"')) == (100, 800)
    assert 0 < body.count('height="8"') < 100 and body.count("<svg") < 100
    assert body.index(">gpu9<") < body.index(">gpu10<")
    assert (tmp_path / "report.html").stat().st_size < 8 << 20


@needs_chromium
@pytest.mark.parametrize(("scheme", "light"), [(1, True), (0, False)])
def test_the_page_follows_the_theme(tmp_path, scheme, light):
    page, shot = tmp_path / "report.html", tmp_path / "shot.png"
    page.write_text(render({}, "Usage"))
    chromium(page, f"--screenshot={shot}", f"--blink-settings=preferredColorScheme={scheme}")
    first_pixel = zlib.decompressobj().decompress(shot.read_bytes().partition(b"IDAT")[2], 4)[1:]
    assert (min(first_pixel) > 200, max(first_pixel) < 50) == (light, not light)


def test_a_run_that_two_hosts_return_is_shown_once():
    result = {"runs": [run_of("a", rows("a", 1, 60, 1))]}
    assert render({"a": result, "alias": result}, "Usage").count("<details") == 1


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ("paused job_started", [("pause", 0, 9), ("job", 1, 9)]),
        ("job_started job_ended release", [("job", 0, 1)]),
        ("paused job_started release job_ended restored", [("pause", 0, 3), ("job", 1, 3), ("restore", 3, 4)]),
        ("paused restoring restored paused", [("pause", 0, 1), ("restore", 1, 2), ("pause", 3, 9)]),
    ],
)
def test_events_become_phases(story, expected):
    assert phases([{"event": name, "time": at} for at, name in enumerate(story.split())], 9) == expected
