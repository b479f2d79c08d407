# SPDX-License-Identifier: GPL-3.0-or-later
"""What an upload sends, and what it does to a work folder. The test writes there in place of a job."""

import errno
import os
import random
import shutil
import subprocess
import sys
import time
import tracemalloc
from types import SimpleNamespace

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.upload import folder, manifest, stock
from ansible_collections.gpulease.core.plugins.module_utils._record import tickets
from ansible_collections.gpulease.core.plugins.plugin_utils._upload import sending, snapshot, upload
from lab.uploading import Uploader, files_in, tree, write

PIECE = manifest.PIECE_BYTES


class Cut(BaseException):
    pass


@pytest.fixture
def up(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(snapshot, "SETTLED_NS", 0)  # so that the controller's cache is used at once
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return Uploader(tmp_path)


def pieces(*letters):
    return b"".join(letter.encode() * PIECE for letter in letters)


def apply(up, result):
    return up.module(state="applied", upload=result["upload"])


# What travels


def test_odd_names_links_modes_and_empty_things_survive(up):
    names = ["sp ace", "new\nline", "-rf", "{{ x }}", b"caf\xe9/\xff", "ü", "a\\b", "x" * 255, "a|b"]
    write(up.src, {**{name: f"{number}" for number, name in enumerate(names)}, "empty": "", "d/run": "x", "ro": "x"})
    for name, target in {"link": "d/run", "dangling": "no where", "folder": "d", "absolute": "/etc"}.items():
        (up.src / name).symlink_to(target)
    (up.src / "d/void").mkdir(0o700)
    (up.src / "d/run").chmod(0o775)
    (up.src / "ro").chmod(0o400)
    assert up()["files"] == 16
    assert up.is_in_step()
    assert not up()["changed"]


def test_one_edit_travels_alone_in_one_call(up):
    first = up({f"d/{number}": f"content {number}" for number in range(20)})
    assert first["summary"] == "Uploaded 20 files (190 B)."
    untouched = (up.work / "d/2").stat()
    second = up({"d/1": "edited"})
    assert (second["summary"], len(up.calls), up.puts) == ("Uploaded 1 of 20 files (6 B): d/1.", 1, [])
    parcel = manifest.Parcel.unwrap(up.calls[0]["parcel"])
    assert (list(parcel.changes), parcel.pack.partition(b"\n")[2]) == ([b"d/1"], b"edited")
    assert second["changed"] and up.is_in_step()
    assert manifest.stamp((up.work / "d/2").stat()) == manifest.stamp(untouched)


def test_an_unchanged_upload_is_not_changed_and_reads_no_file(up, monkeypatch):
    first = up({"a": "one"})
    monkeypatch.setattr(snapshot, "_read_at", None)
    again = up()
    assert (again["changed"], again["applied"], again["upload"], len(up.calls)) == (False, True, first["upload"], 1)


def test_an_edit_with_the_same_size_and_mtime_is_seen(up):
    up({"a": "one"})
    before = (up.src / "a").stat()
    while (up.src / "a").stat().st_ctime_ns == before.st_ctime_ns:
        write(up.src, {"a": "two"})
        os.utime(up.src / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    up()
    assert (up.work / "a").read_text() == "two"


def test_an_edit_within_one_tick_of_a_coarse_clock_is_seen(up, monkeypatch):
    monkeypatch.setattr(snapshot, "SETTLED_NS", 3600 * 10**9)
    monkeypatch.setattr(manifest, "stamp", lambda facts: b"the same")
    up({"a": "one"})
    up({"a": "two"})
    assert up.is_in_step()


def test_the_id_depends_on_the_content_alone(up, tmp_path):
    first = up({"a": "one", "d/b": "two"})["upload"]
    shutil.copytree(up.src, tmp_path / "copy", copy_function=shutil.copy)
    assert up(src=str(tmp_path / "copy"))["upload"] == first
    (up.src / "a").chmod(0o755)
    assert up()["upload"] != first and up.is_in_step()


def test_a_rename_costs_nothing_and_an_edit_of_a_large_file_one_piece(up):
    up({"big": pieces("a", "b") + b"end"})
    (up.src / "big").rename(up.src / "moved")
    assert up()["sent_bytes"] == 0 and up.is_in_step()
    assert up({"moved": pieces("a", "c") + b"end"})["sent_bytes"] == PIECE and up.is_in_step()


def test_a_controller_that_remembers_nothing_sends_only_the_changes_too(up, tmp_path):
    up({"a": "one", "b": "two"})
    shutil.rmtree(tmp_path / "cache")
    write(tmp_path, {"cache": "a file, so that nothing can be kept"})
    assert up({"b": "three"})["sent_bytes"] == 5 and up.is_in_step()


@pytest.mark.parametrize("lost", ["..", "packs", "manifests"])
def test_a_host_that_lost_its_books_gets_all_again(up, lost):
    up({"a": "one", "b": "two"})
    shutil.rmtree(up.state_dir if lost == ".." else up.books / lost)
    up({"b": "three"})
    assert up.is_in_step()


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"?", lambda data: b"\0 \0"])
def test_a_damaged_pack_is_sent_again_and_never_applied(up, damage):
    first = up({"a": "one"})
    (pack,) = (up.books / "packs").iterdir()
    up({"a": "two"})
    pack.write_bytes(damage(pack.read_bytes()))
    assert apply(up, first)["reason"] == "upload_lost"
    up({"a": "one"})
    pack.write_bytes(damage(pack.read_bytes()))
    (up.work / "a").unlink()
    assert up()["sent_bytes"] == 3 and up.is_in_step()


def test_memory_does_not_grow_with_a_files_size(up):
    with open(up.src / "big", "wb") as file:
        file.writelines(bytes([number]) * PIECE for number in range(20))
    tracemalloc.start()
    try:
        assert up()["sent_bytes"] == 20 * PIECE
        os.utime(up.work / "big")  # the host must read it too
        assert not up()["changed"]
        assert tracemalloc.get_traced_memory()[1] < 5 * PIECE
    finally:
        tracemalloc.stop()


def test_a_long_transfer_shows_progress_and_a_short_one_does_not(up, monkeypatch):
    monkeypatch.setattr(upload, "PROGRESS_EVERY", 3600)
    up({"big": pieces("a", "b")})
    assert up.said == []
    monkeypatch.setattr(upload, "PROGRESS_EVERY", 0)
    up({"big": pieces("c", "d")})
    assert up.said == ["Reading: 4 MiB of 8 MiB (50%)", "Uploading: 4 MiB of 8 MiB (50%)"]


def test_where_no_file_can_be_put_all_travels_in_the_arguments(up):
    put = up.put
    up.put = lambda path, name: os.unlink(up.scratch / "pack-0") if up.puts else put(path, name)
    assert up({"big": pieces("a", "b", "c")})["sent_bytes"] == 3 * PIECE and up.is_in_step()


def test_check_mode_says_what_would_happen_and_changes_nothing(up):
    assert up({"a": "one", "old": "x"}, check=True)["changed"] and not up.state_dir.exists()
    up()
    assert not up(check=True)["changed"]
    (up.src / "old").unlink()
    before = tree(up.state_dir)
    result = up({"a": "two"}, check=True)
    assert result["summary"] == "Would upload 1 file (3 B): a. Would remove 1 file: old."
    assert result["changed"] and up.module(check=True, state="absent")["changed"]
    assert not up.module(check=True, state="applied", upload=result["upload"]).get("failed")
    assert tree(up.state_dir) == before


# Files that change meanwhile


def test_a_small_file_that_is_edited_after_the_scan_travels_as_it_was(up):
    up.before_call = lambda: write(up.src, {"a": "later"})
    up({"a": "one"})
    assert (up.work / "a").read_text() == "one"


@pytest.mark.parametrize("change", [lambda path: path.write_text(str(time.time_ns())), lambda path: path.unlink(True)])
def test_a_large_file_that_changes_before_it_is_sent_is_read_again(up, monkeypatch, change):
    monkeypatch.setattr(snapshot, "COPIED_BYTES", 0)
    up.before_call = lambda: change(up.src / "a")
    up({"a": "one", "b": "two"})
    assert tree(up.work).get("a", (None, None))[1] != b"one" and (up.work / "b").read_text() == "two"


@pytest.mark.parametrize(("edits", "content", "warned"), [(1, "0" * 4, False), (9, "1" * 5, True)])
def test_a_file_that_changes_while_it_is_read_is_read_again(up, monkeypatch, edits, content, warned):
    read, texts = snapshot._read_at, [str(number) * (number + 4) for number in range(edits)]

    def read_and_edit(*args):
        data = read(*args)
        write(up.src, {"a": texts.pop(0)} if texts else {})
        return data

    monkeypatch.setattr(snapshot, "_read_at", read_and_edit)
    up({"a": "one"})
    assert (up.work / "a").read_text() == content
    assert ("kept changing" in "".join(up.warnings)) == warned


def test_several_hosts_get_the_content_of_one_scan_or_none(up, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "COPIED_BYTES", 10)
    up({"small": "one", "large": "x" * 20})
    shared, second, third = str(tmp_path / "shared"), Uploader(tmp_path, "second"), Uploader(tmp_path, "third")
    first = up(shared_as=shared)
    assert second({"small": "edited", "new": ""}, shared_as=shared)["upload"] == first["upload"]
    assert tree(second.work) == tree(up.work)
    result = third.attempt({"large": "y" * 20}, shared_as=shared)
    assert "large changed during the upload" in result["msg"] and tree(third.work) == {}


# The work folder


def test_what_an_earlier_upload_brought_goes_and_what_a_job_made_stays(up):
    up(dict.fromkeys(["a", "gone/deep/b", "mixed/c", "edited"], "ours"))
    write(up.work, {"mixed/ckpt": "job", "edited": "job", "out/model": "job"})
    (up.work / "void").mkdir()
    for name in ("gone", "mixed"):
        shutil.rmtree(up.src / name)
    (up.src / "edited").unlink()
    result = up()
    assert set(tree(up.work)) == {"a", "mixed", "mixed/ckpt", "edited", "out", "out/model", "void"}
    assert "Removed 2 files: gone/deep/b, mixed/c. Left 1 file that you removed but a job changed" in result["summary"]
    assert not up()["changed"]


def test_uploaded_files_that_a_job_changed_are_put_right_without_travelling(up, tmp_path):
    up(dict.fromkeys(["edited", "d/removed", "mode", "link", "hard", "pipe"], "ours"))
    before = (up.work / "edited").stat()
    write(up.work, {"edited": "job!"})
    os.utime(up.work / "edited", ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.rmtree(up.work / "d")
    (up.work / "mode").chmod(0o700)
    write(tmp_path, {"outside": "precious"})
    for name in ("link", "hard", "pipe"):
        (up.work / name).unlink()
    (up.work / "link").symlink_to(tmp_path / "outside")
    os.link(tmp_path / "outside", up.work / "hard")
    os.mkfifo(up.work / "pipe")
    result = up()
    assert result["changed"] and result["sent_bytes"] == 0 and "Put back 6 files" in result["summary"]
    assert up.is_in_step() and (tmp_path / "outside").read_text() == "precious"


def test_a_jobs_file_stays_in_place_of_the_uploads_until_it_is_deleted(up):
    up({"a": ""})
    write(up.work, {"uv.lock": "job"})
    for _again in range(2):
        assert up({"uv.lock": "our"})["kept"] == ["uv.lock"] and (up.work / "uv.lock").read_text() == "job"
        assert f"delete the job's in {up.work}" in up.warnings[0]
    (up.work / "uv.lock").unlink()
    assert up()["kept"] == [] and up.is_in_step()


@pytest.mark.parametrize(
    ("job", "person", "expected"), [(None, "edited", "edited"), (None, None, "same"), ("newer", "same", "newer")]
)
def test_a_jobs_file_that_was_uploaded_too_follows_edits_but_is_never_lost(up, job, person, expected):
    up({"a": ""})
    write(up.work, {"lock": "same"})
    assert up({"lock": "same"})["kept"] == []
    up()
    write(up.work, {"lock": job} if job else {})
    (up.src / "lock").unlink()
    up({"lock": person} if person else {})
    assert (up.work / "lock").read_text() == expected


def test_our_own_files_folders_and_links_can_take_each_others_place(up):
    up({"x/deep/a": "", "y": "", "z/a": ""})
    shutil.rmtree(up.src)
    write(up.src, {"x": "file", "y/a": ""})
    (up.src / "z").symlink_to("y")
    up()
    assert up.is_in_step()
    (up.src / "z").unlink()
    up({"z/b": ""})
    assert up.is_in_step()


@pytest.mark.parametrize(
    ("first", "job", "then"),
    [
        ({}, "mkdir x; touch x/ckpt", {"x": ""}),
        ({}, "touch x", {"x/a": ""}),
        ({}, "ln -s $OUTSIDE x", {"x/a": "new"}),
        ({"x/a": "old"}, "rm -r x; ln -s $OUTSIDE x", {"x/a": "new"}),
        ({"x/a": ""}, "touch x/ckpt", {"x": ""}),
        ({"x": ""}, "echo job >x", {"x/a": ""}),
    ],
)
def test_a_clash_is_refused_before_anything_changes(up, tmp_path, first, job, then):
    write(tmp_path, {"outside/a": "old"})
    applied = up({"code": "one", "dropped": "", **first})["upload"]
    subprocess.run(job, shell=True, check=True, cwd=up.work, env={**os.environ, "OUTSIDE": str(tmp_path / "outside")})
    before = tree(up.work)
    shutil.rmtree(up.src)
    result = up.attempt({"code": "two", **then})
    assert result["reason"] == "upload_clash" and ": x. " in result["msg"]
    assert (tree(up.work), (up.books / "applied").read_text()) == (before, applied)
    assert (tmp_path / "outside/a").read_text() == "old"


def test_nothing_is_removed_through_a_jobs_link(up, tmp_path):
    up({"a": "", "data/b": "same"})
    (up.work / "data").rename(tmp_path / "outside")
    (up.work / "data").symlink_to(tmp_path / "outside")
    (up.src / "data/b").unlink()
    assert up()["kept"] == ["data"]  # an empty folder gives way
    assert up.module(state="absent")["changed"]
    assert files_in(tmp_path / "outside") == {"b"} and not up.work.exists() and not up.books.exists()
    assert not up.module(state="absent")["changed"]


def test_python_and_make_see_every_change(up):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    for value in "121":
        write(up.src, {"m.py": f"print({value})"})
        os.utime(up.src / "m.py", (1000, 1000))
        began = time.time()
        up()
        assert (up.work / "m.py").stat().st_mtime > began - 1
        said = subprocess.check_output([sys.executable, "-Sc", "import m"], cwd=up.work, env=environment)
        assert said.decode().strip() == value and (up.work / "__pycache__").exists()


def test_a_run_that_waited_gets_the_code_as_it_was_submitted(up):
    waiting, submitted = up({"a": "one", "b": "b"}), tree(up.src)
    (up.src / "b").unlink()
    for number in range(5):
        up({"a": f"edit {number}", "c": "c"})
    assert apply(up, waiting)["changed"] and tree(up.work) == submitted
    assert not apply(up, waiting)["changed"]
    assert up()["changed"] and up.is_in_step()
    assert apply(up, {"upload": "../placed"})["reason"] == "bad_argument"


def test_any_series_of_uploads_leaves_the_folder_like_the_last(up):
    chance = random.Random(1)
    for _round in range(40):
        shutil.rmtree(up.src)
        up.src.mkdir()
        for path in sorted(chance.sample(["a", "a/b", "a/b/c", "a.b", "a/d", "e", "e/f"], 5)):
            if (up.src / path).parent.is_dir() and not (up.src / path).parent.is_symlink():
                makers = [
                    os.mkdir,
                    os.mkdir,
                    lambda at: at.write_text(chance.choice("xy")),
                    lambda at: at.symlink_to("e"),
                ]
                chance.choice(makers)(up.src / path)
        up()
        assert up.is_in_step()


# Interruptions


def test_a_transfer_that_is_cut_off_leaves_the_last_state_and_resumes(up, monkeypatch):
    monkeypatch.setattr(sending, "ROUND_BYTES", PIECE)
    first, before = up({"a": "one"}), tree(up.work)

    def cut():
        if len(up.calls) == 2:
            raise Cut

    up.before_call = cut
    with pytest.raises(Cut):
        up({"a": "two", "big": pieces("a", "b")})
    assert (tree(up.work), (up.books / "applied").read_text()) == (before, first["upload"])
    up.before_call = lambda: None
    assert up({"big": pieces("a", "b")})["sent_bytes"] == 2 * PIECE and up.is_in_step()  # only `a` had arrived

    up.before_call = cut
    with pytest.raises(Cut):
        up({"big": pieces("c", "d")})
    up.before_call = lambda: None
    assert up()["sent_bytes"] == PIECE and up.is_in_step()


def test_a_full_disk_is_named_before_anything_travels(up, monkeypatch):
    up({"a": "one"})
    before, usage = tree(up.work), shutil.disk_usage(up.work)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(used=usage.total - 1024, free=1024))
    result = up.attempt({"big": pieces("a")})
    assert (result["reason"], up.puts, tree(up.work)) == ("state_unwritable", [], before)
    assert "needs 8 MiB more" in result["msg"] and "1 KiB is free" in result["msg"]


def test_a_disk_that_fills_meanwhile_leaves_no_half_file_and_no_mark(up, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    up({"a": "one"})
    before = tree(up.work)
    monkeypatch.setattr(folder, "_make_newer", full)
    assert "No space left on device" in up.attempt({"a": "two"})["msg"]
    assert (tree(up.work), (up.books / "applied").read_text()) == (before, "")


# What the host keeps


def kept_bytes(up):
    return sum(path.stat().st_size for path in (up.books / "packs").iterdir())


@pytest.mark.parametrize(("bound", "value"), [("KEPT_UPLOADS", 2), ("KEPT_BYTES", 25000)])
def test_old_uploads_are_pruned_and_recent_ones_stay(up, monkeypatch, bound, value):
    monkeypatch.setattr(stock, bound, value)
    results = [up({"stays": "x", "big": f"{number:02}" * 5000}) for number in range(20)]
    assert kept_bytes(up) < 80000
    assert apply(up, results[0])["reason"] == "upload_lost"
    (up.work / "stays").unlink()
    assert apply(up, results[-2])["applied"] and (up.work / "stays").read_text() == "x"


def test_a_queued_runs_upload_is_kept_past_every_bound(up, monkeypatch):
    monkeypatch.setattr(stock, "KEPT_UPLOADS", 2)
    first = up({"a": "queued"})
    ticket = SimpleNamespace(id="3f9a", name=up.work.name, is_waiting=True, has_begun=False, data=first)
    monkeypatch.setattr(tickets, "of", lambda _store: [ticket])
    later = [up({"a": str(number)}) for number in range(8)]
    assert apply(up, later[0])["reason"] == "upload_lost"
    assert apply(up, first)["applied"] and (up.work / "a").read_text() == "queued"


def test_an_upload_is_kept_for_a_week(up):
    results = [up({"a": str(number) * 1000}) for number in range(3)]
    for result, days in zip(results, (9, 6)):
        os.utime(up.books / "manifests" / result["upload"], (time.time() - days * 86400,) * 2)
    up()
    assert [apply(up, result).get("reason") for result in results] == ["upload_lost", None, None]
    assert kept_bytes(up) < 3000
