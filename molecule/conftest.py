# SPDX-License-Identifier: GPL-3.0-or-later
"""Fixtures for every scenario. They work under Molecule, and under pytest alone."""

import contextlib
from pathlib import Path

import pytest
from lab import Lab, unavailable
from lab.plays import packing_once
from lab.scenario import host_specs, lab_name

SCENARIOS = Path(__file__).parent


@pytest.fixture(scope="session", autouse=True)
def _lab_can_run():
    if unavailable():
        pytest.skip(unavailable())


@pytest.fixture(scope="session", autouse=True)
def _pack_once():
    with packing_once():
        yield


@pytest.fixture(scope="session")
def _converged():
    """Gives a scenario's lab, booted and converged at first use."""
    with contextlib.ExitStack() as stack:
        labs = {}

        def get(folder):
            if folder not in labs:
                lab = stack.enter_context(Lab())
                lab.add_all(host_specs(folder))
                play = lab.playbook(folder / "converge.yml")
                assert play.rc == 0, play.output
                labs[folder] = lab
            return labs[folder]

        yield get


@pytest.fixture(scope="module")
def lab(request):
    """The scenario's lab: the hosts of its molecule.yml, after converge.yml. All its tests share them."""
    if lab_name():
        return Lab(lab_name())
    return request.getfixturevalue("_converged")(SCENARIOS / request.path.relative_to(SCENARIOS).parts[0])


@pytest.fixture(scope="module")
def hosts(lab):
    """The scenario's hosts, by name."""
    return lab.hosts


@pytest.fixture(scope="module")
def host(hosts):
    """The scenario's first host."""
    return next(iter(hosts.values()))


@pytest.fixture
def fresh_lab():
    """An empty lab for this test alone."""
    with Lab() as lab:
        yield lab


@pytest.fixture
def fresh(fresh_lab):
    """fresh(profile, name=, read_only=, shared=) boots a host that ends with the test."""
    return lambda profile=None, **options: fresh_lab.add(profile=profile, **options)


@pytest.fixture(scope="module")
def fresh_for_module():
    """The same, for hosts that the tests of one file share."""
    with Lab() as lab:
        yield lambda profile=None, **options: lab.add(profile=profile, **options)
