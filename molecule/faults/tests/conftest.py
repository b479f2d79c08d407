# SPDX-License-Identifier: GPL-3.0-or-later
"""Two rigs for the whole scenario: alice's and root's."""

import pytest
from lab import Lab
from lab.faults import crew


@pytest.fixture(scope="session")
def rigs():
    with Lab() as lab:
        yield crew.rigs(lab, 2)


def _borrowed(rig, request):
    rig.state_dir, rig.over_ssh = None, False
    rig.reset()
    failed = request.session.testsfailed
    yield rig
    if request.session.testsfailed > failed:
        rig.rebuild()


@pytest.fixture
def rig(rigs, request):
    yield from _borrowed(rigs[0], request)


@pytest.fixture
def root_rig(rigs, request):
    yield from _borrowed(rigs[1], request)
