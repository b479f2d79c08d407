#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Report one run, and bring its log."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_run_info
short_description: Report one run, and show or save its log
version_added: 0.2.0
description:
  - Chooses one of this account's runs, says which, and reports how it stands. It fails with C(no_run) if there is none.
  - It starts and stops nothing, asks no driver, and does not fail because the job did.
  - A setup counts as a run of its name while it runs, or if it failed and nothing has run since.
author: gpulease contributors (@gpulease)
attributes:
  check_mode:
    description: It saves no log, waits for nothing, and marks no run as seen.
    support: full
  diff_mode:
    description: It has no differences to show.
    support: none
options:
  run:
    description: The run's id, or a beginning that only it has. It goes before O(lease).
    type: raw
  lease:
    description: Choose the running, else the next, else the latest run of this name. The default is any name.
    type: str
  token:
    description: Choose among the runs of this token's lease, whatever its name.
    type: str
  collect:
    description:
      - If the run has ended, print the end of its log, wait for the host's restore, and mark the run as seen.
      - It fails with C(restore_failed) if the host cannot give something back.
    type: bool
    default: false
  log:
    description:
      - Print all that the host has of the log, which is up to the last 64 MiB.
      - Terminal escapes are removed, and a progress bar shows its last state.
    type: bool
    default: false
  dest:
    description:
      - Save the log here on the controller, byte for byte, and do not print it. A relative path starts where Ansible
        was run, and V(~/) works.
      - In a folder, the file is C(HOST-NAME-ID.log). The path is taken for a folder if it is one or ends in a slash,
        and in a play of several hosts also if it does not have the host's name in it.
    type: str
  lines:
    description: Print or save only this many of the last lines.
    type: raw
  state_dir:
    description: The folder that holds the leases, if they were given one.
    type: str
  devices:
    description: Ignored, so that the action group's defaults can set it.
    type: raw
  log_rest:
    description: Internal. The action asks for the next piece of a log with it.
    type: raw
requirements:
  - Linux with Python 3.9 or newer on the managed host
seealso:
  - module: gpulease.core.gpu_info
"""

EXAMPLES = r"""
- name: See how the last fine-tune went
  gpulease.core.gpu_run_info:
    lease: finetune
  register: last

- name: Keep its log
  gpulease.core.gpu_run_info:
    run: "{{ last.job_id }}"
    dest: logs/
"""

RETURN = r"""
job_id: {description: The run's id., returned: success, type: str, sample: a4c8570f0734}
name: {description: The name that it ran under., returned: success, type: str, sample: train}
lease: {description: The name of its lease. A setup has one of its own., returned: success, type: str, sample: train}
owner: {description: The account that ran it., returned: success, type: str, sample: alice}
is_setup: {description: Whether it is the setup of a run., returned: success, type: bool, sample: false}
command:
  description: Its command, for people. Null for a run of release 0.1.0.
  returned: success
  type: str
  sample: python train.py
started_at: {description: "When it started, in UTC.", returned: success, type: str, sample: "2027-01-04T09:00:00Z"}
duration_seconds: {description: "How long it ran, or has run so far.", returned: success, type: float, sample: 5412.3}
outcome: {description: "V(waiting), V(running), V(succeeded) or V(failed).", returned: success, type: str}
running: {description: Whether it still runs., returned: success, type: bool, sample: false}
exit_code:
  description: 128 plus the number for a signal. Null while it runs, or if it was lost.
  returned: success
  type: int
  sample: 0
waiting:
  description: True while its job is still to start, or to start again.
  returned: for a queued run that waits
  type: bool
waits_for:
  description: What it waits for, for a person.
  returned: with RV(waiting)
  type: str
starts_at:
  description: The time that it waits for, with the host's offset. Null if it waits for something else.
  returned: with RV(waiting)
  type: str
  sample: "2027-01-04T01:00:00+01:00"
restarts:
  description: How often it has been started again.
  returned: for a resumable run
  type: int
cause:
  description: The C(reason) and C(msg) for a queued run that ended other than by its job.
  returned: for such a run
  type: dict
stopped_by:
  description:
    - V(max_time), V(disconnect), V(request) or V(lost); null if it ended by itself.
    - For a queued run, also V(cancelled) or V(not_started); for one of its turns, V(window), V(yield) or V(shutdown).
  returned: success
  type: str
  sample: max_time
failure:
  description: The C(reason) and C(msg) with which the run failed.
  returned: if RV(outcome) is V(failed)
  type: dict
fetch: {description: The results that it asked for., returned: success, type: list, elements: str, sample: [out]}
log_path: {description: Its log on the host., returned: success, type: str}
log_tail: {description: The last 20 lines of the log., returned: success, type: list, elements: str}
log_bytes: {description: How much was printed or saved., returned: with O(log) or O(dest), type: int, sample: 52133}
dropped_bytes:
  description: How much of the log's beginning is missing from that. Null if the host kept no count.
  returned: with O(log) or O(dest)
  type: int
  sample: 0
dest: {description: The file that was saved., returned: with O(dest), type: str}
receipt:
  description: The RV(gpulease.core.gpu_lease#module:receipt) of its lease; null until that has ended.
  returned: success
  type: dict
chosen:
  description: Which run this is, for a person.
  returned: success
  type: str
  sample: "Run a4c8570f0734 (train, the latest), started 2027-01-04T09:00:00Z: python train.py"
summary: {description: A few lines for a person., returned: always, type: str}
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: no_run
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._flows import run_info


def main() -> None:
    run_module(run_info.run, run_info.OPTIONS)


if __name__ == "__main__":
    main()
