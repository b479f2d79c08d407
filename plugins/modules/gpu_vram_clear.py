#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""End the processes and containers that hold stale accelerator memory."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_vram_clear
short_description: End the processes that a killed job left on a GPU
version_added: 0.1.0
author: gpulease contributors (@gpulease)
description:
  - Ends the processes and containers that hold memory on the chosen devices, as far as O(scope) and O(targets) allow,
    and returns as soon as the memory is back. No process is ended on a device that is already clear.
  - A holder is a process that has device memory.
    Holders are found through the driver and through open or mapped device nodes, never by name alone.
  - The desktop, driver and monitoring daemons, this task's ancestors and the work of open leases are never ended.
    Nor is a job that also uses a device that was not chosen.
  - Recognised LLM servers, and live work of a service, Slurm, Kubernetes or Ray, are ended only by O(targets).
    But a server is an orphan once the CI job that started it has ended, or its container has gone.
  - This cannot be undone. Use M(gpulease.core.llm_pause) for what should come back.
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: Returns the plan under the same keys, and fails if the plan would not be enough.
    support: full
  diff_mode:
    description: Prints what is ended and what is spared.
    support: full
options:
  need:
    description:
      - A device is clear when this much of it is free, such as V(48GiB) or V(75%).
      - Give this or O(max_used).
    type: raw
  max_used:
    description:
      - A device is clear when no more than this is in use, beyond what it uses when idle, and what servers,
        services and the processes in O(protect) have.
      - It is V(5%) when neither this nor O(need) is given.
    type: raw
  scope:
    description:
      - Whose holders may be ended.
      - V(orphans) is this account's processes whose launcher is dead, with no supervisor or terminal, not started with
        nohup; and what a CI job that has ended, a removed container or a killed server left behind.
      - V(user) is all of this account's processes, and the containers of its engines.
      - V(all) is anyone's. This needs root.
      - V(targets) is only what O(targets) matches, with its orphaned launchers and fellow workers.
    type: str
    default: orphans
    choices: [orphans, user, all, targets]
  targets:
    description:
      - More holders to end, whatever the scope. A list, or text with commas or lines between the patterns.
      - A pattern is text found in a process's name or command line (V(sglang::)), a wildcard for a whole name or
        command line, the name of a container or unit, a kind of LLM server, a pid, or V(port:8080).
      - V(container:ci_*) matches the names of containers alone, and no program or unit.
      - A process takes its orphaned launcher with it. A container that is named is stopped even if it is idle, unless
        it is kept to other devices or another job that still runs is attached to it.
    type: raw
  protect:
    description:
      - Holders that are never ended, in the patterns of O(targets). It overrides every other option.
      - A pattern that matches a process also protects what that process launched, and its container.
      - It also takes the entries of M(gpulease.core.llm_pause)'s option of the same name.
    type: raw
  grace:
    description: How long a holder has between SIGTERM and SIGKILL. One that exits sooner costs no wait.
    type: raw
    default: 60s
  timeout:
    description: How long, after that, killed holders have to go and their memory has to come back.
    type: raw
    default: 30s
  remove_containers:
    description:
      - Remove the containers that this task stops. Their volumes are kept.
      - A target such as V(container:ci_*) then also removes those that had already exited.
    type: bool
    default: false
  count_servers_as_free:
    description:
      - Do not fail for the part of O(need) that recognised LLM servers or the caller's own lease hold.
      - Set it when M(gpulease.core.llm_pause) runs next.
    type: bool
    default: false
notes:
  - It takes no lease, and refuses the device V(cpu).
seealso:
  - module: gpulease.core.gpu_info
"""

EXAMPLES = r"""
- name: End what a cancelled job left behind
  gpulease.core.gpu_vram_clear:

- name: Clear this runner's two GPUs, containers included
  gpulease.core.gpu_vram_clear:
    devices: 0-1
    targets:
      - "sglang::"
      - container:ci_*
    remove_containers: true
    grace: 10s

- name: Make room at anyone's cost, except the notebook's
  become: true
  gpulease.core.gpu_vram_clear:
    need: 70GiB
    scope: all
    protect: jupyter
"""

RETURN = r"""
cleared:
  description: What was ended, or in check mode would be.
  returned: always
  type: list
  elements: dict
  contains:
    pid: {description: "The process, or a container's first process.", type: int, sample: 2830}
    name: {description: Its name., type: str, sample: python3}
    user: {description: Its account., type: str, sample: alice}
    used_bytes:
      description: What it held on the chosen devices, or null if that is unknown.
      type: int
      sample: 21474836480
    devices:
      description: The ids of the chosen devices that it used or had open.
      type: list
      elements: str
      sample: ["0000:c5:00.0"]
    owner:
      description: Its unit, container, pod or job, as in RV(gpulease.core.gpu_info#module:holders[].owner).
      type: dict
    container: {description: "The name of its container, or null.", type: str, sample: ci_1841}
    reason: {description: "V(orphan), V(launcher), V(scope) or V(target).", type: str, sample: orphan}
    why: {description: "The reason, for a person.", type: str}
spared:
  description: The holders that were left alone.
  returned: always
  type: list
  elements: dict
  contains:
    pid: {description: "The process, or a container's first process.", type: int, sample: 2830}
    name: {description: Its name., type: str, sample: python3}
    user: {description: Its account., type: str, sample: alice}
    used_bytes:
      description: What it holds on the chosen devices, or null if that is unknown.
      type: int
      sample: 21474836480
    devices:
      description: The ids of the chosen devices that it uses or has open.
      type: list
      elements: str
      sample: ["0000:c5:00.0"]
    owner:
      description: Its unit, container, pod or job, as in RV(gpulease.core.gpu_info#module:holders[].owner).
      type: dict
    container: {description: "The name of its container, or null.", type: str, sample: ci_1841}
    reason:
      description:
        - The reasons whose memory is protected are V(protect), V(desktop), V(daemon), V(ancestor), V(lease),
          V(llm_server), V(service), V(slurm), V(kubernetes), V(ray) and V(sibling).
        - The others are V(terminal), V(supervised), V(nohup), V(kept), V(container), V(other_user), V(spans),
          V(neighbour), V(only_open), V(no_memory), V(not_needed), V(not_targeted), V(not_permitted), V(unconfirmed),
          V(unmatched) and V(mounted).
      type: str
      sample: not_needed
    why: {description: "The reason, for a person.", type: str, sample: its device is clear without ending it}
devices:
  description: The chosen devices afterwards, as in RV(gpulease.core.gpu_info#module:devices).
  returned: always
  type: list
  elements: dict
freed_bytes:
  description: How much memory came back, or in check mode is expected to.
  returned: always
  type: int
  sample: 21474836480
spared_bytes:
  description: How much the spared holders are known to hold on the chosen devices.
  returned: always
  type: int
  sample: 42949672960
complete:
  description: Whether every process could be seen.
  returned: always
  type: bool
  sample: true
diagnostics:
  description: After a failure, how the host stood; only C(gaps) if it could not be read. Otherwise empty.
  returned: always
  type: dict
  contains:
    devices: {description: As RV(devices)., type: list, elements: dict}
    holders:
      description:
        - With the keys of RV(spared) and, for a live process, those of RV(unkillable) and its C(command), in which
          secrets are masked.
      type: list
      elements: dict
    zombies: {description: With the keys of RV(unkillable)., type: list, elements: dict}
    containers:
      description: The C(engine), C(id), C(name), C(pid) and C(devices) of each that has the devices.
      type: list
      elements: dict
    vendor_tools: {description: "The output of tools such as C(nvidia-smi), by name.", type: dict}
    gaps: {description: "What could not be seen, and why.", type: list, elements: str}
summary:
  description: A few lines for a person. After a failure they have the gist of RV(diagnostics), as tables.
  returned: always
  type: str
  sample: Nothing was ended.
reason:
  description:
    - V(blocked), V(unkillable), V(unattributed_memory), V(not_enough_memory), V(probe_failed), V(engine_failed),
      V(no_device), V(lease_lost) or V(bad_argument).
  returned: failure
  type: str
  sample: blocked
host_fault:
  description: Whether the host itself needs attention, such as a reboot.
  returned: failure
  type: bool
  sample: false
unkillable:
  description: Each process that outlived SIGKILL.
  returned: when RV(reason=unkillable)
  type: list
  elements: dict
  contains:
    pid: {description: The process., type: int, sample: 2830}
    name: {description: Its name., type: str, sample: python3}
    state: {description: "Its state, as C(ps) shows it.", type: str, sample: D}
    ppid: {description: Its parent., type: int, sample: 1}
    wchan: {description: "Where in the kernel it waits, or null.", type: str}
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._flows.clear import flow


def main() -> None:
    run_module(flow.run, flow.OPTIONS)


if __name__ == "__main__":
    main()
