# SPDX-License-Identifier: GPL-3.0-or-later
"""A lease through Ansible. Its protocol is tested in tests/flows."""


def test_a_token_passes_from_task_to_task_and_a_refusal_has_its_reason(play):
    run = play("""
    - {gpulease.core.gpu_lease: {record: false}, register: owner}
    - gpulease.core.gpu_process: {state: started, command: sleep 600, token: "{{ owner.token }}"}
    - {gpulease.core.gpu_lease: {lease: other}, ignore_errors: true}
    - gpulease.core.gpu_lease: {state: released, token: "{{ owner.token }}"}
    - {gpulease.core.gpu_process: {command: "true", token: "{{ owner.token }}"}, ignore_errors: true}
    """)
    assert run.rc == 0, run
    _unused, started, rival, released, stale = run.results
    assert started["running"]
    assert (rival["reason"], rival["summary"]) == ("busy", rival["msg"])
    assert (released["changed"], released["receipt"]["jobs"][0]["stopped_by"]) == (True, "request")
    assert stale["reason"] == "lease_lost"
    assert not play.records()
