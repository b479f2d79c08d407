# SPDX-License-Identifier: GPL-3.0-or-later
"""A whole log, from the host's two files to the controller's screen or disk."""

import io
import os
import random

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._record import joblog, whole_log
from ansible_collections.gpulease.core.plugins.plugin_utils import _log


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(joblog, "FILE_BYTES", 1000)
    monkeypatch.setattr(whole_log, "_BLOCK", 64)
    monkeypatch.setattr(whole_log, "PIECE_BYTES", 1)
    return str(tmp_path / "job.log")


def write(log, first, last):
    lines = [b"line %04d\n" % number for number in range(first, last)]
    for line in lines:
        log.write(line)
    return b"".join(lines)


def read(path, lines=None, meanwhile=None):
    rest = []
    while True:
        piece = whole_log.piece(path, rest, lines)
        if piece["is_first"]:
            copy, dropped = io.BytesIO(), piece["dropped_bytes"]
        _log.unpack(piece["data"], copy)
        if not (rest := piece["rest"]):
            return copy.getvalue(), dropped
        if meanwhile:
            meanwhile()
            meanwhile = None


@pytest.mark.parametrize(("count", "dropped"), [(0, 0), (50, 0), (150, 0), (250, 1000), (450, 3000)])
def test_both_files_arrive_with_a_count_of_what_was_dropped(path, count, dropped):
    written = write(joblog.Writer(path), 0, count)
    assert read(path) == (written[dropped:], dropped)


def test_what_the_first_release_dropped_is_unknown(path):
    write(joblog.Writer(path), 0, 150)
    os.unlink(path + ".dropped")
    assert read(path)[1] is None


def test_any_bytes_arrive_as_they_are(path):
    data = random.Random(1).randbytes(900)
    joblog.Writer(path).write(data)
    assert read(path)[0] == data


@pytest.mark.parametrize("ending", [b"", b"unfinished"])
@pytest.mark.parametrize("count", [1, 7, 49, 50, 51, 149, 150, 151, 999])
def test_the_last_lines_may_span_both_files(path, count, ending):
    log = joblog.Writer(path)
    written = write(log, 0, 150) + ending
    log.write(ending)
    assert read(path, count)[0] == b"".join(written.splitlines(keepends=True)[-count:])


def test_a_rotation_during_the_reading_skips_no_line(path):
    log = joblog.Writer(path)
    written = write(log, 0, 90)
    assert read(path, meanwhile=lambda: write(log, 90, 190)) == (written, 0)
    assert read(path, meanwhile=lambda: write(log, 190, 250)) == (write(io.BytesIO(), 100, 250), 1000)


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        (b"{{ 6 * 7 }}\tloss\r\n", "{{ 6 * 7 }}\tloss"),
        (b"\r 10%\r100%\r\x1b[K\n", "100%"),
        (b"\x1b]0;title\x07\x1b[31mred\x1b[0m\x1bc\xff\n", "red?c\ufffd"),
        (b"\x1b[1m" + b"x" * 9000, "x" * 9000),
    ],
    ids=["text", "bar", "escapes", "long"],
)
def test_a_line_is_shown_whole_and_harmless(row, shown):
    assert _log.shown_line(row) == shown


@pytest.mark.parametrize(
    ("dest", "several", "saved"),
    [
        ("run.log", False, "run.log"),
        ("new/", False, "new/gpu1-.._train-a4.log"),
        (".", False, "gpu1-.._train-a4.log"),
        ("gpu10", True, "gpu10/gpu1-.._train-a4.log"),
        ("logs/gpu1.log", True, "logs/gpu1.log"),
    ],
)
def test_hosts_never_share_a_file_or_choose_its_folder(tmp_path, monkeypatch, dest, several, saved):
    monkeypatch.chdir(tmp_path)
    assert _log.destination(dest, "gpu1", "../train", "a4", several) == str(tmp_path / saved)
