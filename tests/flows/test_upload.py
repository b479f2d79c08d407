# SPDX-License-Identifier: GPL-3.0-or-later
"""Uploads beside real jobs and setups, without root's rights, and killed half-way."""

import itertools
import os
import shutil
import signal
import struct
import threading

from lab.uploading import Uploader, tree, write

from flows import namespaces
from flows.host import JOB, wait_until


def test_a_running_job_never_sees_a_later_edit(host):
    up = Uploader(host.folder)
    running = up({"a": "one"})["upload"]
    host.start_job()
    write(up.work, {"a": "the job's"})
    staged = up({"a": "two"})
    assert (staged["applied"], staged["changed"]) == (False, True)
    assert "stays as it is for now, since the job default is running" in staged["summary"]
    assert not up()["changed"] and not up(check=True)["changed"]
    assert up.module(state="applied", upload=staged["upload"])["reason"] == "busy"
    assert up.module(state="absent")["reason"] == "busy"
    joined = up.module(state="applied", upload=running)
    assert (joined["applied"], joined["changed"], (up.work / "a").read_text()) == (True, False, "the job's")

    host.end_job()
    host.receipt()
    write(up.src, {"a": "three"})
    assert up.module(state="applied", upload=staged["upload"])["changed"] and (up.work / "a").read_text() == "two"


def test_only_the_run_that_has_the_lease_may_apply(host):
    up = Uploader(host.folder)
    token = host.call("lease", job="key")["token"]
    staged = up({"a": "one"})
    assert not staged["applied"] and tree(up.work) == {}
    assert up.module(state="applied", upload=staged["upload"], token=token, lease="ignored")["applied"]
    assert up.is_in_step()
    host.call("lease", state="released", token=token)
    assert up.module(state="applied", upload=staged["upload"], token=token)["reason"] == "lease_lost"


def test_applying_waits_for_another_runs_setup(host):
    up = Uploader(host.folder)
    up({"a": "one"})
    setup = ["sh", "-c", f"cd {host.folder}; trap 'cat {up.work}/a >seen' EXIT TERM; {JOB[2]}"]
    host.call("process", lease="default.setup", command=setup, state="started", devices=0)
    wait_until(host.job_starts)
    staged = up({"a": "two"})
    assert "the setup of default is running" in staged["summary"]
    token = host.call("lease", job="key", devices=1)["token"]
    threading.Timer(0.3, host.end_job).start()
    assert up.module(state="applied", upload=staged["upload"], token=token)["applied"]
    assert (host.folder / "seen").read_text() == "one" and up.is_in_step()


def test_an_apply_that_is_killed_anywhere_is_mended_by_the_next(host):
    def die_at(step):
        steps = itertools.count()

        def deadly(act):
            return lambda *args: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == step else act(*args)

        for name in ("rename", "unlink", "rmdir", "chmod"):
            setattr(os, name, deadly(getattr(os, name)))
        up.module(state="applied", upload=second)

    def upload(files):
        shutil.rmtree(up.src)
        return up(files)["upload"]

    for step in itertools.count():
        up = Uploader(host.folder, f"state-{step}")
        second = upload({"edited": "two", "new/deep/a": "two", "again": "two", "swap": "two"})
        whole = {second: tree(up.src)}
        first = upload({"edited": "one", "old/a": "one", "swap/a": "one"})
        whole[first] = tree(up.src)
        status = os.waitpid(namespaces.fork(lambda: die_at(step)), 0)[1]  # noqa: B023 (it is called at once)
        if mark := (up.books / "applied").read_text():
            assert tree(up.work) == whole[mark]
        write(up.work, {"ckpt": "job"})
        upload({"edited": "three", "again": "three"})
        (up.work / "ckpt").unlink()
        assert up.is_in_step() and up.warnings == [], step
        if not os.WIFSIGNALED(status):
            break
    assert step > 10


def obey_modes():
    """Also when the tests run as root."""
    assert namespaces.libc.capset(struct.pack("Ii", namespaces.CAPABILITY_VERSION, 0), bytes(24)) == 0


def test_read_only_folders_stop_neither_an_upload_nor_the_removal(host):
    obey_modes()
    up = Uploader(host.folder)
    write(up.src, {"d/a": "one", "closed/a": "one", "unreadable": "one"})
    (up.src / "d").chmod(0o555)
    up()
    write(up.work, {"modules/x/a": "job"})
    for name, mode in {"modules/x": 0, "modules": 0o500, "d": 0o500, "closed": 0, "unreadable": 0, ".": 0o500}.items():
        (up.work / name).chmod(mode)
    shutil.rmtree(up.src / "closed")
    up({"d/a": "two"})
    assert sorted(os.listdir(up.work)) == ["d", "modules", "unreadable"]
    assert [(up.work / name).read_text() for name in ("d/a", "unreadable")] == ["two", "one"]
    up.work.chmod(0o500)
    assert not up.module(state="absent").get("failed") and not up.work.exists() and not up.books.exists()


def test_what_the_controller_cannot_read_is_named(host):
    obey_modes()
    up = Uploader(host.folder)
    write(up.src, {"file": "x", "folder/a": "x"})
    for name in ("file", "folder"):
        (up.src / name).chmod(0)
        result = up.attempt(exclude=["file"] if name == "folder" else [])
        assert result["reason"] == "upload_failed" and f"src/{name}" in result["msg"] and up.calls == []
    assert up(exclude=["file", "folder"])["applied"]
