# SPDX-License-Identifier: GPL-3.0-or-later
"""The last look at a server that does not count its requests, but whose unload waits for them."""

from types import SimpleNamespace

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.drain import Drain
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.target import Answer
from ansible_collections.gpulease.core.plugins.module_utils._servers.api import ServerError
from ansible_collections.gpulease.core.plugins.module_utils._system import clock


@pytest.mark.parametrize("idle_afterwards", [False, True])
def test_an_unload_that_times_out_cuts_a_request_only_if_one_still_runs(idle_afterwards):
    def unload(*_):
        raise ServerError("did not unload in time")

    looks = [True, idle_afterwards]
    api = SimpleNamespace(UNLOAD_WAITS=True, models=lambda: [{"name": "tiny"}], unload=unload)
    drain = Drain(SimpleNamespace(api=api), Answer({}, counts_requests=True), clock.now() + 600)
    drain.traffic = SimpleNamespace(connected=lambda: True, drain=lambda _timeout: looks.pop(0))
    assert drain.last(may_unload=True, unified=False) is idle_afterwards
    assert not looks
