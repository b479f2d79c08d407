#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Acquire or release a lease."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_lease
short_description: Book devices, or give them back and restore what was paused
version_added: 0.1.0
description:
  - A lease is a named booking of devices. The host records whatever is paused or started in it, and a keeper process
    there undoes it all if the controller does not.
  - Releasing ends the lease's job and hold, waits for their memory, brings the services back, checks that they answer,
    and leaves a receipt. It is safe to repeat and to interrupt.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: Says what it would acquire or undo. The token is then empty.
    support: full
  diff_mode:
    description: Prints the summary.
    support: full
options:
  state:
    description:
      - V(acquired) with the name of an open lease joins that lease as a guest. Releasing with a guest's token
        never stops a running job.
      - V(released) by name also ends the setup of that name, if one is running.
      - V(acquired) with O(token) changes the options that are given, and keeps the others.
    type: str
    default: acquired
    choices: [acquired, released]
  pick:
    description:
      - Choose among O(devices). A count, or a mapping with C(count) and C(free), the memory needed on each.
      - Unused devices come first, then shared ones, then those where an LLM server would have to be paused.
        With the key C(pause) set to V(false), those last are never chosen.
      - Devices that another account has claimed are passed over, and so is a small integrated chip beside a card.
    type: raw
  need:
    description:
      - The memory that the work needs on each device. Other accounts see it in the lease's claim. It frees nothing.
      - If another account has claimed the device and both do not fit, the call fails with C(busy).
      - V(unknown) says that the work may take any amount. If you leave this out, the C(need) of a later
        M(gpulease.core.llm_pause) is published instead.
    type: raw
    version_added: 0.2.0
  wait_timeout:
    description: How long to wait for the devices before failing with C(busy).
    type: raw
    default: 0
  idle_timeout:
    description:
      - Release once the lease has been idle for this long. It is idle while it has no job or hold, no module is
        changing it, and no process that this account started since has memory on the devices.
      - V(never) turns it off. A new lease gets V(1h) unless this is given.
    type: raw
  ttl:
    description: Stop the job and release after this long, whatever is running. V(never) turns it off.
    type: raw
  job:
    description:
      - Any text that identifies the work. A second run that gives the same text joins the lease. One that gives
        another fails with C(busy).
      - The job modules return a suitable text as C(job).
    type: str
  caller:
    description:
      - B(Internal.) The train role gives V(controller). If that run of Ansible exits before it has started a job, the
        next run from the same machine takes the lease over, whatever its O(job).
    type: str
    version_added: 0.2.0
  succeeds:
    description: B(Internal.) The O(caller) that the action has seen to be gone.
    type: str
    version_added: 0.2.0
  record:
    description: Record the devices' usage for the receipt. A new lease does unless this is V(false).
    type: bool
  keep_work:
    description: For V(released). If a job or hold is still running, leave the release to the host, for when it ends.
    type: bool
    default: false
  all:
    description: For V(released). Release every lease of this account, and cancel all its queued runs.
    type: bool
    default: false
  run:
    description:
      - For V(released). Stop or cancel only the run with this id, or with an id that begins this way.
      - Without this and without O(token), the queued runs with the name O(lease) are cancelled too.
    type: raw
    version_added: 0.2.0
  forget:
    description:
      - For V(released). Paused servers to leave off, by the names that M(gpulease.core.gpu_info) shows.
      - A job or hold can be named too, but is given up on only after an attempt to end it has failed.
    type: raw
seealso:
  - module: gpulease.core.gpu_info
"""

EXAMPLES = r"""
- name: Wait up to an hour for two devices with room
  gpulease.core.gpu_lease:
    lease: experiment
    pick: {count: 2, free: 40GiB}
    wait_timeout: 1h
  register: borrowed

- name: Give everything back
  gpulease.core.gpu_lease:
    state: released
    token: "{{ borrowed.token }}"
"""

RETURN = r"""
lease:
  description: The lease; null once it has ended. In check mode, a new one has only C(name) and C(devices).
  returned: always
  type: dict
  contains:
    id: {description: The lease's id., type: str, sample: f1ea219ce7e53a39}
    name: {description: The lease's name., type: str, sample: train}
    owner: {description: The account that acquired it., type: str, sample: alice}
    devices: {description: The ids of its devices., type: list, elements: str, sample: ["0000:c5:00.0"]}
    acquired_at: {description: "When it began, in UTC.", type: str, sample: "2027-01-04T09:00:00Z"}
    state: {description: "V(open), or V(closing) once its release has begun.", type: str, sample: open}
    exclusive: {description: Whether other leases are kept off its devices., type: bool, sample: true}
    expires_at: {description: "When its C(ttl) ends, in UTC, or null.", type: str, sample: "2027-01-04T17:00:00Z"}
    keeper_running: {description: Whether the process that would release it is running., type: bool, sample: true}
    steps:
      description: What its release must undo, the oldest first.
      type: list
      elements: dict
      contains:
        kind:
          description:
            - V(job), V(hold) or V(recorder); for a pause V(unit), V(container), V(process), V(command) or V(models);
              or V(watch) for an idle server that was left up.
          type: str
          sample: unit
        name: {description: What it is. C(forget) takes this., type: str, sample: llama-swap.service}
        state: {description: "For a pause, V(stopping) and then V(paused).", type: str, sample: paused}
        error: {description: "Why it could not be undone, or null.", type: str}
    warnings: {description: What has not gone as planned., type: list, elements: str}
    missing:
      description: What was down after a restore that left the lease open, as in a receipt.
      type: list
      elements: dict
    events:
      description: What happened, about the last 100 events.
      type: list
      elements: dict
      contains:
        event:
          description: V(acquired), V(paused), V(job_started), V(job_ended), V(release), V(restoring) or V(restored).
          type: str
          sample: paused
        time: {description: "When, in seconds since 1970.", type: float, sample: 1799053201.461}
token:
  description: Pass this to later calls.
  returned: when acquired
  type: str
  sample: f1ea219ce7e53a39
devices:
  description: The ids of the devices.
  returned: when acquired
  type: list
  elements: str
  sample: ["0000:c5:00.0"]
attached:
  description: Whether another run holds the lease, and this one has only joined it.
  returned: when acquired
  type: bool
  sample: false
job_id:
  description: The job that is running in it, if any.
  returned: when acquired
  type: str
  sample: a4c8570f0734
receipt:
  description: How the job ended, what was paused and for how long, and the usage; null until the lease has ended.
  returned: always
  type: dict
  contains:
    format: {description: The version of this layout., type: int, sample: 1}
    id: {description: The lease's id., type: str, sample: f1ea219ce7e53a39}
    name: {description: The lease's name., type: str, sample: train}
    owner: {description: The account that acquired it., type: str, sample: alice}
    devices: {description: The ids of its devices., type: list, elements: str, sample: ["0000:c5:00.0"]}
    acquired_at: {description: "When it began, in UTC.", type: str, sample: "2027-01-04T09:00:00Z"}
    indexes: {description: "By id, the index that each device had then.", type: dict, version_added: 0.2.0}
    released_at: {description: "When it ended, in UTC.", type: str, sample: "2027-01-04T10:30:34Z"}
    released_because: {description: "Why, in a few words for a person.", type: str, sample: its work ended}
    jobs:
      description: Its last 20 jobs, the oldest first.
      type: list
      elements: dict
      contains:
        job_id: {description: The id of this run., type: str, sample: a4c8570f0734}
        name: {description: The job's name., type: str, sample: train}
        command: {description: "Its command, for people. Release 0.1.0 kept none.", type: str, sample: python train.py}
        started_at: {description: "When it started, in UTC.", type: str, sample: "2027-01-04T09:00:00Z"}
        running: {description: Whether it still runs., type: bool, sample: false}
        exit_code:
          description: 128 plus the number for a signal. Null while it runs, or if it was lost.
          type: int
          sample: 0
        stopped_by:
          description: Null if it ended by itself. See RV(gpulease.core.gpu_process#module:stopped_by).
          type: str
          sample: max_time
        duration_seconds: {description: "How long it ran, or has run so far.", type: float, sample: 5412.3}
        log_path: {description: Its log on the host., type: str}
        restarts:
          description: How often it has been started again.
          returned: for a resumable run
          type: int
          version_added: 0.2.0
        cause:
          description: The C(reason) and C(msg) for a queued run that ended other than by its job.
          returned: for such a run
          type: dict
          version_added: 0.2.0
        digest: {description: A checksum of its spec., returned: once it has ended, type: str}
    exit_code: {description: "Of the last job. Null if there was none, or it was lost.", type: int, sample: 0}
    log_path:
      description: The last job's log on the host, or null.
      type: str
      sample: /var/lib/gpulease/gpu1-93ca049f/leases/train.f1ea219ce7e53a39/job-a4c8570f0734.log
    log_tail:
      description: The last 20 lines of that log.
      type: list
      elements: str
      sample: [epoch 3 of 3, saved model.pt]
    paused:
      description: Each service that was paused, in the order restored.
      type: list
      elements: dict
      contains:
        name: {description: "The unit, container or process.", type: str, sample: llama-swap.service}
        kind: {description: "V(unit), V(container), V(process), V(command) or V(models).", type: str, sample: unit}
        how:
          description: V(stopped), V(unloaded), V(put to sleep), V(released), or, unverified, V(told to stop).
          type: str
          sample: stopped
        held_bytes: {description: The memory that it held before the pause., type: int, sample: 32212254720}
        downtime_seconds: {description: How long it was away. Null if unknown or not back., type: float, sample: 5431.8}
        healthy: {description: Whether it answered afterwards. Null if it could not be asked., type: bool, sample: true}
        models:
          description: The models that were loaded again.
          returned: once it is back
          type: list
          elements: str
          sample: [qwen3-32b]
        pid: {description: Its new process., returned: for a process that was started again, type: int, sample: 4360}
        came_back:
          description: How often it was seen to come back unasked during the lease.
          returned: if it did
          type: int
          sample: 1
        left_to:
          description: The lease that still needs it paused, and will restore it.
          returned: if another lease shares the pause
          type: str
          sample: evaluate
    usage:
      description: Figures for each device, over the jobs if there were any. Empty if nothing was recorded.
      type: list
      elements: dict
      contains:
        index: {description: The number of the device., type: int, sample: 0}
        id: {description: Its UUID or PCI address., type: str, sample: "0000:c5:00.0"}
        name: {description: Its model., type: str, sample: NVIDIA H100 80GB HBM3}
        total_bytes: {description: Its memory., type: int, sample: 85520809984}
        sampled_seconds: {description: How much time the samples cover. Gaps do not count., type: float, sample: 5412.0}
        peak_used_bytes: {description: "The most memory in use, by anyone.", type: int, sample: 47244640256}
        job_peak_bytes:
          description: The most that the lease's own jobs had there. Null if they used none, or it cannot be told.
          type: int
          sample: 40802189312
          version_added: 0.2.0
        mean_utilization_percent: {description: The mean utilisation., type: float, sample: 91.4}
        p95_utilization_percent:
          description: The utilisation that was not exceeded 95% of the time.
          type: int
          sample: 99
        idle_percent: {description: The share of the time with utilisation below 5%., type: float, sample: 2.1}
        mean_power_watts: {description: The mean power., type: float, sample: 512.0}
        energy_watt_hours: {description: The energy used in the sampled time., type: float, sample: 769.7}
        peak_temperature_celsius: {description: The highest temperature., type: float, sample: 74.0}
    usage_path: {description: "The CSV file of the samples, or null.", type: str}
    peak_used_bytes:
      description: The highest peak of any device, by everyone together, or null.
      type: int
      sample: 47244640256
    suggested_need:
      description: The C(need) to ask for next time, from the jobs' own peak. Null after a failure, or if unknown.
      type: str
      sample: 48GiB
    missing:
      description:
        - What was up before the first pause, and down after the last restore. At most 40.
        - Receipts from release 0.1.0 lack it.
      type: list
      elements: dict
      contains:
        kind: {description: "V(port), V(unit) or V(container).", type: str, sample: port}
        name: {description: "The unit or container. For a port, its program if that is known.", type: str, sample: node}
        port: {description: The TCP port., returned: for a port, type: int, sample: 3000}
        user: {description: Whose it is., returned: for a user's unit or container, type: str, sample: alice}
        engine: {description: V(docker) or V(podman)., returned: for a container, type: str, sample: docker}
    warnings:
      description: What did not go as planned. Up to 20, and then one for what is missing.
      type: list
      elements: str
      sample: ["llm.service was forgotten, and not restored."]
    events:
      description: What happened, about the last 100 events.
      type: list
      elements: dict
      contains:
        event:
          description: V(acquired), V(paused), V(job_started), V(job_ended), V(release), V(restoring) or V(restored).
          type: str
          sample: paused
        time: {description: "When, in seconds since 1970.", type: float, sample: 1799053201.461}
    run:
      description:
        - For a run that the host started, its C(id), C(submitted_at) and C(turns). C(docs/formats.md) describes them.
        - The other fields are about the last turn, but a job's C(duration_seconds) counts them all.
      returned: for a queued run
      type: dict
      version_added: 0.2.0
receipts:
  description: A RV(receipt) for each lease that has ended.
  returned: when released
  type: list
  elements: dict
exit_code:
  description: Of the lease's last job, since there is no receipt yet. Null if there was none, or it was lost.
  returned: with the reason C(restore_failed)
  type: int
  version_added: 0.2.0
  sample: 0
pending:
  description: What did not come back.
  returned: with the reason C(restore_failed)
  type: list
  elements: dict
  contains:
    name: {description: The step. O(forget) takes this., type: str, sample: llama-swap.service}
    kind: {description: As in RV(lease.steps)., type: str, sample: unit}
    error: {description: Why it could not be undone., type: str}
summary:
  description: A few lines for a person.
  returned: always
  type: str
  sample: Lease train on device 0.
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: busy
"""

from ..module_utils._ansible.module import run_module

# Ansible ships only what is imported, and the host needs the daemons.
from ..module_utils._daemons import programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows import lease


def main() -> None:
    run_module(lease.run, lease.OPTIONS)


if __name__ == "__main__":
    main()
