#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Free devices for work by hand, for a time."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_pause
short_description: Free devices for work by hand, for a time
version_added: 0.2.0
description:
  - Acquires a lease that ends after O(ttl) and never for being idle, pauses LLM servers in it as
    M(gpulease.core.llm_pause) does, and returns the variables that keep a program to its devices.
  - Call it again for more time, or for more memory. End it sooner with M(gpulease.core.gpu_lease).
  - Work by hand is never signalled. If it still has a server's memory when the time is up, the host keeps trying to
    start that server until there is room.
  - A call that fails leaves nothing paused or claimed, and leaves an earlier pause as it was.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: Says who would be paused, which devices you would have, and until when.
    support: full
  diff_mode:
    description: Prints the summary.
    support: full
options:
  lease:
    description: The lease's name. One that a run is using is C(busy).
    type: str
    default: pause
  ttl:
    description:
      - The host brings the servers back this long from now. V(never) and V(0) are refused.
      - The default is V(2h), or the time that an earlier call has left, if that is longer.
    type: raw
  need:
    description:
      - The memory to have on each device. What this account has started there since the pause began counts towards it.
      - Without it, the first call pauses every recognised server that holds memory there. A later one keeps the need.
    type: raw
  pick:
    description: Choose this many of O(devices), each with O(need). A later call keeps the same ones.
    type: raw
  wait_timeout:
    description: How long to wait for the devices before failing with C(busy).
    type: raw
    default: 0
  servers:
    description: Only these may be paused. See M(gpulease.core.llm_pause) for this and the options below.
    type: raw
  protect:
    description: Never pause these.
    type: raw
  method:
    description: How to pause.
    type: str
    default: auto
    choices: [auto, unload, stop]
  exclusive:
    description: Pause every server that uses the devices or could, whatever O(need) is.
    type: bool
    default: false
  drain_timeout:
    description: How long each server's requests in flight may take to finish.
    type: raw
    default: 2m
  grace:
    description: How long a server has between SIGTERM and SIGKILL.
    type: raw
    default: 30s
  health_timeout:
    description: How long a restored server may take to answer and load its models.
    type: raw
    default: 10m
"""

EXAMPLES = r"""
- name: Have one device with room for the afternoon
  gpulease.core.gpu_pause:
    pick: 1
    need: 48GiB
    ttl: 4h
  register: mine

- name: Give it back early
  gpulease.core.gpu_lease:
    lease: pause
    state: released
"""

RETURN = r"""
devices:
  description: The ids of the lease's devices.
  returned: always
  type: list
  elements: str
  sample: ["0000:c5:00.0"]
env:
  description: The variables that keep a program on the host to those devices. A process job gets the same.
  returned: always
  type: dict
  sample: {CUDA_VISIBLE_DEVICES: "1", CUDA_DEVICE_ORDER: PCI_BUS_ID}
expires_at:
  description: When the host begins to bring the servers back, in UTC. Null on failure.
  returned: always
  type: str
  sample: "2027-01-04T11:00:00Z"
extended:
  description: Whether this call put off the end of an earlier pause.
  returned: always
  type: bool
  sample: false
paused:
  description: What the lease keeps paused, as M(gpulease.core.llm_pause) returns it.
  returned: always
  type: list
  elements: dict
left:
  description: The servers that were left up. Empty for a call that only asks for more time.
  returned: always
  type: list
  elements: dict
restored:
  description: What this call put back, after a failure or because it did not help.
  returned: always
  type: list
  elements: dict
token:
  description: The lease's token.
  returned: when a lease is held
  type: str
  sample: f1ea219ce7e53a39
summary:
  description: A few lines for a person, with C(env) as lines for a shell.
  returned: always
  type: str
  sample: "You have device 0 (NVIDIA H100 80GB HBM3) for 2h, until 2027-01-04T11:00:00Z."
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: not_enough_memory
"""

from ..module_utils._ansible.module import run_module

# Ansible ships only what is imported, and the host needs the daemons.
from ..module_utils._daemons import programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows.pause import by_hand


def main() -> None:
    run_module(by_hand.run, by_hand.OPTIONS)


if __name__ == "__main__":
    main()
