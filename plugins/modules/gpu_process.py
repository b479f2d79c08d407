#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Run a job as a process."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_process
short_description: Run a job as a process that the host owns
version_added: 0.1.0
description:
  - Runs a command in a lease, detached from the connection, with the vendors' visibility variables set to its devices.
  - When its first process exits, whatever it left running is ended too.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
  - gpulease.core._job
seealso:
  - module: gpulease.core.gpu_container
"""

EXAMPLES = r"""
- name: Train on the first device, and print the log while waiting
  gpulease.core.gpu_process:
    devices: 0
    command: /srv/venv/bin/python train.py --epochs 3
    chdir: /srv/project
    max_time: 8h
"""

RETURN = r"""
exit_code:
  description: The exit code; 128 plus the number for a signal. Null while it runs, or if the job was lost.
  returned: always
  type: int
  sample: 0
outcome:
  description: V(succeeded), V(running) or V(failed); for a queued run, also V(waiting).
  returned: with O(state=started) or O(state=finished), except under C(async)
  type: str
  sample: succeeded
  version_added: 0.2.0
running:
  description: Whether the job still runs.
  returned: always
  type: bool
  sample: false
name:
  description: The job's name.
  returned: once started
  type: str
  sample: train
command:
  description: The command as people would read it, cut to 200 characters. Null for a job of release 0.1.0.
  returned: once started
  type: str
  sample: python train.py --epochs 3
  version_added: 0.2.0
started_at:
  description: When it started, in UTC.
  returned: once started
  type: str
  sample: "2026-03-01T21:04:11Z"
  version_added: 0.2.0
work_path:
  description: The work folder on the host.
  returned: when given a spec that uses it
  type: str
  sample: /var/lib/gpulease/gpu1-93ca049f/work/train
  version_added: 0.2.0
work_ready:
  description: False while the upload or the setup is still to come.
  returned: when given a spec that uses the work folder
  type: bool
  sample: true
  version_added: 0.2.0
waiting:
  description: True while its job is still to start, or to start again.
  returned: for a queued run that waits
  type: bool
  version_added: 0.2.0
waits_for:
  description: What it waits for, for a person.
  returned: with RV(waiting)
  type: str
  version_added: 0.2.0
starts_at:
  description: The time that it waits for, with the host's offset. Null if it waits for something else.
  returned: with RV(waiting)
  type: str
  sample: "2027-01-04T01:00:00+01:00"
  version_added: 0.2.0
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
stopped_by:
  description:
    - V(max_time), V(disconnect), V(request) or V(lost); null if it ended by itself.
    - For a queued run, also V(cancelled) or V(not_started); for one of its turns, V(window), V(yield) or V(shutdown).
  returned: once started
  type: str
  sample: max_time
duration_seconds:
  description: How long it ran, or has run so far.
  returned: once started
  type: float
  sample: 5412.3
log_path:
  description: The log on the host. It holds the last 32 MiB at most, and a file beside it the 32 MiB before.
  returned: always
  type: str
  sample: /var/lib/gpulease/gpu1-93ca049f/leases/train.f1ea219ce7e53a39/job-a4c8570f0734.log
log_tail:
  description: The last 20 lines of the log.
  returned: always
  type: list
  elements: str
  sample: [epoch 3 of 3, saved model.pt]
log_cursor:
  description: How far the log has been printed. See O(log_cursor).
  returned: with O(state=finished)
  type: str
  sample: "1730191:8"
job_id:
  description: The id of this run. See O(job_id).
  returned: always
  type: str
  sample: a4c8570f0734
job:
  description: The same for every run of the same spec. See O(gpulease.core.gpu_lease#module:job).
  returned: when given a spec
  type: str
  sample: 3d0c7eec5a15ad9447c3c5a62b196169
attached:
  description: Whether the job was running already.
  returned: when given a spec to start
  type: bool
  sample: false
engine:
  description: The container engine, if there is one.
  returned: when given a spec
  type: str
  sample: podman
token:
  description: The lease's token.
  returned: when a lease is held
  type: str
  sample: f1ea219ce7e53a39
summary:
  description: A few lines for a person.
  returned: always
  type: str
  sample: "Job train succeeded after 2s (exit code 0)."
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: job_failed
"""

from ..module_utils._ansible.module import run_module

# Ansible ships only what is imported, and the host needs the daemons.
from ..module_utils._daemons import programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows.job import process


def main() -> None:
    run_module(process.run, process.OPTIONS)


if __name__ == "__main__":
    main()
