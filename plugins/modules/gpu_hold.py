#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Hold device memory for a limited time."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_hold
short_description: Hold device memory for a limited time
version_added: 0.1.0
description:
  - Allocates and touches device memory through the CUDA driver, HIP or AscendCL, and returns once it is held.
    It needs neither root nor a framework, and computes nothing.
  - The hold shows in C(ps) and M(gpulease.core.gpu_info) with its lease, owner and expiry. It always expires.
  - It frees the memory for each job of its lease, and takes it back when the job exits.
  - The same call again only moves the expiry, and is not reported as a change. Another amount resizes the hold
    without letting go. Devices that a call does not name keep what they have.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: Makes every check that needs no allocation, and says what it would hold.
    support: full
  diff_mode:
    description: Prints the summary.
    support: full
options:
  state:
    description:
      - V(prepared) checks the options and the vendor's library, and pulls the image. It needs no lease.
      - V(released) lets go, on O(devices) or else on all of the hold's.
    type: str
    default: held
    choices: [prepared, held, released]
  size:
    description:
      - How much to hold on each device, such as V(48GiB) or V(75%). Give this or O(keep_free).
      - The vendor's runtime takes a few hundred MiB more. If there is no room for that, it comes out of this amount.
    type: raw
  keep_free:
    description:
      - Hold all that is free now, except this much.
      - The amount is then fixed. The hold does not shrink for others, nor take what they free later.
    type: raw
  lend:
    description:
      - How much of the hold a job of the lease gets on each device, such as V(14GiB), or V(50%) of the hold.
        The rest stays held, so the device never looks free. The default is V(all).
      - Without O(size) and O(keep_free), the call changes only this setting of the existing hold.
    type: raw
    version_added: 0.2.0
  ttl:
    description: How long to hold, from this call. It cannot be V(never).
    type: raw
    default: 1h
  after_job:
    description:
      - Do not expire while a job of the lease runs, and count O(ttl) from the job's exit.
      - The hold then waits at least a minute for the first job.
    type: bool
    default: false
  image:
    description:
      - Hold from a container of this image, on a host that lacks the vendor's library.
      - It needs that library and C(python3), 3.9 or newer. It is pulled if it is missing.
    type: str
  engine:
    description: For O(image). V(auto) takes an engine that has the image, else the first that answers.
    type: str
    default: auto
    choices: [auto, podman, docker]
notes:
  - The hand-over to and from a job is not atomic. If someone else starts work on the device meanwhile, that is
    reported, and the hold does not take the memory back until they have finished.
  - It leaves free what the leases of other accounts have claimed.
  - On unified memory the hold leaves the system 5% of its memory, and at least 2 GiB.
  - A call that fails leaves the hold as it was. V(cpu) and Intel devices cannot be held.
seealso:
  - module: gpulease.core.gpu_lease
  - module: gpulease.core.gpu_process
"""

EXAMPLES = r"""
- name: Keep 60 GiB on GPU 3 for the next run
  gpulease.core.gpu_hold:
    lease: train
    devices: 3
    size: 60GiB
    ttl: 30m

- name: Hold nearly all of two NPUs, on a host without CANN
  gpulease.core.gpu_hold:
    devices: 0-1
    keep_free: 1GiB
    image: registry.example.org/cann:8.2

- name: Let go
  gpulease.core.gpu_hold:
    lease: train
    state: released
"""

RETURN = r"""
held_bytes:
  description: What the lease's hold has now, on all of its devices together, without the contexts.
  returned: always
  type: int
  sample: 51539607552
held_bytes_by_device:
  description: The same, by device id.
  returned: always
  type: dict
  sample: {0000:c5:00.0: 51539607552}
lent_devices:
  description: The ids of the devices that a job of the lease is using. They are held once it exits.
  returned: always
  type: list
  elements: str
  sample: ["0000:c5:00.0"]
expires_at:
  description: When the hold ends, in UTC. Null if there is none, or while O(after_job) has stopped the clock.
  returned: always
  type: str
  sample: "2027-01-04T11:00:00Z"
token:
  description: The lease's token.
  returned: on success, with O(state=held)
  type: str
  sample: f1ea219ce7e53a39
summary:
  description: A few lines for a person.
  returned: always
  type: str
  sample: Holding 48 GiB on device 0 (NVIDIA H100 80GB HBM3).
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: not_enough_memory
"""

from ..module_utils._ansible.module import run_module

# Ansible ships only what is imported, and the host needs the daemons.
from ..module_utils._daemons import programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows.hold import flow


def main() -> None:
    run_module(flow.run, flow.OPTIONS)


if __name__ == "__main__":
    main()
