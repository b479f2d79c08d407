# SPDX-License-Identifier: GPL-3.0-or-later
"""train.yml on three hosts: independent jobs, and one job that spans them."""

import pytest
from lab import story, wait_until

# Each job runs until the test tells it its exit code.
JOB = "env > /tmp/env; echo working; while [ ! -s /tmp/code ]; do sleep 0.05; done; exit $(cat /tmp/code)"
TRAIN = {"gpulease_hosts": "all", "train_need": "40G", "train_command": ["sh", "-c", JOB]}
DISTRIBUTED = {**TRAIN, "train_distributed": "yes", "train_disconnect_timeout": "40s"}


def restored(host):
    return not story.leftovers(host) and story.completes(host, 8080)


@pytest.fixture
def fleet(hosts):
    """Every test must end with every host restored."""
    for host in hosts.values():
        wait_until(lambda host=host: story.completes(host, 8080))
        host.run("rm -f /tmp/code /tmp/env")
    yield list(hosts.values())
    for host in hosts.values():
        host.mend_ssh()
        wait_until(lambda host=host: restored(host), 90, lambda host=host: story.leftovers(host))


def start(lab, fleet, variables, forks):
    play = lab.playbook("train.yml", fleet, variables, args=["--forks", str(forks)], background=True)
    for host in fleet:
        play.wait_for(f"[{host.name}] working")
    return play


def reasons(play):
    failed = (event for event in play.results if event["result"].get("failed") and "reason" in event["result"])
    return {event["host"]: event["result"]["reason"] for event in failed}


def test_one_failure_leaves_the_other_jobs_running_with_more_hosts_than_forks(lab, fleet):
    play = start(lab, fleet, TRAIN, forks=2)
    fleet[2].write("/tmp/code", "3")
    wait_until(lambda: restored(fleet[2]))
    for host in fleet[:2]:
        assert not host.active("llm", "alice")
        host.write("/tmp/code", "0")
    assert play.wait().rc == 2, play
    assert reasons(play) == {"gpu3": "job_failed"}
    receipts = play.stats["_run"]["gpulease_receipts"]
    assert {name: receipt["exit_code"] for name, receipt in receipts.items()} == {"gpu1": 0, "gpu2": 0, "gpu3": 3}
    assert play.output.count("[gpu1] working") == 1


def test_brief_jobs_show_their_lines_once_in_a_fleet_of_containers_and_processes(lab, fleet):
    image = {"gpu1": {"train_image": fleet[0].load_image("busybox", user="alice")}}
    script = "test -e /run/.containerenv && echo contained || echo bare"
    play = lab.playbook("train.yml", fleet[:2], {**TRAIN, "train_command": ["sh", "-c", script]}, host_vars=image)
    assert play.rc == 0, play
    assert (play.output.count("[gpu1] contained"), play.output.count("[gpu2] bare")) == (1, 1), play


def test_a_distributed_job_starts_after_every_pause_and_gets_the_rendezvous(lab, fleet):
    for host in fleet:
        host.write("/tmp/code", "0")
    play = lab.playbook("train.yml", fleet, DISTRIBUTED, args=["--forks", "2"])
    assert play.rc == 0, play
    events = [event for receipt in play.stats["_run"]["gpulease_receipts"].values() for event in receipt["events"]]
    times = {name: [event["time"] for event in events if event["event"] == name] for name in ("paused", "job_started")}
    assert len(times["paused"]) == 3
    assert max(times["paused"]) < min(times["job_started"])
    for rank, host in enumerate(fleet):
        env = dict(line.split("=", 1) for line in host.read("/tmp/env").splitlines())
        assert (env["PET_NODE_RANK"], env["PET_NNODES"], env["MASTER_PORT"]) == (str(rank), "3", "29500")
        assert fleet[0].address in host.out(f"getent ahosts {env['PET_MASTER_ADDR']}") or rank == 0


def test_when_one_host_fails_the_others_stop(lab, fleet):
    play = start(lab, fleet, DISTRIBUTED, forks=5)
    fleet[2].write("/tmp/code", "3")
    assert play.wait().rc == 2, play
    assert reasons(play) == {"gpu1": "peer_failed", "gpu2": "peer_failed", "gpu3": "job_failed"}
    assert all(story.completes(host, 8080) for host in fleet)


def test_when_one_host_is_cut_off_the_others_stop_and_it_restores_itself(lab, fleet):
    play = start(lab, fleet, DISTRIBUTED, forks=2)
    fleet[1].cut_ssh()
    assert play.wait().rc != 0, play
    assert {name: reasons(play).get(name) for name in ("gpu1", "gpu3")} == {
        "gpu1": "peer_failed",
        "gpu3": "peer_failed",
    }
    wait_until(lambda: restored(fleet[1]), 90)
    assert story.last_receipt(fleet[1])["jobs"][0]["stopped_by"] == "disconnect"


def test_no_job_starts_unless_every_host_can_be_borrowed(lab, fleet):
    variables = {name: value for name, value in DISTRIBUTED.items() if name != "train_need"}
    needs = {host.name: {"train_need": "500G" if host is fleet[1] else "40G"} for host in fleet}
    play = lab.playbook("train.yml", fleet, variables, host_vars=needs, args=["--forks", "2"])
    assert reasons(play) == {"gpu1": "peer_failed", "gpu2": "not_enough_memory", "gpu3": "peer_failed"}, play
    assert not any(host.exists("/tmp/env") for host in fleet)
