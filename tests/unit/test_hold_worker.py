# SPDX-License-Identifier: GPL-3.0-or-later
"""What a hold's worker takes the system's free memory to be."""

from unittest import mock

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._steps import hold_worker


@pytest.mark.parametrize(("reclaim", "available"), [(None, 20), (100, 120), (101, 20), (2**54, 20)])
def test_freed_gpu_pages_count_unless_there_cannot_be_so_many(reclaim, available):
    text = "MemTotal: 120 kB\nMemAvailable: 20 kB\n" + (f"GPUReclaim: {reclaim} kB\n" if reclaim else "")
    with mock.patch("builtins.open", mock.mock_open(read_data=text)):
        found = hold_worker.system_available()
    assert found == available << 10
