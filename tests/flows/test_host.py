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


def test_two_leases_pause_a_server_each_and_one_that_stays_unhealthy_fails_only_its_own(host):
    sound, sick = host.server("0=30G", 8000), host.server("1=30G", 8001)
    host.call("pause", lease="sound", devices=0)
    host.call("pause", lease="sick", devices=1, health_timeout="300ms")
    assert (host.held(0), host.held(1), host.open_leases()) == (0, 0, ["sick", "sound"])
    sick.fault("unhealthy")
    assert host.failure("lease", lease="sick", state="released")["reason"] == "restore_failed"
    host.call("lease", lease="sound", state="released")
    assert sound.healthy() and host.open_leases() == ["sick"]

    sick.fault(None)
    assert [entry["healthy"] for entry in host.receipt("sick")["paused"]] == [True]
    assert len(sick.pids()) == 1
