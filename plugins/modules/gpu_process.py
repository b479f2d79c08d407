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
running:
  description: Whether the job still runs.
  returned: always
  type: bool
stopped_by:
  description: V(max_time), V(disconnect), V(request) or V(lost); null if it ended by itself.
  returned: once started
  type: str
duration_seconds:
  description: How long it ran, or has run so far.
  returned: once started
  type: float
log_path:
  description: The log on the host. It holds the last 32 MiB at most, and a file beside it the 32 MiB before.
  returned: always
  type: str
log_tail:
  description: The last 20 lines of the log.
  returned: always
  type: list
  elements: str
log_cursor:
  description: How far the log has been printed. See O(log_cursor).
  returned: with O(state=finished)
  type: str
job_id:
  description: The id of this run. See O(job_id).
  returned: always
  type: str
job:
  description: The same for every run of the same spec. See O(gpulease.core.gpu_lease#module:job).
  returned: when given a spec
  type: str
attached:
  description: Whether the job was running already.
  returned: when given a spec to start
  type: bool
engine:
  description: The container engine, if there is one.
  returned: when given a spec
  type: str
summary:
  description: A few lines for a person.
  returned: always
  type: str
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._daemons import programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows.job import process


def main() -> None:
    run_module(process.run, process.OPTIONS)


if __name__ == "__main__":
    main()
