# SPDX-License-Identifier: GPL-3.0-or-later
"""Following a job over real SSH: as another user, on a terminal, and when the host changes under it."""

import re

import pytest
from lab import story, wait_until

PASSWORD = "lab-password"
COUNT = "n=0; until [ -e /tmp/stop ]; do n=$((n+1)); echo $n; sleep 0.1; done; printf 'last of %s' $n"
TRAIN = {"train_command": ["sh", "-c", COUNT], "train_pause": False, "train_record": False}
# Notes whether each call is the follower's or a module's, and whether it has a terminal.
BASHRC = """\
case "$BASH_EXECUTION_STRING" in
    *" follower "*) echo "follower${SSH_TTY:+ on a terminal}";;
    *) echo other;;
esac >>/tmp/calls
[ -z "$SSH_TTY" ] || echo Welcome
"""


@pytest.fixture(scope="module")
def box(fresh_for_module):
    host = fresh_for_module(story.PROFILE, name="gpu1")
    host.write("/etc/sudoers.d/alice", "alice ALL=(ALL) ALL\n", mode=0o440)
    host.run("chpasswd", stdin=f"alice:{PASSWORD}\nroot:{PASSWORD}\n")
    host.write(".bashrc", BASHRC, "alice")
    return host


def start(box, **variables):
    box.run("rm -f /tmp/stop /tmp/calls")
    return box.playbook("train.yml", {**TRAIN, **variables}, background=True).wait_for("[gpu1] 1\n")


def await_calls(box, *calls, after="true"):
    """Until these are made in a row. The list is emptied before `after` runs, so no call that it causes is lost."""
    box.run("truncate -s 0 /tmp/calls")
    box.run(after, "alice")
    in_a_row = "".join(f"{call}\n" for call in calls)
    wait_until(lambda: in_a_row in box.read("/tmp/calls"), what=lambda: box.read("/tmp/calls"))


def assert_each_line_once(box, play):
    box.run("touch /tmp/stop")
    assert play.wait().rc == 0, play
    *numbers, last = re.findall(r"^\[gpu1\] (.*)$", play.output, re.MULTILINE)
    assert numbers == [str(number) for number in range(1, int(last.removeprefix("last of ")) + 1)]


@pytest.mark.parametrize(
    ("method", "pipelining", "call"),
    [("sudo", True, "follower"), ("sudo", False, "follower on a terminal"), ("su", True, "follower on a terminal")],
)
def test_the_follower_works_as_root_with_a_password(box, method, pipelining, call):
    become = {"ansible_become": True, "ansible_become_method": method, "ansible_become_password": PASSWORD}
    play = start(box, ansible_pipelining=pipelining, **become)
    await_calls(box, call, call, call)
    assert_each_line_once(box, play)


def test_a_copy_of_the_code_that_has_gone_is_put_back(box):
    play = start(box)
    await_calls(box, "follower")
    await_calls(box, "other", "follower", "follower", after="mv .local/state/gpulease/*/code gone")
    assert_each_line_once(box, play)


def test_a_reboot_ends_the_wait_with_the_jobs_failure(box):
    play = start(box, train_disconnect_timeout="5m")
    await_calls(box, "follower")
    box.reboot(power_cut=True)
    assert play.wait().rc == 2, play
    assert play.results[-1]["result"]["reason"] == "job_failed"
