# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated driver's own account of the devices, and several module calls in a row."""

import pytest


class Driver:
    def __init__(self, host):
        self.host = host

    def state(self):
        return self.host.run("simgpu state").json()

    def device(self, index=0):
        return self.state()["devices"][index]

    def free(self, index=0):
        return self.device(index)["free_bytes"]

    def holders(self, index=None):
        return [holder for holder in self.state()["holders"] if index in (None, holder["device"])]

    def touched(self, index=0):
        """Only a hold writes to its memory; the stand-ins for jobs and neighbours do not."""
        return sum(holder["touched_bytes"] for holder in self.holders(index))

    def neighbour(self, memory, user="bob"):
        return int(self.host.out(f"simgpu hold {memory} --name neighbour --detach", user).split()[0])


@pytest.fixture
def boot(fresh):
    """boot(profile) gives a new host and its driver."""

    def start(profile, **options):
        host = fresh(profile, **options)
        return host, Driver(host)

    return start


@pytest.fixture
def calls():
    """calls(host, module, args, args, ...) gives each call's result, failed or not."""

    def call_each(host, module, *each, user="alice"):
        return [host.call(module, args, user=user) for args in each]

    return call_each
