# SPDX-License-Identifier: GPL-3.0-or-later
"""What a person reads when a clear fails."""

import re


def test_the_diagnostics_are_short_tables_with_the_largest_holders_first(host):
    host.holder("1=1G --workers 30", under="nohup {}")
    largest = host.holder("0=40G --title 'train.py --api-key hunter2hunter2'", under="nohup {}")
    result = host.failure("clear", need="60G")
    lines = result["summary"].split("\n")
    assert len(result["diagnostics"]["holders"]) == 32 and len(lines) < 20 and "hunter2" not in result["summary"]
    rows = [re.split(r"  +", line) for line in lines]
    assert rows[1][:3] == ["DEVICE", "NAME", "USED"] and [row[2] for row in rows[2:4]] == ["40 GiB", "1 GiB"]
    first = dict(zip(rows[4], rows[5]))
    assert (first["PID"], first["MEMORY"], first["DEVICES"], first["VERDICT"]) == (str(largest), "40 GiB", "0", "nohup")
    assert "And 22 smaller holders." in lines
