# SPDX-License-Identifier: GPL-3.0-or-later
"""Warnings about variables, as Ansible shows them."""


def test_an_ignored_variable_is_named_once_for_all_hosts_and_the_playbook_goes_on(play):
    own = {"restore_timeout": "mine", "restore_statedir": "mine too", "gpulease_hosts": "all"}
    run = play("gpulease.core.restore", {"restore_lease": "a", **own}, hosts="one,two")
    assert run.rc == 0
    assert (run.output.count("is ignored"), run.output.count("restore_lease is ignored")) == (1, 1)


def test_a_variable_that_a_real_one_uses_is_ones_own(play):
    tasks = "- ansible.builtin.debug: {msg: \"{{ query('gpulease.core.misspelt', 'train', refuse=false) }}\"}\n"
    given = {"train_command": "run {{ train_timeout }} {{ undefined }}", "train_timeout": 1, "train_chdirs": "/"}
    run = play(tasks, given)
    assert [result["msg"] for result in run.results] == [[]]
    assert (run.output.count("is ignored"), run.output.count("train_chdirs is ignored")) == (1, 1)
