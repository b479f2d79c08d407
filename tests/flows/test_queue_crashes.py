# SPDX-License-Identifier: GPL-3.0-or-later
"""A call or a look dies at a bad moment, and the starter finishes what it began. `make crashes` tries every moment."""

import contextlib
import importlib
import os
from pathlib import Path
from unittest import mock

import pytest

from flows.host import wait_until
from flows.queueing import await_nothing_left, await_start, ending, options, stored_pid, submit


@contextlib.contextmanager
def dying_after(module, function):
    """In a call that begins meanwhile, and in no daemon."""
    owner = importlib.import_module(f"gpulease.{module}")
    real = getattr(owner, function)

    def die(*args):
        real(*args)
        os._exit(1)

    with mock.patch.object(owner, function, die):
        yield


def crash(host, flow, after, **given):
    with dying_after(*after):
        call = host.start(flow, **given)
    with pytest.raises(AssertionError, match="its process died"):
        call.result()


def await_sleep(host):
    """One look can follow another, so the starter must also be asleep with no child."""
    pid = stored_pid(host, "*/queue/starter.lock")
    task = Path(f"/proc/{pid}/task/{pid}")

    def is_asleep():
        return not (task / "children").read_text() and ") S " in (task / "stat").read_text()

    wait_until(lambda: is_asleep() and is_asleep())


SAVING = ("_record.documents", "write_ticket")


def test_a_first_submission_that_dies_before_its_ticket_leaves_nothing(host):
    crash(host, "queue", ("_record.documents", "write_private"), queue=True, **options("a"))
    await_nothing_left(host)


def test_the_next_call_removes_a_queue_that_a_power_cut_has_left_empty(host):
    host.call("lease", state="released")
    (store,) = host.state_dir.iterdir()
    (store / "queue").mkdir()
    (store / "queue/starter.json.new").touch()
    host.call("lease", state="released")
    assert not (store / "queue").exists()


def test_a_look_that_dies_while_it_removes_the_queue_is_made_again(host):
    run = submit(host, "a", at="+1h")["job_id"]
    await_sleep(host)
    (queue,) = host.state_dir.glob("*/queue")
    (source,) = host.state_dir.glob("*/code/*/gpulease/_flows/queue/dispatch.py")
    once = (
        f"os.path.exists({str(queue / 'starter.lock')!r}) and (os.unlink({str(queue / 'starter.lock')!r}), os._exit(1))"
    )
    source.write_text(source.read_text().replace("starting.retire(", f"{once}; starting.retire("))
    host.call("lease", state="released", run=run)
    await_nothing_left(host)


def test_a_sleeping_starter_hears_of_a_ticket_whose_submission_died(host):
    submit(host, "later", at="+1h")
    await_sleep(host)
    crash(host, "queue", SAVING, queue=True, **options("a"))
    await_start(host, "a")


def test_a_cancellation_that_died_still_ends_in_a_receipt(host):
    run = submit(host, "a", at="+1h")["job_id"]
    await_sleep(host)
    crash(host, "lease", SAVING, state="released", run=run)
    assert ending(host, run)["stopped_by"] == "cancelled"
    await_nothing_left(host)


def test_a_run_goes_on_although_the_call_that_ended_its_yield_died(host):
    submit(host, "a", resumable=True)
    await_start(host, "a")
    host.call("yield", duration="1h")
    wait_until(lambda: "the end of a yield" in host.call("run")["waits_for"])
    await_sleep(host)
    crash(host, "yield", ("_system.files", "remove"), duration=0)
    await_start(host, "a", times=2)


def test_a_look_removes_a_lease_whose_record_was_never_written(host):
    submit(host, "later", at="+1h")
    (leases,) = host.state_dir.glob("*/leases")
    begun = leases / "a.0123456789abcdef"
    begun.mkdir()
    (begun / "record.spare").touch()
    submit(host, "a")
    await_start(host, "a")
    assert not begun.exists()
