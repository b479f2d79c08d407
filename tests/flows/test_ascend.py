# SPDX-License-Identifier: GPL-3.0-or-later
"""What npu-smi says of a chip, beyond its holders."""

import pytest


@pytest.mark.profile("ascend-950")
def test_an_idle_950_is_clear(host):
    host.holder("1=40G")
    host.call("clear", max_used="100MiB")
    assert host.held(1) == 0
    assert [device["used_bytes"] >> 20 for device in host.call("info")["devices"]] == [5242, 5242]


@pytest.mark.profile('{"profile":"ascend-a3","count":2,"alarm":[1,2]}')
def test_a_chip_in_alarm_says_so_and_can_still_be_read(host):
    assert [device["health"] for device in host.call("info")["devices"]] == [None, "Alarm", "Alarm", None]
