# SPDX-License-Identifier: GPL-3.0-or-later
"""A damaged record or receipt concerns only itself."""

import pytest


def test_a_record_that_lacks_a_field_is_bad_record_and_other_leases_go_on(host):
    token = host.call("lease", lease="bad", devices=0, record=False)["token"]
    host.kill_keeper("bad")
    host.edit("bad", "record.json", lambda record: record.pop("owner"))
    for flow, options in (("lease", {"state": "released"}), ("pause", {}), ("hold", {"size": "1G"})):
        failed = host.failure(flow, token=token, **options)
        assert failed["reason"] == "bad_record" and "field owner" in failed["msg"]
    assert "field owner" in host.call("lease", lease="good", devices=1)["warnings"][0]
    states = {lease["name"]: lease.get("reason", lease["state"]) for lease in host.call("info")["leases"]}
    assert states == {"bad": "bad_record", "good": "open"}
    failed = host.failure("lease", state="released", all=True)
    assert (failed["reason"], failed["receipt"]["name"]) == ("bad_record", "good")


@pytest.mark.parametrize("damage", [{"events": []}, {"jobs": [{}]}, {"paused": None}, {"peak_used_bytes": "much"}])
def test_a_bad_receipt_is_named_and_stops_neither_status_nor_the_next_run(host, damage):
    for name in ("good", "bad"):
        host.call("process", lease=name, devices=0, command="true")
        host.receipt(name)
    host.edit("bad", "receipt.json", lambda receipt: receipt.update(damage))
    status = host.call("info")
    assert [receipt["name"] for receipt in status["receipts"]] == ["good"]
    assert f"bad_record: {host.lease_folder('bad')}/receipt.json is damaged (field {min(damage)}" in status["summary"]
    assert host.call("usage")["runs"] == []
    assert host.call("process", lease="bad", devices=0, command="true")["exit_code"] == 0
