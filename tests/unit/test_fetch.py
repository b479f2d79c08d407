# SPDX-License-Identifier: GPL-3.0-or-later
"""Fetching, from the host's real flow to the real destination. Only Ansible's connection is left out."""

import errno
import os
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import pytest
from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible_collections.gpulease.core.plugins.module_utils._flows.call import Call
from ansible_collections.gpulease.core.plugins.module_utils._flows.fetch import flow, parcel
from ansible_collections.gpulease.core.plugins.module_utils._record import work_folder
from ansible_collections.gpulease.core.plugins.module_utils._record.store import Store
from ansible_collections.gpulease.core.plugins.module_utils._steps import work_owner
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.plugin_utils._fetch import courier as _courier
from ansible_collections.gpulease.core.plugins.plugin_utils._fetch import results as _results
from ansible_collections.gpulease.core.plugins.plugin_utils._fetch import transfer as _transfer

MIB = 1 << 20


class Rig:
    """It stands where the action and its connection would."""

    become = None

    def __init__(self, folder):
        self.folder, self.state_dir, self._connection = folder, str(folder / "state"), self
        self.store = Store.locate(self.state_dir)
        work_folder.create(self.store, "train")
        self.work = Path(work_folder.path(self.store, "train"))
        self.dest = folder / "gpulease-results/gpu1/train"
        self.said, self.requests, self.before_request = [], [], lambda request: None

    def write(self, *names, data=b"x"):
        for name in names:
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_bytes(data)

    def listing(self, *paths, **options):
        return self.call_module({"lease": "train", "paths": list(paths), "state_dir": self.state_dir, **options})

    def fetch(self, *paths, listing=None, check=False, host="gpu1", dest=None, **options):
        courier = _courier.Courier(self)
        self.requests.clear()
        result = _results.Results(dest, host, courier, self.say).fetch(
            listing or self.listing(*paths, **options), check
        )
        courier.tidy()
        return result

    def arrived(self):
        return sorted(str(path.relative_to(self.dest)) for path in self.dest.rglob("*") if not path.is_dir())

    def call_module(self, args):
        if "request" in args:
            self.requests.append(parcel.decode(args["request"]))
            self.before_request(self.requests[-1])
        call = Call.with_defaults(flow.OPTIONS, args)
        flow.run(call)
        return {**call.result, "warnings": call.warnings}

    def fetch_file(self, there, here):
        shutil.copyfile(there, here)

    def run_program(self, argv):
        subprocess.run(argv, check=True)

    def say(self, lines):
        self.said += lines

    def forget_remote_folder(self):
        pass


@pytest.fixture
def rig(tmp_path, monkeypatch):
    (tmp_path / "spool").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parcel, "FOLDERS", (str(tmp_path / "spool"),))
    monkeypatch.setattr(_transfer, "FIRST_PARCEL", MIB)
    monkeypatch.setattr(_transfer, "LARGEST_PARCEL", MIB)
    monkeypatch.setattr(_courier, "_RETRY_AFTER", (0,))
    yield Rig(tmp_path)
    assert not os.listdir(tmp_path / "spool")


def forged(*entries, name="train"):
    return {"name": name, "missing": [], "closed": [], "listing": parcel.encode(entries)}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        *((spelling, ["out/.hidden", "out/deep/b.pt"]) for spelling in ("out", "out/", "./out", "out/**", "o?t")),
        ("*.pt", ["a.pt"]),
        ("**/*.pt", ["a.pt", "out/deep/b.pt"]),
        ("runs/**/metrics.json", ["runs/1/x/metrics.json", "runs/metrics.json"]),
        ("run[1]", ["run[1]"]),
        (".venv/*.pt", [".venv/c.pt"]),
    ],
)
def test_patterns_match_as_in_a_shell(rig, pattern, expected):
    rig.write("a.pt", ".venv/c.pt", "out/.hidden", "out/deep/b.pt", "runs/metrics.json", "runs/1/x/metrics.json")
    rig.write("runs/1/other.json", "run[1]")
    assert rig.fetch(pattern)["files"] == len(expected)
    assert rig.arrived() == expected


def test_a_whole_path_lands_under_all_of_it(rig, monkeypatch):
    (rig.folder / "home/logs").mkdir(parents=True)
    for name in ("a", "b"):
        (rig.folder / "home/logs" / name).touch()
    monkeypatch.setattr("pwd.getpwuid", lambda uid: type("Account", (), {"pw_dir": str(rig.folder / "home")}))
    rig.fetch("~/logs/a", f"{rig.folder}/h*/logs/b")
    assert rig.arrived() == [f"{str(rig.folder)[1:]}/home/logs/{name}" for name in "ab"]


def test_a_containers_paths_and_links_mean_its_own_files(rig):
    work_owner._write(rig.store, "train", {"lent": False})
    rig.write("out/step-3/model")
    (rig.folder / "secret").write_text("the host's")
    (rig.work / "out/latest").symlink_to("/work/out/step-3")
    (rig.work / "planted").symlink_to(rig.folder / "secret")
    result = rig.fetch("/work/out", "planted")
    assert rig.arrived() == ["out/step-3/model"] and os.readlink(rig.dest / "out/latest") == "step-3"
    assert "planted" in result["warnings"][0]


def test_a_link_that_is_named_brings_what_it_points_to(rig):
    (rig.folder / "scratch").mkdir()
    (rig.folder / "scratch/model").touch()
    (rig.work / "out").symlink_to(rig.folder / "scratch")
    rig.fetch("out")
    assert rig.arrived() == ["out/model"] and not (rig.dest / "out").is_symlink()


def test_no_match_is_a_warning_and_fails_only_if_nothing_required_matches(rig):
    rig.write("output/a")
    assert rig.listing("out", "output")["warnings"] == [f"Nothing matches out. {rig.work} has output."]
    assert rig.fetch("out", required=False)["missing"] == ["out"] and not rig.dest.exists()
    with pytest.raises(Failure) as failure:
        rig.fetch("out", "*.pt")
    assert failure.value.reason == "path_missing"


def test_odd_names_modes_links_and_empty_things_survive(rig):
    names = ["a b", "new\nline", "-rf", "{{ 1 + 1 }}", os.fsdecode(b"\xff\xfe"), "é", "q'\"\\*"]
    for name in names:
        rig.write(f"out/{name}/{name}", data=os.fsencode(name))
    modes = {"run": (0o6755, 0o755), "key": (0o600, 0o600), "kept": (0o444, 0o444), "open": (0o666, 0o664)}
    for name, (mode, _expected) in modes.items():
        rig.write(f"out/{name}", data=b"")
        (rig.work / "out" / name).chmod(mode)
    (rig.work / "out/empty").mkdir(0o750)
    os.mkfifo(rig.work / "out/pipe")
    links = {"near": "run", "up": "../out/key", "dangling": "nothing"}
    for name, target in {**links, "whole": rig.work / "out/key"}.items():
        (rig.work / "out" / name).symlink_to(target)
    assert rig.fetch("out")["warnings"] == []
    out = rig.dest / "out"
    assert [(out / name / name).read_bytes() for name in names] == list(map(os.fsencode, names))
    assert [(out / name).stat().st_mode & 0o7777 for name in modes] == [expected for _mode, expected in modes.values()]
    assert {name: os.readlink(out / name) for name in (*links, "whole")} == {**links, "whole": "key"}
    assert (out / "empty").stat().st_mode == 0o40750 and not (out / "pipe").exists()
    assert not rig.fetch("out", check=True)["changed"] and not rig.fetch("out")["changed"] and not rig.requests


def test_only_what_changed_travels_and_check_mode_says_so_first(rig):
    rig.write("out/a", "out/b", "out/c", "out/d", "out/e")
    assert rig.fetch("out", check=True)["files"] == 5 and not (rig.folder / "gpulease-results").exists()
    rig.fetch("out")
    rig.write("out/a", data=b"y")
    os.utime(rig.work / "out/a", (1, 1))
    (rig.work / "out/b").chmod(0o700)
    (rig.dest / "out/c").write_text("edited here")
    (rig.work / "out/d").unlink()
    assert "That is out/a, out/c." in rig.fetch("out", check=True)["summary"] and not rig.requests
    assert rig.fetch("out")["summary"] == "Fetched 2 files (2 B) to gpulease-results/gpu1/train; 2 had not changed."
    assert [(rig.dest / "out" / name).read_text() for name in "acd"] == ["y", "x", "x"]
    assert (rig.dest / "out/b").stat().st_mode & 0o777 == 0o700


def test_only_the_default_folder_hides_from_git(rig):
    rig.write("a")
    subprocess.run(["git", "init", "-q"], check=True)
    rig.fetch("a")
    rig.fetch("a", dest="mine")
    status = subprocess.run(["git", "status", "--short"], capture_output=True, text=True, check=True).stdout
    assert "mine" in status and "gpulease-results" not in status


def test_a_large_file_takes_little_memory_and_room_and_shows_progress(rig, monkeypatch):
    monkeypatch.setattr(_transfer, "_PACE", 0)
    data = os.urandom(24 * MIB + 5)
    rig.write("model", data=data)
    spooled = []
    rig.fetch_file = lambda there, here: spooled.append(os.path.getsize(shutil.copyfile(there, here)))
    tracemalloc.start()
    rig.fetch("model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (rig.dest / "model").read_bytes() == data and peak < 6 * MIB and max(spooled) == MIB
    assert rig.said[0] == "Fetching 24 MiB." and rig.said[2].startswith("Fetched 2 MiB of 24 MiB at ")


def test_a_cut_keeps_the_last_good_copy_and_the_next_fetch_goes_on_from_there(rig, monkeypatch):
    def cut(request):
        if request["want"][0][1] >= 2 * MIB:
            raise AnsibleConnectionFailure("Connection reset")

    rig.write("model", data=b"good")
    rig.fetch("model")
    rig.write("model", data=(data := os.urandom(4 * MIB)))
    with monkeypatch.context() as while_cut:
        while_cut.setattr(rig, "before_request", cut)
        while_cut.setattr(rig, "run_program", lambda argv: None)
        assert rig.fetch("model")["reason"] == "fetch_failed" and os.listdir(rig.folder / "spool")
    assert (rig.dest / "model").read_bytes() == b"good" and rig.arrived() == ["model"]
    assert rig.fetch("model")["files"] == 1 and rig.requests[0]["want"][0][1] == 2 * MIB
    assert (rig.dest / "model").read_bytes() == data and os.listdir(rig.dest.parent) == ["train"]


@pytest.mark.parametrize("fault", ["no room on the host", "no file transfer"])
def test_files_come_in_the_modules_result_if_they_cannot_come_as_files(rig, monkeypatch, fault):
    def refuse(there, here):
        raise AnsibleError("failed to transfer file")

    rig.write("model", data=(data := os.urandom(2 * MIB)))
    rig.fetch_file = refuse
    if fault == "no room on the host":
        monkeypatch.setattr(parcel, "FOLDERS", ("/proc",))
    rig.fetch("model")
    assert (rig.dest / "model").read_bytes() == data


def test_a_file_that_grows_arrives_as_far_as_it_was_and_one_that_vanishes_is_named(rig):
    def job(request):
        (rig.work / "out/old").unlink(missing_ok=True)
        with open(rig.work / "out/log", "ab") as log:
            log.write(b"more")

    rig.write("out/log", "out/old", data=(data := os.urandom(3 * MIB)))
    rig.before_request = job
    result = rig.fetch("out")
    got = (rig.dest / "out/log").read_bytes()
    assert got.startswith(data) and (rig.work / "out/log").read_bytes().startswith(got)
    assert not result.get("failed") and [line.split()[-1] for line in result["warnings"]] == ["out/old.", "out/log."]


@pytest.mark.parametrize(("rewrites", "size"), [(2, 3 * MIB), (2, MIB // 2), (99, 3 * MIB)])
def test_a_file_that_is_rewritten_never_arrives_as_a_mix(rig, rewrites, size):
    def job(request):
        if 2 <= len(rig.requests) <= rewrites:
            rig.write("model", data=bytes([len(rig.requests)]) * size)
            os.utime(rig.work / "model", (0, len(rig.requests)))

    rig.write("model", data=b"good")
    rig.fetch("model")
    rig.write("model", data=bytes(3 * MIB))
    rig.before_request = job
    result = rig.fetch("model")
    assert (rig.dest / "model").read_bytes() == (b"\2" * size if rewrites == 2 else b"good")
    assert bool(result["warnings"]) == (rewrites != 2)


def test_a_full_disk_is_named_and_costs_no_earlier_copy(rig, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    rig.write("model", data=b"good")
    rig.fetch("model")
    rig.write("model", data=b"newer")
    monkeypatch.setattr(os, "fsync", full)
    result = rig.fetch("model")
    assert result["reason"] == "fetch_failed" and "No space left" in result["msg"]
    assert (rig.dest / "model").read_bytes() == b"good" and os.listdir(rig.dest.parent) == ["train"]


def test_a_file_that_cannot_fit_is_refused_before_it_fills_the_disk(rig, monkeypatch):
    rig.write("out/model", data=bytes(3 * MIB))
    rig.write("out/metrics.json")
    monkeypatch.setattr(_transfer.Destination, "free_bytes", lambda self: 2 * MIB)
    assert "it needs 3 MiB, and the disk has 2 MiB free" in rig.fetch("out")["msg"]
    assert rig.arrived() == ["out/metrics.json"]


@pytest.mark.parametrize("name", ["../x", "a/../../x", "ROOT/x", "", ".", "a//b", "a\0b", 7])
def test_a_name_that_would_leave_the_destination_stops_the_fetch(rig, name):
    rig.write("a")
    name = name.replace("ROOT", str(rig.folder)) if isinstance(name, str) else name
    result = rig.fetch(listing=forged([name, "file", str(rig.work / "a"), 1, 1, 0o644]))
    assert result["reason"] == "fetch_failed" and not list(rig.folder.rglob("x")) and not rig.arrived()


def test_the_host_chooses_neither_its_folder_here_nor_what_the_connection_is_told_to_take(rig):
    with pytest.raises(Failure):
        rig.fetch(listing=forged(name="../other"))
    rig.call_module = lambda args: {"parcel": {"folder": "/tmp\n!command", "pieces": parcel.encode([])}}
    rig.fetch_file = lambda there, here: pytest.fail(f"took {there}")
    assert rig.fetch(listing=forged(["a", "file", "/a", MIB, 1, 0o644]))["reason"] == "fetch_failed"


def test_no_link_leads_out_and_nothing_is_written_through_one(rig):
    outside = rig.folder / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    rig.write("a")
    rig.dest.mkdir(parents=True)
    for name, target in {"left": outside, "file": outside / "file"}.items():
        (rig.dest / name).symlink_to(target)
    links = {"whole": str(outside), "up": "../../../outside", "d/top": "..", "d/round": "top/../x", "e": "d/top/.."}
    files = [[name, "file", str(rig.work / "a"), 1, 1, 0o644] for name in ("left/file", "file", "up/file")]
    result = rig.fetch(listing=forged(*([name, "link", to, 0, 0, 0] for name, to in links.items()), *files))
    assert result["files"] == 3 and result["warnings"] == [
        "Links that lead out of the results were left out: up, whole."
    ]
    assert os.listdir(outside) == ["file"] and (outside / "file").read_text() == "mine"
    assert all(path.resolve().is_relative_to(rig.dest) for path in rig.dest.rglob("*"))


def test_a_file_does_not_replace_a_folder_of_results_nor_stop_the_others(rig):
    rig.write("out/x/kept")
    rig.fetch("out")
    shutil.rmtree(rig.work / "out/x")
    rig.write("out/x", "out/y")
    assert rig.fetch("out")["msg"] == "Could not fetch out/x (a folder here has its name)."
    assert rig.arrived() == ["out/x/kept", "out/y"]


def test_any_inventory_name_is_one_folder_of_its_own(rig):
    rig.write("a")
    hosts = ["../../up", "..", f"{rig.folder}/whole", "rack/1", "rack%2F1", ".gitignore"]
    folders = {Path(rig.fetch("a", host=host)["dest"]).resolve().parent for host in hosts}
    assert len(folders) == len(hosts) and {folder.parent.name for folder in folders} == {"gpulease-results"}
