# SPDX-License-Identifier: GPL-3.0-or-later
"""Paths that begin at a home."""

import os
import pwd

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._system import paths
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure


@pytest.mark.parametrize(
    ("given", "meant"),
    [("~", "{}"), ("~/", "{}/"), ("~/a/~/$B", "{}/a/~/$B"), ("~//etc", "{}//etc"), ("/a/~", "/a/~")],
)
def test_only_a_leading_tilde_is_replaced(given, meant, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert paths.absolute(given, "dest") == meant.format(tmp_path)


def test_another_users_home_can_be_named():
    assert paths.absolute("~root/a", "dest") == pwd.getpwnam("root").pw_dir + "/a"


def test_a_home_that_sudo_left_behind_is_not_ours(tmp_path, monkeypatch):
    other = next(account for account in pwd.getpwall() if account.pw_uid != os.geteuid())
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: other.pw_uid)
    assert paths.home() == pwd.getpwuid(other.pw_uid).pw_dir


@pytest.mark.parametrize("given", ["a", "./a", "$HOME/a", "~no-such-user/a", " ~/a"])
def test_what_is_not_absolute_is_refused_with_the_forms_that_work(given):
    with pytest.raises(Failure, match=r"^dest: .* Begin it with / or ~/"):
        paths.absolute(given, "dest")
