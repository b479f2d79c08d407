# SPDX-License-Identifier: GPL-3.0-or-later
"""What `make hardware` makes of the vendors' real output, which the lab's tools only imitate."""

import os
from pathlib import Path

import pytest
from hardware import MIB, readings, tape


def captured(name):
    if not os.environ.get("GPULEASE_CAPTURES"):
        pytest.skip("GPULEASE_CAPTURES is not set")
    return Path(os.environ["GPULEASE_CAPTURES"], name).read_text()


def played(vendor, text):
    question = {"nvidia": "run nvidia-smi -q -x", "ascend": "run npu-smi info"}[vendor]
    return tape.play(vendor, {question: [0, text, ""], "run nvidia-smi -L": [0, "", ""]})


@pytest.mark.parametrize("name", ["a100_mig", "rtx4000_desktop", "tesla-t4"])
def test_nvidias_report_is_kept_short_and_nameless_and_reads_the_same(name):
    text = captured(f"nvidia/q-x_{name}.xml")
    kept = tape.without_names(text)
    assert len(kept) < 16_000 and "serial" not in kept and "process_name" not in kept
    assert played("nvidia", kept) == played("nvidia", text) and played("nvidia", kept).devices


@pytest.mark.parametrize("name", ["310b4_no_process_table", "310p3_duo_x8", "910b2c_x2", "a3_910c_x16", "a3_x4"])
def test_npu_smis_table_loses_its_process_names_and_both_readers_agree(name):
    text = captured(f"ascend/npu-smi_info_{name}.txt")
    kept = tape.without_names(text)
    parsed = played("ascend", kept)
    assert "python" not in kept and parsed == played("ascend", text)
    rows = readings.rows({"name": "npu-smi", "output": kept})
    assert sorted(row[:3] for row in rows) == sorted((d.pci, d.total_bytes, d.used_bytes) for d in parsed.devices)


def test_rocm_smi_gives_both_pools_of_each_card():
    rows = readings.rows({"name": "rocm-smi", "output": captured("amd/rocm-smi_mi100x4_rocm602.json")})
    assert len(rows) == 8
    assert [(row.key, row.total_bytes // MIB) for row in rows[:2]] == [
        ("0000:83:00.0", 32752),
        ("0000:83:00.0", 128878),
    ]
