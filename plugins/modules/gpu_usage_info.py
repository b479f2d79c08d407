#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Read recorded usage, reduced for charts."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_usage_info
short_description: Read recorded usage, reduced for charts
version_added: 0.1.0
description:
  - Returns the recordings (C(runs)) that M(gpulease.core.gpu_monitor) or the roles made for this account, finished
    or not, with the pauses, jobs and restores of that time. It changes nothing, and does not ask the driver.
  - Each is reduced to at most O(points) samples on the host, so that little data travels.
    P(gpulease.core.usage_report#filter) turns the results into a report.
author: gpulease contributors (@gpulease)
attributes:
  check_mode:
    description: Only reads, so it runs as usual.
    support: full
  diff_mode:
    description: Changes nothing, so there is no difference to show.
    support: N/A
options:
  recorded_by:
    description: Whether to read the runs of M(gpulease.core.gpu_monitor), of borrows, or of both.
    type: str
    choices: [any, monitor, borrow]
    default: any
  lease:
    description: Only runs under this lease name. By default, any.
    type: str
  token:
    description: Only runs in this token's lease.
    type: str
  last:
    description: How many runs to return, of the newest.
    type: int
    default: 1
  path:
    description:
      - A usage file, or a folder of them, to read instead. All are returned, with no events.
      - It begins with V(/) or V(~/).
    type: raw
  points:
    description: The most points in a series, from 2 to 5000.
    type: int
    default: 360
  devices:
    description: Ignored, so that the action group's defaults can set it.
    type: raw
  state_dir:
    description: The folder that holds the leases, if they were given one.
    type: str
seealso:
  - module: gpulease.core.gpu_monitor
"""

EXAMPLES = r"""
- name: Read the last three training runs
  gpulease.core.gpu_usage_info:
    recorded_by: borrow
    lease: train
    last: 3
  register: usage

- name: Read what a cluster wrote to shared storage
  gpulease.core.gpu_usage_info:
    path: /shared/gpu-usage
  register: usage
"""

RETURN = r"""
runs:
  description: The runs, the oldest first.
  returned: always
  type: list
  elements: dict
  contains:
    host: {description: The name of the host that recorded it., type: str, sample: gpu1}
    lease: {description: The name of its lease. Null with O(path)., type: str, sample: train}
    path:
      description: Its file, in the chosen format.
      type: str
      sample: /shared/gpu-usage/gpu_usage_gpu1_20270104T090000Z_5f0c21ab.csv
    usage_path: {description: Its CSV file., type: str}
    start: {description: "When it began, in seconds since 1970.", type: float, sample: 1799053200.0}
    end: {description: The time of its last sample., type: float, sample: 1799058634.0}
    usage:
      description:
        - Figures for each device, as in RV(gpulease.core.gpu_monitor#module:usage).
        - A borrow's also have C(job_peak_bytes), as in its receipt.
      type: list
      elements: dict
    usage_covers: {description: "V(job) if the figures are for a borrow's jobs, else V(run).", type: str, sample: job}
    suggested_need:
      description: For a borrow that has ended, the C(need) that its receipt advises. Otherwise null.
      type: str
      sample: 48GiB
    series:
      description:
        - By device id. C(utilization_percent) and C(power_watts) are means; C(peak_utilization_percent), C(used_mib)
          and C(temperature_celsius) are peaks.
        - Each is whole numbers for equal steps from start to end, joined by commas, with nothing where it is unknown.
        - C(gaps) has the start and end of the 100 longest times with no reading.
      type: dict
      sample: {0000:c5:00.0: {utilization_percent: "0,88,97", used_mib: "512,44032,45056", gaps: []}}
    leases:
      description: Each lease of that time.
      type: list
      elements: dict
      contains:
        name: {description: The lease's name., type: str, sample: train}
        devices: {description: The ids of its devices., type: list, elements: str, sample: ["0000:c5:00.0"]}
        events:
          description: What happened, about the last 100 events.
          type: list
          elements: dict
          contains:
            event:
              description:
                - V(acquired), V(paused), V(job_started), V(job_ended), V(release), V(restoring) or V(restored).
              type: str
              sample: paused
            time: {description: "When, in seconds since 1970.", type: float, sample: 1799053201.461}
summary:
  description: A few lines for a person.
  returned: always
  type: str
  sample: No recorded run was found.
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: bad_argument
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._flows import usage


def main() -> None:
    run_module(usage.run, usage.OPTIONS)


if __name__ == "__main__":
    main()
