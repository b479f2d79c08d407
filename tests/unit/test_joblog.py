# SPDX-License-Identifier: GPL-3.0-or-later
"""A job's log on the host, and what of it reaches the controller."""

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._record import joblog


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "job.log")


def test_each_whole_line_is_read_once(path):
    log = joblog.Writer(path)
    log.write(b"one\r\ntw")
    first, cursor = joblog.read(path, "")
    log.write(b"o\n\nthree")
    second, cursor = joblog.read(path, cursor)
    assert (first, second) == (["one"], ["two", ""])
    assert joblog.read(path, cursor)[0] == []
    assert joblog.read(path, cursor, to_the_end=True)[0] == ["three"]


def test_a_progress_bar_shows_its_last_whole_state(path):
    joblog.Writer(path).write(b"\r 10%\r 20%\r 3")
    assert joblog.read(path, "")[0] == [" 20%"]


def test_noise_cannot_drive_a_terminal(path):
    joblog.Writer(path).write(b"\x1b[31mred\x1b[0m \x1b]0;title\x07\xff\x00\x08\n")
    assert joblog.tail(path) == ["red \ufffd??"]


@pytest.mark.parametrize("cut", range(1, 15))
def test_a_secret_is_masked_wherever_the_output_is_split(path, cut):
    log, text = joblog.Writer(path, ["hunter2", "1"]), b"1 hunter2 hunt"
    log.write(text[:cut])
    log.write(text[cut:])
    log.close()
    assert joblog.tail(path) == ["1 ******** hunt"]


@pytest.mark.parametrize(
    ("secret", "printed", "shown"),
    [
        ("hunter2\n", b"key hunter2!", ["key ********!"]),
        (" hunter2\r\n", b"hunter2\nnext", ["********", "next"]),
        ("hunter2", b"\x1b[1mhun\x1b[31mter\x1b(B\x1b[m2\x1b[0m!", ["********!"]),
        ("hunter2", b"hun\x1b]0;title\x07ter2", ["********"]),
        ("hun\x1b[0mter2", b"hunter2", ["********"]),
        ("first line\nsecond line\n", b"> first line\r\n> second line\r\n", ["> ********", "> ********"]),
    ],
)
def test_a_secret_is_masked_in_the_form_that_is_shown(tmp_path, secret, printed, shown):
    for size in range(1, len(printed) + 1):
        path = str(tmp_path / str(size))
        log = joblog.Writer(path, [secret])
        for at in range(0, len(printed), size):
            log.write(printed[at : at + size])
        log.close()
        assert joblog.tail(path) == shown


def test_a_secret_that_begins_another_does_not_bare_the_rest_of_it(path):
    log = joblog.Writer(path, ["hunter", "hunter2024"])
    log.write(b"hunter2")
    log.write(b"024\n")
    assert joblog.tail(path) == ["********"]


def test_colours_stay_in_the_file_and_a_secret_inside_a_link_does_not(path, tmp_path):
    joblog.Writer(path, ["hunter2"]).write(b"\x1b[1mhunt\x1b[0m \x1b]8;;http://a/hunter2\x07\n")
    assert (tmp_path / "job.log").read_bytes() == b"\x1b[1mhunt\x1b[0m \x1b]8;;http://a/********\x07\n"


def test_a_flood_is_bounded_on_disk_and_in_each_read(path, tmp_path, monkeypatch):
    monkeypatch.setattr(joblog, "FILE_BYTES", 100_000)
    log = joblog.Writer(path)
    log.write(b"first\n")
    _unused, cursor = joblog.read(path, "")
    for number in range(100_000):
        log.write(b"line %d\n" % number)
    lines, _unused = joblog.read(path, cursor)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 201_000
    assert len(lines) == joblog.READ_LINES + 1
    assert "skipped" in lines[0]
    assert lines[-1] == joblog.tail(path)[-1] == "line 99999"
