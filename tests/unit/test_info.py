# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_info is where a person looks when something is wrong, so a damaged record must not stop it."""

from pathlib import Path

from ansible_collections.gpulease.core.plugins.module_utils._flows import info
from ansible_collections.gpulease.core.plugins.module_utils._flows.call import Call
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Snapshot
from ansible_collections.gpulease.core.plugins.module_utils._record.store import Store


def test_the_token_of_a_damaged_lease_shows_the_damage(tmp_path, monkeypatch):
    store, token = Store(str(tmp_path)), "0" * 16
    folder = Path(store.lease_folder("train", token))
    folder.mkdir(0o700, parents=True)
    (folder / "record.json").touch(0o600)
    monkeypatch.setattr(info, "visible_stores", lambda state_dir: [store])
    monkeypatch.setattr(info, "snapshot", lambda wanted: Snapshot([], [], []))
    call = Call({"state_dir": None, "devices": None, "token": token})
    info.run(call)
    assert [lease["state"] for lease in call.result["leases"]] == ["unreadable"]
