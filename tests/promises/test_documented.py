# SPDX-License-Identifier: GPL-3.0-or-later
"""Whatever an earlier release documented is still there. The lists are read from that release."""

import functools
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._record import recordings
from lab import REPO, promises, releases, specs, wait_until

# These left the spec so that a call with a token changes only what it is given. A new lease still gets them.
NEW_LEASE_DEFAULTS = ("idle_timeout", "record")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """unpacked(version) gives that release's folder and its promises."""

    @functools.cache
    def unpack(version):
        folder = releases.unpack(version, tmp_path_factory.mktemp("release"))
        return SimpleNamespace(folder=folder, promises=promises.of_checkout(folder))

    return unpack


@pytest.fixture(params=releases.RELEASES)
def release(request, unpacked):
    return unpacked(request.param)


@pytest.fixture
def first(unpacked):
    return unpacked("0.1.0")


def broken(promised, kept):
    excused = tuple(f"module gpu_lease option {name} defaults to " for name in NEW_LEASE_DEFAULTS)
    return sorted(promise for promise in promised - kept if not promise.startswith(excused))


def test_all_that_it_documented_is_still_documented(release):
    assert broken(release.promises, promises.of_checkout(REPO)) == []


def test_the_modules_really_take_its_options(release):
    promised, taken = set(), set()
    for name, page in promises.pages(release.folder, "module", promises.plugins(release.folder)["module"]).items():
        if "def main(" in (release.folder / f"plugins/modules/{name}.py").read_text():
            promised |= promises.of_options(f"module {name}", page["doc"]["options"])
            taken |= promises.of_options(f"module {name}", specs.module_spec(name))
    assert promised
    assert broken(promised, taken) == []


def test_each_of_its_reasons_is_found_in_its_source(release):
    """A reason that the search missed there would not be looked for today."""
    documented = {promise.split()[1] for promise in release.promises if promise.endswith(" is documented")}
    raised = {promise.split()[1] for promise in release.promises if promise.endswith(" is raised")}
    assert documented
    assert raised == documented


def gpu_lease(**args):
    command = [sys.executable, "-m", f"{specs.PLUGINS}.modules.gpu_lease"]
    env = {**os.environ, "PYTHONPATH": str(REPO / "collections")}
    given = json.dumps({"ANSIBLE_MODULE_ARGS": args})
    done = subprocess.run(command, input=given, env=env, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def new_lease(state_dir, **options):
    """Its idle timeout, which docs/formats.md puts in the record, and whether its usage was recorded."""
    token = gpu_lease(state_dir=str(state_dir), devices="cpu", **options)["token"]
    try:
        (path,) = state_dir.glob("*/leases/*/record.json")
        record = json.loads(path.read_text())
        if any(step["kind"] == "recorder" for step in record["steps"]):
            # Nothing waits for the first sample, and a lease that ends before it has no usage.
            wait_until(lambda: recordings.sampled(str(path.parent)), what="the first sample")
    finally:
        released = gpu_lease(state_dir=str(state_dir), state="released", token=token)
    return {"idle_timeout": record["idle_timeout"], "record": released["receipt"]["usage_path"] is not None}


def test_a_new_lease_still_gets_the_defaults_that_left_the_spec(first, tmp_path):
    options = promises.pages(first.folder, "module", ["gpu_lease"])["gpu_lease"]["doc"]["options"]
    documented = {name: options[name]["default"] for name in NEW_LEASE_DEFAULTS}
    unasked = new_lease(tmp_path / "state")
    assert unasked == new_lease(tmp_path / "state", **documented)
    other = new_lease(tmp_path / "state", idle_timeout="7m", record=False)
    assert [name for name in NEW_LEASE_DEFAULTS if other[name] == unasked[name]] == []


# A file of the first release, what to replace in it (None removes the file), and the promise that this breaks.
DAMAGE = [
    ("plugins/filter/usage_report.py", None, "filter usage_report exists"),
    ("plugins/action/fail_with.py", None, "action fail_with exists"),
    ("plugins/lookup/joined_hosts.py", ("  known:", "  seen:"), "lookup joined_hosts option known has type dict"),
    ("plugins/inventory/ray.py", ("name: RAY_AUTH_TOKEN\n", "name: T\n"), "option token reads $RAY_AUTH_TOKEN"),
    ("plugins/modules/gpu_hold.py", ("type: bool", "type: str"), "gpu_hold option after_job has type bool"),
    ("plugins/modules/gpu_hold.py", ("default: 1h", "default: 2h"), 'gpu_hold option ttl defaults to "1h"'),
    ("plugins/modules/gpu_hold.py", (", docker]", "]"), "gpu_hold option engine takes docker"),
    ("plugins/modules/gpu_hold.py", ("  size:\n", "  size:\n    required: true\n"), "gpu_hold requires exactly []"),
    ("plugins/modules/gpu_hold.py", ("\nheld_bytes:", "\nheld:"), "gpu_hold result held_bytes has type int"),
    ("plugins/modules/gpu_hold.py", ("elements: str", "elements: int"), "result lent_devices has elements str"),
    ("plugins/modules/llm_pause.py", ("can_reload:", "reloads:"), "result paused.can_reload has type bool"),
    ("plugins/doc_fragments/_job.py", ("29500", "1"), "option rendezvous option master_port defaults to 29500"),
    ("meta/runtime.yml", ("    - gpu_hold\n", ""), "action group gpu has gpu_hold"),
    ("roles/monitor/tasks/follow.yml", None, "role monitor has the entry point follow"),
    ("roles/train/meta/argument_specs.yml", ("train_ipc:", "train_pic:"), "(main) option train_ipc has type str"),
    ("roles/train/defaults/main.yml", ("grace: 60s", "grace: 1s"), 'role train sets train_grace to "60s"'),
    ("roles/borrow/tasks/borrow.yml", ("gpulease_receipts", "receipts"), "role borrow uses gpulease_receipts"),
    ("playbooks/status.yml", None, "playbook status exists"),
    ("train.yml", None, "playbook train.yml exists at the top"),
    ("playbooks/restore.yml", ("{{ restore_forget", "{{ forget"), "playbook restore uses restore_forget"),
    ("docs/reasons.md", ("| `no_linger` |", "| |"), "reason no_linger is documented"),
    ("roles/train/tasks/turn.yml", ("'unreachable'", "'gone'"), "reason unreachable is raised"),
    ("plugins/module_utils/_flows/job/container.py", ('"name_taken"', '"taken"'), "reason name_taken is raised"),
]


def test_each_kind_of_broken_promise_is_noticed(first, tmp_path):
    damaged = shutil.copytree(first.folder, tmp_path / "damaged", symlinks=True)
    for name, change, _promise in DAMAGE:
        if change:
            (damaged / name).write_text((damaged / name).read_text().replace(*change))
        else:
            (damaged / name).unlink()
    noticed = "\n".join(broken(first.promises, promises.of_checkout(damaged))) + "\n"
    assert [promise for _name, _change, promise in DAMAGE if f"{promise}\n" not in noticed] == []
