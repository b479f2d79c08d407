#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Acquire or release a lease."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_lease
short_description: Claim devices, or give back all that was taken for them
version_added: 0.1.0
description:
  - A lease is a named claim on some devices. The host records whatever is paused or started in it, and a keeper process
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
      - V(acquired) on a name that is held joins that lease. The token is then a guest's, with which a release
        never stops a running job.
      - V(acquired) with O(token) changes the options that are given, and keeps the others.
    type: str
    default: acquired
    choices: [acquired, released]
  pick:
    description:
      - Choose among O(devices). A count, or a mapping with C(count) and C(free), the memory needed on each.
      - Unused devices come first, then shared ones, then those where an LLM server would have to be paused.
        With the key C(pause) set to V(false), those last are never chosen.
    type: raw
  wait_timeout:
    description: How long to wait for the devices before failing with C(busy).
    type: raw
    default: 0
  idle_timeout:
    description:
      - Release after this long with no changing call, job, hold, or new process of this account on the devices.
      - V(never) turns it off. A new lease gets V(1h) unless this is given.
    type: raw
  ttl:
    description: Stop the job and release after this long, whatever is running. V(never) turns it off.
    type: raw
  job:
    description:
      - What the lease is for. A second run that gives the same text joins it, and one that gives another is C(busy).
      - The job modules return a suitable text as C(job).
    type: str
  record:
    description: Record the devices' usage for the receipt. A new lease does unless this is V(false).
    type: bool
  keep_work:
    description: For V(released). If a job or hold is still running, leave the release to the host, for when it ends.
    type: bool
    default: false
  all:
    description: For V(released). Release every lease of this account.
    type: bool
    default: false
  forget:
    description:
      - For V(released). Names of steps to drop without undoing them, such as a service that should stay off.
      - A job or hold is dropped only after an attempt to end it has failed.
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
  description: The lease, as in M(gpulease.core.gpu_info); null once it has ended.
  returned: always
  type: dict
token:
  description: Pass this to later calls.
  returned: when acquired
  type: str
devices:
  description: The ids of the devices.
  returned: when acquired
  type: list
  elements: str
attached:
  description: Whether another run holds the lease, and this one has only joined it.
  returned: when acquired
  type: bool
job_id:
  description: The job that is running in it, if any.
  returned: when acquired
  type: str
receipt:
  description: How the job ended, what was paused and for how long, and the usage; null until the lease has ended.
  returned: always
  type: dict
receipts:
  description: One for each lease that has ended.
  returned: when released
  type: list
  elements: dict
pending:
  description: What did not come back, each with its C(name), C(kind) and C(error).
  returned: with the reason C(restore_failed)
  type: list
  elements: dict
summary:
  description: A few lines for a person.
  returned: always
  type: str
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._daemons import programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows import lease


def main() -> None:
    run_module(lease.run, lease.OPTIONS)


if __name__ == "__main__":
    main()
