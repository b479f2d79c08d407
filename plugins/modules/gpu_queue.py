#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Leave a run with the host."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_queue
short_description: Leave a run with the host, which starts it when it can
version_added: 0.2.0
description:
  - Checks a run, and stores it on the host. The host later makes the calls that the C(train) role would make now, in
    the same order, and needs no controller for that. That role is the usual way to use this module.
  - A waiting run claims and pauses nothing. One that follows another takes over the pauses that it needs.
  - If the same job is waiting or running under this name, no second one is queued.
  - An account can have 100 runs queued. See C(docs/queue.md).
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: It makes the checks, and says when the run would start.
    support: full
  diff_mode:
    description: It shows its summary.
    support: full
options:
  state:
    description:
      - V(checked) only checks the times, O(notify), and that the wait would survive a logout.
      - V(submitted) returns once the host has looked at the run. V(started) also waits for a start that is under way.
    type: str
    default: submitted
    choices: [checked, submitted, started]
  queue:
    description:
      - Whether to wait for devices, memory or a name that are taken. O(at) and O(window) imply it.
      - Without it, the first start is refused as any other would be.
    type: bool
    default: false
  at:
    description: The earliest start, such as V("01:00"), V(2027-01-04 01:00) or V(+2h), in the host's zone.
    type: raw
  window:
    description: The hours of each day in which it may run, such as V("22:00-07:00"). It implies O(resumable).
    type: raw
  resumable:
    description: Whether to start the job again after a yield, the window's end or a reboot.
    type: bool
    default: false
  notify:
    description: A URL to post to, or a command to run, when the run ends, cannot start, or leaves something down. It
      stays out of logs and results.
    type: raw
  acquire:
    description: The options C(pick), C(need), C(wait_timeout), C(idle_timeout), C(ttl) and C(record) of
      M(gpulease.core.gpu_lease). For a queued run, a C(wait_timeout) of 0 is no limit.
    type: dict
  clear:
    description: Options of M(gpulease.core.gpu_vram_clear). Without this, or with C(enabled) false, nothing is cleared.
    type: dict
  pause:
    description: Options of M(gpulease.core.llm_pause). Without this, or with C(enabled) false, nothing is paused.
    type: dict
  servers:
    description: That option of M(gpulease.core.llm_pause). It stands apart so that keys stay out of logs.
    type: raw
  hold:
    description: Options of M(gpulease.core.gpu_hold). Without this, or with C(enabled) false, nothing is held.
    type: dict
  job:
    description: The options C(command), C(chdir), C(work), C(upload), C(setup), C(fetch), C(env), C(max_time) and
      C(grace) of M(gpulease.core.gpu_process). The setup runs at the start, unless it was the last to run there.
    type: dict
  secret_env:
    description: That option of M(gpulease.core.gpu_process). It is in an owner-only file until the run ends.
    type: raw
  container:
    description: The options that only M(gpulease.core.gpu_container) has. Without this, or with C(enabled) false, the
      job is a process.
    type: dict
seealso:
  - module: gpulease.core.gpu_yield
  - module: gpulease.core.gpu_run_info
"""

EXAMPLES = r"""
- name: Train tonight
  gpulease.core.gpu_queue:
    lease: finetune
    at: "01:00"
    acquire:
      need: 48GiB
    pause:
      need: 48GiB
    job:
      command: /opt/venv/bin/python train.py
      chdir: /data/finetune
"""

RETURN = r"""
job_id:
  description: The run's id, which lasts through its restarts. The job has it in E(GPULEASE_RUN).
  returned: always
  type: str
  sample: 3f9a1c0b72de
attached:
  description: Whether the same job was waiting or running already.
  returned: always
  type: bool
waiting:
  description: Whether its job is still to start.
  returned: always
  type: bool
waits_for:
  description: What it waits for, for a person.
  returned: while it waits
  type: str
  sample: "its start time, 2027-01-04 01:00 CET (UTC+01:00)."
starts_at:
  description: The time that it waits for, with the host's offset. Null if it waits for something else.
  returned: always
  type: str
  sample: "2027-01-04T01:00:00+01:00"
running:
  description: Whether its job is running.
  returned: always
  type: bool
exit_code: {description: Null until the job has exited., returned: always, type: int}
name: {description: The job's name., returned: once submitted, type: str}
command: {description: "Its command, for people.", returned: once submitted, type: str}
job: {description: The same for every run of the same spec., returned: when given a job, type: str}
engine: {description: "The container engine, if there is one.", returned: when given a job, type: str}
started_at: {description: "When it started, in UTC, or null.", returned: once submitted, type: str}
duration_seconds: {description: "How long it has run, or null.", returned: once submitted, type: float}
restarts: {description: How often it has been started again., returned: for a resumable run, type: int}
stopped_by: {description: See RV(gpulease.core.gpu_process#module:stopped_by)., returned: once submitted, type: str}
cause: {description: See RV(gpulease.core.gpu_process#module:cause)., returned: if it could not start, type: dict}
log_path: {description: Its log on the host. It moves when a turn begins or ends., returned: once submitted, type: str}
log_tail: {description: The last 20 lines of the log., returned: once submitted, type: list, elements: str}
outcome:
  description: V(waiting), V(running), V(succeeded) or V(failed).
  returned: unless O(state=checked), or under C(async)
  type: str
summary:
  description: A few lines for a person.
  returned: always
  type: str
  sample: "Job finetune is waiting for its start time, 2027-01-04 01:00 CET (UTC+01:00). Run 3f9a1c0b72de."
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: queue_full
"""

from ..module_utils._ansible.module import run_module

# Ansible ships only what is imported, and the host needs the daemons.
from ..module_utils._daemons import queue_programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows.queue import submit


def main() -> None:
    run_module(submit.run, submit.OPTIONS)


if __name__ == "__main__":
    main()
