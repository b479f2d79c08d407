#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Report devices, holders, leases, runs and receipts."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_info
short_description: Report accelerators, who holds their memory, leases and recent runs
version_added: 0.1.0
description:
  - Reads NVIDIA, AMD, Ascend and Intel devices, and traces each holder, a process that has memory on one, to
    its unit or container.
  - What is unknown is null, never zero. A broken driver fails with C(probe_failed); a host with no accelerator is fine.
  - Everyone sees which devices every account has booked. Root also sees other users' leases, runs and receipts.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: It changes nothing.
    support: full
  diff_mode:
    description: It changes nothing.
    support: N/A
"""

EXAMPLES = r"""
- name: Look at the host
  gpulease.core.gpu_info:
  register: gpus

- name: Show it
  ansible.builtin.debug:
    msg: "{{ gpus.summary }}"
"""

RETURN = r"""
devices:
  description: The chosen devices. What one does not report is null.
  returned: always
  type: list
  elements: dict
  contains:
    id:
      description: Its UUID, else its PCI address, or V(cpu). It lasts across reboots.
      type: str
      sample: 0000:c5:00.0
    index:
      description: Its number for C(devices). Null for V(cpu), or after a vendor whose driver is broken.
      type: int
      sample: 0
    vendor: {description: "V(nvidia), V(amd), V(ascend), V(intel) or V(cpu).", type: str, sample: nvidia}
    name: {description: Its model., type: str, sample: NVIDIA H100 80GB HBM3}
    unified: {description: Whether it shares the system's memory., type: bool, sample: false}
    total_bytes: {description: Its memory., type: int, sample: 85520809984}
    used_bytes: {description: What is in use., type: int, sample: 66571993088}
    free_bytes:
      description: What a new job could take. On unified memory, that can be less than total minus used.
      type: int
      sample: 18446548992
    idle_bytes: {description: How much an idle device of this kind shows as used., type: int, sample: 33554432}
    pci: {description: Its PCI address., type: str, sample: "0000:c5:00.0"}
    nodes: {description: The device nodes that are its alone., type: list, elements: str, sample: [/dev/nvidia0]}
    shared_nodes: {description: Those that it shares with others., type: list, elements: str, sample: [/dev/nvidiactl]}
    display_nodes: {description: Its own nodes that no job needs., type: list, elements: str, sample: [/dev/dri/card1]}
    runtime_id:
      description:
        - Its name in the vendor's C(*_VISIBLE_DEVICES) variable, or null if the runtime cannot reach it.
        - Jobs are given indexes instead, where those are certain.
      type: str
    utilization_percent: {description: How busy it is., type: float, sample: 97.0}
    memory_activity_percent: {description: How busy its memory is., type: float, sample: 41.0}
    power_watts: {description: The power that it draws., type: float, sample: 512.0}
    temperature_celsius: {description: Its temperature., type: float, sample: 71.0}
    parent_id: {description: "The card of a MIG instance or partition, else null.", type: str}
    pools:
      description:
        - On an AMD APU, C(vram_total_bytes), C(vram_used_bytes), C(gtt_total_bytes) and C(gtt_used_bytes). Else null.
        - Also C(system_total_bytes), and C(gtt_limit_bytes), the GTT that ROCm may take, or null if it uses none.
      type: dict
    fault: {description: "Why the driver cannot reach it, or null.", type: str}
    health: {description: "The driver's word if it is not well but answers, else null.", type: str, sample: Alarm}
    pool_id: {description: "The same for devices that share one memory, else null.", type: str}
    small_integrated: {description: Whether it is a desktop processor's own graphics., type: bool, sample: false}
    single_context: {description: Whether its compute mode admits one process at a time., type: bool, sample: false}
    keeps_freed: {description: Whether memory can show as used after its holder has gone., type: bool, sample: false}
claims:
  description: What each account's leases have claimed, one entry for each device. Only the owner is verified.
  returned: always
  type: list
  elements: dict
  version_added: 0.2.0
  contains:
    device: {description: The device's id., type: str, sample: "0000:c5:00.0"}
    owner: {description: The account., type: str, sample: alice}
    name: {description: The lease's name., type: str, sample: train}
    state: {description: "V(open), or V(closing) once its release has begun.", type: str, sample: open}
    need_bytes: {description: "What its work needs there, or null if it did not say.", type: int, sample: 42949672960}
    owed_bytes: {description: What the servers that it paused will take again., type: int, sample: 32212254720}
    expires_at: {description: "The latest that it ends, in UTC, or null.", type: str, sample: "2027-01-04T17:00:00Z"}
holders:
  description: The processes that use them or have them open. What is unknown is null.
  returned: always
  type: list
  elements: dict
  contains:
    pid: {description: The process., type: int, sample: 2420}
    user: {description: Its account., type: str, sample: alice}
    name: {description: Its name., type: str, sample: llama-server}
    used_bytes: {description: What it holds on these devices together., type: int, sample: 32212254720}
    used_bytes_by_device: {description: "The same, by device id.", type: dict, sample: {0000:c5:00.0: 32212254720}}
    ram_bytes:
      description: On unified memory, the ordinary memory that it has besides, such as managed weights. Else null.
      type: int
      version_added: 0.2.0
    devices:
      description: The ids of the devices that it uses or has open.
      type: list
      elements: str
      sample: ["0000:c5:00.0"]
    owner:
      description: What started it, and would have to stop it.
      type: dict
      contains:
        kind:
          description: V(system_unit), V(user_unit), V(container), V(kubernetes), V(slurm) or V(process).
          type: str
          sample: user_unit
        name: {description: "The unit, container id, pod or job.", type: str, sample: llama-swap.service}
        uid: {description: Whose user manager or rootless engine. Null for the system's., type: int, sample: 1000}
        engine: {description: "For a container, V(docker) or V(podman).", type: str, sample: podman}
        unit: {description: "The service around a container, such as a quadlet.", type: str, sample: ollama.service}
        part: {description: "The pod's container, or the Slurm job's step.", type: str}
    lease:
      description: For a lease's job or hold, that lease. Else null.
      type: dict
      contains:
        name: {description: The lease's name., type: str, sample: train}
        owner: {description: The account that acquired it., type: str, sample: alice}
        kind: {description: V(job) or V(hold)., type: str, sample: job}
        expires_at:
          description: When the hold, or a job's lease, ends; in UTC, or null.
          type: str
          sample: "2027-01-04T17:00:00Z"
leases:
  description:
    - The leases that have not ended.
    - One whose record cannot be read has only C(id), C(name), C(state), C(reason) and C(error).
  returned: always
  type: list
  elements: dict
  contains:
    id: {description: The lease's id., type: str, sample: f1ea219ce7e53a39}
    name: {description: The lease's name., type: str, sample: train}
    owner: {description: The account that acquired it., type: str, sample: alice}
    devices: {description: The ids of its devices., type: list, elements: str, sample: ["0000:c5:00.0"]}
    acquired_at: {description: "When it began, in UTC.", type: str, sample: "2027-01-04T09:00:00Z"}
    state: {description: V(open); V(closing) once its release has begun; or V(unreadable)., type: str, sample: open}
    exclusive: {description: Whether other leases are kept off its devices., type: bool, sample: true}
    expires_at: {description: "When its C(ttl) ends, in UTC, or null.", type: str, sample: "2027-01-04T17:00:00Z"}
    ends_by:
      description: The latest that it ends, by its C(ttl), its job's C(max_time) or its hold; in UTC, or null.
      type: str
      version_added: 0.2.0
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
    job:
      description: The running job, else the last one, else null.
      type: dict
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
        digest: {description: A checksum of its spec., returned: once it has ended, type: str}
        log_tail:
          description: The last 20 lines. Empty for another account's job.
          type: list
          elements: str
          sample: [epoch 3 of 3, saved model.pt]
    hold:
      description: Its hold, or null.
      type: dict
      contains:
        running: {description: Whether the hold's process is running., type: bool, sample: true}
        held_bytes:
          description: What it holds now, on all of its devices together, without the contexts.
          type: int
          sample: 51539607552
        held_bytes_by_device: {description: "The same, by device id.", type: dict, sample: {0000:c5:00.0: 51539607552}}
        lent_devices:
          description: The ids of the devices that a job of the lease is using. They are held once it exits.
          type: list
          elements: str
          sample: ["0000:c5:00.0"]
        missing_bytes: {description: What it has not got back since a job., type: int, sample: 0}
        problem: {description: "What is wrong with it, or null.", type: str}
        expires_at:
          description: When it ends, in UTC. Null while its clock is stopped for a job.
          type: str
          sample: "2027-01-04T11:00:00Z"
    reason: {description: Always V(bad_record)., returned: if unreadable, type: str, sample: bad_record}
    error: {description: Why the record cannot be read., returned: if unreadable, type: str}
queue:
  description: The runs that wait on the host, in order. Each also has the fields of RV(runs) that describe a job.
  returned: always
  type: list
  elements: dict
  version_added: 0.2.0
  contains:
    position: {description: "Its place in its account's queue, from 1.", type: int, sample: 1}
    waits_for: {description: "What it waits for, for a person.", type: str}
    starts_at: {description: "The time that it waits for, or null.", type: str, sample: "2027-01-04T01:00:00+01:00"}
    submitted_at: {description: "When it was submitted, in UTC.", type: str, sample: "2027-01-03T21:30:00Z"}
    devices: {description: "The ids of those that it wants, or picks from.", type: list, elements: str}
    pick: {description: "How many it picks, or null.", type: int}
    window: {description: "Its hours, or null.", type: str, sample: "22:00-07:00"}
    resumable: {description: Whether it goes on after an interruption., type: bool}
    restarts: {description: How many turns it has had., type: int, sample: 0}
runs:
  description:
    - The last ten runs of each account that can be seen, and all that still run; the newest first.
    - A setup is listed while it runs, or if it failed and nothing of its name has run since.
  returned: always
  type: list
  elements: dict
  version_added: 0.2.0
  contains:
    job_id: {description: The run's id., type: str, sample: a4c8570f0734}
    name: {description: The name that it ran under., type: str, sample: train}
    lease: {description: The name of its lease. A setup has one of its own., type: str, sample: train}
    owner: {description: The account that ran it., type: str, sample: alice}
    is_setup: {description: Whether it is the setup of a run., type: bool, sample: false}
    command: {description: "Its command, for people. Release 0.1.0 kept none.", type: str, sample: python train.py}
    started_at: {description: "When it started, in UTC.", type: str, sample: "2027-01-04T09:00:00Z"}
    duration_seconds: {description: "How long it ran, or has run so far.", type: float, sample: 5412.3}
    outcome: {description: "V(succeeded), V(running) or V(failed).", type: str, sample: succeeded}
    running: {description: Whether it still runs., type: bool, sample: false}
    exit_code: {description: As for a lease's job., type: int, sample: 0}
    stopped_by: {description: As for a lease's job., type: str, sample: max_time}
    log_path: {description: Its log on the host., type: str}
work_folders:
  description: The folders that last from one run of a name to the next.
  returned: always
  type: list
  elements: dict
  version_added: 0.2.0
  contains:
    name: {description: The name of its runs., type: str, sample: train}
    owner: {description: The account., type: str, sample: alice}
    path: {description: Where it is on the host., type: str}
receipts:
  description:
    - Of the last ten leases that have ended, the newest first. Each is a RV(gpulease.core.gpu_lease#module:receipt).
  returned: always
  type: list
  elements: dict
complete:
  description: False if some holders may be missing, as without root.
  returned: always
  type: bool
  sample: false
gaps:
  description: What could not be seen, and why.
  returned: always
  type: list
  elements: str
  sample: [This account cannot look into other users' processes. Run as root to see them all.]
summary:
  description: Tables for a person, of devices, holders, leases and runs.
  returned: always
  type: str
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: probe_failed
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._flows import info


def main() -> None:
    run_module(info.run, info.OPTIONS)


if __name__ == "__main__":
    main()
