#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""One host's part in a run on several. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_step
short_description: Internal. Keep the hosts of a run together
version_added: 0.2.0
description:
  - B(Internal.) The role C(gpulease.core.train) uses it, and it can change in any release.
  - Finds out whether every host has come as far as this one, and waits for a job beside those of other hosts.
author: gpulease contributors (@gpulease)
attributes:
  check_mode:
    description: The roll call works as usual. It waits for no job, and stops none.
    support: full
  diff_mode:
    description: It has no differences to show.
    support: none
options:
  step:
    description:
      - V(answer) answers a roll call. It fails with C(bad_argument) under a strategy that keeps no hosts in step.
      - V(count) fails with C(peer_failed) unless every host of the play has answered the same roll call.
      - V(wait) shows a job's lines, and returns its result with RV(outcome). It does not fail when the job does.
        With a fork for every host it waits to the end. Else it gives its fork up after a few seconds.
    type: str
    required: true
    choices: [answer, count, wait]
  registered_as:
    description:
      - The variable in which every host has the result of V(answer), for V(count).
      - For V(wait), the one with the result of the task that started the job. Register this task's there too.
    type: str
  distributed:
    description: For V(wait). Stop the job once that of another host has failed, or the host is lost.
    type: bool
    default: false
  follow:
    description: For V(wait). If false, only look at the other hosts, and return.
    type: bool
    default: true
  disconnect_timeout:
    description: For V(wait). How long the host may be out of reach.
    type: raw
    default: 60s
  lease:
    description: For V(wait). The name of the job's lease.
    type: str
  token:
    description: For V(wait). The token of the job's lease.
    type: str
  state_dir:
    description: For V(wait). The folder on the host for records, receipts and logs.
    type: str
"""

EXAMPLES = r"""
- name: Answer the roll call
  gpulease.core.fleet_step:
    step: answer
  register: here

- name: Give up without the others
  gpulease.core.fleet_step:
    step: count
    registered_as: here
"""

RETURN = r"""
roll_call:
  description: Names this roll call.
  returned: for O(step=answer)
  type: str
  sample: 0242ac11-0002-5d1c-93a7-00000000002b
outcome:
  description:
    - How the job stands. The other keys are those of M(gpulease.core.gpu_process).
    - V(running) asks for another turn. V(peer_failed) means that the job was stopped because of another host.
  returned: for O(step=wait)
  type: str
  choices: [succeeded, failed, running, unreachable, peer_failed]
  sample: succeeded
turns:
  description: How many turns this host has taken.
  returned: while the job runs
  type: int
  sample: 27
next_turns:
  description: How many more turns to queue at once.
  returned: while the job runs
  type: int
  sample: 9
"""
