# SPDX-License-Identifier: GPL-3.0-or-later
"""The last look at a server that does not count its requests, but whose unload waits for them."""

from types import SimpleNamespace

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.act import Actor
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.arguments import Settings
from ansible_collections.gpulease.core.plugins.module_utils._servers.api import ServerError
from ansible_collections.gpulease.core.plugins.module_utils._system import clock


@pytest.mark.parametrize(("idle_afterwards", "warned"), [(False, True), (True, False)])
def test_an_unload_that_times_out_warns_only_if_a_request_still_runs(idle_afterwards, warned):
    def unload(*_):
        raise ServerError("did not unload in time")

    looks, notes = [True, idle_afterwards], []
    api = SimpleNamespace(UNLOAD_WAITS=True, models=lambda: [{"name": "tiny"}], unload=unload)
    traffic = SimpleNamespace(api=api, connected=lambda: True, drain=lambda _timeout: looks.pop(0))
    target = SimpleNamespace(label="ollama.service", servers=[SimpleNamespace(api=api, counts=True)])
    actor = Actor(SimpleNamespace(note=notes.append), [], Settings(None, [], [], "auto", False, 1, 1, 1), [])
    actor._drain_again(target, [traffic], clock.now() + 600)
    assert (
        actor.warnings == notes == ["ollama.service was still answering after 1s; that request was cut off."] * warned
    )
    assert not looks
