# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_upload over SSH, to a host with Python 3.9 and no rsync, git or tar."""

import inspect
import json
import os

import pytest
from lab import PYTHON39, uploading, wait_until
from lab.uploading import tree, write

TREE = f"import os, stat, sys\nfrom pathlib import Path\n{inspect.getsource(uploading.tree)}"
TREE += "print(ascii(sorted(tree(sys.argv[1]).items())))"
PASSWORD = "only-for-this-test"


def sudo(user="root", **more):
    return {"ansible_become": True, "ansible_become_user": user, **more}


# Each is a host of one play. The last word is who must own the files.
WAYS = {
    "plain": ({}, "alice"),
    "no-pipelining": ({"ansible_pipelining": False}, "alice"),
    "sudo": (sudo(), "root"),
    "sudo-password": (sudo(ansible_user="carol", ansible_become_password=PASSWORD), "root"),
    "sudo-password-tty": (
        sudo(ansible_user="carol", ansible_become_password=PASSWORD, ansible_pipelining=False),
        "root",
    ),
    "root-to-bob": (sudo("bob", ansible_user="root", ansible_pipelining=False), "bob"),
    "alice-to-bob": (sudo("bob"), "bob"),  # with no setfacl, Ansible cannot hand him a file
}
PLAY = """
- hosts: all
  gather_facts: false
  tasks:
    - gpulease.core.gpu_upload: {src: "{{ src }}", lease: "{{ name | default(inventory_hostname) }}",
                                 state_dir: "{{ state | default(omit) }}"}
"""


@pytest.fixture(scope="module")
def bare(fresh_for_module):
    host = fresh_for_module()
    host.run("rm -f /usr/bin/tar /usr/bin/git /usr/bin/rsync /usr/bin/setfacl")
    host.write("/etc/sudoers.d/test", "alice ALL=(ALL) NOPASSWD: ALL\ncarol ALL=(ALL) ALL\n", mode=0o440)
    host.run("chpasswd", stdin=f"carol:{PASSWORD}\n")
    return host


@pytest.fixture
def src(tmp_path):
    folder = tmp_path / "src"
    write(folder, {"d/large": os.urandom(600_000), b"caf\xe9 {{ x }}\n": "odd", "-run": "x", "empty": ""})
    (folder / "-run").chmod(0o755)
    (folder / "dangling").symlink_to("nowhere")
    (folder / "void").mkdir()
    return folder


def upload(host, src, variables=None, **options):
    env = {"XDG_CACHE_HOME": src.parent / "cache"}
    return host.playbook(PLAY, {"src": src, **(variables or {})}, env=env, interpreter=PYTHON39, **options)


def assert_arrived(host, result, src):
    assert host.out(["python3", "-c", TREE, result["work_path"]]) == ascii(sorted(tree(src).items()))


def test_it_arrives_whoever_logs_in_and_whoever_runs_it(bare, src):
    shared = bare.lab.inventory(bare, interpreter=PYTHON39)["all"]["hosts"][bare.name]
    hosts = {name: {**shared, "ansible_host": bare.name, **settings} for name, (settings, _owner) in WAYS.items()}
    (src.parent / "ways.json").write_text(json.dumps({"ways": {"hosts": hosts}}))
    run = upload(bare, src, args=["-i", src.parent / "ways.json", "--limit", "ways"])
    assert run.rc == 0 and len(run.results) == len(WAYS), run
    for event in run.results:
        assert_arrived(bare, event["result"], src)
        store = os.path.dirname(os.path.dirname(event["result"]["work_path"]))
        assert bare.out(f"find {store} ! -user {WAYS[event['host']][1]}") == ""
    assert bare.out("find /home /root /var/tmp /tmp -name 'pack-*'") == ""


def test_a_host_needs_no_sftp(bare, src):
    bare.run("mv /usr/lib/openssh/sftp-server /root/")
    try:
        run = upload(bare, src, {"name": "no-sftp"})
    finally:
        bare.run("mv /root/sftp-server /usr/lib/openssh/")
    assert run.rc == 0, run
    assert_arrived(bare, run.results[0]["result"], src)


def test_a_lost_connection_leaves_the_last_good_state(bare, src):
    first = upload(bare, src).results[0]["result"]
    before = bare.out(["python3", "-c", TREE, first["work_path"]])
    write(src, {"-run": "edited", "d/large": os.urandom(600_000)})
    server = "/usr/lib/openssh/sftp-server"
    bare.run(f"mv {server} /root/")
    bare.write(server, "#!/bin/sh\ntouch /tmp/sending\nexec sleep 300\n", mode=0o755)
    try:
        run = upload(bare, src, background=True)
        wait_until(lambda: bare.exists("/tmp/sending"), 120, lambda: run.output)
        bare.cut_ssh()
        assert run.wait().rc == 4, run
    finally:
        bare.run(f"mv /root/sftp-server {server}")
        bare.mend_ssh()
    assert bare.out(["python3", "-c", TREE, first["work_path"]]) == before
    assert_arrived(bare, upload(bare, src).results[0]["result"], src)


def test_a_full_disk_is_said_plainly(bare, src):
    bare.run("mkdir /mnt/small && mount -t tmpfs -o size=1m,uid=alice,mode=700 tmpfs /mnt/small")
    result = upload(bare, src, {"state": "/mnt/small"}).results[0]["result"]
    assert result["reason"] == "state_unwritable" and "The upload needs 1.1 MiB more in /mnt/small/" in result["msg"]
