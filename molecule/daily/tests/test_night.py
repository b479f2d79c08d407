# SPDX-License-Identifier: GPL-3.0-or-later
"""The host works with the laptop closed."""

import json
import re

from lab import REPO, night, wait_until
from lab.llm import await_health

PORT = 8080
QUEUE = "run box --at +5s --detach --need 60GiB --notify 'cat >>told' --secret-env HF_TOKEN"
QUEUE += " --setup 'cp job.sh out' -- simgpu hold @0=60G -- sh job.sh"
JOB = "until [ -e ~/go ]; do sleep 0.1; done; echo {0} $HF_TOKEN $(grep -c {0} out) >>~/ran; exit {1}"
SECRET = "hf_do_not_show_this"
TRAINER = REPO / "examples/tiny_train.py"


def llm_starts(box):
    journal = box.out("journalctl --quiet --output cat _UID=$(id -u alice) USER_UNIT=llm.service")
    return len(re.findall("^Started", journal, re.MULTILINE))


def test_three_jobs_queued_for_later_run_under_one_pause_each_with_its_own_code(laptop, box):
    laptop.env["HF_TOKEN"], runs, before = SECRET, [], llm_starts(box)
    for name, exit_code in (("first", 0), ("second", 3), ("third", 0)):
        (laptop.project / "job.sh").write_text(JOB.format(name, exit_code))
        queued = laptop(QUEUE)
        assert queued.rc == 0 and re.search(r"Its time is 20\d\d-\S+ \S+ UTC", queued.err), queued
        runs.append(re.search(r"gpulease stop box --run (\w+)", queued.err)[1])
        assert SECRET not in queued.out + queued.err

    box.logout("alice")
    box.unplug()
    wait_until(lambda: "which is ahead of it" in night.log(box, runs[2]))
    assert not laptop.llm_answers()
    box.write("go", "", "alice")
    wait_until(lambda: not night.leftovers(box), what=lambda: night.leftovers(box))

    assert box.read("/home/alice/ran").splitlines() == [f"{name} {SECRET} 1" for name in ("first", "second", "third")]
    assert llm_starts(box) == before + 1 and night.answers(box, PORT)
    receipts = night.receipts(box)
    assert [(receipts[run]["exit_code"], receipts[run]["missing"]) for run in runs] == [(0, []), (3, []), (0, [])]
    assert all(run in box.read("/home/alice/told") for run in runs)
    assert not box.ok(f"grep -r {SECRET} {night.STATE}") and not box.ok(f"journalctl | grep {SECRET}")

    box.plug()
    back = laptop(f"attach box {runs[1]}")
    assert back.rc == 3 and "It stays paused for the lease train" in back.err, back


def test_a_trainer_ends_as_an_uninterrupted_one_after_a_windows_end_a_yield_and_a_power_cut(box):
    box.write("tiny_train.py", TRAINER.read_text(), "alice")
    box.run("sync")
    # It is slow until its last turn, so that it cannot finish early.
    script = "exec python3 tiny_train.py 200 --save-every 200 --step-time $((GPULEASE_RESTARTS < 3))"
    job = {"command": ["simgpu", "hold", "@0=60G", "--", "sh", "-c", script], "grace": 4}
    need = {"need": "60GiB"}
    queued = box.call("gpu_queue", lease="nights", window=night.window(28), acquire=need, pause=need, job=job)
    run = queued["job_id"]

    night.interrupt_three_times(box, run, PORT)

    saved = json.loads(box.read(f"/home/alice/checkpoints/{run}/tiny.json"))
    box.run("GPULEASE_RUN=plain python3 tiny_train.py 200 --save-every 200", "alice", cwd="/home/alice")
    assert saved["step"] == 200 and saved == json.loads(box.read("/home/alice/checkpoints/plain/tiny.json"))


def test_a_shutdown_lets_a_container_save_and_a_waiting_run_outlasts_it(box):
    box.load_image("busybox", user="alice")
    script = "trap 'echo saved; exit 0' TERM; echo turn $GPULEASE_RESTARTS; "
    script += "[ $GPULEASE_RESTARTS = 1 ] || sleep 600 & wait"
    inside = {"job": {"command": ["sh", "-c", script]}, "container": {"image": "localhost/busybox"}}
    first = box.call("gpu_queue", lease="boxed", resumable=True, pause={}, **inside)["job_id"]
    second = box.call("gpu_queue", lease="after", queue=True, pause={}, job={"command": "true"})["job_id"]
    wait_until(lambda: "turn 0" in night.log(box, first), what=lambda: night.log(box, first))

    box.reboot()
    wait_until(lambda: not night.leftovers(box), 90, lambda: night.log(box, first) + night.leftovers(box))
    receipts = night.receipts(box)
    assert [turn["stopped_by"] for turn in receipts[first]["run"]["turns"]] == ["shutdown", None]
    assert re.findall("^(?:turn .|saved)$", night.log(box, first), re.MULTILINE) == ["turn 0", "saved", "turn 1"]
    assert receipts[second]["exit_code"] == 0 and night.answers(box, PORT)


def test_the_real_ntfy_shows_a_notice_as_a_title_and_a_message(box):
    settings = "NTFY_AUTH_FILE=/home/carol/users.db NTFY_AUTH_DEFAULT_ACCESS=read-only"
    box.spawn(f"env {settings} ntfy serve --listen-http localhost:2586", "carol")
    await_health(box, 2586, path="/v1/health")
    box.run(f"{settings} NTFY_PASSWORD=unused ntfy user add --role admin alice", "carol")
    token = re.search(r"tk_\w+", box.out(f"{settings} ntfy token add alice 2>&1", "carol"))[0]

    url = f"http://:{token}@localhost:2586/gpu"
    run = box.call("gpu_queue", lease="told", notify=url, devices="cpu", job={"command": "true"})["job_id"]
    shown = json.loads(wait_until(lambda: box.http("localhost:2586/gpu/json?poll=1").stdout))
    assert shown["title"] == f"told on {box.name} succeeded"
    assert re.match(rf"Job told succeeded after \S+ \(exit code 0\)\. Run {run}\.(\n|$)", shown["message"])


def test_a_wait_that_a_logout_would_end_is_refused(box):
    box.write("/etc/systemd/logind.conf.d/kill.conf", "[Login]\nKillUserProcesses=yes\n")
    box.systemctl("reload systemd-logind")  # after a restart, the next login may get no session
    assert box.call("gpu_queue", user="bob", state="checked", at="+1h")["reason"] == "no_linger"
    assert not box.call("gpu_queue", state="checked", at="+1h").get("failed")
