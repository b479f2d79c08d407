# SPDX-License-Identifier: GPL-3.0-or-later
"""The evidence that the watch and the job's end act on, and the words for what was seen."""

import subprocess
import threading
from types import SimpleNamespace

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.job import process
from ansible_collections.gpulease.core.plugins.module_utils._record import views
from ansible_collections.gpulease.core.plugins.module_utils._steps import job_containers, return_signs
from ansible_collections.gpulease.core.plugins.module_utils._system import census, processes
from ansible_collections.gpulease.core.plugins.module_utils._system.clock import wait_for

NEW_YEAR = 1798761600
CONTAINER = {
    "Name": "/trainer",
    "Created": "2027-01-01T00:00:00.5Z",
    "Config": {"Image": "torch", "Cmd": ["python", "a.py"], "AttachStdout": True, "AttachStderr": True},
}


@pytest.mark.parametrize(
    ("arguments", "since", "fits"),
    [
        ("--rm torch python a.py", 0.4, True),
        ("--name=trainer torch", 0.4, True),
        ("--rm torch python a.py", 0.6, False),
        ("--name other torch python a.py", 0.4, False),
        ("torch python b.py", 0.4, False),
        ("other python a.py", 0.4, False),
    ],
)
def test_a_container_is_a_clients_only_if_all_the_evidence_fits(arguments, since, fits):
    assert job_containers.fits(CONTAINER, arguments.split(), NEW_YEAR + since) == fits


@pytest.mark.parametrize(
    ("script", "warns"),
    [
        ("exec sudo /usr/bin/docker --context gpu container run torch", True),
        ("cd x\ndocker compose up", True),
        ("docker-compose up", True),
        ("# docker run torch\npython a.py", False),
        ("docker images", False),
    ],
)
def test_a_script_that_runs_a_container_is_pointed_to_train_image(tmp_path, script, warns):
    (tmp_path / "go.sh").write_text(script)
    call = SimpleNamespace(warnings=[])
    job = SimpleNamespace(
        command=["sh", "go.sh"], env={}, secret_env={}, chdir=str(tmp_path), place=None, is_setup=False
    )
    process.Process(call, job).prepare([], [])
    assert ["train_image" in warning for warning in call.warnings] == [True] * warns


@pytest.mark.parametrize(
    ("seen", "words"),
    [
        ({"healthy": True}, "It answers again, after 1m away."),
        ({"healthy": None}, "It runs again, after 1m away."),
        ({"healthy": False}, "It is not back."),
        ({"healthy": None, "kind": "command"}, "Its start command was run, after 1m away."),
        ({"healthy": True, "came_back": 2}, "It came back unasked, and answers now."),
    ],
)
def test_a_summary_says_only_what_was_seen(seen, words):
    entry = {"name": "llm", "kind": "unit", "held_bytes": 0, "downtime_seconds": 60, **seen}
    assert views.restored_line(entry) == f"Paused llm. {words}"


def test_a_thread_is_not_taken_for_a_process():
    seen = []
    thread = threading.Thread(target=lambda: seen.append(census.glance(threading.get_native_id())))
    thread.start()
    thread.join()
    assert seen == [None]


def test_a_bare_shell_has_no_command_to_be_known_by():
    with subprocess.Popen(["sh"], stdin=subprocess.PIPE) as bare:
        with subprocess.Popen(["sh", "-c", "read line"], stdin=subprocess.PIPE) as script:
            # Popen returns a moment before the kernel shows the new command line.
            assert wait_for(lambda: processes.argv(bare.pid) and processes.argv(script.pid), 30)
            assert return_signs.command_of(script.pid)
        assert return_signs.command_of(bare.pid) is None
