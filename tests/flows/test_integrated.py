# SPDX-License-Identifier: GPL-3.0-or-later
"""A processor's own graphics: which chips are small, and which memory they compute in."""

import json
import re

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._probe import apu
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device

GIB = 1 << 30


def machine(*parts):
    return pytest.mark.profile(json.dumps(parts, separators=(",", ":")))


@machine(
    "gb10",
    "amd-igpu",
    {"profile": "amd-igpu", "model": "strix-point", "carve_out": "48G"},
    {"profile": "strix-halo", "model": "halo-380"},
    "strix-halo-96",
    {"profile": "amd-2", "count": 1},
    "intel-igpu",
    "intel",
)
def test_only_a_desktop_or_laptop_processors_own_graphics_are_small(host):
    small = [device["small_integrated"] for device in host.call("info")["devices"]]
    assert small == [False, True, True, False, False, False, True, False]


def device(host):
    (found,) = host.call("info")["devices"]
    return found


@pytest.mark.parametrize(
    ("total", "setting"),
    [
        pytest.param(62, "ttm.pages_limit", marks=machine({"profile": "strix-halo", "pages_limit": "62G"})),
        pytest.param(
            15, "amdgpu.gttsize", marks=machine({"profile": "strix-halo-96", "gtt": "124G", "pages_limit": "15G"})
        ),
        pytest.param(4, "firmware", marks=machine({"profile": "strix-halo", "carve_out": "4G", "linux": "6.8"})),
        pytest.param(96, "firmware", marks=machine({"profile": "strix-halo-96", "linux": "6.15"})),
    ],
    ids=["small pages_limit", "large gttsize", "old kernel", "large carve-out"],
)
def test_an_apu_has_the_pool_that_hip_has_and_names_what_sets_it(host, total, setting):
    found = device(host)
    assert (found["total_bytes"], found["free_bytes"]) == (total * GIB, host.ledger()["devices"][0]["free_bytes"])
    assert setting in apu.limit_advice(Device(**{name: found[name] for name in Device._fields}))


@machine({"profile": "strix-halo-96", "gtt": "124G", "pages_limit": "120G"})
def test_a_hold_spares_the_system_where_a_large_carve_out_goes_unused(host):
    host.call("hold", keep_free="1MiB")
    assert host.held(0) > 20 and host.ledger()["devices"][0]["free_bytes"] >= 2 * GIB


@pytest.mark.parametrize(
    "linux",
    [pytest.param(linux, marks=machine({"profile": "strix-halo", "linux": linux})) for linux in ("6.17", "7.1")],
)
def test_pages_that_the_kernel_keeps_for_the_gpu_are_free(host, linux):
    host.server("0=80G")
    host.call("pause", need="110GiB")
    meminfo = host.run("cat /proc/meminfo")
    assert int(re.search(r"MemAvailable: *(\d+)", meminfo)[1]) << 10 < 64 * GIB
    assert ("GPUReclaim" in meminfo) == (linux == "7.1")
    assert device(host)["free_bytes"] == host.ledger()["devices"][0]["free_bytes"]
    host.run("simgpu system-used 100G")
    assert device(host)["free_bytes"] == host.ledger()["devices"][0]["free_bytes"] < 25 * GIB
