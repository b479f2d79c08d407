# SPDX-License-Identifier: GPL-3.0-or-later
"""Usage files that were saved again, torn by a crash, or are no usage files."""

import csv
import io
import os
from pathlib import Path

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows import usage
from ansible_collections.gpulease.core.plugins.module_utils._flows.call import Call
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.module_utils._usage.reading import read
from ansible_collections.gpulease.core.plugins.module_utils._usage.rows import HEADER, line

SAMPLE = Path(__file__).with_name("samples") / "usage-1.csv"
TEXT = SAMPLE.read_text()
TABLE = list(csv.reader(TEXT.splitlines()))
NEXT = "2027-01-04T09:01:01.250Z,gpu1,0,GPU-0,NVIDIA H100 80GB HBM3,85520809984,1,0,99,99,9,1024,700,71.5\n"


@pytest.fixture
def rows_of(tmp_path):
    def rows_of(text, encoding="utf-8"):
        (tmp_path / "usage.csv").write_bytes(text.encode(encoding))
        return list(read(tmp_path / "usage.csv"))

    return rows_of


def saved(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(table)
    return text.getvalue()


def report_on(path):
    call = Call.with_defaults(usage.OPTIONS, {"path": str(path)})
    usage.run(call)
    return call


SAVED_AGAIN = {
    "CRLF": saved(TABLE),
    "CR": saved(TABLE, lineterminator="\r"),
    "semicolons": saved(TABLE, delimiter=";"),
    "tabs": saved(TABLE, delimiter="\t"),
    "quotes": saved(TABLE, quoting=csv.QUOTE_ALL),
    "byte order mark": "\ufeff" + saved(TABLE, quoting=csv.QUOTE_ALL),
    "empty rows": "\n" + TEXT.replace("\n", "\n\n \n"),
    "rows of commas": TEXT.replace("\n", "\n" + "," * 13 + "\n"),
    "no final line break": TEXT.rstrip(),
    "padded rows": saved([*row, "", ""] for row in TABLE),
    "spaces after commas": TEXT.replace(",", ", "),
    "other columns, in another order": saved([number, *reversed(row)] for number, row in enumerate(TABLE)),
    "sizes as floats": TEXT.replace("85520809984", "85520809984.0"),
    "times with no zone": TEXT.replace("Z,", ",").replace("T09", " 09"),
    "times in another zone": TEXT.replace("Z,", "+01:00,").replace("T09", "T10"),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_file_that_was_saved_again_has_the_same_rows(rows_of, how):
    assert "".join(map(line, rows_of(SAVED_AGAIN[how]))) == TEXT.removeprefix(HEADER)


def test_times_are_utc(rows_of):
    assert rows_of(TEXT)[-1].time == 1799053260.25


def test_a_whole_last_row_needs_no_line_break(rows_of):
    assert line(rows_of(TEXT + NEXT.rstrip())[-1]) == NEXT


@pytest.mark.parametrize("zeros", [0, 9000])
def test_a_row_that_is_torn_anywhere_is_passed_over(rows_of, zeros):
    whole = NEXT.replace("71.5", "71")
    for length in range(1, len(whole) - 1):
        assert rows_of(TEXT + whole[:length] + "\0" * zeros) == rows_of(TEXT), whole[:length]
    assert rows_of(TEXT + NEXT[:-2] + "\0" * zeros) == rows_of(TEXT)


@pytest.mark.parametrize("zeros", [1, 4096 - 80, 9000])
def test_the_rows_after_a_hole_are_read(rows_of, zeros):
    assert rows_of(TEXT + NEXT[:80] + "\0" * zeros + NEXT[80:] + NEXT) == rows_of(TEXT + NEXT)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_an_impossible_reading_is_written_as_unknown(rows_of, value):
    (row,) = rows_of(HEADER + NEXT)
    assert rows_of(HEADER + line(row._replace(power=value))) == [row._replace(power=None)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (saved(TABLE, delimiter="|"), "line 1: 'time.host.index.* is not the header"),
        ("My run\n" + TEXT, "line 1: 'My run' is not the header"),
        (TEXT.replace("used_bytes", "used"), "line 1: the header lacks used_bytes"),
        (TEXT.replace("time,", "time,time,"), "line 1: the header has time more than once"),
        (TEXT.replace(",720,", ",720 W,"), "line 4: power_watts is '720 W'"),
        (TEXT.replace(",720,", ",nan,"), "line 4: power_watts is 'nan'"),
        (TEXT.replace("64.5", '"64,5"'), "line 4: temperature_celsius is '64,5'"),
        (TEXT.replace("64.5", "64,5"), "line 4: '2027.* has 15 cells"),
        (TEXT.replace(",720,64.5", ""), "line 4: '2027.* has 12 cells"),
        (TEXT.replace("2027-01-04T09:00:09.000Z", "1/4/2027 9:00:09"), "line 4: time is '1/4/2027 9:00:09'"),
        (TEXT.replace("T09:00:09.000Z", " 09:00"), "line 4: time is '2027-01-04 09:00'"),
        (TEXT.replace(",8,4,", ",0,4,"), "line 2: seconds is '0'"),
        (TEXT.replace("gpu1,1,", "gpu1,1.5,"), "line 3: index is '1.5'"),
        (TEXT.replace("GPU-0", ""), "line 2: id is empty"),
        (TEXT.replace(",720,", ',"720,'), "line 7: unexpected end of data"),
        (TEXT + "x" * 9000, "line 8: 'xxx.* is too long"),
    ],
    ids=lambda value: value if value.startswith("line") else "",
)
def test_what_cannot_be_read_is_named(rows_of, text, cause):
    with pytest.raises(Failure, match=cause) as caught:
        rows_of(text)
    assert caught.value.reason == "usage_unreadable"


def test_another_encoding_is_named(rows_of):
    with pytest.raises(Failure, match=r"line 1: .* is not UTF-8 text"):
        rows_of(TEXT, "utf-16")


def test_a_bad_file_fails_by_itself_and_is_a_warning_among_others(tmp_path):
    (tmp_path / "gpu_usage_a.csv").write_text(TEXT.replace(",720,", ",lots,"))
    (tmp_path / "gpu_usage_b.csv").write_text(TEXT)
    (tmp_path / "gpu_usage_c.csv").write_text(HEADER)
    os.mkfifo(tmp_path / "gpu_usage_d.csv")
    with pytest.raises(Failure, match="line 4: power_watts is 'lots'"):
        report_on(tmp_path / "gpu_usage_a.csv")
    call = report_on(tmp_path)
    assert [Path(run["path"]).name for run in call.result["runs"]] == ["gpu_usage_b.csv"]
    bad, empty, pipe = sorted(call.warnings, key=lambda warning: warning.partition("gpu_usage_")[2])
    assert "'lots'" in bad and "holds no samples" in empty and "not a regular file" in pipe
