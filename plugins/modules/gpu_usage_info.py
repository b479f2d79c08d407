# SPDX-License-Identifier: GPL-3.0-or-later
"""Read recorded usage, reduced for charts."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_usage_info
short_description: Read recorded usage, reduced for charts
description:
  - Returns runs that M(gpulease.core.gpu_monitor) or a borrow recorded for this account, finished or not, with the
    pauses, jobs and restores of that time. It changes nothing, and does not ask the driver.
  - Each run is reduced on the host, so that little data travels.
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
      - The absolute path of a usage file, or of a folder of them, to read instead. All are returned, with no events.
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
    host: {description: The name of the host that recorded it., type: str}
    lease: {description: The name of its lease., type: str}
    path: {description: "Its file, in the chosen format.", type: str}
    usage_path: {description: Its CSV file., type: str}
    start: {description: "When it began, in seconds since 1970.", type: float}
    end: {description: The time of its last sample., type: float}
    usage:
      description: Figures for each device, as in RV(gpulease.core.gpu_monitor#module:usage).
      type: list
      elements: dict
    usage_covers: {description: "V(job) if the figures are for a borrow's jobs, else V(run).", type: str}
    suggested_need: {description: "For a borrow, the C(need) to ask for next time.", type: str}
    series:
      description:
        - By device id. C(utilization_percent) and C(power_watts) are means; C(peak_utilization_percent), C(used_mib)
          and C(temperature_celsius) are peaks.
        - Each is whole numbers for equal steps from start to end, joined by commas, with nothing where it is unknown.
        - C(gaps) has the start and end of the 100 longest times with no reading.
      type: dict
    leases:
      description: The C(name), C(devices) and C(events) of each lease of that time.
      type: list
      elements: dict
summary:
  description: A few lines for a person.
  returned: always
  type: str
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._flows import usage


def main() -> None:
    run_module(usage.run, usage.OPTIONS)


if __name__ == "__main__":
    main()
