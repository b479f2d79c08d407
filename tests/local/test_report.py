# SPDX-License-Identifier: GPL-3.0-or-later
"""The report, opened in headless Chromium."""

import re
import shutil
import zlib

import pytest
from ansible_collections.gpulease.core.plugins.plugin_utils._report import phases, render
from lab.browser import Browser
from lab.made_up_usage import borrow_events, rows, run_of

NASTY = "</script><img src=x>{{ 6 * 7 }}"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with Browser() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    def opened(results, title="Usage", theme="light"):
        page = tmp_path / "report.html"
        page.write_text(render(results, title))
        browser.open(page, theme)
        return page

    yield opened
    assert browser.problems == []


def test_charts_show_phases_and_gaps_and_text_stays_text(browser, show):
    samples = (row._replace(power=None) for row in rows("a", 1, 3600, 10, gap=(0.5, 0.6), name=NASTY))
    show({NASTY: {"runs": [run_of("a", samples, borrow_events(3600))]}, "gpu2": {"msg": NASTY}}, NASTY)
    browser.wait_for("!!document.querySelector('svg')")
    body = browser.value("document.body.innerHTML").partition('<div id="tip"')[0]
    assert (body.count("<svg"), body.count("Not reported")) == (3, 1)
    for kind, (x, width) in {"pause": (200, 580), "job": (220, 560), "restore": (780, 40), "gap": (500, 97)}.items():
        drawn = re.search(rf'<rect class="{kind}" x="([\d.]+)" width="([\d.]+)"', body)
        assert (float(drawn[1]), float(drawn[2])) == pytest.approx((x, width), abs=1)
    assert re.search(r'class="line" d="([^"]*)"', body)[1].count("M") == 2  # no line crosses the gap
    assert "<img" not in body and body.count("&lt;/script&gt;&lt;img src=x&gt;{{ 6 * 7 }}") == 6
    assert "No data from" in body


def test_a_day_of_100_hosts_is_small_and_draws_only_what_is_near_the_screen(browser, show):
    run = run_of("a", rows("a", 8, 86400, 120), borrow_events(86400))
    page = show({f"gpu{n}": {"runs": [{**run, "usage_path": str(n)}]} for n in range(100)})
    assert page.stat().st_size < 8 << 20

    def count(selector):
        return f"document.querySelectorAll('{selector}').length"

    assert (browser.value(count("canvas")), browser.value(count(".device"))) == (100, 800)
    assert browser.wait_for(count('canvas[height="8"]')) < 100 and browser.value(count("#run99 svg")) == 0
    browser.value("document.querySelector('a[href=\"#run99\"]').click()")
    browser.wait_for(count("#run99 svg"))
    assert browser.value(count("svg")) < 800  # of 3,200


def test_equal_cards_share_their_axes_across_hosts_and_others_have_their_own(browser, show):
    def run(host, name, power):
        return {"runs": [run_of(host, (row._replace(power=power) for row in rows(host, 1, 600, 10, name=name)))]}

    show({"a": run("a", "H100", 90), "b": run("b", "H100", 640), "c": run("c", "L4", 60)})
    browser.value("dispatchEvent(new Event('beforeprint'))")
    assert re.findall(r"0 to (\d+) W", browser.value("document.body.innerText")) == ["700", "700", "100"]


def test_the_table_is_in_natural_order_and_sorts_by_a_column(browser, show):
    loads = {"gpu10": 50, "gpu9": 20, "gpu11": 90}
    show({host: {"runs": [run_of(host, rows(host, 1, 600, 10, busy=busy))]} for host, busy in loads.items()})
    names = "[...document.querySelectorAll('tbody th')].map((cell) => cell.textContent).join(' ')"
    assert browser.value(names) == "gpu9 gpu10 gpu11"
    browser.value("[...document.querySelectorAll('button')].find((one) => one.textContent === 'Mean').click()")
    assert browser.value(names) == "gpu11 gpu10 gpu9"


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_page_follows_the_theme(browser, show, theme):
    show({}, theme=theme)
    first_pixel = zlib.decompressobj().decompress(browser.screenshot().partition(b"IDAT")[2], 4)[1:]
    assert (min(first_pixel) > 200, max(first_pixel) < 50) == (theme == "light", theme == "dark")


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
