# SPDX-License-Identifier: GPL-3.0-or-later
"""What a job is shown on a desktop with integrated graphics: to the real Ray, and in a container."""

import lab
import pytest
from lab import build

ASK_RAY = """
from ray._private.accelerators import AMDGPUAcceleratorManager as Amd, NvidiaGPUAcceleratorManager as Nvidia
print([[int(name) for name in vendor.get_current_process_visible_accelerator_ids()] for vendor in (Nvidia, Amd)])
"""


@pytest.fixture(scope="module")
def desktop(fresh_for_module):
    build.ray()
    return fresh_for_module('["nvidia-1",{"profile":"amd-2","count":1},"amd-igpu","intel-igpu"]')


@pytest.mark.parametrize(("card", "expected"), [(0, "[[0], []]"), (1, "[[], [0]]")], ids=["nvidia", "amd"])
def test_ray_starts_and_finds_only_the_leased_card(desktop, card, expected):
    done = desktop.call("gpu_process", devices=card, command=[str(lab.RAY / "bin/python"), "-c", ASK_RAY])
    assert done["log_tail"][-1] == expected, done


@pytest.mark.parametrize(("card", "privileged"), [(1, False), (0, True), (1, True)])
def test_a_container_on_a_discrete_card_is_shown_no_integrated_chip(desktop, card, privileged):
    desktop.load_image("busybox", "podman", "root")
    options = {"engine": "podman", "image": "localhost/busybox", "privileged": privileged}
    done = desktop.call("gpu_container", user="root", devices=card, command="simgpu visible", **options)
    assert done["log_tail"] == [str(card)], done
