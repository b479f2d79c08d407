# SPDX-License-Identifier: GPL-3.0-or-later
"""The replay as a test: of the report in $GPULEASE_REPORT, else of the last `make hardware`. Without one, it fails."""

import os
from pathlib import Path

from hardware import REPO, report


def test_todays_parsers_agree_with_the_report():
    assert report.replay(Path(os.environ.get("GPULEASE_REPORT") or REPO / "hardware-report.json")) == 0
