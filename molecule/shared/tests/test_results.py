# SPDX-License-Identifier: GPL-3.0-or-later
"""Results come back over real SSH and sudo, whoever wrote them, and a container's become the account's."""

import os

import pytest
from lab import PYTHON39, wait_until

PARCELS = "find /tmp /dev/shm -name 'gpulease-parcel-*'"
WRITE = "umask 077; mkdir -p out/deep; echo $1 >>out/deep/model; ln -sfn /etc/passwd out/link"


@pytest.fixture(scope="module")
def box(fresh_for_module):
    return fresh_for_module()


def image_of(box, engine, user, name, *changes, without=None):
    """busybox, with changed settings or without one of its programs."""
    tar = f"tar --delete ./usr/bin/{without}" if without else "cat"
    options = " ".join(f"--change '{change}'" for change in ("ENV PATH=/usr/bin", *changes))
    box.run(f"{tar} </opt/lab/images/busybox.tar | {engine} import {options} - localhost/{name}", user)
    return f"localhost/{name}"


def start(box, user, name, script, *words, **options):
    command = ["sh", "-ec", script, "job", *words]
    job = {"lease": name, "devices": "cpu", "work": True, "command": command, "release_on_exit": True}
    return box.call("gpu_container", {**job, **options}, user=user)


def work_folder(box, user, name):
    base = "/var/lib/gpulease" if user == "root" else f"/home/{user}/.local/state/gpulease"
    return box.out(f"echo {base}/*/work/{name}")


def strangers(box, user, name):
    return box.out(f"find {work_folder(box, user, name)} ! -user {user}")


@pytest.mark.parametrize(
    ("engine", "user", "inside", "without"),
    [
        ("docker", "carol", "0", None),
        ("docker", "carol", "1234:1234", "chown"),
        ("podman", "alice", "1234", None),
        ("podman", "root", "1234", None),
    ],
)
def test_a_container_can_write_again_what_became_the_accounts(box, engine, user, inside, without):
    name = f"{engine}-{user}-{inside[:4]}"
    image = image_of(box, engine, user, name, f"USER {inside}", without=without)
    for word in ("one", "two"):
        done = start(box, user, name, WRITE, word, engine=engine, image=image)
        assert done.get("exit_code") == 0, done
        wait_until(lambda: not strangers(box, user, name), what=lambda: strangers(box, user, name))
    model = f"{work_folder(box, user, name)}/out/deep/model"
    assert box.read(model, user) == "one\ntwo\n"
    assert box.out(f"stat -c '%a' {model}; stat -c %U /etc/passwd").split() == ["600", "root"]
    wait_until(lambda: not box.out(f"{engine} ps --all --quiet", user))


@pytest.mark.parametrize(("engine", "user"), [("docker", "carol"), ("podman", "alice")])
def test_a_running_containers_private_files_are_fetched_and_it_goes_on_writing(box, tmp_path, engine, user):
    image = image_of(box, engine, user, "running", "USER 1234")
    script = f"{WRITE}; until [ -e /work/go ]; do sleep 0.1; done; {WRITE}; exit 3"
    job = start(box, user, "running", script, "step", engine=engine, image=image, fetch="/work/out", state="started")
    work = work_folder(box, user, "running")
    wait_until(lambda: box.ok(f"test -L {work}/out/link"), what=lambda: job)
    model = tmp_path / "gpulease-results" / box.name / "running/out/deep/model"

    play = box.playbook("gpulease.core.fetch", user=user, cwd=tmp_path)
    assert play.rc == 0 and model.read_text() == "step\n", play
    assert "left out: out/link" in play.output and not (model.parents[1] / "link").is_symlink()

    box.run(f"ln {work}/out/deep/model {work}/go")  # a file of root's would be beyond a rootless engine
    done = box.call("gpu_container", user=user, lease="running", job_id=job["job_id"])
    assert done["exit_code"] == 3, done
    play = box.playbook("gpulease.core.fetch", {"fetch_run": job["job_id"][:6]}, user=user, cwd=tmp_path)
    assert play.rc == 0 and model.read_text() == "step\nstep\n", play
    assert not strangers(box, user, "running")


def test_results_that_cannot_be_taken_back_are_explained_and_come_once_they_can(box):
    image = image_of(box, "docker", "carol", "gone")
    script = f"{WRITE}; until [ -e /work/go ]; do sleep 0.1; done"
    start(box, "carol", "gone", script, "x", engine="docker", image=image, state="started")
    work = work_folder(box, "carol", "gone")
    wait_until(lambda: box.ok(f"test -L {work}/out/link"))
    box.run(f"docker tag {image} localhost/kept && docker rmi {image} && touch {work}/go")
    box.call("gpu_lease", user="carol", lease="gone", state="released")
    wanted = {"lease": "gone", "paths": "out"}
    refused = box.call("gpu_fetch", wanted, user="carol")
    assert refused["closed"] == [f"{work}/out"] and f"takes the image {image}" in str(refused["warnings"])
    box.run(f"docker tag localhost/kept {image}")
    assert not box.call("gpu_fetch", wanted, user="carol")["closed"] and not strangers(box, "carol", "gone")


@pytest.mark.parametrize(("user", "password", "pipelining"), [("root", "sesame", False), ("bob", None, True)])
def test_private_files_come_back_under_become(box, tmp_path, user, password, pipelining):
    box.write("/etc/sudoers.d/results", f"alice ALL=(ALL) {'' if password else 'NOPASSWD:'} ALL\n", mode=0o440)
    box.run("echo alice:sesame | chpasswd")
    box.run("umask 077; mkdir out; head -c 3M /dev/urandom >out/model; touch out/$'odd\\n\\xff {{ x }}'", user)
    settings = {"ansible_become": True, "ansible_become_user": user, "ansible_pipelining": pipelining}
    settings.update({"ansible_become_password": password} if password else {})
    wanted = {"fetch_name": "mine", "fetch_paths": "~/out", "fetch_dest": str(tmp_path)}
    play = box.playbook("gpulease.core.fetch", {**settings, **wanted}, interpreter=PYTHON39, args=["-vvv"])
    assert play.rc == 0 and play.output.count("> FETCH /tmp/gpulease-parcel-") == 1, play
    out = tmp_path / box.name / "mine" / box.home(user)[1:] / "out"
    assert sorted(os.listdir(bytes(out))) == [b"model", b"odd\n\xff {{ x }}"]
    box.run(f"cmp - {box.home(user)}/out/model", stdin=(out / "model").read_bytes())
    assert not box.out(PARCELS)


def test_what_the_account_cannot_read_fails_the_fetch_after_the_rest_has_come(box, tmp_path):
    box.run("mkdir -p /srv/out/closed; cd /srv/out; touch open shut closed/x; chmod 700 closed shut")
    result = box.module("gpu_fetch", lease="theirs", paths="/srv/out", dest=str(tmp_path))
    assert result["reason"] == "fetch_failed" and "/srv/out/closed" in result["msg"] and "shut" in result["msg"]
    assert result["files"] == 1 and (tmp_path / box.name / "theirs/srv/out/open").exists()
