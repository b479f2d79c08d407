# SPDX-License-Identifier: GPL-3.0-or-later
"""Recorders, and the leases that they run in."""

from pathlib import Path

from flows.host import GIB, pids_with, wait_until


def test_with_a_token_it_ends_with_that_lease_and_leaves_the_receipt_to_the_borrow(host):
    token = host.call("lease", devices=1)["token"]
    joined = host.call("monitor", token=token, devices="all")
    folder = host.lease_folder()
    wait_until(lambda: len(host.call("usage", token=token, last=2)["runs"]) == 2)
    assert len(pids_with("recorder", str(folder))) == 2
    receipt = host.call("lease", token=token, state="released")["receipt"]
    assert len(receipt["devices"]) == len(receipt["usage"]) == 1
    wait_until(lambda: not pids_with("recorder", str(folder)))
    assert receipt["usage_path"] != joined["path"]


def test_a_recorder_claims_no_device_and_its_run_can_be_read_after_it(host):
    path = Path(host.call("monitor", interval="100ms")["path"])
    host.call("hold", devices=1, size="20G")
    used = host.call("info", devices=1)["devices"][0]["used_bytes"]
    wait_until(lambda: f",{used}," in path.read_text())
    stopped = host.call("monitor", state="stopped")
    assert [device["peak_used_bytes"] // GIB for device in stopped["usage"]] == [0, 20]
    (run,) = host.call("usage")["runs"]
    assert (run["usage"], [lease["name"] for lease in run["leases"]]) == (stopped["usage"], ["default"])
    assert host.open_leases() == ["default"]


def test_its_folders_can_begin_at_the_home(host):
    path = host.call("monitor", state_dir="~/state", dest="~/usage")["path"]
    assert (Path(path).parent, host.open_leases()) == (host.folder / "usage", ["gpu_monitor.default"])
    assert [run["path"] for run in host.call("usage", path="~/usage")["runs"]] == [path]
