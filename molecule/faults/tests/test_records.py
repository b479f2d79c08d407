# SPDX-License-Identifier: GPL-3.0-or-later
"""Records that are damaged, foreign or from another release, and a disk with no room for them."""

import json
import shutil
import zipfile

import pytest
from lab import REPO, wait_until
from lab.faults.borrow import Borrow
from lab.faults.kit import FOLDER
from lab.faults.rig import DEVICES, KINDS

EVERY_DEVICE = [index for kind in KINDS for index in DEVICES[kind]]


def paused(rig, name, devices):
    borrow = Borrow(rig, name, devices, idle_timeout="never")
    assert borrow.acquire() and borrow.pause(), borrow.result
    return borrow


def keepers(rig):
    """The copy of the code that each keeper runs, by pid."""
    return {pid: argv[3] for pid, argv in rig.processes().items() if argv[4:5] == ["loop"]}


def test_a_bad_record_is_named_and_kept_and_blocks_no_other_lease(root_rig):
    rig = root_rig
    first = paused(rig, "first", DEVICES["unit"])
    (folder,) = rig.open_leases()
    record = folder / "record.json"
    good, alice = record.read_bytes(), int(rig.host.out("id -u alice"))
    without_a_field = json.dumps({key: value for key, value in json.loads(good).items() if key != "expires"})
    damages = {
        "is cut short": lambda: record.write_bytes(good[:300]),
        "is damaged (field expires)": lambda: record.write_text(without_a_field),
        "from a newer release": lambda: record.write_bytes(good.replace(b'"format": 1', b'"format": 2')),
        "belongs to another user": lambda: shutil.chown(record, alice),
        "another user could write": lambda: record.chmod(0o602),
        "could write it": lambda: folder.chmod(0o777),
    }
    for problem, damage in damages.items():
        damage()
        before = record.read_bytes()
        for named in ({"lease": "first"}, {"token": first.token}):
            result = rig.call("gpu_lease", state="released", **named)
            assert (result["reason"], result["changed"]) == ("bad_record", False), result
            assert problem in result["msg"] and f"{folder.name}/record.json" in result["msg"]
        other = paused(rig, "other", DEVICES["process"])
        assert other.release(), other.result
        assert (rig.silent(), record.read_bytes()) == (["unit"], before)
        record.write_bytes(good)
        shutil.chown(record, 0)
        record.chmod(0o600)
        folder.chmod(0o700)
    assert first.release(), first.result
    assert rig.verdict(["unit", "process"]) == []


def test_root_refuses_a_state_folder_that_another_user_could_swap(root_rig):
    result = root_rig.call("llm_pause", state_dir="/home/alice/state", need="60G", devices=DEVICES["unit"])
    assert (result["reason"], result["changed"]) == ("state_unsafe", False)
    assert root_rig.verdict([]) == []


def test_the_sample_record_is_released_by_todays_code(rig):
    """It has a unit, a container, a hand-started server, a job and a recorder, and is from an earlier boot."""
    borrow = Borrow(rig, "makes-the-store", [0])
    assert borrow.acquire() and borrow.release()
    (made,) = rig.new_folders()
    sample = (REPO / "tests/unit/samples/record-1.json").read_text()
    folder = f".local/state/gpulease/{made.parent.parent.name}/leases/train.{json.loads(sample)['id']}"
    sample = sample.replace(json.loads(sample)["machine_id"], rig.host.read("/etc/machine-id").strip())
    rig.host.write(f"{folder}/record.json", sample, "alice", mode=0o600)
    rig.host.run(f"systemctl --user stop llm; podman stop llm; kill {rig.copies('process')[0]}", "alice")
    kinds = ["unit", "container", "process"]
    wait_until(lambda: rig.silent() == kinds)
    result = rig.call("gpu_lease", state="released", lease="train")
    assert not result.get("failed"), result
    assert {(entry["kind"], entry["healthy"]) for entry in result["receipt"]["paused"]} == {(k, True) for k in kinds}
    assert result["receipt"]["jobs"][0]["stopped_by"] == "lost"
    assert rig.verdict(kinds) == []


@pytest.fixture
def older_release(rig):
    """gpu_lease from a release with a lower version, which cannot restore a hand-started server."""
    changes = {
        "_record/code.py": ("\nVERSION = ", "\nVERSION = [0, 0, 1]  # "),
        "_steps/kinds.py": ('"process": process,', ""),
    }
    with zipfile.ZipFile(rig.folder / "gpu_lease.zip") as new, zipfile.ZipFile(rig.folder / "older.zip", "w") as old:
        for name in (name for name in new.namelist() if name.endswith(".py")):
            text = new.read(name).decode()
            if change := changes.pop(name.partition("module_utils/")[2], None):
                assert change[0] in text
                text = text.replace(*change)
            old.writestr(name, text)
    assert not changes
    (rig.folder / "older.zip").chmod(0o644)
    return f"{FOLDER}/older.zip"


def test_an_older_keeper_hands_over_to_a_newer_modules_code_and_never_back(rig, older_release):
    borrow = Borrow(rig, "mixed", DEVICES["process"])
    assert borrow.acquire(payload=older_release), borrow.result
    ((pid, old_code),) = keepers(rig).items()
    assert borrow.pause(), borrow.result
    new_code = wait_until(lambda: {keepers(rig).get(pid)} - {old_code, None}).pop()
    assert borrow.acquire(payload=older_release, ttl=1), borrow.result
    assert rig.verdict(["process"]) == []
    (folder,) = rig.new_folders()
    assert json.loads((folder / "receipt.json").read_text())["released_because"] == "its ttl passed"
    assert rig.life_of("process") == ["TERM", "start"]
    assert new_code.partition("/code/")[0] == old_code.partition("/code/")[0]


def test_a_full_disk_stops_a_new_pause_but_no_release_or_receipt(rig):
    rig.use_small_disk()
    borrow = paused(rig, "full", EVERY_DEVICE)
    assert borrow.job(600, state="started"), borrow.result
    rig.fill_disk()
    assert borrow.release(), borrow.result
    assert len(borrow.result["receipt"]["paused"]) == len(KINDS)
    assert rig.verdict(KINDS) == []
    assert json.loads((rig.new_folders()[0] / "receipt.json").read_text()) == borrow.result["receipt"]
    rig.fill_disk()
    rig.reset()
    result = rig.call("llm_pause", need="60G", devices=DEVICES["unit"])
    assert (result["reason"], result["changed"]) == ("state_unwritable", False)
    assert rig.verdict([]) == []
    rig.free_disk()
