# SPDX-License-Identifier: GPL-3.0-or-later
"""The stored record and receipt: samples of each format, damage, saving and pruning."""

import fcntl
import json
import os
import threading
import time
from pathlib import Path

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._lease import policy, receipt, survival
from ansible_collections.gpulease.core.plugins.module_utils._lease.release import release
from ansible_collections.gpulease.core.plugins.module_utils._record import daemons, lock, views
from ansible_collections.gpulease.core.plugins.module_utils._record.lease import load
from ansible_collections.gpulease.core.plugins.module_utils._record.record_types import FORMAT
from ansible_collections.gpulease.core.plugins.module_utils._record.store import Store
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.module_utils._system.processes import boot_id

SAMPLES = Path(__file__).with_name("samples")
FORMATS = range(1, FORMAT + 1)
DAY = 86400


def sample(name, number=FORMAT):
    return json.loads((SAMPLES / f"{name}-{number}.json").read_text())


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path))


def put(store, name, content, file="record.json"):
    folder = Path(store.lease_folder(name, "0" * 16))
    folder.mkdir(0o700, parents=True)
    (folder / file).write_text(content if isinstance(content, str) else json.dumps(content))
    (folder / file).chmod(0o600)
    return folder


def harmless(**changes):
    """The sample without its services and its trigger, so that releasing it touches nothing on this machine."""
    record = sample("record")
    steps = [step for step in record["steps"] if step["kind"] in ("job", "recorder")]
    return {**record, "steps": steps, "trigger": [], **changes}


@pytest.mark.parametrize("number", FORMATS)
def test_a_record_of_every_format_opens_and_its_view_has_no_secret(store, number):
    record = sample("record", number)
    lease = load(str(put(store, "train", record)))
    view = views.lease_view(lease)
    assert {step["kind"] for step in view["steps"]} == {"unit", "container", "process", "job", "recorder"}
    assert (view["state"], policy.reason_to_release(lease)) == ("closing", "the host rebooted")
    assert "a-secret" in json.dumps(record) and "a-secret" not in json.dumps(view)


@pytest.mark.parametrize("number", FORMATS)
def test_a_receipt_of_every_format_opens(store, number):
    lines = views.receipt_lines(store.receipt(str(put(store, "train", sample("receipt", number), "receipt.json"))))
    assert "(exit code 137)" in lines[0]
    assert sum(line.startswith("Paused") and "answers again" in line for line in lines) == 3


def test_a_release_leaves_only_a_receipt_with_the_samples_fields(store):
    folder = put(store, "train", harmless())
    given = release(store, load(str(folder)), "it was released")
    assert os.listdir(folder) == ["receipt.json"]
    assert store.receipt(str(folder)) == given
    assert set(given) >= set(sample("receipt"))
    assert given["jobs"][0]["stopped_by"] == "lost"


def test_the_boot_trigger_outlasts_everything_that_it_would_clean_up(store, monkeypatch):
    folder, left = put(store, "train", harmless()), []
    (folder / "keeper.lock").touch()
    monkeypatch.setattr(survival, "remove_trigger", lambda paths: left.append(os.listdir(folder)))
    release(store, load(str(folder)), "it was released")
    assert left == [["receipt.json"]]


def test_every_field_of_the_samples_is_documented():
    page = (SAMPLES.parents[2] / "docs" / "formats.md").read_text()
    record, kept = sample("record"), sample("receipt")
    fields = {key for part in (record, *record["steps"], kept, *kept["jobs"], *kept["paused"]) for key in part}
    assert [field for field in sorted(fields) if f"`{field}`" not in page] == []


def test_what_a_later_release_added_is_kept_and_the_rest_is_undone(store):
    later = {"kind": "quantum", "label": "something new", "qubits": 3}
    record = harmless(novelty={"a": 1})
    folder = put(store, "train", {**record, "steps": [*record["steps"], later]})
    with pytest.raises(Failure, match=r"something new.*Upgrade"):
        release(store, load(str(folder)), "it was released")
    kept = load(str(folder)).record
    assert (kept["novelty"], [step["qubits"] for step in kept["steps"]]) == ({"a": 1}, [3])


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "cut short"),
        (json.dumps(harmless())[:500], "cut short"),
        ("\0" * 4096, "cut short"),
        ("[]", "damaged"),
        (harmless(format=FORMAT + 1), "newer release"),
        (harmless(format="1"), "damaged"),
        (harmless(expires="soon"), "field expires"),
        (harmless(steps=[{"kind": "unit"}]), "field steps[0].label"),
        (harmless(expires=float("nan")), "field expires"),
        (harmless(exclusive=1), "field exclusive"),
        (harmless(code={"path": "/", "version": "1"}), "field code.version"),
        (
            harmless(steps=[{**sample("record")["steps"][2], "servers": [{"kind": None}]}]),
            "steps[0].servers[0].identity",
        ),
    ],
    ids=range(12),
)
def test_a_bad_record_is_named_and_kept_while_another_is_released(store, content, problem):
    bad, good = put(store, "bad", content) / "record.json", put(store, "good", harmless())
    before = bad.read_bytes()
    os.utime(bad.parent, (0, 0))
    (lease,), (unreadable,) = store.scan()
    assert (lease.folder, unreadable.folder, unreadable.failure.reason) == (str(good), str(bad.parent), "bad_record")
    assert problem in unreadable.failure.msg and str(bad) in unreadable.failure.msg
    release(store, lease, "it was released")
    assert bad.read_bytes() == before


def fields_of(document):
    """Where each field is, at the top and in the steps."""
    places = [(key,) for key in document]
    return places + [("steps", at, key) for at, step in enumerate(document.get("steps", [])) for key in step]


@pytest.mark.parametrize("name", ["record", "receipt"])
def test_a_document_that_lacks_any_field_or_has_it_wrong_is_bad_record(store, name):
    folder = put(store, "train", "", f"{name}.json")
    read = load if name == "record" else store.receipt
    for *parents, key in fields_of(sample(name)):
        for damage in (dict.pop, lambda part, key: part.update({key: [[{}]]})):
            document = part = sample(name)
            for parent in parents:
                part = part[parent]
            damage(part, key)
            (folder / f"{name}.json").write_text(json.dumps(document))
            if key == "signature" and key in part:  # any list will do
                continue
            with pytest.raises(Failure, match=key if key != "format" else "damaged") as caught:
                read(str(folder))
            assert caught.value.reason == "bad_record"


def test_a_step_that_could_not_be_read_again_is_never_written(store):
    lease = load(str(put(store, "train", harmless(steps=[]))))
    with pytest.raises(TypeError, match=r"step\.grace"):
        lease.add({**harmless()["steps"][1], "grace": None})
    assert lease.steps == load(lease.folder).steps == []


def test_a_reload_takes_in_what_others_wrote_and_keeps_what_could_not_be_saved(store):
    folder = str(put(store, "train", harmless()))
    ours, theirs = load(folder), load(folder)
    ours.note("ours")
    ours.set_devices(["cpu"])
    assert ours.reload() and ours.devices == ["cpu"]
    theirs.drop(theirs.jobs[0])
    assert ours.reload() and (ours.jobs, ours.record["warnings"]) == ([], ["ours"])
    release(store, theirs, "it was released")
    assert not ours.reload()
    ours.save_if_possible()
    assert load(folder) is None


@pytest.mark.parametrize("loosened", ["record.json", "."])
@pytest.mark.parametrize("mode", [0o720, 0o702])
def test_a_record_that_another_user_could_write_is_refused(store, loosened, mode):
    folder = put(store, "train", harmless())
    (folder / loosened).chmod(mode)
    with pytest.raises(Failure, match="another user"):
        load(str(folder))


def test_a_record_of_another_user_or_behind_a_link_is_refused(store):
    folder = put(store, "train", harmless())
    with pytest.raises(Failure, match="another user"):
        load(str(folder), owner=os.geteuid() + 1)
    (folder / "record.json").rename(folder / "elsewhere")
    (folder / "record.json").symlink_to("elsewhere")
    with pytest.raises(Failure, match="cannot be read"):
        load(str(folder))


def test_a_save_reuses_its_two_files(store):
    folder = put(store, "train", harmless(boot_id=boot_id()))
    lease = load(str(folder))
    lease.save()
    files = {(path.stat().st_ino, path.stat().st_size) for path in folder.iterdir()}
    for number in range(3):
        lease.note(f"note {number}")
        lease.save()
        assert {(path.stat().st_ino, path.stat().st_size) for path in folder.iterdir()} == files
    assert load(str(folder)).record["warnings"] == ["note 0", "note 1", "note 2"]


def finished(store, name, days_ago):
    folder = put(store, name, "{}", "receipt.json")
    (folder / "job-1.log").touch()
    os.utime(folder, (time.time() - days_ago * DAY,) * 2)
    return folder


def end_a_lease(store):
    folder = put(store, "latest", harmless(steps=[]))
    release(store, load(str(folder)), "it was released")
    return folder


def test_only_the_latest_hundred_receipts_stay(store):
    folders = [finished(store, f"run{number}", number / 10) for number in range(1, 106)]
    latest = end_a_lease(store)
    assert set(store.folders()) == set(map(str, [latest, *folders[:99]]))


def test_receipts_go_after_ninety_days_but_an_open_lease_never_does(store):
    recent, _old, still_open = finished(store, "recent", 89), finished(store, "old", 91), put(store, "open", harmless())
    os.utime(still_open, (0, 0))
    assert {str(recent), str(still_open), str(end_a_lease(store))} == set(store.folders())


def test_a_restored_servers_log_goes_after_ninety_days_of_silence(store, tmp_path):
    for days in (89, 91):
        (tmp_path / f"server-{days}.log").touch()
        os.utime(tmp_path / f"server-{days}.log", (time.time() - days * DAY,) * 2)
    end_a_lease(store)
    assert [path.name for path in tmp_path.glob("server-*")] == ["server-89.log"]


def test_a_clock_that_was_set_back_does_not_prune_the_new_receipt(store):
    for number in range(receipt.KEPT_RECEIPTS):
        finished(store, f"run{number}", -365)
    assert end_a_lease(store).exists()


def test_setups_push_out_no_run(store):
    for number in range(receipt.KEPT_RECEIPTS - 1):
        finished(store, f"run{number}", 2)
        finished(store, f"run{number}.setup", 1)
    end_a_lease(store)
    assert len(store.folders()) == 2 * receipt.KEPT_RECEIPTS - 1


@pytest.mark.parametrize(("open_leases", "kept"), [(0, 12), (1, 15)])
def test_unused_copies_of_the_code_go_only_while_no_lease_is_open(store, tmp_path, open_leases, kept):
    for age in range(15):
        (tmp_path / "code" / str(age)).mkdir(parents=True)
        os.utime(tmp_path / "code" / str(age), (time.time() - age,) * 2)
    if open_leases:
        put(store, "open", harmless())
    end_a_lease(store)
    assert sorted(map(int, os.listdir(tmp_path / "code"))) == list(range(kept))


def test_a_daemon_outwaits_a_slow_question_about_its_lock(tmp_path, monkeypatch):
    take = lock.take
    monkeypatch.setattr(lock, "take", lambda path, timeout: take(path, 0.01))
    with open(tmp_path / "keeper.lock", "w") as asker:
        fcntl.flock(asker, fcntl.LOCK_SH)
        threading.Timer(0.1, fcntl.flock, (asker, fcntl.LOCK_UN)).start()
        assert daemons.become(str(tmp_path), "keeper")
    assert not daemons.become(str(tmp_path), "keeper")
