# SPDX-License-Identifier: GPL-3.0-or-later
"""Simulated recordings, written and reduced by the product's own code."""

import math
import random

from ansible_collections.gpulease.core.plugins.module_utils._usage.rows import Row, label
from ansible_collections.gpulease.core.plugins.module_utils._usage.series import reduce
from ansible_collections.gpulease.core.plugins.module_utils._usage.summary import summarise

GIB = 1 << 30
START = 1799053200  # 2027-01-04 09:00 UTC


def borrow_events(seconds):
    moments = {
        "acquired": 0.2,
        "paused": 0.2,
        "job_started": 0.22,
        "job_ended": 0.78,
        "release": 0.78,
        "restored": 0.82,
    }
    return [{"event": name, "time": START + share * seconds} for name, share in moments.items()]


def rows(host, devices, seconds, step, *, busy=90, gap=(0, 0), name="NVIDIA H100 80GB HBM3"):
    """A server that answers now and then, paused for a job that writes checkpoints."""
    chance = random.Random(host)
    labels = [label(host, index, f"GPU-{index}", name, 80 * GIB) for index in range(devices)]
    for count in range(1, int(seconds / step) + 1):
        share = count * step / seconds
        for index, device in enumerate(labels if not gap[0] < share < gap[1] else []):
            if 0.22 < share <= 0.78:
                load = 2 if share % 0.12 < 0.006 else min(100, busy + chance.gauss(0, 4))
                used = min(38, 20 + (share - 0.22) * 900) * GIB
            elif 0.2 < share <= 0.82:
                load, used = 0, max(0, share - 0.79) / 0.03 * 62 * GIB
            else:
                load, used = chance.uniform(20, 60) * (math.sin(share * 90 + index) > 0.8), 62 * GIB
            idle, power, heat = step * (load < 5), 70 + 5.5 * load, 34 + 0.42 * load
            yield Row(START + count * step, device, step, idle, load, load, load / 3, int(used), power, heat)


def run_of(host, samples, events=()):
    """What gpu_usage_info returns for these rows."""
    samples = list(samples)
    summary = summarise(samples)
    lease = {"name": "train", "devices": [device["id"] for device in summary["usage"]], "events": list(events)}
    where = {"host": host, "lease": "gpu_monitor.default", "path": f"/{host}.csv", "usage_path": f"/{host}.csv"}
    where["suggested_need"] = None
    return {**where, "usage_covers": "run", **summary, **reduce(lambda: samples, 360), "leases": [lease]}
