# SPDX-License-Identifier: GPL-3.0-or-later
"""A real Ray cluster of two lab hosts, whose devices are simulated. The tests follow one cluster's life, in order."""

import json
import shlex

import pytest
from lab import RAY, build, wait_until
from lab.common import REPO
from lab.plays import ANSIBLE_PLAYBOOK

TOKEN = "c0ffee" * 8
ENV = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN, "RAY_USAGE_STATS_ENABLED": "0"}


def ray(host, *args, **options):
    # bob does not linger, so as in a pod his recorders have no systemd to start them.
    return host.run([RAY / "bin/ray", *args], "bob", env=ENV, timeout=400, **options)


def start(host, *args):
    host.write("ray_bootstrap_config.yaml", "provider: {type: local}\n", "bob")  # or it asks for cloud metadata
    common = "--num-cpus=1 --num-gpus=2 --object-store-memory=100000000 --disable-usage-stats"
    ray(host, "start", f"--node-ip-address={host.address}", *common.split(), *args)


@pytest.fixture(scope="module")
def cluster(fresh_for_module):
    build.ray()
    head, worker = (fresh_for_module("nvidia-2", name=name, shared=["/shared"]) for name in ("head", "worker"))
    head.run("chmod 1777 /shared")
    start(head, "--head", "--port=6379", f"--dashboard-host={head.address}")
    return head, worker


@pytest.fixture
def monitor(cluster, tmp_path):
    lab = cluster[0].lab
    login = lab.inventory()["all"]["hosts"]["head"]
    source = {"plugin": "gpulease.core.ray", "url": f"http://{cluster[0].address}:8265"}
    source["compose"] = {name: json.dumps(value) for name, value in login.items()}
    (tmp_path / "lab.ray.yml").write_text(json.dumps(source))
    inside = tmp_path / "ansible-playbook"
    inside.write_text(f'#!/bin/sh\nexec {shlex.join(lab.enter([ANSIBLE_PLAYBOOK]))} "$@"\n')
    inside.chmod(0o755)

    def run(variables, token=TOKEN, **options):
        options.update(args=["-i", tmp_path / "lab.ray.yml"], env={"RAY_AUTH_TOKEN": token}, ansible_playbook=inside)
        return lab.playbook("gpulease.core.monitor", [], {"monitor_output": tmp_path, **variables}, **options)

    return run


def test_a_wrong_token_is_an_error(monitor):
    play = monitor({}, token="0" * 48)
    assert play.rc == 1 and "refused the token" in play.output, play


def test_recorders_start_on_nodes_as_they_join(cluster, monitor):
    head, worker = cluster
    asked = {"monitor_expect_hosts": "2", "monitor_join_timeout": "5m", "monitor_dest": "/shared/ssh"}
    play = monitor(asked, background=True).wait_for("round.yml")
    assert len(head.out("ls /shared/ssh").split()) == 1
    start(worker, f"--address={head.address}:6379")
    assert play.wait().rc == 0 and "Recording on 2 of 2 hosts." in play.output, play
    assert [name.split("_")[2] for name in head.out("ls /shared/ssh").split()] == ["head", "worker"]
    assert TOKEN not in play.output


def test_a_node_that_fails_is_named_and_the_others_are_reported(cluster, monitor, tmp_path):
    head, worker = cluster
    worker.cut_ssh()
    try:
        play = monitor({"monitor_expect_hosts": 3, "monitor_join_timeout": 1, "monitor_dest": "/shared/ssh"})
        report = monitor({"monitor_state": "stopped"})
    finally:
        worker.mend_ssh()
    assert play.rc == 2 and "Recording on 1 of 3 hosts." in play.output, play
    assert f"{worker.address} failed: " in play.output and "1 never joined." in play.output
    assert report.rc == 2 and "covers 1 of 2 hosts" in report.output, report
    page = (tmp_path / "report.html").read_text()
    assert f"<h2>{head.address}</h2>" in page and f"<li><b>{worker.address}</b>" in page
    (fetched,) = tmp_path.glob("*.csv")
    assert fetched.read_text() == head.read(f"/shared/ssh/{fetched.name}")


def test_ray_itself_starts_recorders_and_an_idle_node_can_still_be_drained(cluster, tmp_path):
    head, worker = cluster
    for path in (REPO / "examples/ray/record_nodes.py", *(REPO / "plugins/module_utils").rglob("*.py")):
        head.write(f"collection/{path.relative_to(REPO)}", path.read_text(), "bob")
    submit = ["job", "submit", f"--address=http://{head.address}:8265", "--working-dir=/home/bob/collection", "--"]
    script = [RAY / "bin/python", "examples/ray/record_nodes.py"]
    said = ray(head, *submit, *script, "--dest=/shared/ray", "--expect=2", "--interval=200ms").stdout
    assert "Recording on 2 of 2 nodes." in said

    def lines():
        return int(worker.out("cat /shared/ray/gpu_usage_worker_*.csv | wc -l"))

    listing = ray(head, "list", "nodes", "--format=json", f"--address=http://{head.address}:8265").stdout
    (node_id,) = (node["node_id"] for node in json.loads(listing) if not node["is_head_node"])
    drain = ["drain-node", f"--address={head.address}:6379", f"--node-id={node_id}", "--reason-message=idle"]
    before = lines()
    wait_until(lambda: lines() > before + 4)
    wait_until(lambda: ray(head, *drain, "--reason=DRAIN_NODE_REASON_IDLE_TERMINATION", check=False))
    wait_until(lambda: not worker.ok("pgrep -x raylet"))
    before = lines()
    wait_until(lambda: lines() > before)

    said = head.out([*script, "--stop"], "bob", env=ENV, cwd="/home/bob/collection")
    assert "Stopped on 1 of 1 nodes." in said and "idle 100% of the time" in said
    asked = {"monitor_state": "reported", "monitor_source": "/shared/ray", "monitor_output": tmp_path}
    run = head.playbook("playbooks/monitor.yml", asked)
    assert run.rc == 0, run
    page = (tmp_path / "report.html").read_text()
    assert "<h2>head</h2>" in page and "<h2>worker</h2>" in page
