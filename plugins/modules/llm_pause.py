#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Pause LLM servers, or bring them back."""

from __future__ import annotations

DOCUMENTATION = r"""
module: llm_pause
short_description: Free device memory by pausing LLM servers, and bring them back as they were
version_added: 0.1.0
description:
  - Finds llama.cpp, llama-swap, Ollama, vLLM, SGLang, ComfyUI and the others of C(docs/servers.md) by itself,
    and takes the gentlest steps that free O(need). These are an unload or sleep through the server's API, then stopping
    a unit or container, then ending a process that was started by hand.
  - A server is stopped through the program that launched it, together with whatever would go down with it. If any of
    that could not be brought back, the server is not stopped.
  - Each step is recorded on the host before it is taken. When the lease ends, the servers return with the same models,
    also if the controller has gone.
  - Where the driver does not say who holds the memory, as in a rented pod, a server that has the device open is paused,
    measured, and put back if that did not help.
  - A device in exclusive compute mode admits one process. If another cannot be paused, the call fails with V(blocked).
  - If the need cannot be met, nothing is stopped. If it is still not met after the steps, they are undone.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: Says who would be paused, how, what that frees, and who is left and why. It only queries servers.
    support: full
  diff_mode:
    description: Prints the summary.
    support: full
options:
  state:
    description: V(restored) brings back all that the lease has paused, or only what O(servers) names.
    type: str
    default: paused
    choices: [paused, restored]
  need:
    description:
      - The memory to have free on each device, such as V(48GiB) or V(75%).
        What this lease's own hold or job has counts as free.
      - Without it, every recognised server that holds memory on the devices is paused.
    type: raw
  servers:
    description:
      - Only these may be paused. Add V(auto) to allow every recognised server as well.
      - An item is a kind of server, a unit, a container, a process name or a pid. It need not be an LLM server.
      - Or it is a mapping with one of C(name), C(kind), C(unit), C(container), C(process), C(pid) and C(port);
        and optionally C(user), whose it is; C(key), its API key; and C(health_url), which answers when it is healthy.
      - A mapping can also have C(stop) and C(start), the commands that pause and restore it, for anything that this
        module cannot work out. Each is text for C(sh), or a list of words.
        A C(name) that matches nothing is then a label.
      - A key is kept out of results, logs and command lines.
    type: raw
  protect:
    description: Never pause these. Items are as in O(servers). A plain name can have C(*) and C(?).
    type: raw
  method:
    description:
      - V(auto) uses the gentlest pause that lasts. A server that would reload at the next request is stopped.
        If this account may not stop it, it is unloaded, and unloaded again whenever a model returns.
      - V(unload) never stops anything.
      - V(stop) never unloads. A server is still asked what it has loaded, and whether it is busy.
    type: str
    default: auto
    choices: [auto, unload, stop]
  exclusive:
    description:
      - Pause every server that uses the devices or could, whatever O(need) is. That includes idle ones,
        and sockets that would start one.
    type: bool
    default: false
  drain_timeout:
    description: How long each server's requests in flight may take to finish.
    type: raw
    default: 2m
  grace:
    description:
      - How long a server has between SIGTERM and SIGKILL.
      - The module then waits as long again, and at least 10 seconds, for its memory to come free.
    type: raw
    default: 30s
  health_timeout:
    description: How long a restored server may take to answer and load its models. One that exits fails at once.
    type: raw
    default: 10m
seealso:
  - module: gpulease.core.gpu_lease
  - module: gpulease.core.gpu_vram_clear
"""

EXAMPLES = r"""
- name: Make room on device 0
  gpulease.core.llm_pause:
    devices: 0
    need: 48GiB

- name: Keep every server off the devices, and a unit of our own, but spare the embedder
  gpulease.core.llm_pause:
    exclusive: true
    protect: embedder.service
    servers:
      - auto
      - {kind: llama-swap, key: "{{ vault_llama_swap_key }}"}
      - {unit: whisper.service, health_url: "http://localhost:9000/health"}

- name: Pause a server that supervisord runs
  gpulease.core.llm_pause:
    need: 48GiB
    servers:
      - {port: 8000, stop: supervisorctl stop vllm, start: supervisorctl start vllm}

- name: Bring them back
  gpulease.core.llm_pause:
    state: restored
"""

RETURN = r"""
paused:
  description: What the lease keeps paused, in the order taken.
  returned: always
  type: list
  elements: dict
  contains:
    name: {description: "The unit, container or process.", type: str, sample: llama-swap.service}
    server: {description: The kind of server; null if it is not a recognised one., type: str, sample: llama-swap}
    pid: {description: The server's process before the pause., type: int, sample: 2420}
    user: {description: Whose it is., type: str, sample: alice}
    held_bytes:
      description: What it held on the devices; where the driver does not say, what came free. Null if unknown.
      type: int
      sample: 32212254720
    kind:
      description: The step. V(unit), V(container), V(process), V(command) or V(models).
      type: str
      sample: unit
    how:
      description: V(stopped), V(unloaded), V(put to sleep), V(released), or, unverified, V(told to stop).
      type: str
      sample: stopped
    models: {description: The models that will be loaded again., type: list, elements: str, sample: [qwen3-32b]}
    also_stopped:
      description: What goes down and returns with it. A unit's triggers and dependants, side-cars, or a launcher
        with the other servers and ports that it runs.
      type: list
      elements: str
      sample: [llm.socket]
    busy: {description: Whether it was answering a request., type: bool, sample: false}
    can_reload:
      description: Whether a client can load a model again. The keeper then unloads it.
      type: bool
      sample: false
    shared_with: {description: The lease that had paused it first., type: str, sample: evaluate}
    already: {description: Whether an earlier call paused it., type: bool, sample: false}
left:
  description: The servers that were left up.
  returned: always
  type: list
  elements: dict
  contains:
    name: {description: "The unit, container or process.", type: str, sample: llama-swap.service}
    server: {description: The kind of server; null if it is not a recognised one., type: str, sample: llama-swap}
    pid: {description: The server's process., type: int, sample: 2420}
    user: {description: Whose it is., type: str, sample: alice}
    held_bytes: {description: What it holds on the devices; null if unknown., type: int, sample: 32212254720}
    why:
      description: Why it was left, for a person; and the item of O(servers) that would allow a stop, if one would.
      type: str
      sample: it is not in servers
restored:
  description: What came back. When pausing, what this call put back, after a failure or because it did not help.
  returned: always
  type: list
  elements: dict
  contains:
    name: {description: "The unit, container or process.", type: str, sample: llama-swap.service}
    kind:
      description: The step. V(unit), V(container), V(process), V(command) or V(models).
      type: str
      sample: unit
    how:
      description: V(stopped), V(unloaded), V(put to sleep), V(released), or, unverified, V(told to stop).
      type: str
      sample: stopped
    held_bytes: {description: The memory that it held before the pause., type: int, sample: 32212254720}
    downtime_seconds: {description: How long it was away. Null if unknown or not back., type: float, sample: 5431.8}
    healthy: {description: Whether it answered afterwards. Null if it could not be asked., type: bool, sample: true}
    models:
      description: The models that were loaded again.
      returned: once it is back
      type: list
      elements: str
      sample: [qwen3-32b]
    pid: {description: Its new process., returned: for a process that was started again, type: int, sample: 4360}
    came_back:
      description: How often it came back by itself during the pause.
      returned: if it did
      type: int
      sample: 1
    left_to:
      description: The lease that still needs it paused, and will restore it.
      returned: if another lease shares the pause
      type: str
      sample: evaluate
token:
  description: The lease's token.
  returned: when a lease is held
  type: str
  sample: f1ea219ce7e53a39
summary:
  description: A few lines for a person.
  returned: always
  type: str
  sample: "Paused llama-swap.service: stopped, which freed 30 GiB."
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: not_enough_memory
"""

from ..module_utils._ansible.module import run_module

# Ansible ships only what is imported, and the host needs the daemons.
from ..module_utils._daemons import programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows.pause import flow


def main() -> None:
    run_module(flow.run, flow.OPTIONS)


if __name__ == "__main__":
    main()
