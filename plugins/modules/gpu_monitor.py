#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Record what the accelerators do."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_monitor
short_description: Record utilisation, memory, power and temperature on the host
version_added: 0.1.0
description:
  - Starts a small recorder that samples each device into a CSV file, with no controller attached, or stops it and
    returns the figures. It works for every vendor. V(started) returns once the first sample is on disk.
  - The recorder claims no device and blocks no lease. It has a lease of its own, named C(gpu_monitor.) plus O(lease),
    so use several values of O(lease) for several recorders. With O(token), it ends with that token's lease instead.
  - Starting it again changes nothing. A changed O(ttl) counts from now, and any other change begins a new recording.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: Can predict what would change, without changing it.
    support: full
  diff_mode:
    description: Prints the summary of what changed.
    support: full
options:
  state:
    description:
      - V(started) records.
      - V(stopped) ends the recording and returns its figures, even if it had already expired.
    type: str
    choices: [started, stopped]
    default: started
  interval:
    description: The time between samples, from V(100ms) to V(1h).
    type: raw
    default: 1s
  ttl:
    description: The recorder stops by itself after this long, or V(never). It does not outlive a reboot.
    type: raw
    default: 24h
  dest:
    description:
      - A folder on the host, created if need be. It begins with V(/) or V(~/).
      - Hosts can share it, since a file's name holds the host, the time and a random part.
      - By default the file is in the lease's folder, and is removed with its receipt.
    type: raw
  format:
    description:
      - V(csv) has UTC times and every reading. An unknown reading is an empty cell, and a missed sample has no row.
      - V(dmon) writes the columns of C(nvidia-smi dmon -s u -o T) to C(gpu_usage_<address with underscores>.txt), and
        keeps the CSV in the lease's folder. An earlier file of that name is renamed to end in C(.txt.1).
    type: str
    choices: [csv, dmon]
    default: csv
  address:
    description: The address in the name of a V(dmon) file. By default, that of the interface with the default route.
    type: raw
  max_size:
    description:
      - The most that a file may take, from V(64KiB) to V(256MiB).
      - Near it, CSV rows are merged into longer ones, which keep peaks, means and energy; so the file always covers the
        whole run. A full V(dmon) file is renamed to end in C(.txt.1), and a new one begins.
    type: raw
    default: 16MiB
seealso:
  - module: gpulease.core.gpu_usage_info
"""

EXAMPLES = r"""
- name: Record for up to 12 hours, to storage that all hosts share
  gpulease.core.gpu_monitor:
    ttl: 12h
    dest: /shared/gpu-usage

- name: Stop, and see how busy each device was
  gpulease.core.gpu_monitor:
    state: stopped
  register: recording

- name: Write files for scripts that read nvidia-smi dmon
  gpulease.core.gpu_monitor:
    format: dmon
    dest: /shared/gpu-usage
"""

RETURN = r"""
path:
  description: The file on the host, in the chosen format. Null if there is no run.
  returned: always
  type: str
  sample: /shared/gpu-usage/gpu_usage_gpu1_20270104T090000Z_5f0c21ab.csv
usage_path:
  description: The CSV file. It differs from RV(path) only with O(format=dmon).
  returned: always
  type: str
  sample: /shared/gpu-usage/gpu_usage_gpu1_20270104T090000Z_5f0c21ab.csv
running:
  description: Whether the recorder is running.
  returned: always
  type: bool
  sample: true
expires_at:
  description: When it stops by itself, in UTC.
  returned: always
  type: str
  sample: "2027-01-05T09:00:00Z"
token:
  description: The token of the recorder's lease.
  returned: always
  type: str
  sample: f1ea219ce7e53a39
usage:
  description: Figures for each device; empty with O(state=started). What a device does not report is null.
  returned: always
  type: list
  elements: dict
  contains:
    index: {description: The number of the device., type: int, sample: 0}
    id: {description: Its UUID or PCI address., type: str, sample: "0000:c5:00.0"}
    name: {description: Its model., type: str, sample: NVIDIA H100 80GB HBM3}
    total_bytes: {description: Its memory., type: int, sample: 85520809984}
    sampled_seconds: {description: How much time the samples cover. Gaps do not count., type: float, sample: 5412.0}
    peak_used_bytes: {description: "The most memory in use, by anyone.", type: int, sample: 47244640256}
    mean_utilization_percent: {description: The mean utilisation., type: float, sample: 91.4}
    p95_utilization_percent:
      description: The utilisation that was not exceeded 95% of the time.
      type: int
      sample: 99
    idle_percent: {description: The share of the time with utilisation below 5%., type: float, sample: 2.1}
    mean_power_watts: {description: The mean power., type: float, sample: 512.0}
    energy_watt_hours: {description: The energy used in the sampled time., type: float, sample: 769.7}
    peak_temperature_celsius: {description: The highest temperature., type: float, sample: 74.0}
summary:
  description: A few lines for a person.
  returned: always
  type: str
  sample: "Stopped the recording: /shared/gpu-usage/gpu_usage_gpu1_20270104T090000Z_5f0c21ab.csv"
reason:
  description: A stable name for the failure, such as V(bad_argument), V(no_device) or V(recorder_failed).
  returned: failure
  type: str
  sample: recorder_failed
"""

from ..module_utils._ansible.module import run_module

# Ansible ships only what is imported, and the host needs the daemons.
from ..module_utils._daemons import programs  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._flows import monitor


def main() -> None:
    run_module(monitor.run, monitor.OPTIONS)


if __name__ == "__main__":
    main()
