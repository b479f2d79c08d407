#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Give the host back for a time."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_yield
short_description: Interrupt resumable runs, and give the host back for a time
version_added: 0.2.0
description:
  - Each resumable job of this account gets SIGTERM and its grace. What it paused is then restored and audited.
  - Those runs, and the waiting ones, start only when the time is up. So does any other that waits for their devices.
  - A hold that a queued run has left ends too. Other holds and pauses stay, with a warning.
  - A job that is not resumable is left running. If that leaves nothing to interrupt, this fails with C(not_resumable).
author: gpulease contributors (@gpulease)
attributes:
  check_mode:
    description: It says which runs it would interrupt.
    support: full
  diff_mode:
    description: It shows its summary.
    support: full
options:
  duration:
    description:
      - How long the host is given back, with a unit, counted from the end of the restore.
      - An account has one yield. A later one sets its time anew, and adds to what it covers. V(0) ends it now.
    type: raw
    default: 1h
  lease:
    description: Only the runs with this name. The default is all of this account's.
    type: str
  run:
    description: Only the run with this id, or with an id that begins this way.
    type: raw
  state_dir:
    description: The folder that holds the leases, if they were given one.
    type: str
  devices:
    description: Ignored, so that the action group's defaults can set it.
    type: raw
  token:
    description: Ignored, so that the action group's defaults can set it.
    type: str
requirements:
  - Linux with Python 3.9 or newer on the managed host
seealso:
  - module: gpulease.core.gpu_queue
"""

EXAMPLES = r"""
- name: Have the LLM back for the demo
  gpulease.core.gpu_yield:
    duration: 2h
"""

RETURN = r"""
yielded:
  description: The ids of the runs that now wait for the yield to end.
  returned: always
  type: list
  elements: str
  sample: [3f9a1c0b72de]
until:
  description: When it ends, with the host's offset. Null if nothing yielded.
  returned: always
  type: str
  sample: "2027-01-04T16:00:00+01:00"
receipts:
  description: The receipt of each lease that was given back, as from M(gpulease.core.gpu_lease).
  returned: always
  type: list
  elements: dict
receipt:
  description: The last of those, or null.
  returned: always
  type: dict
summary:
  description: A few lines for a person.
  returned: always
  type: str
  sample: "The yield ends at 2027-01-04 16:00 CET (UTC+01:00), in 2h."
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: not_resumable
"""

from ..module_utils._ansible.module import run_module

# Ansible ships only what is imported, and the host needs the daemons.
from ..module_utils._daemons import programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows import yielding


def main() -> None:
    run_module(yielding.run, yielding.OPTIONS)


if __name__ == "__main__":
    main()
