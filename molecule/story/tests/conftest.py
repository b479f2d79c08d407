# SPDX-License-Identifier: GPL-3.0-or-later
"""The home box, shared by the tests that leave it as they found it."""

import pytest
from lab import story


@pytest.fixture(scope="module")
def _furnished(host):
    if not host.active(story.UNIT, "alice"):
        host.load_image("busybox", "podman", "alice")
        story.install_swap(host)
        story.start_by_hand(host)
    return host


@pytest.fixture
def box(_furnished):
    """Every test must end with the LLM answering and nothing left behind."""
    _furnished.run("rm -f /tmp/go /tmp/ended", "alice")
    yield _furnished
    _furnished.mend_ssh()
    try:
        story.await_given_back(_furnished)
    except BaseException:
        _furnished.playbook("gpulease.core.restore")  # so that one failure is not many
        raise
