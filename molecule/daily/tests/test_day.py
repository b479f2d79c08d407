# SPDX-License-Identifier: GPL-3.0-or-later
"""A day's work with the command, over SSH."""

import json
import os
import re
import shutil
import signal

import pexpect
from lab import wait_until
from lab.common import KEY, call

RUN = "run box --need 60GiB --setup 'echo preparing && mkdir -p out' --fetch out -- simgpu hold @0=60G -- sh train.sh"
CRASHES = """
echo "run $GPULEASE_RUN: loss is nan"
echo half >out/model
exit 7
"""
WORKS = "echo converged; echo whole >out/model"
WAITS = """
echo training
until [ -e ~/go ]; do sleep 0.1; done
echo finished; echo better >out/model; echo "$GPULEASE_RUN" >>~/runs
"""


def test_edit_run_crash_rerun_detach_attach_and_read_an_old_log_with_one_command_each(laptop, box):
    script, model = laptop.project / "train.sh", laptop.project / "gpulease-results/box/train/out/model"

    script.write_text(CRASHES)
    crash = laptop(RUN)
    assert crash.rc == 7 and "preparing" in crash.out + crash.err, crash
    first = re.search(r"^run (\S+): loss is nan$", crash.out, re.MULTILINE)
    assert first and model.read_text() == "half\n" and laptop.llm_answers(), crash

    script.write_text(WORKS)
    rerun = laptop(RUN)
    assert rerun.rc == 0 and "converged" in rerun.out.splitlines(), rerun
    assert model.read_text() == "whole\n" and laptop.llm_answers()

    script.write_text(WAITS)
    detached = laptop(RUN.replace("run box", "run box --detach"))
    assert detached.rc == 0 and "gpulease attach box" in detached.err and not laptop.llm_answers(), detached

    left = laptop("attach box").wait_for("training")
    os.killpg(left.process.pid, signal.SIGINT)
    assert left.rc == 130 and "goes on" in left.err and "gpulease stop box --name train" in left.err, left
    assert "Traceback" not in left.err and not laptop.llm_answers()

    # The job ends with nobody watching. Coming back does not train again.
    box.write("go", "", "alice")
    wait_until(laptop.llm_answers)
    back = laptop(re.search(r"gpulease (attach box.*)", left.err)[1])
    assert back.rc == 0 and "finished" in back.out and model.read_text() == "better\n", back
    assert len(box.read("/home/alice/runs").split()) == 1

    listing = laptop("ps box --json")
    assert listing.rc == 0 and not listing.err, listing
    runs = {run["job_id"]: run["exit_code"] for run in json.loads(listing.out)["box"]["runs"]}
    assert runs.pop(first[1]) == 7 and list(runs.values()) == [0, 0]

    old = laptop(f"logs box {first[1][:6]}")
    assert old.rc == 0 and old.out == f"{first[0]}\n", old

    report = laptop("report box")
    assert report.rc == 0 and "box" in (laptop.project / "gpu-usage/report.html").read_text(), report
    assert not list(laptop.home.glob("tmp/*"))


def test_a_first_contact_asks_at_a_terminal_and_is_explained_without_one(laptop):
    key = shutil.copy(KEY, laptop.home / ".ssh/id_ed25519")
    call("ssh-keygen", "-p", "-N", "open sesame", "-f", key)
    laptop.configure()

    script = laptop("ps box")
    assert script.rc == 123 and "Log in once with ssh" in script.err, script

    program, *words = laptop.argv("ps box")
    terminal = pexpect.spawn(program, words, env=laptop.env, cwd=laptop.project, encoding="utf-8", timeout=200)
    terminal.expect_exact("continue connecting (yes/no")
    terminal.sendline("yes")
    terminal.expect_exact("Enter passphrase")
    terminal.sendline("open sesame")
    shown = terminal.read()
    terminal.close()
    assert terminal.exitstatus == 0 and "llama-server" in shown and "sesame" not in shown, shown
