#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Run a job or a service in a container."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_container
short_description: Run a job or a service in a container with the lease's devices
version_added: 0.1.0
description:
  - Runs an image under podman or docker, with the options that NVIDIA, AMD, Ascend and Intel devices need.
  - The container sees only the chosen devices, keeps its lease alive while it runs, and is removed when it ends.
  - Containers that this collection did not start are never touched.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
  - gpulease.core._job
options:
  image:
    description: The image. Required, except with O(state=absent) or O(job_id).
    type: str
  engine:
    description: V(auto) takes an engine that has the image, else the first of podman and docker that answers.
    type: str
    default: auto
    choices: [auto, podman, docker]
  pull:
    description: When to pull the image.
    type: str
    default: missing
    choices: [missing, always, never]
  volumes:
    description: Mounts like V(/data:/data:ro), as a list or one for each line. A path on the host must exist.
    type: raw
  network:
    description: The network, such as V(host).
    type: str
  ipc:
    description: The IPC namespace. On AMD the default is V(host), unless O(shm_size) is set.
    type: str
  shm_size:
    description: The size of C(/dev/shm). The default is half of the host's memory.
    type: raw
  privileged:
    description: Run it privileged. It can then reach every device, and only the vendor's C(*_VISIBLE_DEVICES) variable
      keeps it to the chosen ones.
    type: bool
    default: false
  extra_args:
    description: More options for the engine's C(run), as a list or a string. Those that have an option here,
      C(--gpus), and those that detach, restart or remove the container are refused.
    type: raw
seealso:
  - module: gpulease.core.gpu_process
"""

EXAMPLES = r"""
- name: Train, and print the log while waiting
  gpulease.core.gpu_container:
    image: registry.example.org/trainer:1.4
    command: python train.py --epochs 3
    volumes:
      - /srv/data:/data:ro

- name: Serve a model on two NPUs, replacing last week's
  gpulease.core.gpu_container:
    state: started
    lease: serve
    devices: 0-1
    image: registry.example.org/server:2.0
    network: host
    shm_size: 64GiB
    ready: http://localhost:8000/health
    recreate: true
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
from ..module_utils._flows.job import container


def main() -> None:
    run_module(container.run, container.OPTIONS)


if __name__ == "__main__":
    main()
