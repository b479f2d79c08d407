# SPDX-License-Identifier: GPL-3.0-or-later
"""Runs the body of each test in a process and in namespaces of its own."""

import inspect
import json
import os
import shutil
import signal
import subprocess
import tempfile

import pytest
from lab import REPO

from flows import calls, namespaces
from flows.host import Host

DEFAULT_PROFILE = "nvidia-2"
MOST_SECONDS = 180


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    """The folder of the compiled simulator."""
    if problem := namespaces.unavailable():
        pytest.skip(problem)
    if not shutil.which("gcc"):
        pytest.skip("gcc is needed, to compile the simulated driver")
    folder = tmp_path_factory.mktemp("simulator")
    subprocess.run([REPO / "tests/lab/sim/build", folder], check=True)
    calls.share_bytecode()
    return folder


@pytest.fixture(autouse=True)
def host(request, simulator):
    marker = request.node.get_closest_marker("profile")
    return Host(marker.args[0] if marker else DEFAULT_PROFILE, simulator)


def pytest_pyfunc_call(pyfuncitem):
    """pytest asks this only for the tests in this folder."""
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    with tempfile.TemporaryFile("w+") as verdict:

        def inside():
            json.dump(_outcome(pyfuncitem, arguments), verdict)
            verdict.flush()

        namespaces.run(inside)
        verdict.seek(0)
        outcome, text = json.loads(verdict.read() or '["failed", "The test\'s process died."]')
    if outcome == "skipped":
        pytest.skip(text)
    if outcome != "passed":
        pytest.fail(text, pytrace=False)
    return True


def _outcome(item, arguments):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"The test took over {MOST_SECONDS} s."))
    signal.alarm(MOST_SECONDS)
    os.setsid()
    try:
        item.funcargs["host"].boot()
        item.obj(**arguments)
    except pytest.skip.Exception as skip:
        return "skipped", skip.msg
    except BaseException:
        failure = pytest.ExceptionInfo.from_current()
        for log in Host.folder.glob("**/*.log"):  # they go with the namespaces
            print(f"==> {log}\n{log.read_text(errors='replace')[-2000:]}")
        os.chdir(item.config.invocation_params.dir)
        return "failed", str(item.repr_failure(failure))
    return "passed", ""
