# SPDX-License-Identifier: GPL-3.0-or-later
"""The lab's simulated driver, with no lab host and no need for root. See tests/lab/sim/README.md."""

import ctypes
import os

from lab.sim.simdriver import install
from lab.sim.simdriver.daemon import Daemon
from lab.sim.simdriver.profiles import Machine

from . import namespaces

PROGRAMS = install.RUN / "bin"
LIBRARIES = install.RUN / "lib"
TOOLS = {"nvidia": "nvidia-smi", "ascend": "npu-smi"}


def start(profile, build):
    """In a test's namespaces. When this returns, the devices answer. `build` has the compiled simulator."""
    machine = Machine(profile)
    install.BUILD = build
    install.show_libraries(machine, hidden=())
    install.show_proc_files(machine)
    PROGRAMS.mkdir(parents=True)
    for name in ("simgpu", *(tool for vendor, tool in TOOLS.items() if machine.of(vendor))):
        (PROGRAMS / name).symlink_to(build / "simgpu")
    reader, writer = os.pipe()

    def serve():
        _make_nodes(machine)
        daemon = Daemon(machine, privileged=False)
        os.write(writer, b"ready")
        daemon.run()

    namespaces.fork(serve)
    os.close(writer)
    assert os.read(reader, 5), "the simulated driver did not start"
    os.close(reader)


def load_libraries():
    """LD_LIBRARY_PATH counts only from a program's start, so a forked call would not find them by name."""
    for path in LIBRARIES.glob("*"):
        ctypes.CDLL(str(path))


def _make_nodes(machine):
    """An ordinary user cannot make a node. A terminal will do: only its number matters."""
    for path in install.nodes(machine):
        _master, terminal = os.openpty()  # the master stays open, or the number would be given out again
        namespaces.bind(os.ttyname(terminal), path)
        os.close(terminal)
