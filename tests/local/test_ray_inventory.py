# SPDX-License-Identifier: GPL-3.0-or-later
"""The ray inventory and the monitor playbook's wait for nodes, against a stand-in dashboard."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from lab.common import REPO, wait_until
from lab.plays import ANSIBLE_PLAYBOOK, TARGET_PYTHON
from lab.ray_dashboard import node, serve

TOKEN = "s3cret-t0ken"


@pytest.fixture
def server():
    with serve() as running:
        running.token = TOKEN
        yield running


@pytest.fixture
def ansible(server, tmp_path):
    def run(tool, *args, env=None, **settings):
        source = tmp_path / "cluster.ray.yml"
        source.write_text(json.dumps({"plugin": "gpulease.core.ray", "url": server.url, **settings}))
        clean = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        argv = [ANSIBLE_PLAYBOOK.with_name(tool), "-i", source, *args]
        env = {**clean, "HOME": str(tmp_path), "ANSIBLE_REMOTE_TMP": str(tmp_path / "tmp"), **(env or {})}
        done = subprocess.run(
            argv, check=False, cwd=REPO, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert TOKEN not in done.stdout + done.stderr
        return done

    return run


def test_only_live_gpu_nodes_are_hosts(server, ansible):
    server.nodes = [
        node(1, gpus=None, is_head_node=True),
        node(2, "restarted.example.org", state="DEAD"),
        node(3, "restarted.example.org", labels={"ray.io/accelerator-type": "H100"}),
        node(5, "twice.example.org", gpus=0.5),
        node(4, "twice.example.org", labels=None),
        node(6, "-not an address"),
        node(7, resources_total=None),
    ]
    settings = {
        "token": "{{ lookup('env', 'MINE') }}",
        "compose": {"gpus_squared": "ray_gpus ** 2"},
        "groups": {"partial": "ray_gpus < 1"},
        "keyed_groups": [{"key": "ray_labels['ray.io/accelerator-type']", "prefix": "type"}],
    }
    done = ansible("ansible-inventory", "--list", env={"MINE": TOKEN}, **settings)
    found = json.loads(done.stdout, object_hook=lambda item: item.get("__ansible_unsafe", item))
    hosts = found["_meta"]["hostvars"]
    assert {name: (host["ansible_host"], host["ray_node_id"][:8]) for name, host in hosts.items()} == {
        "restarted.example.org": ("restarted.example.org", "00000003"),
        "twice.example.org": ("twice.example.org", "00000004"),
        "twice.example.org_00000005": ("twice.example.org", "00000005"),
    }
    assert found["ray_gpu"]["hosts"] == list(hosts) and int(hosts["twice.example.org"]["gpus_squared"]) == 4
    assert found["type_H100"]["hosts"] == ["restarted.example.org"]
    assert found["partial"]["hosts"] == ["twice.example.org_00000005"]
    assert "Left out the Ray node" in done.stderr


def test_a_label_is_never_a_template_and_the_token_file_is_found(server, ansible, tmp_path):
    server.nodes = [node(1, labels={"note": "{{ 6 * 7 }}"})]
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray/auth_token").write_text(TOKEN + "\n")
    done = ansible("ansible", "ray_gpu", "-vvvv", "-m", "debug", "-a", "var=ray_labels")
    assert done.returncode == 0 and "{{ 6 * 7 }}" in done.stdout


@pytest.mark.parametrize(("settings", "complaint"), [({"token": TOKEN}, "refused the token"), ({}, "wants a token")])
def test_a_refusal_fails_the_playbook(server, ansible, settings, complaint):
    server.token = "another"
    done = ansible("ansible-playbook", "-vvvv", "gpulease.core.monitor", **settings)
    assert done.returncode == 1 and complaint in done.stderr and "PLAY" not in done.stdout


def test_a_refusal_can_be_left_to_ansible(ansible):
    done = ansible("ansible-inventory", "--list", fatal=False)
    assert done.returncode == 0 and "wants a token" in " ".join(done.stderr.split())


def test_the_wait_ends_when_no_node_ever_joins(ansible):
    options = "monitor_expect_hosts=8 monitor_join_timeout=1"
    done = ansible("ansible-playbook", "gpulease.core.monitor", "-e", options, env={"RAY_AUTH_TOKEN": TOKEN})
    assert done.returncode == 2 and "Recording on 0 of 8 hosts." in done.stdout and "No host joined" in done.stdout


def test_a_restarted_node_is_started_again_and_counted_once(server, ansible, tmp_path):
    """Every node is this machine, and its system memory is the device."""
    server.nodes = [node(1)]
    here = {"ansible_connection": "'local'", "ansible_python_interpreter": repr(TARGET_PYTHON)}
    common = {"monitor_devices": "cpu", "monitor_state_dir": f"{tmp_path}/state", "monitor_output": f"{tmp_path}/out"}

    def monitor(*args, **variables):
        extra = json.dumps({**common, "monitor_ttl": "5m", "monitor_interval": "", **variables})
        return ansible("ansible-playbook", "gpulease.core.monitor", "-e", extra, *args, token=TOKEN, compose=here)

    try:
        with ThreadPoolExecutor() as pool:
            following = pool.submit(monitor, monitor_expect_hosts="2")
            wait_until(lambda: list(tmp_path.glob("state/**/*.csv")))
            server.nodes = [node(1, state="DEAD"), node(2, "gpu1.example.org"), node(3)]
        said = following.result().stdout
        assert "[localhost -> gpu1.example.org]" in said and "Recording on 2 of 2 hosts." in said
        predicted = monitor("--check", monitor_state="stopped")
        assert predicted.returncode == 0 and not (tmp_path / "out").exists(), predicted.stdout
    finally:
        stopped = monitor(monitor_state="stopped")
    assert stopped.returncode == 0 and "covers 2 of 2 hosts" in stopped.stdout, stopped.stdout
    assert sorted(path.suffix for path in (tmp_path / "out").iterdir()) == [".csv", ".html"]
