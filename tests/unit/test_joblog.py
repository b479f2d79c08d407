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
