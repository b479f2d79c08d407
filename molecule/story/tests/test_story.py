# SPDX-License-Identifier: GPL-3.0-or-later
"""One box, one user with no sudo, over SSH: the job runs, and the LLM comes back whatever happens."""

import json

import pytest
from lab import story, wait_until

GIB = 1 << 30
UNTIL_TOLD = "echo working; while [ ! -e /host/go ]; do sleep 0.02; done; echo done; touch /host/ended"


def waiting_job(**more):
    return story.job(UNTIL_TOLD, train_volumes=["/tmp:/host"], **more)


def start(box, variables=None):
    play = box.playbook("train.yml", variables or waiting_job(), background=True).wait_for("[gpu1] working")
    assert not box.active(story.UNIT, "alice")
    return play


def finish(box):
    box.run("touch /tmp/go", "alice")


def by_hand(box):
    return box.out(f"pgrep --full '^llama-server.*--por[t] {story.HAND_PORT}'")


def keeper(box):
    return box.out("pgrep --full 'gpuleas[e]/.*/code/.* loop '", check=False)


def failure(play):
    return [event["result"] for event in play.results if event["result"].get("failed")][-1]


def test_the_unit_is_paused_for_the_job_and_the_hand_started_server_is_untouched(box):
    untouched = by_hand(box)
    play = start(box)
    seen = box.module("gpu_info")
    (job,) = [holder for holder in seen["holders"] if holder["lease"]]
    assert (job["used_bytes"], job["owner"]["kind"], job["lease"]["name"]) == (60 * GIB, "container", "train")
    assert [step["name"] for step in seen["leases"][0]["steps"] if step["kind"] == "unit"] == [story.UNIT]
    used = f"cut -d, -f12 ~/.local/state/gpulease/*/leases/*.{seen['leases'][0]['id']}/*.csv"
    wait_until(
        lambda: any(95 * GIB <= int(cell) < 97 * GIB for cell in box.out(used, "alice").split()[1:]),
        what="the recorder to sample the job",
    )
    finish(box)
    assert play.wait().rc == 0, play
    assert story.loaded(box), "the play ended before the model was back"
    assert by_hand(box) == untouched
    assert box.testinfra.socket(f"tcp://127.0.0.1:{story.SWAP_PORT}").is_listening
    summary = play.output.rpartition("Summary")[2]
    assert "Job train succeeded" in summary
    assert "Paused llama-swap.service, which freed 80 GiB. It answers again" in summary
    receipt = play.stats["_run"]["gpulease_receipts"]["gpu1"]
    assert (receipt["exit_code"], receipt["log_tail"][-1]) == (0, "done")
    assert 95 * GIB <= receipt["peak_used_bytes"] < 97 * GIB


def test_a_failed_job_fails_the_play_with_its_last_lines_after_the_restore(box):
    before = by_hand(box)
    play = box.playbook("train.yml", story.job("echo 'out of {''{ luck }}'; exit 3", size="110G"))
    assert play.rc == 2, play
    result = failure(play)
    assert (result["reason"], result["exit_code"]) == ("job_failed", 3)
    assert "out of {{ luck }}" in result["msg"]
    assert play.output.index("answers again") < play.output.index("job_failed")
    assert story.completes(box, story.HAND_PORT)
    assert by_hand(box) != before, "110 GiB needs both servers"


@pytest.mark.parametrize("fault", ["ctrl-c", "sigkill", "ssh"])
def test_the_host_restores_without_its_controller(box, fault):
    play = start(box, waiting_job(train_disconnect_timeout=2))
    {"ctrl-c": play.interrupt, "sigkill": play.kill, "ssh": box.cut_ssh}[fault]()
    assert play.wait().rc != 0, play
    assert not box.active(story.UNIT, "alice"), "the job must go on"
    finish(box)
    story.await_given_back(box)
    assert story.last_receipt(box)["exit_code"] == 0


def test_a_short_outage_does_not_end_the_wait(box):
    play = start(box)
    box.cut_ssh()
    play.wait_for("Lost the connection")
    finish(box)
    box.mend_ssh()
    assert play.wait().rc == 0, play
    assert play.output.count("[gpu1] working") == play.output.count("[gpu1] done") == 1


def test_a_killed_keeper_comes_back_and_the_job_does_not_notice(box):
    start(box).kill()
    first = keeper(box)
    assert "RUNNER_TRACKING_ID" not in box.read(f"/proc/{first}/environ")
    box.run(f"kill -9 {first}")
    wait_until(lambda: keeper(box) not in ("", first), what="a new keeper")
    assert not box.active(story.UNIT, "alice")
    finish(box)
    story.await_given_back(box)
    assert story.last_receipt(box)["exit_code"] == 0


def test_a_second_run_attaches_and_another_job_is_busy(box):
    start(box).kill()
    container = box.out("podman ps --quiet", "alice")
    other = box.playbook("train.yml", story.job("echo other"))
    assert failure(other)["reason"] == "busy"
    second = start(box)
    assert box.out("podman ps --quiet", "alice") == container
    finish(box)
    assert second.wait().rc == 0, second
    status = box.playbook("gpulease.core.status").output
    assert "Job train succeeded" in status
    assert "| done" in status


def test_a_cancelled_job_stops_gracefully_and_only_its_own_container_is_touched(box):
    box.run(f"podman run --detach --name neighbour {story.IMAGE} sleep 600", "alice")
    try:
        script = "trap 'echo checkpoint; exit 0' TERM; echo working; while true; do sleep 0.1; done"
        variables = story.job(script, train_on_disconnect="stop", train_disconnect_timeout="10s")
        variables["train_command"] = variables["train_command"].replace(" -- ", " --drain 2 -- ")
        start(box, variables).kill(workers=False)
        wait_until(lambda: story.leftovers(box) == "neighbour", 90, lambda: story.leftovers(box))
        assert box.out("podman ps --format '{{.Names}}'", "alice") == "neighbour"
    finally:
        box.run("podman rm --force --time 0 neighbour", "alice")
    receipt = story.last_receipt(box)
    assert (receipt["jobs"][0]["stopped_by"], receipt["log_tail"][-1]) == ("disconnect", "checkpoint")


def test_a_detached_run_leaves_the_release_to_the_host_and_restore_ends_it(box):
    play = box.playbook("train.yml", waiting_job(train_wait="no"))
    assert play.rc == 0, play
    for line in ("Job train is running", f"{story.UNIT} is still paused.", "Lease train stays for its job."):
        assert line in play.output
    assert not box.active(story.UNIT, "alice")
    restore = box.playbook("gpulease.core.restore")
    assert "Job train was stopped" in restore.output, restore
    assert story.loaded(box)


def test_a_whole_run_makes_at_most_six_remote_calls(box):
    box.write("/tmp/counting", '#!/bin/sh\necho >>/tmp/calls\nexec python3 "$@"\n', mode=0o755)
    play = box.playbook("train.yml", {"train_command": "true", "train_need": "60G"}, interpreter="/tmp/counting")
    assert "Paused llama-swap.service" in play.output
    assert 0 < box.read("/tmp/calls").count("\n") <= 6


def test_check_mode_prints_the_plan_and_changes_nothing(box):
    pid, folders = box.main_pid(story.UNIT, "alice"), box.out("ls ~/.local/state/gpulease/*/leases", "alice")
    play = box.playbook("train.yml", story.job("true"), check=True, diff=True)
    assert play.rc == 0, play
    assert story.UNIT in play.output
    assert "Would run simgpu hold" in play.output
    assert box.main_pid(story.UNIT, "alice") == pid
    assert box.out("ls ~/.local/state/gpulease/*/leases", "alice") == folders


@pytest.mark.parametrize(
    ("variables", "reason", "words"),
    [
        ({"train_need": 48}, "bad_argument", "has no unit"),
        ({"train_devices": 7}, "no_device", "7"),
        ({"train_image": "localhost/absent", "train_pull": "never"}, "image_missing", "localhost/absent"),
        ({"train_volumes": ["/absent:/data"]}, "path_missing", "/absent"),
        ({"train_ipc": "host", "train_shm_size": "1G"}, "bad_argument", "shm_size"),
        ({"train_hold_after": "a while"}, "bad_argument", "not a duration"),
        ({"train_need": "200G"}, "not_enough_memory", "200 GiB"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stopped(box, variables, reason, words):
    before = box.main_pid(story.UNIT, "alice"), by_hand(box)
    result = failure(box.playbook("train.yml", story.job("true", **variables)))
    assert result["reason"] == reason, json.dumps(result)
    assert words in result["msg"]
    assert (box.main_pid(story.UNIT, "alice"), by_hand(box)) == before
