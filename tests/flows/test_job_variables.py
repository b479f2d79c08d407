# SPDX-License-Identifier: GPL-3.0-or-later
"""Which devices a job is shown, and in which words."""

import pytest

SHOW = ["sh", "-c", "env | grep -E 'DEVICE|AFFINITY'; echo sees=$(simgpu visible)"]


def shown(host, devices, **options):
    result = host.call("process", command=SHOW, devices=devices, **options)
    return {**dict(line.split("=") for line in result["log_tail"]), "warnings": result["warnings"]}


@pytest.mark.profile("nvidia-mig+nvidia-2")
def test_a_card_goes_by_nvidia_smis_index_and_only_a_mig_instance_by_uuid(host):
    env = shown(host, "4,3")
    assert (env["CUDA_VISIBLE_DEVICES"], env["CUDA_DEVICE_ORDER"], env["sees"]) == ("2,1", "PCI_BUS_ID", "4 3")
    env = shown(host, 1)
    assert (env["CUDA_VISIBLE_DEVICES"], env["sees"]) == (host.ledger()["devices"][1]["id"], "1")


@pytest.mark.profile('[{"profile":"nvidia-2","count":3},{"profile":"amd-2","count":3}]')
def test_numbers_count_only_the_cards_that_a_pod_was_given(host):
    for node in ("/dev/nvidia2", "/dev/dri/renderD130"):  # the first that CUDA lists, and the first that ROCm does
        host.run(f"umount --lazy {node}; rm {node}")
    devices = host.ledger()["devices"]
    env = shown(host, [devices[2]["id"], devices[3]["id"]])
    assert (env["CUDA_VISIBLE_DEVICES"], env["ROCR_VISIBLE_DEVICES"], env["sees"]) == ("1", "1", "3 2")


@pytest.mark.profile("amd-2")
def test_rocm_gets_numbers_and_hip_counts_them_from_zero(host):
    env = shown(host, 0)
    assert (env["ROCR_VISIBLE_DEVICES"], env["HIP_VISIBLE_DEVICES"], env["sees"]) == ("1", "0", "0")


@pytest.mark.profile("nvidia-2+amd-2")
def test_a_users_variable_may_choose_among_the_leased_devices_and_no_others(host):
    env = shown(host, "2,3", env={"HIP_VISIBLE_DEVICES": "1"})
    assert env["sees"] == "3" and "HIP_VISIBLE_DEVICES" not in str(env["warnings"])
    env = shown(host, "0,3", env={"HIP_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "FASTEST_FIRST"})
    assert env["sees"] == "3 0"
    assert "HIP_VISIBLE_DEVICES" in str(env["warnings"]) and "CUDA_DEVICE_ORDER" in str(env["warnings"])


@pytest.mark.profile('["nvidia-1",{"profile":"amd-2","count":1},"amd-igpu","intel-igpu","intel"]')
@pytest.mark.parametrize("card", [0, 1, 4], ids=["nvidia", "amd", "intel"])
def test_a_job_on_a_discrete_card_is_shown_no_integrated_chip(host, card):
    env = shown(host, card)
    assert env["sees"] == str(card)
    assert env["HIP_VISIBLE_DEVICES"] == ("0" if card == 1 else "")  # Ray does not start with ROCr's variable alone
