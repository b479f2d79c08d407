# SPDX-License-Identifier: GPL-3.0-or-later
"""A processor's own graphics: which chips are small, and which memory they compute in."""

import json

import pytest


def machine(*parts):
    return pytest.mark.profile(json.dumps(parts, separators=(",", ":")))


@machine(
    "gb10",
    "amd-igpu",
    {"profile": "amd-igpu", "model": "strix-point", "carve_out": "48G"},
    "strix-halo",
    "strix-halo-96",
    {"profile": "amd-2", "count": 1},
    "intel-igpu",
    "intel",
)
def test_only_a_desktop_or_laptop_processors_own_graphics_are_small(host):
    small = [device["small_integrated"] for device in host.call("info")["devices"]]
    assert small == [False, True, True, False, False, False, True, False]
