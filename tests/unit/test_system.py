# SPDX-License-Identifier: GPL-3.0-or-later
"""Bounded commands, isolated calls, and signals that check their target."""

import os
import signal
import subprocess
import time

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._system import commands, processes
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.module_utils._system.isolation import isolated


@pytest.fixture
def stubborn():
    with subprocess.Popen(["sh", "-c", "trap '' TERM; echo; exec sleep 600"], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        yield child
        child.kill()


def test_a_command_that_hangs_or_is_missing_has_no_exit_code():
    assert commands.run(["sleep", "600"], timeout=0.1) == (None, "", "sleep did not answer within 0.1s")
    assert "cannot run" in commands.run(["no-such-program"]).complaint


def test_a_command_is_done_when_it_exits_even_if_its_child_keeps_the_pipe():
    output = commands.run(["sh", "-c", "sleep 600 & echo $!"], timeout=60)
    left = processes.identify(int(output.out))
    assert output.ok
    assert processes.send(left, signal.SIGKILL)


def test_commands_do_not_inherit_a_ci_runners_mark(monkeypatch):
    monkeypatch.setenv("RUNNER_TRACKING_ID", "job-1")
    assert "PATH=" in commands.run(["env"]).out
    assert "job-1" not in commands.run(["env"]).out


@pytest.mark.parametrize(
    ("function", "timeout", "words"),
    [
        (lambda: time.sleep(600), 0.1, "did not answer"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), 60, "crashed"),
        (lambda: 1 / 0, 60, "ZeroDivisionError"),
    ],
)
def test_an_isolated_call_that_goes_wrong_is_a_failure(function, timeout, words):
    with pytest.raises(Failure, match=words) as caught:
        isolated(function, timeout=timeout, reason="probe_failed", what="The probe")
    assert caught.value.reason == "probe_failed"


def test_a_reused_pid_or_one_from_another_boot_is_not_signalled(stubborn):
    who = processes.identify(stubborn.pid)
    assert not processes.send(who._replace(start_ticks=who.start_ticks - 1), signal.SIGKILL)
    assert not processes.send(who._replace(boot_id="earlier"), signal.SIGKILL)
    assert processes.alive(who)


def test_kill_follows_term_after_the_grace(stubborn):
    assert processes.terminate([processes.identify(stubborn.pid)], grace=0.05) == []
    assert stubborn.wait() == -signal.SIGKILL


def test_one_process_that_we_may_not_signal_does_not_spare_the_others(stubborn, monkeypatch):
    ours, forbidden, send = processes.identify(stubborn.pid), processes.identify(os.getpid()), processes.send

    def refusing(who, number):
        if who == forbidden:
            raise PermissionError
        return send(who, number)

    monkeypatch.setattr(processes, "send", refusing)
    assert processes.terminate([forbidden, ours], grace=0.05) == [forbidden]
    assert stubborn.wait(5) == -signal.SIGKILL
