# SPDX-License-Identifier: GPL-3.0-or-later
"""Which run a fetch means, and where its patterns start."""

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.fetch import parcel


def run(host, name, script, **options):
    job = {"lease": name, "devices": "cpu", "command": ["sh", "-c", script], "release_on_exit": True}
    result = host.start("process", **job, **options).result()
    host.receipt(name)
    return result["job_id"]


def listed(host, **options):
    result = host.call("fetch", **options)
    return result["name"], sorted(entry[0] for entry in parcel.decode(result["listing"]))


def test_a_fetch_takes_the_name_folder_and_patterns_of_the_latest_run_or_the_one_that_is_meant(host):
    first = run(host, "a", "mkdir sub; touch x.pt y.txt; exit 3", work=True, fetch=["*.pt"])
    run(host, "b", "touch other.pt", work=True, fetch=["*.pt"])
    assert listed(host) == ("b", ["other.pt"])
    assert listed(host, lease="a", paths="*.txt") == ("a", ["y.txt"])
    run(host, "a", "touch z.txt", work=True, chdir="sub", fetch=["*.txt"])
    assert listed(host, lease="a") == ("a", ["z.txt"])
    assert listed(host, job_id=first[:8]) == ("a", ["x.pt"])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "bad_argument"),
        ({"paths": "../x"}, "bad_argument"),
        ({"paths": "out"}, "path_missing"),
        ({"job_id": "f00"}, "no_run"),
    ],
)
def test_a_fetch_of_nothing_says_why(host, options, reason):
    assert host.failure("fetch", **options)["reason"] == reason
