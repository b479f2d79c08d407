# SPDX-License-Identifier: GPL-3.0-or-later
"""What the other tests rely on."""

import os
import socket

from flows.host import pids_with


def test_a_test_sees_nothing_of_the_machine(host):
    assert len(pids_with()) == 3  # init, the test and the driver
    assert [name for _index, name in socket.if_nameindex() if name.startswith(("lo", "e", "w"))] == ["lo"]
    assert sorted(os.listdir("/run")) == ["home", "simgpu"]
    assert [device["name"] for device in host.call("info")["devices"]] == ["NVIDIA H100 80GB HBM3"] * 2
